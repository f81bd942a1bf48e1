"""Recognizing a detector's head by what it computes, since every exporter spells it differently.

The operators after the last convolutions are run alone, on zeros and on noise. Zeros show the anchors. A family's own
formulas must then give the same boxes and scores on the noise.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgewise import ops
from edgewise.data.pictures import picture_shape, takes_pictures
from edgewise.detection.decoding import candidates, gathered
from edgewise.detection.layouts import MOST_BINS, layouts
from edgewise.errors import ModelError
from edgewise.formats.usage import Channels, Head, Level, usage_of
from edgewise.graph import Array, DType, Graph, Model, Node, Quantization, Value
from edgewise.ops.common import real_elements
from edgewise.passes.dequantize import dequantize
from edgewise.passes.inline import inline

_TOLERANCE = 0.02
"""Of the picture's size, and of a score. A quantized file has rounded its anchors."""
_MOST_LEVELS = 8
_SWAP = [1, 0, 3, 2]


@dataclass(frozen=True)
class Detector:
    head: Head
    """For the raw tensors."""
    raw: tuple[Value, ...]
    """At which the decoding can be cut off. None are left in a model that has no decoding."""
    decoded: Head | None
    """For the model's own outputs. None if they have been through non-maximum suppression."""
    operators: int
    """Of the decoding."""


def recognize(model: Model) -> Detector | None:
    if head := usage_of(model).head:
        return Detector(head, (), head, 0)
    graph, axis = model.graph, 3 if model.format == "tflite" else 1
    if len(graph.inputs) != 1 or not takes_pictures(graph.inputs[0].type) or (model.source and model.source.missing):
        return None
    with contextlib.suppress(ModelError):  # an operator that edgewise cannot run
        return _with_own_operator(graph) or _by_probing(graph, axis)
    return None


def _with_own_operator(graph: Graph) -> Detector | None:
    """TFLite's SSDs state everything in one operator."""
    node = next((node for node in graph.nodes if isinstance(node.op, ops.DetectionPostProcess)), None)
    if node is None or not isinstance(op := node.op, ops.DetectionPostProcess):
        return None
    producers = graph.producers()
    offsets, scores, anchors = (
        producers[x].operands[0] if x in producers and isinstance(producers[x].op, ops.Dequantize) else x
        for x in node.operands
    )
    box, sizes = tuple(Channels(offsets.name, 2, i) for i in range(4)), real_elements(anchors)[:, _SWAP]
    level = Level(len(sizes), 1, 1, box, Channels(scores.name, 2, 0), sizes=_rows(sizes))
    gains, has_background = tuple(1 / each for each in op.scales), scores.shape[2] > op.classes
    head = Head("SSD", "priors", "none", op.classes, (level,), has_background, is_y_first=True, gains=gains)
    return Detector(head, (offsets, scores), None, 1)


def _by_probing(graph: Graph, axis: int) -> Detector | None:
    suppression = next((node for node in graph.nodes if node.kind == "NonMaxSuppression"), None)
    ends = suppression.operands[:2] if suppression else graph.outputs
    if any(y.type.is_open or y.rank < 2 for y in ends) or sum(y.type.size for y in ends) < 50:
        return None
    if not any(sum(size > 1 for size in y.shape) == 2 for y in ends):
        return _heat_map(graph, axis)
    raw, tail = _decoding(graph, ends)
    if not 0 < len(raw) <= 2 * _MOST_LEVELS or any(x.rank != 4 or x.shape[0] != 1 for x in raw):
        return None
    probe = _Probe(raw, tail, axis, picture_shape(graph.inputs[0].type)[1::-1])
    for head, decoded in probe.hypotheses():
        if probe.confirms(head, decoded):
            return Detector(
                head,
                tuple(raw),
                None if suppression else decoded,
                sum(any(x.data is None for x in node.operands) for node in tail.nodes),
            )
    return None


