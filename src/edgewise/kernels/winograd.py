"""3x3 convolution in float32 by Winograd's minimal filtering, F(m x m, 3x3).

A square of m x m outputs takes (m + 2)**2 multiplications for each pair of channels, in place of 9 * m * m. Inputs and
filters are evaluated as polynomials at a few points, multiplied there, and interpolated back. A task takes a block of
squares through all three stages in scratch memory. The order of each sum follows from the shape alone.

Arguments: input, output, packed weights, channel records, a pixel of zeros, and the epilogue's three.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.jit import F32, I64, Expr, Function, Index, Kernel, Pointer, at_most, multiply_add, select
from edgewise.kernels.epilogue import FloatEpilogue
from edgewise.kernels.partition import blocks, even_blocks, share, task_count
from edgewise.kernels.rescale import Array
from edgewise.kernels.tiles import Side, Tile, multiply
from edgewise.ops import Window
from edgewise.units import align, ceil_div

A, B = 0.625, 1.5
"""With 0 and infinity, the points are these and their negatives. They give half the rounding error of 1 and 2."""
POINTS = {2: (0, 1, -1), 4: (0, A, -A, B, -B)}
SCRATCH_SHARE = 7 / 16
"""Of the second-level cache, for a block's transformed inputs and products."""
MIN_GAIN = 1.25


def _evaluate(d: Sequence[Expr]) -> list[Expr]:
    """For each point, the inputs weighed by the polynomial whose roots are the other finite points."""
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    ends = [multiply_add(d[i], (A * B) ** 2, multiply_add(d[i + 2], -A * A - B * B, d[i + 4])) for i in (0, 1)]
    pairs = []
    for point, other in ((A, B), (B, A)):
        even, odd = (multiply_add(d[i], -other * other, d[i + 2]) for i in (2, 1))
        pairs += [multiply_add(odd, point, even), multiply_add(odd, -point, even)]
    return [ends[0], *pairs, ends[1]]


def _interpolate(m: Sequence[Expr]) -> list[Expr]:
    """Output i is the sum of each product times its point to the power of i."""
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    (even_a, odd_a), (even_b, odd_b) = ((m[i] + m[i + 1], m[i] - m[i + 1]) for i in (1, 3))
    return [
        m[0] + even_a + even_b,
        multiply_add(odd_a, A, odd_b * B),
        multiply_add(even_a, A**2, even_b * B**2),
        multiply_add(odd_a, A**3, multiply_add(odd_b, B**3, m[5])),
    ]


