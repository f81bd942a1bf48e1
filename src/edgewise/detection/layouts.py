"""The ways in which the channels of a detector's last convolutions could hold boxes and scores."""

from collections.abc import Iterator, Sequence

from edgewise.formats.usage import Channels, Head, Level
from edgewise.graph import Value

MOST_BINS = 32
Grid = tuple[int, int]


def layouts(levels: Sequence[tuple[Grid, Sequence[Value]]], axis: int) -> Iterator[Head]:
    """Each level has one tensor for both, or one for each."""
    grids, counts = [grid for grid, _ in levels], {len(tensors) for _, tensors in levels}
    firsts, lasts = ([tensors[i] for _, tensors in levels] for i in (0, -1))
    if counts == {1}:
        yield from _joined(grids, firsts, axis)
    elif counts == {2}:
        yield from _apart(grids, firsts, lasts, axis)
        yield from _apart(grids, lasts, firsts, axis)


def _joined(grids: Sequence[Grid], tensors: Sequence[Value], axis: int) -> Iterator[Head]:
    widths, pairs = [x.shape[axis] for x in tensors], [*zip(grids, tensors, strict=True)]
    for bins in range(1, min(MOST_BINS + 1, (widths[0] + 3) // 4)) if len(set(widths)) == 1 else ():
        levels = (Level(*grid, 1, _box(x, axis, bins, 0), Channels(x.name, axis, 4 * bins)) for grid, x in pairs)
        yield Head("YOLOv8", "distances", "sigmoid", widths[0] - 4 * bins, tuple(levels), bins=bins)
    for step in (step for step in range(6, min(widths) + 1) if not any(width % step for width in widths)):
        levels = (
            Level(
                *grid,
                x.shape[axis] // step,
                _box(x, axis, 1, step),
                Channels(x.name, axis, 5, step),
                Channels(x.name, axis, 4, step),
            )
            for grid, x in pairs
        )
        yield Head("YOLOv5", "anchors", "sigmoid", step - 5, tuple(levels))


def _apart(grids: Sequence[Grid], boxes: Sequence[Value], scores: Sequence[Value], axis: int) -> Iterator[Head]:
    if any(x.shape[axis] % 4 for x in boxes):
        return
    triples, quarter, width = (
        [*zip(grids, boxes, scores, strict=True)],
        boxes[0].shape[axis] // 4,
        scores[0].shape[axis],
    )
    if len({(x.shape[axis], y.shape[axis]) for _, x, y in triples}) == 1:
        levels = tuple(Level(*grid, 1, _box(x, axis, quarter, 0), Channels(y.name, axis, 0)) for grid, x, y in triples)
        yield Head("YOLOv8", "distances", "sigmoid", width, levels, bins=quarter)
    if (step := width // quarter) and all(4 * y.shape[axis] == step * x.shape[axis] for _, x, y in triples):
        levels = tuple(
            Level(*grid, x.shape[axis] // 4, _box(x, axis, 1, 4), Channels(y.name, axis, 0, step))
            for grid, x, y in triples
        )
        yield Head("SSD", "priors", "softmax", step - 1, levels, has_background=True)
        yield Head("SSD", "priors", "sigmoid", step, levels)


def _box(x: Value, axis: int, bins: int, step: int) -> tuple[Channels, ...]:
    return tuple(Channels(x.name, axis, i * bins, step) for i in range(4))