def _heat_map(graph: Graph, axis: int) -> Detector | None:
    """FOMO gives each cell of a coarse grid its classes' probabilities, with the background first."""
    (y, *others), (height, width, *_) = graph.outputs, picture_shape(graph.inputs[0].type)
    if others or y.rank != 4 or y.type.size // max(y.shape[1::2]) * 16 > height * width:
        return None
    raw, tail = _decoding(graph, [y])
    work = [node.op for node in inline(tail).nodes if not node.op.keeps_values]
    if len(raw) != 1 or len(work) != 1 or not isinstance(work[0], ops.Softmax):
        return None
    channels, (rows, columns) = raw[0].shape[axis], _grid(raw[0], axis)
    axis = axis if y.shape == raw[0].shape else 4 - axis
    if y.shape[axis] != channels or channels < 2 or not 4 <= height // rows == width // columns <= 32 or rows < 2:
        return None
    head = Head("FOMO", "cell", "none", channels - 1, (Level(rows, columns, 1, (), Channels(y.name, axis, 0)),), True)
    return Detector(head, (), head, 0)


def _decoding(graph: Graph, ends: Sequence[Value]) -> tuple[list[Value], Graph]:
    """The results of the last layers, and the graph from those to the ends."""
    computed = {*graph.inputs}
    for node in graph.nodes:
        if node.op.reads_data and not computed.isdisjoint(node.operands):
            computed.update(node.outputs)
    producers = graph.producers()

    def is_raw(value: Value) -> bool:
        """A layer's bias and its quantizers may be operators of their own."""
        node = producers.get(value)
        while node and _finishes_layer(node):
            node = producers.get(next(x for x in node.operands if x in computed))
        return node is None or (ops.macs(node) > 0 and not _takes_mean_of_bins(node))

    needed, raw, nodes = {*ends}, [], []
    for node in reversed(graph.nodes):
        if wanted := [y for y in node.outputs if y in needed]:
            if wanted[0] in computed and is_raw(wanted[0]):
                raw += wanted
            else:
                nodes.append(node)
                needed.update(node.operands if node.op.reads_data else ())
    return raw[::-1], Graph(raw[::-1], [*ends], nodes[::-1])


def _finishes_layer(node: Node) -> bool:
    return node.op.is_format_change or node.kind in ("QuantizeLinear", "DequantizeLinear", "BatchNormalization")


def _takes_mean_of_bins(node: Node) -> bool:
    """YOLOv8 does that with a convolution to one channel."""
    weights = node.operands[1]
    return (
        weights.type.size == max(weights.shape, default=0) <= MOST_BINS
        and 4 in node.outputs[0].shape[1:]
        and 4 in node.operands[0].shape
    )


def _grid(value: Value, axis: int) -> tuple[int, int]:
    return (value.shape[1], value.shape[2]) if axis == 3 else (value.shape[2], value.shape[3])


def _rows(array: Array) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(float(f"{number:.6g}") for number in row) for row in array)


