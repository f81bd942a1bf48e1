"""Find the inverse square root in each spelling of a normalization. It has integer kernels, where a division has none.

x / Sqrt(v),  x * (1 / Sqrt(v)),  x * v ** -0.5    become    x * Rsqrt(v)
x / Maximum(Sqrt(v), e)                            becomes   x * Rsqrt(Maximum(v, e * e))
"""

import functools
from collections.abc import Mapping

import numpy as np

from edgewise import ops
from edgewise.graph import DType, Graph, Node, Value
from edgewise.passes.editing import rebuilt, reshaped

_SMALL = 1e-3
_TINY = float(np.finfo(np.float32).tiny)


def recognize_roots(graph: Graph, *, moves_epsilon: bool = False) -> Graph:
    """With `moves_epsilon`, Sqrt(v) + e is taken for Sqrt(v + e * e), which differs from it by less than e."""
    for _ in range(2):  # a power that becomes a root may be a divisor
        if any(isinstance(node.op, ops.Div | ops.Pow) for node in graph.nodes):
            graph = rebuilt(graph, functools.partial(_restated, graph.producers(), moves_epsilon))
    return graph


def _restated(producers: Mapping[Value, Node], moves_epsilon: bool, net: ops.Builder, node: Node) -> Value | None:
    if not isinstance(node.op, ops.Div | ops.Pow) or node.is_open or node.output.dtype is not DType.FLOAT32:
        return None
    x, other = node.operands
    if isinstance(node.op, ops.Pow):
        if (power := _number(other)) not in (0.5, -0.5, -1) or x.shape != node.output.shape:
            return None
        return net.apply(ops.Div(), np.float32(1), x) if power == -1 else net.apply(_ROOTS[power], x)
    if (square := _square(net, other, producers, moves_epsilon)) is None:
        return None
    factor = net.apply(ops.Rsqrt(), square)
    if _number(x) != 1 or node.op.activation is not ops.Activation.NONE:
        factor = net.apply(ops.Mul(activation=node.op.activation), x, factor)
    return reshaped(net, factor, node.output.shape) if factor.type.size == node.output.type.size else None


_ROOTS = {0.5: ops.Sqrt(), -0.5: ops.Rsqrt()}


def _square(net: ops.Builder, root: Value, producers: Mapping[Value, Node], moves_epsilon: bool) -> Value | None:
    """The tensor whose square root that is, without any broadcasting."""
    node = producers.get(root)
    if node is None or node.is_open or len(computed := [x for x in node.operands if x.data is None]) != 1:
        return None
    if isinstance(node.op, ops.Sqrt):
        return computed[0]
    bound = next(filter(None, (_number(x) for x in node.operands)), 0)
    is_floor = isinstance(node.op, ops.Maximum) and bound > 0
    is_shifted = moves_epsilon and node.op == ops.Add() and 0 < bound <= _SMALL
    if not (is_floor or is_shifted or isinstance(node.op, ops.Reshaping | ops.BroadcastTo)):
        return None
    if (inner := _square(net, computed[0], producers, moves_epsilon)) is None or isinstance(node.op, ops.BroadcastTo):
        return inner
    if inner.shape != computed[0].shape and not (is_floor or is_shifted):
        return None
    return (
        net.apply(node.op, inner, max(bound**2, _TINY)) if is_floor or is_shifted else reshaped(net, inner, root.shape)
    )


def _number(value: Value) -> float | None:
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else None
