"""Operator fusion. No result changes, since nothing is reordered within a sum."""

import itertools
from collections.abc import Iterator, Sequence

from edgewise import ops
from edgewise.engine.lowering.bytewise import is_bytewise
from edgewise.engine.lowering.elementwise import is_chainable, read_by, written_by
from edgewise.engine.lowering.groups import Chained, Finished
from edgewise.engine.lowering.launch import BYTES
from edgewise.engine.tables import tabulate
from edgewise.graph import DType, Graph, Node, Value
from edgewise.ops.activations import Nonlinearity
from edgewise.ops.backward import Gate, InputGradient, PoolGradient
from edgewise.ops.common import activation_of
from edgewise.ops.semantics import needs_run
from edgewise.passes.editing import sole_readers

MAX_CHAIN = 24
"""Nodes. A longer chain would run out of registers."""
_LAYERS = (ops.Conv, ops.DepthwiseConv, ops.Dense, InputGradient)


def fuse(graph: Graph) -> Graph:
    graph = tabulate(graph)
    graph = graph.with_nodes(list(_with_epilogues(graph)))
    readers, outputs, nodes = graph.readers(), set(graph.outputs), []
    for shape, run in itertools.groupby(
        graph.nodes, lambda node: is_chainable(node) and (written_by(node).shape, is_bytewise(node))
    ):
        while chain := list(itertools.islice(run, MAX_CHAIN if shape else 1)):
            made = (value for node in chain for value in node.outputs)
            needed = [value for value in made if value in outputs or not set(chain).issuperset(readers[value])]
            nodes.append(Chained.node(chain, needed) if len(chain) > 1 else chain[0])
    return graph.with_nodes(nodes)


def _with_epilogues(graph: Graph) -> Iterator[Node]:
    """A group stands where its last node stood, since the other side of an Add may come after the layer."""
    readers = sole_readers(graph)
    groups: dict[Node, list[Node]] = {}
    has_state = any(value.is_state for value in graph.mentioned())  # then a layer's input could change meanwhile
    for node in () if has_state else reversed(graph.nodes):
        group = [node]
        for kind in _epilogue_kinds(node):
            step = readers.get(group[-1].output)
            if step and isinstance(step.op, kind) and step not in groups and _can_follow(step, node, group[-1].output):
                group.append(step)
        while _is_byte_layer(node) and (step := readers.get(group[-1].output)) and step not in groups:
            if not _takes_bytewise(group, step):
                break
            group.append(step)
        if len(group) > 1:
            groups |= dict.fromkeys(group, group)
    for node in graph.nodes:
        if node not in groups:
            yield node
        elif node is groups[node][-1]:
            yield Finished.node(groups[node], node.outputs)


def _epilogue_kinds(node: Node) -> tuple[type, ...]:
    if isinstance(node.op, PoolGradient):
        return (Gate,) if isinstance(node.op.pool, ops.MaxPool) else ()
    is_layer = isinstance(node.op, _LAYERS) and activation_of(node.op) is ops.Activation.NONE
    is_float = all(value.dtype is DType.FLOAT32 for value in (*node.operands, *node.outputs))
    return (ops.Add, Gate, Nonlinearity) if is_layer and is_float and not needs_run(node) else ()


def _is_byte_layer(node: Node) -> bool:
    return isinstance(node.op, _LAYERS) and node.output.dtype in BYTES and not needs_run(node)


def _takes_bytewise(group: Sequence[Node], step: Node) -> bool:
    """Beside the layer's result, an epilogue can read one tensor of the same shape."""
    layer = group[0]
    if not (is_bytewise(step) and is_chainable(step)):
        return False
    others = {value for node in (*group[1:], step) for value in read_by(node)} - {node.output for node in group}
    return len(others) <= 1 and all(value.shape == layer.output.shape for value in (*others, step.output))


def _can_follow(step: Node, first: Node, value: Value) -> bool:
    if not is_chainable(step) or any(operand.shape != value.shape for operand in step.operands):
        return False
    if step.operands.count(value) > 1:
        return False
    if isinstance(first.op, PoolGradient):  # its kernel can gate only by the input that it reads anyway
        return step.inputs == (value, first.inputs[1])
    return not isinstance(step.op, Gate) or step.inputs[0] is value
