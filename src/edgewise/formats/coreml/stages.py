"""Finding the network in a specification, which may be a pipeline around it."""

from collections.abc import Sequence

from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats.coreml.features import declared_type, read_input
from edgewise.formats.coreml.records import IMPLIED
from edgewise.formats.coreml.schema import Message
from edgewise.graph import Graph, Node, Origin, Value
from edgewise.ops.common import require

PROGRAM = "mlProgram"
_NETWORKS = {"neuralNetwork", "neuralNetworkClassifier", "neuralNetworkRegressor", PROGRAM}


def network_stage(spec: Message) -> Message:
    first, *later = _stages(spec)
    if (kind := first.WhichOneof("Type")) not in _NETWORKS:
        whole = "is a pipeline that begins with" if first is not spec else "is"
        raise UnsupportedError(f"this Core ML model {whole} a {kind}; name a neural network or an ML program")
    if any(stage.WhichOneof("Type") in _NETWORKS for stage in later):
        raise UnsupportedError("this Core ML pipeline has several networks; save each as a model of its own")
    return first


def body(stage: Message) -> Message:
    return getattr(stage, stage.WhichOneof("Type"))


def with_later_stages(graph: Graph, spec: Message) -> Graph:
    """The whole pipeline, in which each model after the network is one unknown operator."""
    first, *later = _stages(spec)
    if first is spec:
        return graph
    taken = {value.name: value for value in graph.inputs}
    inputs = [taken.get(feature.name) or read_input(feature) for feature in spec.description.input]
    named = {value.name: value for value in (*inputs, *graph.outputs)}

    def find(features: Sequence[Message]) -> list[Value]:
        for feature in features:
            require(feature.name in named, f"no stage of the pipeline gives '{feature.name}'")
        return [named[feature.name] for feature in features]

    nodes = list(graph.nodes)
    for stage in later:
        operands = tuple(find(stage.description.input))
        outputs = tuple(Value(declared_type(feature), feature.name) for feature in stage.description.output)
        op = ops.Unknown("it is a stage of a pipeline, and edgewise runs only the network")
        nodes.append(Node(op, operands, outputs, (), Origin(len(nodes), str(stage.WhichOneof("Type"))), IMPLIED))
        named |= {value.name: value for value in outputs}
    return Graph(inputs, find(spec.description.output), nodes, graph.name)


def _stages(spec: Message) -> list[Message]:
    kind = spec.WhichOneof("Type")
    if not kind.startswith("pipeline"):
        return [spec]
    models = (spec if kind == "pipeline" else body(spec)).pipeline.models
    require(models, "its pipeline is empty")
    return list(models)
