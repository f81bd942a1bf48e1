"""Other ways to write an operator that a runtime refuses or computes wrongly.

Each workaround builds its replacement, or gives None if it does not apply. It is used if the target runs the result.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edgewise import ops
from edgewise.devices import Toolchain
from edgewise.devices.micro.conditions import reach, transposed_axes
from edgewise.errors import ModelError
from edgewise.formats.tflite.operators import encode_operator, native_options, operator_name
from edgewise.graph import Array, DType, Node, Operator, Origin, Quantization, Value
from edgewise.ops import Builder
from edgewise.ops.common import activation_of
from edgewise.passes.approximate import GELU_SLOPE, approximation
from edgewise.passes.editing import reshaped
from edgewise.passes.fewer_axes import with_fewer_axes

_MAX_STEPS = 3
"""Workarounds on top of each other."""


class Workaround(NamedTuple):
    build: Callable[[Builder, Node], Value | None]
    summary: str
    rounds: bool


_WORKAROUNDS: list[tuple[Any, Workaround]] = []
_Build = Callable[[Builder, Node], Value | None]


def worked_around(
    node: Node, toolchain: Toolchain, steps: int = _MAX_STEPS
) -> tuple[list[Node], list[Workaround]] | None:
    """Nodes that the target runs and that give the node's output, and the workarounds that made them."""
    if not toolchain.is_faulty(node):
        return [node], []
    if not steps or node.is_open or len(node.outputs) != 1:
        return None
    for kinds, workaround in _WORKAROUNDS:
        if isinstance(node.op, kinds) and (nodes := _built(workaround, node)):
            parts = [part for each in nodes if (part := worked_around(each, toolchain, steps - 1))]
            if len(parts) == len(nodes):
                return [n for part in parts for n in part[0]], [workaround, *(w for part in parts for w in part[1])]
    return None


def _built(workaround: Workaround, node: Node) -> list[Node] | None:
    net, index = Builder(), node.origin.index if node.origin else 0
    try:
        if workaround.build(net, node) is None:
            return None
        *inner, last = net.nodes
        for position, each in enumerate(inner):
            each.output.name = f"{node.output.name}/{position}"
        # A toolchain knows an operator by the name and the options that its file gives it.
        encoded = [(each, *encode_operator(each)) for each in (*inner, last.writing([node.output]))]
    except ModelError:  # an operand that is not constant
        return None
    return [replace(n, origin=Origin(index, operator_name(code), native_options(code, t))) for n, code, t in encoded]


def _workaround(kinds: Any, summary: str, *, rounds: bool = False) -> Callable[[_Build], _Build]:
    def register(build: _Build) -> _Build:
        _WORKAROUNDS.append((kinds, Workaround(build, summary, rounds)))
        return build

    return register


def _like(net: Builder, node: Node, *inputs: Any, **changes: Any) -> Value:
    op: Any = node.op
    return net.apply(replace(op, **changes), *inputs, quantization=node.output.type.quantization)


# Operands


@_workaround(ops.Weighted, "stored int4 weights as int8")
def _int8_weights(net: Builder, node: Node) -> Value | None:
    x, weights, *bias = node.layer_operands
    if weights.dtype is not DType.INT4:
        return None
    wide = Value.constant(weights.array.astype(np.int8), weights.name, weights.type.quantization)
    return _like(net, node, *node.with_layer_operands(x, wide, *bias).inputs)


@_workaround(ops.Weighted, "gave int16 layers an int64 bias", rounds=True)
def _int64_bias(net: Builder, node: Node) -> Value | None:
    op: Any = node.op
    x, weights, *biases = node.layer_operands
    scales = weights.type.quantization
    if x.dtype is not DType.INT16 or scales is None or any(bias.dtype is DType.INT64 for bias in biases):
        return None
    steps = biases[0].array if biases else np.zeros(weights.shape[op.channel_axis])
    qparams = Quantization.of(np.multiply(scales.scales, x.type.scale))
    wide = Value.constant(steps.astype(np.int64), f"{node.output.name}/bias", qparams)
    return _like(net, node, *node.with_layer_operands(x, weights, wide).inputs)


