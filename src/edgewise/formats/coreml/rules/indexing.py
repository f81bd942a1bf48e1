"""Taking elements at positions that a tensor gives."""

import numpy as np

from edgewise import ops
from edgewise.formats import idioms
from edgewise.formats.coreml.rule import layer, operation
from edgewise.formats.coreml.rules.common import CHANNELS, positions
from edgewise.graph import DType, Shape, Value
from edgewise.ops import Builder
from edgewise.ops.common import require, resolve_axis


def counting(net: Builder, shape: Shape, axis: int) -> Value:
    """A tensor whose elements are their own positions along an axis."""
    idioms.require_tabulable(shape[axis])
    ramp = Value.constant(np.arange(shape[axis], dtype=np.int32))
    return idioms.broadcast(net, idioms.along(net, ramp, axis, len(shape)), shape)


def coordinates(net: Builder, indices: Value, axis: int) -> Value:
    """For each element, its own coordinates, but with its value along that axis."""
    axis = resolve_axis(axis, indices.rank)
    parts = [positions(net, indices) if i == axis else counting(net, indices.shape, i) for i in range(indices.rank)]
    return net.apply(ops.Stack(axis=-1), *parts)


@operation("gather")
@layer("gather")
def gather(net: Builder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    return net.apply(ops.Gather(axis=axis, batch_dims=batch_dims), x, positions(net, indices))


@operation("gather_nd")
@layer("gatherND")
def gather_nd(net: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(0 <= batch_dims < indices.rank, f"{indices.type} cannot have {batch_dims} batch axes")
    batch = [counting(net, (*indices.shape[:-1], 1), axis) for axis in range(batch_dims)]
    return net.apply(ops.GatherNd(), x, idioms.concat(net, [*batch, positions(net, indices)], -1))


@operation("gather_along_axis")
@layer("gatherAlongAxis")
def gather_along_axis(net: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    require(x.rank == indices.rank, f"{indices.type} cannot point into {x.type}")
    return net.apply(ops.GatherNd(), x, coordinates(net, indices, axis))


@layer("embeddingND")
def embedding_nd(net: Builder, x: Value, *, weights: Value, bias: Value | None = None) -> Value:
    """Each word is a column of the weights. Its vector takes the place of the last axis."""
    words = positions(net, idioms.reshape(net, x, x.shape[:-1]))
    vectors = net.apply(ops.Gather(), idioms.transpose(net, weights, (1, 0)), words)
    return idioms.scale_and_shift(net, vectors, None, bias)


@layer("embedding")
def embedding(net: Builder, x: Value, *, weights: Value, bias: Value | None = None) -> Value:
    vectors = embedding_nd(net, idioms.reshape(net, x, (*x.shape[:CHANNELS], 1)), weights=weights, bias=bias)
    return idioms.reshape(net, vectors, (*vectors.shape, 1, 1))


@operation("one_hot")
def one_hot(
    net: Builder,
    indices: Value,
    on_value: Value | None = None,
    off_value: Value | None = None,
    *,
    one_hot_vector_size: int,
    axis: int = -1,
) -> Value:
    on, off = on_value or np.int32(1), off_value or np.int32(0)
    return net.apply(ops.OneHot(axis=axis), positions(net, indices), [one_hot_vector_size], on, off)


@layer("oneHot")
def one_hot_layer(
    net: Builder, x: Value, one_hot_vector_size: int, *, axis: int, on_value: float, off_value: float
) -> Value:
    on, off = np.float32(on_value), np.float32(off_value)
    return net.apply(ops.OneHot(axis=axis), positions(net, x), [one_hot_vector_size], on, off)


@operation("non_zero")
@layer("whereNonZero")
def non_zero(net: Builder, x: Value) -> Value:
    return idioms.cast(net, net.apply(ops.Where(), x), DType.INT32)


@operation("reverse_sequence")
def reverse_sequence(net: Builder, x: Value, lengths: Value, *, seq_axis: int = 0, batch_axis: int = 0) -> Value:
    """Position t of a sequence of n comes from n - 1 - t, where that is within it."""
    times = counting(net, x.shape, resolve_axis(seq_axis, x.rank))
    ends = idioms.along(net, positions(net, lengths), batch_axis, x.rank)
    mirrored = net.apply(ops.Sub(), net.apply(ops.Sub(), ends, 1), times)
    sources = net.apply(ops.Select(), net.apply(ops.Less(), times, ends), mirrored, times)
    return gather_along_axis(net, x, sources, axis=seq_axis)


@layer("reverseSeq")
def reverse_sequence_layer(net: Builder, x: Value, lengths: Value, *, sequence_axis: int, batch_axis: int) -> Value:
    return reverse_sequence(net, x, lengths, seq_axis=sequence_axis, batch_axis=batch_axis)
