"""New weights and ranges for ONNX's QDQ form, where scales are operands of QuantizeLinear and DequantizeLinear."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgewise.errors import UnsupportedError
from edgewise.graph import Array, DType, Graph, Node, Quantization, Value
from edgewise.ops import rounding
from edgewise.ops.rounding import Range

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


def requantize_pairs(
    graph: Graph, constants: Mapping[Value, Array], ranges: Mapping[Value, Range]
) -> tuple[Graph, dict[Value, Array]]:
    """The graph with its integer constants and its scales renewed, and the constants that are left, which are float."""
    producers, readers = graph.producers(), graph.readers()
    integers = {value: real for value, real in constants.items() if value.dtype.is_integer}
    for value in integers:
        if other := next((node for node in readers[value] if not node.kind.endswith(_DEQUANTIZE)), None):
            raise UnsupportedError(f"{other} holds its own scales, which edgewise cannot renew; train the QDQ form")
    grids = {
        value: rounding.grid_for(limits, value.dtype)
        for value, limits in ranges.items()
        if producers[value].kind.endswith(_QUANTIZE)
        and len(producers[value].operands) == 3
        and value not in graph.outputs
        and all(node.kind.endswith(_DEQUANTIZE) for node in readers[value])
    }

    def scales_of(value: Value) -> Array:
        """Of a dequantiser's result."""
        steps, scale, *_ = producers[value].operands
        return np.array(grids[steps].scales) if steps in grids else scale.array.ravel()

    for value in sorted(integers, key=lambda value: value.dtype is DType.INT32):  # a bias follows its weights
        node = readers[value][0]
        layer = next(iter(readers[node.output]), None)
        is_bias = value.dtype is DType.INT32 and layer and node.output in layer.operands[2:]
        if (
            layer
            and is_bias
            and all(v in producers and producers[v].kind.endswith(_DEQUANTIZE) for v in layer.operands)
        ):
            grids[value] = Quantization.of(scales_of(layer.operands[0]) * scales_of(layer.operands[1]))
        else:
            axis = (
                node.origin.options.get("axis", 1) % value.rank
                if node.origin and node.operands[1].type.size > 1
                else None
            )
            grids[value] = rounding.weight_grid(integers[value], value.dtype, axis)

    def renewed(node: Node) -> Node:
        steps = node.output if node.kind.endswith(_QUANTIZE) else node.operands[0] if node.operands else None
        if steps not in grids or not node.kind.endswith((_QUANTIZE, _DEQUANTIZE)):
            return node
        (x, *parameters), grid = node.operands, grids[steps]
        arrays = (
            np.array(new, old.dtype.numpy)
            for old, new in zip(parameters, (grid.scales, grid.zero_points), strict=False)
        )
        fresh = (
            Value.constant(a if grid.per_channel else a.reshape(()), old.name)
            for old, a in zip(parameters, arrays, strict=True)
        )
        return replace(node, inputs=(x, *fresh))

    steps = {
        v: replace(v, data=rounding.rounded(real, v.dtype, grids[v]).data, encoded=None) for v, real in integers.items()
    }
    edited = graph.with_nodes([*map(renewed, graph.nodes)]).substituted(steps)
    return edited, {value: real for value, real in constants.items() if value not in integers}
