"""Accuracy, IoU and regression error, summed over samples in constant memory."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.accuracy.tasks import Reading, Task
from edgewise.data.preprocessing import Preprocessing
from edgewise.errors import InputError
from edgewise.graph import Array

MAX_MISTAKES, MAX_MATRIX = 20, 100
_Z = 1.959964
"""Of the normal distribution, for 95%."""
_VOID = (-1, 255)
"""The labels with which PASCAL VOC and others mark the pixels that do not count."""


@dataclass(frozen=True)
class ClassScore:
    """A figure is None where nothing stands under its fraction. In segmentation the counts are of pixels."""

    index: int
    name: str
    samples: int
    precision: float | None
    recall: float | None
    iou: float | None
    average_precision: float | None = None


@dataclass(frozen=True)
class Confusion:
    expected: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Mistake:
    sample: str
    """The file, within the data's folder; or the row of the arrays."""
    expected: str | None
    predicted: str | None
    error: float
    """How far the wrong class's score leads the right one's; or the share of wrong pixels; or the RMS error.
    For a detector, the objects that it missed."""


@dataclass(frozen=True)
class Evaluation:
    """Of one model. A figure that its task does not have is None."""

    model: str
    task: Task
    samples: int
    accuracy: float | None = None
    """The share of the samples, or of the pixels, that get the right class. Or the mAP at IoU 0.5 to 0.95."""
    interval: tuple[float, float] | None = None
    """Wilson's 95% confidence interval for a classifier's accuracy."""
    top5: float | None = None
    mean_iou: float | None = None
    rms_error: float | None = None
    mean_absolute_error: float | None = None
    largest_error: float | None = None
    classes: tuple[ClassScore, ...] = ()
    """Those that the data has, or that the model gave."""
    confusion_matrix: tuple[tuple[int, ...], ...] | None = None
    """A row for each expected class and a column for each predicted one, in the order of `classes`; up to 100."""
    confusions: tuple[Confusion, ...] = ()
    """The commonest."""
    mistakes: tuple[Mistake, ...] = ()
    """The worst first."""
    preprocessing: Preprocessing | None = None
    map50: float | None = None
    """A detector's mean average precision at IoU 0.5. None for FOMO, whose cells are matched by their centers."""


