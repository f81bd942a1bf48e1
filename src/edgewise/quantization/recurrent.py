"""Recurrent layers in integers. They stay whole while the graph around them is quantized, and are then filled in."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import cast

import numpy as np

from edgewise import ops
from edgewise.graph import INT8, INT8_AND_INT16, Array, DType, Graph, Node, Quantization, Role, TensorType, Value
from edgewise.ops.lstm import Operands
from edgewise.ops.qparams import bias_qparams, least_weight_scales, rounded, weight_qparams
from edgewise.passes.recurrence import Form, cell_of, is_lowerable, repeat_cells

_CELL_HEADROOM = 2
_CELL_POWERS = 0, 8
"""A fused LSTM's cell spans a power of two on each side. At the greatest, a step is still as fine as int8's."""


def integer_forms(node: Node) -> tuple[DType, ...]:
    if node.operands[0].dtype is not DType.FLOAT32 or node.is_open:
        return ()
    if not isinstance(node.op, ops.FusedLstm):
        return INT8_AND_INT16 if is_lowerable(node) else ()
    is_plain = Operands.of(node.operands[0], node.inputs[1:]).is_plain and node.op.activation is None
    is_known = all(x.data is not None and x.dtype.is_float for x in node.operands_as(Role.WEIGHTS, Role.BIAS))
    return INT8 if is_plain and is_known and (node.operands[0].rank, len(node.inputs)) == (3, 24) else ()


def layers_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, ops.Recurrent | ops.FusedLstm)]


def filled_in(
    graph: Graph,
    original: Graph,
    forms: Collection[Form],
    cell: Callable[[Node, DType], Graph],
    reach: Callable[[Node], float],
) -> Graph:
    """For a layer of the float `original`, `cell` gives its quantized step, and `reach` its largest cell state."""
    twins = dict(zip(layers_of(graph), layers_of(original), strict=True))
    integer = [node for node in twins if node.outputs[0].type.is_quantized and integer_forms(twins[node])]
    fused = {node: _fused(node, reach(twins[node])) for node in integer if isinstance(node.op, ops.FusedLstm)}

    def step(node: Node) -> Graph | None:
        if node in integer:
            return cell(twins[node], node.outputs[0].dtype)
        return cell_of(node) if is_lowerable(node) else None

    return repeat_cells(graph.with_nodes([fused.get(node, node) for node in graph.nodes]), forms, step)


def greatest_cell(node: Node, sequence: Array) -> float:
    """Of a fused LSTM in float, which shows its cell state only after the last step, and so is run step by step."""
    op, x = cast(ops.FusedLstm, node.op), node.operands[0]
    states = {value: np.zeros(value.shape, np.float32) for value in node.operands_as(Role.STATE)}
    cell, greatest = states[Operands.of(x, node.inputs[1:]).cell], 0.0
    for moment in np.split(sequence, x.shape[not op.time_major], int(not op.time_major)):
        ops.evaluate(node, states | {x: moment}, infer=True)
        greatest = max(greatest, float(np.abs(cell).max()))
    return greatest


def _fused(node: Node, reach: float) -> Node:
    """As TFLite's 8x8->16 LSTM: one scale for each matrix, the output's for the hidden state, and an int16 cell."""
    x, out = node.operands[0], node.output.type
    operands, new = Operands.of(x, node.inputs[1:]), dict[Value, Value]()
    for gate in operands.gates:
        floor = least_weight_scales(gate.bias.array, x.type.scale)
        fed, recalled = (
            weight_qparams(w.array, DType.INT8, None, f) for w, f in ((gate.weights, floor), (gate.recurrent, 0))
        )
        new[gate.weights] = rounded(gate.weights.array, DType.INT8, fed, gate.weights.name)
        new[gate.recurrent] = rounded(gate.recurrent.array, DType.INT8, recalled, gate.recurrent.name)
        new[gate.bias] = rounded(gate.bias.array, DType.INT32, bias_qparams(x.type.scale, fed), gate.bias.name)
    power = int(np.clip(math.ceil(math.log2(reach * _CELL_HEADROOM or 1)), *_CELL_POWERS))
    cell = TensorType(DType.INT16, operands.cell.shape, Quantization.of(2.0 ** (power - 15)))
    for state, tensor in ((operands.hidden, out.reshaped(operands.hidden.shape)), (operands.cell, cell)):
        new[state] = Value(tensor, state.name, is_state=True)
    # The four gates' are needed only with layer normalization.
    intermediates = (*[TensorType(DType.FLOAT32, (0,))] * 4, out.reshaped((0,)))
    return replace(node.reading(new), op=replace(cast(ops.FusedLstm, node.op), intermediates=intermediates))
