"""The architectures that published timings name, from their papers. They have shapes and no weights."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from edgewise import Builder, Quantization, ops
from edgewise.graph import DType, Graph, TensorType, Value

Pair = tuple[int, int]


class Net:
    def __init__(self, side: int, dtype: str) -> None:
        self.net, self.grid = Builder(), Quantization.of(1 / 16) if dtype == "int8" else None
        self.image = self.net.input((1, side, side, 3), dtype, self.grid)

    def layer(self, op: ops.Linear, x: Value, *shape: int) -> Value:
        weights = Value(TensorType(x.dtype, shape, self.grid), data=np.broadcast_to(x.dtype.numpy.type(0), shape))
        bias = np.zeros(shape[op.channel_axis], np.int32 if x.dtype is DType.INT8 else np.float32)
        return self.net.apply(op, x, weights, bias)

    def conv(self, x: Value, channels: int, size: int | Pair = 1, stride: int = 1, padding: str = "same") -> Value:
        height, width = (size, size) if isinstance(size, int) else size
        return self.layer(ops.Conv(stride=(stride, stride), padding=padding), x, channels, height, width, x.shape[3])

    def depthwise(self, x: Value, size: int = 3, stride: int = 1) -> Value:
        return self.layer(ops.DepthwiseConv(stride=(stride, stride)), x, 1, size, size, x.shape[3])

    def pool(self, x: Value, stride: int = 1, padding: str = "same") -> Value:
        return self.net.apply(ops.MaxPool(size=(3, 3), stride=(stride, stride), padding=padding), x)

    def chain(self, x: Value, *layers: int | tuple) -> Value:
        """Each is a convolution's arguments, or only its channels."""
        for layer in layers:
            x = self.conv(x, *(layer if isinstance(layer, tuple) else (layer,)))
        return x

    def join(self, *parts: Value) -> Value:
        return self.net.apply(ops.Concat(), *parts)

    def residual(self, x: Value, y: Value) -> Value:
        return self.net.apply(ops.Add(), x, y) if x.shape == y.shape else y

    def mean(self, x: Value) -> Value:
        return self.net.apply(ops.Mean(keep_dims=True), x, [1, 2])

    def classifier(self, x: Value, *hidden: int) -> Graph:
        return self.net.model(self.chain(self.mean(x), *hidden, 1000)).graph


def separable(dtype: str, stem: int, blocks: Sequence[Pair]) -> Graph:
    net = Net(224, dtype)
    x = net.conv(net.image, stem, 3, 2)
    for channels, stride in blocks:
        x = net.conv(net.depthwise(x, stride=stride), channels)
    return net.classifier(x)


def mobilenet_v1(dtype: str) -> Graph:
    """arXiv 1704.04861, table 1."""
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    return separable(dtype, 32, blocks)


def mobileone(dtype: str, widths: Sequence[float]) -> Graph:
    """arXiv 2206.04040, table 4, with its branches merged as they are for inference."""
    stages = zip((64, 128, 256, 512), widths, (2, 8, 10, 1), strict=True)
    blocks = [(int(base * width), 1 if i else 2) for base, width, count in stages for i in range(count)]
    return separable(dtype, min(64, int(64 * widths[0])), blocks)


def mobilenet_v2(dtype: str) -> Graph:
    """arXiv 1801.04381, table 2."""
    net = Net(224, dtype)
    x = net.conv(net.depthwise(net.conv(net.image, 32, 3, 2)), 16)
    for channels, count, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        for i in range(count):
            x = net.residual(x, net.conv(net.depthwise(net.conv(x, 6 * x.shape[3]), 3, 1 if i else stride), channels))
    return net.classifier(net.conv(x, 1280))


# Kernel, expanded channels, channels, stride, and flags: `s` for squeeze-and-excitation and `h` for hard swish.
V3_SMALL = """3 16 16 2 s, 3 72 24 2 -, 3 88 24 1 -, 5 96 40 2 sh, 5 240 40 1 sh, 5 240 40 1 sh, 5 120 48 1 sh,
    5 144 48 1 sh, 5 288 96 2 sh, 5 576 96 1 sh, 5 576 96 1 sh"""
V3_LARGE = """3 16 16 1 -, 3 64 24 2 -, 3 72 24 1 -, 5 72 40 2 s, 5 120 40 1 s, 5 120 40 1 s, 3 240 80 2 h,
    3 200 80 1 h, 3 184 80 1 h, 3 184 80 1 h, 3 480 112 1 sh, 3 672 112 1 sh, 5 672 160 2 sh, 5 960 160 1 sh,
    5 960 160 1 sh"""


