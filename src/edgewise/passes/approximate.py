"""Approximate the functions that a runtime has no operator for.

Erf(x)     becomes    Tanh(a x + b x ** 3)              within 0.0004
Gelu(x)    becomes    x * Logistic(a x + b x ** 3)      within 0.0005 (Hendrycks and Gimpel, arXiv 1606.08415)
           or         x * Logistic(1.702 x)             within 0.021, and better in int8, which rounds every step
"""

import math
from collections.abc import Iterator

from edgewise import ops
from edgewise.graph import DType, Graph, Node, Value
from edgewise.ops.algebra import Term
from edgewise.passes.editing import rebuilt
from edgewise.units import plural

GELU_SLOPE = 1.702
_GAIN, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def approximate(graph: Graph, kinds: tuple[type, ...], *, for_integers: bool = False) -> Graph:
    def build(net: ops.Builder, node: Node) -> Value | None:
        return approximation(net, node, for_integers=for_integers) if isinstance(node.op, kinds) else None

    return rebuilt(graph, build) if any(isinstance(node.op, kinds) for node in graph.nodes) else graph


def approximation(net: ops.Builder, node: Node, *, for_integers: bool = False) -> Value | None:
    if node.is_open or node.output.dtype is not DType.FLOAT32:
        return None
    x = Term(net, node.operands[0])
    if isinstance(node.op, ops.Erf):  # erf(x) = 2 * Phi(sqrt(2) x) - 1, with GELU's formula for Phi
        return (x * ((x * x * (2 * _CUBIC) + 1) * (_GAIN * math.sqrt(2)))).apply(ops.Tanh()).value
    gate = x * GELU_SLOPE if for_integers else x * (x * x * (2 * _GAIN * _CUBIC) + 2 * _GAIN)
    return (x * gate.apply(ops.Logistic())).value


def on_approximations(graph: Graph, kinds: tuple[type, ...]) -> Iterator[str]:
    """A sentence for each kind that is replaced. GELU is taken to be replaced for integers."""
    forms: dict[type, str] = {
        ops.Erf: "tanh of a cubic, which is within 0.0004 of it, since TFLite has no such operator",
        ops.Gelu: f"x * sigmoid({GELU_SLOPE} x), which is within 0.021 of it, since TFLite Micro has no such operator",
    }
    for kind in kinds:
        if count := sum(isinstance(node.op, kind) and not node.is_open for node in graph.nodes):
            yield f"{plural(count, 'GELU' if kind is ops.Gelu else 'Erf')} became {forms[kind]}"
