"""What happens to sums on their way from registers to memory: bias, rescaling and activation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from edgewise.jit import F32, I8, I16, I32, I64, Expr, Machine, Pointer, Type, clamp, concatenated, parts_of, resized
from edgewise.kernels.bytewise import as_bytes
from edgewise.kernels.formulas import Chain, Formula, gated
from edgewise.kernels.partition import vectors_of
from edgewise.kernels.rescale import Array, Rescale
from edgewise.ops.fixedpoint import Multiplier

Row = tuple[Pointer, Sequence[Expr]]
"""Where a pixel's channels go, and their sums."""


@dataclass(frozen=True)
class FloatEpilogue:
    """Its three arguments are the output, and an addend and a gate of the same shape."""

    low: float = -math.inf
    high: float = math.inf
    adds: bool = False
    """Before the clamp."""
    gate: tuple[float, float] | None = None
    """After the clamp, a result stays only where the gate lies strictly between these."""
    then: Formula | None = None
    """A function of one element, last of all."""

    element = sum_type = weight_type = F32
    is_unsigned = False
    fields = 1
    """Vectors in the record of one vector of channels. The bias comes first."""

    def store(self, rows: Sequence[Row], count: int, records: Pointer, limits: Pointer) -> None:
        then = self.then.bind(limits, rows[0][1][0].lanes) if self.then else None
        to_addend = limits[1] - limits[0] if self.adds else 0
        to_gate = limits[2] - limits[0] if self.gate else 0
        for out, sums in rows:
            for i, vector in enumerate(sums):
                place, lanes, left = out + i * sums[0].lanes, vector.lanes, count - i * sums[0].lanes
                if self.adds:
                    vector += (place.of(I8) + to_addend).of(F32).load(lanes, left)
                vector = clamp(vector, self.low, self.high)
                if self.gate:
                    vector = gated(vector, (place.of(I8) + to_gate).of(F32).load(lanes, left), *self.gate)
                place.store(cast(Expr, then(vector)) if then else vector, left)


@dataclass(frozen=True)
class Int8Epilogue:
    """The zero point and the clamp's two bounds are arguments, so that layers of one shape share their code."""

    rescale: Rescale
    clamps: bool = True
    """False where the activation's range is all of int8."""
    is_unsigned: bool = False
    """The layer's input and output are uint8. The limits are still given as int8, which is 128 less."""
    then: Chain | None = None
    """A function of the result, and perhaps of another tensor of its shape.
    The limits are then followed by the output, that tensor, and the chain's own arguments."""

    element, sum_type = I8, I32
    fields = 1 + Rescale.FIELDS

    @property
    def weight_type(self) -> Type:
        """Less their zero point, uint8 weights need nine bits."""
        return I16 if self.is_unsigned else I8

    @classmethod
    def for_multiplier(
        cls, multiplier: Multiplier, zero_point: int, low: int, high: int, reach: Array | int, machine: Machine
    ) -> "Int8Epilogue":
        return cls(
            Rescale.for_multiplier(multiplier, reach, only_positive=low >= zero_point, to_bytes_on=machine),
            (low, high) != (-128, 127),
        )

    def pack(self, channels: Array, bias: Array, multiplier: Multiplier) -> Array:
        """The records for `channels`, which is [vectors, lanes] of channel numbers."""
        factors = self.rescale.pack(*(np.broadcast_to(part, bias.shape)[channels] for part in multiplier))
        return np.concatenate([bias[channels].astype(np.int32)[:, None], factors], axis=1)

    def store(self, rows: Sequence[Row], count: int, records: Pointer, limits: Pointer) -> None:
        """`limits` points at the zero point, the lower bound and the upper bound."""
        lanes, width = records.function.machine.lanes, len(rows[0][1])
        zero_point, bounds = limits[0], [limits[i] for i in (1, 2) if self.clamps]
        then = self.then.bind(limits + 5, lanes) if self.then else None
        to_other = limits[4] - limits[3] if self.then and len(self.then.elements) > 2 else None
        # Four vectors narrow to one. Those of few channels and several pixels need the fewest factors in registers.
        for first, length in vectors_of(width, 2):
            columns, size = range(first, first + length), length * lanes
            factors = {i: self.rescale.load(records + (i * self.fields + 1) * lanes, lanes) for i in columns}
            left = min(count - first * lanes, size)
            for group in (rows[at : at + 4 // length] for at in range(0, len(rows), 4 // length)):
                scaled = [self.rescale.apply(resized(sums[i], lanes), factors[i]) for _, sums in group for i in columns]
                places = [out + first * lanes for out, _ in group]
                result = as_bytes(scaled, zero_point, bounds, unsigned=self.is_unsigned)
                if then:
                    others = [] if to_other is None else [(place + to_other).load(size, left) for place in places]
                    (result,) = then(result, *([concatenated(others)] if others else []))
                for place, part in zip(places, parts_of(result, size), strict=True):
                    place.store(part, left)


@dataclass(frozen=True)
class Int16Epilogue:
    """For int16 with int8 weights. The bias and the rescaling take 64 bits, as in `Multiplier.apply_wide`."""

    element, sum_type, weight_type = I16, I32, I8
    is_unsigned = False
    fields = 5
    """The sums start from zero. Then come the bias in two halves, the factor and the shift."""

    def pack(self, channels: Array, bias: Array, multiplier: Multiplier) -> Array:
        factor, shift = (np.broadcast_to(part, bias.shape) for part in multiplier.shortened())
        parts = (bias * 0, bias, bias.astype(np.int64) >> 32, factor, shift)
        return np.stack([part[channels].astype(np.int32) for part in parts], axis=1)

    def store(self, rows: Sequence[Row], count: int, records: Pointer, limits: Pointer) -> None:
        """`limits` points at the zero point, the lower bound and the upper bound."""
        zero_point, *bounds = (limits[i] for i in range(3))
        for out, sums in rows:
            for i, given in enumerate(sums):
                vector = resized(given, lanes := records.function.machine.lanes)
                low, high, factor, shift = ((records + (i * self.fields + n) * lanes).load(lanes) for n in range(1, 5))
                total = vector.to(I64) + low.to(I64, unsigned=True) + (high.to(I64) << 32)
                scaled = (((total * factor.to(I64)) >> (shift.to(I64) - 1)) + 1) >> 1
                (out + i * lanes).store(clamp(scaled.to(I32).to(I64) + zero_point, *bounds).to(I16), count - i * lanes)


Epilogue = FloatEpilogue | Int8Epilogue | Int16Epilogue


def load_bias(epilogue: Epilogue, records: Pointer, vector: int, lanes: int) -> Expr:
    """Its first so many lanes."""
    return (records + vector * epilogue.fields * records.function.machine.lanes).load(lanes)
