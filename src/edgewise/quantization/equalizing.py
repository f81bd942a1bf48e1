"""Cross-layer equalization (Nagel and others, arXiv 1906.04721), by the channels' measured ranges.

A tensor has one scale, so its small channels are rounded coarsely. Where only positively homogeneous operators lie
between layers, f(k x) = k f(x), the layers before can multiply a channel by k and those after divide it again.
With r the channel's range and w that of the weights which read it, k = sqrt(w / r) shares the imbalance out evenly
(as in SmoothQuant, arXiv 2211.10438). A depthwise layer has a scale for each channel, so before one k = 1 / r.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edgewise import ops
from edgewise.graph import Array, ChannelFlow, DType, Graph, Node, Role, Value
from edgewise.ops.common import activation_of

_WORTHWHILE, _MOST_GAIN = 2, 2**12
_HOMOGENEOUS = (ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Abs, ops.Pool, ops.Resize, ops.Mean, ops.Sum, ops.ReduceMax)
_SCALABLE = (ops.Activation.NONE, ops.Activation.RELU, ops.Activation.RELU6)


@dataclass(eq=False)
class _Channels:
    """Tensors whose channels are the same ones, and the operators that make and read them."""

    values: list[Value]
    makers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)
    is_fixed: bool = False
    clamped: list[Value] = field(default_factory=list)
    """By ReLU6, which a channel may not be scaled into."""

    def absorb(self, other: "_Channels") -> "_Channels":
        self.values += other.values
        self.makers += other.makers
        self.readers += other.readers
        self.clamped += other.clamped
        self.is_fixed |= other.is_fixed
        return self


def equalized(graph: Graph, runs: Iterable[Mapping[Value, Array]]) -> tuple[Graph, int]:
    """And how many sets of channels were scaled. Each run has the graph's tensors for a sample."""
    groups = [each for each in _groups(graph) if not each.is_fixed and each.makers and each.readers]
    reach: dict[Value, Array] = {}
    for run in runs if groups else ():
        for value in (value for each in groups for value in each.values if value in run):
            reach[value] = np.maximum(np.abs(run[value]).reshape(-1, value.shape[-1]).max(0), reach.get(value, 0))
    constants = {
        (node, i): x.array for each in groups for node in (*each.makers, *each.readers) for i, x in _constants(node)
    }
    count = 0
    for group in (each for each in groups if all(value in reach for value in each.values)):
        gains = _gains(group, reach, constants)
        if gains.max() < _WORTHWHILE * gains.min():
            continue
        count += 1
        for node in group.makers:
            for i, _ in _constants(node):
                constants[node, i] = constants[node, i] * (
                    _by_filter(node, gains) if i == 1 and _is_layer(node) else gains
                )
        for node in group.readers:
            constants[node, 1] = constants[node, 1] / gains

    def scaled(node: Node) -> Node:
        new = {
            i: Value.constant(constants[node, i].astype(np.float32), x.name)
            for i, x in _constants(node)
            if (node, i) in constants
        }
        return replace(node, inputs=tuple(new.get(i, x) for i, x in enumerate(node.inputs)))

    return graph.with_nodes([*map(scaled, graph.nodes)]), count


def _gains(group: _Channels, reach: Mapping[Value, Array], constants: Mapping[tuple[Node, int], Array]) -> Array:
    sizes = np.max([reach[value] / (reach[value].max() or 1) for value in group.values], 0).astype(np.float64)
    is_alive, sizes = sizes > 0, np.maximum(sizes, 1 / _MOST_GAIN)
    columns = [
        _column_sizes(constants[node, 1]) for node in group.readers if not isinstance(node.op, ops.DepthwiseConv)
    ]
    gains = np.sqrt(np.maximum(np.max(columns, 0), 1 / _MOST_GAIN) / sizes) if columns else 1 / sizes
    gains = np.where(is_alive, gains / (gains * sizes)[sizes.argmax()], 1)  # the largest channel keeps its size
    for column in columns if is_alive.any() else ():  # a dead channel's weights must not take the whole range
        gains = np.where(is_alive, gains, np.maximum(gains, column / max((column / gains)[is_alive].max(), 1e-9)))
    for value in group.clamped:  # one that reaches 6 must stay as it is
        gains = np.clip(gains, 1, np.maximum(6 / np.maximum(reach[value], 1e-9), 1))
    return np.asarray(gains)


def _column_sizes(weights: Array) -> Array:
    """For each input channel, its greatest weight as a share of its own filter's greatest."""
    sizes = np.abs(weights).reshape(len(weights), -1, weights.shape[-1]).max(1)
    return np.asarray((sizes / np.maximum(sizes.max(1, keepdims=True), 1e-30)).max(0))


def _by_filter(node: Node, gains: Array) -> Array:
    return gains if isinstance(node.op, ops.DepthwiseConv) else gains.reshape(-1, *[1] * (node.operands[1].rank - 1))


def _constants(node: Node) -> list[tuple[int, Value]]:
    return [(i, x) for i, x in enumerate(node.inputs) if x and x.data is not None and x.dtype is DType.FLOAT32]


def _is_layer(node: Node) -> bool:
    if not isinstance(node.op, ops.Linear) or node.is_open or len(_constants(node)) != len(node.operands) - 1:
        return False
    return node.op.channel_flow(*node.inputs) is not ChannelFlow.OTHER and node.operands[0].data is None


def _carried(node: Node) -> list[Value]:
    """The operands whose channels, if multiplied by positive numbers, multiply the output's by the same."""
    op, computed = node.op, [x for x in node.data_inputs if x.data is None]
    if node.is_open or len(node.outputs) != 1 or not computed or not node.output.rank:
        return []
    alike = [x for x in computed if x.shape[-1:] == node.output.shape[-1:]]
    if isinstance(op, ops.Mul):  # the other is a gate or a constant
        return [] if not alike or node.operands[0] is node.operands[1] else [max(alike, key=lambda x: x.type.size)]
    is_separate = op.channel_flow(*node.inputs) is ChannelFlow.SEPARATE and not node.operands_as(Role.FILL)
    keeps = isinstance(op, ops.Reshaping | ops.Slice) or (
        is_separate and (op.moves_data or isinstance(op, _HOMOGENEOUS))
    )
    return (
        alike
        if alike == computed and (isinstance(op, ops.Additive) or (keeps and computed == node.data_inputs))
        else []
    )


def _groups(graph: Graph) -> list[_Channels]:
    groups: dict[Value, _Channels] = {}

    def of(value: Value) -> _Channels:
        return groups.setdefault(value, _Channels([value]))

    for node in graph.nodes:
        free = (
            [] if activation_of(node.op) not in _SCALABLE else node.operands[:1] if _is_layer(node) else _carried(node)
        )
        for value in (*(x for x in node.operands if x not in free), *(() if free else node.outputs)):
            of(value).is_fixed = True
        if free and _is_layer(node):
            of(free[0]).readers.append(node)
            of(node.output).makers.append(node)
        elif free:
            whole = functools.reduce(_Channels.absorb, dict.fromkeys(map(of, (*free, node.output))))
            whole.makers += [node] * isinstance(node.op, ops.Additive)  # for its constant, if it has one
            groups |= dict.fromkeys(whole.values, whole)
        if free and (isinstance(node.op, ops.Relu6) or activation_of(node.op) is ops.Activation.RELU6):
            of(node.output).clamped.append(node.output)
    for value in (*graph.inputs, *graph.outputs):
        of(value).is_fixed = True
    return [*dict.fromkeys(groups.values())]
