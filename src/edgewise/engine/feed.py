"""Matching a caller's arrays to a graph's inputs."""

from collections.abc import Iterable, Mapping, Sequence

from edgewise import passes
from edgewise.arguments import kind_of
from edgewise.data.batches import as_array, is_array
from edgewise.errors import InputError
from edgewise.graph import Array, Value
from edgewise.units import format_shape, plural

Feed = Array | Sequence[Array] | Mapping[str, Array]
"""Arrays or tensors, in the file's order, or by name."""


def arrange(inputs: Sequence[Value], feed: Feed, aliases: Mapping[str, int]) -> list[Array]:
    """An array for each input, with exactly its type, and its shape except along dynamic axes."""
    return [_conform(value, a) for value, a in zip(inputs, in_order(inputs, feed, aliases), strict=True)]


def in_order(inputs: Sequence[Value], feed: Feed, aliases: Mapping[str, int]) -> list[Array]:
    """A lone array serves a model with one input."""
    if isinstance(feed, list | tuple):
        arrays = [*map(as_array, feed)]
    elif isinstance(feed, Mapping):
        arrays = [*map(as_array, _by_name(inputs, feed, aliases))]
    elif is_array(feed) or (isinstance(feed, Iterable) and not isinstance(feed, str | bytes)):
        arrays = [*map(as_array, [feed] if is_array(feed) else feed)]
    else:
        raise InputError(f"the inputs cannot be a {kind_of(feed)}; give arrays or tensors, in a list or a dict by name")
    if len(arrays) != len(inputs):
        raise InputError(f"the model takes {plural(len(inputs), 'input')}, not {len(arrays)}; give {_names(inputs)}")
    return arrays


def _by_name(inputs: Sequence[Value], feed: Mapping[str, Array], aliases: Mapping[str, int]) -> list[Array]:
    positions = {f"arr_{i}": i for i in range(len(inputs))} | dict(aliases)
    positions |= {value.name: i for i, value in enumerate(inputs)}
    for name in feed:
        if name not in positions:
            raise InputError(f"the model has no input '{name}'; give {_names(inputs)}")
    arrays = {positions[name]: array for name, array in feed.items()}
    if not len(arrays) == len(feed) == len(inputs):
        raise InputError(f"each input is needed exactly once; give {_names(inputs)}")
    return [arrays[i] for i in range(len(inputs))]


def _conform(value: Value, array: Array) -> Array:
    if array.dtype != value.dtype.numpy and not array.dtype.kind == value.dtype.numpy.kind == "U":
        # Between floats, or byte orders, a cast is safe. To or between integers, it could change the meaning.
        if not (array.dtype.name == value.dtype or array.dtype.kind == value.dtype.numpy.kind == "f"):
            raise InputError(
                f"input '{value.name}' is {value.dtype}, but the array is {array.dtype}; {_conversion_hint(value)}"
            )
        array = array.astype(value.dtype.numpy)
    if array.shape != value.shape and not passes.admits(value.type, array.shape):
        wanted, given = passes.describe_shape(value.type), format_shape(array.shape)
        raise InputError(f"input '{value.name}' is {wanted}, but the array is {given}; reshape or resize it")
    return array


def _conversion_hint(value: Value) -> str:
    tensor = value.type
    if tensor.is_quantized and tensor.quantization and not tensor.quantization.per_channel:
        return f"store round(real / {tensor.scale:.7g}) {tensor.zero_point:+} as {value.dtype}"
    return f"convert it with astype('{value.dtype}')"


def _names(inputs: Sequence[Value]) -> str:
    return " and ".join(f"'{value.name}' ({value.type})" for value in inputs) or "none"
