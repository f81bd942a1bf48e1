"""Convolutions and dense layers, with their weights packed and their bias and activation fused."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from edgewise import jit, kernels, ops
from edgewise.engine.lowering.launch import (
    Argument,
    Launch,
    Packed,
    Scratch,
    Setting,
    lowers,
    number_format,
    packed,
    reach_of,
)
from edgewise.graph import Array, DType, Node, Value
from edgewise.ops.backward import Geometry, as_filters
from edgewise.ops.fixedpoint import Multiplier
from edgewise.ops.hybrid import is_hybrid, real_weights

Order = Callable[[Array], Array]
MAX_TRAINED_EXPANSION = 2
"""Of a layer's activations: the most that weights may expand to, if they must be transformed in every step."""


class FloatLayer:
    """A layer's weights, bias and epilogue, as kernels take them. Its weights and bias need not be constants."""

    def __init__(self, activation: ops.Activation, weights: Value, bias: Value | None) -> None:
        self.weights, self.bias = weights, bias
        self.epilogue: kernels.Epilogue = kernels.FloatEpilogue(*activation.value)
        self.zero_point, self.limits = 0, (0, 0, 0)

    def filters(self, pack: Order) -> Argument:
        return packed(self.weights, pack)

    def records(self, channels: Array, zero: int = 0) -> Argument:
        """`zero` is what the kernel multiplies where x is a real zero. The bias makes up for it."""
        if self.bias is None:
            return np.zeros(channels.shape, np.float32)
        return packed(self.bias, lambda bias: bias.ravel()[channels])


class _IntegerLayer(FloatLayer):
    epilogue: kernels.Int8Epilogue | kernels.Int16Epilogue

    def __init__(self, op: ops.Linear, node: Node, machine: jit.Machine) -> None:
        (x, weights, *bias), out = node.operands, node.output.type
        offset, (low, high) = 128 * (x.dtype is DType.UINT8), op.activation.bounds(out)
        self.multiplier, self.zero_point = op.multiplier(out, x, weights), x.type.zero_point
        self.limits = out.zero_point - offset, int(low) - offset, int(high) - offset
        self.integer_weights = weights.array.astype(np.int16) - weights.type.zero_point if offset else weights.array
        self.integer_bias = bias[0].array.ravel() if bias else np.zeros(weights.shape[op.channel_axis], np.int32)
        self.summed = tuple(axis for axis in range(weights.rank) if axis != op.channel_axis)
        if x.dtype is DType.INT16:
            self.epilogue = kernels.Int16Epilogue()
            return
        reach = np.abs(self.integer_weights, dtype=np.int16).sum(self.summed, np.int64) * reach_of(x)
        self._simplify_constant_channels(reach)
        reach += np.abs(self.integer_bias, dtype=np.int64)
        epilogue = kernels.Int8Epilogue.for_multiplier(self.multiplier, *self.limits, reach, machine)
        self.epilogue = replace(epilogue, is_unsigned=bool(offset))

    def _simplify_constant_channels(self, reach: Array) -> None:
        """A dead channel has a huge bias and a tiny factor, which would deny the whole layer the quick rescaling."""
        bias, (zero_point, low, high) = self.integer_bias.astype(np.int64), self.limits
        least, most = (
            np.clip(self.multiplier.apply(bias + each), low - zero_point, high - zero_point) for each in (-reach, reach)
        )
        is_constant = (least == most) & (np.abs(bias) + reach < 2**31) & (self.multiplier.exponent <= 0)
        if is_constant.any():
            mantissa, exponent = self.multiplier
            self.integer_weights = self.integer_weights * np.expand_dims(~is_constant, self.summed)
            self.integer_bias = np.where(is_constant, 4 * least, bias)
            self.multiplier = Multiplier(np.where(is_constant, 2**30, mantissa), np.where(is_constant, -1, exponent))

    def filters(self, pack: Order) -> Argument:
        return pack(self.integer_weights)

    def records(self, channels: Array, zero: int = 0) -> Argument:
        excess = zero * self.integer_weights.sum(self.summed, np.int64) if zero else 0
        return self.epilogue.pack(channels, self.integer_bias - excess, self.multiplier)


def is_plain_depthwise(layer: ops.Linear, geometry: Geometry) -> bool:
    keeps_channels = isinstance(layer, ops.DepthwiseConv) and geometry.in_channels == geometry.out_channels
    return keeps_channels and kernels.Depthwise.supports(geometry.window)


def depthwise_launch(kernel: kernels.Depthwise, params: FloatLayer, x: Argument, out: Value) -> Launch:
    length = kernel.sizes[0][1] * kernel.channels * kernel.window.rows.is_padded
    weights, records = params.filters(kernel.pack_weights), params.records(kernel.channel_order())
    return Launch(kernel, (x, out, weights, records, np.zeros(length, np.float32), *params.limits))


def _byte_dots(epilogue: kernels.Epilogue, setting: Setting) -> jit.ByteDots | None:
    return jit.byte_dots(setting.machine) if epilogue.element == epilogue.weight_type == jit.I8 else None


def _depthwise_launch(geometry: Geometry, params: FloatLayer, x: Argument, out: Value, setting: Setting) -> Launch:
    epilogue, shape = params.epilogue, (setting.machine, *geometry[:3])
    if isinstance(epilogue, kernels.FloatEpilogue):
        return depthwise_launch(kernels.Depthwise(*shape, epilogue, setting.threads), params, x, out)
    kernel = kernels.IntegerDepthwise(*shape, epilogue, setting.threads, _byte_dots(epilogue, setting))
    padding = np.full(geometry.window.columns.inputs * kernel.channels, params.zero_point, out.dtype.numpy)
    records = params.records(kernel.channel_order(), kernel.staged_zero(params.zero_point))
    weights = params.filters(kernel.pack_weights)
    return Launch(kernel, (x, out, weights, records, padding, params.zero_point, *params.limits))


