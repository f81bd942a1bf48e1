"""The float32 twin of a graph in any number format: what it would compute if nothing were rounded."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgewise import ops
from edgewise.graph import DType, Graph, Node, TensorType, Value
from edgewise.ops.common import real_elements
from edgewise.passes.editing import Editor

_CONVERSIONS = (ops.Quantize, ops.Dequantize, ops.Reinterpret)


def dequantize(graph: Graph, given: Mapping[Value, Value]) -> tuple[Graph, dict[Value, Value]]:
    """The twin, and the float value that stands for each of the graph's. `given` has those of some constants.

    The twin takes the same inputs, and dequantizes them.
    """
    editor = Editor(graph)
    twins = editor.substitutes
    twins |= given
    for node in graph.nodes:
        for value in node.operands:
            if value not in twins and _is_rounded(value.type) and value.data is not None:
                twins[value] = Value.constant(real_elements(value).astype(np.float32), value.name)
            elif value not in twins and _is_rounded(value.type) and value in graph.inputs:
                twins[value] = editor.emit(node, ops.Dequantize(), [value], _in_floats(value.type), value.name)
        _visit(editor, node)
    return editor.finished(), twins


def _visit(editor: Editor, node: Node) -> None:
    op: Any = node.op.without_format_options()
    x = editor.current(node.operands[0])
    if isinstance(op, _CONVERSIONS) or (
        isinstance(op, ops.Cast) and op.dtype.is_float and node.operands[0].dtype.is_float
    ):
        clamp = (
            _implied_clamp(node.output.type)
            if isinstance(op, ops.Quantize) and node.operands[0].dtype.is_float
            else None
        )
        rectifier = ops.Relu6() if clamp is ops.Activation.RELU6 else ops.Relu()
        editor.substitutes[node.output] = editor.emit(node, rectifier, [x], x.type, node.output.name) if clamp else x
        return
    is_clamped = hasattr(op, "activation") and not isinstance(op, ops.Pool)  # a pool has its input's range
    if is_clamped and (clamp := _implied_clamp(node.outputs[0].type)):
        op = replace(op, activation=clamp) if op.activation in (ops.Activation.NONE, ops.Activation.RELU) else op
    for value in node.outputs:  # between its quantizer and its dequantizer, ONNX moves plain integers
        if _is_rounded(value.type) or (value.dtype is node.operands[0].dtype and x.dtype is not value.dtype):
            editor.substitutes[value] = Value(_in_floats(value.type), value.name)
    editor.keep(replace(node, op=op, outputs=tuple(map(editor.current, node.outputs))))


def _is_rounded(tensor: TensorType) -> bool:
    return tensor.is_quantized or (tensor.dtype.is_float and tensor.dtype is not DType.FLOAT32)


def _in_floats(tensor: TensorType) -> TensorType:
    return TensorType(DType.FLOAT32, tensor.shape, is_open=tensor.is_open)


def _implied_clamp(tensor: TensorType) -> ops.Activation | None:
    """Converters drop a ReLU where the tensor's range does its work."""
    if not tensor.is_quantized or not tensor.quantization or tensor.quantization.zero_points != tensor.dtype.limits[:1]:
        return None
    greatest = tensor.scale * (tensor.dtype.limits[1] - tensor.zero_point)
    return ops.Activation.RELU6 if math.isclose(greatest, 6, rel_tol=1e-3) else ops.Activation.RELU
