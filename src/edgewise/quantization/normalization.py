"""A model's own normalization of its input: a run of sums and products with a constant for each channel."""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.data.pictures import channel_axis, picture_type
from edgewise.data.preprocessing import Preprocessing
from edgewise.graph import Array, DType, Graph, Node, Value
from edgewise.passes.editing import sole_readers
from edgewise.passes.prune import prune


def normalizing_nodes(graph: Graph, x: Value) -> list[Node]:
    readers, nodes = sole_readers(graph), []
    while (node := readers.get(x)) and _is_affine(node, x):
        nodes.append(node)
        x = node.output
    return nodes


def _is_affine(node: Node, x: Value) -> bool:
    if not isinstance(node.op, ops.Arithmetic) or node.op.activation is not ops.Activation.NONE:
        return False
    return x.dtype is DType.FLOAT32 and node.output.shape == x.shape and any(v.is_constant for v in node.operands)


def moved_out(graph: Graph, used: Preprocessing, colors: str | None) -> tuple[Graph, Preprocessing] | None:
    """The graph of a picture's model without its normalization, and the preprocessing that then includes it."""
    x = graph.inputs[0]
    if not (nodes := normalizing_nodes(graph, x)) or nodes[-1].output in graph.outputs:
        return None
    start, axis = Graph([x], [nodes[-1].output], nodes), channel_axis(picture_type(x.type), colors)
    zeros, ones = (_by_channel(ops.interpret(start, [np.full(x.shape, n, np.float32)])[0], axis) for n in (0, 1))
    if np.ptp(zeros, 1).any() or np.ptp(ones, 1).any() or not (gain := ones[:, 0] - zeros[:, 0]).all():
        return None
    std = np.array(used.std) / gain
    record = replace(used, mean=tuple((used.mean - zeros[:, 0] * std).tolist()), std=tuple(std.tolist()))
    rest = prune(graph.with_nodes([node for node in graph.nodes if node not in nodes]))
    return rest.substituted({nodes[-1].output: x}), record


def renormalized(picture: Array, old: Preprocessing, new: Preprocessing, axis: int) -> Array:
    """What the new preprocessing gives for the levels from which the old one made that picture."""
    (old_gain, old_offset), (gain, offset) = (
        [part.reshape(-1, *[1] * (-axis - 1)) for part in each.affine(picture.shape[axis])] for each in (old, new)
    )
    return np.asarray((picture - old_offset) / old_gain * gain + offset, np.float32)


def _by_channel(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).astype(np.float64)


def with_normalization(graph: Graph, old: Preprocessing, new: Preprocessing) -> Graph:
    """The reverse of `moved_out`: a graph that takes the new preprocessing's values now takes the old one's."""
    (x,), net = graph.inputs, ops.Builder()
    given, axis = net.input(x.shape, name=x.name), channel_axis(picture_type(x.type))
    zero, one = (renormalized(np.full((x.shape[axis], *[1] * (-axis - 1)), n), old, new, axis) for n in (0, 1))
    y = net.apply(ops.Add(), net.apply(ops.Mul(), given, one - zero), zero)
    y = net.apply(ops.Quantize(dtype=x.dtype), y, quantization=x.type.quantization) if x.type.is_quantized else y
    return replace(graph, inputs=[given], nodes=[*net.nodes, *(node.reading({x: y}) for node in graph.nodes)])
