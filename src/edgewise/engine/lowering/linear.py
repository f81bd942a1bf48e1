"""Convolutions and dense layers, with their weights packed and their bias and activation fused."""

from dataclasses import replace

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.launch import Launch, Setting, lowers, number_format
from edgewise.graph import Array, DType, Node
from edgewise.ops.fixedpoint import Multiplier


class _Layer:
    """The numbers that every layer with weights has."""

    def __init__(self, op: ops.Linear, node: Node) -> None:
        self.x, self.weights, *rest = node.operands
        self.out, bias = node.output, rest[0] if rest else None
        self.channels = self.weights.shape[op.channel_axis]
        self.multiplier: Multiplier | None = None
        self.zero_point, self.limits = 0, (0, 0, 0)
        low, high = op.activation.bounds(self.out.type)
        self.epilogue: kernels.Epilogue = kernels.FloatEpilogue(low, high)
        self.filters = self.weights.array
        if self.x.type.is_quantized:
            offset = 128 * (self.x.dtype is DType.UINT8)
            self.multiplier, self.zero_point = (
                op.multiplier(self.out.type, self.x, self.weights),
                self.x.type.zero_point,
            )
            self.limits = self.out.type.zero_point - offset, int(low) - offset, int(high) - offset
            self.epilogue = replace(
                kernels.Int8Epilogue.suiting(self.multiplier, *self.limits), is_unsigned=bool(offset)
            )
            if offset:
                self.filters = self.filters.astype(np.int16) - self.weights.type.zero_point
        self.bias = np.zeros(self.channels, np.int32) if bias is None else bias.array.ravel()

    def as_convolution(self, setting: Setting, images: int, window: ops.Window, weights: Array, groups: int) -> Launch:
        depth = groups * weights.shape[-1]
        kernel = kernels.Convolution(
            setting.machine, images, window, depth, self.channels, groups, self.epilogue, setting.threads
        )
        records = self.epilogue.pack(kernel.channel_order(), self.bias, self.multiplier)
        return Launch(kernel, (self.x, self.out, kernel.pack_weights(weights), records, self.zero_point, *self.limits))

    def as_depthwise(self, setting: Setting, window: ops.Window) -> Launch:
        images, _, width, channels = self.x.shape
        kernel = kernels.Depthwise(setting.machine, images, window, channels, self.epilogue, setting.threads)
        weights, bias = self.filters, self.bias
        if self.zero_point:
            bias = bias - self.zero_point * weights.sum((0, 1, 2), np.int64)
        records = self.epilogue.pack(kernel.channel_order(), bias, self.multiplier)
        padding = np.full(width * channels * window.rows.is_padded, self.zero_point, self.x.dtype.numpy)
        constants = kernel.pack_weights(weights), records, padding
        return Launch(kernel, (self.x, self.out, *constants, self.zero_point, *self.limits))


def _has_constant_weights(node: Node) -> bool:
    """Of the input's own number format: float32, symmetric int8, or uint8."""
    x, weights, *bias = node.operands
    dtype, grid = number_format(x, node.output), weights.type.quantization
    if dtype is not weights.dtype or any(value.data is None for value in (weights, *bias)):
        return False
    if dtype is DType.FLOAT32:
        return all(each.dtype is dtype for each in bias)
    is_plain = grid is not None and (not grid.per_channel if dtype is DType.UINT8 else not any(grid.zero_points))
    return is_plain and all(each.dtype is DType.INT32 for each in bias)


@lowers(ops.Conv)
def conv(op: ops.Conv, node: Node, setting: Setting) -> list[Launch] | None:
    if not _has_constant_weights(node):
        return None
    layer = _Layer(op, node)
    x, weights = layer.x, layer.weights
    return [
        layer.as_convolution(setting, x.shape[0], op.window(x, weights), layer.filters, x.shape[3] // weights.shape[3])
    ]


@lowers(ops.DepthwiseConv)
def depthwise(op: ops.DepthwiseConv, node: Node, setting: Setting) -> list[Launch] | None:
    if not _has_constant_weights(node):
        return None
    layer = _Layer(op, node)
    images, _, _, channels = layer.x.shape
    window = op.window(layer.x, layer.weights)
    if channels == layer.channels and kernels.Depthwise.takes(window, layer.epilogue.is_unsigned):
        return [layer.as_depthwise(setting, window)]
    filters = np.ascontiguousarray(layer.filters.swapaxes(0, 3))
    return [layer.as_convolution(setting, images, window, filters, groups=channels)]


@lowers(ops.Dense)
def dense(op: ops.Dense, node: Node, setting: Setting) -> list[Launch] | None:
    if not _has_constant_weights(node):
        return None
    layer = _Layer(op, node)
    rows = layer.out.type.size // layer.channels
    return [layer.as_convolution(setting, rows, ops.Window(ops.Sweep(1, 1), ops.Sweep(1, 1)), layer.filters, 1)]