def convolution_launch(
    op: ops.Linear, geometry: Geometry, params: FloatLayer, x: Argument, out: Argument, setting: Setting
) -> Launch:
    epilogue, dots = params.epilogue, _byte_dots(params.epilogue, setting)
    kernel = kernels.Convolution(setting.machine, *geometry, epilogue, setting.threads, dots=dots)
    filters = params.filters(lambda elements: kernel.pack_weights(as_filters(op, elements)))
    records = params.records(kernel.channel_order(), kernel.staged_zero(params.zero_point))
    return Launch(kernel, (x, out, filters, records, params.zero_point, *params.limits))


def winograd_launch(
    geometry: Geometry, params: FloatLayer, x: Argument, out: Value, setting: Setting, filters: Order = lambda w: w
) -> Launch | None:
    """`filters` gives the weights as [out channels, height, width, in channels]."""
    epilogue, side = params.epilogue, kernels.Winograd.best_side(*geometry[:4])
    if not isinstance(epilogue, kernels.FloatEpilogue) or side is None or geometry.groups > 1:
        return None
    kernel, constant = (
        kernels.Winograd(setting.machine, *geometry[:4], side, epilogue, setting.threads),
        params.weights.data,
    )
    activations = kernel.squares * side**2 * (geometry.in_channels + geometry.out_channels)
    is_heavy = kernel.span**2 * geometry.in_channels * geometry.out_channels > MAX_TRAINED_EXPANSION * activations
    if not setting.expands_weights or (constant is None and is_heavy):
        return None
    if constant is None:
        taps = cast(Packed, params.filters(lambda elements: kernel.pack_taps(filters(elements))))
        transform = kernels.WinogradFilters(
            setting.machine, kernel.span, kernel.taps, taps.places.shape[1], setting.threads
        )
    weights = taps._replace(transform=transform) if constant is None else kernel.pack_weights(filters(constant))
    zeros = np.zeros(geometry.window.columns.inputs * geometry.in_channels, np.float32)
    return Launch(kernel, (x, out, weights, params.records(kernel.channel_order()), zeros, *params.limits))


def _layer_params(op: ops.Linear, node: Node, machine: jit.Machine) -> FloatLayer | None:
    """For float32, dynamic range, or constant weights in symmetric int8 or in uint8."""
    x, weights, *rest = node.operands
    dtype, qparams, bias = number_format(x, node.output), weights.type.quantization, rest[0] if rest else None
    if dtype is DType.FLOAT32:
        if is_hybrid(x, weights) and weights.data is not None:
            weights = Value.constant(real_weights(weights).astype(np.float32), weights.name)
        return FloatLayer(op.activation, weights, bias) if number_format(weights, *rest) is dtype else None
    if dtype is None or qparams is None or any(value.data is None for value in (weights, *rest)):
        return None
    if dtype is DType.INT16:
        return _IntegerLayer(op, node, machine) if _sums_in_32_bits(op, x, weights, bias) else None
    is_plain = dtype is weights.dtype and (
        not qparams.per_channel if dtype is DType.UINT8 else not any(qparams.zero_points)
    )
    return _IntegerLayer(op, node, machine) if is_plain and all(each.dtype is DType.INT32 for each in rest) else None


def _sums_in_32_bits(op: ops.Linear, x: Value, weights: Value, bias: Value | None) -> bool:
    """Whether no int16 input can overflow the kernel's sums, before the bias joins them."""
    if weights.dtype is not DType.INT8 or x.type.zero_point or not op.sums_in_64_bits(bias):
        return False
    by_channel = np.moveaxis(np.abs(weights.array, dtype=np.int32), op.channel_axis, 0)
    return op.is_quantized(x, weights, bias) and bool(by_channel.reshape(len(by_channel), -1).sum(1).max() < 2**16)


def _rounding(op: ops.Linear, x: Value, weights: Value, out: Scratch, setting: Setting) -> Launch:
    """A dynamic-range layer runs in float, on an input that is first rounded to int8 steps."""
    length, is_asymmetric = op.sample_size(x, weights), op.rounds_asymmetrically(weights)
    return Launch(
        kernels.RoundRows(setting.machine, x.type.size // length, length, setting.threads, is_asymmetric), (x, out)
    )


@lowers(ops.Conv, ops.Dense, ops.DepthwiseConv)
def layer(op: ops.Linear, node: Node, setting: Setting) -> list[Launch] | None:
    if (params := _layer_params(op, node, setting.machine)) is None:
        return None
    (x, weights, *_), out = node.operands, node.output
    geometry = Geometry.of(op, x.type, weights.type)
    source = Scratch(x.type.nbytes) if is_hybrid(x, weights) else x
    first = [_rounding(op, x, weights, source, setting)] if isinstance(source, Scratch) else []
    if is_plain_depthwise(op, geometry):
        return [*first, _depthwise_launch(geometry, params, source, out, setting)]
    winograd = winograd_launch(geometry, params, source, out, setting) if isinstance(op, ops.Conv) else None
    return [*first, winograd or convolution_launch(op, geometry, params, source, out, setting)]
