"""Pooling, and the mean over axes."""

import math
from dataclasses import dataclass

import numpy as np

from edgewise.graph import Array, Operator, TensorType, Value
from edgewise.ops.common import Activation, centred, integers, is_int8, require, require_rank, resolve_axis, saturate
from edgewise.ops.fixedpoint import Multiplier, ratio
from edgewise.ops.window import Padding, Pair, Window


@dataclass(frozen=True, kw_only=True)
class Pool(Operator):
    """Padding takes no part in a pool, and int8 elements keep their scale."""

    size: Pair
    stride: Pair = (1, 1)
    padding: Padding = "valid"
    activation: Activation = Activation.NONE

    def window(self, x: Value) -> Window:
        require_rank(x, 4)
        window = Window.over((x.shape[1], x.shape[2]), self.size, self.stride, (1, 1), self.padding)
        for sweep in (window.rows, window.columns):
            require(max(sweep.before, sweep.after) < sweep.taps, "some of its windows hold only padding")
        return window

    def infer(self, x: Value) -> TensorType:
        window = self.window(x)
        return x.type.reshaped((x.shape[0], window.rows.outputs, window.columns.outputs, x.shape[3]))


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pool):
    """The greatest element under each window of x [N, H, W, C]."""

    def reference(self, out: TensorType, x: Value) -> Array:
        is_int8(x)
        greatest = np.full(out.shape, -np.inf)
        for _, _, seen in self.window(x).views(x.array.astype(np.float64), -np.inf):
            greatest = np.maximum(greatest, seen)
        return self.activation.apply(greatest, out)


@dataclass(frozen=True, kw_only=True)
class AveragePool(Pool):
    """The mean under each window of x [N, H, W, C]. In int8, ties round away from zero."""

    def reference(self, out: TensorType, x: Value) -> Array:
        total, count = (
            np.asarray(sum(seen for _, _, seen in self.window(x).views(elements, 0)))
            for elements in (x.array.astype(np.float64), np.ones((1, *x.shape[1:3], 1)))
        )
        mean = np.sign(total) * ((np.abs(total) + count // 2) // count) if is_int8(x) else total / count
        return self.activation.apply(mean, out)


@dataclass(frozen=True, kw_only=True)
class Mean(Operator):
    """The mean of x over `axes`."""

    keep_dims: bool = False

    def resolve(self, x: Value, axes: Value) -> tuple[int, ...]:
        return tuple(sorted({resolve_axis(axis, x.rank) for axis in integers(axes)}))

    def infer(self, x: Value, axes: Value) -> TensorType:
        reduced = self.resolve(x, axes)
        require(all(x.shape[axis] for axis in reduced), "it takes the mean of nothing")
        if self.keep_dims:
            return x.type.reshaped(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        return x.type.reshaped(size for axis, size in enumerate(x.shape) if axis not in reduced)

    def multiplier(self, out: TensorType, x: Value, count: int) -> Multiplier:
        """The change of scale, with the division by `count` folded in as QuantizedMeanOrSum folds it."""
        mantissa, exponent = ratio(x.type.scale, out.scale)
        headroom = min(count.bit_length() - 1, 31 + int(exponent))
        return Multiplier((mantissa << headroom) // count, exponent - headroom)

    def reference(self, out: TensorType, x: Value, axes: Value) -> Array:
        reduced = self.resolve(x, axes)
        if not is_int8(x):
            return np.asarray(x.array.mean(reduced, np.float64, keepdims=self.keep_dims), np.float32)
        total = centred(x).sum(reduced, keepdims=self.keep_dims)
        count = math.prod(x.shape[axis] for axis in reduced)
        return saturate(self.multiplier(out, x, count).apply(total) + out.zero_point, out)
