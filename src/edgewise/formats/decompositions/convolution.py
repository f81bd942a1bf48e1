"""Convolution of [N, C, ...] over one, two or three spatial axes."""

from collections.abc import Sequence
from dataclasses import replace

from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats.decompositions.axes import concat, from_images, move_axis, reshape, to_images, transpose
from edgewise.formats.decompositions.geometry import Plane, Stepping, require_spatial
from edgewise.formats.decompositions.slicing import pad, slice_axes
from edgewise.graph import Value
from edgewise.ops import Builder
from edgewise.ops.common import require

MAX_PIECES = 256
"""Of a convolution that the core operators can only do piece by piece."""


def convolve(
    net: Builder, x: Value, weights: Value, bias: Value | None, window: Sequence[Stepping], groups: int = 1
) -> Value:
    """The weights are [out channels, C / groups, taps...]."""
    _require_window(x, weights, window)
    matches = groups > 0 and x.shape[1] == weights.shape[1] * groups and weights.shape[0] % groups == 0
    require(matches, f"its weights of {weights.type} in {groups} groups do not match an input of {x.type}")
    if len(window) > 2:
        return _convolve_volume(net, x, weights, bias, window, groups)
    plane, images = Plane.of(window), to_images(net, x)
    kind: type[ops.Convolution]
    if groups > 1 and weights.shape[1] == 1:
        kind, filters = ops.DepthwiseConv, transpose(net, _planar(net, weights), (1, 2, 3, 0))
    else:
        kind, filters = ops.Conv, transpose(net, _planar(net, weights), (0, 2, 3, 1))
    op = kind(stride=plane.stride, dilation=plane.dilation, padding=plane.padding(images.shape[1:3]))
    return from_images(net, net.apply(op, images, filters, bias), x.rank)


def convolve_transposed(
    net: Builder, x: Value, weights: Value, bias: Value | None, window: Sequence[Stepping], groups: int = 1
) -> Value:
    """The weights are [C, out channels / groups, taps...].

    An axis of n inputs gives (n - 1) * stride + span - before - after outputs: negative padding adds some.
    """
    _require_window(x, weights, window)
    matches = groups > 0 and x.shape[1] == weights.shape[0] and x.shape[1] % groups == 0
    require(matches, f"its weights of {weights.type} in {groups} groups do not match an input of {x.type}")
    if groups > 1 or len(window) > 2 or any(step.before < 0 or step.after <= -step.stride for step in window):
        return _convolve_dilated_input(net, x, weights, bias, window, groups)
    plane, images = Plane.of(window), to_images(net, x)
    sizes = [step.transposed_outputs(n) - sum(step.pads) for n, step in zip(x.shape[2:], window, strict=True)]
    require(min(sizes) > 0, "its padding leaves no output")
    image = [1, *sizes][-2:]
    # Outputs beyond the last window are those that the forward convolution never reads.
    forward = Plane.of([replace(step, after=max(step.after, 0)) for step in window])
    op = ops.TransposeConv(stride=plane.stride, dilation=plane.dilation, padding=forward.padding(image))
    filters = transpose(net, _planar(net, weights), (1, 2, 3, 0))
    return from_images(net, net.apply(op, [x.shape[0], *image, weights.shape[1]], filters, images, bias), x.rank)


def _require_window(x: Value, weights: Value, window: Sequence[Stepping]) -> None:
    require_spatial(x, window)
    require(x.type.size and weights.type.size, "its input or its weights are empty")
    require(weights.shape[2:] == tuple(step.taps for step in window), f"its kernel size does not match {weights.type}")
    if len(window) > 3:
        raise UnsupportedError(f"edgewise convolves over up to 3 axes, not {len(window)}")


def _planar(net: Builder, weights: Value) -> Value:
    return weights if weights.rank == 4 else reshape(net, weights, (*weights.shape[:2], 1, weights.shape[2]))


def _convolve_volume(
    net: Builder, x: Value, weights: Value, bias: Value | None, window: Sequence[Stepping], groups: int
) -> Value:
    """A 2-D convolution of each frame, with the frames that the depth's taps see joined along the channels."""
    depth, rows, columns = window
    if depth.taps > MAX_PIECES:
        raise UnsupportedError(f"its kernel depth is over the limit of {MAX_PIECES}")
    (count, channels, frames, height, width), filters = x.shape, weights.shape[0]
    outputs, x = depth.outputs(frames), move_axis(net, x, 1, -1)
    if all((step.taps, step.stride, step.pads) == (1, 1, (0, 0)) for step in (rows, columns)):
        columns_of_frames = move_axis(net, reshape(net, x, (count, frames, height * width, channels)), -1, 1)
        y = convolve(net, columns_of_frames, reshape(net, weights, weights.shape[:4]), bias, [depth, rows], groups)
        sizes: Sequence[int] = height, width
    else:
        x = pad(net, reshape(net, x, (count, frames, height * width, channels)), [(0, 0), depth.pads, (0, 0), (0, 0)])
        starts, reach = range(0, depth.span, depth.dilation), (outputs - 1) * depth.stride + 1
        seen = (slice_axes(net, x, {1: slice(first, first + reach, depth.stride)}) for first in starts)
        by_group = (-1, groups, channels // groups) if groups > 1 else (count * outputs, height, width, channels)
        joined = concat(net, [reshape(net, each, by_group) for each in seen], -1)
        images = move_axis(net, reshape(net, joined, (count * outputs, height, width, depth.taps * channels)), -1, 1)
        planar = reshape(net, move_axis(net, weights, 2, 1), (filters, -1, rows.taps, columns.taps))
        y = convolve(net, images, planar, bias, [rows, columns], groups)
        sizes = y.shape[2:]
    return move_axis(net, reshape(net, move_axis(net, y, 1, -1), (count, outputs, *sizes, filters)), -1, 1)


def _convolve_dilated_input(
    net: Builder, x: Value, weights: Value, bias: Value | None, window: Sequence[Stepping], groups: int
) -> Value:
    """A transposed convolution is a plain one, with mirrored filters, of an input dilated with zeros."""
    for axis, step in enumerate(window, 2):
        head, size, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = reshape(net, x, (*head, size, 1, *tail))
        x = pad(net, x, [(0, step.stride - 1 if i == axis + 1 else 0) for i in range(x.rank)])
        x = reshape(net, x, (*head, size * step.stride, *tail))
    x = pad(net, x, [(0, 0), (0, 0), *((s.span - 1 - s.before, s.span - s.stride - s.after) for s in window)])
    (inputs, outputs), taps = weights.shape[:2], weights.shape[2:]
    filters = slice_axes(net, weights, dict.fromkeys(range(2, weights.rank), slice(None, None, -1)))
    filters = move_axis(net, reshape(net, filters, (groups, inputs // groups, outputs, *taps)), 1, 2)
    filters = reshape(net, filters, (groups * outputs, inputs // groups, *taps))
    return convolve(net, x, filters, bias, [Stepping(step.taps, dilation=step.dilation) for step in window], groups)
