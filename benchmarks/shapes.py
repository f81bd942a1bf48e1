"""Families of networks with seeded random weights, so that the engine is tuned on many shapes."""

import functools
import itertools

import numpy as np

import edgewise
from edgewise import Builder, ops

NONE, RELU, RELU6 = ops.Activation.NONE, ops.Activation.RELU, ops.Activation.RELU6


class Net(Builder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def weighted(self, op, x, shape):
        channels = shape[op.channel_axis]
        gain = 1 if op.activation is NONE else 2
        weights = self.rng.normal(0, (gain * channels / np.prod(shape)) ** 0.5, shape)
        return self.layer(op, x, weights, self.rng.normal(0, 0.1, channels))

    def conv(self, x, channels, size=1, stride=1, activation=RELU):
        op = ops.Conv(stride=_pair(stride), activation=activation)
        return self.weighted(op, x, (channels, *_pair(size), x.shape[3]))

    def depthwise(self, x, size=3, stride=1, activation=RELU, dilation=1):
        op = ops.DepthwiseConv(stride=_pair(stride), dilation=_pair(dilation), activation=activation)
        return self.weighted(op, x, (1, *_pair(size), x.shape[3]))

    def add(self, *terms, activation=NONE):
        return functools.reduce(lambda a, b: self.apply(ops.Add(activation=activation), a, b), terms)

    def concat(self, *parts):
        return self.apply(ops.Concat(axis=3), *parts)

    def silu(self, x):
        return self.apply(ops.Mul(), x, self.apply(ops.Logistic(), x))

    def pool(self, x, size=2, stride=2, kind=ops.MaxPool):
        return self.apply(kind(size=_pair(size), stride=_pair(stride), padding="same"), x)

    def doubled(self, x):
        return self.apply(ops.ResizeNearest(), x, [2 * x.shape[1], 2 * x.shape[2]])

    def classifier(self, x, classes):
        means = self.apply(ops.Mean(), x, [1, 2])
        return self.model(self.apply(ops.Softmax(), self.weighted(ops.Dense(), means, (classes, x.shape[3]))))


def _pair(size):
    return size if isinstance(size, tuple) else (size, size)


def mobilenet_v1(net):
    """At width 0.75."""
    x = net.conv(net.input((1, 192, 192, 3)), 24, 3, 2, RELU6)
    for channels, stride in [
        (48, 1),
        (96, 2),
        (96, 1),
        (192, 2),
        (192, 1),
        (384, 2),
        *[(384, 1)] * 5,
        (768, 2),
        (768, 1),
    ]:
        x = net.conv(net.depthwise(x, 3, stride, RELU6), channels, activation=RELU6)
    return net.classifier(x, 1000)


def fused_blocks(net):
    """As in EfficientNet-EdgeTPU: early blocks expand by a 3x3 convolution, and late ones have 5x5 depthwise layers."""
    x = net.conv(net.input((1, 160, 160, 3)), 32, 3, 2)
    for channels, stride in [
        (24, 1),
        (32, 2),
        (32, 1),
        (48, 2),
        (48, 1),
        (96, 2),
        (96, 1),
        (144, 1),
        (192, 2),
        (192, 1),
    ]:
        wide = 4 * x.shape[3]
        y = net.conv(x, wide, 3, stride) if channels < 96 else net.depthwise(net.conv(x, wide), 5, stride)
        y = net.conv(y, channels, activation=NONE)
        x = net.add(x, y) if x.shape == y.shape else y
    return net.classifier(net.conv(x, 1280), 100)


def hourglass(net):
    def bottleneck(x):
        return net.add(x, net.conv(net.conv(net.conv(x, 32), 32, 3), 64, activation=NONE), activation=RELU)

    def level(x, depth):
        below = bottleneck(net.pool(x))
        return net.add(bottleneck(x), net.doubled(bottleneck(level(below, depth - 1) if depth else below)))

    x = net.conv(net.pool(net.conv(net.input((1, 192, 192, 3)), 32, 7, 2)), 64)
    return net.model(net.conv(level(x, 3), 17, activation=NONE))


def nasnet_cells(net):
    def separable(x, size):
        for _ in range(2):
            x = net.conv(net.depthwise(net.apply(ops.Relu(), x), size, activation=NONE), x.shape[3], activation=NONE)
        return x

    def cell(earlier, last, channels):
        p, h = (net.conv(net.apply(ops.Relu(), x), channels, activation=NONE) for x in (earlier, last))
        pooled = [net.pool(x, 3, 1, ops.AveragePool) for x in (h, p)]
        sums = [(separable(h, 5), separable(p, 3)), (separable(p, 5), separable(p, 3)), (pooled[0], p), (pooled[1], h)]
        return net.concat(p, *itertools.starmap(net.add, sums))

    x = net.conv(net.conv(net.input((1, 112, 112, 3)), 32, 3, 2), 44, 3, 2, NONE)
    for channels in (44, 88, 176):
        earlier = x
        for _ in range(2):
            earlier, x = x, cell(earlier, x, channels)
        x = net.pool(x, 3, 2)
    return net.classifier(x, 100)


def yolo(net):
    """The blocks of YOLOv8n."""

    def conv(x, channels, size=1, stride=1):
        return net.silu(net.conv(x, channels, size, stride, NONE))

    def c2f(x, channels, repeats=1):
        parts = [*net.apply_all(ops.Split(count=2), np.int32(3), conv(x, channels))]
        for _ in range(repeats):
            parts.append(net.add(parts[-1], conv(conv(parts[-1], channels // 2, 3), channels // 2, 3)))
        return conv(net.concat(*parts), channels)

    levels = [conv(net.input((1, 224, 224, 3)), 16, 3, 2)]
    for channels, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(c2f(conv(levels[-1], channels, 3, 2), channels, repeats))
    pools = itertools.accumulate(range(3), lambda x, _: net.pool(x, 5, 1), initial=conv(levels.pop(), 128))
    heads = [conv(net.concat(*pools), 256)]
    for channels in (128, 64):
        heads.append(c2f(net.concat(net.doubled(heads[-1]), levels.pop()), channels))
    return net.model(*(net.conv(conv(x, 64, 3), 84, activation=NONE) for x in heads))


def matchbox(net):
    """For speech: separable convolutions along time, with long filters."""
    x = net.conv(net.input((1, 1, 128, 64)), 128, (1, 11), (1, 2))
    for taps in (13, 15, 17):
        y = net.conv(net.depthwise(x, (1, taps), activation=NONE), 64)
        y = net.conv(net.depthwise(y, (1, taps), activation=NONE), 64, activation=NONE)
        x = net.add(y, net.conv(x, 64, activation=NONE), activation=RELU)
    return net.classifier(net.conv(net.conv(net.depthwise(x, (1, 29), dilation=(1, 2)), 128), 128), 35)


def spectrogram_cnn(net):
    x = net.input((1, 96, 64, 1))
    for channels in (20, 40, 72):
        x = net.pool(net.conv(net.conv(x, channels, 3), channels, 3))
    return net.classifier(x, 50)


FAMILIES = (mobilenet_v1, fused_blocks, hourglass, nasnet_cells, yolo, matchbox, spectrogram_cnn)


def write_all(folder):
    """The path of each in float32 and int8."""
    for family in FAMILIES:
        model, paths = family(Net()), [folder / f"{family.__name__}_{dtype}.tflite" for dtype in ("float", "int8")]
        if not paths[1].exists():
            edgewise.save(model, paths[0])
            samples = np.random.default_rng(0).random((8, *model.graph.inputs[0].shape[1:]), np.float32)
            edgewise.quantize(paths[0], samples, paths[1], remedies=())
        yield from paths
