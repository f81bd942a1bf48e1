"""Depthwise convolution of integers, on the processor's dot products.

A dot product sums neighboring elements, which in NHWC are different channels. So rows of the input are first
interleaved into a stack: each 32-bit word holds one channel of one pixel, in four rows as bytes or in two as int16.
A stack serves every output row whose window it covers, each with its weights at another depth in the word. A block
of channels has a ring of stacks, which stays in the first-level cache and includes the padding.

Arguments: input, output, packed weights, channel records, a row of padding, the input's zero point, and the
epilogue's.
"""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edgewise.jit import I8, I16, I32, ByteDots, Expr, Function, Index, Pointer, Type, at_most, select, zipped
from edgewise.kernels.banded import RowKernel
from edgewise.kernels.epilogue import Int8Epilogue, Int16Epilogue, load_bias
from edgewise.kernels.partition import blocks, even_blocks, share, task_count
from edgewise.kernels.rescale import Array
from edgewise.kernels.tiles import add_products
from edgewise.ops import Window
from edgewise.units import align, ceil_div

MAX_UNROLLED_TAPS = 10


@dataclass(frozen=True)
class IntegerDepthwise(RowKernel):
    images: int
    window: Window
    channels: int
    epilogue: Int8Epilogue | Int16Epilogue
    threads: int = 1
    dots: ByteDots | None = None
    """Without them, pairs of int16."""

    @property
    def word_type(self) -> Type:
        return I8 if self.dots else I16

    @property
    def depth(self) -> int:
        """The rows in a stack."""
        return 4 // self.word_type.size

    @functools.cached_property
    def step(self) -> int:
        """Rows from one stack to the next: as many as can be, without more products."""
        rows = self.window.rows
        if rows.dilation > 1:
            return math.gcd(rows.stride, self.depth * rows.dilation)
        return max((1, 2, self.depth), key=lambda step: (-self._lines_for(step), step))

    def _lines_for(self, step: int) -> int:
        deepest = step - math.gcd(step, self.window.rows.stride)
        return ceil_div(deepest + self.window.rows.taps, self.depth)

    @property
    def lines(self) -> int:
        """The stacks that an output row reads."""
        return self._lines_for(self.step)

    @property
    def gap(self) -> int:
        """From one of those to the next."""
        return self.depth * self.window.rows.dilation // self.step

    @property
    def ring(self) -> int:
        return (self.lines - 1) * self.gap + 1

    @property
    def width(self) -> int:
        """Of a stack, in pixels."""
        columns = self.window.columns
        return columns.before + columns.inputs + columns.after

    @functools.cached_property
    def block(self) -> int:
        """Its channels."""
        unit = 4 * self.machine.lanes
        most = max(self.machine.first_cache // 2 // (4 * self.ring * self.width * unit), 1) * unit
        if self.channels < most + unit:
            return self.channels
        return align(ceil_div(self.channels, ceil_div(self.channels, most)), unit)

    @functools.cached_property
    def fold(self) -> int:
        """The pixels in a vector, if there are few channels."""
        columns, (fold, left_over) = self.window.columns, divmod(self.machine.lanes, self.channels)
        return 1 if left_over or columns.stride > 1 or columns.outputs % fold else fold

    @property
    def vectors(self) -> int:
        return ceil_div(self.channels, self.machine.lanes)

    @property
    def stack_words(self) -> int:
        return align(self.width * self.block, self.machine.lanes) + self.machine.lanes  # a vector may pass the end

    @functools.cached_property
    def bands(self) -> int:
        """Of each image."""
        rows, columns = self.window.rows, self.window.columns
        work = self.images * rows.outputs * columns.outputs * self.vectors * (self.lines * columns.taps + 10)
        wanted = min(
            task_count(work, self.threads), max(self.images * rows.outputs // 8 // self.threads, 1) * self.threads
        )
        return min(ceil_div(wanted, self.images), rows.outputs)

    @property
    def tasks(self) -> int:
        return self.images * self.bands

    @property
    def scratch_bytes(self) -> int:
        return self.ring * self.stack_words * I32.size

    def staged_zero(self, zero_point: int) -> int:
        """What the multiplications see where the input is a real zero."""
        return zero_point + 128 * (self.dots == "unsigned")

    def channel_order(self) -> Array:
        """The channel in each lane of each packed vector. The last vector overlaps the one before it."""
        lanes = self.machine.lanes
        starts = np.minimum(np.arange(self.vectors) * lanes, max(self.channels - lanes, 0))
        return (starts[:, None] + np.arange(lanes)) % self.channels

    def pack_weights(self, weights: Array) -> Array:
        """From [1, height, width, channels] to [vectors, phases, lines, width, lanes, depth]."""
        rows, across = self.window.rows, self.window.columns.taps
        phases = range(0, self.step, math.gcd(self.step, rows.stride))
        stacked = np.zeros((len(phases), self.lines * self.depth, across, self.channels), f"i{self.word_type.size}")
        for own, phase in zip(stacked, phases, strict=True):
            own[phase : phase + rows.taps] = weights[0]
        words = stacked.reshape(len(phases), self.lines, self.depth, across, self.channels)[..., self.channel_order()]
        return np.ascontiguousarray(words.transpose(4, 0, 1, 3, 5, 2))

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        band = share(task % self.bands, self.bands, self.window.rows.outputs)
        self.emit_rows(f, arguments, scratch, task // self.bands, *band)

    def emit_rows(
        self, f: Function, arguments: Pointer, scratch: Pointer, image: Index, top: Index, bottom: Index
    ) -> None:
        rows, columns, lanes, ring = self.window.rows, self.window.columns, self.machine.lanes, scratch.of(I32)
        x, out = (Pointer.at(arguments[i], self.epilogue.element) for i in (0, 1))
        x += image * (rows.inputs * columns.inputs * self.channels)
        self._pad(f, ring, arguments[5])
        inside = f.index(at_most((bottom - 1) * rows.stride + (rows.span(1) - rows.before), rows.inputs))
        for first in f.range(0, self.channels, self.block):
            start, stacked = at_most(first, self.channels - self.block), f.variable(top * rows.stride // self.step)
            for row in f.range(top, bottom):
                number, phase = f.index(row * rows.stride // self.step), row * rows.stride % self.step
                for new in f.range(stacked.get(), number + self.ring):
                    self._stack(
                        f, x + start, arguments[4], ring + new % self.ring * self.stack_words, new, (top, inside)
                    )
                stacked.set(number + self.ring)
                stacks = [ring + (number + i * self.gap) % self.ring * self.stack_words for i in range(self.lines)]
                line = out + (image * rows.outputs + row) * (columns.outputs * self.channels)
                for vector in f.range(
                    first // lanes, at_most(first // lanes + ceil_div(self.block, lanes), self.vectors)
                ):
                    channel = at_most(vector * lanes, max(self.channels - lanes, 0))
                    sources = [stack + (channel - start) for stack in stacks]
                    self._row(f, arguments, sources, line + channel, vector, phase)

    def _pad(self, f: Function, ring: Pointer, zero_point: Expr) -> None:
        columns, lanes = self.window.columns, self.machine.lanes
        zeros = self._converted(zero_point.to(self.epilogue.element).splat(lanes * self.depth)).view(I32)
        for slot in f.count(self.ring):
            for first, pixels in ((0, columns.before), (self.width - columns.after, columns.after)):
                for at, count in blocks(f, pixels * self.block, lanes):
                    (ring + slot * self.stack_words + first * self.block + at).store(zeros, count)

    def _converted(self, x: Expr) -> Expr:
        return x ^ -128 if self.dots == "unsigned" else x.to(self.word_type, unsigned=self.epilogue.is_unsigned)

    def _stack(
        self, f: Function, x: Pointer, padding: Expr, stack: Pointer, number: Index, band: tuple[Index, Expr]
    ) -> None:
        """A row that the band does not use meets weights of zero. It is not read, since it may not be in memory."""
        rows, columns, lanes = self.window.rows, self.window.columns, self.machine.lanes * self.depth
        least, sources = band[0] * rows.stride - rows.before, []
        for i in range(min(self.depth, rows.taps + self.step - math.gcd(self.step, rows.stride))):
            y = f.index(number * self.step + (i * rows.dilation - rows.before))
            line = x + y * (columns.inputs * self.channels)
            sources.append(
                Pointer.at(select((y >= 0) & (y >= least) & (y < band[1]), line.address, padding), x.element)
            )
        pixels, length = (
            (1, columns.inputs * self.block) if self.block == self.channels else (columns.inputs, self.block)
        )
        for pixel in f.count(pixels):
            for at, count in blocks(f, length, lanes):
                parts = [self._converted((each + pixel * self.channels + at).load(lanes, count)) for each in sources]
                words = zipped((parts + parts[-1:] * self.depth)[: self.depth]).view(I32)
                (stack + (columns.before + pixel) * self.block + at).store(words, count)

    def _row(
        self, f: Function, arguments: Pointer, stacks: list[Pointer], out: Pointer, vector: Index, phase: Index
    ) -> None:
        """One vector of channels. A tile loads each word once, for all the taps that read it."""
        columns, lanes, spacing = self.window.columns, self.machine.lanes, math.gcd(self.step, self.window.rows.stride)
        filters = vector * (self.step // spacing) + phase // spacing
        weights = Pointer.at(arguments[2], I32) + filters * (self.lines * columns.taps * lanes)
        records = Pointer.at(arguments[3], I32) + vector * (self.epilogue.fields * lanes)
        across = columns.stride * self.fold
        for first, pixels in even_blocks(f, columns.outputs // self.fold, self.machine.registers // 2):
            sums = [f.variable(load_bias(self.epilogue, records, 0, lanes)) for _ in range(pixels)]
            for line, stack in enumerate(stacks):
                for tap, count in blocks(f, columns.taps, MAX_UNROLLED_TAPS):
                    taps = [(weights + (line * columns.taps + tap + i) * lanes).load(lanes) for i in range(count)]
                    start, uses = stack + (first * across + tap * columns.dilation) * self.block, defaultdict(list)
                    for pixel, total in enumerate(sums):
                        for i, factor in enumerate(taps):
                            uses[pixel * across + i * columns.dilation].append((total, factor))
                    for offset in sorted(uses):
                        words = (start + offset * self.block).load(lanes).view(self.word_type)
                        for total, factor in uses[offset]:
                            add_products(total, words, factor.view(self.word_type), self.dots)
            places = [(out + (first + i) * (self.fold * self.channels), [total]) for i, total in enumerate(sums)]
            self.epilogue.store(places, min(lanes, self.fold * self.channels), records, arguments + 6)
