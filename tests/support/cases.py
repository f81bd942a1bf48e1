"""Random one-operator models. An entry here tests an operator's reference, its file mapping and its kernel.

Sizes cluster around the edges of vectors of 4, 8 and 16 lanes, and of tiles of up to 8 pixels and 4 vectors.
"""

import numpy as np
from hypothesis import strategies as st

from edgewise import Builder, Quantization, ops
from edgewise.graph import DType, Value

CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97]
CASES = {}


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
        if dtype.is_float:
            return None
        least, greatest = dtype.limits
        scale = 2.0 ** self.pick(self.rng.uniform(low, high), self.between(low, high))  # powers of two make ties
        return Quantization.of(scale, self.pick(least, 0, self.between(least, greatest)))

    def input(self, shape, quantization=None):
        return self.net.input(shape, self.dtype, quantization or self.range())

    def activation(self):
        return self.pick(*ops.Activation)

    def image(self, size, dilation, padding, channels):
        least = [1 if padding == "same" else (k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
        return self.input((self.pick(1, 1, 2), *(n + self.pick(0, self.between(0, 18)) for n in least), channels))

    def layer(self, op, x, shape):
        fan_in = np.prod(shape) // shape[op.channel_axis]
        weights = self.rng.normal(0, fan_in**-0.5, shape)
        bias = self.rng.normal(0, 1, shape[op.channel_axis])
        return self.net.layer(op, x, weights, bias, quantization=self.range(self.pick(-7, -7, -14), -3))


def case(*dtypes):
    def register(make):
        CASES.update({f"{make.__name__}-{dtype}": (make, dtype) for dtype in dtypes or ("float32", "int8")})
        return make

    return register


def build(name, seed):
    make, dtype = CASES[name]
    maker = Maker(seed, dtype)
    return maker.net.model(make(maker))


seeds = st.integers(0, 2**32)


def _sliding(m):
    size = m.pick((1, 1), (3, 3), m.pair(1, 5), (1, m.between(1, 9)))
    attributes = {"stride": m.pick((1, 1), m.pair(1, 3)), "dilation": m.pick((1, 1), (1, 1), m.pair(1, 3))}
    return size, attributes | {"padding": m.pick("same", "valid"), "activation": m.activation()}


@case()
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


@case()
def depthwise(m):
    (size, attributes), channels = _sliding(m), m.pick(*CHANNELS)
    x = m.image(size, attributes["dilation"], attributes["padding"], channels)
    return m.layer(ops.DepthwiseConv(**attributes), x, (1, *size, channels * m.pick(1, 1, 1, 1, 2, 3)))


@case()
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


def _pool(kind):
    def pool(m):
        size, padding = m.pair(1, 7), m.pick("same", "valid")
        op = kind(size=size, stride=m.pair(1, 3), padding=padding, activation=m.activation())
        return m.net.apply(op, m.image(size, (1, 1), padding, m.pick(*CHANNELS)))

    pool.__name__ = kind.__name__
    return case()(pool)


def _arithmetic(kind):
    def arithmetic(m):
        shape = m.pick(m.shape(), [m.between(1, 3), m.pick(2047, 2048, 2049, 4100)])
        shrunk = [m.pick(size, size, 1) for size in shape][m.between(0, len(shape) - 1) :]
        a, b = (m.input(each) for each in m.pick((shape, shape), (shape, shrunk), (shrunk, shape)))
        return m.net.apply(kind(activation=m.activation()), a, b, quantization=m.range(-6, -2))

    arithmetic.__name__ = kind.__name__
    return case()(arithmetic)


def _unary(kind, rescales):
    def unary(m):
        op = kind(alpha=m.pick(0.01, 0.2, 1.5)) if kind is ops.LeakyRelu else kind()
        return m.net.apply(
            op, m.input([*m.shape(1, 3), 17], m.range(-7, -2)), quantization=m.range() if rescales else None
        )

    unary.__name__ = kind.__name__
    return case()(unary)


for each in (ops.MaxPool, ops.AveragePool):
    _pool(each)
for each in (ops.Add, ops.Sub, ops.Mul):
    _arithmetic(each)
for each in (ops.Relu, ops.LeakyRelu, ops.HardSwish):
    _unary(each, rescales=True)
for each in (ops.Relu6, ops.Logistic, ops.Tanh):
    _unary(each, rescales=False)


@case()
def mean(m):
    shape = m.shape(2)
    axes = m.pick([1, -2], [-1], m.rng.choice(len(shape), m.between(1, len(shape)), replace=False).tolist())
    keep_dims = m.pick(True, False) or len({axis % len(shape) for axis in axes}) == len(shape)
    return m.net.apply(ops.Mean(keep_dims=keep_dims), m.input(shape), axes, quantization=m.pick(None, m.range()))


@case()
def softmax(m):
    return m.net.apply(ops.Softmax(beta=m.pick(1.0, 0.5, 2.5)), m.input(m.shape(), m.range(-7, 0)))


@case("int8")
def softmax_to_int16(m):
    return m.net.apply(ops.Softmax(dtype=DType.INT16), m.input(m.shape()))


@case("float32", "int8", "uint8")
def quantize(m):
    to = m.pick(DType.INT8, DType.UINT8) if m.dtype == "int8" else DType.INT8
    return m.net.apply(ops.Quantize(dtype=to), m.input(m.shape()), quantization=m.range(dtype=to))


@case("uint8")
def quantize_by_offset(m):
    x = m.input(m.shape(), Quantization.of(0.1, 128))
    return m.net.apply(ops.Quantize(), x, quantization=Quantization.of(0.1, 0))


@case("int8", "uint8")
def dequantize(m):
    return m.net.apply(ops.Dequantize(), m.input(m.shape()))


@case()
def pad(m):
    x = m.input(m.shape())
    amounts = [[m.pick(0, 0, 1, 3), m.pick(0, 0, 2)] for _ in x.shape]
    fill = Value.constant(np.array([-7], m.dtype), "fill", x.type.quantization)
    return m.net.apply(ops.Pad(), x, amounts, *m.pick([], [fill]))


@case()
def concat(m):
    shape, shared = m.shape(), m.range()
    axis = m.between(-len(shape), len(shape) - 1)
    shapes = [[*shape[:axis], m.between(1, 9), *shape[axis:][1:]] for _ in range(m.between(2, 4))]
    return m.net.apply(ops.Concat(axis=axis), *(m.input(each, shared) for each in shapes))


@case()
def stack(m):
    shape, shared = m.shape(1, 3), m.range()
    return m.net.apply(
        ops.Stack(axis=m.between(0, len(shape))), *(m.input(shape, shared) for _ in range(m.between(1, 3)))
    )


@case()
def transpose(m):
    x = m.input(m.shape())
    return m.net.apply(ops.Transpose(), x, m.rng.permutation(x.rank).tolist())


@case()
def block_slice(m):
    x = m.input(m.shape())
    begin = [m.between(0, size - 1) for size in x.shape]
    sizes = [m.pick(-1, m.between(1, size - start)) for size, start in zip(x.shape, begin, strict=True)]
    return m.net.apply(ops.Slice(), x, begin, sizes)


@case()
def strided_slice(m):
    x = m.input(m.shape(2))
    strides = [1, *(m.pick(1, 1, 2, -1, -3) for _ in x.shape[1:])]
    begin = [m.between(-size, size - 1) for size in x.shape]
    op = ops.StridedSlice(begin_mask=m.between(0, 7) << 1, end_mask=15, shrink_axis_mask=m.between(0, 1))
    return m.net.apply(op, x, begin, [0] * x.rank, strides)


@case()
def reshape(m):
    return m.net.apply(ops.Reshape(), m.input([2, *m.shape(1, 3)]), m.pick([-1], [2, -1], [-1, 1, 2]))


@case()
def squeeze(m):
    return m.net.apply(ops.Squeeze(axes=m.pick(None, (0,), (-2, 0))), m.input([1, 3, 1, m.between(2, 40)]))


@case()
def expand_dims(m):
    x = m.input(m.shape(1, 3))
    return m.net.apply(ops.ExpandDims(), x, [m.between(-x.rank - 1, x.rank)])


@case()
def shape_of(m):
    return m.net.apply(ops.ShapeOf(), m.input(m.shape()))
