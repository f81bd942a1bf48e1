"""Any elementwise function of one tensor of bytes becomes a table, however many operators it takes."""

import contextlib

from edgewise import passes
from edgewise.engine.lowering.bytewise import has_one_scale, table_of
from edgewise.engine.lowering.groups import Tabulated
from edgewise.engine.lowering.launch import BYTES
from edgewise.errors import ModelError
from edgewise.graph import Graph, Node, Value
from edgewise.ops.semantics import needs_run


def tabulate(graph: Graph) -> Graph:
    """As for x * logistic(x), or a float function between a Dequantize and a Quantize."""
    sources: dict[Value, Value] = {}
    for node in graph.nodes:
        found = {sources.get(x, x) for x in node.operands if x.data is None or x.type.size != 1}
        if len(found) == 1 and _is_function_of(node, source := found.pop()):
            sources[node.output] = source
    if not sources:
        return graph
    producers, order = graph.producers(), {node: number for number, node in enumerate(graph.nodes)}
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):  # a function that gives no bytes stays as it is, and needs its operands
        if sources.keys().isdisjoint(node.outputs) or (node.output in needed and node.output.dtype not in BYTES):
            needed.update(node.operands)

    def as_table(node: Node) -> Node:
        """From the latest tensor that is stored anyway, and that all of the way passes through."""
        nodes, frontier = list[Node](), {node.output}
        while not (nodes and len(frontier) == 1 and is_stored(*frontier)):
            latest = max(frontier & sources.keys(), key=lambda value: order[producers[value]])
            nodes.insert(0, producers[latest])
            frontier = frontier - {latest} | {x for x in nodes[0].operands if x in sources or x is sources[latest]}
        with contextlib.suppress(ModelError):  # a reference may refuse some bytes, as a division does zero
            return Tabulated.node(nodes, node.outputs, *frontier, table_of(nodes, *frontier))
        return node

    def is_stored(value: Value) -> bool:
        return value.dtype in BYTES and (value in needed or value not in sources)

    ends = {producers[value] for value in sources if is_stored(value)}
    return passes.prune(graph.with_nodes([as_table(node) if node in ends else node for node in graph.nodes]))


def _is_function_of(node: Node, source: Value) -> bool:
    if source.dtype not in BYTES or source.is_state or not node.op.is_elementwise or needs_run(node):
        return False
    return node.output.shape == source.shape and all(map(has_one_scale, (*node.operands, node.output)))