class Scorer:
    def __init__(self, reading: Reading, count: int | None, names: Sequence[str], threshold: float | None) -> None:
        """`count` is that of the classes, if it is known. One score over the `threshold` means class 1."""
        self.reading, self.count, self.names, self.threshold = reading, count, names, threshold
        self.samples = self.in_top5 = self.elements = 0
        self.squares = self.distances = self.largest = 0.0
        self.pairs = Counter[tuple[int, int]]()
        self.worst: list[tuple[float, int, Mistake]] = []

    def add(self, sample: str, output: Array, target: Array) -> None:
        """Real numbers, without their axes of 1."""
        if not np.isfinite(target).all():
            raise InputError("its target holds a NaN or an infinity; fix or remove it")
        if np.isnan(output).any() or (self.reading.task == "regression" and np.isinf(output).any()):
            raise InputError("the model gives a NaN or an infinity for it; check the scale of the inputs")
        self.samples += 1
        add = self._add_values if self.reading.task == "regression" else self._add_classes
        if mistake := add(sample, output, target):
            push = heapq.heappush if len(self.worst) < MAX_MISTAKES else heapq.heappushpop
            push(self.worst, (mistake.error, -self.samples, mistake))

    def _add_values(self, sample: str, output: Array, target: Array) -> Mistake | None:
        moved = (target, *(np.moveaxis(target, *move) for move in ((0, -1), (-1, 0)) if target.ndim))
        if (arranged := next((each for each in moved if each.shape == output.shape), None)) is None:
            raise InputError("its target's axes are in another order than the output's; transpose the targets")
        gaps = np.abs(np.subtract(output, arranged, dtype=np.float64))
        self.squares, self.distances = self.squares + float(np.sum(gaps**2)), self.distances + float(gaps.sum())
        self.elements, self.largest = self.elements + gaps.size, max(self.largest, float(gaps.max()))
        expected, predicted = (f"{each.item():.5g}" if each.size == 1 else None for each in (target, output))
        return Mistake(sample, expected, predicted, math.sqrt(np.mean(gaps**2))) if gaps.any() else None

    def _add_classes(self, sample: str, output: Array, target: Array) -> Mistake | None:
        axis, is_mask = self.reading.axis, self.reading.task == "segmentation"
        found = (
            output.argmax(axis) if axis is not None else output if self.threshold is None else output > self.threshold
        )
        wanted = (
            target.argmax(axis) if self.reading.is_one_hot else target > 0 if self.reading.is_white_mask else target
        )
        found, wanted = (np.asarray(each, np.int64).ravel() for each in (found, wanted))
        if is_mask:
            counted = ~np.isin(wanted, [label for label in _VOID if not 0 <= label < (self.count or 0)])
            found, wanted = found[counted], wanted[counted]
        if (stray := wanted[(wanted < 0) | (wanted >= (self.count or 2**31))]).size:
            raise InputError(f"its label {stray[0]} is not one of the model's classes; number them from 0")
        codes, counts = np.unique(found * 2**31 + wanted, return_counts=True)
        self.pairs.update({(int(c % 2**31), int(c // 2**31)): int(n) for c, n in zip(codes, counts, strict=True)})
        if is_mask:
            return Mistake(sample, None, None, float(np.mean(found != wanted))) if (found != wanted).any() else None
        right, given, lead = int(wanted[0]), int(found[0]), 1.0
        if axis is not None:  # of equal scores the first wins, as in argmax
            self.in_top5 += int((output > output[right]).sum() + (output[:right] == output[right]).sum() < 5)
            lead = float(output[given]) - float(output[right])
        elif self.threshold is not None:
            lead = abs(float(output) - self.threshold)
        lead = lead if math.isfinite(lead) else float(np.finfo(np.float32).max)
        return Mistake(sample, self._name(right), self._name(given), lead) if right != given else None

    def result(self, model: str, preprocessing: Preprocessing | None) -> Evaluation:
        task, mistakes = self.reading.task, tuple(each for *_, each in sorted(self.worst, reverse=True))
        if not (self.elements or self.pairs):
            raise InputError("it holds no labeled sample that can be read; give class folders, or arrays x and y")
        if task == "regression":
            return Evaluation(
                model,
                task,
                self.samples,
                rms_error=math.sqrt(self.squares / self.elements),
                mean_absolute_error=self.distances / self.elements,
                largest_error=self.largest,
                mistakes=mistakes,
                preprocessing=preprocessing,
            )
        pairs, expected, predicted = self.pairs, Counter[int](), Counter[int]()
        for (right, given), count in pairs.items():
            expected[right] += count
            predicted[given] += count
        seen, total = sorted(expected | predicted), pairs.total()
        classes = [self._score(i, pairs[i, i], expected[i], predicted[i]) for i in seen]
        hits, is_mask = sum(pairs[i, i] for i in seen), task == "segmentation"
        wrong = [Confusion(self._name(a), self._name(b), count) for (a, b), count in pairs.most_common() if a != b]
        return Evaluation(
            model,
            task,
            self.samples,
            accuracy=hits / total,
            interval=None if is_mask else wilson_interval(hits, total),
            top5=self.in_top5 / total
            if not is_mask and self.reading.axis is not None and (self.count or 0) > 5
            else None,
            mean_iou=sum(each.iou or 0 for each in classes) / len(classes) if is_mask else None,
            classes=tuple(classes),
            confusion_matrix=tuple(tuple(pairs[a, b] for b in seen) for a in seen) if len(seen) <= MAX_MATRIX else None,
            confusions=tuple(wrong[:MAX_MISTAKES]),
            mistakes=mistakes,
            preprocessing=preprocessing,
        )

    def _score(self, index: int, hits: int, expected: int, predicted: int) -> ClassScore:
        precision, recall = (hits / count if count else None for count in (predicted, expected))
        iou = hits / (expected + predicted - hits) if self.reading.task == "segmentation" else None
        return ClassScore(index, self._name(index), expected, precision, recall, iou)

    def _name(self, index: int) -> str:
        return (self.names[index] if 0 <= index < len(self.names) else "") or str(index)


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """Unlike the normal approximation, it holds for few samples, and near 0 and 1."""
    center = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(center - reach, 0.0), min(center + reach, 1.0)
