"""Move the channels of inputs and outputs to where the layers have them, wherever that saves a transpose.

x [N, C, H, W] -> Transpose -> Conv    becomes    x [N, H, W, C] -> Conv

A file does not say which axis holds channels, so each likely one is tried.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from edgewise import ops
from edgewise.graph import Graph, Node, Shape, Value
from edgewise.passes.cancel_transposes import Order, cancel_transposes
from edgewise.passes.editing import integers
from edgewise.passes.merge_reshapes import merge_reshapes
from edgewise.passes.prune import prune

Channels = Literal["first", "last"]


class Relaid(NamedTuple):
    graph: Graph
    inputs: list[Order]
    """Each new input is the old one transposed by its order, and so is each output."""
    outputs: list[Order]


def relayout(
    graph: Graph, channels: Channels | None, tied: Mapping[int, int] | None = None, pieces: Container[int] = ()
) -> Relaid:
    """With None, the interface stays as it is. `tied` maps a state's input to its output, which keep one order.

    The outputs that are `pieces` of a divided one are new, so they take whichever order saves a transpose.
    """
    inputs, outputs = ([tuple(range(value.rank)) for value in side] for side in (graph.inputs, graph.outputs))
    if channels is None:
        return Relaid(graph, inputs, outputs)
    best, names, tied = graph, [value.name for value in graph.outputs], tied or {}
    for i, value in enumerate(graph.inputs):
        for order in () if value in graph.outputs else channel_moves(value.shape, channels):
            moved = _with_input(best, i, order)
            if _is_better(tried := _tidied(_with_output(moved, tied[i], order) if i in tied else moved), best, value):
                best, inputs[i] = tried, order
                break
        if i in tied:
            outputs[tied[i]] = inputs[i]
    # A detector's [1, boxes, 4] is no image. Only a network over sequences has channels in such a tensor.
    has_sequences = any(len(order) == 3 and order != (0, 1, 2) for order in inputs)
    for i, value in enumerate(graph.outputs):
        is_list = value.rank == 3 and value.shape[0] == 1 and not has_sequences and i not in pieces
        for order in (
            () if is_list or i in tied.values() or value in graph.inputs else channel_moves(value.shape, channels)
        ):
            if _is_better(tried := _tidied(_with_output(best, i, order)), best, value):
                best, outputs[i] = tried, order
                break
    return Relaid(with_output_names(best, names), inputs, outputs)


def channel_moves(shape: Shape, channels: Channels) -> list[Order]:
    """The orders that would bring the channels there. An image of three axes has no batch."""
    axes = tuple(range(len(shape)))
    starts = [] if len(shape) < 3 else [1, 0] if len(shape) == 3 and shape[0] > 1 else [1]
    if channels == "last":
        return [(*axes[:at], *axes[at + 1 :], at) for at in starts]
    return [(*axes[:at], axes[-1], *axes[at:-1]) for at in starts]


def with_output_names(graph: Graph, names: Sequence[str]) -> Graph:
    """A tensor that is to have a second name is copied, since callers and state go by names."""
    named, outputs, copies = {value: value.name for value in graph.inputs}, [], []
    for value, name in zip(graph.outputs, names, strict=True):
        if named.setdefault(value, name) != name and value.dtype.has_numpy and not value.type.is_open:
            copy, maker = Value(value.type, name), graph.producers().get(value)
            copies.append(
                Node(ops.Reshape(), (value, integers(value.shape)), (copy,), origin=maker.origin if maker else None)
            )
            value = copy
        outputs.append(value)
    graph = replace(graph, outputs=outputs, nodes=[*graph.nodes, *copies]) if copies else graph
    renamed = {value: replace(value, name=name) for value, name in named.items() if value.name != name}
    return graph.substituted(renamed) if renamed else graph


def _transposed(value: Value, order: Order) -> Value:
    return Value(value.type.reshaped(value.shape[axis] for axis in order), value.name)


def _with_input(graph: Graph, position: int, order: Order) -> Graph:
    old = graph.inputs[position]
    new, reader = _transposed(old, order), next(iter(graph.readers()[old]), None)
    back = integers([order.index(axis) for axis in range(old.rank)])
    restore = Node(ops.Transpose(), (new, back), (old,), origin=reader.origin if reader else None)
    return replace(graph, inputs=[new if v is old else v for v in graph.inputs], nodes=[restore, *graph.nodes])


def _with_output(graph: Graph, position: int, order: Order) -> Graph:
    old, outputs = graph.outputs[position], list(graph.outputs)
    outputs[position], maker = _transposed(old, order), graph.producers().get(old)
    move = Node(ops.Transpose(), (old, integers(order)), (outputs[position],), origin=maker.origin if maker else None)
    return replace(graph, outputs=outputs, nodes=[*graph.nodes, move])


def _tidied(graph: Graph) -> Graph:
    return prune(merge_reshapes(cancel_transposes(graph)))


def _is_better(tried: Graph, best: Graph, value: Value) -> bool:
    """One channel needs no transpose, only a reshape."""
    new, old = (sum(isinstance(node.op, ops.Transpose) for node in graph.nodes) for graph in (tried, best))
    return not value.type.is_open and (
        new < old or (new == old and value.rank > 3 and len(tried.nodes) < len(best.nodes))
    )
