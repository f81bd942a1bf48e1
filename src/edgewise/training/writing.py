"""Putting trained parameters back into the model that they came from."""

from collections.abc import Mapping, Sequence

from edgewise.formats.onnx.requantizing import requantize_pairs
from edgewise.graph import Array, Model
from edgewise.measure.calibration import calibrate
from edgewise.passes.requantize import requantize
from edgewise.training.anatomy import Anatomy, Parameter


def trained_model(
    anatomy: Anatomy, arrays: Mapping[Parameter, Array], calibration: Sequence[Sequence[Array]], threads: int
) -> Model:
    """`calibration` holds the features of some samples, from which quantised tensors get their new ranges."""
    model, twin = anatomy.model, anatomy.twin_holding(arrays)
    computed = {own: value for own, value in anatomy.twins.items() if own.dtype.is_integer}
    watched = [value for value in dict.fromkeys(computed.values()) if value not in anatomy.twin.inputs]
    bits = max((own.dtype.bits for own in computed), default=8)
    found = calibrate(twin, watched, calibration, bits, threads) if watched and calibration else {}
    ranges = {own: found[value] for own, value in computed.items() if value in found}
    constants = {each.stored: array for each, array in arrays.items()}
    if model.format == "onnx":
        graph, constants = requantize_pairs(model.graph, constants, ranges)
        return model.with_graph(requantize(graph, constants, {}))
    return model.with_graph(requantize(model.graph, constants, ranges))
