"""From a layer's sums to its output: the bias, the rescaling, the clamp, and perhaps one more operator.

Each channel's numbers lie in the stream of its weights, just where they are needed, so that layers of one shape can
share their code.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgewise.aot.code import Builder, Core, Cursor, Isa, Kind, Var
from edgewise.aot.kernels.elementwise import Formula, joined, width
from edgewise.graph import Array, DType, TensorType
from edgewise.ops.fixedpoint import Multiplier

_HIGH_WORD = 16
"""A shortened mantissa is moved up by so many bits, so that the product's high word is the product shifted by them."""
_LIFT = 2
"""The least shift that a second high product can do, by a multiplier that is still positive."""


@dataclass(frozen=True)
class Tail:
    """An elementwise operator that takes the result from its register."""

    formula: Formula
    dtype: DType
    other: DType | None = None
    """Of a second operand, which is laid out as the output."""


@dataclass(frozen=True)
class Layer:
    weights: Array
    """[out channels, height, width, depth]."""
    bias: Array
    x: TensorType
    out: TensorType
    bounds: tuple[float, float]
    multiplier: Multiplier | None = None
    """For each channel. Floats have none."""
    is_wide: bool = False
    """It is applied as `Multiplier.apply_wide`."""
    is_int4: bool = False
    tail: Tail | None = None
    name: str = ""

    def channels(self, part: slice) -> "Layer":
        multiplier = self.multiplier and Multiplier(self.multiplier.mantissa[part], self.multiplier.exponent[part])
        return replace(self, weights=self.weights[part], bias=self.bias[part], multiplier=multiplier)

    @property
    def zero_point(self) -> int:
        return self.x.zero_point if self.multiplier else 0

    @property
    def offsets(self) -> Array:
        """The bias for sums of x as it is stored."""
        return np.asarray(self.bias - self.zero_point * self.weights.sum((1, 2, 3), self.bias.dtype))

    @property
    def reach(self) -> Array:
        """The greatest size that each channel's sum can have, with its bias."""
        low, high = (end - self.zero_point for end in self.x.dtype.limits)
        up, down = (part(self.weights, 0).sum((1, 2, 3), np.int64) for part in (np.maximum, np.minimum))
        return np.asarray(np.maximum(self.bias + up * high + down * low, -(self.bias + up * low + down * high)))


