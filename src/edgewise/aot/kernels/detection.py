"""`ops.DetectionPostProcess`, in C. Only the boxes that are looked at are decoded, and nothing is sorted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgewise.aot.code import Builder, Kind, Var, kernel
from edgewise.aot.kernels import moves, reals
from edgewise.aot.kernels.elementwise import width
from edgewise.graph import DType, TensorType
from edgewise.ops import DetectionPostProcess

_FLOAT, _BOX = DType.FLOAT32, 16
_LOOKED_AT = 3
"""Boxes for each one that is kept. It is a guess, for the counts."""


@dataclass(frozen=True)
class Head:
    op: DetectionPostProcess
    offsets: TensorType
    scores: TensorType
    anchors: TensorType

    @property
    def limit(self) -> int:
        """Of the boxes that one suppression keeps."""
        return min(self.op.max_detections, self.op.detections_per_class if self.op.by_class else self.op.max_detections)

    @property
    def scratch(self) -> int:
        """The boxes that are kept, and a score for each anchor."""
        return _BOX * self.limit + 4 * self.anchors.shape[0]


def _real(f: Builder, tensor: TensorType, pointer: Var, row: Var, column: Var | int) -> Var:
    x = f.load(tensor.dtype, pointer + (row * tensor.shape[-1] + column) * width(tensor.dtype))
    return f.convert(x - tensor.zero_point, _FLOAT) * tensor.scale if tensor.is_quantized else x


@kernel
def detect(f: Builder, *pointers: Var, head: Head) -> None:
    op, (*outputs, total, offsets, scores, anchors, scratch) = head.op, pointers
    first, count, places = head.scores.shape[2] - op.classes, f.copy(0), op.max_detections * op.classes_per_detection
    for pointer, size in zip(outputs, (_BOX, 4, 4), strict=True):
        moves.transfer(f, f.copy(pointer), 0, size * places, 4)
    for kind in f.count(op.classes if op.by_class else 1):
        for anchor in f.count(head.anchors.shape[0]):
            best = f.copy(_real(f, head.scores, scores, anchor, kind + first))
            for other in f.count(0 if op.by_class else op.classes):
                best.set(f.maximum(best, _real(f, head.scores, scores, anchor, other + first)))
            f.store(_FLOAT, scratch + anchor * 4, _BOX * head.limit, best)
        for anchor, box, score in _survivors(f, head, offsets, anchors, scratch):
            if op.by_class:
                _insert(f, op.max_detections, outputs, count, [*box, f.convert(kind, _FLOAT), score])
                continue
            last, last_score = f.copy(-1), f.copy(math.inf, Kind.FLOAT)
            for rank in f.count(min(op.classes_per_detection, op.classes)):
                _next_class(f, head, scores, anchor, last, last_score)
                _write(f, outputs, count * op.classes_per_detection + rank, [*box, f.convert(last, _FLOAT), last_score])
            count.advance(1)
    f.store(_FLOAT, total, 0, f.convert(count, _FLOAT))


def _survivors(
    f: Builder, head: Head, offsets: Var, anchors: Var, scratch: Var
) -> Iterator[tuple[Var, list[Var], Var]]:
    """The best first. A score is used up by setting it to minus infinity."""
    kept, waiting = f.copy(0), scratch + _BOX * head.limit
    f.begin_while(_LOOKED_AT * head.limit)
    chosen, best = f.copy(0), f.copy(-math.inf, Kind.FLOAT)
    for anchor in f.count(head.anchors.shape[0]):
        with f.when(score := f.look_up(_FLOAT, waiting, anchor), ">", best, 0.1):
            chosen.set(anchor)
            best.set(score)
    f.break_if(best, "<", max(float(head.op.score_threshold), -3e38))
    f.store(_FLOAT, waiting + chosen * 4, 0, -math.inf)
    moved = [_real(f, head.offsets, offsets, chosen, i) / float(scale) for i, scale in enumerate(head.op.scales)]
    prior = [_real(f, head.anchors, anchors, chosen, i) for i in range(4)]
    centers, halves = (
        [moved[i] * prior[i + 2] + prior[i] for i in (0, 1)],
        [reals.exp(f, moved[i]) * prior[i] * 0.5 for i in (2, 3)],
    )
    box, overlaps = [*(centers[i] - halves[i] for i in (0, 1)), *(centers[i] + halves[i] for i in (0, 1))], f.copy(0)
    for i in f.count(head.limit):
        with f.when(i, "<", kept):
            other = [f.load(_FLOAT, scratch + i * _BOX, 4 * side) for side in range(4)]
            overlaps.advance(f.test(_overlap(f, box, other), ">", float(head.op.overlap_threshold)))
    with f.when(overlaps, "==", 0, 1 / _LOOKED_AT):
        for side, x in enumerate(box):
            f.store(_FLOAT, scratch + kept * _BOX, 4 * side, x)
        kept.advance(1)
        yield chosen, box, best
    f.break_if(kept, "==", head.limit)
    f.end_while()


def _overlap(f: Builder, a: Sequence[Var], b: Sequence[Var]) -> Var:
    own, theirs = ((each[2] - each[0]) * (each[3] - each[1]) for each in (a, b))
    down, across = (f.maximum(f.minimum(a[i + 2], b[i + 2]) - f.maximum(a[i], b[i]), 0.0) for i in (0, 1))
    shared = down * across
    return f.select(f.minimum(own, theirs), ">", 0.0, shared / (own + theirs - shared), 0.0)


def _next_class(f: Builder, head: Head, scores: Var, anchor: Var, last: Var, last_score: Var) -> None:
    """The best after the last, by falling score and then by number."""
    chosen, best = f.copy(0), f.copy(-math.inf, Kind.FLOAT)
    for kind in f.count(head.op.classes):
        score = _real(f, head.scores, scores, anchor, kind + (head.scores.shape[2] - head.op.classes))
        is_later = f.test(score, "<", last_score) | f.test(score, "==", last_score) & f.test(kind, ">", last)
        with f.when(is_later & f.test(score, ">", best), "!=", 0):
            chosen.set(kind)
            best.set(score)
    last.set(chosen)
    last_score.set(best)


def _fields(outputs: Sequence[Var], place: Var) -> list[Var]:
    return [
        *(outputs[0] + (place * _BOX + 4 * side) for side in range(4)),
        outputs[1] + place * 4,
        outputs[2] + place * 4,
    ]


def _write(f: Builder, outputs: Sequence[Var], place: Var, numbers: Sequence[Var]) -> None:
    for pointer, x in zip(_fields(outputs, place), numbers, strict=True):
        f.store(_FLOAT, pointer, 0, x)


def _insert(f: Builder, most: int, outputs: Sequence[Var], count: Var, numbers: Sequence[Var]) -> None:
    """After those that score as much. The last drops out if there is no room."""
    place = f.copy(count)
    f.begin_while(most / 2)
    f.break_if(place, "==", 0)
    f.break_if(f.look_up(_FLOAT, outputs[2], place - 1), ">=", numbers[-1])
    with f.when(place, "<", most):
        _write(f, outputs, place, [f.load(_FLOAT, pointer) for pointer in _fields(outputs, place - 1)])
    place.advance(-1)
    f.end_while()
    with f.when(place, "<", most):
        _write(f, outputs, place, numbers)
    count.set(f.minimum(count + 1, most))
