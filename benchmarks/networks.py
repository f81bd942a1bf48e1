"""Standard architectures with seeded random weights: right for timing, and useless for accuracy."""

import numpy as np

from edgewise import Builder, Quantization, ops

MOBILENET_V2 = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
"""Expansion, channels, repeats and first stride, from table 2 of arXiv 1801.04381."""


def mobilenet_v2(dtype):
    rng, net = np.random.default_rng(0), Builder()
    rectified, signed = (
        (Quantization.of(6 / 255, -128), Quantization.of(1 / 16, 3)) if dtype == "int8" else (None, None)
    )

    def layer(op, x, shape):
        weights = rng.normal(0, (shape[op.channel_axis] / np.prod(shape)) ** 0.5, shape)
        return net.layer(op, x, weights, quantization=signed if op.activation is ops.Activation.NONE else rectified)

    def conv(x, channels, size=1, stride=1, activation=ops.Activation.RELU6):
        return layer(ops.Conv(stride=(stride, stride), activation=activation), x, (channels, size, size, x.shape[3]))

    def block(x, expansion, channels, stride):
        y = conv(x, x.shape[3] * expansion) if expansion > 1 else x
        y = layer(ops.DepthwiseConv(stride=(stride, stride), activation=ops.Activation.RELU6), y, (1, 3, 3, y.shape[3]))
        y = conv(y, channels, activation=ops.Activation.NONE)
        return net.apply(ops.Add(), x, y) if x.shape == y.shape else y

    x = conv(net.input((1, 224, 224, 3), dtype, signed), 32, size=3, stride=2)
    for expansion, channels, repeats, stride in MOBILENET_V2:
        for repeat in range(repeats):
            x = block(x, expansion, channels, 1 if repeat else stride)
    x = net.apply(ops.Mean(), conv(x, 1280), [1, 2])
    return net.model(layer(ops.Dense(), x, (1000, 1280)))
