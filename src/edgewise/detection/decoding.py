"""From a detector's outputs to boxes. This is the specification of the C that `export` writes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgewise.formats.usage import Channels, Head, Level
from edgewise.graph import Array
from edgewise.ops.detection import overlap

Outputs = Mapping[str, Array]
"""Real numbers, by name."""


class Detections(NamedTuple):
    """The best first."""

    boxes: Array
    """Left, top, right and bottom, as shares of the picture's width and height."""
    scores: Array
    classes: Array


def gathered(outputs: Outputs, channels: Channels, count: int, width: int) -> Array:
    """[cells, count, width]."""
    rows = np.moveaxis(outputs[channels.output], channels.axis, -1)
    places = channels.first + channels.step * np.arange(count)[:, None] + np.arange(width)
    return rows.reshape(-1, rows.shape[-1])[:, places].astype(np.float64)


def candidates(head: Head, outputs: Outputs) -> tuple[list[Array], list[Array]]:
    """For each level, the corners [cells, count, 4] and the classes' scores [cells, count, classes]."""
    return [_corners(head, level, outputs) for level in head.levels], [
        _scores(head, each, outputs) for each in head.levels
    ]


def detected(head: Head, outputs: Outputs, least_score: float, most_overlap: float, most: int) -> Detections:
    """Each box takes its best class. Then, from the best, it is kept unless it overlaps a kept one of that class."""
    corners, scores = (np.concatenate([x.reshape(-1, x.shape[2]) for x in each]) for each in candidates(head, outputs))
    best, classes = scores.max(1), scores.argmax(1)
    waiting = np.argsort(-best, stable=True)[: np.count_nonzero(best >= least_score)]
    # A cell's box is only the cell, so its neighbors are grown until they overlap it.
    reach = (corners[:, 2:] - corners[:, :2]) / 4 * (head.coding == "cell")
    grown, kept = np.concatenate([corners[:, :2] - reach, corners[:, 2:] + reach], 1), list[int]()
    while len(waiting) and len(kept) < most:
        kept.append(waiting[0])
        with np.errstate(all="ignore"):
            is_near = overlap(grown[waiting[0]], grown[waiting[1:]]) > most_overlap * (head.coding != "cell")
        waiting = waiting[1:][~is_near | (classes[waiting[1:]] != classes[waiting[0]])]
    return Detections(corners[kept], best[kept], classes[kept])


def listed(outputs: Sequence[Array]) -> Detections:
    """From the four outputs of TFLite_Detection_PostProcess."""
    boxes, classes, scores = (each[0, : int(outputs[3].item())] for each in outputs[:3])
    return Detections(boxes[:, [1, 0, 3, 2]], scores, classes.astype(np.int64))


def _corners(head: Head, level: Level, outputs: Outputs) -> Array:
    rows, columns = np.divmod(np.arange(level.rows * level.columns), level.columns)
    cells, grid = np.stack([columns, rows], -1)[:, None], np.array([level.columns, level.rows])
    if head.coding == "cell":
        return np.concatenate([cells / grid, (cells + 1) / grid], -1)
    runs = np.stack([gathered(outputs, each, level.count, head.bins) for each in level.box], 2)
    numbers = (_softmax(runs) @ np.arange(head.bins) if head.bins > 1 else runs[..., 0]) * head.gains
    first, second = np.split(numbers[..., [1, 0, 3, 2]] if head.is_y_first else numbers, 2, -1)
    match head.coding:
        case "corners":
            return np.concatenate([first, second], -1)
        case "distances":
            return np.concatenate([(cells + 0.5 - first) / grid, (cells + 0.5 + second) / grid], -1)
        case "anchors":
            first, second = (cells + 2 * _sigmoid(first) - 0.5) / grid, (2 * _sigmoid(second)) ** 2 * level.sizes
        case "priors":
            centers, sizes = np.split(np.reshape(level.sizes, (-1, level.count, 4)), 2, -1)
            first, second = centers + first * sizes, np.exp(np.minimum(second, 30)) * sizes
    return np.concatenate([first - second / 2, first + second / 2], -1)


def _scores(head: Head, level: Level, outputs: Outputs) -> Array:
    known: dict[str, Callable[[Array], Array]] = {"sigmoid": _sigmoid, "softmax": _softmax}
    activate = known.get(head.activation, np.asarray)
    scores = activate(gathered(outputs, level.scores, level.count, head.classes + head.has_background))
    objectness = activate(gathered(outputs, level.objectness, level.count, 1)) if level.objectness else 1
    return np.asarray(scores[..., int(head.has_background) :] * objectness)


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))
