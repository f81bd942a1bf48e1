"""Operators that stand for several nodes, which run as one kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from edgewise import ops
from edgewise.graph import Array, Node, Operator, TensorType, Value
from edgewise.ops.common import require


@dataclass(frozen=True, eq=False)
class Fused(Operator):
    """Computes what its nodes do. It reads and writes the same `Value` objects."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @classmethod
    def node(cls: type[Self], nodes: Sequence[Node], outputs: Sequence[Value], *fields: Any) -> Node:
        made = {value for node in nodes for value in node.outputs}
        inputs = tuple(dict.fromkeys(value for node in nodes for value in node.operands if value not in made))
        return Node(cls(tuple(nodes), inputs, tuple(outputs), *fields), inputs, tuple(outputs), origin=nodes[0].origin)

    def infer(self, *inputs: Value) -> list[TensorType]:
        require([value.shape for value in inputs] == [value.shape for value in self.inputs], "its inputs have changed")
        for node in self.nodes:
            ops.confirm_types(node)
        return [value.type for value in self.outputs]

    def reference(self, out: object, *inputs: Value) -> list[Array]:
        arrays = {value: given.array for value, given in zip(self.inputs, inputs, strict=True)}
        for node in self.nodes:
            arrays.update(zip(node.outputs, ops.evaluate(node, arrays), strict=True))
        return [arrays[value] for value in self.outputs]

    def macs(self, out: object, *inputs: Value) -> int:
        return sum(map(ops.macs, self.nodes))


class Chained(Fused):
    """Elementwise nodes of one shape."""


class Finished(Fused):
    """A layer and its epilogue. In float32, any of an Add, a Gate and an activation; in bytes, any chain."""


class InBands(Fused):
    """Layers, each of which alone reads the one before."""


@dataclass(frozen=True, eq=False)
class Tabulated(Fused):
    """Elementwise nodes whose result is a function of one tensor of bytes."""

    source: Value
    table: Array


def first_of(node: Node) -> Node:
    """The layer, if the node is one with an epilogue."""
    return node.op.nodes[0] if isinstance(node.op, Finished) else node


def reads_beside(node: Node) -> bool:
    """Whether its epilogue reads a tensor, such as a residual. That is found by its distance from the output."""
    steps = node.op.nodes if isinstance(node.op, Finished) else ()
    made = {step.output for step in steps}
    return any(
        x not in made and not (isinstance(step.op, Tabulated) and x.is_constant)
        for step in steps[1:]
        for x in step.operands
    )
