"""Restate operators on more than four axes, which accelerators and several TFLite Micro kernels do not take.

[1, H, W, 2, C] -> Transpose(0, 1, 2, 4, 3)    becomes    [H * W, 2, C] -> Transpose(0, 2, 1)

Neighboring axes that an operator treats alike are merged. What still has too many is done in steps. No value changes.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Role, Shape, Value
from edgewise.ops.common import integers, resolve_axis
from edgewise.passes.editing import rebuilt, reshaped

MAX_AXES = 4


def fewer_axes(graph: Graph) -> Graph:
    return rebuilt(graph, with_fewer_axes) if any(map(_has_many, graph.nodes)) else graph


def with_fewer_axes(net: ops.Builder, node: Node) -> Value | None:
    """The node's result, or None if it has few enough axes, or no such form."""
    if not _has_many(node) or len(node.outputs) != 1 or node.is_open or node.has_effects or None in node.inputs:
        return None
    has_scales = any(x.type.quantization and x.type.quantization.per_channel for x in (*node.data_inputs, node.output))
    is_known = all(x.data is not None for x in node.operands_as(Role.AXES, Role.PER_AXIS))
    if has_scales or not is_known or not all(x.type.size for x in (*node.operands, node.output)):
        return None
    form = (
        _elementwise if node.op.is_elementwise else next((f for kind, f in _FORMS if isinstance(node.op, kind)), None)
    )
    result = form and form(net, node)
    return result and reshaped(net, result, node.output.shape)


def _has_many(node: Node) -> bool:
    return any(value.rank > MAX_AXES for value in (*node.operands, *node.outputs))


def _like(net: ops.Builder, node: Node, *inputs: Any, **changes: Any) -> Value:
    op: Any = node.op
    return net.apply(replace(op, **changes), *inputs, quantization=node.output.type.quantization)


def _runs(shape: Shape, kinds: Sequence[Hashable]) -> list[list[int]]:
    """The axes that are not 1. From the front, neighbors of one kind merge until three are left, as in an image."""
    runs = [[axis] for axis, size in enumerate(shape) if size > 1] or [[0]]
    while len(runs) > 3:
        alike = (i for i in range(1, len(runs)) if kinds[runs[i - 1][0]] == kinds[runs[i][0]])
        if (i := next(alike, None)) is None:
            break
        runs[i - 1] += runs.pop(i)
    return runs


def _merged(shape: Shape, runs: Sequence[Sequence[int]]) -> list[int]:
    return [math.prod(shape[axis] for axis in run) for run in runs]


def _around(shape: Sequence[int], axis: int) -> tuple[list[int], int]:
    """At most three merged axes, of which that axis is one; and its place among them."""
    runs = _runs((*shape[:axis], 2, *shape[axis + 1 :]), [np.sign(each - axis) for each in range(len(shape))])
    return _merged(tuple(shape), runs), runs.index([axis])


def _aligned(node: Node) -> list[Shape]:
    return [(1,) * (node.output.rank - x.rank) + x.shape for x in node.operands]


def _elementwise(net: ops.Builder, node: Node) -> Value | None:
    """Axes merge if the same operands are broadcast along them."""
    shapes, out = _aligned(node), node.output
    kinds = [tuple(size > 1 for size in sizes) for sizes in zip(*shapes, strict=True)]
    if len(runs := _runs(out.shape, kinds)) > MAX_AXES:
        return None
    return _like(net, node, *(reshaped(net, x, _merged(s, runs)) for x, s in zip(node.operands, shapes, strict=True)))


def _transpose(net: ops.Builder, node: Node) -> Value:
    """Each step swaps two neighboring runs of axes, which is a transpose of four merged ones."""
    x, shape = node.operands[0], node.operands[0].shape
    wanted = [axis % x.rank for axis in integers(node.operands[1]) if shape[axis] > 1]
    order = sorted(wanted)
    while order != wanted:
        start = next(i for i, axis in enumerate(order) if axis != wanted[i])
        middle = order.index(wanted[start])
        pairs = zip(order[middle:], wanted[start:], strict=False)
        stop = middle + len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        runs = order[:start], order[start:middle], order[middle:stop], order[stop:]
        sizes = _merged(shape, runs)
        # With nothing inside the two runs, the first axis can stay 1, as accelerators want a batch to be.
        sizes, swap = ([1, *sizes[:3]], [0, 1, 3, 2]) if sizes[3] == 1 else (sizes, [0, 2, 1, 3])
        x, order = net.apply(ops.Transpose(), reshaped(net, x, sizes), swap), [*runs[0], *runs[2], *runs[1], *runs[3]]
    return x


