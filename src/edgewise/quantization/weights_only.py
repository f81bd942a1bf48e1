"""Quantized weights under float activations: TFLite's dynamic range, or ONNX's weight-only form. It needs no data."""

from collections.abc import Container, Mapping
from dataclasses import replace

from edgewise import ops
from edgewise.graph import Array, DType, Graph, Node, Value
from edgewise.ops.qparams import rounded, weight_qparams
from edgewise.passes.editing import rebuilt, reshaped
from edgewise.passes.relayout import with_output_names

_LEAST = 1024
"""Elements. Fewer save too little to pay for their scales."""


def narrowable(node: Node) -> Value | None:
    """Its weights or its table, if they are worth quantizing."""
    is_lookup = node.op == ops.Gather() and node.operands[0].rank == 2
    if node.is_open or not (isinstance(node.op, ops.Linear) or is_lookup):
        return None
    weights = node.operands[not is_lookup]
    is_float = weights.data is not None and weights.dtype is node.output.dtype is DType.FLOAT32
    return weights if is_float and weights.type.size >= _LEAST else None


def with_narrow_weights(
    graph: Graph, dtype: DType, kept: Container[Node], chosen: Mapping[Node, Array], *, per_tensor_dense: bool
) -> Graph:
    """The `kept` layers stay float, and the `chosen` ones have weights that are rounded already. Tables get 8 bits."""
    made: dict[tuple[Value, DType, int | None], Value] = {}

    def narrow(weights: Value, real: Array, own: DType, axis: int | None) -> Value:
        if (weights, own, axis) not in made:
            made[weights, own, axis] = rounded(real, own, weight_qparams(real, own, axis), weights.name)
        return made[weights, own, axis]

    def build(net: ops.Builder, node: Node) -> Value | None:
        if node in kept or (weights := narrowable(node)) is None:
            return None
        if not isinstance(op := node.op, ops.Linear):
            indices = reshaped(net, node.operands[1], [node.operands[1].type.size])
            indices = indices if indices.dtype is DType.INT32 else net.apply(ops.Cast(dtype=DType.INT32), indices)
            rows = net.apply(
                ops.EmbeddingLookup(dtype=DType.FLOAT32), indices, narrow(weights, weights.array, DType.INT8, 0)
            )
            return reshaped(net, rows, node.output.shape)
        x, _, *bias = node.operands
        axis = None if per_tensor_dense and isinstance(op, ops.Dense) else op.channel_axis
        steps = narrow(weights, chosen.get(node, weights.array), narrow_format(node, dtype), axis)
        return net.apply(replace(op, asymmetric_inputs=True) if isinstance(op, ops.Dense) else op, x, steps, *bias)

    return with_output_names(rebuilt(graph, build), [value.name for value in graph.outputs])


def narrow_format(node: Node, asked: DType) -> DType:
    """Under float activations, LiteRT has 4-bit weights only in dense layers."""
    return asked if isinstance(node.op, ops.Dense) else DType.INT8
