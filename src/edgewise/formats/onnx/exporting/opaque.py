"""Carrying an operator from one ONNX file to the next as it is, where the core operators have no ONNX form for it."""

import contextlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import onnx

from edgewise import ops
from edgewise.graph import Array, Graph, Node, Operator, TensorType, Value


@dataclass(frozen=True, eq=False)
class Opaque(Operator):
    """Computes what its node does, and shows passes nothing of how."""

    node: Node
    model: Any
    """The file's record, for its operator sets."""
    omits_inputs: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.node.kind

    def infer(self, *inputs: Value | None) -> list[TensorType]:
        if not self.node.is_open or not all(each is None or each.data is not None for each in inputs):
            return [value.type for value in self.node.outputs]
        return [Value.constant(array).type for array in self.reference(None, *inputs)]

    def reference(self, out: object, *inputs: Value | None) -> list[Array]:
        return ops.evaluate(replace(self.node, inputs=inputs), runtime=ops.Interpreter(), infer=True)

    def macs(self, out: object, *inputs: Value | None) -> int:
        return ops.macs(self.node)

    def proto(self, names: Sequence[str], opset: int) -> Any:
        """In that operator set, and reading the tensors of those names."""
        written = onnx.NodeProto()
        written.CopyFrom(self.node.native)
        own = len(written.input) if self.node.subgraphs else len(names)
        rename_inputs(written, {x.name: name for x, name in zip(self.node.inputs[own:], names[own:], strict=True) if x})
        written.input[:] = names[:own]
        return _upgraded(written, self, opset)


def with_opaque(graph: Graph, model: Any, positions: Container[int]) -> Graph:
    """`graph` is as the file has it."""
    return graph.with_nodes(
        [
            Node(Opaque(node, model), node.inputs, node.outputs, origin=node.origin)
            if node.origin and node.origin.index in positions
            else node
            for node in graph.nodes
        ]
    )


def rename_inputs(node: Any, names: Mapping[str, str]) -> None:
    """Also those that its subgraphs capture."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for inner in (inner for each in node.attribute if each.HasField("g") for inner in each.g.node):
        rename_inputs(inner, names)


def _upgraded(node: Any, op: Opaque, opset: int) -> Any:
    """A few operators renamed their attributes between sets. The others need no change, and some have no adapter."""
    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(side) if name]
        for side in (node.input, node.output)
    )
    alone = onnx.helper.make_model(
        onnx.helper.make_graph([node], "", inputs, outputs), opset_imports=op.model.opset_import
    )
    with contextlib.suppress(RuntimeError, onnx.shape_inference.InferenceError, onnx.version_converter.ConvertError):
        if not op.node.subgraphs and len(nodes := onnx.version_converter.convert_version(alone, opset).graph.node) == 1:
            return nodes[0]
    return node