@dataclass(frozen=True)
class Epilogue:
    dtype: DType
    low: float
    high: float
    method: Literal["float", "twice", "wide", "long"]
    """How it rounds: `twice` as `Multiplier.apply`; or once, from sums of 32 or of 64 bits."""
    zero_point: int
    tail: Tail | None
    has_factors: bool = False
    """Some multipliers are negative or over 1, so the sums are first multiplied by a power of two with that sign."""
    least_shift: int = _LIFT
    has_room: bool = True
    """The products can be moved up by `_LIFT` bits."""

    @classmethod
    def of(cls, layer: Layer) -> "Epilogue":
        if layer.multiplier is None:
            return cls(layer.out.dtype, *layer.bounds, "float", 0, layer.tail)
        if layer.is_wide:
            is_narrow = layer.reach.max() < 2**31 and layer.multiplier.shortened()[1].min() >= _HIGH_WORD + _LIFT
            return cls(
                layer.out.dtype, *layer.bounds, "wide" if is_narrow else "long", layer.out.zero_point, layer.tail
            )
        mantissa, exponent = _normalized(layer.multiplier)
        has_factors, least = bool(exponent.max() > 0 or mantissa.min() < 0), int(np.clip(-exponent.max(), 0, _LIFT))
        has_room = least == _LIFT or bool((layer.reach << np.maximum(exponent, 0)).max() < 2 ** (31 - _LIFT))
        return cls(
            layer.out.dtype, *layer.bounds, "twice", layer.out.zero_point, layer.tail, has_factors, least, has_room
        )

    def _lift(self, core: Core) -> int | None:
        """What brings a scalar's every shift to the least that rounds in one step. None if there is no room for it."""
        lift = _LIFT * (self.least_shift < (_LIFT if core.is_thumb2 else 1))
        return None if lift and not self.has_room else lift

    def core_for(self, core: Core) -> Core:
        return replace(core, isa=Isa.PORTABLE) if self.kind is not Kind.INT else core

    @property
    def kind(self) -> Kind:
        """Of the sums."""
        return {"float": Kind.FLOAT, "long": Kind.LONG}.get(self.method, Kind.INT)

    @property
    def stored(self) -> DType:
        return self.tail.dtype if self.tail else self.dtype

    def bias_words(self, layer: Layer) -> Array:
        """[channels, words]."""
        dtype = {Kind.FLOAT: np.float32, Kind.LONG: np.int64}.get(self.kind, np.int32)
        return layer.offsets.astype(dtype)[:, None].view(np.int32)

    def words(self, layer: Layer, core: Core, lanes: int, *, has_bias: bool) -> Array:
        """[channels, words], in the order in which `write` takes them."""
        bias = self.bias_words(layer)[:, : 2 * has_bias]
        if layer.multiplier is None:
            return bias
        if layer.is_wide:
            short, shift = layer.multiplier.shortened()
            fields = [short, shift] if self.method == "long" else [short << _HIGH_WORD, shift - _HIGH_WORD]
        else:
            mantissa, exponent = _normalized(layer.multiplier)
            fields = [np.abs(mantissa) * (1 if lanes > 1 else 2), np.maximum(-exponent, 0)]
            fields += [np.sign(mantissa) << np.maximum(exponent, 0)] * self.has_factors
        if lanes > 1:
            fields[1] = -fields[1]
        elif self.method != "long" and (lift := self._lift(core)) is not None:
            shifts = np.minimum(fields[1] + lift, 32)
            fields[1] = 2 ** (32 - shifts) if core.is_thumb2 else shifts - 1
        return np.column_stack([bias, *fields]).astype(np.int32)

    def write(
        self, f: Builder, stream: Var, sums: Sequence[Var], at: Sequence[int], to: "Target", *, has_bias: bool
    ) -> None:
        """The sums are of one channel, or one vector of channels, and go to those elements."""
        lanes = 4 if sums[0].kind is Kind.VECTOR else 1
        count = has_bias * (1 + (self.method == "long")) + (0 if self.method == "float" else 2 + self.has_factors)
        if f.isa is Isa.V6M:  # too few registers to keep them
            for total, element in zip(sums, at, strict=True):
                self._write(f, total, (f.load(DType.INT32, stream, 4 * i) for i in range(count)), element, to, has_bias)
            stream.advance(4 * count)
            return
        dtype = DType.FLOAT32 if self.method == "float" else DType.INT32
        is_listed = lanes == 1 and f.isa is not Isa.PORTABLE
        fields = f.take_words(stream, count) if is_listed else [f.take(dtype, stream, lanes) for _ in range(count)]
        for total, element in zip(sums, at, strict=True):
            self._write(f, total, iter(fields), element, to, has_bias)

    def _write(self, f: Builder, x: Var, fields: Iterator[Var], element: int, to: "Target", has_bias: bool) -> None:
        lanes = 4 if x.kind is Kind.VECTOR else 1
        if self.method == "long":
            x = x + joined(f, next(fields), next(fields))
        elif x.bank == "high":
            f.write("add", [bias := next(fields)], bias, x)
            x = bias
        elif has_bias:
            x = x + next(fields)
        x = f.clamp(x if self.method == "float" else self._rescaled(f, x, fields), self.low, self.high)
        if tail := self.tail:
            others = [to.other.load(tail.other, element * width(tail.other), lanes)] if tail.other else []
            x = tail.formula(f, x, *others)
        to.out.store(self.stored, element * width(self.stored), x, lanes)

    def _rescaled(self, f: Builder, x: Var, fields: Iterator[Var]) -> Var:
        mantissa, is_vector = next(fields), x.kind is Kind.VECTOR
        if self.method == "long":
            product, shift = x * f.convert(mantissa, DType.INT64), f.convert(next(fields), DType.INT64)
            return f.convert((product >> shift - 1) + 1 >> 1, DType.INT32) + self.zero_point
        early = next(fields) if self.has_factors else None  # a field is loaded as late as its order allows
        x = f.binary("mul" if is_vector else "mul_low", x, next(fields)) if self.has_factors else x
        if self.method == "wide":
            x = f.multiply_high(x, mantissa)
        elif is_vector:
            x = f.emit("mul_doubling", x, mantissa, kind=x.kind)
        else:  # twice the mantissa has wrapped, which takes x from the product
            x = f.multiply_high(x, mantissa, x, rounds=True)
        # Rounding ties away from zero matters only to negative results, which a ReLU discards.
        shift, rounds_away = (
            next(fields) if early is None else early,
            self.method == "twice" and self.low < self.zero_point,
        )
        if is_vector:
            x = f.add_sign(x, x if self.least_shift else x & shift) if rounds_away else x
            return f.emit("round_by_negated", x, shift, kind=x.kind) + self.zero_point
        if (lift := self._lift(f.core)) is None:
            x = f.add_sign(x, x & -shift)
            return (x >> shift) + (x << 1 >> shift & 1) + self.zero_point
        x = f.add_sign(x << lift, x) if rounds_away else x << lift
        if f.core.is_thumb2:
            return f.multiply_high(x, shift, self.zero_point, rounds=True)
        return (x >> shift) + (2 * self.zero_point + 1) >> 1


