"""Drop the nodes that no output depends on."""

from edgewise.graph import Graph, Node


def prune(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if _may_have_effects(node) or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands)
    return graph.with_nodes(kept[::-1])


def _may_have_effects(node: Node) -> bool:
    return not node.op.is_defined or bool(node.subgraphs) or any(value.is_state for value in node.operands)
