"""The operators that gradients are made of. No file holds them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgewise.graph import Array, Operator, Shape, TensorType, Value
from edgewise.ops.common import broadcast, require
from edgewise.ops.linear import Convolution, DepthwiseConv, Linear
from edgewise.ops.pooling import MaxPool, Pool
from edgewise.ops.unary import Round
from edgewise.ops.window import Window, WindowAxis

if TYPE_CHECKING:
    from edgewise.ops.algebra import Term


class Geometry(NamedTuple):
    """Any layer with weights, seen as a grouped convolution."""

    images: int
    window: Window
    in_channels: int
    out_channels: int
    groups: int

    @classmethod
    def of(cls, layer: Linear, x: TensorType, weights: TensorType) -> "Geometry":
        channels = weights.shape[layer.channel_axis]
        if not isinstance(layer, Convolution):
            return cls(
                x.size // weights.shape[1], Window(WindowAxis(1, 1), WindowAxis(1, 1)), weights.shape[1], channels, 1
            )
        groups = x.shape[3] if isinstance(layer, DepthwiseConv) else x.shape[3] // weights.shape[3]
        return cls(x.shape[0], layer.window(Value(x), Value(weights)), x.shape[3], channels, groups)

    @property
    def input_shape(self) -> Shape:
        return self.images, self.window.rows.inputs, self.window.columns.inputs, self.groups, -1

    @property
    def output_shape(self) -> Shape:
        return self.images, self.window.rows.outputs, self.window.columns.outputs, self.groups, -1


def as_filters(layer: Linear, weights: Array) -> Array:
    """A view of a layer's weights as [out channels, height, width, channels of a group]."""
    return weights.swapaxes(0, layer.channel_axis) if weights.ndim == 4 else weights[:, None, None]


@dataclass(frozen=True, kw_only=True)
class Gate(Operator):
    """dy where low < y < high, and 0 elsewhere: the gradient of a clamp."""

    low: float = -math.inf
    high: float = math.inf

    def infer(self, dy: Value, y: Value) -> TensorType:
        return dy.type.reshaped(broadcast(dy, y))

    def reference(self, out: TensorType, dy: Value, y: Value) -> Array:
        is_open = ((y.array > self.low) | (self.low == -math.inf)) & ((y.array < self.high) | (self.high == math.inf))
        return np.where(is_open, dy.array, 0)


class StraightRound(Round):
    """Its gradient passes as if nothing were rounded: the straight-through estimator."""

    def gradient(self, dy: "Term", y: "Term", x: "Term") -> list["Term"]:
        return [dy]


@dataclass(frozen=True, kw_only=True)
class InputGradient(Operator):
    """The gradient of a layer's input, of `shape`, from that of its sums."""

    layer: Linear
    shape: Shape

    def infer(self, dy: Value, weights: Value) -> TensorType:
        x = dy.type.reshaped(self.shape)
        require(self.layer.infer(Value(x), weights).shape == dy.shape, f"{dy.type} is not the layer's output")
        return x

    def macs(self, out: TensorType, dy: Value, weights: Value) -> int:
        return self.layer.macs(dy.type, Value(out), weights)

    def reference(self, out: TensorType, dy: Value, weights: Value) -> Array:
        geometry = Geometry.of(self.layer, out, weights.type)
        dx, above = np.zeros(out.shape).reshape(geometry.input_shape), dy.array.reshape(geometry.output_shape)
        filters = as_filters(self.layer, weights.array.astype(np.float64))
        for (row, column), outputs, inputs in geometry.window.overlaps():
            tap = filters[:, row, column].reshape(geometry.groups, above.shape[-1], -1)
            dx[inputs] += np.einsum("nyxgo,goi->nyxgi", above[outputs], tap, optimize=True)
        return dx.reshape(out.shape).astype(out.dtype.numpy)


