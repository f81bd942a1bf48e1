"""Pieces that operator definitions share."""

import math
from enum import Enum

import numpy as np

from edgewise.errors import ModelError, UnsupportedError
from edgewise.graph import Array, DType, TensorType, Value
from edgewise.ops.fixedpoint import round_half_away


class Activation(Enum):
    """A clamp fused into the operator before it. The value is its real range."""

    NONE = (-math.inf, math.inf)
    RELU = (0.0, math.inf)
    RELU6 = (0.0, 6.0)
    RELU_N1_TO_1 = (-1.0, 1.0)

    def bounds(self, out: TensorType) -> tuple[float, float]:
        """The range in the numbers that `out` stores."""
        low, high = self.value
        if out.is_quantized:
            low, high = quantize(np.array([low, high]), out).tolist()
        elif out.dtype.is_integer:
            least, greatest = out.dtype.limits
            low, high = int(max(low, least)), int(min(high, greatest))
        return low, high

    def apply(self, x: Array, out: TensorType) -> Array:
        return np.asarray(np.clip(x, *self.bounds(out))).astype(out.dtype.numpy)


def quantize(real: Array, out: TensorType) -> Array:
    """The division is in float32, as on the device."""
    require(out.scale > 0, "its output has a scale of zero")
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(real.astype(np.float32) / np.float32(out.scale))
    return saturate(round_half_away(steps).astype(np.float64) + out.zero_point, out)


def saturate(x: Array, out: TensorType) -> Array:
    return np.asarray(np.clip(x, *out.dtype.limits)).astype(out.dtype.numpy)


def centred(x: Value) -> Array:
    """A quantised tensor's elements less its zero point."""
    return x.array.astype(np.int64) - x.type.zero_point


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ModelError(fault)


def require_rank(x: Value, rank: int) -> None:
    require(x.rank == rank, f"it needs {rank} axes in '{x.name}', which is {x.type}")


def require_same_dtype(first: Value, *others: Value) -> None:
    for other in others:
        require(other.dtype is first.dtype, f"it mixes {first.dtype} with {other.dtype}")


def is_int8(*values: Value) -> bool:
    """True if all are int8 and False if all are float32; other number formats have no arithmetic here."""
    dtypes = list(dict.fromkeys(value.dtype for value in values))
    if dtypes not in ([DType.INT8], [DType.FLOAT32]):
        raise UnsupportedError(f"edgewise computes it in float32 or int8, not {' with '.join(dtypes)}")
    return dtypes == [DType.INT8]


def integers(x: Value) -> list[int]:
    """The elements of a small operand that gives axes, sizes or positions."""
    require(x.dtype.is_integer and x.type.size <= 64, f"'{x.name}' should be a few integers, but is {x.type}")
    return [int(element) for element in x.array.ravel()]


def resolve_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of {rank} axes")
    return axis % rank
