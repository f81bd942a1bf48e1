"""Give the operators of a float graph number formats, with conversions wherever neighbors differ.

The result has placeholders for its scales and its constants. `requantize` fills them in.
"""

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgewise import ops
from edgewise.graph import Array, DType, Graph, Node, OutputScale, Quantization, TensorType, Value
from edgewise.ops.qparams import fixed_qparams
from edgewise.passes.editing import Editor
from edgewise.quantization.precision import Precision

_SYMMETRIC, _ASYMMETRIC = Quantization.of(1, 0), Quantization.of(1, 1)


class Skeleton(NamedTuple):
    graph: Graph
    meanings: dict[Value, Value]
    """The float tensor that each computed one stands for."""
    constants: dict[Value, Array]
    """The real numbers that each quantized constant is to hold."""


def assign_formats(
    graph: Graph, precision: Precision, rescaled: Container[tuple[Node, Value]] = (), *, per_tensor_dense: bool = False
) -> Skeleton:
    """What has no format in the precision stays float. A `rescaled` operand does not take the scale of its join."""
    editor, interface = _Assigner(graph, precision, per_tensor_dense), precision.interface
    inputs = [editor.define(value, interface.get(value, value.dtype)) for value in graph.inputs]
    for node in graph.nodes:
        editor.visit(node, precision.formats.get(node, DType.FLOAT32), rescaled)
    producers = graph.producers()
    outputs = [editor.converted(producers.get(v), v, interface.get(v, v.dtype)) for v in graph.outputs]
    for j in precision.tied.values():
        if outputs[j] in editor.pinned:  # the input's scale is not the one that a kernel dictates
            outputs[j] = editor.conversion(
                producers.get(graph.outputs[j]), graph.outputs[j], outputs[j], outputs[j].dtype
            )
    for old, new in zip(graph.outputs, outputs, strict=True):
        new.name = old.name
    return Skeleton(Graph(inputs, outputs, editor.nodes, graph.name), editor.meanings, editor.constants)


def weight_format(node: Node, activations: DType, asked: DType) -> DType:
    """The runtimes have 4-bit weights only with int8 activations, and not for a transposed convolution."""
    return asked if activations is DType.INT8 and isinstance(node.op, ops.Linear) else DType.INT8


class _Assigner(Editor):
    def __init__(self, graph: Graph, precision: Precision, per_tensor_dense: bool) -> None:
        super().__init__(graph)
        self.precision, self.per_tensor_dense = precision, per_tensor_dense
        self.meanings: dict[Value, Value] = {}
        self.constants: dict[Value, Array] = {}
        self.forms: dict[tuple[Value, DType], Value] = {}
        self.pinned: set[Value] = set()
        """Their scale is the one that a kernel dictates."""

    def define(self, value: Value, dtype: DType, qparams: Quantization | None = None) -> Value:
        if value.dtype is not DType.FLOAT32 or dtype is DType.FLOAT32:
            return value
        self.substitutes[value] = Value(TensorType(dtype, value.shape, qparams or _SYMMETRIC), value.name)
        self.meanings[self.substitutes[value]] = value
        return self.substitutes[value]

    def visit(self, node: Node, dtype: DType, rescaled: Container[tuple[Node, Value]]) -> None:
        if dtype is DType.FLOAT32:
            inputs = [value and self.converted(node, value, dtype) for value in node.inputs]
            self.nodes.append(replace(node, inputs=tuple(inputs)))
            return
        op = node.op.without_format_options()
        if isinstance(op, ops.Recurrent | ops.FusedLstm):  # `recurrent.filled_in` does the rest
            fed = node.reading({value: self.converted(node, value, dtype) for value in node.data_inputs})
            self.nodes.append(
                Node(op, fed.inputs, tuple(self.define(y, dtype) for y in node.outputs), origin=node.origin)
            )
            return
        if isinstance(op, ops.Weighted):
            operands = self.layer(op, node, dtype)
        else:
            operands = [self.operand(node, value, dtype) for value in node.operands]
        qparams, scaled = None, [value for value in operands if value.type.is_quantized]
        if op.output_scale is OutputScale.FIXED:
            qparams = fixed_qparams(op, operands[0])
        elif op.output_scale is OutputScale.SHARED:
            if self.pinned.issuperset(scaled) and len({value.type.quantization for value in scaled}) == 1:
                qparams = scaled[0].type.quantization
            else:
                operands = [
                    self.conversion(node, old, new, dtype) if new in self.pinned or (node, old) in rescaled else new
                    for old, new in zip(node.operands, operands, strict=True)
                ]
        outputs = tuple(self.define(value, dtype, qparams) for value in node.outputs)
        self.pinned.update(outputs if qparams else ())
        self.nodes.append(Node(op, tuple(operands), outputs, origin=node.origin))

    def operand(self, node: Node, value: Value, dtype: DType) -> Value:
        if value.data is None or value.dtype is not DType.FLOAT32:
            return self.converted(node, value, dtype)
        is_symmetric = dtype is DType.INT16 or isinstance(node.op, ops.MatMul)
        return self.constant(value.data, value.name, dtype, _SYMMETRIC if is_symmetric else _ASYMMETRIC)

    def layer(self, op: ops.Weighted, node: Node, dtype: DType) -> list[Value]:
        (x, weights, *given), axis = node.layer_operands, op.channel_axis
        channels = weights.shape[axis]
        is_int4 = weights.name in self.precision.int4
        is_whole = (self.per_tensor_dense or is_int4) and isinstance(node.op, ops.Dense)
        steps = self.constant(
            weights.array,
            weights.name,
            weight_format(node, dtype, DType.INT4 if is_int4 else self.precision.weights),
            Quantization.of([1] * (1 if is_whole else channels), 0, axis),
        )
        real, name = (
            (given[0].array.ravel(), given[0].name) if given else (np.zeros(channels), f"{node.output.name}/bias")
        )
        bias = self.constant(real, name, DType.INT32 if dtype is DType.INT8 else DType.INT64, _SYMMETRIC)
        return node.with_layer_operands(self.converted(node, x, dtype), steps, bias).operands

    def constant(self, real: Array, name: str, dtype: DType, qparams: Quantization) -> Value:
        stand_in = Value(TensorType(dtype, real.shape, qparams), name, np.broadcast_to(dtype.numpy.type(0), real.shape))
        self.constants[stand_in] = real
        return stand_in

    def converted(self, node: Node | None, value: Value, dtype: DType) -> Value:
        held = self.current(value)
        if value.dtype is not DType.FLOAT32 or value.is_constant or held.dtype is dtype:
            return held
        if (value, dtype) not in self.forms:
            self.forms[value, dtype] = self.conversion(node, value, held, dtype)
        return self.forms[value, dtype]

    def conversion(self, node: Node | None, value: Value, held: Value, dtype: DType) -> Value:
        if DType.UINT8 in (dtype, held.dtype) and DType.INT8 not in (dtype, held.dtype):
            held = self.converted(node, value, DType.INT8)  # TFLite Micro reaches uint8 from int8 alone
        qparams = None if dtype is DType.FLOAT32 else _SYMMETRIC
        if dtype is DType.UINT8 and held in self.pinned:
            qparams = Quantization.of(held.type.scale, held.type.zero_point + 128)
        result = Value(TensorType(dtype, value.shape, qparams), f"{value.name}/{dtype}")
        op = ops.Dequantize() if qparams is None else ops.Quantize(dtype=dtype)
        self.nodes.append(Node(op, (held,), (result,), origin=node.origin if node else None))
        self.meanings[result] = value
        return result
