"""The transforms of Winograd's minimal filtering, F(m x m, r x r), on vectors of channels.

A square of m x m outputs takes (m + r - 1)**2 multiplications for each pair of channels, in place of (m * r)**2.
Inputs and filters are evaluated as polynomials at a few points, multiplied there, and interpolated back.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.jit import F32, Expr, Function, Index, Kernel, Pointer, clamp, multiply_add, select
from edgewise.kernels.partition import blocks, blocks_between, share, task_count
from edgewise.kernels.rescale import Array
from edgewise.ops import Window, WindowAxis
from edgewise.units import align, ceil_div

A, B = 0.625, 1.5
"""With 0 and infinity, the points are these and their negatives. They give half the rounding error of 1 and 2."""
POINTS = {4: (0, 1, -1), 6: (0, A, -A, B, -B)}
"""The finite ones, for each m + r - 1."""
SCRATCH_SHARE = 7 / 16
"""Of the second-level cache, for a block of squares at every point."""
MIN_GAIN = 1.25

Transform = Callable[[Sequence[Expr]], list[Expr]]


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


def interpolate(side: int, m: Sequence[Expr]) -> list[Expr]:
    """Output i is the sum of each product times its point to the power of i."""
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    (even_a, odd_a), (even_b, odd_b) = ((m[i] + m[i + 1], m[i] - m[i + 1]) for i in (1, 3))
    if side == 2:
        return [m[0] + even_a + even_b, multiply_add(odd_a, A, multiply_add(odd_b, B, m[5]))]
    return [
        m[0] + even_a + even_b,
        multiply_add(odd_a, A, odd_b * B),
        multiply_add(even_a, A**2, even_b * B**2),
        multiply_add(odd_a, A**3, multiply_add(odd_b, B**3, m[5])),
    ]


def spread(span: int, y: Sequence[Expr]) -> list[Expr]:
    """The transpose of `interpolate`: the polynomial with these coefficients, at each point."""
    if span == 4:
        return [y[0], y[0] + y[1], y[0] - y[1], y[1]]
    pairs = []
    for point in (A, B):
        even, odd = y if len(y) == 2 else (multiply_add(y[i + 2], point * point, y[i]) for i in (0, 1))
        pairs += [multiply_add(odd, point, even), multiply_add(odd, -point, even)]
    return [y[0], *pairs, y[-1]]


def filter_matrix(span: int, taps: int) -> Array:
    """From the taps to the points."""
    points = POINTS[span]
    rows = ([p**i / math.prod(p - q for q in points if q != p) for i in range(taps)] for p in points)
    return np.array([*rows, np.eye(taps)[-1]])


def by_matrix(matrix: Array) -> Transform:
    def weighed(row: Array, vectors: Sequence[Expr]) -> Expr:
        (x, factor), *others = ((x, float(factor)) for x, factor in zip(vectors, row, strict=True) if factor)
        return functools.reduce(lambda total, term: multiply_add(term[0], term[1], total), others, x * factor)

    return lambda vectors: [weighed(row, vectors) for row in matrix]


def both_ways(transform: Transform, size: int, element: Callable[[int, int], Expr]) -> Iterator[list[Expr]]:
    """The rows of a square's transform, given the element at a row and a column."""
    columns = [transform([element(i, j) for i in range(size)]) for j in range(size)]
    return map(transform, zip(*columns, strict=True))


