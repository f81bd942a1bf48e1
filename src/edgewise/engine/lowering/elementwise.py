"""Arithmetic, activations and changes of number format."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from edgewise import kernels, ops
from edgewise.engine.lowering.bytewise import byte_formula, is_bytewise
from edgewise.engine.lowering.groups import Tabulated
from edgewise.engine.lowering.launch import BYTES, Launch, Setting, element_of, lowers, number_format
from edgewise.graph import Array, DType, Node, Operator, Value
from edgewise.jit import Machine
from edgewise.kernels import formulas
from edgewise.ops.backward import Assign, Gate, StraightRound
from edgewise.ops.binary import Binary
from edgewise.ops.semantics import needs_run
from edgewise.ops.special import Erf

MAX_POWER = 4
_TO_FLOAT = {DType.UINT8: "from_unsigned", **dict.fromkeys((DType.INT8, DType.INT16, DType.INT32), "from_signed")}

_FLOAT_FORMULAS: dict[type[Operator], Callable[[Any], formulas.Formula]] = {
    Assign: lambda op: formulas.Real("identity"),
    Gate: lambda op: formulas.Gating(op.low, op.high),
    ops.Abs: lambda op: formulas.Real("absolute"),
    ops.Add: lambda op: formulas.Real("add", *op.activation.value),
    ops.BroadcastTo: lambda op: formulas.Real("identity"),
    ops.Mul: lambda op: formulas.Real("multiply", *op.activation.value),
    ops.Sub: lambda op: formulas.Real("subtract", *op.activation.value),
    ops.Div: lambda op: formulas.Real("divide", *op.activation.value),
    ops.Maximum: lambda op: formulas.Real("maximum"),
    ops.Minimum: lambda op: formulas.Real("minimum"),
    ops.Neg: lambda op: formulas.Real("negative"),
    ops.Prelu: lambda op: formulas.Real("prelu"),
    ops.Rsqrt: lambda op: formulas.Real("rsqrt"),
    ops.Sqrt: lambda op: formulas.Real("sqrt"),
    ops.Square: lambda op: formulas.Real("square"),
    ops.SquaredDifference: lambda op: formulas.Real("squared_difference"),
    ops.HardSwish: lambda op: formulas.Real("hard_swish"),
    ops.LeakyRelu: lambda op: formulas.Leaky(op.alpha),
    ops.Logistic: lambda op: formulas.Real("logistic"),
    ops.Relu: lambda op: formulas.Real("identity", 0),
    ops.Relu6: lambda op: formulas.Real("identity", 0, 6),
    ops.Tanh: lambda op: formulas.Real("tanh"),
    ops.Relu0To1: lambda op: formulas.Real("identity", 0, 1),
    ops.ReluN1To1: lambda op: formulas.Real("identity", -1, 1),
    ops.Exp: lambda op: formulas.Real("exp"),
    ops.Log: lambda op: formulas.Real("log"),
    ops.Elu: lambda op: formulas.Real("elu"),
    ops.Gelu: lambda op: formulas.Real("gelu_by_tanh" if op.approximate else "gelu"),
    Erf: lambda op: formulas.Real("erf"),
    ops.Floor: lambda op: formulas.Real("floor"),
    ops.Ceil: lambda op: formulas.Real("ceil"),
    **dict.fromkeys((ops.Round, StraightRound), lambda op: formulas.Real("round")),
    **dict.fromkeys(
        (ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual),
        lambda op: formulas.Real(op.function.__name__),
    ),
}


def formula_of(node: Node) -> formulas.Formula | None:
    """If the node is a float32 function of the elements at one position. Some take or give another type."""
    op = node.op
    if isinstance(op, ops.Cast):
        name = _TO_FLOAT.get(node.operands[0].dtype)
        return formulas.Real(name) if name and op.dtype is DType.FLOAT32 else None
    if isinstance(op, ops.Select):
        return formulas.Real("select") if node.output.dtype is DType.FLOAT32 and not op.by_rows else None
    if type(op) not in (*_FLOAT_FORMULAS, ops.Pow) or number_format(*read_by(node)) is not DType.FLOAT32:
        return None
    if isinstance(op, ops.Pow):
        exponents = node.operands[1].data
        if exponents is None or exponents.size != 1 or exponents.item() not in (0.5, *range(1, MAX_POWER + 1)):
            return None
        return formulas.Real("sqrt") if exponents.item() == 0.5 else formulas.Power(int(exponents.item()))
    return _FLOAT_FORMULAS[type(op)](op)


def _walk(node: Node) -> kernels.Walk:
    shape = node.output.shape
    return kernels.Walk.over(shape, *(kernels.strides_of(v.shape, shape) for v in (node.output, *node.operands)))


def _apply(formula: formulas.Formula, node: Node, setting: Setting) -> list[Launch]:
    kernel = kernels.Elementwise(setting.machine, _walk(node), formula, setting.threads)
    return [Launch(kernel, (node.output, *node.operands))]


def is_chainable(node: Node) -> bool:
    """Float nodes chain with each other, and so do bytewise ones."""
    has_formula = bool(node.operands) and (formula_of(node) is not None or is_bytewise(node))
    return has_formula and written_by(node).type.size > 0 and not needs_run(node)


def read_by(node: Node) -> list[Value]:
    if isinstance(node.op, Tabulated):
        return [node.op.source]
    if isinstance(node.op, Assign):
        return node.operands[1:]
    return node.operands[:1] if isinstance(node.op, ops.BroadcastTo | ops.Pow) else node.operands


def written_by(node: Node) -> Value:
    return node.operands[0] if isinstance(node.op, Assign) else node.output


class Chain(NamedTuple):
    formula: formulas.Chain
    stored: list[Value]
    inputs: list[Value]
    constants: list[Array]


def chain_of(nodes: Sequence[Node], outputs: Sequence[Value], machine: Machine, first: Sequence[Value] = ()) -> Chain:
    """For chainable nodes of one shape. It stores only `outputs` and what is assigned, and reads `first` first."""
    made = {node.output for node in nodes if node.outputs}
    inputs = list(dict.fromkeys([*first, *(value for node in nodes for value in read_by(node) if value not in made)]))
    numbers = {value: i for i, value in enumerate(inputs)}
    steps, constants = [], list[Array]()
    for node in nodes:
        if (formula := formula_of(node)) is None:
            formula, own = byte_formula(node, machine)
            constants.append(own)
        steps.append((formula, tuple(numbers[value] for value in read_by(node))))
        numbers[written_by(node)] = len(inputs) + len(steps) - 1
    stored = [*outputs, *(written_by(node) for node in nodes if not node.outputs)]
    elements = tuple(map(element_of, (*stored, *inputs)))
    return Chain(formulas.Chain(tuple(steps), tuple(numbers[v] for v in stored), elements), stored, inputs, constants)


def chained(nodes: Sequence[Node], outputs: Sequence[Value], setting: Setting) -> list[Launch]:
    """One pass over memory."""
    formula, stored, inputs, constants = chain_of(nodes, outputs, setting.machine)
    shape = stored[0].shape
    walk = kernels.Walk.over(shape, *(kernels.strides_of(value.shape, shape) for value in (*stored, *inputs)))
    kernel = kernels.Elementwise(setting.machine, walk, formula, setting.threads)
    return [Launch(kernel, (*stored, *inputs, *constants))]


@lowers(Assign, Binary, Tabulated, ops.Additive, ops.Mul, Gate, ops.BroadcastTo, ops.Select)
def formula(op: Operator, node: Node, setting: Setting) -> list[Launch] | None:
    return chained([node], node.outputs, setting) if is_chainable(node) else None


@lowers(ops.Pointwise)
def pointwise(op: ops.Pointwise, node: Node, setting: Setting) -> list[Launch] | None:
    x, out = node.operands[0].type, node.output.type
    if any(tensor.is_quantized and tensor.quantization and tensor.quantization.per_channel for tensor in (x, out)):
        return None
    if isinstance(op, ops.Quantize) and x.dtype is DType.FLOAT32 and out.dtype in BYTES and out.scale > 0:
        return _apply(formulas.Quantizing(out.scale, out.zero_point, out.dtype.limits, op.ties_to_even), node, setting)
    if isinstance(op, ops.Dequantize) and x.dtype in BYTES and x.quantization:
        return _apply(formulas.Dequantizing(x.scale, x.zero_point, x.dtype is DType.UINT8), node, setting)
    return formula(op, node, setting)
