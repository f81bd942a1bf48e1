"""The ONNX form of each core operator. A rule takes the emitter, the operator, the first output and the operands."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats.onnx.elements import CODES
from edgewise.formats.onnx.exporting.emitter import Emitter
from edgewise.formats.onnx.exporting.opaque import Opaque
from edgewise.formats.onnx.exporting.planar import Stated
from edgewise.graph import DType, Graph, Node, Operator, OutputScale, Role, Value
from edgewise.ops.activations import Clamp
from edgewise.ops.common import activation_of, integer, integers, resolve_axis

Rule = Callable[..., str | list[str]]
Function = TypeVar("Function", bound=Rule)
_RULES: dict[type[Operator], Rule] = {}

_SAME_NAME = (
    *(ops.Abs, ops.Add, ops.Ceil, ops.Cos, ops.Div, ops.Elu, ops.Equal, ops.Exp, ops.Floor, ops.Greater, ops.HardSwish),
    *(ops.Less, ops.Log, ops.LogSoftmax, ops.Mul, ops.Neg, ops.Pow, ops.Relu, ops.Round, ops.Sign, ops.Sin, ops.Sqrt),
    *(ops.Sub, ops.Tanh),
)
_KINDS: dict[type[Operator], str] = {kind: kind.__name__ for kind in _SAME_NAME} | {
    ops.AddN: "Sum",
    ops.GreaterEqual: "GreaterOrEqual",
    ops.LessEqual: "LessOrEqual",
    ops.LogicalAnd: "And",
    ops.LogicalNot: "Not",
    ops.LogicalOr: "Or",
    ops.Logistic: "Sigmoid",
    ops.Maximum: "Max",
    ops.Minimum: "Min",
    ops.Prelu: "PRelu",
}
_REDUCTIONS = {
    ops.Mean: "ReduceMean",
    ops.Product: "ReduceProd",
    ops.ReduceMax: "ReduceMax",
    ops.ReduceMin: "ReduceMin",
    ops.Sum: "ReduceSum",
}


def export(graph: Graph, properties: Mapping[str, str]) -> tuple[bytes, list[tuple[Node, str]]]:
    """The file for a `planar` graph; or no bytes, and the operators that ONNX cannot hold, each with the reason."""
    refused = refusals(graph, to := Emitter(graph))
    return b"" if refused else to.finish(properties), refused


def refusals(graph: Graph, to: Emitter | None = None) -> list[tuple[Node, str]]:
    to, refused = to or Emitter(graph), []
    for node in graph.nodes:
        try:
            write_node(to, node)
        except UnsupportedError as error:
            refused.append((node, str(error)))
            for value in node.outputs:
                to.define_stored(value, "")
    return refused


def write_node(to: Emitter, node: Node) -> None:
    op = node.op
    if not (function := next((_RULES[kind] for kind in type(op).__mro__ if kind in _RULES), None)):
        raise UnsupportedError("edgewise has no ONNX form for it" if op.is_defined else "edgewise does not know it")
    if node.is_open and not isinstance(op, Opaque):
        raise UnsupportedError("its shapes are known only at run time")
    to.scope = node.outputs[0].name.split(";")[0] or op.name
    if op.output_scale is OutputScale.SHARED and not isinstance(op, ops.Concat):
        node = node.reading({x: to.reinterpreted(x, node.outputs[0]) for x in node.operands_as(Role.DATA, Role.FILL)})
    results = function(to, op, node.outputs[0], *(node.inputs if isinstance(op, Stated | Opaque) else node.operands))
    low, high = activation_of(op).value
    for value, name in zip(node.outputs, [results] if isinstance(results, str) else results, strict=True):
        if isinstance(op, ops.Cast | ops.Reinterpret):
            to.define_stored(value, name)
        else:
            to.define(value, _clamped(to, name, low, high, _real_type(value)))


def rule(*kinds: type[Operator]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def _real_type(value: Value) -> np.dtype[Any]:
    return np.dtype(np.float32) if value.type.is_quantized else value.dtype.numpy


def _number(to: Emitter, number: float) -> str:
    return to.constant(number, np.float32)


def _clamped(to: Emitter, x: Value | str, low: float, high: float, dtype: np.dtype[Any]) -> str:
    if high != math.inf and to.opset < 11:
        return to.node("Clip", x, min=low, max=high)
    if high != math.inf:
        return to.node("Clip", x, to.constant(low, dtype), to.constant(high, dtype))
    return to.node("Relu", x) if low == 0 else to.real(x) if isinstance(x, Value) else x


def _positions(to: Emitter, indices: Value) -> str:
    return to.constant(indices.array) if indices.is_constant else to.node("Cast", indices, to=CODES[DType.INT64])


@rule(Stated)
def _stated(to: Emitter, op: Stated, y: Value, *inputs: Value | None) -> str:
    return to.node(op.kind, *inputs, **op.attributes)


@rule(Opaque)
def _opaque(to: Emitter, op: Opaque, y: Value, *inputs: Value | None) -> list[str]:
    return to.opaque(op, inputs)


@rule(*_KINDS)
def _plain(to: Emitter, op: Operator, y: Value, *operands: Value) -> str:
    return to.node(_KINDS[type(op)], *operands)


@rule(ops.Quantize, ops.Dequantize)
def _same_numbers(to: Emitter, op: Operator, y: Value, x: Value) -> str:
    return to.real(x)


@rule(ops.Reinterpret)
def _same_elements(to: Emitter, op: Operator, y: Value, x: Value) -> str:
    return to.stored(x)


@rule(ops.Cast)
def _cast(to: Emitter, op: ops.Cast, y: Value, x: Value) -> str:
    return to.node("Cast", to.stored(x), to=CODES[op.dtype])


@rule(ops.Relu6, Clamp)
def _clamp(to: Emitter, op: ops.Relu6 | Clamp, y: Value, x: Value) -> str:
    low, high = op.limits if isinstance(op, Clamp) else ops.Activation.RELU6.value
    return _clamped(to, x, low, high, _real_type(y))


@rule(ops.LeakyRelu)
def _leaky_relu(to: Emitter, op: ops.LeakyRelu, y: Value, x: Value) -> str:
    return to.node("LeakyRelu", x, alpha=float(op.alpha))


@rule(ops.Gelu)
def _gelu(to: Emitter, op: ops.Gelu, y: Value, x: Value) -> str:
    if op.approximate:
        cubic = to.node("Mul", to.node("Pow", x, _number(to, 3)), _number(to, 0.044715))
        step = to.node("Tanh", to.node("Mul", to.node("Add", x, cubic), _number(to, math.sqrt(2 / math.pi))))
    else:
        step = to.node("Erf", to.node("Div", x, _number(to, math.sqrt(2))))
    return to.node("Mul", to.node("Mul", x, to.node("Add", step, _number(to, 1))), _number(to, 0.5))


@rule(ops.Rsqrt)
def _rsqrt(to: Emitter, op: Operator, y: Value, x: Value) -> str:
    return to.node("Reciprocal", to.node("Sqrt", x))


@rule(ops.Square, ops.SquaredDifference)
def _square(to: Emitter, op: Operator, y: Value, *operands: Value) -> str:
    base = to.node("Sub", *operands) if len(operands) == 2 else operands[0]
    return to.node("Mul", base, base)


@rule(ops.NotEqual)
def _not_equal(to: Emitter, op: Operator, y: Value, a: Value, b: Value) -> str:
    return to.node("Not", to.node("Equal", a, b))


@rule(ops.FloorDiv, ops.FloorMod)
def _floor_division(to: Emitter, op: Operator, y: Value, a: Value, b: Value) -> str:
    if _real_type(y).kind != "f":
        rest = to.node("Mod", a, b)
        return rest if isinstance(op, ops.FloorMod) else to.node("Div", to.node("Sub", a, rest), b)
    whole = to.node("Floor", to.node("Div", a, b))
    return to.node("Sub", a, to.node("Mul", whole, b)) if isinstance(op, ops.FloorMod) else whole


@rule(ops.Select)
def _select(to: Emitter, op: ops.Select, y: Value, condition: Value, a: Value, b: Value) -> str:
    is_column = op.by_rows and condition.rank == 1
    return to.node("Where", to.reshape(condition, (-1, *[1] * (a.rank - 1))) if is_column else condition, a, b)


@rule(ops.Softmax)
def _softmax(to: Emitter, op: ops.Softmax, y: Value, x: Value) -> str:
    return to.node("Softmax", x if op.beta == 1 else to.node("Mul", x, _number(to, op.beta)))


@rule(ops.L2Normalize)
def _unit_length(to: Emitter, op: Operator, y: Value, x: Value) -> str:
    return to.node("Div", x, to.node("Max", to.node("ReduceL2", x, to.constant([-1])), _number(to, 1e-6)))


@rule(ops.MatMul)
def _matmul(to: Emitter, op: ops.MatMul, y: Value, a: Value, b: Value) -> str:
    def transposed(x: Value) -> str:
        return to.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])

    return to.node("MatMul", transposed(a) if op.transpose_a else a, transposed(b) if op.transpose_b else b)


@rule(*_REDUCTIONS)
def _reduce(to: Emitter, op: ops.Reduction, y: Value, x: Value, axes: Value) -> str:
    listed = op.resolve(x, axes)
    return to.node(_REDUCTIONS[type(op)], x, to.constant(listed), keepdims=int(op.keep_dims)) if listed else to.real(x)


@rule(ops.ReduceAny, ops.ReduceAll)
def _quantify(to: Emitter, op: ops.Reduction, y: Value, x: Value, axes: Value) -> str:
    kind, numbers = "ReduceMax" if isinstance(op, ops.ReduceAny) else "ReduceMin", CODES[DType.INT32]
    flags = {"keepdims": int(op.keep_dims), "noop_with_empty_axes": 1}
    extreme = to.node(kind, to.node("Cast", x, to=numbers), to.constant(op.resolve(x, axes)), **flags)
    return to.node("Cast", extreme, to=CODES[DType.BOOL])


@rule(ops.ArgMax, ops.ArgMin)
def _position(to: Emitter, op: Operator, y: Value, x: Value, axis: Value) -> str:
    found = to.node(op.name, x, axis=integer(axis), keepdims=0)
    return found if y.dtype is DType.INT64 else to.node("Cast", found, to=CODES[y.dtype])


@rule(ops.TopK)
def _greatest(to: Emitter, op: Operator, y: Value, x: Value, k: Value) -> list[str]:
    values, places = to.nodes("TopK", 2, x, to.constant([integer(k)]))
    return [values, to.node("Cast", places, to=CODES[DType.INT32])]


@rule(ops.CumSum)
def _running_sum(to: Emitter, op: ops.CumSum, y: Value, x: Value, axis: Value) -> str:
    return to.node("CumSum", x, to.constant(integer(axis)), exclusive=int(op.exclusive), reverse=int(op.reverse))


@rule(ops.Reshaping)
def _reshape(to: Emitter, op: Operator, y: Value, x: Value, *_: Value) -> str:
    return to.reshape(x, y.shape)


@rule(ops.Transpose)
def _transpose(to: Emitter, op: Operator, y: Value, x: Value, order: Value) -> str:
    return (
        to.node("Transpose", x, perm=[resolve_axis(axis, x.rank) for axis in integers(order)]) if x.rank else to.real(x)
    )


@rule(ops.View)
def _slice(to: Emitter, op: ops.View, y: Value, x: Value, *operands: Value) -> str:
    """The view of an axis's own positions shows where the slice starts and ends along it, and how it steps."""
    if not y.type.size:
        return to.constant(np.zeros(y.shape), _real_type(y))
    rows, shape = [], []
    for axis, positions in enumerate(np.indices(x.shape, sparse=True)):
        seen = op.view(np.broadcast_to(positions, x.shape), *operands)
        first, last = int(seen.flat[0]), int(seen.flat[-1])
        step = (
            sum(stride for stride, size in zip(seen.strides, seen.shape, strict=True) if size > 1) // seen.itemsize or 1
        )
        shape.append((last - first) // step + 1)
        if not (to.has_dynamic_batch and (first, shape[-1]) == (0, x.shape[axis])):
            rows.append((first, last + 1 if step > 0 else last - 1 - x.shape[axis], axis, step))
    columns = dict(zip(("starts", "ends", "axes", "steps"), zip(*rows, strict=True), strict=False))
    if to.opset < 10 and set(columns.get("steps", ())) == {1}:
        taken = to.node("Slice", x, starts=columns["starts"], ends=columns["ends"], axes=columns["axes"])
    else:
        taken = to.node("Slice", x, *map(to.constant, columns.values())) if rows else to.real(x)
    return taken if tuple(shape) == y.shape else to.reshape(taken, y.shape)


@rule(ops.Pad, ops.MirrorPad)
def _pad(to: Emitter, op: Operator, y: Value, x: Value, amounts: Value, fill: Value | None = None) -> str:
    pairs = ops.Pad().amounts(x, amounts)
    if not isinstance(op, ops.MirrorPad):
        return to.node("Pad", x, to.constant(np.transpose(pairs).ravel()), *([to.reshape(fill, ())] if fill else []))
    if not op.repeats_edge:
        return to.node("Pad", x, to.constant(np.transpose(pairs).ravel()), mode="reflect")
    padded = to.real(x)
    for axis, (size, pair) in enumerate(zip(x.shape, pairs, strict=True)):
        if any(pair):
            padded = to.node("Gather", padded, to.constant(np.pad(np.arange(size), pair, "symmetric")), axis=axis)
    return padded


@rule(ops.Concat)
def _concat(to: Emitter, op: ops.Concat, y: Value, *parts: Value) -> str:
    return to.node("Concat", *parts, axis=op.axis)


@rule(ops.Stack)
def _stack(to: Emitter, op: ops.Stack, y: Value, *parts: Value) -> str:
    return to.node("Concat", *(to.node("Unsqueeze", x, to.constant([op.axis])) for x in parts), axis=op.axis)


@rule(ops.Split)
def _split(to: Emitter, op: ops.Split, y: Value, axis: Value, x: Value) -> list[str]:
    return to.nodes("Split", op.count, x, axis=integer(axis), num_outputs=op.count)


@rule(ops.SplitBySizes)
def _split_by_sizes(to: Emitter, op: ops.SplitBySizes, y: Value, x: Value, sizes: Value, axis: Value) -> list[str]:
    lengths = [part.shape[integer(axis)] for part in op.infer(x, sizes, axis)]
    return to.nodes("Split", len(lengths), x, to.constant(lengths), axis=integer(axis))


@rule(ops.Unstack)
def _unstack(to: Emitter, op: ops.Unstack, y: Value, x: Value) -> list[str]:
    return [to.node("Gather", x, to.constant(i), axis=op.axis) for i in range(x.shape[op.axis])]


@rule(ops.Tile)
def _tile(to: Emitter, op: Operator, y: Value, x: Value, repeats: Value) -> str:
    return to.node("Tile", x, to.constant(repeats.array))


@rule(ops.BroadcastTo)
def _broadcast(to: Emitter, op: Operator, y: Value, x: Value, _: Value) -> str:
    return to.node("Expand", x, to.constant(y.shape))


@rule(ops.Fill)
def _fill(to: Emitter, op: Operator, y: Value, _: Value, x: Value) -> str:
    return to.node("Expand", x, to.constant(y.shape))


@rule(ops.Gather)
def _gather(to: Emitter, op: ops.Gather, y: Value, x: Value, indices: Value) -> str:
    if op.batch_dims:
        raise UnsupportedError("ONNX's Gather has no batch_dims")
    return to.node("Gather", x, _positions(to, indices), axis=op.axis)


@rule(ops.EmbeddingLookup)
def _look_up(to: Emitter, op: Operator, y: Value, indices: Value, table: Value) -> str:
    places, qparams = _positions(to, indices), table.type.quantization
    if not y.dtype.is_float or qparams is None or table.dtype is not DType.INT8 or any(qparams.zero_points):
        return to.node("Gather", table, places)
    # Only the rows that are looked up are dequantized.
    scales = np.broadcast_to(qparams.scales, len(table.array)).reshape(-1, *[1] * (table.rank - 1))
    steps = to.node("Cast", to.node("Gather", to.stored(table), places), to=CODES[DType.FLOAT32])
    return to.node("Mul", steps, to.node("Gather", to.constant(scales, np.float32), places))


@rule(ops.GatherNd)
def _gather_blocks(to: Emitter, op: Operator, y: Value, x: Value, indices: Value) -> str:
    return to.node("GatherND", x, _positions(to, indices))


@rule(ops.SpaceToBatch, ops.BatchToSpace)
def _phases(to: Emitter, op: Operator, y: Value, x: Value, block: Value, margins: Value) -> str:
    """Between [N, H, block, W, block, ...] and [block, block, N, H, W, ...]. A negative padding crops."""
    steps, (space, batch) = integers(block), (x, y) if isinstance(op, ops.SpaceToBatch) else (y, x)
    count, rest = len(steps), list(x.shape[len(steps) + 1 :])
    amounts = np.pad(np.reshape(integers(margins), (-1, 2)), ((1, len(rest)), (0, 0))).T.ravel()
    interleaved = [
        space.shape[0],
        *(size for pair in zip(batch.shape[1:], steps, strict=False) for size in pair),
        *rest,
    ]
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(interleaved))]
    if isinstance(op, ops.SpaceToBatch):
        padded = to.reshape(to.node("Pad", x, to.constant(amounts)), interleaved)
        return to.reshape(to.node("Transpose", padded, perm=order), y.shape)
    moved = to.node("Transpose", to.reshape(x, [interleaved[axis] for axis in order]), perm=np.argsort(order).tolist())
    whole = [y.shape[0], *(size * step for size, step in zip(x.shape[1:], steps, strict=False)), *rest]
    return to.node("Pad", to.reshape(moved, whole), to.constant(-amounts))
