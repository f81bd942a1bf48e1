"""How each instruction set multiplies a few patches by a few filters.

A method chooses the tile, the form in which patches are gathered, and the order of the weights.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgewise.aot.code import Builder, Core, Cursor, Isa, Kind, Var
from edgewise.aot.kernels.epilogue import Epilogue, Layer, padded_to
from edgewise.aot.kernels.patches import Patch, Run
from edgewise.graph import Array, DType
from edgewise.units import align, ceil_div

Sums = dict[tuple[int, int], Var]
"""By channel and pixel."""
_WORD = DType.INT32


@dataclass(frozen=True)
class Method(ABC):
    patch: Patch
    takes_bias: ClassVar[bool] = False
    """Its sums start from the bias, which precedes the weights."""
    weight_offset: ClassVar[int] = 0

    @property
    def is_single(self) -> bool:
        """With one pixel, nothing is gained by holding a weight, so the tile is all channels."""
        return self.patch.columns.outputs == 1

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int]:
        """Pixels and channels."""

    @property
    def is_direct(self) -> bool:
        """It reads the input where it lies, and gathers nothing."""
        return self.patch.is_in_place

    @property
    def slot(self) -> int:
        """Bytes from one gathered patch to the next."""
        return self.patch.size * self.patch.width

    @property
    def spacing(self) -> int:
        return self.patch.step if self.is_direct else self.slot

    @property
    def scratch(self) -> int:
        return self.tile[0] * self.slot

    @abstractmethod
    def gather(self, f: Builder, source: Var, target: Var, run: Run, pixels: int) -> None:
        """It moves `target` past the run."""

    @abstractmethod
    def arranged(self, weights: Array) -> Array:
        """From [tiles, channels, patch] to [tiles, any]."""

    def starts(self, bias: Array) -> Array:
        """For one that takes the bias: [tiles, channels] as its words."""
        return bias

    def prepare(self, f: Builder, x: Var, pixels: int) -> list[Var]:
        """What all the tiles of these pixels share."""
        return []

    @abstractmethod
    def sums(self, f: Builder, x: Var, weights: Var, shape: tuple[int, int], given: Sequence[Var]) -> Sums:
        """It moves `weights` past the tile's. `given` is the bias if it takes it, and else what was prepared."""


def method_for(core: Core, patch: Patch, layer: Layer, epilogue: Epilogue) -> Method:
    if core.isa is Isa.DSP:
        return Halfwords(patch, Halfwords.can_merge(layer))
    if core.isa is Isa.PORTABLE:
        return Plain(patch, epilogue.kind)
    return Vectors(patch) if core.isa is Isa.HELIUM else Words(patch)


