"""A TFLite file that only has to be sized, so it may leave out what TFLite cannot express."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from edgewise import ops
from edgewise.formats.tflite.legalize import legalize_graph, with_narrow_positions
from edgewise.formats.tflite.operators import why_unwritable
from edgewise.formats.tflite.reader import decode
from edgewise.formats.tflite.records import OperatorRecord
from edgewise.formats.tflite.writer import encode
from edgewise.graph import Graph, Model, Node, Origin
from edgewise.passes.recurrence import Form, lower_recurrent
from edgewise.passes.relayout import relayout

STAND_IN = "NoTFLiteForm"
"""The custom operator that takes the place of one which cannot be written."""


class SizingModel(NamedTuple):
    model: Model
    """As read back from its bytes."""
    origins: list[list[Origin | None]]
    """For each node of each graph, the operator of the other format that it came from."""
    left_out: int
    """Operators that follow a tensor whose shape is known only at run time."""


def draft(simple: Graph, forms: Collection[Form] = ()) -> SizingModel:
    """Of a simplified graph, with its channels last."""
    relaid = relayout(lower_recurrent(simple, forms), "last").graph
    legal = Model(legalize_graph(with_narrow_positions(relaid)).with_callees())
    graphs = _writable(legal.graph).with_callees()
    unsized = {node.origin for graph in legal.graphs for node in graph.nodes if _follows_open(node)}
    return SizingModel(decode(encode(Model(graphs))), [[node.origin for node in g.nodes] for g in graphs], len(unsized))


def _follows_open(node: Node) -> bool:
    return any(value.type.is_open for value in node.operands)


def _unfused(node: Node) -> Node:
    """Once it is calibrated, a transposed convolution is written without its activation."""
    if isinstance(node.op, ops.TransposeConv) and node.output.type.is_quantized:
        return replace(node, op=replace(node.op, activation=ops.Activation.NONE))
    return node


def _writable(graph: Graph) -> Graph:
    nodes, defined = [], set(graph.inputs)
    for node in map(_unfused, graph.nodes):
        if not _follows_open(node) and all(v in defined or v.is_constant or v.is_state for v in node.operands):
            nodes.append(
                replace(node, subgraphs=tuple(map(_writable, node.subgraphs)))
                if _is_writable(node)
                else _placeholder(node)
            )
            defined.update(node.outputs)
    return replace(graph, nodes=nodes, outputs=[v for v in graph.outputs if v in defined or v.is_constant], declared=[])


def _is_writable(node: Node) -> bool:
    is_sized = not node.is_open and not any(inner.is_open for graph in node.subgraphs for inner in graph.nodes)
    return is_sized and why_unwritable(node) is None


def _placeholder(node: Node) -> Node:
    custom, op = schema.BuiltinOperator.CUSTOM, ops.Unknown()
    code = schema.OperatorCodeT(deprecatedBuiltinCode=custom, builtinCode=custom, customCode=STAND_IN)
    return replace(node, op=op, subgraphs=(), native=OperatorRecord(schema.OperatorT(), code, op, ()))
