"""Small networks that trouble accelerators."""

import numpy as np

from edgewise import Builder, Quantization, ops

GRID = Quantization.of(1 / 32, -3)


class Net:
    def __init__(self, shape, dtype="int8"):
        self.net, self.rng = Builder(), np.random.default_rng(0)
        self.grid = GRID if dtype == "int8" else None
        self.x = self.net.input(shape, dtype, self.grid, name="picture")
        self.apply, self.model = self.net.apply, self.net.model

    def layer(self, op, x, *shape):
        weights = self.rng.normal(0, (shape[op.channel_axis] / np.prod(shape)) ** 0.5, shape)
        return self.net.layer(op, x, weights, quantization=self.grid)

    def conv(self, x, channels=None, size=3, **attributes):
        return self.layer(ops.Conv(**attributes), x, channels or x.shape[3], size, size, x.shape[3])

    def dense(self, x, channels):
        return self.layer(ops.Dense(), x, channels, x.shape[-1])

    def excited(self, x):
        squeezed = self.dense(self.apply(ops.Mean(), x, [1, 2]), 4)
        return self.apply(ops.Mul(), x, self.apply(ops.Logistic(), self.dense(squeezed, x.shape[3])))


def squeeze_and_excite(side=19, blocks=3, channels=128, dtype="float32"):
    """Each block is a convolution, a mean, two dense layers, a logistic and a multiply."""
    net = Net((1, side, side, channels), dtype)
    x = net.x
    for _ in range(blocks):
        x = net.excited(net.conv(x))
    return net.model(x)


def interrupted(activation, before=2, after=3):
    """Convolutions with one other operator among them, and a branch that does not depend on it."""
    net = Net((1, 32, 32, 16))
    x = net.x
    for _ in range(before):
        x = net.conv(x)
    y = net.apply(activation, x)
    for _ in range(after):
        y = net.conv(y)
    return net.model(y, net.conv(x))