@_workaround(ops.Concat, "requantized the inputs of concatenations", rounds=True)
def _one_scale(net: Builder, node: Node) -> Value | None:
    out = node.output.type
    if all(x.type.quantization == out.quantization for x in node.operands):
        return None
    rescale = functools.partial(net.apply, ops.Quantize(dtype=out.dtype), quantization=out.quantization)
    return _like(net, node, *(x if x.type.quantization == out.quantization else rescale(x) for x in node.operands))


@_workaround(ops.Concat, "split concatenations with many inputs")
def _fewer_inputs(net: Builder, node: Node) -> Value | None:
    parts, most = list(node.operands), Toolchain.max_joined
    while len(parts) > most:
        parts[:most] = [_like(net, node, *parts[:most])]
    return _like(net, node, *parts) if net.nodes else None


# Layers


@_workaround(ops.Dense, "turned dense layers into 1x1 convolutions", rounds=True)
def _as_convolution(net: Builder, node: Node) -> Value | None:
    x, weights, *bias = node.layer_operands
    if not (weights.is_constant and x.type.is_quantized):
        return None
    channels, depth = weights.shape
    inputs = reshaped(net, x, (1, 1, x.type.size // depth, depth)), reshaped(net, weights, (channels, 1, 1, depth))
    conv = ops.Conv(activation=activation_of(node.op))
    return reshaped(net, net.apply(conv, *inputs, *bias, quantization=node.output.type.quantization), node.output.shape)


@_workaround(ops.Convolution, "turned one-row convolutions into one-column ones")
def _as_column(net: Builder, node: Node) -> Value | None:
    """A row and a column of pixels are the same bytes."""
    op: Any = node.op
    x, weights, *bias = node.layer_operands
    if not x.shape[1] == weights.shape[1] == 1 < op.stride[1]:
        return None
    turned = [reshaped(net, each, (each.shape[0], each.shape[2], 1, each.shape[3])) for each in (x, weights)]
    result = _like(net, node, *turned, *bias, stride=(op.stride[1], 1), dilation=(op.dilation[1], 1))
    return reshaped(net, result, node.output.shape)


def block_diagonal(weights: Value, rows: slice, blocks: int) -> Array:
    """Those filters of a grouped convolution, which are `blocks` groups, as the filters of a plain one."""
    filters, qparams = weights.array[rows], weights.type.quantization
    count, depth = len(filters) // blocks, filters.shape[3]
    spread = np.full((*filters.shape[:3], depth * blocks), qparams.zero_points[0] if qparams else 0, filters.dtype)
    for i in range(blocks):
        spread[i * count : (i + 1) * count, ..., i * depth : (i + 1) * depth] = filters[i * count : (i + 1) * count]
    return spread


@_workaround(ops.Conv, "filled grouped convolutions' weights with zeros")
def _ungrouped(net: Builder, node: Node) -> Value | None:
    x, weights, *bias = node.layer_operands
    if (groups := x.shape[3] // weights.shape[3]) == 1:
        return None
    filled = block_diagonal(weights, slice(None), groups)
    return _like(net, node, x, Value(weights.type.reshaped(filled.shape), weights.name, filled), *bias)


def clamped(apply: Callable[..., Value], x: Value, low: float, high: float) -> Value:
    """Between two stored numbers. A bound that the number format enforces takes no operator."""
    least, greatest = x.dtype.limits if x.dtype.is_integer else (-np.inf, np.inf)
    qparams = x.type.quantization
    for op, bound, is_needed in ((ops.Maximum(), low, low > least), (ops.Minimum(), high, high < greatest)):
        if is_needed:
            limit = Value.constant(np.array([bound], x.dtype.numpy), f"{x.name}/bound", qparams)
            x = apply(op, x, limit, quantization=qparams)
    return x


@_workaround(ops.TransposeConv, "separated transposed convolutions' activations")
def _unfused(net: Builder, node: Node) -> Value | None:
    if (activation := activation_of(node.op)) is ops.Activation.NONE:
        return None
    result = _like(net, node, *node.inputs, activation=ops.Activation.NONE)
    return clamped(net.apply, result, *activation.bounds(node.output.type))


@_workaround(ops.TransposeConv, "cropped transposed convolutions with a slice")
def _uncropped(net: Builder, node: Node) -> Value | None:
    (x, weights, *bias), out, axes = node.layer_operands, node.output, transposed_axes(node)
    # An output that the filter does not reach needs one more row or column of zeros under it.
    extra = [int(axis.before + axis.inputs > reach(axis)) for axis in axes]
    whole = [reach(axis) + more * axis.stride for axis, more in zip(axes, extra, strict=True)]
    wider = max(axes[1].stride - axes[1].taps, 0)
    if whole == list(out.shape[1:3]) and not (wider or any(axis.before for axis in axes)):
        return None
    x = net.apply(ops.Pad(), x, [[0, 0], *([0, more] for more in extra), [0, 0]]) if any(extra) else x
    filled = np.pad(weights.array, [(0, 0), (0, 0), (0, wider), (0, 0)])
    weights = Value(weights.type.reshaped(filled.shape), weights.name, filled) if wider else weights
    result = _like(net, node, [out.shape[0], *whole, out.shape[3]], weights, x, *bias, padding="valid")
    return net.apply(ops.Slice(), result, [0, *(axis.before for axis in axes), 0], list(out.shape))


@_workaround(ops.AveragePool, "split padded average pools into unpadded ones")
def _unpadded(net: Builder, node: Node) -> Value | None:
    """A window over the edge averages only the real pixels, so it is a smaller window on a slice."""
    op: Any = node.op
    (x,), window = node.operands, op.window(*node.operands)
    if not (window.rows.is_padded or window.columns.is_padded):
        return None

    def part(down: tuple[int, int, int], across: tuple[int, int, int]) -> Value:
        (top, left), extent, size = zip(down, across, strict=True)
        seen = net.apply(ops.Slice(), x, [0, top, left, 0], [x.shape[0], *extent, x.shape[3]])
        return _like(net, node, seen, size=size, padding="valid")

    def joined(parts: list[Value], axis: int) -> Value:
        return net.apply(ops.Concat(axis=axis), *parts) if len(parts) > 1 else parts[0]

    return joined(
        [joined([part(d, a) for a in _unpadded_runs(window.columns)], 2) for d in _unpadded_runs(window.rows)], 1
    )


def _unpadded_runs(axis: ops.WindowAxis) -> list[tuple[int, int, int]]:
    """The start, the length and the window's size, for each window over an edge and for all the whole ones together."""
    starts = (position * axis.stride - axis.before for position in range(axis.outputs))
    spans = [(max(start, 0), min(start + axis.taps, axis.inputs)) for start in starts]
    runs = []
    for is_whole, group in itertools.groupby(spans, lambda span: span[1] - span[0] == axis.taps):
        found = list(group)
        if is_whole:
            runs.append((found[0][0], found[-1][1] - found[0][0], axis.taps))
        else:
            runs += [(start, stop - start, stop - start) for start, stop in found]
    return runs


# Activations


@_workaround(ops.Gelu, "approximated GELU with a sigmoid, within 0.0005 in float and 0.021 in int8", rounds=True)
def _sigmoid_gate(net: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    if not x.type.is_quantized:
        return approximation(net, node)
    # The product has the same integers as x, so it adds no rounding.
    slope = Value.constant(np.ones(1, x.dtype.numpy), f"{x.name}/slope", Quantization.of(GELU_SLOPE))
    steeper = net.apply(ops.Mul(), x, slope, quantization=Quantization.of(x.type.scale * GELU_SLOPE, x.type.zero_point))
    return net.apply(ops.Mul(), x, net.apply(ops.Logistic(), steeper), quantization=node.output.type.quantization)


# Axes


@_workaround(ops.SpaceToBatch, "moved the padding of SPACE_TO_BATCH_ND into a PAD")
def _padded_first(net: Builder, node: Node) -> Value | None:
    x, block, padding = node.operands
    if not padding.array.any():
        return None
    amounts = [[0, 0], *padding.array.reshape(-1, 2).tolist(), *[[0, 0]] * x.rank][: x.rank]
    return _like(net, node, net.apply(ops.Pad(), x, amounts), block, np.zeros_like(padding.array))


@_workaround(ops.Softmax | ops.L2Normalize, "reshaped normalizations to two axes")
def _as_matrix(net: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    if x.rank == 2:
        return None
    return reshaped(net, _like(net, node, reshaped(net, x, (math.prod(x.shape[:-1]), x.shape[-1]))), x.shape)


_workaround(Operator, "restated operators on at most 4 axes")(with_fewer_axes)
