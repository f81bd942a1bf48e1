"""Quantization-aware training: a float graph that rounds as its quantized file does (Jacob and others, 2018)."""

from collections.abc import Mapping
from dataclasses import replace

from edgewise import ops
from edgewise.graph import Graph, OutputScale, TensorType, Value
from edgewise.ops.algebra import Term
from edgewise.ops.backward import StraightRound
from edgewise.ops.qparams import LEAST_SPAN

_ALMOST_HALF = 0.49
"""Of a step. A clamp so far outside the range rounds the same, and passes the gradient of a value at its end."""


def rounded_tensors(twin: Graph, formats: Mapping[Value, TensorType]) -> dict[Value, TensorType]:
    """Those of the twin's quantized tensors that go into some layer. The scores stay as they are, for the loss."""
    before_layers: set[Value] = set()
    for node in reversed(twin.nodes):
        if ops.macs(node) or not before_layers.isdisjoint(node.outputs):
            before_layers.update(node.operands)
    rounding = (
        n for n in twin.nodes if n.op.output_scale is not OutputScale.SHARED and not isinstance(n.op, ops.Dequantize)
    )
    return {y: formats[y] for node in rounding for y in node.outputs if y in formats and y in before_layers}


def with_rounding(twin: Graph, tensors: Mapping[Value, TensorType], weights: Mapping[Value, TensorType]) -> Graph:
    """The tensors keep their ranges. The weights, which are inputs, get their scales from their present values."""
    net = ops.Builder()
    current = {x: _as_weights(Term(net, x), format).value for x, format in weights.items()}
    for node in twin.nodes:
        net.nodes.append(node.reading(current))
        first = len(net.nodes)
        current |= {y: _in_range(Term(net, y), tensors[y]).value for y in node.outputs if y in tensors}
        for added in net.nodes[first:]:
            added.origin = node.origin
    return replace(twin, nodes=net.nodes)


def _in_range(x: Term, format: TensorType) -> Term:
    low, high = (limit - format.zero_point for limit in format.dtype.limits)
    steps = (x * (1 / format.scale)).at_least(low - _ALMOST_HALF).at_most(high + _ALMOST_HALF)
    return steps.apply(StraightRound()) * format.scale


def _as_weights(w: Term, format: TensorType) -> Term:
    """With the scales that `requantize` will choose."""
    assert format.quantization
    kept = format.quantization.axis if format.quantization.per_channel else None
    axes, (low, high) = [axis for axis in range(len(w.shape)) if axis != kept], format.dtype.limits

    def greatest(x: Term) -> Term:
        return x.apply(ops.ReduceMax(keep_dims=True), axes).at_least(LEAST_SPAN)

    is_symmetric = low < 0 and not any(format.quantization.zero_points)
    step = greatest(w.apply(ops.Abs())) / high if is_symmetric else (greatest(w) + greatest(-w)) / (high - low)
    return (w / step).apply(StraightRound()) * step
