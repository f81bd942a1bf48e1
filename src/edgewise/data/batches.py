"""Data that a caller has in hand: arrays, another library's tensors, and iterables of batches of either."""

import itertools
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from edgewise.arguments import kind_of
from edgewise.data.arrays import decode_arrays, holds_arrays
from edgewise.data.spool import spooled
from edgewise.errors import InputError
from edgewise.graph import MAX_MEMORY, Array, Value

MOST_BATCHES = 10**6
"""From an iterable with no length, which may never end. It may also give at most MAX_MEMORY bytes."""
_LABEL = np.dtype("U255")
_ACCEPTED = (
    "give a path, arrays or tensors (one, a tuple or a dict), or an iterable of such batches, such as a DataLoader"
)


def as_array(tensor: Any) -> Array:
    """Also of a PyTorch tensor that has a gradient, lies on a GPU, or is bfloat16."""
    if type(tensor) is np.ndarray:
        return tensor
    if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
        tensor = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    try:
        if (array := np.asarray(tensor)).dtype.kind != "O":
            return array
    except ValueError:  # its rows differ in length
        pass
    raise InputError(f"this {kind_of(tensor)} is not an array of numbers; give a NumPy array or a tensor")


def is_array(item: object) -> bool:
    return hasattr(item, "__array__") or hasattr(item, "__array_interface__")


def named_arrays(data: Any, inputs: Sequence[Value], outputs: Sequence[Value], most: int | None) -> dict[str, Array]:
    """As an .npz would hold them. An iterable is read once, into a temporary file, as far as `most` samples."""
    if isinstance(data, bytes) and holds_arrays(data):
        data = decode_arrays(data)
    if is_array(data) or isinstance(data, Mapping) or _is_one_batch(data, inputs, outputs):
        return _columns(data)
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        items = data
    elif isinstance(data, Sized) and hasattr(data, "__getitem__") and not isinstance(data, bytes):
        items = (data[i] for i in range(len(data)))  # a Dataset of PyTorch's
    else:
        raise InputError(f"this {kind_of(data)} is not data; {_ACCEPTED}")
    batches = (_with_first_axis(_columns(item), inputs) for item in items)
    if (first := next(batches, None)) is None:
        raise InputError("it gives no samples; if it is a generator that has been used, make a new one")
    alike = _alike(first, itertools.chain([first], batches), most, may_not_end=not isinstance(data, Sized))
    return dict(zip(first, spooled(alike, Path(tempfile.gettempdir())), strict=True))


def _columns(batch: Any) -> dict[str, Array]:
    if isinstance(batch, Mapping):
        return {str(name): as_array(tensor) for name, tensor in batch.items()}
    if not (is_array(batch) or (isinstance(batch, list | tuple) and batch)):
        raise InputError(f"it holds a {kind_of(batch)} where a batch should be; {_ACCEPTED}")
    parts = [batch] if is_array(batch) else [*batch]
    if isinstance(parts[0], list | tuple) and len({np.shape(each) for each in parts[0]}) > 1:  # ((x1, x2), y)
        parts[:1] = parts[0]
    return {f"arr_{i}": as_array(tensor) for i, tensor in enumerate(parts)}


def _is_one_batch(data: object, inputs: Sequence[Value], outputs: Sequence[Value]) -> bool:
    """Whether it is a list of an array for each input and target, and not a list of batches."""
    if not isinstance(data, list | tuple) or not 0 < len(data) <= len(inputs) + len(outputs):
        return False
    try:
        arrays = [*map(as_array, data)]
    except InputError:
        return False
    kinds = {(array.shape[1:], array.dtype) for array in arrays}
    return len(data) <= len(inputs) or len(kinds) > 1 or any(arrays[-1][:1].size == y.type.size for y in outputs)


def _with_first_axis(batch: dict[str, Array], inputs: Sequence[Value]) -> dict[str, Array]:
    """A lone sample becomes a batch of one."""
    sizes = {value.type.size for value in inputs}
    is_lone = any(array.size in sizes for array in batch.values()) and (
        len({array.shape[:1] for array in batch.values()}) > 1
        or any(array.size in sizes and array.shape[:1] != (1,) and array.ndim > 1 for array in batch.values())
        or all(array.ndim <= 1 for array in batch.values())
    )
    arrays = {name: array[None] if is_lone or not array.ndim else array for name, array in batch.items()}
    return {name: array.astype(_LABEL) if array.dtype.kind in "SU" else array for name, array in arrays.items()}


def _alike(
    first: Mapping[str, Array], batches: Iterable[Mapping[str, Array]], most: int | None, *, may_not_end: bool
) -> Iterator[list[Array]]:
    def described(batch: Mapping[str, Array]) -> str:
        return ", ".join(f"{name}: {array.dtype} {array.shape[1:]}" for name, array in sorted(batch.items()))

    samples, size, usual = 0, 0, described(first)
    for number, batch in enumerate(batches):
        if (found := described(batch)) != usual:
            raise InputError(f"batch {number} has samples of {found}, but the first has {usual}; make them alike")
        if len(counts := {len(array) for array in batch.values()}) != 1:
            raise InputError(f"the arrays of batch {number} have {sorted(counts)} samples; give each the same number")
        yield [batch[name] for name in first]
        samples, size = samples + counts.pop(), size + sum(array.nbytes for array in batch.values())
        if most is not None and samples >= most:
            return
        if may_not_end and (number >= MOST_BATCHES or size > MAX_MEMORY):
            raise InputError(f"it has not ended after {samples:,} samples; limit it, as with itertools.islice")
