"""Inception V3 in int8 with seeded random weights: right for timing and splitting, and useless for accuracy.

The layers are those of arXiv 1512.00567, in the arrangement that Keras ships.
"""

import numpy as np

from edgewise import Builder, Quantization, ops


def inception_v3():
    rng, net, rectified = np.random.default_rng(0), Builder(), Quantization.of(6 / 255, -128)

    def conv(x, channels, size=(1, 1), stride=1, padding="same"):
        shape = (channels, *size, x.shape[3])
        weights = rng.standard_normal(shape, np.float32) * (2 * channels / np.prod(shape)) ** 0.5
        op = ops.Conv(stride=(stride, stride), padding=padding, activation=ops.Activation.RELU)
        return net.layer(op, x, weights, quantization=rectified)

    def tower(x, *layers):
        for channels, *size in layers:
            x = conv(x, channels, size or (1, 1))
        return x

    def halved(x, channels=None):
        if channels:
            return conv(x, channels, (3, 3), 2, "valid")
        return net.apply(ops.MaxPool(size=(3, 3), stride=(2, 2), padding="valid"), x)

    def pooled(x, channels):
        return conv(net.apply(ops.AveragePool(size=(3, 3), stride=(1, 1), padding="same"), x), channels)

    def forked(x):
        return joined(conv(x, 384, (1, 3)), conv(x, 384, (3, 1)))

    def joined(*branches):
        return net.apply(ops.Concat(), *branches)

    x = halved(net.input((1, 299, 299, 3), "int8", Quantization.of(1 / 128)), 32)
    x = halved(conv(conv(x, 32, (3, 3), padding="valid"), 64, (3, 3)))
    x = halved(conv(conv(x, 80), 192, (3, 3), padding="valid"))
    for c in (32, 64, 64):
        x = joined(conv(x, 64), tower(x, [48], [64, 5, 5]), tower(x, [64], [96, 3, 3], [96, 3, 3]), pooled(x, c))
    x = joined(halved(x, 384), halved(tower(x, [64], [96, 3, 3]), 96), halved(x))
    for c in (128, 160, 160, 192):
        short, long = ([c], [c, 1, 7], [192, 7, 1]), ([c], [c, 7, 1], [c, 1, 7], [c, 7, 1], [192, 1, 7])
        x = joined(conv(x, 192), tower(x, *short), tower(x, *long), pooled(x, 192))
    x = joined(halved(conv(x, 192), 320), halved(tower(x, [192], [192, 1, 7], [192, 7, 1]), 192), halved(x))
    for _ in range(2):
        x = joined(conv(x, 320), forked(conv(x, 384)), forked(tower(x, [448], [384, 3, 3])), pooled(x, 192))
    weights = rng.normal(0, 2048**-0.5, (1000, 2048))
    logits = net.layer(ops.Dense(), net.apply(ops.Mean(), x, [1, 2]), weights, quantization=Quantization.of(1 / 16))
    return net.model(net.apply(ops.Softmax(), logits))
