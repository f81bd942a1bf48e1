"""Give a fully convolutional graph another input size, though its file fixed one.

Most operators take any size. Those that state their result's size in a constant, as a reshape or a resize does, get the
new one. Anything else that depended on the old size is refused, since it would compute something else in silence.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.errors import InputError, ModelError
from edgewise.graph import Array, Graph, Node, Operator, Shape, TensorType, Value
from edgewise.ops.semantics import foresee
from edgewise.passes.cancel_transposes import reshape_groups
from edgewise.passes.editing import integers
from edgewise.passes.prune import prune
from edgewise.units import format_shape


def resize_inputs(graph: Graph, shapes: Mapping[Value, Shape]) -> Graph:
    resizer = _Resizer()
    for value, shape in shapes.items():
        resizer.note(value, replace(value, type=replace(value.type, shape=shape)))
    nodes = []
    for node in graph.nodes:
        try:
            nodes.append(resizer.visit(node))
        except ModelError as error:
            sizes = " and ".join(map(format_shape, shapes.values()))
            remedy = "try a multiple of 32, cut it off with --outputs or --cut-head, or export the model at that size"
            raise InputError(f"{node} does not work for an input of {sizes}: {error}; {remedy}") from None
    return prune(graph.with_nodes(nodes).substituted(resizer.typed))


class _Resizer:
    def __init__(self) -> None:
        self.typed: dict[Value, Value] = {}
        """With their new types."""
        self.old: dict[Value, Value] = {}
        self.new: dict[Value, Value] = {}
        """With the elements of shape arithmetic too, at the old size and at the new one."""
        self.sizes: dict[tuple[int, ...], tuple[int, ...]] = {}
        """What the neighboring axes that have changed so far became."""

    def note(self, old: Value, new: Value) -> None:
        self.new[old] = new
        if old.shape != new.shape:
            self.typed[old] = replace(old, type=new.type)
            changed = [i for i, (a, b) in enumerate(zip(old.shape, new.shape, strict=True)) if a != b]
            first = min(changed[0], max(old.rank - 2, 0))
            for at in {first, max(changed[-1] - 1, 0)}:
                if at:
                    self.sizes[old.shape[at : at + 2]] = new.shape[at : at + 2]

    def visit(self, node: Node) -> Node:
        if node.is_open or not node.op.is_defined or node.subgraphs or not node.outputs:
            if any(value in self.typed for value in node.operands):
                raise ModelError("edgewise cannot work out its new shapes")
            return node
        self.old |= zip(node.outputs, _results(node.reading(self.old)), strict=True)
        pieces = _pieces(node.reading(self.old))
        node = self.restated(node, pieces)
        results = _results(node.reading(self.new))
        for old, new in zip(node.outputs, results, strict=True):
            if old.rank != new.rank:
                raise ModelError(f"it gives {new.type}, where it gave {old.type}")
            self.note(old, new)
        self.require_alike(node, pieces)
        return node

    def restated(self, node: Node, pieces: Sequence[Operator]) -> Node:
        """With the constants that state its result's size changed."""
        data = [x for x in node.operands if x.dtype.is_float or x.type.is_quantized or self.old.get(x, x).data is None]
        x = next((each for each in data if self.old.get(each, each).data is None), None)
        if x is None or len(node.outputs) != 1:
            return node
        before, after, out = x.shape, self.typed.get(x, x).shape, node.output.shape
        if isinstance(node.op, ops.Pool) and out[1:3] == (1, 1) and before != after:  # a global pool
            return replace(node, op=replace(node.op, size=(after[1], after[2]), padding="valid"), native=None)
        if all(isinstance(op, ops.Reshaping) for op in pieces):
            wanted = _reshaped(before, after, out, self.sizes) if pieces else out
        elif any(isinstance(op, ops.Resize | ops.TransposeConv | ops.BroadcastTo) for op in pieces):
            wanted = _scaled(before, after, out, self.sizes)
        elif isinstance(node.op, ops.Slice | ops.StridedSlice) and len(before) == len(out):
            return _with_bounds(node, before, after)
        else:
            return node
        with contextlib.suppress(ModelError):  # it works its size out by itself
            if wanted == _results(node.reading(self.new))[0].shape:
                return node
        for i, value in enumerate(node.inputs):
            if value and (sizes := _restated_sizes(self.old.get(value, value), out, wanted)) is not None:
                op = replace(node.op, shape=None) if isinstance(node.op, ops.Reshape) else node.op
                inputs = (*node.inputs[:i], Value.constant(sizes, f"{node.output.name}/sizes"), *node.inputs[i + 1 :])
                return replace(node, op=op, inputs=inputs)
        if isinstance(node.op, ops.Reshape):
            return replace(node, op=ops.Reshape(), inputs=(x, integers(wanted)))
        return node

    def require_alike(self, node: Node, pieces: Sequence[Operator]) -> None:
        """A dense layer must not take more rows, nor a slice keep its size, nor a global pool stop being one."""
        x, y = next((v for v in node.operands if v in self.typed), None), node.outputs[0]
        if x is None or not node.op.reads_data:
            return
        new_x, new_y = self.typed[x].shape, self.typed.get(y, y).shape
        if any(isinstance(op, ops.Dense) for op in pieces) and x.shape[-1] != new_x[-1]:
            raise ModelError(f"its weights are for {x.shape[-1]} inputs")
        if x.rank == y.rank and any(isinstance(op, ops.Pool | ops.Slice | ops.StridedSlice) for op in pieces):
            is_pool = any(isinstance(op, ops.Pool) for op in pieces)
            for was, now, gave, gives in zip(x.shape, new_x, y.shape, new_y, strict=True):
                if was != now and (
                    gave == 1 < gives if is_pool else gave == gives > 1 and not _is_step(was, now, gave)
                ):
                    raise ModelError("its window is for the old size" if is_pool else "its bounds are for the old size")


