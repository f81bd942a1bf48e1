"""Functions of one element at a time, and softmax."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgewise.errors import UnsupportedError
from edgewise.graph import Array, DType, Operator, Quantization, TensorType, Value
from edgewise.ops import fixedpoint as fp
from edgewise.ops.common import Activation, centred, is_int8, require, saturate

UNIT_INTERVAL = Quantization.of(1 / 256, -128)
SIGNED_UNIT_INTERVAL = Quantization.of(1 / 128, 0)


class Pointwise(Operator):
    """Each output element depends on the input element at its place alone, so an 8-bit one is a table."""

    def infer(self, x: Value) -> TensorType:
        return x.type


class Nonlinearity(Pointwise):
    int8_range: ClassVar[Quantization | None] = None
    """The output's quantisation, where the runtime fixes it."""

    def infer(self, x: Value) -> TensorType:
        fixed_range = self.int8_range if x.dtype is DType.INT8 else None
        return TensorType(x.dtype, x.shape, fixed_range or x.type.quantization)

    def reference(self, out: TensorType, x: Value) -> Array:
        if is_int8(x):
            return saturate(self.quantized(out, x), out)
        return np.asarray(self.real(x.array.astype(np.float64)), np.float32)

    @abstractmethod
    def real(self, x: Array) -> Array: ...

    @abstractmethod
    def quantized(self, out: TensorType, x: Value) -> Array: ...


def _single(numerator: float, denominator: float) -> fp.Multiplier:
    """A ratio that the runtime works out in float32."""
    require(denominator > 0, "its output has a scale of zero")
    return fp.Multiplier.of(np.float32(numerator) / np.float32(denominator))


@dataclass(frozen=True)
class Relu(Nonlinearity):
    """max(x, 0)."""

    def real(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))

    def quantized(self, out: TensorType, x: Value) -> Array:
        return self.real(_single(x.type.scale, out.scale).apply(centred(x))) + out.zero_point


@dataclass(frozen=True)
class Relu6(Nonlinearity):
    """x clamped to [0, 6]. In int8 the elements keep the input's scale, whatever the output declares."""

    def real(self, x: Array) -> Array:
        return np.clip(x, 0, 6)

    def quantized(self, out: TensorType, x: Value) -> Array:
        return Activation.RELU6.apply(x.array, x.type)


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Nonlinearity):
    """x where it is positive, and alpha * x elsewhere."""

    alpha: float = 0.2

    def infer(self, x: Value) -> TensorType:
        require(math.isfinite(self.alpha), "its slope is not finite")
        return x.type

    def real(self, x: Array) -> Array:
        return np.where(x > 0, x, x * np.float32(self.alpha))

    def quantized(self, out: TensorType, x: Value) -> Array:
        steps = centred(x)
        above = _single(x.type.scale, out.scale)
        below = _single(float(np.float32(x.type.scale) * np.float32(self.alpha)), out.scale)
        return np.where(steps >= 0, above.apply(steps), below.apply(steps)) + out.zero_point


@dataclass(frozen=True)
class HardSwish(Nonlinearity):
    """x * clamp(x + 3, 0, 6) / 6. The int8 form works in 16 bits."""

    def real(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def quantized(self, out: TensorType, x: Value) -> Array:
        def multiplier16(scale: float) -> tuple[int, int]:
            mantissa, exponent = _single(x.type.scale / 128, scale)
            return min((int(mantissa) + 2**15) >> 16, 2**15 - 1), int(exponent)

        def multiply16(a: Array, b: int) -> Array:
            return np.asarray((a * b + 2**14) >> 15)

        def shift_left16(a: Array, count: int) -> Array:
            return np.asarray(np.clip(a << max(count, 0), -(2**15), 2**15 - 1))

        fine = centred(x) << 7
        (to_output, output_exponent), (to_gate, gate_exponent) = multiplier16(out.scale), multiplier16(3 / 2**15)
        require(output_exponent <= 0, "its output's scale is too fine for its input's")
        gate = multiply16(shift_left16(fine, gate_exponent - 1), to_gate)
        gate = shift_left16(gate, 1) if gate_exponent > 0 else fp.shift_right(gate, -gate_exponent)
        product = ((gate + 2**15) >> 1) * multiply16(fine, to_output)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return fp.shift_right(truncated, -output_exponent) + out.zero_point


def _to_q4(x: Value) -> tuple[Array, Array]:
    """x in Q4, and the sign of those elements that lie too far out for it."""
    multiplier = fp.Multiplier.of(x.type.scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(multiplier.exponent)))
    steps = centred(x)
    beyond = np.where(steps <= -radius, -1, steps >= radius)
    return multiplier.apply(np.where(beyond, 0, steps)), beyond