@dataclass(frozen=True)
class WinogradFilters(Kernel):
    """From a plane for each tap to a plane for each point. Arguments: the points, and the taps."""

    span: int
    taps: int
    plane: int
    """Its elements, in whole vectors."""
    threads: int = 1

    @property
    def tasks(self) -> int:
        return task_count(self.plane // self.machine.lanes * 100, self.threads)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        lanes, (points, taps) = self.machine.lanes, (Pointer.at(arguments[i], F32) for i in (0, 1))
        for at, _ in blocks_between(f, *share(task, self.tasks, self.plane // lanes), self.plane, lanes):
            self._vector(points + at, taps + at)

    def _vector(self, points: Pointer, taps: Pointer) -> None:
        transform, lanes = by_matrix(filter_matrix(self.span, self.taps)), self.machine.lanes
        rows = both_ways(transform, self.taps, lambda i, j: (taps + (self.taps * i + j) * self.plane).load(lanes))
        for point, vector in enumerate(itertools.chain.from_iterable(rows)):
            (points + point * self.plane).store(vector)


@dataclass(frozen=True)
class Squares(Kernel):
    """A 3x3 or 5x5 convolution's outputs, in squares. A block lies in scratch as [points, squares, channels]."""

    images: int
    window: Window
    in_channels: int
    out_channels: int
    side: int
    """m."""

    @staticmethod
    def suits(window: Window) -> bool:
        return {(axis.taps, axis.stride, axis.dilation) for axis in (window.rows, window.columns)} in (
            {(3, 1, 1)},
            {(5, 1, 1)},
        )

    @staticmethod
    def best_side(images: int, window: Window, in_channels: int, out_channels: int) -> int | None:
        """None where the plain kernel is about as quick. Costs are in multiply-adds of one element."""
        if not Squares.suits(window):
            return None
        pairs, taps = in_channels * out_channels, window.rows.taps

        def cost(side: int) -> float:
            squares = images * ceil_div(window.rows.outputs, side) * ceil_div(window.columns.outputs, side)
            # A point's transforms take about 8 for each channel, and loading an uncached weight about 4.
            return (side + taps - 1) ** 2 * (squares * (pairs + 8 * (align(in_channels, 8) + out_channels)) + 4 * pairs)

        plain = window.taps * pairs * (images * window.rows.outputs * window.columns.outputs + 4)
        side = min((span - taps + 1 for span in POINTS if span > taps), key=cost)
        return side if cost(side) * MIN_GAIN < plain else None

    @property
    def taps(self) -> int:
        """r."""
        return self.window.rows.taps

    @property
    def span(self) -> int:
        return self.side + self.taps - 1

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

    @property
    def most_squares(self) -> int:
        """In a block. With many channels it outgrows the cache, or the weights would be read too often."""
        in_cache = int(SCRATCH_SHARE * self.machine.second_cache) // (self.span**2 * F32.size * sum(self.widths))
        return max(in_cache, min(self.widths) // 4, 6)

    @staticmethod
    def pitch(elements: int) -> int:
        """From one point to the next. An odd count of cache lines avoids conflicts."""
        return (ceil_div(elements, 16) | 1) * 16

    def locate(self, f: Function, square: Index) -> tuple[Expr, Expr, Expr]:
        """Its image, and its first row and column of outputs."""
        (down, across), number = self.grid, f.index(square)
        return number // (down * across), number // across % down * self.side, number % across * self.side

    def transform_input(self, f: Function, x: Pointer, zeros: Expr, square: Index, out: Pointer, pitch: int) -> None:
        read = self.reader(f, x, zeros, square, (self.window.rows, self.window.columns), self.span, self.in_channels)
        for channel, count in blocks(f, self.in_channels, self.machine.lanes):
            rows = both_ways(_evaluate, self.span, functools.partial(read, channel, count))
            for point, vector in enumerate(itertools.chain.from_iterable(rows)):
                (out + channel + point * pitch).store(vector)

    def reader(
        self, f: Function, x: Pointer, zeros: Expr, square: Index, axes: Sequence[WindowAxis], size: int, channels: int
    ) -> Callable[[Index, int, int, int], Expr]:
        """Gives some channels at a row and a column of the square. `zeros` is a row for outside the image."""
        (rows, columns), (image, top, left) = axes, self.locate(f, square)
        last_left, lines = (self.grid[1] - 1) * self.side - columns.before, []
        for y in (top + (i - rows.before) for i in range(size)):
            line = x + (image * rows.inputs + y) * (columns.inputs * channels)
            lines.append(Pointer.at(select((y >= 0) & (y < rows.inputs), line.address, zeros), F32))

        def read(channel: Index, count: int, i: int, j: int) -> Expr:
            column = left + (j - columns.before)
            if columns.before <= j < columns.inputs - last_left:  # inside, in every square
                return (lines[i] + channel + column * channels).load(self.machine.lanes, count)
            nearest = clamp(column, 0, columns.inputs - 1)
            return select(
                nearest.equals(column), (lines[i] + channel + nearest * channels).load(self.machine.lanes, count), 0
            )

        return read
