"""Depthwise convolution in float32, with a vector of channels sliding along a row.

A tile is a few neighboring output pixels. It loads each input once, for all the taps that read it. Tiles at the
ends of a row have their own code, and rows above or below the image are read from a row of padding.

Arguments: input, output, packed weights, channel records, a row of padding, and the epilogue's three.
"""

import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgewise.jit import F32, I64, Expr, Function, Index, Pointer, at_most, multiply_add, select
from edgewise.kernels.banded import RowKernel
from edgewise.kernels.epilogue import FloatEpilogue, load_bias
from edgewise.kernels.partition import share, task_count
from edgewise.kernels.prefetch import Lookahead
from edgewise.kernels.rescale import Array
from edgewise.ops import Window, WindowAxis
from edgewise.units import align, ceil_div

MAX_TAPS_ACROSS = 32
"""These are unrolled."""
MAX_TAPS = 1024
"""In integers, the rows are unrolled too."""
MAX_TILE_PIXELS = 8


class Reach(NamedTuple):
    """A run of tiles that can share their code, since their taps fall outside the row in the same way."""

    starts: range
    pixels: int
    uses: dict[int, list[tuple[int, int]]]
    """For each source pixel, counted from the tile's first, the pixels of the tile that read it and by which tap."""
    inside: frozenset[int]
    """The source pixels that are not padding."""


