"""Convolutions and dense layers, with their weights packed and their bias and activation fused."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.launch import Argument, Launch, Setting, lowers, number_format, packed
from edgewise.graph import Array, DType, Node, Value
from edgewise.ops.backward import Geometry, as_filters

Order = Callable[[Array], Array]


class FloatLayer:
    """A layer's numbers, as kernels take them. Its weights and bias need not be constants."""

    def __init__(self, activation: ops.Activation, weights: Value, bias: Value | None) -> None:
        self.weights, self.bias = weights, bias
        self.epilogue: kernels.Epilogue = kernels.FloatEpilogue(*activation.value)
        self.zero_point, self.limits = 0, (0, 0, 0)

    def filters(self, pack: Order, *, as_float: bool = False) -> Argument:
        return packed(self.weights, pack)

    def records(self, channels: Array, *, holds_zero_point: bool = False) -> Argument:
        if self.bias is None:
            return np.zeros(channels.shape, np.float32)
        return packed(self.bias, lambda bias: bias.ravel()[channels])


class _ByteLayer(FloatLayer):
    def __init__(self, op: ops.Linear, node: Node) -> None:
        (x, weights, *bias), out = node.operands, node.output.type
        offset, (low, high) = 128 * (x.dtype is DType.UINT8), op.activation.bounds(out)
        self.multiplier, self.zero_point = op.multiplier(out, x, weights), x.type.zero_point
        self.limits = out.zero_point - offset, int(low) - offset, int(high) - offset
        self.epilogue = replace(kernels.Int8Epilogue.suiting(self.multiplier, *self.limits), is_unsigned=bool(offset))
        self.steps = weights.array.astype(np.int16) - weights.type.zero_point if offset else weights.array
        self.offsets = bias[0].array.ravel() if bias else np.zeros(weights.shape[op.channel_axis], np.int32)

    def filters(self, pack: Order, *, as_float: bool = False) -> Argument:
        return pack(self.steps.astype(np.float32) if as_float else self.steps)

    def records(self, channels: Array, *, holds_zero_point: bool = False) -> Argument:
        """The depthwise kernel multiplies x as it is stored, so its bias makes up for the zero point."""
        excess = self.zero_point * self.steps.sum((0, 1, 2), np.int64) if holds_zero_point else 0
        return self.epilogue.pack(channels, self.offsets - excess, self.multiplier)


def is_plain_depthwise(layer: ops.Linear, geometry: Geometry, is_unsigned: bool = False) -> bool:
    keeps_channels = isinstance(layer, ops.DepthwiseConv) and geometry.in_channels == geometry.out_channels
    return keeps_channels and kernels.Depthwise.takes(geometry.window, is_unsigned)


def depthwise_launch(kernel: kernels.Depthwise, numbers: FloatLayer, x: Value, out: Value) -> Launch:
    padding = np.full(x.shape[2] * x.shape[3] * kernel.window.rows.is_padded, numbers.zero_point, x.dtype.numpy)
    weights = numbers.filters(kernel.pack_weights, as_float=True)
    records = numbers.records(kernel.channel_order(), holds_zero_point=True)
    return Launch(kernel, (x, out, weights, records, padding, numbers.zero_point, *numbers.limits))


def _numbers(op: ops.Linear, node: Node) -> FloatLayer | None:
    """For weights of the input's own number format: float32, or constants in symmetric int8 or in uint8."""
    x, weights, *bias = node.operands
    dtype, grid = number_format(x, node.output), weights.type.quantization
    if dtype is DType.FLOAT32 and number_format(*node.operands) is dtype:
        return FloatLayer(op.activation, weights, bias[0] if bias else None)
    if dtype is not weights.dtype or grid is None or any(value.data is None for value in (weights, *bias)):
        return None
    is_plain = not grid.per_channel if dtype is DType.UINT8 else not any(grid.zero_points)
    return _ByteLayer(op, node) if is_plain and all(each.dtype is DType.INT32 for each in bias) else None


@lowers(ops.Conv)
@lowers(ops.Dense)
@lowers(ops.DepthwiseConv)
def layer(op: ops.Linear, node: Node, setting: Setting) -> list[Launch] | None:
    if (numbers := _numbers(op, node)) is None:
        return None
    (x, weights, *_), out, epilogue = node.operands, node.output, numbers.epilogue
    geometry = Geometry.of(op, x.type, weights.type)
    if is_plain_depthwise(op, geometry, epilogue.is_unsigned):
        return [
            depthwise_launch(
                kernels.Depthwise(setting.machine, *geometry[:3], epilogue, setting.threads), numbers, x, out
            )
        ]
    kernel = kernels.Convolution(setting.machine, *geometry, epilogue, setting.threads)
    filters = numbers.filters(lambda elements: kernel.pack_weights(as_filters(op, elements)))
    return [
        Launch(kernel, (x, out, filters, numbers.records(kernel.channel_order()), numbers.zero_point, *numbers.limits))
    ]
