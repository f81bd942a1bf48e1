"""The layout pass: put each transpose off for as long as possible, so that pairs meet and cancel.

Conv -> Transpose -> Relu -> Pad -> Transpose -> Conv    becomes    Conv -> Relu -> Pad -> Conv

A transposed value is only noted, as a view of a tensor that exists. An operator with a rule here is applied to that
tensor instead, with its axes renumbered. A view is made real when anything else needs it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Operator, Role, Value
from edgewise.ops.common import resolve_axis
from edgewise.ops.semantics import needs_run
from edgewise.passes.editing import Editor, integers

Order = tuple[int, ...]
"""Of a value's axes in memory, outermost first."""


class _View(NamedTuple):
    base: Value
    order: Order
    made_by: Node | None = None


def cancel_transposes(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Transpose) for node in graph.nodes):
        return graph
    layout = _Layout(graph)
    for node in graph.nodes:
        layout.visit(node)
    layout.substitutes |= {value: layout.plain(value) for value in graph.outputs}
    return layout.finished()


class _Layout(Editor):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.views: dict[Value, _View] = {}
        self.arranged: dict[tuple[Value, Order, tuple[int, ...]], Value] = {}

    def visit(self, node: Node) -> None:
        is_concerned = isinstance(node.op, ops.Transpose) or any(value in self.views for value in node.operands)
        rule = _rule_for(node.op) if is_concerned else None
        if not (rule and _is_movable(node) and rule(self, node.op, node)):
            self.nodes.append(node.reading({value: self.plain(value) for value in node.operands}))

    def view(self, value: Value) -> _View:
        return self.views.get(value) or _View(value, tuple(range(value.rank)))

    def plain(self, value: Value) -> Value:
        view = self.views.get(value)
        return self.arrange(view.made_by, value, tuple(range(value.rank))) if view and view.made_by else value

    def arrange(self, node: Node, value: Value, order: Order) -> Value:
        """A tensor that holds the value with its axes in that order. Missing leading axes are added."""
        base, held, _ = self.view(value)
        missing = len(order) - value.rank
        shape = [((1,) * missing + value.shape)[axis] for axis in order]
        moves = tuple(held.index(axis - missing) for axis in order if axis >= missing)
        key = base, moves, tuple(shape)
        if key not in self.arranged:
            moved = [axis for axis in moves if base.shape[axis] != 1]
            tensor = base.type.reshaped(base.shape[axis] for axis in moves)
            if moved == sorted(moved):
                result = base
            elif base.data is not None:
                result = Value(tensor, base.name, np.ascontiguousarray(base.data.transpose(moves)))
            else:
                result = self.emit(node, ops.Transpose(), (base, integers(moves)), tensor, value.name)
            self.arranged[key] = self.reshape(node, result, shape, value.name)
        return self.arranged[key]

    def leading_order(self, values: Sequence[Value], rank: int) -> Order | None:
        """That of the largest of the values, unless it has fewer axes."""
        largest = max(values, key=lambda value: (not value.is_constant, value.type.size, value in self.views))
        return self.view(largest).order if largest.rank == rank and largest in self.views else None

    def apply(self, node: Node, op: Operator, inputs: Sequence[Value], order: Order) -> bool:
        """Emit the node's work, which gives its output in that order."""
        out = node.output
        result = self.emit(node, op, inputs, out.type.reshaped(out.shape[axis] for axis in order), out.name)
        self.views[out] = _View(result, order, node)
        return True


def _is_movable(node: Node) -> bool:
    values = (*(node.data_inputs if isinstance(node.op, ops.Linear) else node.operands), *node.outputs)
    if len(node.outputs) != 1 or None in node.inputs[: len(node.operands)] or needs_run(node):
        return False
    return not any(
        v.is_state
        or v.type.size == 0
        or (v.type.is_quantized and v.type.quantization and v.type.quantization.per_channel)
        for v in values
    )


def _numbers(value: Value) -> list[int]:
    return [int(number) for number in value.array.ravel()]


def _without(order: Order, dropped: Sequence[int]) -> Order:
    kept = sorted(set(order).difference(dropped))
    return tuple(kept.index(axis) for axis in order if axis in kept)


def _transpose(layout: _Layout, op: ops.Transpose, node: Node) -> bool:
    x, permutation = node.operands
    if x.type.is_quantized and x.type.quantization != node.output.type.quantization:
        return False
    sources = [resolve_axis(axis, x.rank) for axis in _numbers(permutation)]
    base, order, _ = layout.view(x)
    layout.views[node.output] = _View(base, tuple(sources.index(axis) for axis in order), node)
    return True


def _elementwise(layout: _Layout, op: Operator, node: Node) -> bool:
    if (order := layout.leading_order(node.operands, node.output.rank)) is None:
        return False
    inputs = [x if x.rank == 0 and x not in layout.views else layout.arrange(node, x, order) for x in node.operands]
    return layout.apply(node, op, inputs, order)


def _concat(layout: _Layout, op: ops.Concat, node: Node) -> bool:
    rank = node.output.rank
    if (order := layout.leading_order([x for x in node.operands if x in layout.views], rank)) is None:
        return False
    inputs = [layout.arrange(node, x, order) for x in node.operands]
    return layout.apply(node, replace(op, axis=order.index(resolve_axis(op.axis, rank))), inputs, order)


