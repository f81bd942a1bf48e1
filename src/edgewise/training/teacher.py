"""The targets of distillation. The teacher may differ in number format, layout, picture size and preprocessing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise.data.arrays import squeezed
from edgewise.data.datasets import Data, DataSet, open_data
from edgewise.data.pictures import picture_type, resized_array, takes_pictures
from edgewise.errors import InputError, located
from edgewise.formats.front_end import front_end_of
from edgewise.formats.preprocessing import pixel_format
from edgewise.graph import Array, Shape, Value
from edgewise.training.learner import Learner
from edgewise.training.predicting import Predictor, as_real
from edgewise.units import plural


class Teacher:
    def __init__(self, predictor: Predictor, data: DataSet, source: Data, validation: Data | None) -> None:
        """`data` is the student's, from that source and validation data."""
        self._predictor, self._data, self._source, self._validation = predictor, data, source, validation
        self._own: DataSet | None = None

    def targets(self, learner: Learner, places: Sequence[int], inputs: Sequence[Array]) -> list[Array]:
        """For the samples at those places of the data, which the student takes as `inputs`."""
        own, theirs = learner.split.frozen.inputs, self._predictor.graph.inputs
        with located(f"the teacher {self._predictor.model.label}"):
            if len(own) != len(theirs):
                raise InputError(
                    f"it takes {plural(len(theirs), 'input')}, not {len(own)}; choose one with the same inputs"
                )
            if (
                self._data.has_recordings
                and (front := front_end_of(self._predictor.model))
                and front != self._data.format.front_end
            ):
                raise InputError(f"it takes {front.summary}, unlike its student; give the student the same --features")
            if self._data.preprocessing and takes_pictures(picture_type(theirs[0].type)):
                self._own = self._own or self._pictures()
                given = [np.concatenate([array for place in places for array in self._own.inputs(place) or ()])]
            else:
                given = [_fitted(as_real(v, a), value) for v, a, value in zip(own, inputs, theirs, strict=True)]
            outputs = self._predictor(given)
            if len(outputs) != len(learner.model.graph.outputs):  # a Core ML classifier has a label beside its scores
                outputs = [each for each in outputs if each.dtype.kind == "f"]
            pairs = zip(learner.targets(outputs, len(places)), learner.losses, strict=True)
            return [_arranged(array, loss.output.shape) for array, loss in pairs]

    def _pictures(self) -> DataSet:
        """At the teacher's own size. They are preprocessed as its file says, or else as the student's are."""
        inputs, format = self._predictor.graph.inputs, pixel_format(self._predictor.model)
        tensor, student = inputs[0].type, self._data.format
        is_own = (format.declared and not student.declared) or (tensor.dtype.is_integer and not tensor.is_quantized)
        if not (format.recorded or is_own):
            format = replace(format, recorded=self._data.preprocessing)
        if self._data.source.are_pictures:
            found = open_data(self._source, inputs, [], format, validation=self._validation)
        else:
            found = DataSet(self._data.source, inputs, format, self._data.label)
        found.resizes = True
        return found


def _fitted(samples: Array, value: Value) -> Array:
    arranged = _arranged(samples, value.shape)
    if squeezed(arranged.shape[1:]) == squeezed(value.shape):
        return arranged
    resized = [resized_array(sample.squeeze(), picture_type(value.type)) for sample in samples]
    return samples if resized[0] is None else np.concatenate([each for each in resized if each is not None])


def _arranged(samples: Array, shape: Shape) -> Array:
    """Transposed between NHWC and NCHW, if that gives each sample the shape."""
    if len(shape) > 2 and squeezed(samples.shape[1:]) != squeezed(shape):
        for source, target in ((-1, 1), (1, -1)):
            given = np.moveaxis(np.empty(shape, []), target, source).shape
            if squeezed(samples.shape[1:]) == squeezed(given):
                return np.moveaxis(samples.reshape(-1, *given[1:]), source, target)
    return samples
