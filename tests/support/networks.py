"""Random networks with branches, residuals and several outputs."""

from edgewise import ops

from support.cases import Maker


def random_network(seed, dtype="int8"):
    m = Maker(seed, dtype)
    values, shared = [m.input((1, m.between(6, 20), m.between(6, 20), m.between(1, 8)))], m.range()
    for _ in range(m.between(3, 12)):
        x = m.pick(values[-1], values[-1], *values)
        values.append(
            m.pick(_conv, _conv, _depthwise, _residual, _pool, _padded_conv, _join, _gate)(m, x, values, shared)
        )
    outputs = [values[-1], *m.pick([], [values[len(values) // 2]])]
    return m.net.model(*dict.fromkeys(outputs))


def _conv(m, x, values, shared, padding="same"):
    size = m.pick(1, 3)
    op = ops.Conv(stride=m.pick((1, 1), (1, 1), (2, 2)), padding=padding, activation=m.activation())
    return m.layer(op, x, (m.between(1, 24), size, size, x.shape[3]))


def _depthwise(m, x, values, shared):
    return m.layer(ops.DepthwiseConv(activation=m.activation()), x, (1, 3, 3, x.shape[3]))


def _residual(m, x, values, shared):
    return m.net.apply(ops.Add(), x, m.pick(*(v for v in values if v.shape == x.shape)), quantization=shared)


def _pool(m, x, values, shared):
    return m.net.apply(m.pick(ops.MaxPool, ops.AveragePool)(size=(2, 2), stride=(2, 2), padding="same"), x)


def _padded_conv(m, x, values, shared):
    padded = m.net.apply(ops.Pad(), x, [[0, 0], [1, m.between(1, 2)], [m.between(1, 2), 1], [0, m.pick(0, 0, 1)]])
    return _conv(m, padded, values, shared, m.pick("valid", "same"))


def _join(m, x, values, shared):
    return m.net.apply(ops.Concat(), x, m.net.apply(ops.Relu6(), x))


def _gate(m, x, values, shared):
    pooled = m.net.apply(ops.Reshape(), m.net.apply(ops.Mean(), x, [1, 2]), [1, 1, 1, -1])
    return m.net.apply(ops.Mul(), x, m.net.apply(ops.Logistic(), pooled), quantization=shared)
