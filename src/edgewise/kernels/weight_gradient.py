"""The gradients of a convolution's weights and bias, added to running totals.

dw[channel, k] += the sum over pixels of dy[pixel, channel] * window[pixel, k]. A register tile holds a few channels by
a few vectors of k while the pixels of a band stream past. Those vectors are first copied to a panel that stays in the
first-level cache, so strides, dilation and the shape of the filter cost the tile nothing.

A task is a share of the bands, for a block of dw. Bands and shares follow from the shape, so the bits do not depend
on the threads.

Arguments: x, dy, and the totals of dw and of db, each with a leading axis of shares.
"""

import functools
import itertools
from dataclasses import dataclass

from edgewise.jit import F32, Expr, Function, Index, Pointer, Variable, at_most
from edgewise.kernels.partition import blocks_between, share, task_count, vectors_of
from edgewise.kernels.patches import Patches
from edgewise.kernels.prefetch import LINE, Lookahead
from edgewise.kernels.tiles import UNROLLED, Side, Tile, multiply
from edgewise.units import align, ceil_div

BAND_SHARE = 3 / 8
"""Of the second-level cache, for the x and dy that every panel reads again. A panel takes half of the first."""
MIN_BAND_PIXELS = 64


@dataclass(frozen=True)
class WeightGradient(Patches):
    shares: int = 1
    threads: int = 1

    @property
    def is_staged(self) -> bool:
        return self.is_padded or self.runs[1] % self.machine.lanes > 0  # a run's last vector reads past its end

    @property
    def channels(self) -> int:
        return self.out_channels // self.groups

    @property
    def run_vectors(self) -> int:
        return ceil_div(self.runs[1], self.machine.lanes)

    @property
    def vectors(self) -> int:
        return self.geometry[1].taps * self.runs[0] * self.run_vectors

    @property
    def depth(self) -> int:
        """The weights of one output channel."""
        return self.geometry[1].taps * self.runs[0] * self.runs[1]

    @functools.cached_property
    def tile(self) -> Tile:
        return Tile.best(self.channels, self.vectors, self.machine.registers - 1)

    @functools.cached_property
    def bands(self) -> int:
        """Of each image."""
        images, rows, columns = self.geometry
        in_cache = int(BAND_SHARE * self.machine.second_cache) // (F32.size * (self.in_channels + self.out_channels))
        pixels = min(
            max(in_cache, MIN_BAND_PIXELS),
            self.machine.first_cache // 2 // (F32.size * self.machine.lanes * self.tile.vectors),
        )
        bands = max(round(rows.outputs * columns.outputs / pixels), 1)
        return min(align(bands, self.shares) if images == 1 else bands, rows.outputs)

    @functools.cached_property
    def cuts(self) -> tuple[int, int]:
        """The ranges of channels, and of panels. Each of the first packs all its panels, so panels are cut first."""
        images, rows, columns = self.geometry
        work = images * rows.outputs * columns.outputs * self.out_channels * self.vectors
        wanted = ceil_div(min(task_count(work, self.threads), self.threads), self.shares)
        tiles, panels = ceil_div(self.channels, self.tile.rows), ceil_div(self.vectors, self.tile.vectors)
        if self.channels > self.depth and tiles >= wanted:
            return wanted, 1
        return min(ceil_div(wanted, min(wanted, panels)), tiles), min(wanted, panels)

    @property
    def tasks(self) -> int:
        return self.shares * self.cuts[0] * self.cuts[1]

    @property
    def tallest(self) -> int:
        return ceil_div(self.geometry[1].outputs, self.bands)

    @property
    def panel_size(self) -> int:
        return self.tallest * self.geometry[2].outputs * self.tile.vectors * self.machine.lanes

    @property
    def scratch_bytes(self) -> int:
        staged = self.geometry[1].span(self.tallest) * self.pitch + self.machine.lanes
        return (self.panel_size + staged * self.is_staged) * F32.size

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (images, rows, columns), (across, along) = self.geometry, self.cuts
        x, dy, dw, db = (Pointer.at(arguments[i], F32) for i in range(4))
        panel, part, panel_range = scratch.of(F32), task // (across * along), task % along
        tiles = share(task // along % across, across, ceil_div(self.channels, self.tile.rows))
        panels = share(panel_range, along, ceil_div(self.vectors, self.tile.vectors))
        for band in f.range(*share(part, self.shares, images * self.bands)):
            image, number = band // self.bands, f.index(band % self.bands)
            top, bottom = share(number, self.bands, rows.outputs)
            source = self.source(f, x, panel + self.panel_size, image, (top, bottom))
            above = dy + (image * rows.outputs + top) * (columns.outputs * self.out_channels)
            pixels = (bottom - top) * columns.outputs
            next_rows = x + (image * rows.inputs + bottom * rows.stride) * (columns.inputs * self.in_channels)
            ahead = self._next_band(f, next_rows, above + pixels * self.out_channels)
            for group in f.count(self.groups):
                for first, width in blocks_between(f, *panels, self.vectors, self.tile.vectors):
                    corner = source + group * (self.in_channels // self.groups)
                    self._pack(f, panel, corner, bottom - top, [first + i for i in range(width)])
                    for channel, height in blocks_between(f, *tiles, self.channels, self.tile.rows):
                        channel += group * self.channels
                        totals = dw + (part * self.out_channels + channel) * self.depth
                        left, right = Side(above + channel, self.out_channels), Side(panel, width * self.machine.lanes)
                        for i, offset in itertools.product(range(height), range(0, right.step, LINE // F32.size)):
                            (totals + i * self.depth + self._place(first) + offset).prefetch()
                        sums = multiply(f, left, range(height), right, right.step, pixels, ahead=ahead)
                        self._add(f, totals, first, sums)
            self._add_bias(f, db + part * self.out_channels, above, pixels, task % (across * along))

    def _next_band(self, f: Function, x: Pointer, dy: Pointer) -> Lookahead:
        _, rows, columns = self.geometry
        pixels, inputs = self.tallest * columns.outputs, self.tallest * rows.stride * columns.inputs
        tiles = self.groups * ceil_div(self.channels, self.tile.rows) * ceil_div(self.vectors, self.tile.vectors)
        turns = tiles // (self.cuts[0] * self.cuts[1]) * (pixels // UNROLLED)
        return Lookahead(f, [(x, inputs * self.in_channels), (dy, pixels * self.out_channels)], turns)

    def _place(self, vector: Index) -> Index:
        """Among one output channel's weights."""
        return vector // self.run_vectors * self.runs[1] + vector % self.run_vectors * self.machine.lanes

    def _pack(self, f: Function, panel: Pointer, source: Pointer, height: Index, vectors: list[Index]) -> None:
        (_, rows, columns), lanes = self.geometry, self.machine.lanes
        runs = [(vector // self.run_vectors, vector % self.run_vectors * lanes) for vector in vectors]
        starts = [source + self.run_start(run // self.runs[0], run % self.runs[0]) + offset for run, offset in runs]
        for row in f.count(height):
            for column in f.count(columns.outputs):
                corner = row * (rows.stride * self.pitch) + column * (columns.stride * self.in_channels)
                place = panel + (row * columns.outputs + column) * (len(vectors) * lanes)
                for i, elements in enumerate([(start + corner).load(lanes) for start in starts]):
                    (place + i * lanes).store(elements)

    def _add(self, f: Function, totals: Pointer, first: Index, sums: list[list[Variable]]) -> None:
        lanes, length = self.machine.lanes, self.runs[1]
        for i in range(len(sums[0])):
            offset = (first + i) % self.run_vectors * lanes
            count = at_most(length - offset, lanes) if length % lanes else lanes
            for channel, row in enumerate(sums):
                (totals + (channel * self.depth + self._place(first + i))).accumulate(row[i], count)

    def _add_bias(self, f: Function, totals: Pointer, above: Pointer, pixels: Index, block: Expr) -> None:
        """While the band is in cache. The tasks of a share divide the channels."""
        lanes, size = self.machine.lanes, 6 * self.machine.lanes
        mine = share(block, self.cuts[0] * self.cuts[1], ceil_div(self.out_channels, size))
        for channel, count in blocks_between(f, *mine, self.out_channels, size):
            sums = {part: f.variable(f.constant(F32.vector(lanes), 0)) for part in vectors_of(count, lanes)}
            for pixel in f.count(pixels):
                for (offset, length), total in sums.items():
                    total.set(total + (above + pixel * self.out_channels + channel + offset).load(lanes, length))
            for (offset, length), total in sums.items():
                (totals + channel + offset).accumulate(total, length)
