"""Functions of one element at a time that networks put between their layers."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from edgewise.graph import INT8, INT8_AND_INT16, Array, DType, Operator, OutputScale, Quantization, TensorType, Value
from edgewise.ops import fixedpoint as fp, tables
from edgewise.ops.common import Activation, centered, require, require_numbers, saturate, store, widened

if TYPE_CHECKING:
    from edgewise.ops.algebra import Term


@dataclass(frozen=True)
class Pointwise(Operator):
    """Each output element depends on the input element at its place alone, so an 8-bit one is a table."""

    is_elementwise = is_per_sample = True

    def infer(self, x: Value) -> TensorType:
        return x.type


class Nonlinearity(Pointwise):
    def infer(self, x: Value) -> TensorType:
        require_numbers(x)
        return x.type

    def reference(self, out: TensorType, x: Value) -> Array:
        if out.is_quantized:
            require(out.scale > 0, "its output has a scale of zero")
            return saturate(self.quantized(out, x), out)
        return store(self.real(widened(x)), out)

    @abstractmethod
    def real(self, x: Array) -> Array: ...

    def quantized(self, out: TensorType, x: Value) -> Array:
        """Before saturation. Without an integer method, the runtimes tabulate the real function in float32."""
        if x.dtype is out.dtype is DType.INT16:
            return tables.interpolated(self.real, x.type.scale, x.type.zero_point, out.scale)(x.array.astype(np.int64))
        return _tabulated(self.real(widened(x)), out)


def _tabulated(real: Array, out: TensorType) -> Array:
    steps = np.nan_to_num(real.astype(np.float32) * (1 / np.float32(out.scale)))
    return fp.round_half_away(steps).astype(np.float64) + out.zero_point


class Relu(Nonlinearity):
    """max(x, 0)."""

    integer_types = INT8_AND_INT16
    is_selection = True

    def real(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))

    def quantized(self, out: TensorType, x: Value) -> Array:
        return self.real(fp.ratio(x.type.scale, out.scale).apply(centered(x))) + out.zero_point

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy.where(y, 0)]

    def saturation(self, x: Value) -> tuple[float, float] | None:
        return Activation.RELU.value


class Relu6(Nonlinearity):
    """x clamped to [0, 6]. In int8 the elements keep the input's scale, whatever the output declares."""

    integer_types = INT8_AND_INT16
    is_selection = True
    output_scale = OutputScale.SHARED

    def real(self, x: Array) -> Array:
        return np.clip(x, 0, 6)

    def quantized(self, out: TensorType, x: Value) -> Array:
        return Activation.RELU6.apply(x.array, x.type)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy.where(y, 0, 6)]

    def saturation(self, x: Value) -> tuple[float, float] | None:
        return Activation.RELU6.value


class Clamp(Nonlinearity):
    limits: ClassVar[tuple[int, int]]

    integer_types = INT8

    def real(self, x: Array) -> Array:
        return np.clip(x, *self.limits)

    def quantized(self, out: TensorType, x: Value) -> Array:
        rescaled = fp.ratio(x.type.scale, out.scale).apply(centered(x)) + out.zero_point
        return np.asarray(np.clip(rescaled, *store(np.array(self.limits), out)))

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy.where(y, *self.limits)]


class ReluN1To1(Clamp):
    """x clamped to [-1, 1]."""

    limits = (-1, 1)


class Relu0To1(Clamp):
    """x clamped to [0, 1]."""

    limits = (0, 1)


class Elu(Nonlinearity):
    """x where it is positive, and exp(x) - 1 elsewhere."""

    integer_types = INT8

    def real(self, x: Array) -> Array:
        return np.asarray(np.where(x < 0, np.expm1(x), x))

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy * (y.at_most(0) + 1)]


