"""Making a new graph from an old one, node by node."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Operator, TensorType, Value
from edgewise.passes.prune import prune


class Editor:
    """The caller walks the old nodes, and keeps each or says what stands for its outputs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self.substitutes: dict[Value, Value] = {}

    def current(self, value: Value) -> Value:
        return self.substitutes.get(value, value)

    def keep(self, node: Node) -> None:
        self.nodes.append(node.reading(self.substitutes))

    def emit(self, like: Node, op: Operator, inputs: Sequence[Value | None], out: TensorType, name: str) -> Value:
        """A new node, which does part of the work of `like`."""
        result = Value(out, name)
        self.nodes.append(Node(op, tuple(inputs), (result,), origin=like.origin))
        return result

    def reshape(self, like: Node, x: Value, shape: Sequence[int], name: str = "") -> Value:
        if tuple(shape) == x.shape:
            return x
        if x.data is not None:
            return Value(x.type.reshaped(shape), x.name, x.data.reshape(shape))
        return self.emit(like, ops.Reshape(), (x, integers(shape)), x.type.reshaped(shape), name or x.name)

    def finished(self) -> Graph:
        edited = replace(self.graph, outputs=[*map(self.current, self.graph.outputs)], nodes=self.nodes)
        dropped = set(self.graph.mentioned()).difference(edited.mentioned()) if edited.declared else ()
        return replace(edited, declared=[value for value in edited.declared if value not in dropped])


def integers(numbers: Sequence[int] | Sequence[Sequence[int]]) -> Value:
    return Value.constant(np.array(numbers, np.int32))


def sole_readers(graph: Graph) -> dict[Value, Node]:
    """For each value that one node alone reads, once, and that is no output: that node."""
    outputs = set(graph.outputs)
    return {value: nodes[0] for value, nodes in graph.readers().items() if len(nodes) == 1 and value not in outputs}


def reshaped(net: ops.Builder, x: Value, shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    if x.data is not None:
        return Value(x.type.reshaped(shape), x.name, x.data.reshape(shape))
    return net.apply(ops.Reshape(), x, np.array(shape, np.int32))


def rebuilt(graph: Graph, build: Callable[[ops.Builder, Node], Value | Sequence[Value] | None]) -> Graph:
    """`build` gives what stands for a node's outputs, or None to keep it. With no change, the graph itself is given."""
    editor = Editor(graph)
    for node in graph.nodes:
        if (built := build(net := ops.Builder(), node)) is None:
            editor.keep(node)
            continue
        results = dict(zip(node.outputs, [built] if isinstance(built, Value) else built, strict=True))
        names = {new: value.name for value, new in reversed(results.items())}
        for each in net.nodes:
            for value in each.outputs:
                value.name = names.get(value) or f"{node.outputs[0].name}/{value.name}"
            editor.keep(replace(each, origin=node.origin))
        editor.substitutes |= {value: editor.current(new) for value, new in results.items()}
    return prune(editor.finished()) if editor.substitutes else graph