def _pad(net: ops.Builder, node: Node) -> Value:
    x, amounts, *fill = node.operands
    shape = list(x.shape)
    for axis, pair in enumerate(ops.Pad().amounts(x, amounts)):
        if any(pair):
            sizes, at = _around(shape, axis)
            x = _like(
                net, node, reshaped(net, x, sizes), [pair if i == at else (0, 0) for i in range(len(sizes))], *fill
            )
            shape[axis] += sum(pair)
    return x


def _slice(net: ops.Builder, node: Node) -> Value:
    op: Any = node.op
    x, *bounds = node.operands
    given, shape = x.shape, list(x.shape)
    for axis, positions in enumerate(np.indices(given, sparse=True)):
        seen = op.view(np.broadcast_to(positions, given), *bounds)
        first, last, count = int(seen.flat[0]), int(seen.flat[-1]), len(np.unique(seen))
        if (first, count) != (0, given[axis]):
            sizes, at = _around(shape, axis)
            is_cut = np.arange(len(sizes)) == at
            x, step, shape[axis] = reshaped(net, x, sizes), (last - first) // max(count - 1, 1) or 1, count
            if step == 1:
                x = net.apply(ops.Slice(), x, (is_cut * first).tolist(), np.where(is_cut, count, sizes).tolist())
            else:
                stop = last + int(np.sign(step))
                rows = is_cut * first, np.where(is_cut, stop, sizes), np.where(is_cut, step, 1)
                x = net.apply(ops.StridedSlice(end_mask=(stop < 0) << at), x, *(row.tolist() for row in rows))
    return x


def _join(net: ops.Builder, node: Node) -> Value:
    op: Any = node.op
    sizes, at = _around(node.output.shape, resolve_axis(op.axis, node.output.rank))
    lengths = (x.type.size * sizes[at] // node.output.type.size for x in node.operands)
    parts = (reshaped(net, x, [*sizes[:at], n, *sizes[at + 1 :]]) for x, n in zip(node.operands, lengths, strict=True))
    return net.apply(ops.Concat(axis=at), *parts, quantization=node.output.type.quantization)


def _reduce(net: ops.Builder, node: Node) -> Value | None:
    op: Any = node.op
    x, axes = node.operands
    reduced = op.resolve(x, axes)
    runs = _runs(x.shape, [axis in reduced for axis in range(x.rank)])
    if len(runs) >= MAX_AXES:
        return None
    places = [1 + i for i, run in enumerate(runs) if run[0] in reduced]
    return _like(net, node, reshaped(net, x, [1, *_merged(x.shape, runs)]), places or [0], keep_dims=True)


def _by_rows(net: ops.Builder, node: Node) -> Value | None:
    x, *others = node.operands
    if isinstance(node.op, ops.Dense) and not node.op.keep_dims:
        return None
    return _like(net, node, reshaped(net, x, _around(x.shape, x.rank - 1)[0]), *others)


def _matmul(net: ops.Builder, node: Node) -> Value | None:
    shapes = _aligned(node)
    kinds = [tuple(size > 1 for size in sizes) for sizes in zip(*shapes, strict=True)]
    long = [axis for axis, size in enumerate(node.output.shape[:-2]) if size > 1]
    if len(runs := [list(run) for _, run in itertools.groupby(long, kinds.__getitem__)]) > MAX_AXES - 2:
        return None
    pairs = zip(node.operands, shapes, strict=True)
    return _like(net, node, *(reshaped(net, x, [*_merged(shape, runs), *shape[-2:]]) for x, shape in pairs))


_FORMS = (
    (ops.Transpose, _transpose),
    (ops.Pad | ops.MirrorPad, _pad),
    (ops.Slice | ops.StridedSlice, _slice),
    (ops.Concat | ops.Stack, _join),
    (ops.Reduction, _reduce),
    (ops.Softmax | ops.LogSoftmax | ops.L2Normalize | ops.Dense, _by_rows),
    (ops.MatMul, _matmul),
)
