"""A data set as a model takes it. Every command reads its data here, one sample at a time."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgewise.data.arrays import squeezed
from edgewise.data.batches import named_arrays
from edgewise.data.mapping import MappedArrays, raw_arrays
from edgewise.data.naming import Use, paired
from edgewise.data.pictures import as_stored, channel_axis, picture_type, resized_array, takes_pictures
from edgewise.data.preprocessing import PixelFormat, Preprocessing
from edgewise.data.recordings import Recordings, medium_of
from edgewise.data.sound_files import as_pcm
from edgewise.data.sources import Arrays, Pictures, Source, Validated
from edgewise.data.spectrograms import features_of
from edgewise.errors import InputError, located
from edgewise.files import PathLike, path_of
from edgewise.graph import Array, Value
from edgewise.ops.common import real_elements
from edgewise.units import format_shape

Data = PathLike | Array | Mapping[str, Any] | Iterable[Any]
"""A folder, an .npy or an .npz; arrays or tensors with the samples along their first axis; or batches of those."""


class DataSet:
    """Pictures are preprocessed, and so are uint8 arrays for a model that takes pictures. Others are real values."""

    def __init__(self, source: Source, inputs: Sequence[Value], format: PixelFormat, label: str) -> None:
        self.source, self.values, self.format, self.label = source, inputs, format, label
        self.classes, self.targets = source.classes, source.targets
        self.picture = picture_type(inputs[0].type)
        self.resizes = False
        """Whether arrays that hold pictures of another size are resized, as files are."""
        self.is_raw = False
        """Its arrays are the inputs' own elements, unless flags say otherwise."""
        self.preprocessing: Preprocessing | None = None
        """That which the samples read so far have had."""
        self.is_beyond_white = False
        """A float picture went outside 0 to 1."""
        self.notes = dict.fromkeys(source.notes)
        """Messages about how the data was interpreted."""

    def __len__(self) -> int:
        return len(self.source)

    def reals(self, index: int) -> list[Array] | None:
        """In the inputs' shapes. None if the file is not a picture, or is in no class folder."""
        if (arrays := self.source.read(index)) is None:
            return None
        reals = [self._real(v, self._shaped(v, array)) for v, array in zip(self.values, arrays, strict=True)]
        if not all(np.isfinite(array).all() for array in reals if array.dtype.kind == "f"):
            raise InputError(f"{self.source.name(index)} holds a NaN or an infinity; fix or remove it")
        return reals

    def inputs(self, index: int) -> list[Array] | None:
        """A batch of that one sample, in the inputs' number formats."""
        if (reals := self.reals(index)) is None:
            return None
        arrays = [as_stored(array, value.type) for value, array in zip(self.values, reals, strict=True)]
        return [array if array.shape[:1] == (1,) else array[None] for array in arrays]

    def samples(self, index: int) -> Array | None:
        """What the front end reads, as [samples, channels]. None if the data holds the features themselves."""
        if self.source.noun == "recording":
            return self.source.samples(index)
        return self._as_recording(arrays[0]) if (arrays := self.source.read(index)) else None

    @functools.cached_property
    def has_recordings(self) -> bool:
        return self.source.noun == "recording" or bool(
            self.format.front_end and len(self) and self.samples(0) is not None
        )

    def _as_recording(self, array: Array) -> Array | None:
        """An array may hold a clip of sound, as int16 or from -1 to 1."""
        front = self.format.front_end
        if not (front and front.is_spectral and front.samples == array.size != self.values[0].type.size):
            return None
        return (as_pcm(array) if array.dtype.kind == "f" else array.astype(np.int16)).reshape(-1, 1)

    def _shaped(self, value: Value, array: Array) -> Array:
        if array.dtype.kind not in "biuf":
            raise InputError(f"it holds {array.dtype} where numbers are needed; save it as float32")
        if (samples := self._as_recording(array)) is not None and (front := self.format.front_end):
            return front.arranged(features_of(front, samples), value.type)
        own, wanted = array.squeeze(), squeezed(value.shape)
        if own.shape == wanted:
            return array.reshape(value.shape)
        moves = [move for move in ((0, -1), (-1, 0)) if own.ndim > 1 and np.moveaxis(own, *move).shape == wanted]
        if moves and len(moves) <= (own.ndim == 2) + 1:
            self._note(f"the samples for '{value.name}' were transposed between channels first and channels last")
            return np.moveaxis(own, *moves[0]).reshape(value.shape)
        given = format_shape(array.shape[1:])
        if self.resizes and (resized := resized_array(own, picture_type(value.type), self.format.declared)) is not None:
            self._note(f"the pictures for '{value.name}' were resized from {given}")
            return resized.reshape(value.shape)
        remedy = (
            "set its size with --shape" if any(value.type.free_axes) else "stack such samples along a new first axis"
        )
        raise InputError(f"its samples are {given}, but input '{value.name}' is {format_shape(value.shape)}; {remedy}")

    def _real(self, value: Value, array: Array) -> Array:
        format = self.format
        if (levels := self._levels(array)) is not None:
            if self.preprocessing is None:
                self.preprocessing = format.resolve(value.type)
                self.notes |= dict.fromkeys(format.contradictions(value.type))
            self.is_beyond_white |= bool(levels.dtype.kind == "f" and (levels.min() < -0.01 or levels.max() > 255.01))
            return self.preprocessing.apply(levels, channel_axis(self.picture, format.declared))
        if format.is_given:
            raise InputError(
                "only uint8 and uint16 arrays are scaled as pixels, and these have another type; "
                "drop --pixels, --mean, --std and --bgr"
            )
        if value.type.is_quantized and array.dtype == value.dtype.numpy:
            return real_elements(Value(value.type, data=array))
        if format.recorded and array.size and len(self.values) == 1:
            low, high = format.recorded.range
            if array.min() < low - (high - low) / 2 or array.max() > high + (high - low) / 2:
                self._note(
                    f"the arrays go far beyond {low:.3g} to {high:.3g}, which the model's recorded preprocessing "
                    "gives; if they hold pixels, save them as uint8"
                )
        is_real = value.type.is_quantized or value.dtype.is_float
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(array, np.float32).reshape(array.shape) if is_real else array

    def _levels(self, array: Array) -> Array | None:
        """From 0 to 255, if it holds pixels. Without flags or a record, 16 bits may as well be a sensor's counts."""
        if self.source.are_pictures:
            return array
        is_stated = self.format.is_given or (self.format.recorded is not None and not self.is_raw)
        if len(self.values) > 1 or array.dtype.kind != "u":
            return None
        if array.itemsize == 1 and (is_stated or (takes_pictures(self.picture) and not self.is_raw)):
            return array
        return array / 257 if array.itemsize == 2 and is_stated else None

    def _note(self, message: str) -> None:
        self.notes[message] = None


