"""Putting trained parameters back into the model that they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from edgewise import ops
from edgewise.graph import Array, Graph, Model, Value
from edgewise.ops.qparams import bias_qparams, rounded
from edgewise.quantization.calibration import calibrate
from edgewise.quantization.requantize import requantize
from edgewise.training.frozen_split import FrozenSplit, Parameter
from edgewise.training.parameters import cell_parameters


def trained_model(
    split: FrozenSplit, arrays: Mapping[Parameter, Array], calibration: Sequence[Sequence[Array]], threads: int
) -> Model:
    """`calibration` holds the features of some samples, from which quantized tensors get their new ranges."""
    model, twin = split.model, split.twin_holding(arrays)
    computed = {own: value for own, value in split.twins.items() if own.dtype.is_integer and value not in split.rounded}
    watched = [value for value in dict.fromkeys(computed.values()) if value not in split.twin.inputs]
    bits = max((own.dtype.bits for own in computed), default=8)
    found = calibrate(twin, watched, calibration, bits, threads) if watched and calibration else {}
    ranges = {own: found[value] for own, value in computed.items() if value in found}
    constants = {each.stored: array for each, array in arrays.items()}
    if model.format == "onnx":
        from edgewise.formats.onnx.requantizing import requantize_pairs

        graph, constants = requantize_pairs(model.graph, constants, ranges)
        return model.with_graph(requantize(graph, constants, {}))
    cells = [node for node in model.graph.nodes if isinstance(node.op, ops.FusedLstm)]
    for node in cells:  # its output has the scale of its state, which stays
        ranges.pop(node.output, None)
    graph = requantize(model.graph, constants, ranges)
    return model.with_graph(split.sparse.restored(_with_cell_biases(model.graph, graph, constants)))


def _with_cell_biases(old: Graph, new: Graph, constants: Mapping[Value, Array]) -> Graph:
    """As in any layer, an integer LSTM's bias has the scale of the products of the input and the gate's weights."""
    biases = {}
    for before, after in zip(old.nodes, new.nodes, strict=True):
        x, was, now = after.operands[:1], cell_parameters(before), cell_parameters(after)
        if was and now and x[0].type.is_quantized:
            for weights, stored, bias in zip(now[0], was[1], now[1], strict=False):
                if stored in constants and weights.type.quantization:
                    qparams = bias_qparams(x[0].type.scale, weights.type.quantization)
                    integers = rounded(constants[stored], bias.dtype, qparams, bias.name)
                    biases[bias] = replace(integers, native=bias.native)
    return new.substituted(biases)
