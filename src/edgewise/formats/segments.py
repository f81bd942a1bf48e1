"""Writing part of a model as a file of its own, in the model's format and with only that part's weights."""

import copy
from collections.abc import Callable
from dataclasses import replace

from edgewise import formats
from edgewise.formats import preprocessing
from edgewise.formats.tflite.records import PLAN_METADATA, ModelRecord
from edgewise.graph import Graph, Model, Signature, Value

_RUNTIME_VERSION = b"min_runtime_version"


def crossing_rule(model: Model) -> Callable[[Value], bool]:
    """Whether a computed tensor can be an output of one file and an input of another."""
    if model.format != "coreml":
        return lambda _: True
    from edgewise.formats.coreml import segments

    return segments.crossing_rule(model)


def passes_outputs_on(model: Model) -> bool:
    """Whether an input of a file can also be one of its outputs."""
    return model.format != "coreml"


def encode_segment(model: Model, graph: Graph, stem: str) -> dict[str, bytes]:
    """The file, or the files of the package, by relative path. `graph` has some of the model's nodes."""
    name = stem + formats.suffix_of(model)
    if model.format != "coreml":
        return {name: formats.encode((_as_onnx if model.format == "onnx" else _as_tflite)(model, graph))}
    from edgewise.formats.coreml import segments

    files = segments.encode_segment(model, graph)
    return {f"{name}/{path}" if path else name: content for path, content in files.items()}


def _as_tflite(model: Model, graph: Graph) -> Model:
    """Signatures, labels, a plan and most metadata describe the whole model, so they are left out."""
    if not isinstance(model.native, ModelRecord):
        return Model(graph.with_callees())
    table = copy.copy(model.native.table)
    is_first = [value.name for value in graph.inputs] == [value.name for value in model.graph.inputs]
    kept = (_RUNTIME_VERSION, *[preprocessing.KEY.encode()] * is_first)
    table.metadata = [entry for entry in table.metadata or () if entry.name in kept]
    table.metadataBuffer = None
    return Model(graph.with_callees(), native=ModelRecord(table))


def _as_onnx(model: Model, graph: Graph) -> Model:
    """An input that has no record counts as resized, so that every shape is declared as it is now."""
    graph = graph.substituted({value: replace(value, native=None) for value in graph.inputs})
    return Model(graph.with_callees(), native=model.native, format="onnx")


def ending_at(model: Model, graph: Graph) -> Model:
    """`graph` is the model's own with other outputs. It keeps its labels, its records, and its inputs' other names."""
    if model.format == "coreml":
        from edgewise.formats.coreml import segments

        return formats.decode_files(segments.encode_segment(model, graph))
    if not isinstance(model.native, ModelRecord):
        return Model(graph.with_callees(), native=model.native, format=model.format)
    table = copy.copy(model.native.table)
    table.metadata = [entry for entry in table.metadata or () if entry.name not in (PLAN_METADATA, b"TFLITE_METADATA")]
    table.metadataBuffer = None
    names = {model.graph.inputs[i]: name for name, i in model.input_aliases.items()}
    inputs = {names.get(value, value.name): i for i, value in enumerate(graph.inputs)}
    outputs = {value.name: j for j, value in enumerate(graph.outputs)}
    signatures = tuple(Signature(each.name, 0, inputs, outputs) for each in model.signatures if each.graph == 0)
    return Model(graph.with_callees(), signatures, native=replace(model.native, table=table, stray_signatures=[]))
