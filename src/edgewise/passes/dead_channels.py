"""Remove the channels that cannot change any output. Integer outputs stay identical.

Channels that must stay or go together, as through an add or a depthwise layer, form a class. A class is needed if an
output has it, or if a needed channel of some layer has a weight for it that is not zero.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import Array, ChannelFlow, Graph, Node, Quantization, Role, TensorType, Value
from edgewise.passes.constant_channels import flow_of, fold_constant_channels
from edgewise.passes.editing import integers

_MULTIPLE = 4
"""A layer whose channels are a multiple of this keeps such a count, for the sake of vector kernels."""
_MOST_CHANNELS = 2**22
"""In all tensors together. The search takes about a microsecond for each."""


def without_dead_channels(graph: Graph) -> Graph:
    """The graph itself if it has none."""
    if sum(math.prod(value.shape[-1:]) for value in graph.values()) > _MOST_CHANNELS:
        return graph
    folded = fold_constant_channels(graph)
    classes = ChannelClasses(folded)
    return graph if (kept := classes.kept()).all() else classes.narrowed(kept)


def count_channels(graph: Graph) -> int:
    """That its layers compute."""
    layers = ((node.op, node.operands_as(Role.WEIGHTS)) for node in graph.nodes if isinstance(node.op, ops.Weighted))
    return sum(weights.shape[op.channel_axis] for op, (weights,) in layers)


def _passing(node: Node) -> list[Value]:
    """The operands whose channels become the output's."""
    if node.op.is_elementwise:
        return [x for x in node.operands if x.shape[-1:] == node.output.shape[-1:]]
    return node.data_inputs


def _flow(node: Node) -> ChannelFlow:
    is_spread = isinstance(node.op, ops.DepthwiseConv) and node.operands[0].shape[-1] != node.output.shape[-1]
    return ChannelFlow.OTHER if is_spread else flow_of(node)


class ChannelClasses:
    """A disjoint-set forest over the channels of all values."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.numbers: dict[Value, Array] = {}
        self.parents: list[int] = []
        self.layers: list[Node] = []
        """Those that mix their input's channels."""
        self.fixed = [*graph.inputs, *graph.outputs]
        for node in graph.nodes:
            flow = _flow(node)
            if flow is ChannelFlow.MIXED:
                self.layers.append(node)
            elif flow is ChannelFlow.JOINED:
                self._join(self._own(node.output), np.concatenate([*map(self._own, node.data_inputs)]))
            elif flow is ChannelFlow.SEPARATE:
                for x in _passing(node):
                    self._join(self._own(node.output), np.resize(self._own(x), node.output.shape[-1]))
                self.fixed += [x for x in node.operands if x.data is None and x not in _passing(node)]
            else:
                self.fixed += [x for x in (*node.operands, *node.outputs) if not x.is_constant or x in self.numbers]
        for value in (*self.fixed, *(x for node in self.layers for x in (node.operands[0], node.output))):
            self._own(value)
        self.roots = np.array([*map(self._root, range(len(self.parents)))], int)

    def _own(self, value: Value) -> Array:
        if value not in self.numbers:
            self.numbers[value] = np.arange(
                len(self.parents), len(self.parents) + (value.shape[-1] if value.rank else 1)
            )
            self.parents += self.numbers[value].tolist()
        return self.numbers[value]

    def _root(self, channel: int) -> int:
        while (parent := self.parents[channel]) != channel:
            self.parents[channel], channel = self.parents[parent], parent
        return channel

    def _join(self, these: Array, those: Array) -> None:
        for a, b in zip(these.tolist(), those.tolist(), strict=True):
            self.parents[self._root(a)] = self._root(b)

    def of(self, value: Value) -> Array:
        return np.asarray(self.roots[self.numbers[value]])

    def narrowed(self, kept: Array, arrays: Mapping[Value, Array] | None = None) -> Graph:
        """With only those classes, and with other `arrays` in some layers' constants."""
        masks = {value: mask for value in self.numbers if not (mask := kept[self.of(value)]).all()}
        narrowed = {value: _narrowed(value, mask, value.rank - 1) for value, mask in masks.items()}
        changed = {value: replace(value, data=array) for value, array in (arrays or {}).items()}
        return self.graph.with_nodes([_rewritten(node.reading(changed), masks, narrowed) for node in self.graph.nodes])

    def kept(self) -> Array:
        """A flag for each class."""
        needed, count = np.zeros(len(self.parents), bool), -1
        for value in self.fixed:
            needed[self.of(value)] = True
        while count < (count := int(needed.sum())):
            for node in reversed(self.layers):
                x, weights = node.operands[:2]
                is_read = weights.array[needed[self.of(node.output)]].reshape(-1, x.shape[-1]).any(0)
                needed[self.of(x)[is_read]] = True
        for value in (*(node.output for node in self.layers), *self.numbers):
            channels = self.of(value)
            count, is_round = int(needed[channels].sum()), len(channels) % _MULTIPLE == 0 and not value.is_constant
            spare = (-max(count, 1) % _MULTIPLE if is_round else 0) + (not count)
            needed[channels[~needed[channels]][:spare]] = True
        return np.asarray(needed[self.roots])


def _narrowed(value: Value, mask: Array | None, axis: int) -> Value:
    if mask is None:
        return value
    quantization, mask = value.type.quantization, np.resize(mask, value.shape[axis])
    if quantization and quantization.per_channel and (quantization.axis == axis or value.rank == 1):
        scales, zero_points = (
            tuple(np.array(each)[mask].tolist()) for each in (quantization.scales, quantization.zero_points)
        )
        quantization = Quantization(scales, zero_points, quantization.axis)
    shape = (*value.shape[:axis], int(mask.sum()), *value.shape[axis + 1 :])
    return Value(
        TensorType(value.dtype, shape, quantization),
        value.name,
        None if value.data is None else value.data.compress(mask, axis),
    )


def _rewritten(node: Node, masks: dict[Value, Array], narrowed: dict[Value, Value]) -> Node:
    if _flow(node) is ChannelFlow.OTHER or masks.keys().isdisjoint((*node.operands, node.output)):
        return node
    (x, *others), out, mask = node.operands, narrowed.get(node.output, node.output), masks.get(node.output)
    if isinstance(node.op, ops.Linear):
        weights = _narrowed(others[0], mask, node.op.channel_axis)
        weights = weights if node.op.channel_axis else _narrowed(weights, masks.get(x), weights.rank - 1)
        bias = [_narrowed(each, mask, each.rank - 1) for each in others[1:]]
        return node.with_layer_operands(narrowed.get(x, x), weights, *bias).writing([out])
    if isinstance(node.op, ops.Reshaping):
        return replace(node, op=ops.Reshape(), inputs=(narrowed[x], integers(out.shape)), outputs=(out,), native=None)
    return node.reading({each: narrowed[each] for each in _passing(node) if each in narrowed}).writing([out])
