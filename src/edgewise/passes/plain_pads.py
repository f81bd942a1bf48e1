"""Pad with zeros wherever a pad's own value makes no difference. Accelerators have PAD, but seldom PADV2.

Pad(x, real zero)                       becomes    Pad(x)
MaxPool(Pad(x, least), valid), x >= 0   becomes    MaxPool(Pad(x), valid)
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from edgewise import ops
from edgewise.graph import Graph, Node, Role, Value
from edgewise.ops.common import activation_of
from edgewise.passes.fold_pads import is_ignored_by

_RECTIFIED = (ops.Activation.RELU, ops.Activation.RELU6)


def plain_pads(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Pad) and len(node.operands) > 2 for node in graph.nodes):
        return graph
    producers, readers = graph.producers(), graph.readers()

    def plain(node: Node) -> Node:
        is_filled = isinstance(node.op, ops.Pad) and len(node.operands) > 2
        pools = readers[node.output] if is_filled and node.output not in graph.outputs else []
        is_needless = is_filled and is_fill_needless(node, pools, producers)
        return replace(node, inputs=node.inputs[:2], native=None) if is_needless else node

    return graph.with_nodes([plain(node) for node in graph.nodes])


def is_fill_needless(pad: Node, readers: Sequence[Node], producers: Mapping[Value, Node]) -> bool:
    x, _, fill = pad.operands
    if fill.data is None or not isinstance(pad.op, ops.Pad):
        return False
    if fill.data.item() == pad.op.border(pad.output.type, None):
        return True
    return bool(readers) and all(is_ignored_by(pad, each) for each in readers) and _is_nonnegative(x, producers)


def _is_nonnegative(x: Value, producers: Mapping[Value, Node]) -> bool:
    pending, seen = [x], {x}
    while pending:
        if (node := producers.get(pending.pop())) is None or not node.operands:
            return False
        if activation_of(node.op) in _RECTIFIED or isinstance(node.op, ops.Relu | ops.Relu6):
            continue
        if (pad := producers.get(node.operands[0])) and is_ignored_by(pad, node):
            node = pad
        elif node.operands_as(Role.FILL) or not (node.op.moves_data or isinstance(node.op, ops.Pool | ops.Resize)):
            return False
        sources = set(node.operands_as(Role.DATA)) - seen
        pending += sources
        seen |= sources
    return True
