"""Operators that multiply by weights: convolution, depthwise convolution and the dense layer."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgewise.errors import UnsupportedError
from edgewise.graph import Array, DType, Operator, TensorType, Value
from edgewise.ops.common import Activation, centred, is_int8, require, require_rank
from edgewise.ops.fixedpoint import Multiplier, ratio
from edgewise.ops.window import Padding, Pair, Window


@dataclass(frozen=True, kw_only=True)
class Linear(Operator):
    """activation(sum of x * weights + bias). In int8 the sum is exact in 32 bits, and then rescaled."""

    activation: Activation = Activation.NONE
    channel_axis: ClassVar[int] = 0
    """The weights' axis of output channels."""

    @abstractmethod
    def output_shape(self, x: Value, weights: Value) -> tuple[int, ...]: ...

    @abstractmethod
    def accumulate(self, x: Value, weights: Value, elements: Array) -> Array:
        """The sums, given x's elements in float64, which holds any 32-bit sum exactly."""

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        require(x.type.size and weights.type.size, "its input or its weights are empty")
        shape = self.output_shape(x, weights)
        if bias is not None:
            require(bias.type.size == shape[-1], f"it has {shape[-1]} channels, but a bias of {bias.type}")
        return x.type.reshaped(shape)

    def macs(self, out: TensorType, x: Value, weights: Value, bias: Value | None = None) -> int:
        return out.size * weights.type.size // weights.shape[self.channel_axis]

    def reference(self, out: TensorType, x: Value, weights: Value, bias: Value | None = None) -> Array:
        quantized = self.is_quantized(x, weights, bias)
        sums = self.accumulate(x, weights, (centred(x) if quantized else x.array).astype(np.float64))
        sums = sums.reshape(out.shape) + (0 if bias is None else bias.array.ravel())
        if quantized:
            sums = self.multiplier(out, x, weights).apply(sums.astype(np.int64)) + out.zero_point
        return self.activation.apply(sums, out)

    def is_quantized(self, x: Value, weights: Value, bias: Value | None) -> bool:
        quantized = is_int8(x, weights)
        if bias is not None and bias.dtype is not (DType.INT32 if quantized else DType.FLOAT32):
            raise UnsupportedError(f"edgewise cannot add a bias of {bias.dtype} to {x.dtype} products")
        return quantized

    def multiplier(self, out: TensorType, x: Value, weights: Value) -> Multiplier:
        """From the sums' scale to the output's."""
        return ratio(x.type.scale * self.weight_scales(weights), out.scale)

    def weight_scales(self, weights: Value) -> Array:
        quantization = weights.type.quantization
        if quantization is None or any(quantization.zero_points):
            raise UnsupportedError("edgewise needs int8 weights to have scales, and zero points of 0")
        if quantization.per_channel and quantization.axis != self.channel_axis:
            raise UnsupportedError("edgewise needs the weights' scales to follow the output channels")
        return np.array(quantization.scales)


@dataclass(frozen=True, kw_only=True)
class Convolution(Linear):
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = "same"

    def window(self, x: Value, weights: Value) -> Window:
        require_rank(x, 4)
        require_rank(weights, 4)
        image, size = (x.shape[1], x.shape[2]), (weights.shape[1], weights.shape[2])
        return Window.over(image, size, self.stride, self.dilation, self.padding)

    def output_shape(self, x: Value, weights: Value) -> tuple[int, ...]:
        window = self.window(x, weights)
        require(self.matches(x, weights), f"its weights of {weights.type} do not suit an input of {x.type}")
        return x.shape[0], window.rows.outputs, window.columns.outputs, weights.shape[self.channel_axis]

    @abstractmethod
    def matches(self, x: Value, weights: Value) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Conv(Convolution):
    """2-D convolution of x [N, H, W, C] with weights [out channels, height, width, C / groups]."""

    def matches(self, x: Value, weights: Value) -> bool:
        groups, left_over = divmod(x.shape[3], weights.shape[3])
        return left_over == 0 and weights.shape[0] % groups == 0

    def accumulate(self, x: Value, weights: Value, elements: Array) -> Array:
        _, height, width, depth = weights.shape
        groups = x.shape[3] // depth
        filters = weights.array.astype(np.float64).reshape(groups, -1, height, width, depth)
        sums = sum(
            seen.reshape(-1, groups, depth).swapaxes(0, 1) @ filters[:, :, row, column].swapaxes(1, 2)
            for row, column, seen in self.window(x, weights).views(elements, 0)
        )
        return np.swapaxes(sums, 0, 1)


@dataclass(frozen=True, kw_only=True)
class DepthwiseConv(Convolution):
    """Each channel of x [N, H, W, C] convolved by itself, with weights [1, height, width, C * multiplier]."""

    channel_axis: ClassVar[int] = 3

    def matches(self, x: Value, weights: Value) -> bool:
        return weights.shape[0] == 1 and weights.shape[3] % x.shape[3] == 0

    def accumulate(self, x: Value, weights: Value, elements: Array) -> Array:
        repeated = elements.repeat(weights.shape[3] // x.shape[3], axis=3)
        views = self.window(x, weights).views(repeated, 0)
        return np.asarray(sum(seen * weights.array[0, row, column] for row, column, seen in views))


@dataclass(frozen=True, kw_only=True)
class Dense(Linear):
    """x, cut into rows of K, times the transpose of weights [out channels, K]."""

    keep_dims: bool = False
    """Keep x's leading axes, instead of flattening them into one."""

    def output_shape(self, x: Value, weights: Value) -> tuple[int, ...]:
        require_rank(weights, 2)
        channels, depth = weights.shape
        suits = x.shape[-1:] == (depth,) if self.keep_dims else x.type.size % depth == 0
        require(suits, f"its weights of {weights.type} do not suit an input of {x.type}")
        return (*x.shape[:-1], channels) if self.keep_dims else (x.type.size // depth, channels)

    def accumulate(self, x: Value, weights: Value, elements: Array) -> Array:
        return np.asarray(elements.reshape(-1, weights.shape[1]) @ weights.array.astype(np.float64).T)

    def multiplier(self, out: TensorType, x: Value, weights: Value) -> Multiplier:
        scales = self.weight_scales(weights)
        if len(scales) > 1:
            return super().multiplier(out, x, weights)
        # With a single scale the runtime multiplies in float32 (GetQuantizedConvolutionMultipler).
        return ratio(np.float32(x.type.scale) * scales.astype(np.float32), out.scale)
