"""Convolutions, dense layers and products of matrices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder, Kind, Var
from edgewise.aot.kernels.conv import Convolution
from edgewise.aot.kernels.depthwise import Depthwise
from edgewise.aot.kernels.elementwise import Fold, Formula, fold
from edgewise.aot.kernels.epilogue import Layer
from edgewise.aot.kernels.patches import edges
from edgewise.aot.lowering import formulas
from edgewise.aot.lowering.context import Lowering, each_row, height_of, lowers, refusal
from edgewise.aot.lowering.elementwise import tail_after
from edgewise.aot.lowering.movement import positions, rearrange
from edgewise.aot.scheduling.steps import Form, Port, Site
from edgewise.graph import Array, DType, Node, Quantization, TensorType, Value
from edgewise.kernels import Walk, strides_of
from edgewise.ops.fixedpoint import Multiplier, ratio
from edgewise.ops.linear import Weighted
from edgewise.ops.window import Window, WindowAxis
from edgewise.units import ceil_div

_MOST_EDGES = 8
"""Each pixel that reads padding has code of its own. With more, the padding is written out."""
_MOST_ROWS = 128
"""Of a window, since each is an argument."""


def layer_of(
    x: Value,
    weights: Value,
    bias: Value | None,
    out: TensorType,
    bounds: tuple[float, float],
    multiplier: Multiplier | None,
    *,
    is_wide: bool = False,
    axis: int = 0,
) -> Layer:
    """`axis` is the weights' axis of output channels."""
    if weights.data is None or (bias and bias.data is None):
        raise refusal(why=" with weights that are computed")
    is_integer = multiplier is not None and weights.dtype in (DType.INT8, DType.INT4) and x.dtype.bits <= 16
    if not (is_integer or x.dtype is weights.dtype is DType.FLOAT32):
        raise refusal(x, weights)
    filters, count = weights.data.swapaxes(axis, 0), weights.shape[axis]
    filters = filters.reshape(count, 1, 1, -1) if weights.rank == 2 else filters
    offsets = (bias.array.ravel() if bias else np.zeros(count)).astype(np.int64 if is_integer else np.float32)
    multiplier = multiplier and Multiplier(*(np.broadcast_to(each, count) for each in multiplier))
    if (
        multiplier and not is_wide and (multiplier.mantissa < 0).any()
    ):  # the sign moves to the weights, where it is free
        signs = np.where((multiplier.mantissa < 0) & (filters.min((1, 2, 3)) > weights.dtype.limits[0]), -1, 1)
        filters, offsets = filters * signs.astype(np.int8)[:, None, None, None], offsets * signs
        multiplier = multiplier._replace(mantissa=multiplier.mantissa * signs)
    return Layer(
        filters, offsets, x.type, out, bounds, multiplier, is_wide, weights.dtype is DType.INT4, name="weights"
    )


def _weighted(op: Weighted, node: Node) -> Layer:
    (x, weights, *rest), out = node.layer_operands, node.output.type
    bias = rest[0] if rest else None
    multiplier = op.multiplier(out, x, weights) if op.is_quantized(x, weights, bias) else None
    is_wide = x.dtype is DType.INT16 and op.sums_in_64_bits(bias)
    return layer_of(x, weights, bias, out, op.activation.bounds(out), multiplier, is_wide=is_wide, axis=op.channel_axis)


def _with_tail(layer: Layer, out: Value, lowering: Lowering) -> tuple[Layer, Value, list[Value]]:
    if (found := tail_after(out, lowering)) is None:
        return layer, out, []
    tail, node, others = found
    lowering.absorb(node)
    if not others and (lift := -out.dtype.limits[0]):
        unsigned = TensorType(DType.UINT8, out.shape, Quantization.of(out.type.scale, out.type.zero_point + lift))
        layer = replace(layer, out=unsigned, bounds=(layer.bounds[0] + lift, layer.bounds[1] + lift))
    return replace(layer, tail=tail), node.output, others


def _form(call: Convolution | Depthwise, others: int, lag: float = 1) -> Form:
    def emit(f: Builder, site: Site) -> None:
        call(f, [*site.writes, *site.reads[:others]], site.reads[others:], site.scratch)

    return Form(emit, call.scratch, lag)


