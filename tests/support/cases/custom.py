"""Custom operators: the detection post-process, MediaPipe's and Larq's."""

import numpy as np

from edgewise import ops
from edgewise.graph import DType

from support.cases.maker import case


def _detection(m, **attributes):
    count, classes = m.between(30, 60), m.between(3, 5)
    anchors = m.rng.uniform(0.2, 0.8, (count, 4)).astype(np.float32)
    op = ops.DetectionPostProcess(
        classes=classes,
        max_detections=m.between(1, 4),
        score_threshold=m.pick(-4.0, 0.5),
        overlap_threshold=m.pick(0.25, 0.5),
        scales=(80.0, 64.0, 40.0, 32.0),
        **attributes,
    )
    return m.net.apply_all(op, m.input((1, count, 4)), m.input((1, count, classes + m.between(0, 1))), anchors)


@case("float32")
def detection(m):
    return _detection(m)


@case("float32")
def detection_by_class(m):
    return _detection(m, by_class=True, detections_per_class=m.between(1, 3))


@case("", "float32")
def detection_of_several_classes(m):
    return _detection(m, classes_per_detection=2)


@case("", neither="float32")
def upsampling_conv(m):
    x, channels = m.input((1, *m.pair(1, 6), m.between(1, 9))), m.between(1, 9)
    weights = m.weights((channels, *m.pair(2, 4), x.shape[3]), dtype="float32")
    op = ops.UpsamplingConv(stride=m.pair(1, 2), padding=m.pick("same", "valid"))
    return m.net.apply(op, x, weights, m.bias(channels, x, weights))


@case("", neither="float32")
def pool_and_unpool(m):
    size = m.pair(1, 3)
    x = m.input((m.between(1, 2), *(step * m.between(1, 4) for step in size), 3))
    pooled = m.net.apply_all(ops.MaxPoolWithPlaces(size=size, stride=size, padding="same"), x)
    return *pooled, m.net.apply(ops.MaxUnpool(size=size, stride=size), *pooled)


@case("", neither="float32 int8 int32")
def binary_conv(m):
    """The case's number format is the output's."""
    groups, size, filters = m.pick(1, 1, 2), m.pair(1, 3), 2 * m.pick(1, 16, 20)
    depth = m.pick(5, 32, 33, 70) if groups == 1 else 32
    x = m.net.apply(ops.PackSigns(), m.plain((1, *m.pair(5, 8), depth * groups), "float32"))
    weights = m.net.apply(ops.PackSigns(), m.rng.normal(0, 1, (filters, *size, depth)).astype(np.float32))
    op = ops.BinaryConv(
        channels=depth * groups,
        stride=m.pair(1, 2),
        dilation=m.pair(1, 2),
        padding=m.pick("same", "valid"),
        pads_with_ones=m.pick(True, False),
        activation=m.pick(ops.Activation.NONE, ops.Activation.RELU),
        dtype=DType(m.dtype),
    )
    if m.dtype == "int32":
        thresholds = (depth * size[0] * size[1] // 2 + m.rng.integers(-2, 3, filters)).astype(np.int32)
        return m.net.apply(ops.UnpackSigns(channels=filters), m.net.apply(op, x, weights, None, None, thresholds))
    multiplier, bias = m.rng.normal(0, 0.2, (2, filters)).astype(np.float32)
    return m.net.apply(op, x, weights, multiplier, bias, None, quantization=m.range())


@case("", neither="float32 int8")
def binary_max_pool(m):
    x = m.input((1, *m.pair(3, 8), m.pick(5, 32, 70)))
    op = ops.BinaryMaxPool(size=m.pair(1, 3), stride=m.pair(1, 2), padding=m.pick("same", "valid"))
    pooled = m.net.apply(op, m.net.apply(ops.PackSigns(), x))
    return m.net.apply(ops.UnpackSigns(channels=x.shape[3]), pooled)