class _Probe:
    def __init__(self, raw: Sequence[Value], tail: Graph, axis: int, size: Sequence[int]) -> None:
        self.raw, self.axis, self.size, self.ends = raw, axis, np.array(size), tail.outputs
        inlined = inline(tail)
        # Without their ranges, which would clamp the probes as they never clamp real pictures.
        plain = Quantization.of(1)
        inlined = inlined.substituted(
            {y: Value(replace(y.type, quantization=plain), y.name) for y in inlined.producers() if y.type.is_quantized}
        )
        twins = {x: Value(replace(x.type, dtype=DType.FLOAT32, quantization=None)) for x in raw}
        self.tail = replace(dequantize(inlined, twins)[0], inputs=[*twins.values()])
        grids = sorted({_grid(x, axis) for x in raw}, reverse=True)
        self.levels = [(grid, [x for x in raw if _grid(x, axis) == grid]) for grid in grids]

    @functools.cached_property
    def noise(self) -> dict[str, Array]:
        rng = np.random.default_rng(0)
        return {x.name: rng.normal(size=x.shape).astype(np.float32) for x in self.raw}

    @functools.cached_property
    def on_noise(self) -> dict[str, Array]:
        return self.run([*self.noise.values()])

    @functools.cached_property
    def on_zeros(self) -> dict[str, Array]:
        return self.run([np.zeros(x.shape, np.float32) for x in self.raw])

    @functools.cached_property
    def on_ones(self) -> dict[str, Array]:
        return self.run([np.ones(x.shape, np.float32) for x in self.raw])

    def run(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return {y.name: array for y, array in zip(self.ends, ops.interpret(self.tail, arrays), strict=True)}

    def hypotheses(self) -> Iterator[tuple[Head, Head]]:
        """A head for the raw tensors, and one for the outputs."""
        for levels in (self.levels, self.levels[::-1]):
            for head in layouts(levels, self.axis):
                count = sum(each.rows * each.columns * each.count for each in head.levels)
                for decoded in self.readings(head, count):
                    yield self.with_anchors(head, decoded), decoded

    def readings(self, head: Head, count: int) -> Iterator[Head]:
        """The ways in which the outputs could hold those boxes and scores, decoded."""
        rows = []
        for y in self.ends:
            axes = [axis for axis, size in enumerate(y.shape) if y.type.size == size * count]
            rows += [Channels(y.name, axes[-1], at) for at in range(y.shape[axes[-1]])] if axes else []
        has_objectness = head.coding == "anchors"
        spare = len(rows) - 4 - has_objectness - head.classes
        if spare not in (0, head.has_background):
            return
        for box, scores in ((rows[:4], rows[4:]), (rows[-4:], rows[:-4])):
            objectness, scores = (scores[0], scores[1:]) if has_objectness else (None, scores)
            if len({each.output for each in scores}) != 1:
                continue
            level = Level(count, 1, 1, tuple(box), scores[0], objectness)
            numbers = np.concatenate([gathered(self.on_zeros, each, 1, 1)[:, 0] for each in box], 1)
            for is_y_first, coding in itertools.product((False, True), _DECODED):
                sides = np.tile(self.size[:: -1 if is_y_first else 1], 2) if numbers.max() > 4 else np.ones(4)
                gains = tuple((1 / sides).tolist())
                yield Head(head.family, coding, "none", head.classes, (level,), bool(spare), is_y_first, 1, gains)

    def with_anchors(self, head: Head, decoded: Head) -> Head:
        """Zeros decode to the anchors themselves. Ones show what an SSD multiplies its offsets by."""
        head = replace(head, is_y_first=decoded.is_y_first)
        if head.coding == "distances":
            return head
        at_zero, at_one = (_centered(candidates(decoded, each)[0][0][:, 0]) for each in (self.on_zeros, self.on_ones))
        parts = _by_level(head, at_zero)
        if head.coding == "anchors":
            sizes = [part[..., 2:].mean(0) for part in parts]
            return replace(
                head, levels=tuple(replace(each, sizes=_rows(s)) for each, s in zip(head.levels, sizes, strict=True))
            )
        with np.errstate(all="ignore"):
            moved = np.concatenate(
                [(at_one - at_zero)[:, :2] / at_zero[:, 2:], np.log(at_one[:, 2:] / at_zero[:, 2:])], 1
            )
        (gains,) = _rows(np.median(moved, 0)[None, _SWAP if head.is_y_first else slice(None)])
        levels = (
            replace(each, sizes=_rows(part.reshape(-1, 4))) for each, part in zip(head.levels, parts, strict=True)
        )
        return replace(head, levels=tuple(levels), gains=gains)

    def confirms(self, head: Head, decoded: Head) -> bool:
        with np.errstate(all="ignore"):
            ours, theirs = candidates(head, self.noise), candidates(decoded, self.on_noise)
            for levels, (whole,) in zip(ours, theirs, strict=True):
                pairs = zip(levels, _by_level(head, whole[:, 0]), strict=True)
                if not all(np.allclose(a, b, _TOLERANCE, _TOLERANCE) for a, b in pairs):
                    return False
        # An SSD's anchors fit either order of the coordinates, but only in one does x grow along a row.
        first = max(head.levels, key=lambda level: level.columns)
        return head.coding != "priors" or first.sizes[first.count][0] - first.sizes[0][0] > 0.5 / first.columns


_DECODED: tuple[Literal["centers", "corners"], ...] = ("centers", "corners")


def _centered(corners: Array) -> Array:
    return np.concatenate([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)


def _by_level(head: Head, rows: Array) -> list[Array]:
    """From a row for each box to [cells, count, columns] for each level. YOLOv5 lists one anchor's cells first."""
    sizes = [level.rows * level.columns * level.count for level in head.levels]
    parts = zip(head.levels, np.split(rows, np.cumsum(sizes)[:-1]), strict=True)
    if head.coding == "anchors":
        return [part.reshape(level.count, -1, rows.shape[1]).swapaxes(0, 1) for level, part in parts]
    return [part.reshape(-1, level.count, rows.shape[1]) for level, part in parts]
