"""Find the activations that an exporter decomposed into arithmetic.

x * Relu6(x + 3) / 6            becomes    HardSwish(x)
-Maximum(-Relu(x), -6)          becomes    Relu6(x)
x * (1 + Erf(x / 1.414)) / 2    becomes    Gelu(x)

There are too many forms to list. So each run of arithmetic on one tensor is evaluated as a curve, over
float32's range, and the curve is looked up.
"""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import Array, DType, Graph, Node, TensorType, Value
from edgewise.ops.activations import Nonlinearity
from edgewise.ops.common import activation_of
from edgewise.passes.prune import prune

_PIECEWISE = (
    *(ops.Arithmetic, ops.Div, ops.Neg, ops.Maximum, ops.Minimum, ops.Relu, ops.Relu6, ops.Relu0To1, ops.LeakyRelu),
    *(ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual, ops.Select, ops.Erf),
)
_SMOOTH = (ops.Tanh, ops.Pow, ops.Square)
_KNOWN = (ops.Relu(), ops.Relu6(), ops.HardSwish(), ops.Gelu(), ops.Gelu(approximate=True))
_MAX_STEPS = 10
_FAR = np.geomspace(1e-30, 1e30, 121)
_PROBES = np.concatenate([np.linspace(-8, 8, 1025), _FAR, -_FAR])
_TELLING = 960
"""The probe at 7, where each of the known curves is nearly straight."""
SINGLE_ROUNDING, HALF_ROUNDING = 2e-6, 1e-3
"""What a curve loses where constants such as 1 / 6 were stored in float32, and in float16."""

_Curves = dict[Value, Array]
"""A value as a function of each tensor that it alone depends on, from the earliest to itself."""


def recognize_activations(graph: Graph, tolerance: float = SINGLE_ROUNDING, *, follows_tanh: bool = False) -> Graph:
    """With `follows_tanh`, the approximation of GELU by tanh is found too, though every runtime can compute that."""
    kinds = _PIECEWISE + _SMOOTH * follows_tanh
    producers, curves, nodes = graph.producers(), dict[Value, _Curves](), []
    for node in graph.nodes:
        if isinstance(node.op, kinds) and _is_curve(node):
            varying = [value for value in node.operands if value.data is None]
            for value in varying:
                curves.setdefault(value, {value: _domain(producers.get(value))})
            roots = [root for root in curves[varying[0]] if all(root in curves[value] for value in varying)]
            own = {root: _follow(node, {v: curves[v][root] for v in varying}) for root in roots[-_MAX_STEPS:]}
            curves[node.output] = own | {node.output: _domain(node)}
            matches = (
                replace(node, op=op, inputs=(root,), native=None)
                for root, curve in own.items()
                for op in _KNOWN
                if set(varying) != {root} and root.dtype is node.output.dtype is DType.FLOAT32
                if _is(op, curves[root][root], curve, tolerance)
            )
            node = next(matches, node)
        nodes.append(node)
    return graph if nodes == graph.nodes else prune(graph.with_nodes(nodes))


def _is_curve(node: Node) -> bool:
    if node.is_open or all(value.is_constant for value in node.operands):
        return False
    return all(
        value.dtype in (DType.FLOAT32, DType.BOOL)
        and not value.is_state
        and (value.shape == node.output.shape if value.data is None else value.type.size == 1)
        for value in node.operands
    )


def _domain(producer: Node | None) -> Array:
    return np.asarray(np.clip(_PROBES, *activation_of(producer.op).value)) if producer else _PROBES


def _follow(node: Node, given: dict[Value, Array]) -> Array:
    operands = (given[v] if v in given else v.array.astype(np.float64).reshape(1) for v in node.operands)
    out = TensorType(DType.BOOL if node.output.dtype is DType.BOOL else DType.FLOAT64, _PROBES.shape)
    with np.errstate(all="ignore"):
        return np.asarray(node.op.reference(out, *map(Value.constant, operands)))


def _is(op: Nonlinearity, x: Array, curve: Array, tolerance: float) -> bool:
    if not abs(curve[_TELLING] - min(x[_TELLING], 6 if op == ops.Relu6() else 7)) < 1:  # most fail here, cheaply
        return False
    wanted = op.real(x)
    return bool(np.all(np.abs(curve - wanted) <= tolerance * np.maximum(np.abs(wanted), np.minimum(np.abs(x), 4))))