def _per_axis(layout: _Layout, op: Operator, node: Node) -> bool:
    x, *rows = node.operands_as(Role.DATA, Role.PER_AXIS)
    fill = map(layout.plain, node.operands_as(Role.FILL))
    if any(row.data is None or row.shape[:1] != (x.rank,) for row in rows):
        return False
    base, order, _ = layout.view(x)
    return layout.apply(node, op, [base, *(Value.constant(row.array[list(order)]) for row in rows), *fill], order)


def _strided_slice(layout: _Layout, op: ops.StridedSlice, node: Node) -> bool:
    x, *rows = node.operands
    if op.ellipsis_mask or op.new_axis_mask or any(row.data is None or row.shape != (x.rank,) for row in rows):
        return False
    base, order, _ = layout.view(x)

    def moved(mask: int) -> int:
        return sum((mask >> axis & 1) << place for place, axis in enumerate(order))

    dropped = [axis for axis in order if op.shrink_axis_mask >> axis & 1]
    op = replace(op, begin_mask=moved(op.begin_mask), end_mask=moved(op.end_mask))
    inputs = [base, *(Value.constant(row.array[list(order)]) for row in rows)]
    return layout.apply(
        node, replace(op, shrink_axis_mask=moved(op.shrink_axis_mask)), inputs, _without(order, dropped)
    )


def _along_axes(layout: _Layout, op: Operator, node: Node) -> bool:
    """The second input lists axes, which the result either keeps or drops."""
    x, listed = node.operands
    if listed.data is None:
        return False
    base, order, _ = layout.view(x)
    axes = [resolve_axis(axis, x.rank) for axis in _numbers(listed)]
    places = Value.constant(np.array(sorted(map(order.index, axes)), np.int32).reshape(listed.shape))
    return layout.apply(node, op, [base, places], order if node.output.rank == x.rank else _without(order, axes))


def _gather(layout: _Layout, op: ops.Gather, node: Node) -> bool:
    x, indices = node.operands
    if op.batch_dims or indices.rank > 1 or x not in layout.views:
        return False
    base, order, _ = layout.view(x)
    axis = resolve_axis(op.axis, x.rank)
    result_order = order if indices.rank else _without(order, [axis])
    return layout.apply(node, replace(op, axis=order.index(axis)), [base, layout.plain(indices)], result_order)


def _by_rows(layout: _Layout, op: Operator, node: Node) -> bool:
    """It treats each row along the last axis alike and apart, so the rows may come in any order."""
    x, *constants = node.operands
    is_pointwise = not isinstance(op, ops.Conv) or (op.stride == (1, 1) and constants[0].shape[1:3] == (1, 1))
    if not is_pointwise or x.shape[:-1] != node.output.shape[:-1] or any(each.data is None for each in constants):
        return False
    *rows, last = range(x.rank)
    held = [axis for axis in layout.view(x).order if x.shape[axis] != 1]
    order = (*(axis for axis in rows if axis not in held), *(axis for axis in held if axis != last), last)
    if last in held[:-1] or held == sorted(held) or (isinstance(op, ops.Conv) and x.shape[order[0]] > x.shape[0]):
        return False
    return layout.apply(node, op, [layout.arrange(node, x, order), *constants], order)


def _reshape(layout: _Layout, op: Operator, node: Node) -> bool:
    """Possible where the axes that are merged or split together are also neighbors in memory."""
    x, out = node.operands[0], node.output
    if x.shape == out.shape:
        base, order, _ = layout.view(x)
        return layout.apply(node, ops.Reshape(), [base, integers(base.shape)], order)
    held = [axis for axis in layout.view(x).order if x.shape[axis] != 1]
    groups = sorted(reshape_groups(x.shape, out.shape), key=lambda group: min(map(held.index, group[0])))
    sources = [axis for group, _ in groups for axis in group]
    places = [sorted(map(held.index, group)) for group, _ in groups]
    if any(group[-1] - group[0] >= len(group) for group in places) or sources == sorted(sources):
        return False
    base = layout.arrange(node, x, (*(axis for axis in range(x.rank) if axis not in held), *sources))
    targets = [axis for _, group in groups for axis in group]
    order = (*(axis for axis in range(out.rank) if axis not in targets), *targets)
    return layout.apply(node, ops.Reshape(), [base, integers([out.shape[axis] for axis in order])], order)


def reshape_groups(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements before and after a reshape, without those of size 1."""
    sources, targets = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    while sources:
        left, right = [sources.pop(0)], [targets.pop(0)]
        while excess := math.prod(before[axis] for axis in left) - math.prod(after[axis] for axis in right):
            group, rest = (right, targets) if excess > 0 else (left, sources)
            group.append(rest.pop(0))
        yield left, right


_RULES: dict[type[Operator], Callable[[_Layout, Any, Node], bool]] = {
    ops.Transpose: _transpose,
    ops.Concat: _concat,
    ops.StridedSlice: _strided_slice,
    ops.Gather: _gather,
    ops.Reshaping: _reshape,
    **dict.fromkeys((ops.Softmax, ops.LogSoftmax, ops.L2Normalize, ops.Dense, ops.Conv), _by_rows),
}


def _rule_for(op: Operator) -> Callable[[_Layout, Any, Node], bool] | None:
    if op.is_elementwise:
        return _elementwise
    own = next((_RULES[kind] for kind in type(op).__mro__ if kind in _RULES), None)
    return own or {Role.AXES: _along_axes, Role.PER_AXIS: _per_axis}.get(op.role(1))