def pointwise(lowering: Lowering, layer: Layer, x: Value, out: Value) -> None:
    """Each output pixel comes from as many consecutive elements of x."""
    layer, out, others = _with_tail(layer, out, lowering)
    pixels = out.type.size // len(layer.weights)
    height = height_of(out.type) if pixels % height_of(out.type) == 0 else 1
    whole = Convolution(lowering.core, layer, each_row(pixels))
    by_row = _form(Convolution(lowering.core, layer, each_row(pixels // height)), len(others)) if height > 1 else None
    *reads, write = (lowering.port(each, each_row(height)) for each in (*others, x, out))
    lowering.add(reads, [write], _form(whole, len(others), whole.pixels / pixels), by_row, height)


def _windowed(lowering: Lowering, layer: Layer, x: Value, out: Value, window: Window) -> None:
    (rows, columns), (channels, *_, depth) = (window.rows, window.columns), layer.weights.shape
    groups, border = x.shape[3] // depth, np.array(layer.zero_point, x.dtype.numpy)
    covers = all(axis.taps == axis.inputs and axis.outputs == 1 and not axis.is_padded for axis in (rows, columns))
    if groups == 1 and (covers or (rows.is_pointwise and columns.is_pointwise)):
        pointwise(lowering, replace(layer, weights=layer.weights.reshape(channels, 1, 1, -1)), x, out)
        return
    if columns.inputs == 1 and columns.is_pointwise:  # as one long row, its pixels can share the weights
        rows, columns, layer = columns, rows, replace(layer, weights=layer.weights.swapaxes(1, 2))
    if rows.taps > _MOST_ROWS:
        raise refusal(why=f" with a window of over {_MOST_ROWS} rows")
    if len(edges(columns)) > _MOST_EDGES:
        image = positions(x).reshape(x.shape[0], rows.inputs, columns.inputs, -1)
        image = np.pad(image, ((0, 0), (0, 0), (columns.before, columns.after), (0, 0)))
        rearrange(lowering, [x], image, x := Value(x.type.reshaped(image.shape)), border)
        columns = replace(columns, inputs=image.shape[2], before=0)
    layer, out, others = _with_tail(layer, out, lowering)
    is_depthwise = depth == 1 and groups == channels
    call = (
        Depthwise(lowering.core, layer, columns) if is_depthwise else Convolution(lowering.core, layer, columns, groups)
    )
    reads = [
        *(lowering.port(each, each_row(rows.outputs)) for each in others),
        Port(lowering.buffer(x), rows, border.tobytes()),
    ]
    lowering.add_rows(reads, out, _form(call, len(others)), x.shape[0], rows.outputs)


@lowers(ops.Dense)
def dense(op: ops.Dense, node: Node, lowering: Lowering) -> None:
    x, weights, *bias = node.layer_operands
    if weights.data is None and not bias and op.activation is ops.Activation.NONE and x.dtype is not DType.INT16:
        rows = Value(x.type.reshaped((x.type.size // weights.shape[1], weights.shape[1])))
        lowering.buffers[rows] = lowering.buffer(x)
        _product(lowering, ops.MatMul(transpose_b=True), rows, weights, node.output)
    else:
        pointwise(lowering, _weighted(op, node), x, node.output)


@lowers(ops.Convolution)
def convolution(op: ops.Convolution, node: Node, lowering: Lowering) -> None:
    _windowed(lowering, _weighted(op, node), node.operands[0], node.output, op.window(*node.operands[:2]))


@lowers(ops.TransposeConv)
def transposed(op: ops.TransposeConv, node: Node, lowering: Lowering) -> None:
    """One convolution gives each phase of the stride as channels of its own, and then they are put in their places."""
    layer, (x, weights, *_), out = _weighted(op, node), node.layer_operands, node.output
    window, channels = op.window((out.shape[1], out.shape[2]), weights), out.shape[3]
    (rows, down), (columns, across) = _phases(window.rows), _phases(window.columns)
    filters = np.pad(layer.weights, ((0, 0), (0, 1), (0, 1), (0, 0)))[
        :, down[:, None, :, None], across[None, :, None, :]
    ]
    count = len(down) * len(across)
    layer = replace(
        layer,
        weights=np.moveaxis(filters, 0, 2).reshape(count * channels, rows.taps, columns.taps, -1),
        bias=np.tile(layer.bias, count),
        multiplier=layer.multiplier and Multiplier(*(np.tile(each, count) for each in layer.multiplier)),
    )
    phases = Value(out.type.reshaped((out.shape[0], rows.outputs, columns.outputs, count * channels)))
    _windowed(lowering, layer, x, phases, Window(rows, columns))
    places = positions(phases).reshape(*phases.shape[:3], len(down), len(across), channels).swapaxes(2, 3)
    image = places.reshape(out.shape[0], rows.outputs * len(down), -1, channels)
    rearrange(lowering, [phases], image[:, : out.shape[1], : out.shape[2]], out)


def _phases(mirror: WindowAxis) -> tuple[WindowAxis, Array]:
    """The window over the input, and the transposed filter's tap for each phase and each of its taps, or -1."""
    distances = np.arange(mirror.stride)[:, None] + mirror.before - np.arange(mirror.taps) * mirror.dilation
    phase, tap = np.nonzero(distances % mirror.stride == 0)
    offsets = distances[phase, tap] // mirror.stride
    before = max(-int(offsets.min()), 0)
    taps = np.full((mirror.stride, int(offsets.max()) + before + 1), -1)
    taps[phase, offsets + before] = tap
    return WindowAxis(mirror.outputs, ceil_div(mirror.inputs, mirror.stride), taps.shape[1], before=before), taps


@lowers(ops.MatMul)
def matmul(op: ops.MatMul, node: Node, lowering: Lowering) -> None:
    (a, b), out = node.operands, node.output
    is_plain = b.dtype is DType.FLOAT32 or (b.dtype is DType.INT8 and b.type.is_quantized and not b.type.zero_point)
    if b.data is not None and b.rank == 2 and is_plain and not op.transpose_a:
        multiplier = ratio(a.type.scale * b.type.scale, out.type.scale) if out.type.is_quantized else None
        bounds, is_wide = ops.Activation.NONE.bounds(out.type), a.dtype is DType.INT16
        layer = layer_of(a, b, None, out.type, bounds, multiplier, is_wide=is_wide, axis=int(not op.transpose_b))
        pointwise(lowering, layer, a, out)
    else:
        _product(lowering, op, a, b, out)


def _product(lowering: Lowering, op: ops.MatMul, a: Value, b: Value, out: Value) -> None:
    if a.dtype is not b.dtype:
        raise refusal(a, b)
    shape = op.infer(a, b).shape
    (*left, row, inner), (*right, depth, column) = (strides_of(x.shape, shape) for x in (a, b))
    (row, inner), (depth, column) = (
        (row, inner)[:: -1 if op.transpose_a else 1],
        (depth, column)[:: -1 if op.transpose_b else 1],
    )
    kept = Walk.over(shape, strides_of(shape), (*left, row, 0), (*right, 0, column))
    folded = Walk.over([a.shape[-2 if op.transpose_a else -1]], [inner], [depth])
    kind, zero_points, finish = Kind.FLOAT, (0, 0), Formula(formulas.clamp, (formulas.UNBOUNDED,))
    if out.type.is_quantized:
        multiplier, zero_points = (
            ratio(a.type.scale * b.type.scale, out.type.scale),
            (a.type.zero_point, b.type.zero_point),
        )
        kind, finish = Kind.INT, formulas.rescaling(multiplier, out.type)
        if a.dtype is DType.INT16:
            kind, finish = (
                Kind.LONG,
                Formula(_wide, (*map(int, multiplier.shortened()), out.type.zero_point, out.dtype.limits)),
            )
    elif not a.dtype.is_float:
        raise refusal(a, b)
    spec = Fold(Formula(multiply_add, (zero_points,)), finish, 0, (out.dtype, a.dtype, b.dtype), kept, folded, kind)
    lowering.add_whole([a, b], [out], lambda f, site: fold(f, *site.writes, *site.reads, spec=spec))


def multiply_add(f: Builder, total: Var, a: Var, b: Var, zero_points: Sequence[int]) -> Var:
    a, b = a - zero_points[0], b - zero_points[1]
    return total + f.convert(a * b, DType.INT64) if total.kind is Kind.LONG else f.multiply_add(a, b, total)


def _wide(f: Builder, total: Var, short: int, shift: int, zero_point: int, limits: tuple[int, int]) -> Var:
    return f.clamp(f.convert((total * short >> shift - 1) + 1 >> 1, DType.INT32) + zero_point, *limits)
