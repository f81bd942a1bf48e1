"""Pools, reductions and norms."""

import numpy as np

from edgewise import ops
from edgewise.graph import DType

from support.cases.maker import CHANNELS, case


def _pool(kind, micro, litert=""):
    @case(micro, litert, name=kind.__name__)
    def pool(m):
        size, padding = m.pair(1, 7), m.pick("same", "valid")
        op = kind(size=size, stride=m.pair(1, 3), padding=padding, activation=m.activation())
        return m.net.apply(op, m.image(size, (1, 1), padding, m.pick(*CHANNELS)))


def _reduction(kind, micro, litert="", name=None):
    @case(micro, litert, name=name or kind.__name__)
    def reduction(m):
        shape = [*m.pair(1, 3), 2] if kind in (ops.Product, ops.ReduceAny, ops.ReduceAll) else m.shape(2)
        axes = m.pick([1, -2], [-1], m.rng.choice(len(shape), m.between(1, len(shape)), replace=False).tolist())
        keep_dims = m.pick(True, False) or len({axis % len(shape) for axis in axes}) == len(shape)
        rescaled = m.pick(None, m.range()) if kind in (ops.Mean, ops.Sum) else None
        return m.net.apply(kind(keep_dims=keep_dims), m.input(shape), axes, quantization=rescaled)


def _position(kind):
    @case("float32 int8", "uint8 int32", name=kind.__name__)
    def position(m):
        x = m.input(m.shape(2))
        dtype = DType.INT64 if m.dtype == "uint8" else DType.INT32
        return m.net.apply(kind(dtype=dtype), x, [m.between(-x.rank, x.rank - 1)])


for each in (ops.MaxPool, ops.AveragePool):
    _pool(each, "float32 int8 int16", "uint8")
_pool(ops.L2Pool, "float32")
_reduction(ops.Mean, "float32 int8 int16", "uint8", "mean")
_reduction(ops.Sum, "float32 int8 int16", "uint8")
_reduction(ops.Product, "", "float32")
for each in (ops.ReduceMax, ops.ReduceMin):
    _reduction(each, "float32 int8", "uint8 int16 int32")
_reduction(ops.ReduceAll, "bool")
_reduction(ops.ReduceAny, "", "bool")
for each in (ops.ArgMax, ops.ArgMin):
    _position(each)


@case("float32 int8", "int32")
def cumulative_sum(m):
    x, op = m.input(m.shape()), ops.CumSum(exclusive=m.pick(True, False), reverse=m.pick(True, False))
    return m.net.apply(op, x, np.int32(m.between(-x.rank, x.rank - 1)), quantization=m.range(-3, 0))


@case("float32 int8 int16", "uint8")
def softmax(m):
    return m.net.apply(ops.Softmax(beta=m.pick(1.0, 0.5, 2.5)), m.input(m.shape(), m.range(-7, 0)))


@case("int8")
def softmax_to_int16(m):
    return m.net.apply(ops.Softmax(dtype=DType.INT16), m.input(m.shape()))


@case("float32 int8")
def log_softmax(m):
    return m.net.apply(ops.LogSoftmax(), m.input(m.shape(), m.range(-7, 0)))


@case("float32 int8", "uint8")
def l2_normalize(m):
    return m.net.apply(ops.L2Normalize(), m.input(m.shape()))


@case("", neither="float32")
def local_response_norm(m):
    op = ops.LocalResponseNorm(radius=m.between(0, 5), bias=2.0, alpha=0.125, beta=m.pick(0.5, 0.75))
    return m.net.apply(op, m.input(m.shape(4)))


@case("", "float32 int8 uint8")
def top_k(m):
    x = m.input(m.shape())
    return m.net.apply_all(ops.TopK(), x, np.int32(m.between(1, x.shape[-1])))


@case("", "float32")
def spectrum(m):
    lengths = [2 ** m.between(0, 3), 2 ** m.between(1, 5)]
    transform = m.net.apply(ops.RealFourier(), m.input([2, *m.pair(1, 20)]), lengths)
    return tuple(m.net.apply(ops.ComplexPart(part=part), transform) for part in ("real", "imag", "abs"))
