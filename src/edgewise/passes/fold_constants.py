"""Work out, once, the nodes whose results do not depend on the inputs.

x -> ShapeOf -> StridedSlice -> Stack -> Reshape(y, .)    becomes    Reshape(y, constant)
fp16 weights -> Dequantize -> Conv(x, .)                  becomes    Conv(x, float32 weights)
"""

from edgewise import ops
from edgewise.errors import located
from edgewise.graph import Graph, Value


def fold_constants(graph: Graph) -> Graph:
    known = known_constants(graph)
    kept = [node for node in graph.nodes if known.keys().isdisjoint(node.outputs)]
    return graph.with_nodes(kept).substituted(known) if known else graph


def known_constants(graph: Graph) -> dict[Value, Value]:
    """For each computed value that is the same in every run, a constant that equals it."""
    known: dict[Value, Value] = {}
    for node in graph.nodes:
        with located(node):
            known |= ops.fold(node.reading(known))
    return known
