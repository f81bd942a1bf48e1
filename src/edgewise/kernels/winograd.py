"""3x3 and 5x5 convolution in float32 by Winograd's minimal filtering.

A task takes a block of squares through all three stages in scratch memory. The order of each sum follows from the
shape alone.

Arguments: input, output, transformed weights, channel records, a row of zeros, and the epilogue's three.
"""

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np

from edgewise.jit import F32, Expr, Function, Index, Pointer
from edgewise.kernels.epilogue import FloatEpilogue
from edgewise.kernels.partition import blocks, even_blocks, share, task_count
from edgewise.kernels.prefetch import Lookahead
from edgewise.kernels.rescale import Array
from edgewise.kernels.tiles import UNROLLED, Side, Tile, multiply
from edgewise.kernels.winograd_transforms import Squares, both_ways, filter_matrix, interpolate
from edgewise.units import align, ceil_div


@dataclass(frozen=True)
class Winograd(Squares):
    epilogue: FloatEpilogue
    threads: int = 1
    out_pitch: int | None = None
    """As in `Convolution`."""

    @functools.cached_property
    def tasks(self) -> int:
        """Each reads all the weights, so there are no more than the threads and the cache call for."""
        work = self.squares * self.span**2 * math.prod(self.widths) // self.machine.lanes
        return min(
            align(ceil_div(self.squares, self.most_squares), min(task_count(work, self.threads), self.threads)),
            self.squares,
        )

    @property
    def block(self) -> int:
        return ceil_div(self.squares, self.tasks)

    @functools.cached_property
    def tile(self) -> Tile:
        return Tile.best(self.block, self.widths[1] // self.machine.lanes, self.machine.registers - 1)

    @property
    def pitches(self) -> list[int]:
        """Of the inputs and of the products."""
        return [self.pitch(self.block * width) for width in self.widths]

    @property
    def scratch_bytes(self) -> int:
        return self.span**2 * sum(self.pitches) * F32.size

    def channel_order(self) -> Array:
        return np.minimum(np.arange(self.widths[1]), self.out_channels - 1).reshape(-1, self.machine.lanes)

    def pack_taps(self, weights: Array) -> Array:
        """From [out channels, r, r, in channels] to [taps, panels, in channels, a panel's channels]."""
        taps = (
            weights[self.channel_order().ravel()].transpose(1, 2, 3, 0).reshape(self.window.taps, self.in_channels, -1)
        )
        width = self.tile.vectors * self.machine.lanes
        return np.concatenate(
            [taps[..., at : at + width].reshape(len(taps), -1) for at in range(0, self.widths[1], width)], 1
        )

    def pack_weights(self, weights: Array) -> Array:
        """The same, with points for taps."""
        matrix = filter_matrix(self.span, self.taps)
        return np.asarray(np.kron(matrix, matrix) @ self.pack_taps(weights), np.float32)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        points, (first, stop) = self.span**2, share(task, self.tasks, self.squares)
        inputs = scratch.of(F32)
        products = inputs + points * self.pitches[0]
        for square in f.range(first, stop):
            place = inputs + (square - first) * self.widths[0]
            self.transform_input(f, Pointer.at(arguments[0], F32), arguments[4], square, place, self.pitches[0])
        self._multiply(f, inputs, Pointer.at(arguments[2], F32), products)
        for square in f.range(first, stop):
            self._transform_output(f, arguments, products + (square - first) * self.widths[1], square)

    def _multiply(self, f: Function, inputs: Pointer, weights: Pointer, products: Pointer) -> None:
        """A block that is one square short multiplies whatever scratch held, and nobody reads the result."""
        (depth, width), lanes = self.widths, self.machine.lanes
        for point in f.count(self.span**2):
            left, out = Side(inputs + point * self.pitches[0], 1), products + point * self.pitches[1]
            turns = (
                ceil_div(width, self.tile.vectors * lanes)
                * ceil_div(self.block, self.tile.rows)
                * (self.in_channels // UNROLLED)
            )
            ahead = Lookahead(
                f, [(weights + (point + 1) * (width * self.in_channels), width * self.in_channels)], turns
            )
            for channel, count in blocks(f, width, self.tile.vectors * lanes):
                right = Side(weights + (point * width + channel) * self.in_channels, count)
                for first, height in even_blocks(f, self.block, self.tile.rows):
                    sums = multiply(
                        f,
                        left,
                        [(first + i) * depth for i in range(height)],
                        right,
                        count,
                        self.in_channels,
                        ahead=ahead,
                    )
                    for i, totals in enumerate(sums):
                        for j, total in enumerate(totals):
                            (out + (first + i) * width + channel + j * lanes).store(total)

    def _transform_output(self, f: Function, arguments: Pointer, products: Pointer, square: Index) -> None:
        lanes, (image, top, left), pitch = (
            self.machine.lanes,
            self.locate(f, square),
            self.out_pitch or self.out_channels,
        )
        height, width = self.window.rows.outputs, self.window.columns.outputs
        out = Pointer.at(arguments[1], F32) + ((image * height + top) * width + left) * pitch
        records = Pointer.at(arguments[3], F32)

        def product(channel: Index, i: int, j: int) -> Expr:
            return (products + channel + (i * self.span + j) * self.pitches[1]).load(lanes)

        for channel, count in blocks(f, self.out_channels, lanes):
            bias = (records + channel).load(lanes)
            for i, row in enumerate(
                both_ways(functools.partial(interpolate, self.side), self.span, functools.partial(product, channel))
            ):
                for j, vector in enumerate(row):
                    may_overhang = i > (height - 1) % self.side or j > (width - 1) % self.side
                    with f.when((top + i < height) & (left + j < width)) if may_overhang else contextlib.nullcontext():
                        place = out + channel + (i * width + j) * pitch
                        self.epilogue.store([(place, [vector + bias])], count, records, arguments + 5)