def reaches(axis: WindowAxis, is_transposed: bool) -> list[Reach]:
    """The tiles of a row of outputs; or if transposed, of a row of inputs, whose sources are the outputs."""
    targets, sources = (axis.inputs, axis.outputs) if is_transposed else (axis.outputs, axis.inputs)
    size = ceil_div(targets, ceil_div(targets, MAX_TILE_PIXELS))
    if is_transposed:  # every tile must start at the same phase
        size = min(align(size, axis.stride), max(MAX_TILE_PIXELS // axis.stride, 1) * axis.stride)

    def describe(start: int) -> tuple[int, dict[int, list[tuple[int, int]]], frozenset[int]]:
        pixels, uses = min(size, targets - start), defaultdict(list)
        for pixel, tap in itertools.product(range(pixels), range(axis.taps)):
            shift = tap * axis.dilation - axis.before
            if not is_transposed:
                uses[pixel * axis.stride + shift].append((pixel, tap))
            elif (pixel - shift) % axis.stride == 0:
                uses[(pixel - shift) // axis.stride].append((pixel, tap))
        first = start // axis.stride if is_transposed else start * axis.stride
        return pixels, dict(sorted(uses.items())), frozenset(offset for offset in uses if 0 <= first + offset < sources)

    runs = ((list(starts), kind) for kind, starts in itertools.groupby(range(0, targets, size), describe))
    return [Reach(range(starts[0], starts[-1] + 1, size), *kind) for starts, kind in runs]


def count_tiles(axis: WindowAxis, is_transposed: bool) -> int:
    return sum(len(reach.starts) for reach in reaches(axis, is_transposed))


@dataclass(frozen=True)
class Depthwise(RowKernel):
    images: int
    window: Window
    channels: int
    epilogue: FloatEpilogue
    threads: int = 1
    is_transposed: bool = False
    """From the gradient of the window's outputs to that of its inputs. Only the taps that meet are visited."""
    is_cached: bool = False
    """Its input and output are bands that stay in cache."""

    @staticmethod
    def supports(window: Window) -> bool:
        columns = window.columns
        is_near = max(columns.before + columns.after, columns.span(1)) <= 8 * MAX_TILE_PIXELS
        return is_near and window.taps <= MAX_TAPS and max(columns.taps, columns.stride) <= MAX_TAPS_ACROSS

    @property
    def sizes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The height and width of the image that is read, and of the one that is written."""
        rows, columns = self.window.rows, self.window.columns
        below, above = (rows.inputs, columns.inputs), (rows.outputs, columns.outputs)
        return (above, below) if self.is_transposed else (below, above)

    @property
    def vectors(self) -> int:
        return ceil_div(self.channels, self.machine.lanes)

    @functools.cached_property
    def tasks(self) -> int:
        rows = self.images * self.sizes[1][0]
        work = rows * self.sizes[1][1] * self.vectors * (self.window.taps + 4)
        return min(task_count(work, self.threads), rows)

    @property
    def scratch_bytes(self) -> int:
        return 2 * self.window.rows.taps * I64.size

    def channel_order(self) -> Array:
        """The channel in each lane of each packed vector. The last vector overlaps the one before it."""
        lanes = self.machine.lanes
        starts = np.minimum(np.arange(self.vectors) * lanes, max(self.channels - lanes, 0))
        return np.minimum(starts[:, None] + np.arange(lanes), self.channels - 1)

    def pack_weights(self, weights: Array) -> Array:
        """From [1, height, width, channels] to [vectors, taps, lanes]."""
        taps = weights.reshape(-1, self.channels)[:, self.channel_order()]
        return np.ascontiguousarray(taps.swapaxes(0, 1))

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        self.emit_rows(f, arguments, scratch, 0, *share(task, self.tasks, self.images * self.sizes[1][0]))

    def emit_rows(
        self, f: Function, arguments: Pointer, scratch: Pointer, image: Index, top: Index, bottom: Index
    ) -> None:
        """The rows may run on into later images."""
        height, width = self.sizes[1]
        out, lines = Pointer.at(arguments[1], F32), scratch.of(I64)
        for row in f.range(image * height + top, image * height + bottom):
            count = self._find_lines(f, arguments, lines, row // height, row % height)
            ahead = self._next_rows(f, arguments, row)
            for reach in reaches(self.window.columns, self.is_transposed):
                for start in f.range(reach.starts.start, reach.starts.stop, reach.starts.step):
                    place = out + (row * width + start) * self.channels
                    for vector in f.count(self.vectors):
                        ahead.turn()
                        self._tile(f, arguments, lines, count, place, vector, start, reach)

    def _next_rows(self, f: Function, arguments: Pointer, row: Index) -> Lookahead:
        """What the next row will be the first to touch: of the source, of the output, and of the gate."""
        rows, element, ((height, width), (down, across)) = self.window.rows, self.epilogue.element, self.sizes
        line, pitch, y = width * self.channels, across * self.channels, row % down
        below = (
            (y + rows.before) // rows.stride + 1 if self.is_transposed else y * rows.stride - rows.before + rows.span(1)
        )
        source = Pointer.at(arguments[0], element) + (row // down * height + below) * line
        others = (1, 7) if self.epilogue.gate else (1,)
        stretches = [(source, line * (1 if self.is_transposed else rows.stride))]
        stretches += [(Pointer.at(arguments[i], element) + (row + 1) * pitch, pitch) for i in others]
        is_far = (
            self.images * max(height * line, down * pitch) * element.size > self.machine.second_cache
            and not self.is_cached
        )
        return Lookahead(f, stretches * is_far, count_tiles(self.window.columns, self.is_transposed) * self.vectors)

    def _find_lines(self, f: Function, arguments: Pointer, lines: Pointer, image: Index, row: Index) -> Index:
        """List the address of each source row that this row reads, with its tap, and say how many there are."""
        rows, (height, width) = self.window.rows, self.sizes[0]
        x, count = Pointer.at(arguments[0], self.epilogue.element), f.variable(0)
        for tap in f.count(rows.taps):
            shift = tap * rows.dilation - rows.before
            y = f.index(row - shift if self.is_transposed else row * rows.stride + shift)
            is_inside = y >= 0
            if self.is_transposed:
                is_inside, y = is_inside & (y % rows.stride).equals(0), y // rows.stride
            is_inside &= y < height
            line = x + (image * height + y) * (width * self.channels)
            lines[2 * count], lines[2 * count + 1] = select(is_inside, line.address, arguments[4]), tap
            count.set(count + (is_inside.to(I64, unsigned=True) if self.is_transposed else 1))
        return count.get() if self.is_transposed else rows.taps

    def _tile(
        self,
        f: Function,
        arguments: Pointer,
        lines: Pointer,
        line_count: Index,
        out: Pointer,
        vector: Index,
        start: Index,
        reach: Reach,
    ) -> None:
        columns, lanes = self.window.columns, self.machine.lanes
        count = min(lanes, self.channels)
        channel = at_most(vector * lanes, self.channels - count) if self.channels % lanes else vector * lanes
        weights = Pointer.at(arguments[2], F32) + vector * (self.window.taps * lanes)
        records = Pointer.at(arguments[3], self.epilogue.sum_type) + vector * (self.epilogue.fields * lanes)
        initial = load_bias(self.epilogue, records, 0, lanes)
        sums = [f.variable(initial) for _ in range(reach.pixels)]
        first = start // columns.stride if self.is_transposed else start * columns.stride
        for i in f.count(line_count):
            line = Pointer.at(lines[2 * i], self.epilogue.element) + (first * self.channels + channel)
            y = lines[2 * i + 1] if self.is_transposed else i
            taps = [(weights + (y * columns.taps + tap) * lanes).load(lanes) for tap in range(columns.taps)]
            for offset, uses in reach.uses.items():
                if offset in reach.inside:
                    x = (line + offset * self.channels).load(lanes, count)
                    for pixel, tap in uses:
                        sums[pixel].set(multiply_add(x, taps[tap], sums[pixel]))

        places = [(out + channel + pixel * self.channels, [total]) for pixel, total in enumerate(sums)]
        self.epilogue.store(places, count, records, arguments + 5)
