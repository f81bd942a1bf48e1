"""Pooling of [N, C, ...] over any number of spatial axes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.formats.decompositions.axes import from_images, move_axis, reshape, to_images
from edgewise.formats.decompositions.geometry import Plane, Stepping, require_spatial
from edgewise.formats.decompositions.slicing import pad, require_tabulable
from edgewise.graph import Array, Operator, Value
from edgewise.ops import Builder
from edgewise.ops.common import require


def max_pool(net: Builder, x: Value, window: Sequence[Stepping], *, ceil_mode: bool = False) -> Value:
    window = fitted(x, window, ceil_mode=ceil_mode)
    if _is_planar(window):
        return _pool_plane(net, x, ops.MaxPool, window)
    return _reduce_windows(net, x, ops.ReduceMax(), window, lowest(x))


def average_pool(
    net: Builder, x: Value, window: Sequence[Stepping], *, ceil_mode: bool = False, counts_padding: bool = False
) -> Value:
    """With `counts_padding`, the given padding counts as zeros; what `ceil_mode` adds to it never does."""
    full = fitted(x, window, ceil_mode=ceil_mode)
    if counts_padding:
        given = [(step.before, min(step.after, whole.after)) for step, whole in zip(window, full, strict=True)]
        x = pad(net, x, [(0, 0), (0, 0), *given])
        full = [replace(step, before=0, after=step.after - after) for step, (_, after) in zip(full, given, strict=True)]
    if _is_planar(full):
        return _pool_plane(net, x, ops.AveragePool, full)
    sums = _reduce_windows(net, x, ops.Sum(), full, 0)
    require_tabulable(math.prod(sums.shape[2:]))
    counts = []
    for size, step in zip(x.shape[2:], full, strict=True):
        seen = positions(size, step) - step.before
        counts.append(((seen >= 0) & (seen < size)).sum(1))
    return net.apply(ops.Div(), sums, np.maximum(functools.reduce(np.multiply.outer, counts), 1).astype(x.dtype.numpy))


def sum_pool(net: Builder, x: Value, window: Sequence[Stepping], *, ceil_mode: bool = False) -> Value:
    window = fitted(x, window, ceil_mode=ceil_mode)
    mean = average_pool(net, x, window, counts_padding=True)
    return net.apply(ops.Mul(), mean, math.prod(step.taps for step in window))


def global_pool(net: Builder, x: Value, reduction: Operator) -> Value:
    """A reduction that keeps its axes, such as `Mean(keep_dims=True)`, over every spatial axis."""
    require(x.rank >= 2, f"it needs a batch and channels, but its input is {x.type}")
    if x.rank == 2:
        return x
    return move_axis(net, net.apply(reduction, move_axis(net, x, 1, -1), range(1, x.rank - 1)), -1, 1)


def fitted(x: Value, window: Sequence[Stepping], *, ceil_mode: bool) -> list[Stepping]:
    require_spatial(x, window)
    return [step.rounded_up(size) if ceil_mode else step for size, step in zip(x.shape[2:], window, strict=True)]


def positions(size: int, step: Stepping) -> Array:
    """[outputs, taps]: where each tap of each window lies along the padded axis."""
    require_tabulable(step.outputs(size) * step.taps)
    starts = np.arange(step.outputs(size)) * step.stride
    return np.asarray(starts[:, None] + np.arange(step.taps) * step.dilation, np.int32)


def lowest(x: Value) -> float:
    return x.dtype.limits[0] if x.dtype.is_integer else -math.inf


def _is_planar(window: Sequence[Stepping]) -> bool:
    return len(window) <= 3 and all(step.span == step.taps > max(step.pads) for step in window)


def _pool_plane(net: Builder, x: Value, kind: type[ops.Pool], window: Sequence[Stepping]) -> Value:
    if len(window) == 3:
        return _pool_volume(net, x, kind, window)
    plane, images = Plane.of(window), to_images(net, x)
    op = kind(size=plane.size, stride=plane.stride, padding=plane.padding(images.shape[1:3]))
    return from_images(net, net.apply(op, images), x.rank)


def _pool_volume(net: Builder, x: Value, kind: type[ops.Pool], window: Sequence[Stepping]) -> Value:
    """A box is separable: each frame is pooled as an image, and then the frames as the rows of one."""
    (count, channels, frames, height, width), (depth, *plane) = x.shape, window

    def pooled(volume: Value, shape: Sequence[int], steps: Sequence[Stepping]) -> Value:
        images = reshape(net, volume, shape)
        if all(step.taps == step.stride == 1 for step in steps):
            return images
        return move_axis(net, _pool_plane(net, move_axis(net, images, -1, 1), kind, steps), 1, -1)

    flat = pooled(move_axis(net, x, 1, -1), (count * frames, height, width, channels), plane)
    deep = pooled(flat, (count, frames, math.prod(flat.shape[1:3]), channels), [depth, Stepping()])
    return move_axis(net, reshape(net, deep, (*deep.shape[:2], *flat.shape[1:])), -1, 1)


def _reduce_windows(net: Builder, x: Value, reduction: Operator, window: Sequence[Stepping], fill: float) -> Value:
    """A box is separable, so one axis is done at a time."""
    for axis, step in enumerate(window, 2):
        seen = positions(x.shape[axis], step)
        is_real = (seen >= step.before) & (seen < step.before + x.shape[axis])
        if fill and is_real.any(1).all():  # a maximum may see an element twice, and then needs no infinite padding
            seen = np.where(is_real, seen, np.where(is_real, seen, -1).max(1, keepdims=True)) - step.before
        else:
            x = pad(net, x, [step.pads if i == axis else (0, 0) for i in range(x.rank)], fill=fill)
        x = net.apply(reduction, net.apply(ops.Gather(axis=axis), x, seen), [axis + 1])
    return x
