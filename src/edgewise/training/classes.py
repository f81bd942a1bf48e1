"""Matching the classes of a data set to those of a model, whose head may have to change."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.data.datasets import DataSet
from edgewise.errors import InputError
from edgewise.formats.labels import labels_of, with_labels
from edgewise.graph import Array, Model, Value
from edgewise.training.heads import classes_of, head_of, with_head

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Classes:
    model: Model
    targets: Sequence[Array] = ()
    """The data set's, numbered as the model's outputs are."""
    names: Sequence[str] = ()
    head: Sequence[Value] = ()
    """Its constants, if it has new classes."""
    kept: int = 0
    """How many old classes come first in it."""


def arrange_classes(model: Model, data: DataSet, *, new_head: bool, adds: bool) -> Classes:
    if not (new_head or adds or data.classes):
        return Classes(model, data.targets)
    old, (labels, *others) = classes_of(model), data.targets
    known = labels_of(model, old)
    if others:
        raise InputError("the data has several targets, and a head takes one; give only its labels")
    if new_head:
        names = list(data.classes or map(str, range(_count(labels))))
        return _with_head(model, names, labels, kept=0, are_named=bool(data.classes))
    if adds:
        names = known or [*map(str, range(old))]
        if labels.ndim > 1 and labels[0].size > 1:
            raise InputError("adding classes needs class numbers, not one-hot rows; give one number for each sample")
        added = [name for name in data.classes or map(str, range(old, _count(labels))) if name not in names]
        if not added:
            raise InputError(
                "it already has every class of the data, by name or number; rename them, or leave out --add-classes"
            )
        return _with_head(model, names + added, _renumbered(data, names + added), kept=old, are_named=True)
    if known and set(known).issuperset(data.classes):
        return Classes(model, [_renumbered(data, known)], known)
    if (len(data.classes), old) == (2, 1):
        return Classes(model, data.targets, data.classes)
    if len(data.classes) != old:
        raise InputError(f"it has {old} classes, and the data has {len(data.classes)}; use --new-head or --add-classes")
    return Classes(with_labels(model, old, data.classes), data.targets, data.classes)


def _count(labels: Array) -> int:
    """Of the classes in one-hot rows, or in class numbers."""
    if not labels.size or labels.dtype.kind not in "biuf":
        raise InputError("the data has no labels that are numbers; number the classes from 0")
    if labels.dtype.kind == "f" and labels.ndim > 1 and labels.shape[-1] > 1:
        return int(labels.shape[-1])
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.max() == 1:
        return int(labels.shape[1])
    if not 0 <= labels.min() <= labels.max() < MAX_CLASSES:
        raise InputError(f"the labels are not class numbers from 0 to {MAX_CLASSES:,}; renumber them")
    return int(labels.max()) + 1


def _renumbered(data: DataSet, names: Sequence[str]) -> Array:
    """The label -1, of a file in no class folder, stays as it is."""
    return np.array([*map(names.index, data.classes), -1])[data.targets[0]] if data.classes else data.targets[0]


def _with_head(model: Model, names: list[str], labels: Array, *, kept: int, are_named: bool) -> Classes:
    if len(names) < 2:
        raise InputError("the data has one class, and a classifier needs two; add samples of another")
    changed = with_head(model, names, keeps_old=bool(kept))
    head = head_of(changed)
    return Classes(changed, [labels], names if are_named else (), head.constants() if head else (), kept)


def weights_of(given: str | Sequence[float] | None, classes: Classes) -> list[float]:
    """`balanced` gives every class that has samples the same total weight, and a sample 1 on average."""
    if given != "balanced":
        try:
            return [*map(float, given.split(",") if isinstance(given, str) else () if given is None else given)]
        except ValueError:
            raise InputError(
                f"--class-weights {given} is not a list; give one number for each class, or balanced"
            ) from None
    if not classes.targets:
        raise InputError("--class-weights balanced counts labels, which a teacher does not give; give the numbers")
    labels, count = np.asarray(classes.targets[0]), classes_of(classes.model)
    if labels.ndim > 1 and labels.shape[-1] == count > 1:
        counts = labels.reshape(-1, count).sum(0, dtype=np.float64)
    else:
        counts = np.bincount(
            np.rint(labels[(labels >= 0) & (labels < max(count, 2))]).astype(int), minlength=max(count, 2)
        )
    return [float(counts.sum() / np.count_nonzero(counts) / each) if each else 1.0 for each in counts.tolist()]
