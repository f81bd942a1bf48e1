"""The last step of a detector: from many scored boxes to a few that do not overlap."""

import math
from dataclasses import dataclass

import numpy as np

from edgewise.graph import Array, DType, Operator, TensorType, Value
from edgewise.ops.common import integer, real_elements, require, require_dtype, require_numbers


@dataclass(frozen=True, kw_only=True)
class DetectionPostProcess(Operator):
    """Offsets [1, anchors, 4+], scores [1, anchors, classes] and anchors [anchors, 4] give the best boxes.

    The outputs are corners (top, left, bottom, right), classes, scores, and how many there are; the rest is zero.
    A box is dropped if it overlaps a better one of any class, or with `by_class`, a better one of its own.
    """

    classes: int
    """Without the background, which may come first among the scores."""
    max_detections: int
    score_threshold: float
    overlap_threshold: float
    scales: tuple[float, float, float, float] = (10, 10, 5, 5)
    """What the offsets of y, x, height and width are divided by."""
    classes_per_detection: int = 1
    detections_per_class: int = 100
    by_class: bool = False

    def infer(self, offsets: Value, scores: Value, anchors: Value) -> list[TensorType]:
        require_numbers(offsets, scores, anchors)
        suits = (offsets.rank, scores.rank, anchors.shape[1:]) == (3, 3, (4,)) and offsets.shape[2] >= 4
        suits = suits and offsets.shape[:2] == scores.shape[:2] == (1, anchors.shape[0])
        require(suits, f"offsets of {offsets.type} and scores of {scores.type} do not match anchors of {anchors.type}")
        require(scores.shape[2] - self.classes in (0, 1), f"it has {self.classes} classes, but scores of {scores.type}")
        limits = [self.classes, self.max_detections, self.classes_per_detection]
        require(min(limits) > 0 and (self.detections_per_class > 0 or not self.by_class), "its limits must be positive")
        require(0 < self.overlap_threshold <= 1, f"its overlap threshold is {self.overlap_threshold}")
        require(all(0 < abs(scale) < math.inf for scale in self.scales), f"its scales are {self.scales}")
        count = self.max_detections * self.classes_per_detection
        return [TensorType(DType.FLOAT32, shape) for shape in ((1, count, 4), (1, count), (1, count), (1,))]

    def reference(self, out: tuple[TensorType, ...], offsets: Value, scores: Value, anchors: Value) -> list[Array]:
        boxes = self._corners(real_elements(offsets)[0, :, :4], real_elements(anchors))
        table = real_elements(scores)[0, :, -self.classes :].astype(np.float32)
        chosen, classes = (self._best_by_class if self.by_class else self._best_overall)(boxes, table)
        step = 1 if self.by_class else self.classes_per_detection
        places = np.arange(len(chosen))[:, None] * step + np.arange(classes.shape[1])
        results = [np.zeros(tensor.shape, np.float32) for tensor in out[:3]]
        for result, found in zip(results, (boxes[chosen, None], classes, table[chosen[:, None], classes]), strict=True):
            result[0, places] = found
        return [*results, np.array([len(chosen)], np.float32)]

    def _corners(self, offsets: Array, anchors: Array) -> Array:
        scaled = offsets.astype(np.float64) / self.scales
        centers = (scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (np.exp(scaled[:, 2:]) * anchors[:, 2:] / 2).astype(np.float32)
        return np.concatenate([centers - halves, centers + halves], 1)

    def _best_overall(self, boxes: Array, table: Array) -> tuple[Array, Array]:
        chosen = self._survivors(boxes, table.max(1), self.max_detections)
        return chosen, _descending(table[chosen])[:, : self.classes_per_detection]

    def _best_by_class(self, boxes: Array, table: Array) -> tuple[Array, Array]:
        limit = min(self.detections_per_class, self.max_detections)
        survivors = [self._survivors(boxes, column, limit) for column in table.T]
        chosen, classes = np.concatenate(survivors), np.repeat(np.arange(self.classes), list(map(len, survivors)))
        best = _descending(table[chosen, classes])[: self.max_detections]
        return chosen[best], classes[best, None]

    def _survivors(self, boxes: Array, scores: Array, limit: int) -> Array:
        return non_max_suppression(
            boxes, scores, scores >= np.float32(self.score_threshold), limit, self.overlap_threshold
        )


@dataclass(frozen=True)
class BestBoxes(Operator):
    """The positions of at most `limit` boxes [count, 4] that score above `least` and overlap no better one by so much.

    The positions are padded with zeros, and the second output says how many there are.
    """

    def infer(self, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value) -> list[TensorType]:
        for each in (boxes, scores, overlap, least):
            require_dtype(each, DType.FLOAT32)
        require(boxes.shape == (scores.type.size, 4) and scores.rank == 1, f"{boxes.type} does not match {scores.type}")
        require(overlap.type.size == least.type.size == 1, "each of its thresholds must be one number")
        return [TensorType(DType.INT32, (integer(limit),)), TensorType(DType.INT32, ())]

    def reference(
        self, out: tuple[TensorType, ...], boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value
    ) -> list[Array]:
        corners = np.sort(boxes.array.reshape(-1, 2, 2), 1).reshape(-1, 4)
        just_under = float(np.nextafter(overlap.array, -np.inf).item())
        kept = non_max_suppression(corners, scores.array, scores.array > least.array.item(), integer(limit), just_under)
        return [np.pad(kept, (0, integer(limit) - len(kept))).astype(np.int32), np.array(len(kept), np.int32)]


def non_max_suppression(boxes: Array, scores: Array, is_candidate: Array, limit: int, most_overlap: float) -> Array:
    """The positions of the boxes that are kept, best first. A box is (top, left, bottom, right)."""
    order = _descending(scores)
    waiting = order[is_candidate[order]]
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        kept.append(waiting[0])
        waiting = waiting[1:][~(overlap(boxes[waiting[0]], boxes[waiting[1:]]) > most_overlap)]
    return np.array(kept, np.intp)


def _descending(scores: Array) -> Array:
    return np.argsort(-scores, -1, stable=True)


def overlap(box: Array, others: Array) -> Array:
    """Intersection over union."""
    own, theirs = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (box, others))
    shared = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0).prod(-1)
    return np.where((own > 0) & (theirs > 0), shared / (own + theirs - shared), 0)
