"""From a data set to what the loop reads: each sample through the frozen part, once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgewise.data.datasets import DataSet
from edgewise.data.spool import spooled
from edgewise.errors import InputError, located
from edgewise.graph import Array
from edgewise.progress import Progress
from edgewise.training.classes import Classes
from edgewise.training.epochs import Examples
from edgewise.training.learner import Learner
from edgewise.training.synthetic_replay import replay_features
from edgewise.training.teacher import Teacher

CHUNK_BYTES, CHUNK_SAMPLES = 2**20, 256
"""Small samples are processed in chunks, since the overhead of a call would dominate."""


def gather(
    learner: Learner,
    data: DataSet,
    classes: Classes,
    teacher: Teacher | None,
    *,
    validation: float,
    seed: int,
    folder: Path,
    report: Progress,
    keeps_originals: bool,
) -> tuple[list[int], Examples]:
    """Also gives, for each row that is real, its place in the data set. Synthetic rows come after those."""
    places: list[int] = []

    def rows(chunk: Mapping[int, list[Array]]) -> list[Array]:
        inputs = [np.concatenate(each) for each in zip(*chunk.values(), strict=True)]
        own = [each[list(chunk)] for each in classes.targets]
        found = _rows(learner, inputs, teacher.targets(learner, list(chunk), inputs) if teacher else own)
        if keeps_originals and data.has_recordings:
            return [*found, np.stack([np.asarray(data.samples(index)) for index in chunk])]
        return found + inputs * keeps_originals

    def checked() -> Iterator[list[Array]]:
        for chunk in _chunks(data, learner, report):
            places.extend(chunk)
            try:
                yield rows(chunk)
            except InputError:
                for index in chunk:  # to name the first bad sample
                    with located(data.source.name(index)):
                        rows({index: chunk[index]})
                raise

    arrays, count = spooled(checked(), folder), len(learner.split.features)
    if not places:
        raise InputError("it holds no sample; give pictures in a folder for each class, or arrays with some rows")
    own = int(np.searchsorted(places, len(data) - data.source.held_out))
    if 0 < own < len(places):  # the data has a validation split, which is never trained on
        split = np.arange(own), np.arange(own, len(places) if validation else own)
    else:
        split = split_rows(
            arrays[count], validation, seed, None if (groups := data.source.groups) is None else groups[places]
        )
    originals = arrays.pop() if keeps_originals else None
    examples = Examples(arrays[:count], arrays[count:], *split, originals)
    return places, _with_replay(learner, examples, classes.kept, seed)


def _chunks(data: DataSet, learner: Learner, report: Progress) -> Iterator[dict[int, list[Array]]]:
    split, chunk = learner.split, dict[int, list[Array]]()
    each = sum(v.type.nbytes for v in (*split.frozen.inputs, *split.features, *split.twin.outputs))
    for index in range(len(data)):
        report("Reading the samples", index / len(data))
        if (inputs := data.inputs(index)) is not None:
            chunk[index] = inputs
        if chunk and (len(chunk) * each >= CHUNK_BYTES or len(chunk) == CHUNK_SAMPLES or index == len(data) - 1):
            yield chunk
            chunk = {}


def _rows(learner: Learner, inputs: list[Array], targets: Sequence[Array]) -> list[Array]:
    features = learner.features(inputs)
    targets = learner.targets(targets, len(inputs[0]))
    for loss, given in zip(learner.losses, targets, strict=True):
        loss.targets(given)  # so that a wrong one stops the run before it starts
    return [*features, *targets]


def split_rows(targets: Array, share: float, seed: int, groups: Array | None = None) -> tuple[Array, Array]:
    """A stratified split into training and validation rows. Rare classes are the last to lose a sample.

    Rows of one group stay together.
    """
    if groups is not None:
        numbers, firsts = np.unique(groups, return_index=True)
        is_held = np.isin(groups, numbers[split_rows(targets[firsts], share, seed)[1]])
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)
    order = np.random.default_rng(seed).permutation(len(targets))
    if targets.dtype.kind in "biu" and targets.size == len(targets):
        labels = targets.ravel()[order]
        by_class = np.argsort(labels, kind="stable")
        _, starts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
        depth = (np.arange(len(labels)) - starts.repeat(counts) + 1) / counts.repeat(counts)
        order = order[by_class][np.lexsort((by_class, depth))]
    held = min(round(len(order) * share), len(order) - 1)
    return np.sort(order[held:]), np.sort(order[:held])


def _with_replay(learner: Learner, examples: Examples, old_count: int, seed: int) -> Examples:
    """Adds synthetic replay features for the old classes that the data has no sample of."""
    if not old_count or not len(unseen := np.setdiff1d(np.arange(old_count), examples.targets[0])):
        return examples
    if len(examples.features) > 1 or len(examples.targets) > 1:
        raise InputError("the output depends on more than the last layer; give samples of the old classes too")
    (features,), (labels,) = examples.features, examples.targets
    made, their_labels = replay_features(learner, features[examples.training], unseen, old_count, seed)
    training = np.concatenate([examples.training, len(features) + np.arange(len(made))])
    joined = np.concatenate([labels.reshape(len(labels)), their_labels])
    return replace(examples, features=[np.concatenate([features, made])], targets=[joined], training=training)
