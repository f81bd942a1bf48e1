"""Pools, reductions and softmax."""

import math
from dataclasses import replace

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.launch import BYTES, Launch, Setting, element_of, lowers, number_format, reach_of
from edgewise.graph import DType, Node, Value
from edgewise.kernels.pooling import Method
from edgewise.ops.common import integer, resolve_axis
from edgewise.ops.reductions import ArgExtreme, Reduction

_METHODS: dict[type, Method] = {
    ops.AveragePool: "average",
    ops.MaxPool: "max",
    ops.Mean: "average",
    ops.ReduceMax: "max",
    ops.ReduceMin: "min",
    ops.Sum: "sum",
}


def _split_sizes(x: Value, first: int, stop: int) -> list[int]:
    """The element counts of the axes before `first`, from `first` to `stop`, and from `stop` on."""
    return [math.prod(part) for part in (x.shape[:first], x.shape[first:stop], x.shape[stop:])]


def _can_sum(x: Value, count: int) -> bool:
    return x.dtype.is_float or count << x.dtype.bits <= 2**30


def _pooling(
    x: Value, images: int, window: ops.Window, method: Method, epilogue: kernels.Epilogue | None, setting: Setting
) -> kernels.Pooling:
    shape = images, window, x.type.size // (images * window.rows.inputs * window.columns.inputs)
    number = element_of(x), x.dtype is DType.UINT8
    return kernels.Pooling(setting.machine, *shape, method, epilogue, setting.threads, *number)


@lowers(ops.MaxPool, ops.AveragePool)
def pool(op: ops.Pool, node: Node, setting: Setting) -> list[Launch] | None:
    (x,), out = node.operands, node.output
    if number_format(x, out) is None or not _can_sum(x, (window := op.window(x)).taps):
        return None
    bounds = op.activation.bounds(out.type)
    epilogue, limits = (None, map(int, bounds)) if x.type.is_quantized else (kernels.FloatEpilogue(*bounds), iter(()))
    return [Launch(_pooling(x, x.shape[0], window, _METHODS[type(op)], epilogue, setting), (x, out, *limits))]


@lowers(ops.Mean, ops.ReduceMax, ops.ReduceMin, ops.Sum)
def reduce(op: Reduction, node: Node, setting: Setting) -> list[Launch] | None:
    (x, axes), out, method = node.operands, node.output, _METHODS[type(op)]
    reduced = [axis for axis in op.resolve(x, axes) if x.shape[axis] > 1]
    outer, count, inner = _split_sizes(x, *((reduced[0], reduced[-1] + 1) if reduced else (0, 0)))
    if outer * inner != out.type.size:  # an axis that is kept lies among the reduced ones
        return None
    if number_format(x, out) is None or not _can_sum(x, count):
        return None
    window = ops.Window(ops.WindowAxis(1, 1), ops.WindowAxis(count, 1, count))
    if x.dtype is DType.FLOAT32 and inner == 1:
        return [Launch(kernels.ReduceRows(setting.machine, outer, count, setting.threads, method), (x, out))]
    if x.dtype is DType.FLOAT32:
        return [Launch(_pooling(x, outer, window, method, kernels.FloatEpilogue(), setting), (x, out))]
    if method in ("max", "min"):
        return [Launch(_pooling(x, outer, window, method, None, setting), (x, out, *x.dtype.limits))]
    if not isinstance(op, ops.Mean) or x.dtype not in BYTES:
        return None
    is_unsigned = x.dtype is DType.UINT8
    multiplier, limits = op.multiplier(out.type, x, count), (out.type.zero_point - 128 * is_unsigned, -128, 127)
    epilogue = replace(
        kernels.Int8Epilogue.for_multiplier(multiplier, *limits, count * reach_of(x), setting.machine),
        is_unsigned=is_unsigned,
    )
    bias = np.array([-count * x.type.zero_point])
    record = epilogue.pack(np.zeros((1, setting.machine.lanes), int), bias, multiplier)
    return [Launch(_pooling(x, outer, window, "sum", epilogue, setting), (x, out, record, *limits))]


@lowers(ArgExtreme)
def position(op: ArgExtreme, node: Node, setting: Setting) -> list[Launch] | None:
    (x, axis), out = node.operands, node.output
    if x.dtype not in (DType.FLOAT32, DType.INT16, DType.INT32, *BYTES):
        return None
    at = resolve_axis(integer(axis), x.rank)
    outer, count, inner = _split_sizes(x, at, at + 1)
    how = element_of(x), x.dtype is DType.UINT8, isinstance(op, ops.ArgMax), element_of(out)
    return [Launch(kernels.Positions(setting.machine, outer, count, setting.threads, inner, *how), (x, out))]


@lowers(ops.Softmax)
def softmax(op: ops.Softmax, node: Node, setting: Setting) -> list[Launch] | None:
    (x,), out = node.operands, node.output
    if number_format(x, out) in (None, DType.INT16):
        return None
    rows = setting.machine, x.type.size // x.shape[-1], x.shape[-1], setting.threads
    if x.dtype is DType.FLOAT32:
        return [Launch(kernels.FloatSoftmax(*rows, op.beta), (x, out))]
    return [Launch(kernels.Int8Softmax(*rows, x.dtype is DType.UINT8), (x, out, op.exponentials(x)))]
