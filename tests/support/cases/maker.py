"""Drawing random operands, and registering cases.

Sizes cluster around the edges of vectors of 4, 8 and 16 lanes, and of tiles of up to 8 pixels and 4 vectors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgewise import Builder, Quantization, ops
from edgewise.graph import DType, TensorType, Value
from edgewise.ops.common import store

CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97]
ALL_CASES = {}


class Case(NamedTuple):
    make: Callable
    dtype: str
    judge: str | None
    """The runtime to compare with: "micro" or "litert". None where a test of its own has the oracle."""
    steps: int
    """How far an integer result may lie from the judge's."""


def case(micro="float32 int8", litert="", neither="", *, name=None, steps=0):
    """Registers a maker of models for the number formats that each runtime judges."""

    def register(make):
        for judge, dtypes in (("micro", micro), ("litert", litert), (None, neither)):
            for dtype in dtypes.split():
                ALL_CASES[f"{name or make.__name__}-{dtype}"] = Case(make, dtype, judge, steps)
        return make

    return register


class Maker:
    """Draws from one seed, since hypothesis would otherwise spend a small budget on near-identical tiny cases."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype, self.net = np.random.default_rng(seed), dtype, Builder()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pair(self, low, high):
        return self.between(low, high), self.between(low, high)

    def shape(self, least=1, most=4):
        return [*(self.between(1, 5) for _ in range(self.between(least, most) - 1)), self.pick(*CHANNELS)]

    def range(self, low=-7, high=-3, dtype=None):
        dtype = DType(dtype or self.dtype)
        if dtype not in (DType.INT8, DType.UINT8, DType.INT16):
            return None
        least, greatest = dtype.limits
        scale = 2.0 ** self.pick(self.rng.uniform(low, high), self.between(low, high))  # powers of two make ties
        if dtype is DType.INT16:
            return Quantization.of(scale / 256)
        return Quantization.of(scale, self.pick(least, 0, self.between(least, greatest)))

    def input(self, shape, quantization=None):
        return self.net.input(shape, self.dtype, quantization or self.range())

    def plain(self, shape, dtype):
        return self.net.input(shape, dtype)

    def constant(self, real, quantization=None):
        """Real numbers in the case's number format."""
        quantization = quantization or self.range()
        tensor = TensorType(DType(self.dtype), np.shape(real), quantization)
        return Value.constant(store(np.asarray(real), tensor), "constant", quantization)

    def state(self, shape, dtype, quantization=None):
        return Value(TensorType(DType(dtype), tuple(shape), quantization), "state", is_state=True)

    def weights(self, shape, axis=None, dtype="int8", reach=None):
        """With a scale for each index along `axis`, or one for all. Their size suits a sum over the other axes."""
        reach = reach or 2 * (np.prod(shape) / shape[axis or 0]) ** -0.5
        if dtype == "float32":
            return Value.constant(self.rng.uniform(-reach, reach, shape).astype(np.float32), "weights")
        (low, high), count = DType(dtype).limits, 1 if axis is None else shape[axis]
        scales = self.rng.uniform(1, 2, count) * reach / (high - low)
        quantization = Quantization.of(scales, self.between(90, 160) if dtype == "uint8" else 0, axis or 0)
        elements = self.rng.integers(low + 1, high + 1, shape).astype(DType(dtype).numpy)
        return Value(TensorType(DType(dtype), tuple(shape), quantization), "weights", elements)

    def bias(self, count, x, weights, dtype=None):
        real = self.rng.normal(0, 1, count)
        if not x.type.is_quantized:
            return Value.constant(real.astype(np.float32), "bias")
        scales = np.array(weights.type.quantization.scales) * x.type.scale
        dtype = dtype or (np.int64 if x.dtype is DType.INT16 else np.int32)
        return Value.constant(np.clip(real / scales, -(2**29), 2**29).astype(dtype), "bias", Quantization.of(scales))

    def activation(self):
        return self.pick(*ops.Activation)

    def image(self, size, dilation, padding, channels):
        least = [1 if padding == "same" else (k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
        return self.input((self.pick(1, 1, 2), *(n + self.pick(0, self.between(0, 18)) for n in least), channels))

    def layer(self, op, x, shape):
        if self.dtype in ("uint8", "int16"):
            axis = None if self.dtype == "uint8" else op.channel_axis
            weights = self.weights(shape, axis, "uint8" if axis is None else "int8")
            bias = self.bias(shape[op.channel_axis], x, weights)
            return self.net.apply(op, x, weights, bias, quantization=self.range(-6, -3))
        fan_in = np.prod(shape) // shape[op.channel_axis]
        weights = self.rng.normal(0, fan_in**-0.5, shape)
        bias = self.rng.normal(0, 1, shape[op.channel_axis])
        return self.net.layer(op, x, weights, bias, quantization=self.range(self.pick(-7, -7, -14), -3))
