"""Building a model in Python."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from edgewise.errors import ModelError, NeedsRunError, located
from edgewise.graph import Array, DType, Graph, Model, Node, Operator, Quantization, TensorType, Value
from edgewise.graph.validation import validate, validate_calls
from edgewise.ops.common import require
from edgewise.ops.linear import Linear
from edgewise.ops.semantics import fold, foresee

Operand = Value | Array | np.generic | float | Sequence[int] | Sequence[Sequence[int]] | None


class Builder:
    """Adds nodes one at a time, inferring each result's type.

    net = Builder()
    x = net.input((1, 32, 32, 3))
    y = net.layer(Conv(stride=(2, 2), activation=Activation.RELU), x, weights, bias)
    model = net.model(net.apply(Mean(), y, [1, 2]))
    """

    def __init__(self, name: str = "main") -> None:
        """Start an empty graph.

        Args:
            name: The graph's.
        """
        self._graph = Graph([], [], [], name)
        self._known: dict[Value, Value] = {}
        self._folded = 0

    @property
    def nodes(self) -> list[Node]:
        """The nodes that have been added."""
        return self._graph.nodes

    def input(
        self,
        shape: Sequence[int],
        dtype: DType | str = DType.FLOAT32,
        quantization: Quantization | None = None,
        *,
        name: str = "",
        free_axes: Sequence[int] = (),
    ) -> Value:
        """Add an input.

        Args:
            shape, dtype, quantization, name: Those of the tensor.
            free_axes: Its dynamic axes.
        """
        tensor = TensorType(DType(dtype), tuple(shape), quantization, tuple(free_axes))
        self._graph.inputs.append(Value(tensor, name or f"input_{len(self._graph.inputs)}"))
        return self._graph.inputs[-1]

    def apply(
        self, op: Operator, *operands: Operand, quantization: Quantization | None = None, name: str = ""
    ) -> Value:
        """Add an operator, and give its result.

        Args:
            op: From `edgewise.ops`.
            operands: Values. Arrays become constants, lists int32 ones, and numbers take the first tensor's type.
            quantization: Of an integer result. By default, what the operator implies.
            name: The result's.
        """
        (result,) = self.apply_all(op, *operands, quantization=quantization, name=name)
        return result

    def apply_all(
        self,
        op: Operator,
        *operands: Operand,
        quantization: Quantization | None = None,
        name: str = "",
        subgraphs: Sequence[Graph] = (),
    ) -> tuple[Value, ...]:
        """Add an operator with any number of results, or with subgraphs.

        Args:
            op, operands, quantization, name: As in `apply`.
            subgraphs: The branches of a condition, or a loop's test and body.
        """
        name = name or f"{op.name.lower()}_{len(self._graph.nodes)}"
        like = next((operand.dtype for operand in operands if isinstance(operand, Value)), DType.FLOAT32)
        inputs = tuple(_as_value(operand, f"{name}/{i}", like) for i, operand in enumerate(operands))
        node = Node(op, inputs, (), tuple(subgraphs))

        def settle(position: int, tensor: TensorType) -> Value:
            if quantization or tensor.free_axes:
                tensor = replace(tensor, quantization=quantization or tensor.quantization, free_axes=())
            return Value(tensor, f"{name}:{position}" if position else name)

        with self._naming(name):
            try:
                seen = foresee(node.reading(self._known), settle)
            except NeedsRunError:
                self._fold_everything()
                seen = foresee(node.reading(self._known), settle)
        node.outputs = tuple(Value(each.type, each.name) for each in seen)
        self._known |= {value: each for value, each in zip(node.outputs, seen, strict=True) if each.is_constant}
        self._graph.nodes.append(node)
        return node.outputs

    def known(self, value: Value) -> Array:
        """Give the elements of a value that is the same in every run.

        Args:
            value: Any other raises NeedsRunError.
        """
        if value.data is None and value not in self._known:
            self._fold_everything()
        return self._known.get(value, value).array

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
        """Add a convolution or a dense layer.

        Args:
            op, quantization, name: As in `apply`.
            x: Its input.
            weights, bias: Real numbers. After an int8 `x` they are quantized, with a scale for each channel.
        """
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
        """Give the model that has been built.

        Args:
            outputs: Its outputs, in order.
        """
        graph = Graph(list(self._graph.inputs), list(outputs), list(self._graph.nodes), self._graph.name)
        validate(graph)
        validate_calls([graph])
        return Model(graph.with_callees())

    def _naming(self, name: str) -> AbstractContextManager[None]:
        return located(name)

    def _fold_everything(self) -> None:
        for node in self._graph.nodes[self._folded :]:
            if self._known.keys().isdisjoint(node.outputs):
                self._known |= fold(node.reading(self._known), strict=True)
        self._folded = len(self._graph.nodes)


def _as_value(operand: Operand, name: str, like: DType) -> Value | None:
    if operand is None or isinstance(operand, Value):
        return operand
    if isinstance(operand, np.ndarray | np.generic):
        return Value.constant(np.asarray(operand), name)
    if isinstance(operand, int | float):
        with np.errstate(all="ignore"):
            return Value.constant(np.array(operand).astype(like.numpy), name)
    try:
        return Value.constant(np.array(operand, np.int32), name)
    except OverflowError:
        raise ModelError(f"{operand} is beyond 32 bits") from None
