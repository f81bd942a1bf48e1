"""Running a whole model as its file has it: a teacher, or the file that training wrote."""

from collections.abc import Iterable, Sequence

import numpy as np

from edgewise.engine import Engine
from edgewise.errors import located
from edgewise.graph import Array, Model, Value
from edgewise.ops.common import real_elements
from edgewise.training.anatomy import for_one_sample
from edgewise.training.feeding import as_samples
from edgewise.training.learner import Learner
from edgewise.training.losses import BinaryCrossEntropy, CrossEntropy


class Predictor:
    def __init__(self, model: Model, threads: int | None) -> None:
        self.model, self.graph = model, for_one_sample(model.graph)
        model.require_weights()
        with located(model.label):
            self._engine = Engine(model.with_graph(self.graph), threads)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs as real numbers, for a batch of one sample. Each has a leading axis for it."""
        self._engine.reset()
        outputs = self._engine.run([array[0] for array in as_samples(self.graph.inputs, inputs, {})])
        return [as_real(value, array)[None] for value, array in zip(self.graph.outputs, outputs, strict=True)]


def as_real(value: Value, array: Array) -> Array:
    return real_elements(Value(value.type.reshaped(array.shape), data=array))


def agreement(
    learner: Learner, saved: Predictor, inputs: Iterable[Sequence[Array]], targets: Sequence[Array]
) -> tuple[float | None, float]:
    """The share of its first output's classes that a model gets right, if it has classes; and the RMS of its errors."""
    loss, position = learner.losses[0], learner.anatomy.positions[0]
    right, squares, is_one_hot = [], [], []
    for row, sample in enumerate(inputs):
        found = loss.dense(saved(sample)[position])
        wanted = loss.dense(targets[position if len(targets) == len(saved.graph.outputs) else 0][row : row + 1])
        found = loss.as_targets(found)
        is_yes_or_no = isinstance(loss, BinaryCrossEntropy) and (loss.classes == 1 or np.any(wanted.sum(-1) != 1))
        right.append(
            np.mean((found > 0.5) == (wanted > 0.5) if is_yes_or_no else found.argmax(-1) == wanted.argmax(-1))
        )
        is_one_hot.append(np.all((wanted.max(-1) == 1) & (wanted.sum(-1) == 1)))
        squares.append(np.mean(np.square(found - wanted, dtype=np.float64)))
    has_classes = isinstance(loss, CrossEntropy | BinaryCrossEntropy) or (loss.classes > 1 and all(is_one_hot))
    return float(np.mean(right)) if has_classes else None, float(np.sqrt(np.mean(squares)))
