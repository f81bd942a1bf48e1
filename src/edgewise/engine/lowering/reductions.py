"""Pools, means and softmax."""

import math

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.launch import Launch, Setting, lowers, number_format
from edgewise.graph import DType, Node
from edgewise.kernels.pooling import MAX_TAPS, Method

_FORMATS = (DType.FLOAT32, DType.INT8)


@lowers(ops.MaxPool)
@lowers(ops.AveragePool)
def pool(op: ops.Pool, node: Node, setting: Setting) -> list[Launch] | None:
    (x,), out = node.operands, node.output
    if (window := op.window(x)).taps > MAX_TAPS or number_format(x, out) not in _FORMATS:
        return None
    bounds = op.activation.bounds(out.type)
    epilogue, limits = (None, map(int, bounds)) if x.type.is_quantized else (kernels.FloatEpilogue(*bounds), iter(()))
    method: Method = "max" if isinstance(op, ops.MaxPool) else "average"
    kernel = kernels.Pooling(setting.machine, x.shape[0], window, x.shape[3], method, epilogue, setting.threads)
    return [Launch(kernel, (x, out, *limits))]


@lowers(ops.Mean)
@lowers(ops.Sum)
def mean(op: ops.Mean | ops.Sum, node: Node, setting: Setting) -> list[Launch] | None:
    (x, axes), out = node.operands, node.output
    if number_format(x, out) not in _FORMATS:
        return None
    reduced = [axis for axis in op.resolve(x, axes) if x.shape[axis] > 1]
    first, stop = (reduced[0], reduced[-1] + 1) if reduced else (0, 0)
    outer, count, inner = (math.prod(part) for part in (x.shape[:first], x.shape[first:stop], x.shape[stop:]))
    if outer * inner != out.type.size or count > MAX_TAPS:  # an axis that is kept lies among the reduced ones
        return None
    machine, threads = setting.machine, setting.threads
    window = ops.Window(ops.Sweep(1, 1), ops.Sweep(count, 1, count))
    if x.dtype is DType.FLOAT32:
        method: Method = "sum" if isinstance(op, ops.Sum) else "average"
        kernel = kernels.Pooling(machine, outer, window, inner, method, kernels.FloatEpilogue(), threads)
        return [Launch(kernel, (x, out))]
    if isinstance(op, ops.Sum):
        return None
    multiplier, limits = op.multiplier(out.type, x, count), (out.type.zero_point, *out.dtype.limits)
    epilogue = kernels.Int8Epilogue.suiting(multiplier, *limits)
    record = epilogue.pack(np.zeros((1, machine.lanes), int), np.array([-count * x.type.zero_point]), multiplier)
    return [Launch(kernels.Pooling(machine, outer, window, inner, "sum", epilogue, threads), (x, out, record, *limits))]


@lowers(ops.Softmax)
def softmax(op: ops.Softmax, node: Node, setting: Setting) -> list[Launch] | None:
    (x,), out = node.operands, node.output
    if number_format(x, out) not in _FORMATS:
        return None
    rows = setting.machine, x.type.size // x.shape[-1], x.shape[-1], setting.threads
    if x.dtype is DType.FLOAT32:
        return [Launch(kernels.FloatSoftmax(*rows, op.beta), (x, out))]
    return [Launch(kernels.Int8Softmax(*rows), (x, out, op.exponentials(x)))]
