"""Operators with weights, in each number format."""

import numpy as np

from edgewise import Quantization, ops
from edgewise.graph import Value

from support.cases.maker import CHANNELS, case


def _sliding(m):
    size = m.pick((1, 1), (3, 3), m.pair(1, 5), (1, m.between(1, 9)))
    attributes = {"stride": m.pick((1, 1), m.pair(1, 3)), "dilation": m.pick((1, 1), (1, 1), m.pair(1, 3))}
    return size, attributes | {"padding": m.pick("same", "valid"), "activation": m.activation()}


@case("float32 int8 int16", "uint8")
def conv(m):
    (size, attributes), groups, depth = _sliding(m), m.pick(1, 1, 1, 2, 3), m.pick(*CHANNELS[:11])
    x = m.image(size, attributes["dilation"], attributes["padding"], groups * depth)
    return m.layer(ops.Conv(**attributes), x, (groups * m.pick(*CHANNELS), *size, depth))


@case()
def wide_conv(m):
    """Large enough for several bands, ranges of panels, and weights that leave the first-level cache."""
    size, depth = m.pick((1, 1), (3, 3)), m.pick(33, 96, 161)
    x = m.input((1, *m.pair(5, 30), depth))
    return m.layer(ops.Conv(stride=m.pair(1, 2), activation=m.activation()), x, (m.pick(40, 100, 257), *size, depth))


@case("float32 int8 int16", "uint8")
def depthwise(m):
    (size, attributes), channels = _sliding(m), m.pick(*CHANNELS)
    x = m.image(size, attributes["dilation"], attributes["padding"], channels)
    return m.layer(ops.DepthwiseConv(**attributes), x, (1, *size, channels * m.pick(1, 1, 1, 1, 2, 3)))


@case("float32 int8 int16")
@case("", "uint8", steps=1)  # LiteRT alone rounds this layer once, in float64
def dense(m):
    shape = m.shape()
    return m.layer(
        ops.Dense(keep_dims=m.pick(True, False), activation=m.activation()),
        m.input(shape),
        (m.pick(*CHANNELS, 200), shape[-1]),
    )


@case("int8")
def dense_with_one_scale(m):
    depth, channels = m.pick(*CHANNELS), m.pick(*CHANNELS)
    weights = Value.constant(
        m.rng.integers(-128, 128, (channels, depth), np.int8), "w", Quantization.of(m.rng.uniform(1e-3, 4e-3))
    )
    return m.net.apply(ops.Dense(), m.input((m.between(1, 40), depth)), weights, None, quantization=m.range())


@case("int8")
def conv_with_extreme_channels(m):
    """Real files have dead channels with vast biases and tiny scales, and scales that are negative."""
    scales = m.rng.choice([-1, 1], 33) * 2.0 ** m.rng.uniform(-40, 2, 33)
    bias = np.where(np.abs(scales) < 1e-5, m.rng.integers(-(2**31) + 2**20, 2**31 - 2**20, 33), 0).astype(np.int32)
    if m.pick(True, False):
        scales = np.clip(scales, -0.1, 0.1)
    weights = Value.constant(m.rng.integers(-128, 128, (33, 1, 1, 5), np.int8), "w", Quantization.of(scales))
    x = m.input((1, 9, 9, 5), Quantization.of(2**-5, m.between(-128, 127)))
    return m.net.apply(ops.Conv(activation=m.activation()), x, weights, bias, quantization=m.range(-6, -5))


def _small_layer(m, kind):
    """An operator, its input and the shape of its weights."""
    if kind is ops.Dense:
        depth = m.between(1, 40)
        asymmetric = m.dtype == "float32" and m.pick(True, False)
        return (
            kind(activation=m.activation(), asymmetric_inputs=asymmetric),
            m.input((m.between(1, 3), depth)),
            (m.between(2, 9), depth),
        )
    (size, attributes), depth = _sliding(m), m.between(2, 9)
    x = m.image(size, attributes["dilation"], attributes["padding"], depth)
    return (
        kind(**attributes),
        x,
        (m.between(2, 9), *size, depth) if kind is ops.Conv else (1, *size, depth * m.between(1, 2)),
    )


def _formats(kind):
    def make(m, by_channel=True, dtype="int8", bias=None):
        op, x, shape = _small_layer(m, kind)
        weights = m.weights(shape, op.channel_axis if by_channel else None, dtype)
        offsets = m.bias(shape[op.channel_axis], x, weights, bias)
        return m.net.apply(op, x, weights, offsets, quantization=m.range(-6, -3))

    name = kind.__name__
    case("", "float32", name=f"hybrid_{name}_by_channel")(make)
    case("int8", name=f"int4_{name}")(lambda m: make(m, kind is not ops.Dense, "int4"))
    if kind is not ops.DepthwiseConv:
        case("", "float32", name=f"hybrid_{name}")(lambda m: make(m, by_channel=False))
        case("int16", name=f"int32_bias_{name}")(lambda m: make(m, kind is not ops.Dense, bias=np.int32))


for each in (ops.Conv, ops.DepthwiseConv, ops.Dense):
    _formats(each)


@case("int16")
def dense_without_bias(m):
    return m.net.apply(ops.Dense(), m.input((2, 30)), m.weights((17, 30)), None, quantization=m.range(-6, -3))


@case("float32 int8 int16", "uint8")
def transpose_conv(m):
    size, stride, padding = m.pair(1, 4), m.pair(1, 3), m.pick("same", "valid")
    x, channels = m.input((m.between(1, 2), *m.pair(1, 6), m.between(1, 9))), m.between(1, 9)
    least = (1, 1) if padding == "same" else size
    image = [(n - 1) * s + k + m.between(0, s - 1) for n, s, k in zip(x.shape[1:3], stride, least, strict=True)]
    dtype = "int8" if m.dtype == "int16" else m.dtype
    weights = m.weights((channels, *size, x.shape[3]), None if dtype == "uint8" else 0, dtype)
    op = ops.TransposeConv(stride=stride, padding=padding, activation=m.activation())
    bias = m.pick([], [m.bias(channels, x, weights)])
    return m.net.apply(op, [x.shape[0], *image, channels], weights, x, *bias, quantization=m.range(-6, -3))


def _matrices(m, **more):
    op = ops.MatMul(transpose_a=m.pick(True, False), transpose_b=m.pick(True, False), **more)
    (rows, columns), depth, batch = m.pair(1, 9), m.between(1, 20), m.pair(1, 3)
    left = [*m.pick((), batch, (batch[0], 1)), *(rows, depth)[:: -1 if op.transpose_a else 1]]
    return op, left, [*m.pick((), batch, batch[1:]), *(depth, columns)[:: -1 if op.transpose_b else 1]]


@case("float32 int8 int16")
def matmul(m):
    op, left, right = _matrices(m)
    return m.net.apply(op, m.input(left), m.input(right), quantization=m.range(-3, 0))


@case("", "float32")
def hybrid_matmul(m):
    """With at most one batch axis, since LiteRT gives rows the wrong scales where there are more."""
    op, left, right = _matrices(m, asymmetric_inputs=m.pick(True, False))
    return m.net.apply(op, m.input(left[-3:]), m.weights(right[-2:]))