@dataclass(frozen=True)
class Winograd(Kernel):
    images: int
    window: Window
    in_channels: int
    out_channels: int
    side: int
    """m."""
    epilogue: FloatEpilogue
    threads: int = 1
    out_pitch: int | None = None
    """As in `Convolution`."""

    @staticmethod
    def best_side(images: int, window: Window, in_channels: int, out_channels: int) -> int | None:
        """None where the plain kernel is about as quick. Costs are in multiply-adds of one element."""
        if any((axis.taps, axis.stride, axis.dilation) != (3, 1, 1) for axis in (window.rows, window.columns)):
            return None
        pairs = in_channels * out_channels

        def cost(side: int) -> float:
            squares = images * ceil_div(window.rows.outputs, side) * ceil_div(window.columns.outputs, side)
            # A point's transforms take about 8 for each channel, and loading an uncached weight about 4.
            return (side + 2) ** 2 * (squares * (pairs + 8 * (align(in_channels, 8) + out_channels)) + 4 * pairs)

        plain = 9 * pairs * (images * window.rows.outputs * window.columns.outputs + 4)
        return side if cost(side := min(POINTS, key=cost)) * MIN_GAIN < plain else None

    @property
    def span(self) -> int:
        return self.side + 2

    @property
    def grid(self) -> tuple[int, int]:
        return ceil_div(self.window.rows.outputs, self.side), ceil_div(self.window.columns.outputs, self.side)

    @property
    def squares(self) -> int:
        return self.images * math.prod(self.grid)

    @property
    def widths(self) -> tuple[int, int]:
        """The channels in and out, in whole vectors."""
        return align(self.in_channels, self.machine.lanes), align(self.out_channels, self.machine.lanes)

    @functools.cached_property
    def tasks(self) -> int:
        """Each reads all the weights, so there are no more than the threads and the cache call for."""
        point_bytes = self.span**2 * F32.size
        most = max(
            max(
                int(SCRATCH_SHARE * self.machine.second_cache) // (point_bytes * sum(self.widths)),
                min(self.widths) // 4,
            ),
            6,
        )
        work = self.squares * self.span**2 * math.prod(self.widths) // self.machine.lanes
        return min(align(ceil_div(self.squares, most), min(task_count(work, self.threads), self.threads)), self.squares)

    @property
    def block(self) -> int:
        return ceil_div(self.squares, self.tasks)

    @functools.cached_property
    def tile(self) -> Tile:
        return Tile.best(self.block, self.widths[1] // self.machine.lanes, self.machine.registers - 1)

    @property
    def pitches(self) -> list[int]:
        """From one point to the next, in the inputs and the products. An odd line count avoids cache conflicts."""
        return [(ceil_div(self.block * width, 16) | 1) * 16 for width in self.widths]

    @property
    def scratch_bytes(self) -> int:
        return self.span**2 * ((sum(self.pitches) + self.machine.lanes) * F32.size + I64.size)

    def channel_order(self) -> Array:
        return np.minimum(np.arange(self.widths[1]), self.out_channels - 1).reshape(-1, self.machine.lanes)

    def pack_weights(self, weights: Array) -> Array:
        """From [out channels, 3, 3, in channels] to [points, panels, in channels, a panel's channels]."""
        points = POINTS[self.side]
        rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
        evaluation = np.array([*rows, [0, 0, 1]])
        taps = weights[self.channel_order().ravel()].transpose(1, 2, 3, 0).reshape(9, -1)
        filters = (
            (np.kron(evaluation, evaluation) @ taps).astype(np.float32).reshape(-1, self.in_channels, self.widths[1])
        )
        width = self.tile.vectors * self.machine.lanes
        panels = (filters[..., first : first + width] for first in range(0, self.widths[1], width))
        return np.concatenate([panel.reshape(len(filters), -1) for panel in panels], axis=1)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        points, (first, stop) = self.span**2, share(task, self.tasks, self.squares)
        inputs = scratch.of(F32)
        products = inputs + points * self.pitches[0]
        partial = products + points * self.pitches[1]
        pixels = (partial + points * self.machine.lanes).of(I64)
        for square in f.range(first, stop):
            self._find_pixels(f, arguments, pixels, square)
            self._transform_input(f, pixels, partial, inputs + (square - first) * self.widths[0])
        self._multiply(f, inputs, Pointer.at(arguments[2], F32), products)
        for square in f.range(first, stop):
            self._transform_output(f, arguments, products + (square - first) * self.widths[1], partial, square)

    def _locate(self, f: Function, square: Index) -> tuple[Expr, Expr, Expr]:
        """Its image, and its first row and column of outputs."""
        (down, across), number = self.grid, f.index(square)
        return number // (down * across), number // across % down * self.side, number % across * self.side

    def _find_pixels(self, f: Function, arguments: Pointer, pixels: Pointer, square: Index) -> None:
        """List the address of each input under a square, a column at a time."""
        rows, columns, (image, top, left) = self.window.rows, self.window.columns, self._locate(f, square)
        x = Pointer.at(arguments[0], F32) + image * (rows.inputs * columns.inputs * self.in_channels)
        for j in f.count(self.span):
            column = left + j - columns.before
            for i in range(self.span):
                row = top + (i - rows.before)
                is_inside = (row >= 0) & (row < rows.inputs) & (column >= 0) & (column < columns.inputs)
                pixel = x + (row * columns.inputs + column) * self.in_channels
                pixels[j * self.span + i] = select(is_inside, pixel.address, arguments[4])

    def _transform_input(self, f: Function, pixels: Pointer, partial: Pointer, out: Pointer) -> None:
        span, lanes = self.span, self.machine.lanes
        for channel, count in blocks(f, self.in_channels, lanes):
            for j in f.count(span):
                column = [(Pointer.at(pixels[j * span + i], F32) + channel).load(lanes, count) for i in range(span)]
                for i, vector in enumerate(_evaluate(column)):
                    (partial + (i * span + j) * lanes).store(vector)
            for y, row in self._rows_of(f, partial, span):
                for j, vector in enumerate(_evaluate(row)):
                    (out + (y * span + j) * self.pitches[0] + channel).store(vector)

    def _multiply(self, f: Function, inputs: Pointer, weights: Pointer, products: Pointer) -> None:
        """A block that is one square short multiplies whatever scratch held, and nobody reads the result."""
        (depth, width), lanes = self.widths, self.machine.lanes
        for point in f.count(self.span**2):
            left, out = Side(inputs + point * self.pitches[0], 1), products + point * self.pitches[1]
            for channel, count in blocks(f, width, self.tile.vectors * lanes):
                right = Side(weights + (point * width + channel) * self.in_channels, count)
                for first, height in even_blocks(f, self.block, self.tile.rows):
                    sums = multiply(
                        f, left, [(first + i) * depth for i in range(height)], right, count, self.in_channels
                    )
                    for i, totals in enumerate(sums):
                        for j, total in enumerate(totals):
                            (out + (first + i) * width + channel + j * lanes).store(total)

    def _transform_output(
        self, f: Function, arguments: Pointer, products: Pointer, partial: Pointer, square: Index
    ) -> None:
        span, lanes, (image, top, left) = self.span, self.machine.lanes, self._locate(f, square)
        height, width = self.window.rows.outputs, self.window.columns.outputs
        pitch = self.out_pitch or self.out_channels
        out = Pointer.at(arguments[1], F32) + ((image * height + top) * width + left) * pitch
        records = Pointer.at(arguments[3], F32)
        for channel, count in blocks(f, self.out_channels, lanes):
            for j in f.count(span):
                column = [(products + (i * span + j) * self.pitches[1] + channel).load(lanes) for i in range(span)]
                for i, vector in enumerate(_interpolate(column)):
                    (partial + (i * span + j) * lanes).store(vector)
            bias = (records + channel).load(lanes)
            for y, row in self._rows_of(f, partial, at_most(height - top, self.side)):
                for j, vector in enumerate(_interpolate(row)):
                    with f.when(left + j < width):
                        place = out + (y * width + j) * pitch + channel
                        self.epilogue.store([(place, [vector + bias])], count, records, arguments + 5)

    def _rows_of(self, f: Function, partial: Pointer, count: Index) -> Iterator[tuple[Index, list[Expr]]]:
        lanes = self.machine.lanes
        for i in f.count(count):
            yield i, [(partial + (i * self.span + j) * lanes).load(lanes) for j in range(self.span)]
