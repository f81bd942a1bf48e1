"""Arithmetic between two tensors, which broadcast as in NumPy."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgewise.errors import ModelError
from edgewise.graph import Array, Operator, TensorType, Value
from edgewise.ops.common import Activation, centred, is_int8, require_same_dtype
from edgewise.ops.fixedpoint import Multiplier, ratio


@dataclass(frozen=True, kw_only=True)
class Arithmetic(Operator):
    activation: Activation = Activation.NONE
    function: ClassVar[np.ufunc]

    def infer(self, a: Value, b: Value) -> TensorType:
        require_same_dtype(a, b)
        try:
            return a.type.reshaped(np.broadcast_shapes(a.shape, b.shape))
        except ValueError:
            raise ModelError(f"it cannot broadcast {a.type} with {b.type}") from None

    def reference(self, out: TensorType, a: Value, b: Value) -> Array:
        if out.is_quantized and is_int8(a, b):
            return self.activation.apply(self.quantized(out, a, b) + out.zero_point, out)
        return self.activation.apply(self.function(a.array, b.array), out)

    @abstractmethod
    def quantized(self, out: TensorType, a: Value, b: Value) -> Array:
        """The int8 result, before the output's zero point and clamp."""


@dataclass(frozen=True, kw_only=True)
class Additive(Arithmetic):
    """In int8, both sides come to a common scale with 20 bits to spare, and the result is rescaled."""

    HEADROOM: ClassVar[int] = 20

    def multipliers(self, out: TensorType, a: Value, b: Value) -> tuple[Multiplier, Multiplier, Multiplier]:
        common = 2 * max(a.type.scale, b.type.scale)
        return ratio(a.type.scale, common), ratio(b.type.scale, common), ratio(common, out.scale * 2**self.HEADROOM)

    def quantized(self, out: TensorType, a: Value, b: Value) -> Array:
        left, right, result = self.multipliers(out, a, b)
        sides = left.apply(centred(a) << self.HEADROOM), right.apply(centred(b) << self.HEADROOM)
        return result.apply(self.function(*sides))


@dataclass(frozen=True, kw_only=True)
class Add(Additive):
    """a + b."""

    function = np.add


@dataclass(frozen=True, kw_only=True)
class Sub(Additive):
    """a - b."""

    function = np.subtract


@dataclass(frozen=True, kw_only=True)
class Mul(Arithmetic):
    """a * b."""

    function = np.multiply

    def multipliers(self, out: TensorType, a: Value, b: Value) -> tuple[Multiplier]:
        return (ratio(a.type.scale * b.type.scale, out.scale),)

    def quantized(self, out: TensorType, a: Value, b: Value) -> Array:
        return self.multipliers(out, a, b)[0].apply(centred(a) * centred(b))