@dataclass(frozen=True, kw_only=True)
class Gelu(Nonlinearity):
    """x times the normal distribution's mass below x, or times an approximation of that by tanh."""

    approximate: bool = False

    integer_types = INT8

    def real(self, x: Array) -> Array:
        if self.approximate:
            return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
        return np.asarray(x * _erfc(-x / math.sqrt(2)) / 2)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        if not self.approximate:
            density = (x * x * -0.5).exp() * (2 * math.pi) ** -0.5
            mass = y / x.nonzero() + x.constant(0.5).where_zero(x)
            return [dy * (mass + x * density)]
        gain, cubic = math.sqrt(2 / math.pi), 0.044715
        t = ((x + x * x * x * cubic) * gain).apply(Tanh())
        return [dy * (t + 1 + x * (1 - t * t) * (x * x * (3 * cubic) + 1) * gain) * 0.5]


def _erfc(x: Array) -> Array:
    """To about 13 digits."""
    z = np.minimum(np.abs(x), _ERFC_REACH)
    tail = np.exp(-x * x) * _scaled_erfc()(2 / (2 + z))
    return np.asarray(np.where(x < 0, 2 - tail, tail))


_ERFC_REACH = 25


@functools.cache
def _scaled_erfc() -> Callable[[Array], Array]:
    """exp(z * z) * erfc(z) is smooth in t = 2 / (2 + z), so a short series follows it. NumPy has no erfc."""
    exact = np.vectorize(lambda t: math.exp((2 / t - 2) ** 2) * math.erfc(2 / t - 2))
    series: Callable[[Array], Array] = np.polynomial.Chebyshev.interpolate(exact, 20, (2 / (2 + _ERFC_REACH), 1))
    return series


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Nonlinearity):
    """x where it is positive, and alpha * x elsewhere."""

    alpha: float = 0.2

    integer_types = INT8_AND_INT16

    def infer(self, x: Value) -> TensorType:
        require(math.isfinite(self.alpha), "its slope is not finite")
        return super().infer(x)

    def real(self, x: Array) -> Array:
        return np.where(x > 0, x, x * np.float32(self.alpha))

    def quantized(self, out: TensorType, x: Value) -> Array:
        steps = centered(x)
        above = fp.ratio(x.type.scale, out.scale)
        below = fp.ratio(x.type.scale * float(np.float32(self.alpha)), out.scale)
        return np.where(steps >= 0, above.apply(steps), below.apply(steps)) + out.zero_point

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        alpha = float(np.float32(self.alpha))
        return [dy * alpha + dy.where(x, 0) * (1 - alpha)]


