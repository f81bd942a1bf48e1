"""Making a network's outputs. The layer that writes a tensor also converts it, so nodes and layers stay one to one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgewise import ops
from edgewise.formats.coreml.bound import Adapter, Bound
from edgewise.formats.coreml.records import IMPLIED
from edgewise.formats.coreml.rule import layer
from edgewise.graph import OPEN, Graph, Node, Value


@dataclass(frozen=True)
class Export:
    blob: Value
    """As layers see it."""
    output: Value
    """As callers do, with its declared type."""
    convert: Adapter


def attach(graph: Graph, exports: Sequence[Export]) -> None:
    """In place. Only an output of a branch or a loop needs a node of its own, which comes after the layers."""
    producers = {value: node for value, node in graph.producers().items() if not isinstance(node.op, ops.Procedure)}
    for export in exports:
        if (node := producers.get(export.blob)) is None:
            op, export.output.type = Bound(layer["copy"], ("x",), exits=((0, export.convert),)), OPEN
            graph.nodes.append(Node(op, (export.blob,), (export.output,), native=IMPLIED))
        else:
            _add_output(node, export)
        graph.outputs.append(export.output)
    for blob in {export.blob for export in exports} - graph.readers().keys():
        _drop_output(producers[blob], blob)


def _add_output(node: Node, export: Export) -> None:
    if isinstance(node.op, Bound):
        result, _ = node.op.exits[node.outputs.index(export.blob)]
        node.op, export.output.type = replace(node.op, exits=(*node.op.exits, (result, export.convert))), OPEN
    node.outputs = (*node.outputs, export.output)


def _drop_output(node: Node, blob: Value) -> None:
    kept = [position for position, value in enumerate(node.outputs) if value is not blob]
    if isinstance(node.op, Bound):
        node.op = replace(node.op, exits=tuple(node.op.exits[position] for position in kept))
    node.outputs = tuple(node.outputs[position] for position in kept)
