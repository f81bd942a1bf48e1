"""Let a convolution pad its own input, which saves a copy of it.

x -> Pad(rows and columns, with zeros) -> Conv(valid)    becomes    x -> Conv(explicit padding)

A pool is left alone, since its own padding is not made of zeros. The Pad stays if anything else reads it.
"""

from dataclasses import replace

from edgewise import ops
from edgewise.graph import Graph, Node, Value


def fold_pads(graph: Graph) -> Graph:
    producers = graph.producers()
    return graph.with_nodes([_absorb(node, producers) for node in graph.nodes])


def _absorb(node: Node, producers: dict[Value, Node]) -> Node:
    if not isinstance(node.op, ops.Convolution) or node.is_open:
        return node
    pad = producers.get(node.operands[0])
    if pad is None or not isinstance(pad.op, ops.Pad) or len(pad.operands) > 2 or pad.is_open:
        return node
    x, amounts = pad.operands
    if amounts.data is None or x.type.size == 0 or x.type.quantization != pad.output.type.quantization:
        return node
    batch, rows, columns, channels = pad.op.amounts(x, amounts)
    if any(batch + channels):
        return node
    (top, bottom), (left, right) = node.op.window(*node.operands[:2]).padding
    padding = (top + rows[0], bottom + rows[1]), (left + columns[0], right + columns[1])
    return replace(node, op=replace(node.op, padding=padding), inputs=(x, *node.inputs[1:]))
