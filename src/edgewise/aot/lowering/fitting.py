"""Shorter arithmetic for 8-bit results, which is used only where it gives the reference's result for every input."""

import functools
import itertools
import math

import numpy as np

from edgewise import ops
from edgewise.aot.code import Constant
from edgewise.aot.kernels.fixedpoint import table
from edgewise.graph import Array, DType, Quantization, TensorType, Value
from edgewise.ops.common import quantize

_NEAR = sorted(range(-3, 4), key=abs)
_TIGHTEST = 64
_STEPS = 256


@functools.lru_cache(256)
def fitted_sum(op: ops.Additive, out: TensorType, a: TensorType, b: TensorType) -> tuple[int, int, int, int] | None:
    """A, B, C and S, such that clamping (a * A + b * B + C) >> S gives the sum of all 65,536 pairs."""
    x, y = (np.arange(each.dtype.limits[0], each.dtype.limits[1] + 1).reshape(each.shape) for each in (a, b))
    results = op.reference(out.reshaped([256, 256]), Value(a, data=x), Value(b, data=y)).astype(np.int64).ravel()
    x, y = (np.broadcast_to(each, (256, 256)).ravel() for each in (x, y))
    gains, (low, high) = (a.scale / out.scale, op.function(0, b.scale) / out.scale), op.activation.bounds(out)
    reach = sum(
        abs(gain) * max(abs(end - t.zero_point) for end in t.dtype.limits)
        for gain, t in zip(gains, (a, b), strict=True)
    )
    if (shift := int(31 - math.log2(reach + abs(out.zero_point) + 2))) < 8 or low == high:
        return None
    floors = np.where(results > low, results << shift, -(2**40))
    ceilings = np.where(results < high, results + 1 << shift, 2**40)

    def room(left: int, right: int, pairs: Array | slice) -> tuple[Array, Array]:
        """C must be at least each of the first, and under each of the second."""
        total = x[pairs] * left + y[pairs] * right
        return floors[pairs] - total, ceilings[pairs] - total

    nearest = [round(gain * 2**shift) for gain in gains]
    least, most = room(nearest[0], nearest[1], slice(None))
    tightest = np.append(np.argpartition(-least, _TIGHTEST)[:_TIGHTEST], np.argpartition(most, _TIGHTEST)[:_TIGHTEST])
    for left, right in itertools.product(*([each + near for near in _NEAR] for each in nearest)):
        if all((found := room(left, right, pairs))[0].max() < found[1].min() for pairs in (tightest, slice(None))):
            offset = int(found[0].max())
            partial = np.abs([x * left, y * right, x * left + offset, x * left + y * right + offset]).max()
            return (left, right, offset, shift) if max(partial, abs(offset)) < 2**31 else None
    return None


def quantizing_tables(scale: float, ties_to_even: bool) -> tuple[Constant, int, int, int]:
    """For quantizing from a float's bits.

    They are: the greatest size that gives each count of steps, found by bisection; the size beyond which all saturate;
    1 / scale as a mantissa of 15 bits; and the shift that goes with it for an exponent field of 0.
    """
    steps, tensor = np.arange(_STEPS + 2), TensorType(DType.INT16, (_STEPS + 2,), Quantization.of(scale))
    bits = np.zeros(len(steps), np.int32)
    for bit in reversed(range(31)):
        sizes = np.minimum(bits | 1 << bit, 0x7F800000).astype(np.int32).view(np.float32)
        bits |= (quantize(sizes, tensor, ties_to_even=ties_to_even) <= steps).astype(np.int32) << bit
    fraction, exponent = math.frexp(1 / scale)
    return table(bits, DType.INT32, "thresholds"), int(bits[_STEPS]), int(fraction * 2**15), 127 + 14 + 15 - exponent
