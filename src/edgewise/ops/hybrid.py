"""Dynamic range: float activations are rounded to 8 bits as they arrive, to meet integer weights."""

import numpy as np

from edgewise.graph import Array, DType, Value
from edgewise.ops.common import real_elements, scales_of
from edgewise.ops.fixedpoint import round_half_away


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype.is_float and weights.type.is_quantized


def real_weights(weights: Value) -> Array:
    """In float64. The first converter stored signed bytes in tensors that it marked uint8."""
    if weights.type.is_quantized and weights.dtype is DType.UINT8:
        return np.asarray(weights.array.view(np.int8) * scales_of(weights.type)[0])
    return real_elements(weights).astype(np.float64)


def real_product(rows: Array, x: Value, weights: Value, asymmetric: bool) -> Array:
    """rows @ weights.T, in a layer whose input is x."""
    return np.asarray((rounded_rows(rows, asymmetric) if is_hybrid(x, weights) else rows) @ real_weights(weights).T)


def rounded_rows(rows: Array, asymmetric: bool) -> Array:
    """Each row of a matrix after a trip through int8, with a range of its own (portable_tensor_utils.cc)."""
    rows = rows.astype(np.float32)
    low, high = rows.min(-1, keepdims=True, initial=0), rows.max(-1, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.where(high > low, np.maximum(high, -low), 1)
        return np.asarray(np.clip(round_half_away(rows * (127 / reach)), -127, 127) * (reach / 127).astype(np.float64))
    exact_scale = np.where(high > low, high.astype(np.float64) - low, 255) / 255
    scale = exact_scale.astype(np.float32)
    zero_point = np.clip(round_half_away(-128 - low / exact_scale), -128, 127).astype(np.float32)
    steps = np.clip(round_half_away(zero_point + rows * (1 / scale)), -128, 127)
    return np.asarray((steps - zero_point) * scale.astype(np.float64))
