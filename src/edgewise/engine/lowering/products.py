"""Products of stacks of matrices."""

import math

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.launch import (
    Argument,
    Launch,
    Scratch,
    Setting,
    element_of,
    lowers,
    number_format,
    reach_of,
)
from edgewise.graph import DType, Node
from edgewise.ops.fixedpoint import ratio

MAX_INT8_DEPTH = 2**15
"""So that a sum fits in 32 bits."""


@lowers(ops.MatMul)
def matmul(op: ops.MatMul, node: Node, setting: Setting) -> list[Launch] | None:
    (a, b), out, (machine, threads) = node.operands, node.output, (setting.machine, setting.threads)
    (*batch, rows, columns), depth = out.shape, a.shape[-2 if op.transpose_a else -1]
    dtype = number_format(a, b, out)
    if dtype is not DType.FLOAT32 and (dtype is not DType.INT8 or depth > MAX_INT8_DEPTH):
        return None
    epilogue: kernels.Epilogue = kernels.FloatEpilogue()
    numbers: tuple[Argument, ...] = (0,) * 6
    if dtype is DType.INT8:
        multiplier, limits = ratio(a.type.scale * b.type.scale, out.type.scale), (out.type.zero_point, -128, 127)
        epilogue = kernels.Int8Epilogue.for_multiplier(multiplier, *limits, depth * reach_of(a) * reach_of(b), machine)
        records = epilogue.pack(np.zeros((8, machine.lanes), int), np.zeros(1), multiplier)
        numbers = a.type.zero_point, b.type.zero_point, records, *limits
    right, launches = Scratch(b.type.nbytes) if op.transpose_b else b, []
    if op.transpose_b:
        transpose = kernels.Transpose(machine, math.prod(b.shape[:-2]), columns, depth, element_of(b), threads)
        launches.append(Launch(transpose, (right, b)))
    starts = [np.arange(0, x.type.size, math.prod(x.shape[-2:]), dtype=np.int64).reshape(x.shape[:-2]) for x in (a, b)]
    table = np.stack(np.broadcast_arrays(*starts), axis=-1)
    kernel = kernels.MatMul(machine, math.prod(batch), rows, depth, columns, op.transpose_a, epilogue, threads)
    return [*launches, Launch(kernel, (a, right, out, table, *numbers))]