def mobilenet_v3(dtype: str, table: str, hidden: int) -> Graph:
    """arXiv 1905.02244, tables 1 and 2."""
    net = Net(224, dtype)

    def swish(x: Value, flags: str = "h") -> Value:
        return net.net.apply(ops.HardSwish(), x) if "h" in flags else x

    x = swish(net.conv(net.image, 16, 3, 2))
    for *numbers, flags in (row.split() for row in table.split(",")):
        size, expanded, channels, stride = map(int, numbers)
        y = x if expanded == x.shape[3] else swish(net.conv(x, expanded), flags)
        y = swish(net.depthwise(y, size, stride), flags)
        if "s" in flags:
            y = net.net.apply(ops.Mul(), y, net.chain(net.mean(y), (expanded // 4 + 7) // 8 * 8, expanded))
        x = net.residual(x, net.conv(y, channels))
    return net.classifier(swish(net.conv(x, 6 * x.shape[3])), hidden)


def resnet_50(dtype: str) -> Graph:
    """arXiv 1512.03385, table 1, with torchvision's strides."""
    net = Net(224, dtype)
    x = net.pool(net.conv(net.image, 64, 7, 2), 2)
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for i in range(count):
            stride = 1 if i or width == 64 else 2
            x = net.residual(
                x if i else net.conv(x, 4 * width, 1, stride), net.chain(x, width, (width, 3, stride), 4 * width)
            )
    return net.classifier(x)


def efficientnet_edgetpu(dtype: str, side: int, width: float, depth: float) -> Graph:
    """tensorflow/tpu, efficientnet_edgetpu_builder.py. The first three stages have no depthwise layer."""
    net = Net(side, dtype)

    def widened(channels: int) -> int:
        return int(channels * width + 4) // 8 * 8

    x = net.conv(net.image, widened(32), 3, 2)
    stages = (
        (1, 3, 1, 4, 24),
        (2, 3, 2, 8, 32),
        (4, 3, 2, 8, 48),
        (5, 5, 2, 8, 96),
        (4, 5, 1, 8, 144),
        (2, 5, 2, 8, 192),
    )
    for stage, (count, size, first_stride, expansion, channels) in enumerate(stages):
        for i in range(int(np.ceil(count * depth))):
            stride, expanded = 1 if i else first_stride, expansion * (x.shape[3] if stage else widened(24))
            y = net.conv(x, expanded, size, stride) if stage < 3 else net.depthwise(net.conv(x, expanded), size, stride)
            x = net.residual(x, net.conv(y, widened(channels)))
    return net.classifier(net.conv(x, widened(1280)))


def inception_v1(dtype: str) -> Graph:
    """arXiv 1409.4842, table 1, with 3x3 kernels for its 5x5 ones, as TensorFlow's has."""
    net = Net(224, dtype)
    x = net.pool(net.chain(net.pool(net.conv(net.image, 64, 7, 2), 2), 64, (192, 3)), 2)
    table = """64 96 128 16 32 32, 128 128 192 32 96 64, 192 96 208 16 48 64, 160 112 224 24 64 64,
        128 128 256 24 64 64, 112 144 288 32 64 64, 256 160 320 32 128 128, 256 160 320 32 128 128,
        384 192 384 48 128 128"""
    for i, (a, b, c, d, e, f) in enumerate(map(int, row.split()) for row in table.split(",")):
        x = net.pool(x, 2) if i in (2, 7) else x
        x = net.join(net.conv(x, a), net.chain(x, b, (c, 3)), net.chain(x, d, (e, 3)), net.conv(net.pool(x), f))
    return net.classifier(x)


def inception_v4(dtype: str) -> Graph:
    """arXiv 1602.07261, figures 3 to 9."""
    net, wide, tall = Net(299, dtype), (1, 7), (7, 1)

    def halving(channels: int) -> tuple:
        return channels, 3, 2, "valid"

    def forked(x: Value) -> tuple[Value, Value]:
        return net.conv(x, 256, (1, 3)), net.conv(x, 256, (3, 1))

    x = net.chain(net.image, halving(32), (32, 3, 1, "valid"), (64, 3))
    x = net.join(net.pool(x, 2, "valid"), net.chain(x, halving(96)))
    x = net.join(net.chain(x, 64, (96, 3, 1, "valid")), net.chain(x, 64, (64, wide), (64, tall), (96, 3, 1, "valid")))
    x = net.join(net.chain(x, halving(192)), net.pool(x, 2, "valid"))
    for _ in range(4):
        long = net.chain(x, 64, (96, 3), (96, 3))
        x = net.join(net.conv(x, 96), net.chain(x, 64, (96, 3)), long, net.conv(net.pool(x), 96))
    x = net.join(net.chain(x, halving(384)), net.chain(x, 192, (224, 3), halving(256)), net.pool(x, 2, "valid"))
    for _ in range(7):
        long = net.chain(x, 192, (192, tall), (224, wide), (224, tall), (256, wide))
        x = net.join(net.conv(x, 384), net.chain(x, 192, (224, wide), (256, tall)), long, net.conv(net.pool(x), 128))
    long = net.chain(x, 256, (256, wide), (320, tall), halving(320))
    x = net.join(net.chain(x, 192, halving(192)), long, net.pool(x, 2, "valid"))
    for _ in range(3):
        long = net.chain(x, 384, (448, (3, 1)), (512, (1, 3)))
        x = net.join(net.conv(x, 256), *forked(net.conv(x, 384)), *forked(long), net.conv(net.pool(x), 256))
    return net.classifier(x)


NETWORKS: dict[str, Callable[[str], Graph]] = {
    "MobileNet v1": mobilenet_v1,
    "MobileNet v2": mobilenet_v2,
    "MobileNet v3 Small": functools.partial(mobilenet_v3, table=V3_SMALL, hidden=1024),
    "MobileNet v3 Large": functools.partial(mobilenet_v3, table=V3_LARGE, hidden=1280),
    "MobileOne-S0": functools.partial(mobileone, widths=(0.75, 1, 1, 2)),
    "MobileOne-S1": functools.partial(mobileone, widths=(1.5, 1.5, 2, 2.5)),
    "MobileOne-S2": functools.partial(mobileone, widths=(1.5, 2, 2.5, 4)),
    "MobileOne-S3": functools.partial(mobileone, widths=(2, 2.5, 3, 4)),
    "ResNet50": resnet_50,
    "EfficientNet-EdgeTpu-S": functools.partial(efficientnet_edgetpu, side=224, width=1, depth=1),
    "EfficientNet-EdgeTpu-M": functools.partial(efficientnet_edgetpu, side=240, width=1, depth=1.1),
    "EfficientNet-EdgeTpu-L": functools.partial(efficientnet_edgetpu, side=300, width=1.2, depth=1.4),
    "Inception v1": inception_v1,
    "Inception v4": inception_v4,
}
