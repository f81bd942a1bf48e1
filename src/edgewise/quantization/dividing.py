"""Divide an output that joins parts of very different sizes, such as boxes in pixels and scores, into several.

y = Concat(boxes, scores)    becomes    y_0 = boxes, y_1 = scores
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.formats.usage import Divided
from edgewise.graph import Array, DType, Graph, Node, Value
from edgewise.passes.editing import integers
from edgewise.passes.hoist_slices import along, hoist_slices
from edgewise.passes.normalize import tidy
from edgewise.passes.relayout import with_output_names
from edgewise.quantization.parts import joined_parts

_FAR_APART = 3
"""The ratio of two parts' greatest values, from which each gets an output of its own."""
_MAX_PIECES = 8


def divided(graph: Graph, names: Collection[str], seen: Sequence[Sequence[Array]]) -> tuple[Graph, list[Divided]]:
    """Of the outputs with those names, given the outputs for some samples."""
    nodes, outputs, records = [*graph.nodes], list[Value](), list[Divided]()
    taken, producers = {value.name for value in (*graph.inputs, *graph.outputs)}, graph.producers()
    for y, parts, arrays in zip(
        graph.outputs, joined_parts(graph, graph.outputs), zip(*seen, strict=True), strict=True
    ):
        if parts is None or y.name not in names or y.dtype is not DType.FLOAT32:
            outputs.append(y)
            continue
        axis, spans = _cuts(parts, np.abs(arrays).max(0))
        if not 1 < len(spans) <= _MAX_PIECES:
            outputs.append(y)
            continue
        free = (name for i in itertools.count() if (name := f"{y.name}_{i}") not in taken)
        blocks = [along(y.shape, axis, span) for span in spans]
        pieces = [Value(y.type.reshaped(map(len, block)), next(free)) for block in blocks]
        for piece, block in zip(pieces, blocks, strict=True):
            bounds = integers([each.start for each in block]), integers(piece.shape)
            nodes.append(Node(ops.Slice(), (y, *bounds), (piece,), origin=producers[y].origin))
        outputs += pieces
        records.append(Divided(y.name, axis, {piece.name: tuple(range(y.rank)) for piece in pieces}))
    hoisted = tidy(hoist_slices(replace(graph, nodes=nodes, outputs=outputs)))
    return with_output_names(hoisted, [value.name for value in outputs]), records


def _cuts(parts: Array, sizes: Array) -> tuple[int, list[range]]:
    """The axis along which the parts differ most, and the runs of parts along it that are alike."""
    found = []
    for axis in range(parts.ndim):
        rows, reach = (np.moveaxis(each, axis, 0).reshape(parts.shape[axis], -1) for each in (parts, sizes))
        starts = [0, *(1 + np.flatnonzero((rows[1:] != rows[:-1]).any(1))).tolist()]
        greatest = np.maximum(np.maximum.reduceat(reach.max(1), starts), 1e-30).astype(np.float64)
        kept, low, high = [0], greatest[0], greatest[0]
        for start, size in zip(starts, greatest, strict=True):
            low, high = min(low, size), max(high, size)
            if high > _FAR_APART * low:
                kept, low, high = [*kept, start], size, size
        spans = [*itertools.starmap(range, itertools.pairwise([*kept, len(rows)]))]
        found.append((greatest.max() / greatest.min(), axis, spans))
    return max(found, key=lambda each: each[0])[1:]


def rejoined(graph: Graph, records: Sequence[Divided]) -> Graph:
    """With the outputs of its source, in float. The pieces must have their scales, as in a simplified graph."""
    if not records:
        return graph
    net, outputs = ops.Builder(), list(graph.outputs)
    for record in records:
        pieces, parts = [next(y for y in outputs if y.name == name) for name in record.pieces], []
        for piece, order in zip(pieces, record.pieces.values(), strict=True):
            real = net.apply(ops.Dequantize(), piece) if piece.type.is_quantized else piece
            parts.append(net.apply(ops.Transpose(), real, np.argsort(order).tolist()))
        whole = net.apply(ops.Concat(axis=record.axis), *parts, name=record.name)
        outputs = [whole if y is pieces[0] else y for y in outputs if y not in pieces[1:]]
    return replace(graph, outputs=outputs, nodes=[*graph.nodes, *net.nodes])
