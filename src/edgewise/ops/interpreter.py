"""Running a graph by the references alone: slow, and independent of the engine."""

from collections.abc import Sequence

import numpy as np

from edgewise.errors import located
from edgewise.graph import Array, Graph, Node, Value
from edgewise.ops.control import Runtime
from edgewise.ops.semantics import evaluate


class Interpreter(Runtime):
    """Keeps state from one run to the next."""

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        self.calls = 0
        return self.run_graph(graph, inputs)

    def run_graph(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        computed = dict(zip(graph.inputs, arrays, strict=True))
        for value in graph.mentioned():
            if value.is_state and value not in computed:
                computed[value] = self.memory.setdefault(value, initial_state(value))
        for node, finished in zip(graph.nodes, last_uses(graph), strict=True):
            with located(node):
                computed.update(zip(node.outputs, evaluate(node, computed, self, infer=True), strict=True))
                self.inspect(node, computed)
            for value in finished:
                computed.pop(value, None)
        return [value.array_in(computed).copy() for value in graph.outputs]

    def inspect(self, node: Node, computed: dict[Value, Array]) -> None:
        """For a subclass: called after each node, whose results it may replace."""


def last_uses(graph: Graph) -> list[list[Value]]:
    """For each node, the values that nothing needs after it."""
    last = {value: i for i, node in enumerate(graph.nodes) for value in (*node.operands, *node.outputs)}
    finished, outputs = [list[Value]() for _ in graph.nodes], set(graph.outputs)
    for value in last.keys() - outputs:
        finished[last[value]].append(value)
    return finished


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a first run."""
    return Interpreter().run(graph, inputs)


def initial_state(value: Value) -> Array:
    """As TFLite Micro resets it: int8 to its zero point, and anything else to zero."""
    tensor = value.type
    is_offset = tensor.dtype == "int8" and tensor.quantization is not None
    return np.full(tensor.shape, tensor.zero_point if is_offset else 0, tensor.dtype.numpy)