def _is_step(was: int, now: int, kept: int) -> bool:
    """A strided slice may keep as many of a few more."""
    return abs(was - now) < was // kept


def _results(node: Node) -> list[Value]:
    def settle(position: int, tensor: TensorType) -> Value:
        return Value(replace(node.outputs[position].type, shape=tensor.shape), node.outputs[position].name)

    return foresee(node, settle)


def _pieces(node: Node) -> list[Operator]:
    """The core operators that do its work."""
    if not isinstance(node.op, ops.Composite):
        return [node.op]
    return [each.op for each in node.op.expansion(*node.inputs).nodes]


def _restated_sizes(value: Value, old: Shape, new: Shape) -> Array | None:
    """If that constant holds the old shape, with 0 or -1 for some axes, or its height and width."""
    if value.data is None or not value.dtype.is_integer or value.rank != 1 or value.type.is_quantized:
        return None
    for start in range(len(old) - len(value.data) + 1):
        span = slice(start, start + len(value.data))
        is_alike = all(given in (size, 0, -1) for given, size in zip(value.data.tolist(), old[span], strict=True))
        if is_alike and (*old[: span.start], *new[span], *old[span.stop :]) == new:
            return np.array(new[span], value.data.dtype)
    return None


def _scaled(before: Shape, after: Shape, out: Shape, known: Mapping[Shape, Shape]) -> Shape:
    """An upsampled image gets the size of the earlier ones that it matched, or else grows with its input."""
    if len(before) != len(out):
        return out
    for at in range(1, len(out) - 1):
        if before[at] != out[at] and out[at : at + 2] in known:
            return *after[:at], *known[out[at : at + 2]], *after[at + 2 :]
    return tuple(size * new // old for size, old, new in zip(out, before, after, strict=True))


def _reshaped(before: Shape, after: Shape, out: Shape, known: Mapping[Shape, Shape]) -> Shape:
    result = [*out]
    for sources, targets in reshape_groups(before, out):
        was, now = (math.prod(shape[axis] for axis in sources) for shape in (before, after))
        if all(before[axis] == after[axis] for axis in sources):
            continue
        choices = [
            {axis: known[pair][0], axis + 1: known[pair][1]}
            for axis in targets
            if (pair := out[axis : axis + 2]) in known and len(pair) == 2
        ]
        choices += [{axis: out[axis] * now // was} for axis in sorted(targets, key=lambda axis: -out[axis])[:1]]
        fitting = (each for each in choices if math.prod(each.get(axis, out[axis]) for axis in targets) == now)
        if (chosen := next(fitting, None)) is None:
            raise ModelError(f"it reshapes to {format_shape(out)}, which has no counterpart")
        for axis, size in chosen.items():
            result[axis] = size
    return tuple(result)


def _with_bounds(node: Node, before: Shape, after: Shape) -> Node:
    """A slice keeps its margins."""
    x, begin, end, *steps = node.operands
    if end.data is None or end.shape != (len(before),) or before == after:
        return node
    grown = np.where(end.data > 0, end.data + np.subtract(after, before), end.data).astype(end.data.dtype)
    return replace(node, inputs=(x, begin, Value.constant(grown, f"{node.output.name}/bounds"), *steps))
