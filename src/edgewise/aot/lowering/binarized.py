"""Larq's binarized layers."""

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder, Constant
from edgewise.aot.kernels import binarized
from edgewise.aot.kernels.patches import Patch
from edgewise.aot.lowering.context import Lowering, each_row, height_of, lowers
from edgewise.aot.scheduling.steps import Form, Port, Site
from edgewise.graph import DType, Node, Value
from edgewise.ops.common import store
from edgewise.ops.window import Window


@lowers(ops.PackSigns, ops.UnpackSigns)
def signs(op: ops.PackSigns | ops.UnpackSigns, node: Node, lowering: Lowering) -> None:
    (x,), out = node.operands, node.output
    wide, height = x if isinstance(op, ops.PackSigns) else out, height_of(x.type)
    shape = wide.type.size // wide.shape[-1] // height, wide.shape[-1]

    def emit(f: Builder, site: Site) -> None:
        if wide is x:
            zero_point = x.type.zero_point if x.type.is_quantized else 0
            binarized.pack_signs(f, *site.writes, *site.reads, dtype=x.dtype, shape=shape, zero_point=zero_point)
            return
        dtype = DType.INT32 if out.dtype.is_float else DType.INT8
        ends = np.array([False, True]) if out.dtype is DType.BOOL else store(np.array([1, -1]), out.type)
        clear, raised = ends.view(dtype.numpy).tolist()
        binarized.unpack_signs(f, *site.writes, *site.reads, dtype=dtype, shape=shape, clear=clear, raised=raised)

    lowering.add_rows([lowering.port(x, each_row(height))], out, Form(emit), 1, height)


@lowers(ops.BinaryConv)
def binary_conv(op: ops.BinaryConv, node: Node, lowering: Lowering) -> None:
    (x, weights), out = node.operands[:2], node.output
    by_channel: list[Value] = [
        each for each in (node.inputs[4:] if op.dtype is DType.INT32 else node.inputs[2:4]) if each
    ]
    depth, groups = weights.shape[3], x.shape[3] // weights.shape[3]
    window = Window.over(
        (x.shape[1], x.shape[2]), (weights.shape[1], weights.shape[2]), op.stride, op.dilation, op.padding
    )
    rows, channels = window.rows, weights.shape[0]
    fields = [each.array for each in by_channel]
    if out.type.is_quantized:
        fields = [(each / np.float32(out.type.scale)).astype(np.float32) for each in fields]
    words, bits = weights.array.copy(), op.channels // groups
    words[..., -1] &= np.uint32(2 ** ((bits - 1) % 32 + 1) - 1).view(np.int32)
    starts = [(np.arange(channels) // (channels // groups) * 4 * depth).astype(np.int32)] * (groups > 1)
    stream = Constant(
        np.column_stack([*starts, words.reshape(channels, -1), *(each.view(np.int32) for each in fields)]).tobytes(),
        "weights",
    )
    patch = Patch(rows.taps, window.columns, depth, x.shape[3], x.dtype, 0)
    zero_point = out.type.zero_point if out.type.is_quantized else 0
    layer = binarized.BinaryLayer(patch, channels, bits, op.pads_with_ones, op.dtype, op.activation.value, zero_point)

    def emit(f: Builder, site: Site) -> None:
        places = (site.row * rows.stride + (tap * rows.dilation - rows.before) for tap in range(rows.taps))
        mask = sum((f.select(place, "below", rows.inputs, 1 << i, 0) for i, place in enumerate(places)), f.copy(0))
        binarized.binary_conv(f, *site.writes, f.address(stream), *site.reads, mask, layer=layer)

    lowering.add_rows([Port(lowering.buffer(x), rows)], out, Form(emit), x.shape[0], rows.outputs)