def _unrolled(f: Builder, total: int, group: int, turn: int, body: Callable[[int], None]) -> None:
    """`body` does so many steps, `group` at most. The first ones stand before the loop, since they start the sums."""
    turn = group if f.core.is_compact else turn
    looped = (total - 1) // turn if total > 3 * turn else 0
    for done in range(0, total - looped * turn, group):
        body(min(group, total - looped * turn - done))
    for _ in f.repeat(looped):
        for _ in range(turn // group):
            body(group)


@dataclass(frozen=True)
class Plain(Method):
    """In C: two pixels by four channels, one product at a time."""

    kind: Kind

    @property
    def tile(self) -> tuple[int, int]:
        return (1 if self.is_single else 2), 4

    def gather(self, f: Builder, source: Var, target: Var, run: Run, pixels: int) -> None:
        dtype = self.patch.dtype
        for count, is_real in ((run.before, False), (run.length, True), (run.after, False)):
            for _ in f.repeat(count):
                f.put(dtype, target, f.take(dtype, source) if is_real else self.patch.zero_point)

    def arranged(self, weights: Array) -> Array:
        return weights.swapaxes(1, 2).astype(np.float32 if self.kind is Kind.FLOAT else np.int8)

    def sums(self, f: Builder, x: Var, weights: Var, shape: tuple[int, int], given: Sequence[Var]) -> Sums:
        (pixels, channels), dtype = shape, DType.FLOAT32 if self.kind is Kind.FLOAT else DType.INT8
        sums, size = {(c, p): f.copy(0, self.kind) for c in range(channels) for p in range(pixels)}, dtype.bits // 8
        for _ in f.repeat(self.patch.size):
            elements = [f.load(self.patch.dtype, x, p * self.spacing) for p in range(pixels)]
            for c in range(channels):
                weight = f.load(dtype, weights, c * size)
                for p, element in enumerate(elements):
                    product = element * weight
                    sums[c, p].advance(f.convert(product, DType.INT64) if self.kind is Kind.LONG else product)
            x.advance(self.patch.width)
            weights.advance(channels * size)
        weights.advance(-self.patch.size * channels * size % 4)
        return sums


@dataclass(frozen=True)
class Words(Method):
    """Armv6-M: five sums in the high registers, and five pixels' elements from one LDM.

    Only unsigned loads take an offset, so each weight is stored 128 higher, and a pixel's sums start that much lower.
    """

    weight_offset = 128

    @property
    def tile(self) -> tuple[int, int]:
        return (1, 5) if self.is_direct else (min(5, self.patch.columns.outputs), 1)

    @property
    def is_direct(self) -> bool:
        return self.is_single and self.patch.is_in_place

    @property
    def slot(self) -> int:
        return 4

    @property
    def scratch(self) -> int:
        return 4 * self.tile[0] * self.patch.size

    def gather(self, f: Builder, source: Var, target: Var, run: Run, pixels: int) -> None:
        for count, is_real in ((run.before, False), (run.length, True), (run.after, False)):
            for turns in f.blocks(count, 6):
                padding = f.held(self.patch.zero_point)
                for i in range(turns):
                    x = f.load(self.patch.dtype, source, i * self.patch.width) if is_real else padding
                    f.store(_WORD, target, 4 * pixels * i, x)
                source.advance(turns * self.patch.width * is_real)
                target.advance(4 * pixels * turns)

    def arranged(self, weights: Array) -> Array:
        return (weights.swapaxes(1, 2).astype(np.int16) + self.weight_offset).astype(np.uint8)

    def _elements(self, f: Builder, x: Cursor, step: int, pixels: int) -> list[Var]:
        if self.is_direct:
            return [x.load(self.patch.dtype, step * self.patch.width)]
        return f.take_words(x.pointer, pixels)

    def prepare(self, f: Builder, x: Var, pixels: int) -> list[Var]:
        totals, pointer = [f.copy(0, bank="high") for _ in range(pixels)], f.copy(x)
        for turns in f.blocks(self.patch.size, 4):
            cursor = Cursor(pointer)
            for step in range(turns):
                for total, element in zip(totals, self._elements(f, cursor, step, pixels), strict=True):
                    f.write("add", [total], total, element)
            cursor.move_to(turns * self.patch.width * self.is_direct)
        return [-(f.held(total) * self.weight_offset) for total in totals]

    def sums(self, f: Builder, x: Var, weights: Var, shape: tuple[int, int], given: Sequence[Var]) -> Sums:
        pixels, channels = shape
        sums = {(c, p): f.copy(given[p], bank="high") for c in range(channels) for p in range(pixels)}
        for turns in f.blocks(self.patch.size, 4 if f.core.is_compact else 6 if self.is_direct else 16):
            cursor = Cursor(x)
            for step in range(turns):
                elements = self._elements(f, cursor, step, pixels)
                for c in range(channels):
                    weight = f.load(DType.UINT8, weights, step * channels + c)
                    for p, element in enumerate(elements):
                        f.accumulate(sums[c, p], *((weight, element) if self.is_direct else (element, weight)))
            cursor.move_to(turns * self.patch.width * self.is_direct)
            weights.advance(turns * channels)
        weights.advance(-self.patch.size * channels % 4)
        return sums


@dataclass(frozen=True)
class Halfwords(Method):
    """The DSP extension: SMLAD on pairs of 16-bit elements. A word of weights holds a pair for each of two channels."""

    merges: bool
    """A halfword holds w0 + 256 * w1, and is multiplied as it is. Taking the first channel's sum from that leaves 256
    times the second's, which saves one of two widening instructions."""

    takes_bias = True

    @staticmethod
    def can_merge(layer: Layer) -> bool:
        is_long = layer.weights[0].size >= 16 and not layer.is_int4
        return bool(is_long and layer.reach[1::2].max(initial=0) < 2**23 and layer.weights[1::2].min(initial=0) > -128)

    @property
    def tile(self) -> tuple[int, int]:
        return (1, 6) if self.is_single else (2 if self.patch.columns.outputs in (2, 4) else 3, 2)

    @property
    def is_direct(self) -> bool:
        return self.is_single and self.patch.is_in_place

    @property
    def slot(self) -> int:
        return 4

    @property
    def scratch(self) -> int:
        return 4 * self.tile[0] * self._steps

    @property
    def _steps(self) -> int:
        return len(self._order()) // 2

    def _order(self) -> Array:
        """The patch's element in each halfword, or -1. SXTB16 takes bytes 0 and 2 of a word, and then 1 and 3."""
        length = self.patch.run_length
        places = np.arange(align(length, 4 // self.patch.width))
        if self.patch.width == 1:
            places = places.reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()[: -2 if length % 4 == 1 else None]
        return np.where(places < length, places + np.arange(0, self.patch.size, length)[:, None], -1).ravel()

    def _pairs(self, f: Builder, word: Var) -> list[Var]:
        if self.patch.width == 2:
            return [word]
        return [f.emit("widen_bytes", word, half, detail=self.patch.dtype) for half in (0, 1)]

    def gather(self, f: Builder, source: Var, target: Var, run: Run, pixels: int) -> None:
        size, padding = self.patch.width, self.patch.padding_word
        first, total = run.before * size, self.patch.run_length * size
        stop = first + run.length * size if run.after else total + 4  # what follows the run meets weights of zero

        def real_bytes(at: int) -> tuple[int, int, bool]:
            return min(max(first - at, 0), 4), min(max(stop - at, 0), 4), size == 1 and at + 1 == total

        for (low, high, is_half), words in itertools.groupby(range(0, total, 4), real_bytes):
            mask = 2 ** (8 * high) - 2 ** (8 * low)
            for turns in f.blocks(len(list(words)), 2 if f.core.is_compact else 8):
                for _ in range(turns):
                    word = f.take(_WORD, source, 1, 4 - low) << 8 * low if mask > 0 else f.held(padding)
                    word = word & mask if mask > 0 and high < 4 else word
                    word = word | padding & ~mask if mask > 0 else word
                    for pair in self._pairs(f, word)[: 1 if is_half else 2]:
                        f.put(_WORD, target, pair, 1, 4 * pixels)

    def arranged(self, weights: Array) -> Array:
        ordered = np.pad(padded_to(weights, 2, 1), ((0, 0), (0, 0), (0, 1)))[..., self._order()].astype(np.int32)
        first, second = ordered[:, ::2], ordered[:, 1::2]
        halves = (first if self.merges else first % 256) + 256 * second
        return halves.reshape(*halves.shape[:2], -1, 2).swapaxes(1, 2).astype(np.int16)

    def starts(self, bias: Array) -> Array:
        words = padded_to(bias, 2).astype(np.int64)
        if self.merges:
            words[:, 1::2] = words[:, ::2] + 256 * words[:, 1::2]
        return words.astype(np.int32)

    def sums(self, f: Builder, x: Var, weights: Var, shape: tuple[int, int], given: Sequence[Var]) -> Sums:
        pixels, couples = shape[0], ceil_div(shape[1], 2)
        sums: Sums = {}

        def add(c: int, pairs: Sequence[Var], factors: Var) -> None:
            for p, pair in enumerate(pairs):
                before = sums.get((c, p), given[c])
                f.write("dot", [sums.setdefault((c, p), f.var())], pair, factors, before)

        def elements(steps: int) -> list[list[Var]]:
            if not self.is_direct:
                words = f.take_words(x, steps * pixels)
                return [words[i : i + pixels] for i in range(0, len(words), pixels)]
            return [[pair] for pair in self._pairs(f, f.take(_WORD, x))[:steps]]

        def body(steps: int) -> None:
            waiting: list[list[Var]] = []
            words: list[Var] = []
            for left in range(steps, 0, -1):
                words = words or f.take_words(weights, couples * (1 if self.is_single else steps))
                waiting = waiting or elements(min(left, 2 // self.patch.width if self.is_single else 4 // pixels))
                pairs = waiting.pop(0)
                for c in range(0, 2 * couples, 2):
                    word = words.pop(0)
                    add(c + 1, pairs, word if self.merges else f.emit("widen_bytes", word, 1, detail=DType.INT8))
                    add(c, pairs, f.emit("widen_bytes", word, 0, detail=DType.INT8))

        group = 2 if self.is_single else (3 if pixels == 3 else 4) - (not self.merges)
        if self.is_direct and self.patch.width == 1 and self._steps % 2:  # half a word can only come last
            _unrolled(f, self._steps - 1, group, 8, body)
            body(1)
        else:
            _unrolled(f, self._steps, group, 8 if self.is_single else 12, body)
        if self.merges:
            sums |= {(c, p): total - sums[c - 1, p] >> 8 for (c, p), total in sums.items() if c % 2}
        return sums


@dataclass(frozen=True)
class Vectors(Method):
    """Helium: VMLADAV sums 16 products into one of the eight even registers."""

    @property
    def tile(self) -> tuple[int, int]:
        return (1, 8) if self.is_single else (2, 4)

    @property
    def scratch(self) -> int:
        return super().scratch + 16

    def gather(self, f: Builder, source: Var, target: Var, run: Run, pixels: int) -> None:
        """A store may go beyond its part, which the next one then overwrites."""
        for count, is_real in ((run.before, False), (run.length, True), (run.after, False)):
            for total in f.blocks(count * self.patch.width, 32 if f.core.is_compact else 128):
                for step in (min(left, 16) for left in range(total, 0, -16)):
                    x = f.take(DType.INT8, source, 16, step) if is_real else self.patch.padding_word
                    f.put(DType.INT8, target, x, 16, step)

    def _vectors(self) -> tuple[int, int, int]:
        """The lanes of a full vector, how many of those there are, and the lanes of the least that holds the rest."""
        lanes = 16 // self.patch.width
        whole, rest = divmod(self.patch.size, lanes)
        return lanes, whole, min(each for each in (0, 4, 8, 16) if each >= rest)

    def arranged(self, weights: Array) -> Array:
        (lanes, whole, rest), (tiles, channels) = self._vectors(), weights.shape[:2]
        full = weights[..., : lanes * whole].reshape(tiles, channels, whole, lanes).swapaxes(1, 2)
        parts = full, padded_to(weights[..., lanes * whole :], rest or 1)
        return np.hstack([part.reshape(tiles, -1) for part in parts]).astype(np.int8)

    def sums(self, f: Builder, x: Var, weights: Var, shape: tuple[int, int], given: Sequence[Var]) -> Sums:
        (pixels, channels), (full, whole, rest) = shape, self._vectors()
        sources = [x, *(x + p * self.spacing for p in range(1, pixels))]
        sums: Sums = {}

        def step(lanes: int) -> None:
            elements = [f.take(self.patch.dtype, x, lanes)]
            for c in range(channels):
                factors = f.take(DType.INT8, weights, lanes)
                for p, source in enumerate(sources):
                    if p == len(elements):  # a load between two products overlaps both
                        elements.append(f.take(self.patch.dtype, source, lanes))
                    before = [sums[c, p]] if (c, p) in sums else []
                    total = sums.setdefault((c, p), f.var(bank="even"))
                    f.write("dot_lanes", [total], elements[p], factors, *before, detail=DType(f"int{128 // lanes}"))

        _unrolled(f, whole, 1, 6, lambda _: step(full))
        if rest:
            step(rest)
        return sums
