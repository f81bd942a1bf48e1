"""Running a whole model as its file has it: a teacher, or the file that training wrote."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.data.streams import FedBack, fed, with_zero_state
from edgewise.engine import Engine
from edgewise.errors import located
from edgewise.formats.state import links_of
from edgewise.graph import Array, Model, Value
from edgewise.ops.common import real_elements
from edgewise.training.feeding import as_samples
from edgewise.training.frozen_split import for_one_sample
from edgewise.training.learner import Learner
from edgewise.training.losses import BinaryCrossEntropy, CrossEntropy, Loss
from edgewise.verify.metrics import in_reals


class Predictor:
    def __init__(self, model: Model, threads: int | None) -> None:
        self.model, self.graph = model, for_one_sample(model.graph)
        model.require_weights()
        with located(model.label):
            self._engine = Engine(model.with_graph(self.graph), threads)
        self.links = links_of(model)
        self._stream = FedBack(in_reals(self._engine.run, self.graph), self.links)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, with quantized ones as real numbers. Each has a leading axis for the samples."""
        results = []
        for sample in zip(*as_samples(self.graph.inputs, inputs, {}), strict=True):
            self._engine.reset()
            results.append([*map(as_real, self.graph.outputs, self._engine.run(sample))])
        return [np.stack(each) for each in zip(*results, strict=True)]

    def next_frame(self, inputs: Sequence[Array]) -> list[Array]:
        """The same, for one sample of the inputs that are not state. The state is that of the last call."""
        if not self.links:
            return self(inputs)
        values = fed(self.graph.inputs, self.links, {})[0]
        reals = [as_real(value, array.reshape(value.shape)) for value, array in zip(values, inputs, strict=True)]
        return [each[None] for each in self._stream(with_zero_state(self.graph.inputs, self.links, reals))]


def as_real(value: Value, array: Array) -> Array:
    return real_elements(Value(value.type.reshaped(array.shape), data=array)) if value.type.is_quantized else array


@dataclass(frozen=True)
class Score:
    accuracy: float | None
    """The share of its first output's classes that a model gets right, if it has classes."""
    error: float
    """The root mean square of that output less the targets."""


def score(learner: Learner, model: Predictor, samples: Iterable[tuple[Sequence[Array], Array]]) -> Score:
    """Each sample has its inputs, and the target of the learner's first loss."""
    loss, position = learner.losses[0], learner.split.positions[0]
    right, squares, is_one_hot = [], [], []
    for inputs, target in samples:
        found, wanted = loss.found(model(inputs)[position]), loss.wanted(target)
        is_one_hot.append(_is_one_hot(wanted))
        right.append(share_right(loss, found, wanted))
        squares.append(np.mean(np.square(found - wanted, dtype=np.float64)))
    has_classes = isinstance(loss, CrossEntropy | BinaryCrossEntropy) or (loss.classes > 1 and all(is_one_hot))
    return Score(float(np.mean(right)) if has_classes else None, float(np.sqrt(np.mean(squares))))


def share_right(loss: Loss, found: Array, wanted: Array) -> Array:
    """For each sample. Both are [samples, rows, classes]."""
    if isinstance(loss, BinaryCrossEntropy) and (loss.classes == 1 or not _is_one_hot(wanted)):
        return np.asarray(((found > 0.5) == (wanted > 0.5)).mean((1, 2)))
    return np.asarray((found.argmax(-1) == wanted.argmax(-1)).mean(1))


def _is_one_hot(targets: Array) -> bool:
    return bool(np.all((targets.max(-1) == 1) & (targets.sum(-1) == 1)))