class HardSwish(Nonlinearity):
    """x * clamp(x + 3, 0, 6) / 6. The int8 form works in 16 bits."""

    integer_types = INT8

    def real(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def quantized(self, out: TensorType, x: Value) -> Array:
        def multiplier16(scale: float) -> tuple[int, int]:
            mantissa, exponent = fp.Multiplier.of(np.float32(x.type.scale / 128) / np.float32(scale))
            return min((int(mantissa) + 2**15) >> 16, 2**15 - 1), int(exponent)

        def multiply16(a: Array, b: int) -> Array:
            return np.asarray((a * b + 2**14) >> 15)

        def shift_left16(a: Array, count: int) -> Array:
            return np.asarray(np.clip(a << max(count, 0), -(2**15), 2**15 - 1))

        if x.dtype.bits != 8:
            return super().quantized(out, x)
        fine = centered(x) << 7
        (to_output, output_exponent), (to_gate, gate_exponent) = multiplier16(out.scale), multiplier16(3 / 2**15)
        require(output_exponent <= 0, "its output's scale is too fine for its input's")
        gate = multiply16(shift_left16(fine, gate_exponent - 1), to_gate)
        gate = shift_left16(gate, 1) if gate_exponent > 0 else fp.shift_right(gate, -gate_exponent)
        product = ((gate + 2**15) >> 1) * multiply16(fine, to_output)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return fp.shift_right(truncated, -output_exponent) + out.zero_point

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [(dy * (x * (1 / 3) + 0.5)).where(x, -3, 3) + dy.where(x, 3)]

    def saturation(self, x: Value) -> tuple[float, float] | None:
        return -3.25, math.inf  # below -3, since rounding the zero point shifts a range slightly


def _with_range(tensor: TensorType, byte_scale: float, steps_below_zero: int) -> TensorType:
    """With the quantization that the runtimes fix for the output."""
    if not tensor.is_quantized:
        return tensor
    fixed = (byte_scale, tensor.dtype.limits[0] + steps_below_zero) if tensor.dtype.bits == 8 else (2**-15, 0)
    return TensorType(tensor.dtype, tensor.shape, Quantization.of(*fixed))


def table_steps(tensor: TensorType, powers: tuple[int, ...]) -> tuple[int, int]:
    """The factor and the power of two that bring an int16 to steps of 1 / (3 * 2**12).

    A scale within 0.1% of 2**(power - 12), for one of `powers`, is taken for that.
    """
    require(0 < tensor.scale < 4, f"its input's scale is {tensor.scale}")
    exponent = math.log2(tensor.scale) + 12
    if round(exponent) in powers and abs(exponent - round(exponent)) < 1e-3:
        return 3, round(exponent)
    factor, shift = tensor.scale * 3 * 2**12, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return int(factor), -shift


def _to_table_steps(x: Value, powers: tuple[int, ...]) -> Array:
    factor, power = table_steps(x.type, powers)
    return tables.scaled_by_power(x.array.astype(np.int64) * factor, power)


def _to_q4(x: Value) -> tuple[Array, Array]:
    """x in Q4, and the sign of those elements that lie too far out for it."""
    multiplier = fp.Multiplier.of(x.type.scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(multiplier.exponent)))
    steps = centered(x)
    beyond = np.where(steps <= -radius, -1, steps >= radius)
    return multiplier.apply(np.where(beyond, 0, steps)), beyond


class Logistic(Nonlinearity):
    """1 / (1 + exp(-x))."""

    EXACT_POWERS: ClassVar[tuple[int, ...]] = (0,)

    integer_types = INT8_AND_INT16
    output_scale = OutputScale.FIXED

    def infer(self, x: Value) -> TensorType:
        return _with_range(super().infer(x), 1 / 256, 0)

    def real(self, x: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -x)))

    def quantized(self, out: TensorType, x: Value) -> Array:
        if x.dtype is DType.INT16:
            return tables.logistic(_to_table_steps(x, self.EXACT_POWERS))
        if x.dtype is not DType.INT8:
            return _tabulated(1 / (1 + np.exp(-widened(x)).astype(np.float32)), out)
        q4, beyond = _to_q4(x)
        return np.where(beyond, beyond * 128, fp.shift_right(fp.logistic(q4, 4), 23) - 128)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy * y * (1 - y)]

    def saturation(self, x: Value) -> tuple[float, float] | None:
        return -10, 10  # there it is within 0.00005 of its limits


class Tanh(Nonlinearity):
    """The hyperbolic tangent."""

    EXACT_POWERS: ClassVar[tuple[int, ...]] = (0, 1)

    integer_types = INT8_AND_INT16
    output_scale = OutputScale.FIXED

    def infer(self, x: Value) -> TensorType:
        return _with_range(super().infer(x), 1 / 128, 128)

    def real(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))

    def quantized(self, out: TensorType, x: Value) -> Array:
        if x.dtype is DType.INT16:
            return tables.tanh(_to_table_steps(x, self.EXACT_POWERS))
        if x.dtype is not DType.INT8:
            return super().quantized(out, x)
        q4, beyond = _to_q4(x)
        return np.where(beyond, beyond * 128, fp.shift_right(fp.tanh(q4, 4), 24))

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy * (1 - y * y)]

    def saturation(self, x: Value) -> tuple[float, float] | None:
        return -5, 5
