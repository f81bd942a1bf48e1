"""Part of a Core ML model as a model of its own. Its layers stay as they are, under a new description."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from edgewise.errors import UnsupportedError
from edgewise.formats.coreml import package, stages
from edgewise.formats.coreml.program import blocks
from edgewise.formats.coreml.program.blobs import BlobWriter
from edgewise.formats.coreml.records import Document, recorded
from edgewise.formats.coreml.schema import Message, copied, enum_name
from edgewise.graph import DType, Graph, Model, Shape, Value

_ARRAY_TYPES = ("FLOAT32", "FLOAT16", "INT32")
_HALF_ARRAYS_VERSION = 7
"""Of the specification: iOS 16 is the first to take and give float16."""
_MAX_RANK = 5


def crossing_rule(model: Model) -> Callable[[Value], bool]:
    """Only multi-arrays cross. A neural network may write a name again, and such a name cannot stand for one tensor."""
    spec = _document(model).spec
    if spec.HasField(stages.PROGRAM):
        declared = _declared_types(blocks.main_function(spec)[2])
        names = {name for name, each in declared.items() if enum_name(each.tensorType, "dataType") in _ARRAY_TYPES}
    else:
        written = Counter(value.name for value in (*model.graph.inputs, *model.graph.producers()))
        names = {name for name, times in written.items() if times == 1}
    kinds = (DType.FLOAT32, DType.INT32)
    return lambda value: value.name in names and value.dtype in kinds and 1 <= value.rank <= _MAX_RANK


def encode_segment(model: Model, graph: Graph) -> dict[str, bytes]:
    """The files of a package by relative path, or the one file of a neural network under an empty path."""
    document = _document(model)
    spec, is_last = copied(document.spec), graph.outputs == model.graph.outputs
    messages = [record.message for _, record, _ in recorded(graph)]
    if spec.HasField(stages.PROGRAM):
        _cut_program(spec, graph, messages, is_last=is_last)
        weights = BlobWriter(document.files, document.root).rewritten(spec.mlProgram, always=True)
        old, new = (posixpath.dirname(root) for root in (document.root, package.USUAL_ROOT))
        files = {posixpath.join(new, posixpath.relpath(path, old)): content for path, content in weights.items()}
        files[package.USUAL_ROOT] = spec.SerializeToString(deterministic=True)
        return files | {package.MANIFEST: package.new_manifest(has_weights=bool(weights))}
    _cut_network(spec, graph, messages, is_last=is_last)
    return {"": spec.SerializeToString(deterministic=True)}


def _document(model: Model) -> Document:
    assert isinstance(model.native, Document)
    if stages.network_stage(model.native.spec) is not model.native.spec:
        raise UnsupportedError("it is a Core ML pipeline; save its network as a model of its own, and split that")
    return model.native


def _cut_network(spec: Message, graph: Graph, layers: Sequence[Message], *, is_last: bool) -> None:
    whole = copied(stages.body(spec))
    network = stages.body(spec) if is_last else spec.neuralNetwork  # only the last is a classifier or a regressor
    for field in ("layers", "preprocessing", "updateParams"):
        network.ClearField(field)
    spec.isUpdatable = False
    network.layers.extend(layers)
    for layer in network.layers:
        layer.isUpdatable = False
    network.arrayInputShapeMapping = whole.arrayInputShapeMapping
    network.imageInputShapeMapping = whole.imageInputShapeMapping
    shape_of = (lambda value: value.shape) if whole.arrayInputShapeMapping else _unmapped
    _describe(spec.description, graph, shape_of, lambda _: "FLOAT32", is_last=is_last)
    images = {feature.name for feature in spec.description.input if feature.type.HasField("imageType")}
    network.preprocessing.extend(step for step in whole.preprocessing if images and step.featureName in {"", *images})


def _unmapped(value: Value) -> Shape:
    """Under the rank-5 mapping an array is declared as channels, height and width, or with all five axes."""
    leading, blob = value.shape[:-3], value.shape[-3:]
    return blob if set(leading) <= {1} else (*(*leading, 1)[:2], *blob)


def _cut_program(spec: Message, graph: Graph, operations: Sequence[Message], *, is_last: bool) -> None:
    description, function, block = blocks.main_function(spec)
    declared = _declared_types(block)
    constants = [copied(each) for each in block.operations if blocks.is_constant(each)]
    del block.operations[:]
    block.operations.extend(operations)
    block.outputs[:] = block.outputs if is_last else [value.name for value in graph.outputs]
    read, needed = set(blocks.names_read(block)), []
    for constant in reversed(constants):  # a compressed one reads others
        if any(output.name in read for output in constant.outputs):
            needed.append(constant)
            read.update(binding.name for _, _, binding in blocks.bindings(constant))
    del block.operations[:]
    block.operations.extend([*reversed(needed), *operations])
    _take_arguments(function, graph.inputs, declared, read)

    def element(value: Value) -> str:
        if (name := enum_name(declared[value.name].tensorType, "dataType")) == "FLOAT16":
            spec.specificationVersion = max(spec.specificationVersion, _HALF_ARRAYS_VERSION)
        return name

    _describe(description, graph, lambda value: value.shape, element, is_last=is_last)
    _keep(description.state, lambda feature: feature.name in read)
    own = spec.description.defaultFunctionName or "main"
    _keep(spec.description.functions, lambda each: each.name == own)
    for name in set(spec.mlProgram.functions) - {own}:
        del spec.mlProgram.functions[name]
    for opset in set(function.block_specializations) - {function.opset}:
        del function.block_specializations[opset]


def _take_arguments(
    function: Message, inputs: Sequence[Value], declared: dict[str, Message], read: Collection[str]
) -> None:
    names = {value.name for value in inputs}
    _keep(function.inputs, lambda each: each.name in (read if each.type.HasField("stateType") else names))
    for value in inputs:
        if value.name in declared:
            tensor = function.inputs.add(name=value.name, type=declared[value.name]).type.tensorType
            del tensor.dimensions[:]
            tensor.rank = value.rank
            for size in value.shape:
                tensor.dimensions.add().constant.size = size


def _declared_types(block: Message) -> dict[str, Message]:
    return {output.name: copied(output.type) for operation in block.operations for output in operation.outputs}


def _describe(
    description: Message,
    graph: Graph,
    shape_of: Callable[[Value], Shape],
    element_of: Callable[[Value], str],
    *,
    is_last: bool,
) -> None:
    """The model's own inputs and outputs keep their features, and a tensor that crosses is a multi-array."""

    def declare(features: Message, values: Sequence[Value]) -> None:
        own = {feature.name: copied(feature) for feature in features}
        del features[:]
        for value in values:
            feature = features.add(name=value.name)
            if value.name in own:
                feature.CopyFrom(own[value.name])
            else:
                array = feature.type.multiArrayType
                array.shape[:] = shape_of(value)
                array.dataType = array.ArrayDataType.Value(element_of(value))

    declare(description.input, graph.inputs)
    if "trainingInput" in description.DESCRIPTOR.fields_by_name:
        description.ClearField("trainingInput")
    if not is_last:
        declare(description.output, graph.outputs)
        description.predictedFeatureName = description.predictedProbabilitiesName = ""


def _keep(messages: Message, is_kept: Callable[[Message], bool]) -> None:
    for position in reversed(range(len(messages))):
        if not is_kept(messages[position]):
            del messages[position]
