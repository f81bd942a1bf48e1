"""Drop the nodes that no output depends on."""

from edgewise import ops
from edgewise.graph import Graph, Node


def prune(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if _may_have_effects(node) or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands)
    return graph.with_nodes(kept[::-1])


def _may_have_effects(node: Node) -> bool:
    is_procedure = isinstance(node.op, ops.Procedure) or bool(node.subgraphs) or not node.outputs
    return is_procedure or not node.op.is_defined or any(value.is_state for value in (*node.operands, *node.outputs))
