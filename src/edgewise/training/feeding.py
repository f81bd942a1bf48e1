"""Matching batches of arrays to the inputs of a graph for one sample."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgewise.data.arrays import squeezed
from edgewise.engine.feed import Feed, in_order
from edgewise.errors import InputError
from edgewise.graph import Array, Value
from edgewise.ops.common import quantize
from edgewise.units import format_shape


def as_samples(inputs: Sequence[Value], feed: Feed, aliases: Mapping[str, int]) -> list[Array]:
    """For each input, an array [samples, the input's shape...] of its type. Real numbers are quantized to it."""
    arrays = [_as_batch(value, array) for value, array in zip(inputs, in_order(inputs, feed, aliases), strict=True)]
    if len({len(array) for array in arrays}) != 1 or not len(arrays[0]):
        raise InputError(f"the inputs have {[len(array) for array in arrays]} samples; give each the same, at least 1")
    return arrays


def _as_batch(value: Value, array: Array) -> Array:
    each = value.shape[1:] if value.shape[:1] == (1,) else value.shape
    if array.ndim == 0 or squeezed(array.shape[1:]) != squeezed(each):
        wanted, given = format_shape(each), format_shape(array.shape)
        raise InputError(f"input '{value.name}' takes Nx{wanted} for N samples, but the array is {given}; reshape it")
    array = array.reshape(len(array), *value.shape)
    if array.dtype.kind == "f" and value.type.is_quantized:
        if not np.isfinite(array).all():
            raise InputError(f"a sample for input '{value.name}' holds NaN or infinity; fix the data")
        return np.ascontiguousarray(quantize(array, value.type))
    is_plain = not value.type.is_quantized and array.dtype.kind in ("fiub" if value.dtype.is_float else "iub")
    if array.dtype != value.dtype.numpy and not is_plain:
        raise InputError(
            f"input '{value.name}' is {value.dtype}, but the array is {array.dtype}; give that type or floats"
        )
    return np.ascontiguousarray(array, value.dtype.numpy)
