"""Find the channels that have one value whatever the input, and fold them into the biases of the layers that read them.

Each channel's least and greatest stored value is carried forward (interval arithmetic). A layer's constant channel
gets weights of zero, and so do the weights that read one, unless padding stands beside a value other than zero.
In floats, only a channel of zeros is folded, since anything else would change the rounding.
"""

import numpy as np

from edgewise import ops
from edgewise.graph import Array, ChannelFlow, DType, Graph, Node, Quantization, Value
from edgewise.ops.qparams import bias_qparams

_Ranges = dict[Value, Array]
"""[2, channels]."""


def fold_constant_channels(graph: Graph) -> Graph:
    ranges: _Ranges = {}
    nodes = []
    for node in graph.nodes:
        if is_plain_layer(node):
            node = _folded(node, ranges)
        elif flow_of(node) is not ChannelFlow.OTHER and any(x in ranges for x in node.operands):
            _follow(node, ranges)
        nodes.append(node)
    return graph.with_nodes(nodes)


def flow_of(node: Node) -> ChannelFlow:
    """A reshape that only joins the last axis to those before it repeats the channels, which counts as separate."""
    if node.has_effects or node.is_open or len(node.outputs) != 1 or not (node.output.rank and node.output.type.size):
        return ChannelFlow.OTHER
    if any(x.type.quantization and x.type.quantization.per_channel for x in (*node.data_inputs, node.output)):
        return ChannelFlow.OTHER
    if isinstance(node.op, ops.Weighted) and not is_plain_layer(node):
        return ChannelFlow.OTHER
    if isinstance(node.op, ops.Reshape | ops.Squeeze):
        (x, *_), out = node.operands, node.output
        return ChannelFlow.SEPARATE if x.rank and out.shape[-1] % x.shape[-1] == 0 else ChannelFlow.OTHER
    return ChannelFlow.MIXED if isinstance(node.op, ops.Dense) else node.op.channel_flow(*node.inputs)


def is_plain_layer(node: Node) -> bool:
    """In floats or in signed integers, with constant weights, and with no groups but single channels."""
    if not isinstance(node.op, ops.Linear) or node.is_open or node.has_effects:
        return False
    x, weights, *bias = node.operands
    if (
        any(each.data is None for each in (weights, *bias))
        or not (x.rank and x.type.size)
        or weights.dtype is DType.UINT8
    ):
        return False
    tensors = (x.type, weights.type, node.output.type)
    if not (all(each.dtype.is_float for each in tensors) or all(each.is_quantized for each in tensors)):
        return False
    return (
        weights.shape[-1] % x.shape[-1] == 0
        if isinstance(node.op, ops.Dense)
        else weights.shape[-1] == x.shape[-1] or x.shape[-1] == 1
    )


def _range(x: Value, ranges: _Ranges) -> Array:
    ends = x.dtype.limits if x.dtype.is_integer else (-np.inf, np.inf)
    return ranges.get(x, np.array(ends)[:, None].repeat(x.shape[-1] if x.rank else 1, 1))


def _folded(node: Node, ranges: _Ranges) -> Node:
    op, (x, weights, *rest), out = node.op, node.operands, node.output
    assert isinstance(op, ops.Linear)
    is_integer, count = x.type.is_quantized, weights.shape[op.channel_axis]
    low, high = np.tile(_range(x, ranges) - (x.type.zero_point if is_integer else 0), weights.shape[-1] // x.shape[-1])
    if isinstance(op, ops.Convolution) and any(map(any, op.window(x, weights).padding)):
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    others = tuple(axis for axis in range(weights.rank) if axis != op.channel_axis)
    offsets = (rest[0].array.ravel() if rest else np.zeros(count)).astype(np.int64 if is_integer else np.float32)
    elements, is_folded = weights.array, (low == high) & (is_integer | (low == 0))
    if is_integer:
        up, down = (
            part(elements, 0).sum(tuple(set(others) - {weights.rank - 1}), np.int64, keepdims=True)
            for part in (np.maximum, np.minimum)
        )
        sums = offsets + np.array([(up * a + down * b).sum(others) for a, b in ((low, high), (high, low))])
        if np.abs(sums).max() >= 2**31:  # the runtime's sums could wrap
            return node
        offsets = offsets + ((up + down) * (low * is_folded)).sum(others)
    else:
        is_zero = ~(elements * ~is_folded).any(others)
        sums = np.where(is_zero, offsets, np.array([[-np.inf], [np.inf]]))
    bias = rest[0] if rest else None
    if is_integer and np.abs(sums * 2.0 ** op.multiplier(out.type, x, weights).exponent).max() >= 2**31:
        return node
    ends = op.finish(sums - (bias.array.ravel() if bias else 0), out.type.reshaped(sums.shape), x, weights, bias)
    ranges[out] = np.sort(ends, 0).astype(np.int64 if is_integer else np.float32)
    is_constant = ends[0] == ends[1]
    if not (is_constant.any() or is_folded.any()):
        return node
    elements = elements * ~(is_folded | np.expand_dims(is_constant, others))
    if is_integer:
        dtype = bias.dtype if bias else DType.INT64 if x.dtype is DType.INT16 else DType.INT32
        scales = (
            bias.type.quantization
            if bias
            else bias_qparams(x.type.scale, weights.type.quantization or Quantization.of(1))
        )
        bias = Value.constant(
            np.where(is_constant, sums[0], offsets).astype(dtype.numpy), bias.name if bias else "bias", scales
        )
    return node.with_layer_operands(x, Value(weights.type, weights.name, elements), bias)


def _follow(node: Node, ranges: _Ranges) -> None:
    """A channel is constant if its operands are, and the result is the same everywhere."""
    computed = [x for x in node.operands if x.data is None]
    if isinstance(node.op, ops.Weighted) or not set(computed) <= set(node.data_inputs):
        return
    known = [
        np.equal(*_range(x, ranges)) for x in (node.data_inputs if flow_of(node) is ChannelFlow.JOINED else computed)
    ]
    out = node.output
    if flow_of(node) is ChannelFlow.JOINED:
        is_known = np.concatenate(known)
    else:
        is_known = np.all([np.resize(each, out.shape[-1]) for each in known], 0)
    if not is_known.any() or not (out.dtype.is_float or out.dtype.is_integer):
        return
    arrays = {
        x: np.broadcast_to(np.nan_to_num(_range(x, ranges)[0], posinf=0, neginf=0), x.shape or 1)
        .astype(x.dtype.numpy)
        .reshape(x.shape)
        for x in computed
    }
    result = ops.evaluate(node, arrays)[0].reshape(-1, out.shape[-1])
    ranges[out] = np.where(is_known & (result == result[0]).all(0), result[0], _range(out, {}))
