"""Gathers, scatters and fills."""

import numpy as np

from edgewise import ops
from edgewise.graph import DType

from support.cases.maker import case


def _positions(m, shape, sizes):
    return m.rng.integers(0, sizes, shape).astype(np.int32)


@case("float32 int8")
def gather(m):
    x = m.input(m.shape())
    axis = m.between(0, x.rank - 1)
    batch = m.between(0, axis)
    indices = _positions(m, (*x.shape[:batch], *m.pair(1, 3)[: m.between(1, 2)]), x.shape[axis])
    return m.net.apply(ops.Gather(axis=m.pick(axis, axis - x.rank), batch_dims=batch), x, indices)


@case("float32 int8")
def gather_nd(m):
    x = m.input(m.shape())
    depth = m.between(1, x.rank)
    return m.net.apply(ops.GatherNd(), x, _positions(m, (*m.pair(1, 3), depth), x.shape[:depth]))


@case("", "float32")
def scatter_nd(m):
    shape = m.shape()
    depth = m.between(1, len(shape))
    return m.net.apply(ops.ScatterNd(), _positions(m, (9, depth), shape[:depth]), m.input((9, *shape[depth:])), shape)


@case("float32 int8")
def embedding(m):
    table = m.input(m.shape(2))
    return m.net.apply(ops.EmbeddingLookup(), _positions(m, 5, table.shape[0]), table)


@case("", "int8 int4")
def hybrid_embedding(m):
    table = m.weights((9, 2 * m.between(1, 9)), m.pick(None, 0), m.dtype)
    return m.net.apply(ops.EmbeddingLookup(dtype=DType.FLOAT32), _positions(m, 5, 9), table)


@case("float32 int8 int16 int32")
def update_slice(m):
    x = m.input(m.shape())
    update = m.input([m.between(1, size) for size in x.shape], x.type.quantization)
    return m.net.apply(ops.UpdateSlice(), x, update, [m.between(-1, size) for size in x.shape])


@case("", "float32")
def one_hot(m):
    indices = m.rng.integers(-1, 6, m.pair(1, 4)).astype(np.int32)
    return m.net.apply(ops.OneHot(axis=m.between(-1, 2)), indices, np.int32(5), m.input(()), m.input(()))


@case("", "bool")
def where(m):
    return m.net.apply(ops.Where(), m.rng.random(m.shape()) < 0.5)


@case("", "float32 int8")
def tile(m):
    x = m.input(m.shape())
    return m.net.apply(ops.Tile(), x, [m.between(1, 3) for _ in x.shape])


@case("float32 int8")
def broadcast_to(m):
    shape = m.shape()
    return m.net.apply(ops.BroadcastTo(), m.input([m.pick(1, size) for size in shape]), [2, *shape])


@case("int32 int64")
def broadcast_shapes(m):
    shape = m.shape(2)
    return m.net.apply(ops.BroadcastShapes(), m.constant([m.pick(1, size) for size in shape]), m.constant(shape[1:]))


@case("float32 int8 int32")
def fill(m):
    return m.net.apply(ops.Fill(), m.shape(), m.input(()))


@case("float32 int8 int32 int64")
def zeros_like(m):
    return m.net.apply(ops.ZerosLike(), m.input(m.shape()))


@case("", "float32 int32")
def count(m):
    start, delta = m.rng.uniform(-9, 9), m.pick(-1, 1) * m.rng.uniform(1, 4)
    return m.net.apply(ops.Range(), *map(m.constant, (start, start + delta * m.rng.uniform(2, 20), delta)))


@case("", "int32")
def unique(m):
    return m.net.apply_all(ops.Unique(dtype=m.pick(DType.INT32, DType.INT64)), _positions(m, 20, 9))


@case("", "float32")
def segment_sum(m):
    x = m.input(m.shape())
    return m.net.apply(ops.SegmentSum(), x, np.cumsum([0, *m.rng.integers(0, 2, x.shape[0] - 1)]).tolist())


@case("", "float32")
def reverse_sequence(m):
    x = m.input(m.shape(2))
    batch, time = m.rng.permutation(x.rank)[:2].tolist()
    lengths = _positions(m, x.shape[batch], x.shape[time] + 1)
    return m.net.apply(ops.ReverseSequence(time_axis=time, batch_axis=batch), x, lengths)


@case("", "float32")
def best_boxes(m):
    limits = np.int32(m.between(1, 30)), m.pick(0.1, 0.5), m.pick(-9.0, 2.0)
    return m.net.apply_all(ops.BestBoxes(), m.input((30, 4)), m.input([30]), *limits)
