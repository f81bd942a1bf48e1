"""Give a quantized graph new weights and new ranges, in the number formats that it has."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.data.streams import Links
from edgewise.graph import Array, DType, Graph, Node, OutputScale, Quantization, Value
from edgewise.ops.common import real_elements
from edgewise.ops.qparams import Range, bias_qparams, least_weight_scales, range_qparams, rounded, weight_qparams


def requantize(
    graph: Graph, constants: Mapping[Value, Array], ranges: Mapping[Value, Range], tied: Links | None = None
) -> Graph:
    """`constants` are real numbers. A tensor without a range keeps its scale, and so do those that must share it."""
    new = {
        value: replace(value, type=replace(value.type, quantization=qparams))
        for value, qparams in _qparams(graph, ranges, tied).items()
    }
    for value in [value for value in new if value.is_constant]:
        new[value] = _holding(value, constants.get(value, real_elements(value)), new[value].type.quantization)
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            new |= _layer_constants(node.op, node, constants, new)
    for value in constants.keys() - new.keys():
        real, qparams = constants[value], value.type.quantization if value.type.is_quantized else None
        if qparams and any(qparams.zero_points):
            qparams = range_qparams((float(real.min()), float(real.max())), value.dtype)
        elif qparams:
            qparams = weight_qparams(real, value.dtype, qparams.axis if qparams.per_channel else None)
        new[value] = _holding(value, real, qparams)
    return graph.substituted(new)


def scale_groups(graph: Graph, tied: Links | None = None) -> list[list[Value]]:
    """The quantized tensors that are not weights, in groups that have one scale each. So have a state's two ends."""
    groups = {v: [v] for v in graph.mentioned() if v.type.is_quantized and not v.is_constant}
    sharing = [(*node.outputs, *node.operands) for node in graph.nodes if node.op.output_scale is OutputScale.SHARED]
    for tensors in (*sharing, *((graph.inputs[i], graph.outputs[j]) for i, j in (tied or {}).items())):
        values = [value for value in tensors if value.type.is_quantized]
        joined = list(dict.fromkeys(member for value in values for member in groups.get(value, [value])))
        groups |= dict.fromkeys(joined, joined)
    return list({id(group): group for group in groups.values()}.values())


def _qparams(graph: Graph, ranges: Mapping[Value, Range], tied: Links | None) -> dict[Value, Quantization]:
    fixed = {value for node in graph.nodes if node.op.output_scale is OutputScale.FIXED for value in node.outputs}
    for node in graph.nodes:  # what only changes a fixed tensor's sign convention stays as it is, too
        if isinstance(node.op, ops.Quantize) and node.operands[0] in fixed and _changes_sign(node):
            fixed.add(node.output)
    all_qparams: dict[Value, Quantization] = {}
    for group in scale_groups(graph, tied):
        computed = [value for value in group if not value.is_constant]
        if fixed.isdisjoint(group) and all(value in ranges for value in computed):
            lows, highs = zip(*(ranges[value] for value in computed), strict=True)
            all_qparams |= {value: range_qparams((min(lows), max(highs)), value.dtype) for value in group}
    return all_qparams


def _changes_sign(node: Node) -> bool:
    return {node.operands[0].dtype, node.output.dtype} == {DType.INT8, DType.UINT8}


def _layer_constants(
    op: ops.Weighted, node: Node, constants: Mapping[Value, Array], new: Mapping[Value, Value]
) -> dict[Value, Value]:
    """A bias has the scale of the products, so it changes with the weights and with the input."""
    x, weights, *biases = node.layer_operands
    qparams = weights.type.quantization
    if not x.type.is_quantized or qparams is None or not weights.is_constant:
        return {}
    scale, changed = new.get(x, x).type.scale, {}
    reals = {bias: constants[bias] if bias in constants else real_elements(bias) for bias in biases}
    if weights in constants:
        floors = [least_weight_scales(real, scale) for real in reals.values()]
        qparams = weight_qparams(
            constants[weights], weights.dtype, op.channel_axis if qparams.per_channel else None, *floors
        )
        changed[weights] = _holding(weights, constants[weights], qparams)
    if changed or x in new:
        changed |= {bias: _holding(bias, real, bias_qparams(scale, qparams)) for bias, real in reals.items()}
    return changed


def _holding(value: Value, real: Array, qparams: Quantization | None) -> Value:
    if qparams is None:
        return replace(value, data=np.array(real, value.dtype.numpy), encoded=None)
    return replace(rounded(real, value.dtype, qparams, value.name), native=value.native)