def open_data(
    data: Data,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    format: PixelFormat | None = None,
    *,
    use: Use = "train",
    aliases: Mapping[str, int] | None = None,
    expected: Path | None = None,
    validation: Data | None = None,
) -> DataSet:
    """The values are a model's, for one sample. With `expected`, both files are raw, as onert's trainer takes them."""
    path = path_of(data)
    label, format = str(path or "the data"), format or PixelFormat()
    if not inputs:
        raise InputError(f"{label}: the model has no inputs, so it cannot take data; name another model")
    source: Source
    if path and expected:
        given = raw_arrays(path, inputs, [value.dtype.numpy for value in inputs])
        targets = raw_arrays(expected, outputs, [np.dtype(np.float32)] * len(outputs))
    with located(label):
        if path and expected:
            source = Arrays(given, targets)
        elif path and (medium := medium_of(path)):
            if (front := format.front_end) is None or len(inputs) != 1:
                raise InputError(f"it holds recordings of {medium}, and the model has no front end; give --features")
            if inputs[0].type.size != front.frames * front.features:
                raise InputError(f"the model records {front.summary}, which do not fill its input; leave out --shape")
            source = Recordings(path, inputs[0].type, front, format.stride, use)
        elif path and path.is_dir():
            if len(inputs) != 1:
                raise InputError(f"this is a folder, but the model takes {len(inputs)} inputs; give an .npz")
            source = Pictures(path, picture_type(inputs[0].type), format.declared, use)
        else:
            arrays = MappedArrays(path) if path else named_arrays(data, inputs, outputs, None)
            keys = paired([*arrays], [v.name for v in inputs], [v.name for v in outputs], aliases or {})
            source = Arrays.named(arrays, keys, use)
    if validation is not None:
        other = open_data(validation, inputs, outputs, format, use="validate", aliases=aliases)
        with located(other.label):
            source = Validated(source, other.source)
    found = DataSet(source, inputs, format, label)
    found.is_raw = expected is not None
    return found
