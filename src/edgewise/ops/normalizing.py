"""Operators that scale each row, along the last axis, by a sum over it."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from edgewise.errors import UnsupportedError
from edgewise.graph import INT8, INT8_AND_INT16, Array, DType, Operator, OutputScale, Quantization, TensorType, Value
from edgewise.ops import fixedpoint as fp, tables
from edgewise.ops.common import centered, require, require_numbers, saturate, store, widened

if TYPE_CHECKING:
    from edgewise.ops.algebra import Term

_SUM_BITS = 12
"""The integer bits of a fixed-point sum of exponentials."""


def _require_rows(x: Value) -> None:
    require_numbers(x)
    require(x.rank > 0, f"it needs an axis to sum over, but has {x.type}")


def _below_greatest(rows: Array) -> Array:
    return np.asarray(rows - rows.max(-1, keepdims=True) if rows.size else rows)


def to_q5(x: Value, beta: float) -> tuple[fp.Multiplier, int]:
    """What turns a difference of 8-bit elements into Q5, and the greatest difference that fits."""
    multiplier = fp.Multiplier.of(min(float(np.float32(beta)) * x.type.scale * 2**26, 2**30 - 1))
    if multiplier.exponent < 0 or multiplier.mantissa == 0:
        raise UnsupportedError("its input's scale is too small for fixed-point arithmetic")
    return multiplier, 31 * 2**26 >> int(multiplier.exponent)


@dataclass(frozen=True, kw_only=True)
class Softmax(Operator):
    """exp(beta * x), scaled to sum to 1 along the last axis. An 8-bit input may give int16."""

    beta: float = 1.0
    dtype: DType | None = None
    """The output's, where it is not the input's."""
    SUM_BITS: ClassVar[int] = _SUM_BITS

    integer_types = INT8_AND_INT16
    output_scale = OutputScale.FIXED
    is_per_sample = True

    def infer(self, x: Value) -> TensorType:
        _require_rows(x)
        require(0 < self.beta < math.inf, f"its beta is {self.beta}")
        dtype = self.dtype or x.dtype
        widens = x.dtype in (DType.INT8, DType.UINT8) and dtype is DType.INT16
        require(dtype is x.dtype or widens, f"it turns {x.dtype} into {dtype}")
        if not x.type.is_quantized:
            return TensorType(dtype, x.shape)
        unit_interval = (2**-15, 0) if x.dtype is DType.INT16 else (2**-dtype.bits, dtype.limits[0])
        return TensorType(dtype, x.shape, Quantization.of(*unit_interval))

    def exponentials(self, x: Value) -> Array:
        """In Q0, exp of an 8-bit element that lies 0, 1, ... 255 steps below the greatest of its row."""
        multiplier, radius = to_q5(x, self.beta)
        steps = np.arange(256)
        counts = steps <= radius
        return np.asarray(fp.exp_negative(multiplier.apply(-steps * counts), 5) * counts)

    def reference(self, out: TensorType, x: Value) -> Array:
        if x.type.is_quantized and x.dtype.bits == 8:
            return saturate(self._of_bytes(out, x), out)
        if x.type.is_quantized and x.dtype is DType.INT16:
            return saturate(self._of_int16(x), out)
        powers = np.exp(_below_greatest(widened(x).astype(np.float64)) * self.beta)
        return store(powers / powers.sum(-1, keepdims=True), out)

    def _of_bytes(self, out: TensorType, x: Value) -> Array:
        powers = self.exponentials(x)[-_below_greatest(centered(x))]
        total = np.maximum(fp.shift_right(powers, _SUM_BITS).sum(-1, keepdims=True), 1)
        shift = fp.bit_length(total) + _SUM_BITS - 1 - out.dtype.bits
        return fp.shift_right(fp.multiply(powers, fp.reciprocal(total)), shift) + out.dtype.limits[0]

    def _of_int16(self, x: Value) -> Array:
        to_table = fp.Multiplier.of(x.type.scale * float(np.float32(self.beta)) / (10 / 65535))
        powers = tables.exp_over_ten(to_table.apply(_below_greatest(centered(x))) + 2**15 - 1)
        total = np.maximum(powers.sum(-1, keepdims=True), 2)
        width = fp.bit_length(total)
        mantissa = ((total << 31 >> width) + 2**13) >> 14
        shares = powers * tables.one_over_one_plus(mantissa - 3 * 2**15)
        return fp.shift_right(np.maximum(shares, 0), width - 1)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [y * (dy - (dy * y).sum(-1)) * self.beta]

    def without_format_options(self) -> Self:
        return replace(self, dtype=None)


@dataclass(frozen=True)
class LogSoftmax(Operator):
    """The logarithm of the softmax along the last axis."""

    integer_types = INT8
    output_scale = OutputScale.FIXED
    is_per_sample = True

    def infer(self, x: Value) -> TensorType:
        _require_rows(x)
        is_byte = x.type.is_quantized and x.dtype.bits == 8
        return TensorType(x.dtype, x.shape, Quantization.of(1 / 16, x.dtype.limits[1])) if is_byte else x.type

    def reference(self, out: TensorType, x: Value) -> Array:
        if x.type.is_quantized and x.dtype.bits == 8 and x.type.size:
            return saturate(self._of_bytes(x) + out.dtype.limits[1], out)
        lowered = _below_greatest(widened(x).astype(np.float64))
        return store(lowered - np.log(np.exp(lowered).sum(-1, keepdims=True)), out)

    def _of_bytes(self, x: Value) -> Array:
        (multiplier, radius), steps = to_q5(x, 1), _below_greatest(centered(x))
        total = fp.shift_right(Softmax().exponentials(x)[-steps], _SUM_BITS).sum(-1, keepdims=True)
        logs = multiplier.apply(np.maximum(steps, -radius)) - fp.log(total, _SUM_BITS, 5)
        return np.where(steps >= -radius, fp.shift_right(logs, 22), -255)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy - y.exp() * dy.sum(-1)]


@dataclass(frozen=True)
class L2Normalize(Operator):
    """x over its Euclidean length along the last axis, or over 1e-6 if that is more."""

    integer_types = INT8
    output_scale = OutputScale.FIXED
    is_per_sample = True

    def infer(self, x: Value) -> TensorType:
        _require_rows(x)
        is_byte = x.type.is_quantized and x.dtype.bits == 8
        return TensorType(x.dtype, x.shape, Quantization.of(1 / 128, x.dtype.limits[0] + 128)) if is_byte else x.type

    def reference(self, out: TensorType, x: Value) -> Array:
        if x.type.is_quantized and x.dtype.bits == 8:
            steps = centered(x)
            inverse_length = fp.inverse_sqrt(np.square(steps).sum(-1, keepdims=True))
            if x.dtype is DType.UINT8:
                return saturate(inverse_length.apply(steps << 7) + 128, out)
            return saturate(inverse_length.shifted(7).apply(steps), out)
        rows = widened(x)
        return store(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-6), out)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [(dy - y * (dy * y).sum(-1)) / (x * x).sum(-1).sqrt().at_least(1e-6)]


@dataclass(frozen=True, kw_only=True)
class LocalResponseNorm(Operator):
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within `radius`."""

    radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def infer(self, x: Value) -> TensorType:
        _require_rows(x)
        require(self.radius >= 0, f"its radius is {self.radius}")
        return x.type

    def reference(self, out: TensorType, x: Value) -> Array:
        rows, depth = widened(x), x.shape[-1]
        running, channels = np.insert(np.square(rows).cumsum(-1), 0, 0, -1), np.arange(depth)
        first, stop = np.maximum(channels - self.radius, 0), np.minimum(channels + self.radius + 1, depth)
        return store(rows / (self.bias + self.alpha * (running[..., stop] - running[..., first])) ** self.beta, out)

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        channels = np.arange(x.shape[-1])
        near = x.constant(np.abs(channels[:, None] - channels) <= self.radius)

        def summed(each: "Term") -> "Term":
            return (each.reshape((-1, len(channels))) @ near).reshape(x.shape)

        base = summed(x * x) * self.alpha + self.bias
        return [dy * (base.log() * -self.beta).exp() - x * summed(dy * y / base) * (2 * self.alpha * self.beta)]
