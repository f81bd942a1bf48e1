"""The gradients of a convolution's weights and bias by Winograd's method, added to running totals.

The forward pass is linear in the filter's value at each point. So that value's gradient is the transformed input times
the transposed interpolation of dy, summed over the squares, and the taps get those through the filter's own transform,
transposed. A task is a share of the squares, for some output channels. Only the shape decides the order of a sum.

Arguments: x, dy, the totals of dw and of db, each with a leading axis of shares, and a row of zeros.
"""

import functools
import itertools
import math
from dataclasses import dataclass

from edgewise.jit import F32, Expr, Function, Index, Pointer, at_most
from edgewise.kernels.partition import blocks, blocks_between, share
from edgewise.kernels.tiles import Side, Tile, multiply
from edgewise.kernels.winograd_transforms import Squares, both_ways, by_matrix, filter_matrix, spread
from edgewise.ops import Window, WindowAxis
from edgewise.units import ceil_div

MIN_SQUARES = 16
"""In a share, to be worth its transform back to the taps."""
MAX_PAIRS = 2**16
"""Of channels. A task holds a sum at every point for each."""


@dataclass(frozen=True)
class WinogradWeightGradient(Squares):
    shares: int = 1
    threads: int = 1

    @classmethod
    def side_for(cls, images: int, window: Window, in_channels: int, out_channels: int, shares: int) -> int | None:
        side = cls.best_side(images, window, in_channels, out_channels)
        is_long = side and images * window.rows.outputs * window.columns.outputs >= MIN_SQUARES * shares * side**2
        return side if is_long and in_channels * out_channels <= MAX_PAIRS else None

    @property
    def out_vectors(self) -> int:
        return self.widths[1] // self.machine.lanes

    @property
    def ranges(self) -> int:
        """Of output channels. Each transforms all its share's inputs."""
        return min(ceil_div(self.threads, self.shares), self.out_vectors)

    @property
    def tasks(self) -> int:
        return self.shares * self.ranges

    @property
    def block(self) -> int:
        longest = ceil_div(self.squares, self.shares)
        return ceil_div(longest, ceil_div(longest, max(self.most_squares, 2 * MIN_SQUARES)))

    @functools.cached_property
    def tile(self) -> Tile:
        """Its rows divide a vector, so that it keeps within a range."""
        best = Tile.best(self.machine.lanes, self.widths[0] // self.machine.lanes, self.machine.registers - 1)
        return Tile(2 ** (best.rows.bit_length() - 1), best.vectors)

    @property
    def pitches(self) -> list[int]:
        """Of the inputs, of dy, and of the sums."""
        return [*map(self.pitch, (*(self.block * width for width in self.widths), math.prod(self.widths)))]

    @property
    def scratch_bytes(self) -> int:
        return self.span**2 * sum(self.pitches) * F32.size

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (x, dy, dw, db), lanes = (Pointer.at(arguments[i], F32) for i in range(4)), self.machine.lanes
        inputs, above, sums = (scratch.of(F32) + self.span**2 * sum(self.pitches[:i]) for i in range(3))
        part, vectors = task // self.ranges, share(task % self.ranges, self.ranges, self.out_vectors)
        first, stop = share(part, self.shares, self.squares)
        sums.clear(self.span**2 * self.pitches[2])
        for start in f.range(first, stop, self.block):
            count = at_most(stop - start, self.block)
            for i in f.count(count):
                self.transform_input(f, x, arguments[4], start + i, inputs + i * self.widths[0], self.pitches[0])
                self._transform_dy(
                    f, dy, arguments[4], start + i, vectors, above + i * self.widths[1], db + part * self.out_channels
                )
            for point in f.count(self.span**2):
                right, left, totals = (
                    each + point * pitch for each, pitch in zip((inputs, above, sums), self.pitches, strict=True)
                )
                self._multiply(f, left, right, totals, vectors, count)
        for channel in f.range(vectors[0] * lanes, at_most(vectors[1] * lanes, self.out_channels)):
            for at, count in blocks(f, self.in_channels, lanes):
                taps = dw + (part * self.out_channels + channel) * (self.window.taps * self.in_channels) + at
                self._add_taps(sums + channel * self.widths[0] + at, taps, count)

    def _transform_dy(
        self,
        f: Function,
        dy: Pointer,
        zeros: Expr,
        square: Index,
        vectors: tuple[Index, Index],
        out: Pointer,
        db: Pointer,
    ) -> None:
        axes = [WindowAxis(axis.outputs, axis.outputs) for axis in (self.window.rows, self.window.columns)]
        read = self.reader(f, dy, zeros, square, axes, self.side, self.out_channels)
        for channel, count in blocks_between(f, *vectors, self.out_channels, self.machine.lanes):
            element = functools.cache(functools.partial(read, channel, count))
            for point, vector in enumerate(
                itertools.chain.from_iterable(both_ways(functools.partial(spread, self.span), self.side, element))
            ):
                (out + channel + point * self.pitches[1]).store(vector)
            rows = (functools.reduce(Expr.__add__, (element(i, j) for j in range(self.side))) for i in range(self.side))
            (db + channel).accumulate(functools.reduce(Expr.__add__, rows), count)

    def _multiply(
        self, f: Function, above: Pointer, inputs: Pointer, totals: Pointer, vectors: tuple[Index, Index], count: Index
    ) -> None:
        (depth, width), lanes, height = self.widths, self.machine.lanes, self.tile.rows
        for column, length in blocks(f, depth, self.tile.vectors * lanes):
            for channel in f.range(vectors[0] * lanes, at_most(vectors[1] * lanes, self.out_channels), height):
                sums = multiply(
                    f, Side(above + channel, width), range(height), Side(inputs + column, depth), length, count
                )
                for i, row in enumerate(sums):
                    for j, total in enumerate(row):
                        (totals + channel * depth + column + (i * depth + j * lanes)).accumulate(total, lanes)

    def _add_taps(self, sums: Pointer, taps: Pointer, count: int) -> None:
        def at_point(i: int, j: int) -> Expr:
            return (sums + (i * self.span + j) * self.pitches[2]).load(self.machine.lanes)

        rows = both_ways(by_matrix(filter_matrix(self.span, self.taps).T), self.span, at_point)
        for tap, vector in enumerate(itertools.chain.from_iterable(rows)):
            (taps + tap * self.in_channels).accumulate(vector, count)