@dataclass(frozen=True, kw_only=True)
class WeightGradient(Operator):
    """The gradients of a layer's weights, of `shape`, and of its bias. Each comes as shares that add up to it.

    Threads can work on shares side by side, and their number does not depend on the threads. Given totals as two
    more inputs, it adds to them and has no outputs.
    """

    layer: Linear
    shape: Shape
    shares: int = 1

    def infer(self, x: Value, dy: Value, *totals: Value) -> list[TensorType]:
        weights = Value(x.type.reshaped(self.shape))
        require(self.layer.infer(x, weights).shape == dy.shape, f"{dy.type} is not the layer's output")
        types = [x.type.reshaped((self.shares, *self.shape)), x.type.reshaped((self.shares, dy.shape[-1]))]
        require(not totals or [total.type for total in totals] == types, "its totals do not match it")
        return [] if totals else types

    def macs(self, out: tuple[TensorType, ...], x: Value, dy: Value, *totals: Value) -> int:
        return self.layer.macs(dy.type, x, Value(x.type.reshaped(self.shape)))

    def reference(self, out: tuple[TensorType, ...], x: Value, dy: Value, *totals: Value) -> list[Array]:
        geometry = Geometry.of(self.layer, x.type, x.type.reshaped(self.shape))
        below = x.array.astype(np.float64).reshape(geometry.input_shape)
        above = dy.array.astype(np.float64).reshape(geometry.output_shape)
        dw, db = [total.array for total in totals] or [np.zeros(each.shape, each.dtype.numpy) for each in out]
        for (row, column), outputs, inputs in geometry.window.overlaps():
            products = np.einsum("nyxgo,nyxgi->goi", above[outputs], below[inputs], optimize=True)
            as_filters(self.layer, dw[0])[:, row, column] += products.reshape(geometry.out_channels, -1)
        db[0] += above.sum((0, 1, 2)).ravel()
        return [] if totals else [dw, db]


@dataclass(frozen=True, kw_only=True)
class PoolGradient(Operator):
    """The gradient of a pool's input x. Of equal maxima in a window, the first takes it."""

    pool: Pool

    def infer(self, dy: Value, x: Value) -> TensorType:
        require(self.pool.infer(x).shape == dy.shape, f"{dy.type} is not the pool's output")
        return x.type

    def reference(self, out: TensorType, dy: Value, x: Value) -> Array:
        dx, left = np.zeros(out.shape, out.dtype.numpy), dy.array.copy()
        greatest = self.pool.combine(np.maximum, -np.inf, x, x.array) if isinstance(self.pool, MaxPool) else None
        cells = self.pool.combine(np.add, 0, x, np.ones((1, *x.shape[1:3], 1)))
        for _, outputs, inputs in self.pool.window(x).overlaps():
            if greatest is None:
                dx[inputs] += left[outputs] / cells[outputs]
            else:
                taken = np.where(x.array[inputs] == greatest[outputs], left[outputs], 0)
                dx[inputs] += taken
                left[outputs] -= taken
        return dx


@dataclass(frozen=True, kw_only=True)
class Unmove(Operator):
    """The gradient of the first input of an operator that only moves elements: each goes back, and repeats add up.

    The other inputs are the operator's own.
    """

    movement: Operator
    shape: Shape

    def infer(self, dy: Value, *operands: Value) -> TensorType:
        x = dy.type.reshaped(self.shape)
        moved = self.movement.infer(Value(x), *operands)
        require(isinstance(moved, TensorType) and moved.shape == dy.shape, f"{dy.type} is not the movement's output")
        return x

    def reference(self, out: TensorType, dy: Value, *operands: Value) -> Array:
        places = Value.constant(np.arange(1, out.size + 1).reshape(out.shape))  # padding comes out as 0
        sources = np.asarray(self.movement.reference(places.type.reshaped(dy.shape), places, *operands))
        sums = np.bincount(sources.ravel(), dy.array.ravel(), out.size + 1)
        return sums[1:].reshape(out.shape).astype(out.dtype.numpy)


@dataclass(frozen=True, kw_only=True)
class ChannelSums(Operator):
    """For each channel, the sums of a - p and of (a - p)(b - q), as [2, shares, channels].

    With p and q near the means, the second sum loses nothing to cancellation.
    """

    shares: int = 1

    def infer(self, a: Value, p: Value, b: Value, q: Value) -> TensorType:
        suits = a.rank > 0 and a.shape == b.shape and p.shape == q.shape == a.shape[-1:]
        require(suits and a.dtype is b.dtype is p.dtype is q.dtype, f"it cannot sum {a.type} with {b.type}")
        return a.type.reshaped((2, self.shares, a.shape[-1]))

    def reference(self, out: TensorType, a: Value, p: Value, b: Value, q: Value) -> Array:
        left, right = (x.array.reshape(-1, x.shape[-1]).astype(np.float64) - c.array for x, c in ((a, p), (b, q)))
        sums = np.zeros(out.shape, out.dtype.numpy)
        sums[:, 0] = left.sum(0), (left * right).sum(0)
        return sums


@dataclass(frozen=True)
class Assign(Operator):
    """Overwrites the first input with the second."""

    def infer(self, target: Value, x: Value) -> list[TensorType]:
        require(broadcast(target, x) == target.shape and x.dtype is target.dtype, f"{x.type} is not {target.type}")
        return []

    def reference(self, out: tuple[TensorType, ...], target: Value, x: Value) -> list[Array]:
        target.array[...] = x.array
        return []
