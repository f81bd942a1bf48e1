"""Mean average precision, as COCO defines it (cocodataset.org/#detection-eval)."""

from collections import defaultdict

import numpy as np

from edgewise.data.boxes import Labeled
from edgewise.detection.decoding import Detections
from edgewise.graph import Array

THRESHOLDS = np.linspace(0.5, 0.95, 10)
"""Of intersection over union."""
_RECALLS = np.linspace(0, 1, 101)
_WRONG, _RIGHT, _IGNORED = 0, 1, 2


class AveragePrecision:
    def __init__(self, *, by_centers: bool) -> None:
        """With `by_centers`, a detection is right if its center lies in a labeled box, as a grid of cells can give."""
        self._by_centers = by_centers
        self.objects: defaultdict[int, int] = defaultdict(int)
        self._found: defaultdict[int, list[tuple[Array, Array]]] = defaultdict(list)

    def add(self, labeled: Labeled, found: Detections) -> int:
        """Gives how many objects were missed at an overlap of a half."""
        missed = 0
        for kind in map(int, np.union1d(labeled.classes, found.classes)):
            theirs, ours = labeled.classes == kind, found.classes == kind
            is_crowd = labeled.is_crowd[theirs]
            outcomes = _matched(self._overlaps(found.boxes[ours], labeled.boxes[theirs], is_crowd), is_crowd)
            self._found[kind].append((found.scores[ours], outcomes))
            self.objects[kind] += (count := int(np.count_nonzero(~is_crowd)))
            missed += count - int(np.count_nonzero(outcomes[0] == _RIGHT))
        return missed

    def by_class(self) -> dict[int, Array]:
        """For each class that the labels have: the average precision at each threshold."""
        return {kind: self._of(kind) for kind in sorted(self.objects) if self.objects[kind]}

    def _of(self, kind: int) -> Array:
        scores, outcomes = (np.concatenate(each, -1) for each in zip(*self._found[kind], strict=True))
        averages = []
        for row in outcomes[:, np.argsort(-scores, stable=True)]:
            right = np.cumsum(row[row != _IGNORED] == _RIGHT)
            best_later = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
            averages.append(np.append(best_later, 0)[np.searchsorted(right / self.objects[kind], _RECALLS)].mean())
        return np.array(averages)

    def _overlaps(self, ours: Array, theirs: Array, is_crowd: Array) -> Array:
        """[detections, labels]. With a crowd, the share of the detection that lies in it."""
        if self._by_centers:
            centers = (ours[:, None, :2] + ours[:, None, 2:]) / 2
            return np.asarray(((centers >= theirs[:, :2]) & (centers <= theirs[:, 2:])).all(-1), np.float64)
        sides = np.minimum(ours[:, None, 2:], theirs[:, 2:]) - np.maximum(ours[:, None, :2], theirs[:, :2])
        shared, (own, other) = np.maximum(sides, 0).prod(-1), ((x[:, 2:] - x[:, :2]).prod(-1) for x in (ours, theirs))
        return np.asarray(shared / np.maximum(np.where(is_crowd, own[:, None], own[:, None] + other - shared), 1e-30))


def _matched(overlaps: Array, is_crowd: Array) -> Array:
    """[thresholds, detections]. From the best, each takes the free label that it overlaps most, or else a crowd."""
    outcomes = np.full((len(THRESHOLDS), len(overlaps)), _WRONG, np.int8)
    is_free = np.tile(~is_crowd, (len(THRESHOLDS), 1))
    for i in np.flatnonzero((overlaps >= THRESHOLDS[0]).any(1)):
        is_near = overlaps[i] >= THRESHOLDS[:, None]
        offers = np.where(is_near & is_free, overlaps[i], 0)
        is_right = offers.any(1)
        is_free[is_right, offers.argmax(1)[is_right]] = False
        outcomes[:, i] = np.where(is_right, _RIGHT, (is_near & is_crowd).any(1) * _IGNORED)
    return outcomes
