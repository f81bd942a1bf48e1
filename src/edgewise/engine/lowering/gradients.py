"""The gradients of layers and pools; and transposed convolution, which is an input gradient."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.launch import Launch, Place, Setting, lowers, number_format
from edgewise.engine.lowering.linear import FloatLayer, Order, depthwise_launch, is_plain_depthwise, winograd_launch
from edgewise.graph import Array, DType, Node, Value
from edgewise.jit import I32, Kernel
from edgewise.kernels.pooling import Method
from edgewise.ops import backward
from edgewise.ops.backward import Geometry, as_filters
from edgewise.units import ceil_div

MAX_PHASES = 256
"""Each has a kernel of its own."""


class _Phase(NamedTuple):
    """Every stride-th input along an axis. Their gradient is a convolution of dy with some taps, reversed."""

    first: int
    axis: ops.WindowAxis
    taps: list[int]
    """For each tap of that convolution, the original one; or -1 where it only lengthens the window."""


def _phases(axis: ops.WindowAxis) -> Iterator[_Phase]:
    for first in range(min(axis.stride, axis.inputs)):
        shifts = {tap: first + axis.before - tap * axis.dilation for tap in range(axis.taps)}
        met = {shift // axis.stride: tap for tap, shift in shifts.items() if shift % axis.stride == 0}
        step = axis.dilation // math.gcd(axis.dilation, axis.stride)
        count = ceil_div(axis.inputs - first, axis.stride)
        nearest, farthest = min(met, default=0), max(met, default=-1)
        start = nearest - max(ceil_div(nearest, step), 0) * step  # a window cannot start after its own output
        taps = [met.get(offset, -1) for offset in range(start, farthest + 1, step)]
        yield _Phase(
            first, ops.WindowAxis(axis.outputs, count, max(len(taps), 1), 1, step if len(taps) > 1 else 1, -start), taps
        )


def _phase_launches(
    geometry: Geometry, params: FloatLayer, filters: Order, dy: Value, dx: Value, setting: Setting
) -> list[Launch] | None:
    """A launch for each phase, so that a stride never multiplies by inserted zeros."""
    images, window, depth, channels, groups = geometry
    rows, columns = window.rows, window.columns
    if rows.stride * columns.stride > MAX_PHASES:
        return None
    line = columns.inputs * depth
    is_whole = rows.stride == columns.stride == 1
    spread = None if is_whole else (rows.inputs * line, rows.stride * line, columns.stride * depth)

    def pack(kernel: kernels.Convolution, down: _Phase, across: _Phase, weights: Array) -> Array:
        taps = np.pad(filters(weights), ((0, 0), (0, 1), (0, 1), (0, 0)))[:, down.taps][:, :, across.taps]
        by_group = taps.reshape(groups, channels // groups, len(down.taps) * len(across.taps), depth // groups)
        return kernel.pack_weights(by_group.swapaxes(1, 3))

    launches = []
    for down, across in itertools.product(_phases(rows), _phases(columns)):
        sources = channels if down.taps and across.taps else 0  # no tap meets this phase, so it gets only the bias
        shape = images, ops.Window(down.axis, across.axis), sources, depth, groups
        kernel = kernels.Convolution(setting.machine, *shape, params.epilogue, setting.threads, spread)
        place = Place(dx, (down.first * line + across.first * depth) * dx.dtype.numpy.itemsize)
        weights = params.filters(functools.partial(pack, kernel, down, across))
        launches.append(Launch(kernel, (dy, place, weights, params.records(kernel.channel_order()), 0, *params.limits)))
    return launches


def _by_winograd(geometry: Geometry, params: FloatLayer, dy: Value, dx: Value, setting: Setting) -> Launch | None:
    """A convolution of dy, with the filters reversed and transposed."""
    images, window, depth, channels, groups = geometry
    if not kernels.Winograd.suits(window) or max(window.rows.before, window.columns.before) >= window.rows.taps:
        return None
    if window.rows.taps > 3 and kernels.Scatter.is_faster(images, window):  # the wide border would use up the gain
        return None
    axes = (
        ops.WindowAxis(a.outputs, a.inputs, a.taps, before=a.taps - 1 - a.before) for a in (window.rows, window.columns)
    )
    backwards = Geometry(images, ops.Window(*axes), channels, depth, groups)
    return winograd_launch(backwards, params, dy, dx, setting, lambda weights: weights[:, ::-1, ::-1].swapaxes(0, 3))


def _is_float(node: Node) -> bool:
    return number_format(*node.operands, *node.outputs) is DType.FLOAT32


@lowers(backward.InputGradient)
def input_gradient(op: backward.InputGradient, node: Node, setting: Setting) -> list[Launch] | None:
    if not _is_float(node):
        return None
    (dy, weights), dx = node.operands, node.output
    geometry, params = Geometry.of(op.layer, dx.type, weights.type), FloatLayer(ops.Activation.NONE, weights, None)
    if is_plain_depthwise(op.layer, geometry):
        kernel = kernels.Depthwise(
            setting.machine, *geometry[:3], kernels.FloatEpilogue(), setting.threads, is_transposed=True
        )
        return [depthwise_launch(kernel, params, dy, dx)]
    if isinstance(op.layer, ops.Conv) and (winograd := _by_winograd(geometry, params, dy, dx, setting)):
        return [winograd]
    if isinstance(op.layer, ops.Conv) and geometry.groups == 1 and kernels.Scatter.is_faster(*geometry[:2]):
        scatter = kernels.Scatter(setting.machine, *geometry[:4], kernels.FloatEpilogue(), setting.threads)
        return [Launch(scatter, (dy, dx, params.filters(scatter.pack_weights), *params.limits))]
    return _phase_launches(geometry, params, functools.partial(as_filters, op.layer), dy, dx, setting)


@lowers(ops.TransposeConv)
def transposed(op: ops.TransposeConv, node: Node, setting: Setting) -> list[Launch] | None:
    (_, weights, x, *bias), out = node.operands, node.output
    if number_format(weights, x, *bias, out) is not DType.FLOAT32:
        return None
    geometry = Geometry(x.shape[0], op.window((out.shape[1], out.shape[2]), weights), out.shape[3], x.shape[3], 1)
    params = FloatLayer(op.activation, weights, bias[0] if bias else None)
    return _phase_launches(geometry, params, lambda elements: elements.swapaxes(0, 3), x, out, setting)


@lowers(backward.WeightGradient)
def weight_gradient(op: backward.WeightGradient, node: Node, setting: Setting) -> list[Launch] | None:
    x, dy, *totals = node.operands
    machine, threads = setting.machine, setting.threads
    geometry = Geometry.of(op.layer, x.type, x.type.reshaped(op.shape))
    is_depthwise = is_plain_depthwise(op.layer, geometry)
    if not _is_float(node) or (isinstance(op.layer, ops.DepthwiseConv) and not is_depthwise):
        return None
    kernel: Kernel = kernels.WeightGradient(machine, *geometry, op.shares, threads)
    zeros = []
    if is_depthwise:
        kernel = kernels.DepthwiseWeightGradient(machine, *geometry[:3], op.shares, threads)
    elif geometry.groups == 1 and (side := kernels.WinogradWeightGradient.side_for(*geometry[:4], op.shares)):
        kernel = kernels.WinogradWeightGradient(machine, *geometry[:4], side, op.shares, threads)
        zeros = [np.zeros(max(each.shape[2] * each.shape[3] for each in (x, dy)), np.float32)]
    clearing = [
        Launch(kernels.Copy(machine, kernels.Walk.over([out.type.size], [1], [0]), I32, threads), (out, np.zeros(1)))
        for out in node.outputs
    ]
    return [*clearing, Launch(kernel, (x, dy, *totals, *node.outputs, *zeros))]


@lowers(backward.PoolGradient)
def pool_gradient(op: backward.PoolGradient, node: Node, setting: Setting) -> list[Launch] | None:
    dy, x = node.operands
    method: Method = "max" if isinstance(op.pool, ops.MaxPool) else "average"
    kernel = kernels.Unpooling(
        setting.machine, x.shape[0], op.pool.window(x), x.shape[3], method, threads=setting.threads
    )
    return [Launch(kernel, (dy, x, node.output))] if _is_float(node) else None


@lowers(backward.ChannelSums)
def channel_sums(op: backward.ChannelSums, node: Node, setting: Setting) -> list[Launch] | None:
    *rows, channels = node.operands[0].shape
    kernel = kernels.ChannelSums(setting.machine, math.prod(rows), channels, op.shares)
    return [Launch(kernel, (*node.operands, node.output))] if _is_float(node) else None
