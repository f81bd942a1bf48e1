"""Convolution of any shape, and the dense layer, as a matrix product in register tiles.

A task is a band of output rows and a range of panels, a panel being the few vectors of output channels that one
tile holds. Integers are multiplied in pairs of int16, or as bytes in fours where the processor can do that exactly.

Arguments: input, output, packed weights, channel records, the input's zero point, and the epilogue's.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgewise.jit import (
    F32,
    I8,
    I16,
    I32,
    ByteDots,
    Expr,
    Function,
    Index,
    Pointer,
    Type,
    Variable,
    allocate,
    at_most,
    resized,
    select,
)
from edgewise.kernels.banded import RowKernel
from edgewise.kernels.epilogue import Epilogue, load_bias
from edgewise.kernels.partition import block_lengths, even_blocks, share, task_count, vectors_of
from edgewise.kernels.patches import Patches
from edgewise.kernels.prefetch import LINE
from edgewise.kernels.rescale import Array
from edgewise.kernels.tiles import UNROLLED, Tile, add_products
from edgewise.ops import WindowAxis
from edgewise.ops.bands import bands as in_bands
from edgewise.units import align, ceil_div

BAND_SHARE = 1 / 8
"""Of the second-level cache, where a band's input and output should stay while every panel passes over them."""
RESIDENT_SHARE = 5 / 8
"""Weights that take no more of the first-level cache stay there, so the pixels can be finished one tile at a time."""
REMOTE_COST = 4
"""Of reading a byte that another core wrote, against one of the weights."""
MAX_UNROLLED_STEPS = 12
MAX_OVERHANG = 0.03
"""The share of work that a last tile may waste, before tiles of a second height are worth their code."""
MAX_PREFETCHING_TILES = 48
"""With more tiles than this in a panel, the first tile's cache misses are negligible."""
PREFETCH_BYTES = 4096


class _Band(NamedTuple):
    source: Pointer
    out: Pointer
    rows: Index


class _Pixel(NamedTuple):
    """In a band. It lies a fixed number of pixels after that row and column, so a tile may share one address."""

    row: Index
    column: Index
    after: int