@dataclass(frozen=True)
class Logistic(Nonlinearity):
    """1 / (1 + exp(-x))."""

    int8_range = UNIT_INTERVAL

    def real(self, x: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -x)))

    def quantized(self, out: TensorType, x: Value) -> Array:
        q4, beyond = _to_q4(x)
        return np.where(beyond, beyond * 128, fp.shift_right(fp.logistic(q4, 4), 23) - 128)


@dataclass(frozen=True)
class Tanh(Nonlinearity):
    """The hyperbolic tangent."""

    int8_range = SIGNED_UNIT_INTERVAL

    def real(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))

    def quantized(self, out: TensorType, x: Value) -> Array:
        q4, beyond = _to_q4(x)
        return np.where(beyond, beyond * 128, fp.shift_right(fp.tanh(q4, 4), 24))


@dataclass(frozen=True, kw_only=True)
class Softmax(Operator):
    """exp(beta * x), scaled to sum to 1 along the last axis. An int8 input may give int16."""

    beta: float = 1.0
    dtype: DType | None = None
    """The output's, where it is not the input's."""
    SUM_BITS: ClassVar[int] = 12
    """The integer bits of the fixed-point sum."""

    def infer(self, x: Value) -> TensorType:
        require(x.rank > 0 and x.shape[-1] > 0, f"it needs an axis to sum over, but has {x.type}")
        require(0 < self.beta < math.inf, f"its beta is {self.beta}")
        dtype = self.dtype or x.dtype
        require(dtype is x.dtype or (x.dtype, dtype) == (DType.INT8, DType.INT16), f"it turns {x.dtype} into {dtype}")
        unit_interval = Quantization.of(2**-dtype.bits, dtype.limits[0]) if dtype.is_integer else None
        return TensorType(dtype, x.shape, unit_interval)

    def exponentials(self, x: Value) -> Array:
        """In Q0, exp of an int8 element that lies 0, 1, ... 255 steps below the greatest of its row."""
        multiplier = fp.Multiplier.of(min(float(np.float32(self.beta)) * x.type.scale * 2**26, 2**30 - 1))
        if multiplier.exponent < 0:
            raise UnsupportedError("its input's scale is too small for fixed-point arithmetic")
        steps = np.arange(256)
        counts = steps <= 31 * 2**26 >> int(multiplier.exponent)
        return np.asarray(fp.exp_negative(multiplier.apply(-steps * counts), 5) * counts)

    def reference(self, out: TensorType, x: Value) -> Array:
        if not is_int8(x):
            powers = np.exp((x.array - x.array.max(-1, keepdims=True).astype(np.float64)) * self.beta)
            return np.asarray(powers / powers.sum(-1, keepdims=True), np.float32)
        powers = self.exponentials(x)[x.array.max(-1, keepdims=True).astype(np.int64) - x.array]
        total = fp.shift_right(powers, self.SUM_BITS).sum(-1, keepdims=True)
        width = np.frexp(total)[1].astype(np.int64)  # total = (1 + fraction) * 2**(width - 1)
        reciprocal = fp.shift_left(fp.two_over_one_plus((total << 31 >> (width - 1)) - 2**31), 1)
        shift = width + self.SUM_BITS - 1 - out.dtype.bits
        return saturate(fp.shift_right(fp.multiply(powers, reciprocal), shift) + out.dtype.limits[0], out)