def _normalized(multiplier: Multiplier) -> Multiplier:
    """A factor of zero becomes the least that there is, so that every mantissa has 31 bits."""
    vanishes = multiplier.mantissa == 0
    return Multiplier(np.where(vanishes, 2**30, multiplier.mantissa), np.where(vanishes, -31, multiplier.exponent))


class Target:
    """Where a tile goes: the output, and the tail's other operand if there is one."""

    def __init__(self, f: Builder, epilogue: Epilogue, pointers: Sequence[Var]) -> None:
        self.f, self.epilogue, self.pointers = f, epilogue, [f.copy(pointer) for pointer in pointers]
        self.out: Cursor
        self.other: Cursor

    def nested(self) -> "Target":
        return Target(self.f, self.epilogue, self.pointers)

    @contextlib.contextmanager
    def tile(self, channels: int, *, hoists: bool = False) -> Iterator[None]:
        """Works on copies, since the pointers may have been spilled for the sums; and then moves them on."""
        cursors = [Cursor(self.f.copy(pointer)) for pointer in self.pointers]
        self.out, self.other = cursors[0], cursors[-1]
        with contextlib.nullcontext() if hoists else self.f.locally():
            yield
        for pointer, cursor, size in zip(self.pointers, cursors, self._sizes, strict=False):
            pointer.set(cursor.pointer + (channels * size - cursor.moved))

    def advance(self, elements: int) -> None:
        for pointer, size in zip(self.pointers, self._sizes, strict=False):
            pointer.advance(elements * size)

    @property
    def _sizes(self) -> list[int]:
        other = self.epilogue.tail and self.epilogue.tail.other
        return [width(self.epilogue.stored), *([width(other)] if other else [])]


def by_lanes(words: Array, lanes: int) -> Array:
    """[tiles, channels, words] as the bytes of each tile: word by word for each vector of channels."""
    tiles, channels, count = words.shape
    arranged = words.reshape(tiles, channels // lanes, lanes, count).swapaxes(2, 3)
    return np.ascontiguousarray(arranged).reshape(tiles, channels * count).view(np.uint8)


def padded_to(array: Array, multiple: int, axis: int = -1) -> Array:
    amounts = [(0, 0)] * array.ndim
    amounts[axis] = 0, -array.shape[axis] % multiple
    return np.pad(array, amounts)
