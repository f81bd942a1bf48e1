"""Building a model in Python."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise.errors import located
from edgewise.graph import Array, DType, Graph, Model, Node, Operator, Quantization, TensorType, Value, validate
from edgewise.ops.common import require
from edgewise.ops.linear import Linear
from edgewise.ops.semantics import infer, shape_arithmetic

Operand = Value | Array | Sequence[int] | Sequence[Sequence[int]] | None


class Builder:
    """Adds nodes one at a time, inferring each result's type.

    net = Builder()
    x = net.input((1, 32, 32, 3))
    y = net.layer(Conv(stride=(2, 2), activation=Activation.RELU), x, weights, bias)
    model = net.model(net.apply(Mean(), y, [1, 2]))
    """

    def __init__(self, name: str = "main") -> None:
        self._graph = Graph([], [], [], name)
        self._known: dict[Value, Value] = {}

    def input(
        self,
        shape: Sequence[int],
        dtype: DType | str = DType.FLOAT32,
        quantization: Quantization | None = None,
        *,
        name: str = "",
        free_axes: Sequence[int] = (),
    ) -> Value:
        tensor = TensorType(DType(dtype), tuple(shape), quantization, tuple(free_axes))
        self._graph.inputs.append(Value(tensor, name or f"input_{len(self._graph.inputs)}"))
        return self._graph.inputs[-1]

    def apply(
        self, op: Operator, *operands: Operand, quantization: Quantization | None = None, name: str = ""
    ) -> Value:
        """The result of `op`. Arrays become constants, and lists int32 constants.

        An integer result takes `quantization`, or else the one that the operator implies.
        """
        name = name or f"{op.name.lower()}_{len(self._graph.nodes)}"
        inputs = tuple(_as_value(operand, f"{name}/{i}") for i, operand in enumerate(operands))
        with located(name):
            (tensor,) = infer(op, [value and self._known.get(value, value) for value in inputs])
        result = Value(replace(tensor, quantization=quantization or tensor.quantization, free_axes=()), name)
        self._graph.nodes.append(node := Node(op, inputs, (result,)))
        self._known |= shape_arithmetic(node.reading(self._known))
        return result

    def layer(
        self,
        op: Linear,
        x: Value,
        weights: Array,
        bias: Array | None = None,
        *,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> Value:
        """A layer from real-valued weights. After an int8 `x` they are quantised, with a scale for each channel."""
        name = name or f"{op.name.lower()}_{len(self._graph.nodes)}"
        bias = np.zeros(weights.shape[op.channel_axis]) if bias is None else bias
        if not x.type.is_quantized:
            return self.apply(op, x, weights.astype(np.float32), bias.astype(np.float32), name=name)
        require(quantization, f"{name}: an int8 layer needs its output's quantization")
        others = tuple(axis for axis in range(weights.ndim) if axis != op.channel_axis)
        scales = np.maximum(np.abs(weights).max(others, keepdims=True), 1e-6) / 127
        sum_scales = scales.ravel() * x.type.scale
        steps = np.round(weights / scales).astype(np.int8)
        offsets = np.clip(np.round(bias / sum_scales), -(2**30), 2**30).astype(np.int32)
        return self.apply(
            op,
            x,
            Value.constant(steps, f"{name}/weights", Quantization.of(scales, 0, op.channel_axis)),
            Value.constant(offsets, f"{name}/bias", Quantization.of(sum_scales)),
            quantization=quantization,
            name=name,
        )

    def model(self, *outputs: Value) -> Model:
        graph = Graph(list(self._graph.inputs), list(outputs), list(self._graph.nodes), self._graph.name)
        validate(graph)
        return Model((graph,))


def _as_value(operand: Operand, name: str) -> Value | None:
    if operand is None or isinstance(operand, Value):
        return operand
    return Value.constant(operand if isinstance(operand, np.ndarray) else np.array(operand, np.int32), name)
