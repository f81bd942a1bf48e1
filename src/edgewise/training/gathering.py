"""From a data set to what the loop reads: each sample through the frozen part, once."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edgewise.data.datasets import DataSet
from edgewise.data.spool import spooled
from edgewise.errors import InputError, located
from edgewise.graph import Array
from edgewise.training.classes import Classes
from edgewise.training.epochs import Examples
from edgewise.training.learner import Learner
from edgewise.training.predicting import Predictor, as_real
from edgewise.training.rehearsal import rehearsed


def gather(
    learner: Learner,
    data: DataSet,
    classes: Classes,
    teacher: Predictor | None,
    *,
    validation: float,
    seed: int,
    folder: Path,
    report: Callable[[str, float], None],
) -> tuple[list[int], Examples]:
    """Also gives, for each row that is real, its place in the data set. Made-up rows come after those."""
    places: list[int] = []

    def rows() -> Iterator[list[Array]]:
        for index in range(len(data)):
            report("Reading the samples", index / len(data))
            if (inputs := data.inputs(index)) is not None:
                places.append(index)
                with located(f"sample {index}"):
                    yield _row(learner, inputs, [each[index : index + 1] for each in classes.targets], teacher)

    arrays, count = spooled(rows(), folder), len(learner.anatomy.features)
    if not places:
        raise InputError("it holds no sample; give pictures in a folder for each class, or arrays with some rows")
    order = np.random.default_rng(seed).permutation(len(places))
    held = min(round(len(places) * validation), len(places) - 1)
    examples = Examples(arrays[:count], arrays[count:], np.sort(order[held:]), np.sort(order[:held]))
    return places, _with_rehearsal(learner, examples, classes.kept, seed)


def _row(learner: Learner, inputs: list[Array], targets: Sequence[Array], teacher: Predictor | None) -> list[Array]:
    if any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in inputs):
        raise InputError("it holds NaN or infinity; mend or drop it")
    features = learner.features(inputs)
    if teacher:
        pairs = zip(learner.anatomy.frozen.inputs, inputs, strict=True)
        with located(f"the teacher {teacher.model.label}"):
            targets = teacher([as_real(value, a) if a.dtype == value.dtype.numpy else a for value, a in pairs])
    learner.targets(targets, 1)  # so that a wrong one stops the run before it starts
    return [*features, *targets]


def _with_rehearsal(learner: Learner, examples: Examples, old_count: int, seed: int) -> Examples:
    """For the old classes of which the data has no sample."""
    if not old_count or not len(unseen := np.setdiff1d(np.arange(old_count), examples.targets[0])):
        return examples
    (features,), (labels,) = examples.features, examples.targets
    made, their_labels = rehearsed(learner, features[examples.training], unseen, old_count, seed)
    training = np.concatenate([examples.training, len(features) + np.arange(len(made))])
    joined = np.concatenate([labels.reshape(len(labels)), their_labels])
    return Examples([np.concatenate([features, made])], [joined], training, examples.validation)