@dataclass(frozen=True)
class Convolution(Patches, RowKernel):
    epilogue: Epilogue
    threads: int = 1
    spread: tuple[int, int, int] | None = None
    """Elements between images, rows and pixels of the output, if it is one phase of a larger image."""
    dots: ByteDots | None = None
    """For int8. The input then keeps its zero point, which the bias must make up for."""
    out_pitch: int | None = None
    """Elements between pixels of the output, if it is some channels of a concatenation."""

    @functools.cached_property
    def geometry(self) -> tuple[int, WindowAxis, WindowAxis]:
        return (self.images, self.window.rows, self.window.columns) if self.spread else super().geometry

    @property
    def out_steps(self) -> tuple[int, int, int]:
        _, rows, columns = self.geometry
        pitch = self.out_pitch or self.out_channels
        return self.spread or (rows.outputs * columns.outputs * pitch, columns.outputs * pitch, pitch)

    @property
    def is_integer(self) -> bool:
        return not self.epilogue.sum_type.is_float

    @property
    def is_staged(self) -> bool:
        return self.is_integer or self.is_padded

    @property
    def source_type(self) -> Type:
        return I8 if self.dots else I16 if self.is_integer else F32

    @property
    def weight_type(self) -> Type:
        return self.epilogue.weight_type

    @property
    def depth(self) -> int:
        """Input elements that one multiplication takes from each pixel."""
        return 4 // self.source_type.size

    @functools.cached_property
    def steps(self) -> int:
        """Multiplications that each sum takes."""
        return self.geometry[1].taps * self.runs[0] * ceil_div(self.runs[1], self.depth)

    @functools.cached_property
    def unrolled(self) -> int:
        """The unroll factor: all of a short run. With int16 pairs, more than two would spill registers."""
        steps = ceil_div(self.runs[1], self.depth)
        most = 2 if self.depth == 2 else 2 * UNROLLED + 1 if steps <= 2 * UNROLLED + 1 else UNROLLED
        return next(count for count in range(most, 0, -1) if steps % count == 0)

    @functools.cached_property
    def group_vectors(self) -> int:
        return ceil_div(self.out_channels // self.groups, self.machine.lanes)

    def _best_tile(self, pixels: int) -> Tile:
        spare = 2 if self.depth == 2 else 1  # for a pixel's element, and for products that are not added at once
        registers, widens = self.machine.registers - spare, self.weight_type != self.source_type
        return Tile.best(pixels, self.group_vectors, registers, widens=widens)

    @functools.cached_property
    def is_by_rows(self) -> bool:
        """Whether tiles keep within a row. Finding the pixels of any other tile takes a division for each."""
        width = self.geometry[2].outputs
        height = self._best_tile(width).rows
        slack = MAX_OVERHANG + 2 / (self.steps * self.group_vectors + 10)
        is_full = height * self.group_vectors >= 8 and height >= 5
        return is_full and -width % height <= slack * width

    @functools.cached_property
    def tile(self) -> Tile:
        _, rows, columns = self.geometry
        return self._best_tile(columns.outputs * (1 if self.is_by_rows else rows.outputs))

    @property
    def is_resident(self) -> bool:
        return self.weight_bytes <= RESIDENT_SHARE * self.machine.first_cache

    @functools.cached_property
    def group_panels(self) -> int:
        return ceil_div(self.group_vectors, self.tile.vectors)

    @property
    def weight_bytes(self) -> int:
        return self.steps * self.depth * self.out_channels * self.weight_type.size

    @functools.cached_property
    def row_step(self) -> int:
        """Bands are cut at multiples of this, so that a band of single pixels holds whole tiles."""
        return self.tile.rows if self.geometry[2].outputs == 1 else 1

    @functools.cached_property
    def cuts(self) -> tuple[int, int]:
        """The bands of each image, and the ranges of panels."""
        images, rows, columns = self.geometry
        pixels, panels = rows.outputs * columns.outputs, self.groups * self.group_panels
        wanted = ceil_div(task_count(images * pixels * self.steps * panels * self.tile.vectors, self.threads), images)
        input_bytes = rows.inputs * self.pitch * self.source_type.size
        image_bytes = input_bytes + pixels * self.out_channels * self.epilogue.element.size
        # Each band reads all the weights, and each range of panels all the input: repeat the smaller.
        band_bytes = int(BAND_SHARE * self.machine.second_cache)
        bands = ceil_div(image_bytes, max(band_bytes, min(self.weight_bytes, 4 * band_bytes)))
        if REMOTE_COST * input_bytes >= self.weight_bytes or panels < self.threads:
            bands = align(bands, self.threads) if bands > wanted > 1 else max(bands, wanted)
        bands = min(bands, rows.outputs // self.row_step)
        ranges = min(ceil_div(wanted, bands), panels)
        return bands, ranges

    @property
    def tasks(self) -> int:
        return self.geometry[0] * self.cuts[0] * self.cuts[1]

    @property
    def scratch_bytes(self) -> int:
        whole, left_over = divmod(self.geometry[1].outputs, self.row_step)
        return self._scratch_for(ceil_div(whole, self.cuts[0]) * self.row_step + left_over)

    @property
    def rows_a_line(self) -> int:
        """Of the geometry, for each row of the image."""
        return self.geometry[1].outputs // self.window.rows.outputs

    def scratch_for(self, rows: int) -> int:
        return self._scratch_for(rows * self.rows_a_line)

    def _scratch_for(self, tallest: int) -> int:
        rows = self.geometry[1]
        # A run is read in whole steps, and what lies past its end meets weights of zero.
        return (rows.span(tallest) * self.pitch + self.depth) * self.source_type.size * self.is_staged

    def staged_zero(self, zero_point: int) -> int:
        """What the multiplications see where the input is a real zero."""
        return zero_point + 128 * (self.dots == "unsigned") if self.dots else 0

    def channel_order(self) -> Array:
        """The output channel in each lane of each packed vector. Spare lanes and vectors repeat real ones."""
        per_group, lanes = self.out_channels // self.groups, self.machine.lanes
        vectors = np.minimum(np.arange(self.group_panels * self.tile.vectors), self.group_vectors - 1)
        within = np.minimum(vectors[:, None] * lanes + np.arange(lanes), per_group - 1).ravel()
        return np.asarray(np.arange(self.groups)[:, None] * per_group + within).reshape(-1, lanes)

    def pack_weights(self, weights: Array) -> Array:
        """From [out channels, height, width, channels of a group] to the order in which tiles read them."""
        runs = weights.reshape(self.out_channels, self.geometry[1].taps * self.runs[0], self.runs[1])
        if self.runs[1] % self.depth:
            runs = np.pad(runs, ((0, 0), (0, 0), (0, -self.runs[1] % self.depth)))
        steps = (
            np.ascontiguousarray(runs)
            .reshape(self.out_channels, self.steps * self.depth)
            .view(f"u{self.depth * self.weight_type.size}")
        )
        order = self.channel_order().reshape(-1, self.tile.vectors * self.machine.lanes)
        panels = allocate(order.size * steps[0].nbytes).view(steps.dtype).reshape(len(order), -1, order.shape[1])
        for band in in_bands(len(order), panels.size):  # a large layer is not held twice
            panels[band] = steps[order[band]].swapaxes(1, 2)
        return panels

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        bands, ranges = self.cuts
        number, outputs = task // ranges % bands, self.geometry[1].outputs
        top, bottom = (edge * self.row_step for edge in share(number, bands, outputs // self.row_step))
        bottom = outputs if bands == 1 else select(number < bands - 1, f.index(bottom), outputs)
        band = self._band(f, arguments, task // ranges // bands, top, bottom, scratch)
        self._emit_band(f, arguments, band, *share(task % ranges, ranges, self.groups * self.group_panels))

    def emit_rows(
        self, f: Function, arguments: Pointer, scratch: Pointer, image: Index, top: Index, bottom: Index
    ) -> None:
        band = self._band(f, arguments, image, top * self.rows_a_line, bottom * self.rows_a_line, scratch)
        self._emit_band(f, arguments, band, 0, self.groups * self.group_panels)

    def _emit_band(self, f: Function, arguments: Pointer, band: _Band, first: Index, stop: Index) -> None:
        if self.is_resident:
            for pixels in self._tiles(f, band):
                for panel, channels in self._panels(f, first, stop):
                    self._tile(f, arguments, band, pixels, panel, channels)
        else:
            for panel, channels in self._panels(f, first, stop):
                for pixels in self._tiles(f, band):
                    self._tile(f, arguments, band, pixels, panel, channels)

    def _tiles(self, f: Function, band: _Band) -> Iterator[list[_Pixel]]:
        """The pixels of each. Where a tile would overhang, some pixels are computed twice."""
        width, height = self.geometry[2].outputs, self.tile.rows
        count = band.rows * width
        if self.is_by_rows:
            for row in f.count(band.rows):
                for first in f.range(0, width, height):
                    start = at_most(first, width - height) if width % height else first
                    yield [_Pixel(row, start, i) for i in range(height)]
        elif isinstance(count, int) and -count % height > MAX_OVERHANG * count:
            for first, length in even_blocks(f, count, height):
                yield [self._numbered(first, i) for i in range(length)]
        elif width == 1:  # a band has at least a tile
            for first in f.range(0, count, height):
                start = at_most(first, count - height)
                yield [self._numbered(start, i) for i in range(height)]
        else:
            for first in f.range(0, count, height):
                yield [self._numbered(at_most(first + i, count - 1), 0) for i in range(height)]

    def _numbered(self, first: Index, after: int) -> _Pixel:
        width = self.geometry[2].outputs
        return _Pixel(first, 0, after) if width == 1 else _Pixel((first + after) // width, (first + after) % width, 0)

    def _band(
        self, f: Function, arguments: Pointer, image: Index, top: Index, bottom: Index, scratch: Pointer
    ) -> _Band:
        x, out = (Pointer.at(arguments[i], self.epilogue.element) for i in (0, 1))
        zero_point, flip = arguments[4], -128 * (self.dots == "unsigned")

        def convert(elements: Expr) -> Expr:
            if self.depth == 2:
                return elements.to(I16, unsigned=self.epilogue.is_unsigned) - zero_point.to(I16)
            return elements ^ flip if flip else elements

        source = self.source(f, x, scratch, image, (top, bottom), convert, zero_point ^ flip if self.dots else 0)
        return _Band(source, out + image * self.out_steps[0] + top * self.out_steps[1], bottom - top)

    def _panels(self, f: Function, first: Index, stop: Index) -> Iterator[tuple[Index, int]]:
        """Each panel with its number of channels. A group's last may be narrower, and then has its own code."""
        width = self.tile.vectors * self.machine.lanes
        for panel in f.range(first, stop):
            for channels in block_lengths(f, panel, self.out_channels // self.groups, width):
                yield panel, channels

    def _tile(
        self, f: Function, arguments: Pointer, band: _Band, pixels: list[_Pixel], panel: Index, channels: int
    ) -> None:
        _, rows, columns = self.geometry
        lanes, width = self.machine.lanes, self.tile.vectors * self.machine.lanes
        group, column = (panel // self.group_panels, panel % self.group_panels) if self.groups > 1 else (0, panel)
        source = band.source + group * (self.in_channels // self.groups)
        down, across = rows.stride * self.pitch, columns.stride * self.in_channels
        sources = [self._locate(source, pixel, down, across) for pixel in pixels]
        weights = Pointer.at(arguments[2], self.weight_type) + panel * (self.steps * width * self.depth)
        records = Pointer.at(arguments[3], self.epilogue.sum_type) + panel * (width * self.epilogue.fields)

        # A last vector that is half empty is halved, which is quicker wherever 512 bits take two turns.
        widths = [lanes // 2 if lanes == 16 and count <= 8 else lanes for _, count in vectors_of(channels, lanes)]
        bias = [load_bias(self.epilogue, records, i, each) for i, each in enumerate(widths)]
        sums = [[f.variable(vector) for vector in bias] for _ in pixels]
        (runs, length), padded = self.runs, align(self.runs[1], self.depth)
        for y in range(rows.taps) if self.steps <= MAX_UNROLLED_STEPS else f.count(rows.taps):
            for run in f.count(runs):
                start = self.run_start(y, run)
                run_weights = weights + (y * runs + run) * (padded * width)
                for first in f.range(0, length, self.depth * self.unrolled):
                    for k in (first + i * self.depth for i in range(self.unrolled)):
                        self._multiply(sums, [source + start + k for source in sources], run_weights + k * width)
                    self._prefetch(
                        weights,
                        pixels[0].row * columns.outputs + pixels[0].column,
                        ((y * runs + run) * padded + first) // self.depth,
                    )

        out = band.out + (group * (self.out_channels // self.groups) + column * width)
        results = [
            (self._locate(out, pixel, *self.out_steps[1:]), row) for pixel, row in zip(pixels, sums, strict=True)
        ]
        self.epilogue.store(results, channels, records, arguments + 5)

    def _prefetch(self, panel: Pointer, first_pixel: Index, step: Index) -> None:
        """Between them, a panel's tiles fetch the next panel. A lone tile fetches what it is about to read."""
        _, rows, columns = self.geometry
        pixels = ceil_div(rows.outputs, self.cuts[0]) * columns.outputs
        tiles = ceil_div(pixels, self.tile.rows)
        if self.is_resident or tiles > MAX_PREFETCHING_TILES:
            return
        step_bytes = self.tile.vectors * self.machine.lanes * self.depth * self.weight_type.size
        panel_bytes, pace = self.steps * step_bytes, ceil_div(step_bytes * self.tile.rows, max(pixels, self.tile.rows))
        ahead = PREFETCH_BYTES if tiles == 1 else panel_bytes + first_pixel * ceil_div(panel_bytes, pixels)
        for offset in range(0, pace * self.unrolled, LINE):
            (panel.of(I8) + ahead + step * pace + offset).prefetch()

    def _locate(self, start: Pointer, pixel: _Pixel, down: int, across: int) -> Pointer:
        """Given the steps between rows and between pixels."""
        spacing = down if self.geometry[2].outputs == 1 else across
        return start + (pixel.row * down + pixel.column * across) + pixel.after * spacing

    def _multiply(self, sums: list[list[Variable]], sources: list[Pointer], weights: Pointer) -> None:
        """One step of every sum: each pixel's next element, or few of them, against a row of weights."""
        lanes = self.machine.lanes * self.depth
        widths = [total.lanes * self.depth for total in sums[0]]
        row = [(weights + i * lanes).load(width).to(self.source_type) for i, width in enumerate(widths)]
        for source, pixel_sums in zip(sources, sums, strict=True):
            x = source.of(I32 if self.is_integer else F32)[0].splat(pixel_sums[0].lanes).view(self.source_type)
            for vector, total in zip(row, pixel_sums, strict=True):
                add_products(total, resized(x, vector.lanes), vector, self.dots)
