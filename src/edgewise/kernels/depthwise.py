"""Depthwise convolution, with a vector of channels sliding along a row.

A tile is a few neighbouring output pixels. It loads each input once, for all the taps that read it. Tiles at the
ends of a row have their own code, and rows above or below the image are read from a row of padding.

Int8 is multiplied as float32, which is exact while a sum stays under 2**24, and faster than widening multiplies.
Its zero point is folded into the bias, so its padding holds the zero point.

Arguments: input, output, packed weights, channel records, a row of padding; then for int8, the input's zero point
and the limits.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from edgewise.jit import F32, I32, I64, Expr, Function, Index, Kernel, Pointer, at_most, multiply_add, select
from edgewise.kernels.epilogue import Epilogue, Int8Epilogue, load_bias
from edgewise.kernels.partition import share, task_count
from edgewise.kernels.rescale import Array
from edgewise.ops import Window
from edgewise.units import ceil_div

MAX_TAPS_ACROSS = 32
"""These are unrolled."""
MAX_TILE_PIXELS = 8


@dataclass(frozen=True)
class Depthwise(Kernel):
    images: int
    window: Window
    channels: int
    epilogue: Epilogue
    threads: int = 1

    @staticmethod
    def takes(window: Window, is_unsigned: bool) -> bool:
        columns = window.columns
        edge_pixels = (columns.before + columns.after) // columns.stride
        is_exact = window.taps * (256 if is_unsigned else 128) ** 2 <= 2**24
        return is_exact and columns.taps <= MAX_TAPS_ACROSS and edge_pixels <= 8 * MAX_TILE_PIXELS

    @property
    def is_int8(self) -> bool:
        return isinstance(self.epilogue, Int8Epilogue)

    @property
    def vectors(self) -> int:
        return ceil_div(self.channels, self.machine.lanes)

    @functools.cached_property
    def tasks(self) -> int:
        rows = self.images * self.window.rows.outputs
        work = rows * self.window.columns.outputs * self.vectors * (self.window.taps + 4)
        return min(task_count(work, self.threads), rows)

    @property
    def scratch_bytes(self) -> int:
        return self.window.rows.taps * I64.size

    def channel_order(self) -> Array:
        """The channel in each lane of each packed vector. The last vector overlaps the one before it."""
        lanes = self.machine.lanes
        starts = np.minimum(np.arange(self.vectors) * lanes, max(self.channels - lanes, 0))
        return np.minimum(starts[:, None] + np.arange(lanes), self.channels - 1)

    def pack_weights(self, weights: Array) -> Array:
        """From [1, height, width, channels] to [vectors, taps, lanes]."""
        taps = weights.reshape(-1, self.channels)[:, self.channel_order()]
        return np.ascontiguousarray(taps.swapaxes(0, 1), np.float32)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        rows, columns = self.window.rows, self.window.columns
        x, out = (Pointer.at(arguments[i], self.epilogue.element) for i in (0, 1))
        lines = scratch.of(I64)
        for row in f.range(*share(task, self.tasks, self.images * rows.outputs)):
            for tap in f.count(rows.taps):
                y = f.index(row % rows.outputs * rows.stride + tap * rows.dilation - rows.before)
                line = x + (row // rows.outputs * rows.inputs + y) * (columns.inputs * self.channels)
                lines[tap] = select((y >= 0) & (y < rows.inputs), line.address, arguments[4])
            for starts, pixels in self._tiles():
                for start in f.range(starts.start, starts.stop, starts.step):
                    place = out + (row * columns.outputs + start) * self.channels
                    for vector in f.count(self.vectors):
                        self._tile(f, arguments, lines, place, vector, start, starts.start, pixels)

    def _load(self, source: Pointer, count: int) -> Expr:
        return source.load(self.machine.lanes, count).to(F32, unsigned=self.epilogue.is_unsigned)

    def _tiles(self) -> list[tuple[range, int]]:
        """The tiles of a row, as runs that can share their code: where they start, and their pixels."""
        columns = self.window.columns
        size = ceil_div(columns.outputs, ceil_div(columns.outputs, MAX_TILE_PIXELS))

        def kind(start: int) -> int | None:
            left = start * columns.stride - columns.before
            is_inner = left >= 0 and left + columns.span(size) <= columns.inputs and start + size <= columns.outputs
            return None if is_inner else start

        runs = [list(starts) for _, starts in itertools.groupby(range(0, columns.outputs, size), kind)]
        return [(range(run[0], run[-1] + 1, size), min(size, columns.outputs - run[0])) for run in runs]

    def _tile(
        self,
        f: Function,
        arguments: Pointer,
        lines: Pointer,
        out: Pointer,
        vector: Index,
        start: Index,
        example: int,
        pixels: int,
    ) -> None:
        """`example` is the start of some tile whose taps fall outside the image just as this one's do."""
        columns, lanes = self.window.columns, self.machine.lanes
        count = min(lanes, self.channels)
        channel = at_most(vector * lanes, self.channels - count) if self.channels % lanes else vector * lanes
        weights = Pointer.at(arguments[2], F32) + vector * (self.window.taps * lanes)
        records = Pointer.at(arguments[3], self.epilogue.sum_type) + vector * (self.epilogue.fields * lanes)
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel, tap in itertools.product(range(pixels), range(columns.taps)):
            readers.setdefault(pixel * columns.stride + tap * columns.dilation, []).append((pixel, tap))

        initial = f.constant(F32.vector(lanes), 0) if self.is_int8 else load_bias(self.epilogue, records, 0, lanes)
        padding = arguments[5].to(F32).splat(lanes) if self.is_int8 else None
        sums = [f.variable(initial) for _ in range(pixels)]
        corner = (start * columns.stride - columns.before) * self.channels + channel
        for y in f.count(self.window.rows.taps):
            line = Pointer.at(lines[y], self.epilogue.element) + corner
            taps = [(weights + (y * columns.taps + tap) * lanes).load(lanes) for tap in range(columns.taps)]
            for offset, uses in sorted(readers.items()):
                is_inside = 0 <= example * columns.stride - columns.before + offset < columns.inputs
                x = self._load(line + offset * self.channels, count) if is_inside else padding
                if x is not None:
                    for pixel, tap in uses:
                        sums[pixel].set(multiply_add(x, taps[tap], sums[pixel]))

        results: list[Expr] = list(sums)
        if self.is_int8:
            bias = load_bias(self.epilogue, records, 0, lanes)
            results = [total.to(I32) + bias for total in sums]
        places = [(out + channel + pixel * self.channels, [total]) for pixel, total in enumerate(results)]
        self.epilogue.store(places, count, records, arguments + 6)
