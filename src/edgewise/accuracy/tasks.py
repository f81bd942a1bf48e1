"""What a model's output and a data set's targets say together: classes, a class for each pixel, or numbers."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from edgewise.data.arrays import squeezed
from edgewise.errors import InputError
from edgewise.graph import Array, Value
from edgewise.units import format_shape
from edgewise.verify.metrics import holds_indices

Task = Literal["classification", "segmentation", "regression", "detection"]
TASKS: tuple[Task, ...] = ("classification", "segmentation", "regression", "detection")
_PROBED = 2**22
"""So many of the targets' elements show what kind they are."""


class Reading(NamedTuple):
    task: Task
    axis: int | None = None
    """Of the classes, in the output without its axes of 1. None if it has one number for each label."""
    is_one_hot: bool = False
    is_white_mask: bool = False
    """The masks are 0 and 255, for two classes."""


def reading_of(output: Value, targets: Array, task: Task | None, *, channels_last: bool) -> Reading:
    """By the shapes and the values, unless `task` says."""
    ours, theirs = squeezed(output.shape), squeezed(targets.shape[1:])
    if targets.dtype.kind not in "biuf":
        raise InputError(f"its targets are {targets.dtype}; save them as numbers, or as one string for each sample")
    probe = np.asarray(targets[:: max(targets.size // _PROBED, 1)]).reshape(-1, *theirs)
    is_whole, is_binary = bool((probe == np.round(probe)).all()), bool(np.isin(probe, (0, 1)).all())
    is_white = not is_binary and len(theirs) > 1 and bool(np.isin(probe, (0, 255)).all())
    axes = [len(ours) - 1, 0][:: 1 if channels_last else -1] if ours else []
    found = None
    if task != "regression" and is_whole:
        if ours == theirs and (holds_indices(output) or (len(ours) in (0, 2) and (is_binary or is_white))):
            found = Reading("segmentation" if ours else "classification", is_white_mask=is_white)
        for axis in () if holds_indices(output) else axes:
            kind: Task = "segmentation" if len(ours) > 1 else "classification"
            if theirs == ours[:axis] + ours[axis + 1 :]:
                found = found or Reading(kind, axis, is_white_mask=is_white and ours[axis] == 2)
            elif theirs == ours and is_binary and (probe.sum(axis + 1) == 1).all():
                return Reading(kind, axis, is_one_hot=True)
    if found and task in (None, found.task):
        return found
    if task in (None, "regression") and sorted(ours) == sorted(theirs):
        return Reading("regression")
    given = f"{targets.dtype} {format_shape(targets.shape[1:] or (1,))}"
    raise InputError(
        f"its targets are {given}, which does not suit {task or 'the model'}: output '{output.name}' is "
        f"{format_shape(output.shape)}; give class numbers, masks of the output's size, or values in its shape"
    )


def class_numbers(classes: Sequence[str], labels: Sequence[str] | None, count: int) -> tuple[list[int], str | None]:
    """The model's number for each of the data's classes, and a warning if that may be wrong."""
    for spelled in (str, plain_name):
        known = [*map(spelled, labels or ())]
        if all(known.count(spelled(name)) == 1 for name in classes):
            return [known.index(spelled(name)) for name in classes], None
    if any(plain_name(name) in known and known.index(plain_name(name)) != i for i, name in enumerate(classes)):
        # Sorted order would contradict the names that do match.
        stray = next(name for name in classes if known.count(plain_name(name)) != 1)
        raise InputError(f"its class '{stray}' is not exactly one of the model's labels; rename it, or give --labels")
    numbers = [int(name) for name in classes if re.fullmatch(r"[0-9]{1,9}", name)]
    are_numbers = len(set(numbers)) == len(classes) and max(numbers) < count
    if len(classes) == count:
        doubt = None
        if are_numbers and numbers != sorted(numbers):
            doubt = "the classes are numbered in sorted order, so 10 comes before 2; --labels sets another order"
        elif labels:
            doubt = "the data's classes are not the model's labels, so they are numbered in sorted order"
        return [*range(count)], doubt
    if are_numbers:
        return numbers, None
    raise InputError(
        f"it has {len(classes)} classes, and the model has {count} that they do not match by name; "
        "give --labels, a file with a line for each of the model's classes"
    )


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
