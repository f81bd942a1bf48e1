"""A model cut in two for training: a frozen part that runs as the file has it, and a float tail that learns."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgewise import ops, passes
from edgewise.errors import InputError, ModelError, UnsupportedError
from edgewise.formats.tflite.sparsity import Densified
from edgewise.graph import Array, DType, Graph, Model, Node, Operator, Origin, TensorType, Value
from edgewise.ops.batch_norm import BatchNorm
from edgewise.ops.common import real_elements
from edgewise.passes.cancel_transposes import cancel_transposes
from edgewise.passes.dequantize import dequantize
from edgewise.passes.differentiate import NoGradientError, depending_on
from edgewise.passes.editing import integers
from edgewise.passes.fuse_layers import fuse_layers
from edgewise.passes.inline import Inliner
from edgewise.passes.merge_reshapes import merge_reshapes
from edgewise.passes.unroll import unroll
from edgewise.training.fake_quantization import rounded_tensors, with_rounding
from edgewise.training.outputs import trainable_outputs
from edgewise.training.parameters import Layer, layers_of, untied
from edgewise.units import plural


@dataclass(frozen=True, eq=False)
class Parameter:
    stored: Value
    """The file's constant."""
    variable: Value
    """The float input of the tail that stands for it."""
    initial: Array
    channel_axis: int | None = None
    """Of a layer's weights, where the file holds them as the layer reads them."""
    is_weight: bool = False
    is_statistic: bool = False
    """A batch norm's mean or variance, which follows the data instead of a gradient."""
    mask: Array | None = None
    """Of the elements that a sparse file has room for. The others stay zero."""
    format: TensorType | None = None
    """If it is quantized."""


class FrozenSplit:
    def __init__(self, model: Model, layers: str, *, live_norms: bool = False, rounds: bool = False) -> None:
        """If it `rounds`, the tail does so as the file does."""
        constants = {v for layer in _chosen(layers_of(model.graph), layers) for v in layer.constants(live_norms=True)}
        self.sparse = Densified(model.graph, constants)
        if self.sparse.graph is not model.graph:
            constants = {v for layer in _chosen(layers_of(self.sparse.graph), layers) for v in layer.constants()}
        file = untied(self.sparse.graph, constants, may_add_nodes=model.format == "tflite")
        self.model = model.with_graph(file)
        if model.format == "onnx":
            from edgewise.formats.onnx.requantizing import require_pairs

            require_pairs(file, constants)
        single = for_one_sample(file)
        self.layers = _chosen(layers_of(single), layers)
        trained = dict.fromkeys(value for layer in self.layers for value in layer.constants(live_norms=live_norms))
        inliner = Inliner(single, trained, kept=(BatchNorm,))
        whole = passes.prune(passes.fold_pads(_with_plain_layers(inliner.finished(), set(trained))))
        learning = depending_on(whole.nodes, trained)
        tail = [node for node in whole.nodes if not learning.isdisjoint(node.outputs)]
        self.parameters = [self._parameter(value, tail) for value in trained]
        known = {layer.node.origin for layer in self.layers}
        self.left_out = [n for n in whole.nodes if layers == "all" and n.origin not in known and _has_weights(n)]
        """Layers that should train, and cannot."""

        needed = dict.fromkeys(value for node in tail for value in node.operands)
        features = [value for value in needed if value not in learning and not value.is_constant and not value.is_state]
        before = [node for node in whole.nodes if learning.isdisjoint(node.outputs)]
        self.frozen = passes.prune(Graph(whole.inputs, features, before, whole.name))
        """From one sample to the tail's inputs."""
        scores, arranging = trainable_outputs(whole, learning)
        self.positions = list(scores)
        """Of the outputs that training can change."""
        given = {each.stored: each.variable for each in self.parameters}
        twin, twins = dequantize(Graph(features, list(scores.values()), tail + arranging, whole.name), given)
        self.twin = replace(unroll(twin), inputs=[*features, *given.values()])
        """The float32 copy of the tail, in the file's layout."""
        inlined = {own: inliner.current(value) for own, value in zip(file.mentioned(), single.mentioned(), strict=True)}
        self.twins = {own: twins[v] for own, v in inlined.items() if v in twins and v in learning and v not in given}
        """For each quantized tensor of the file that training changes, its value in `twin`."""
        formats = {twins[v]: v.type for v in reversed(whole.mentioned()) if v.type.is_quantized and v in twins}
        self.rounded = rounded_tensors(self.twin, formats) if rounds else {}
        """Those of `twin` that keep their ranges."""
        self._rounded_weights = {p.variable: p.format for p in self.parameters if rounds and p.is_weight and p.format}
        if rounds and not self._rounded_weights:
            raise InputError(
                "--quantization-aware trains a quantized file, and these layers are float; `quantize` it first"
            )
        if live_norms:
            _require_own_statistics(self.tail(), {each.variable for each in self.parameters if each.is_statistic})

    @property
    def features(self) -> list[Value]:
        return self.frozen.outputs

    def tail(self) -> Graph:
        """Channels last. Its inputs are the features, and then the parameters."""
        twin = with_rounding(self.twin, self.rounded, self._rounded_weights) if self._rounded_weights else self.twin
        graph = passes.prune(passes.fold_pads(merge_reshapes(cancel_transposes(twin))))
        return fuse_layers(graph, into_weights=False)

    def twin_holding(self, arrays: Mapping[Parameter, Array]) -> Graph:
        constants = {each.variable: Value.constant(array, each.variable.name) for each, array in arrays.items()}
        return replace(self.twin.substituted(constants), inputs=self.features)

    def _parameter(self, stored: Value, tail: Sequence[Node]) -> Parameter:
        tensor = stored.type
        for node in tail:  # ONNX gives a constant its scales only as it dequantizes it
            if isinstance(node.op, ops.Reinterpret) and node.operands[0] is stored:
                tensor = node.output.type
        if not tensor.is_quantized and not tensor.dtype.is_float:
            raise UnsupportedError(f"its weights '{stored.name}' are plain {tensor.dtype}; train the float or QDQ form")
        owner = next((layer.node for layer in self.layers if stored in layer.weights), None)
        return Parameter(
            stored,
            Value(TensorType(DType.FLOAT32, stored.shape), stored.name),
            np.array(real_elements(Value(tensor, stored.name, stored.array)), np.float32),
            getattr(owner.op, "channel_axis", None) if owner and stored in owner.operands else None,
            is_weight=owner is not None,
            is_statistic=any(stored in layer.statistics for layer in self.layers),
            mask=self.sparse.pattern(stored),
            format=tensor if tensor.is_quantized else None,
        )


def _chosen(layers: list[Layer], choice: str) -> list[Layer]:
    kind, _, number = choice.partition(":")
    if choice != "all" and not (kind == "last" and number.isdecimal() and int(number) > 0):
        raise InputError(f"'{choice}' is not a valid choice of layers; give all, or last:N as in last:1")
    if not layers:
        raise UnsupportedError("it has no weights that edgewise can train; if it is compiled, train the original")
    if choice != "all" and int(number) > len(layers):
        raise InputError(f"it has only {plural(len(layers), 'layer')} with weights; train fewer, or all")
    return layers if choice == "all" else layers[-int(number) :]


def for_one_sample(graph: Graph) -> Graph:
    """A first axis that cannot be made 1 is no batch axis, and then the whole input is a sample."""
    graph = graph.with_nodes(
        [n if n.origin else replace(n, origin=Origin(i, n.kind)) for i, n in enumerate(graph.nodes)]
    )
    if len(firsts := {value.shape[:1] for value in (*graph.inputs, *graph.outputs)} - {(1,)}) == 1 and all(firsts):
        for edited in (graph, _with_reshapes_for_one(graph, *firsts.pop())):
            with contextlib.suppress(ModelError):
                single = ops.retyped(edited, [value.type.reshaped((1, *value.shape[1:])) for value in graph.inputs])
                if all(value.shape[:1] == (1,) for value in single.outputs):
                    return single
    return graph


def _with_reshapes_for_one(graph: Graph, batch: int) -> Graph:
    """A converter writes the batch size into the first number of each shape."""
    varying, producers = depending_on(graph.nodes, graph.inputs), graph.producers()

    def for_one(node: Node) -> Node:
        if node.kind.lower() != "reshape" or node.operands[0] not in varying or node.is_open:
            return node
        before, after = (next(iter(value.shape), 1) for value in (node.operands[0], node.output))
        if batch not in (before, after) or before % batch or after % batch:
            return node
        shape = (after // batch, *node.output.shape[1:])
        if len(node.operands) == 1:
            return replace(node, op=ops.Reshape(shape=shape)) if isinstance(node.op, ops.Reshape) else node
        given = node.operands[1]
        is_fixed = given.is_constant or (given in producers and producers[given].kind == "Constant")
        return node.reading({given: Value.constant(np.array(shape, given.dtype.numpy))}) if is_fixed else node

    return graph.with_nodes([*map(for_one, graph.nodes)])


def _with_plain_layers(graph: Graph, trained: set[Value]) -> Graph:
    """A product with one matrix of weights runs on the dense layer's kernels, and an embedding is a gather."""
    nodes = []
    for node in graph.nodes:
        op, weights = node.op, node.inputs[1] if len(node.inputs) == 2 and node.inputs[1] in trained else None
        if weights and isinstance(op, ops.MatMul) and weights.rank == 2 and not op.transpose_a:
            if not op.transpose_b:
                turned = Value(weights.type.reshaped(weights.shape[::-1]))
                nodes.append(Node(ops.Transpose(), (weights, integers([1, 0])), (turned,), origin=node.origin))
                weights = turned
            node = replace(node, op=ops.Dense(keep_dims=True), inputs=(node.inputs[0], weights))
        elif weights and isinstance(op, ops.EmbeddingLookup):
            node = replace(node, op=ops.Gather(), inputs=node.inputs[::-1])
        nodes.append(node)
    return graph.with_nodes(nodes)


def require_gradients(tail: Graph) -> None:
    """Every layer needs one. A binarized layer would otherwise silently block the gradient, as its input is bits."""
    if lacking := [n for n in tail.nodes if type(n.op).gradient is Operator.gradient and _has_weights(n)]:
        raise NoGradientError(lacking)


def _has_weights(node: Node) -> bool:
    return ops.macs(node) > 0 and (bool(node.subgraphs) or any(v.is_constant and v.rank > 1 for v in node.operands))


def _require_own_statistics(tail: Graph, statistics: set[Value]) -> None:
    read = [value for node in tail.nodes if isinstance(node.op, BatchNorm) for value in node.operands[3:]]
    if not read:
        raise InputError("the layers to train have no batch norm, since converters fold it; leave it frozen")
    if len(set(read)) < len(read) or not statistics.issuperset(read):
        raise UnsupportedError("its batch norms share or compute their statistics; leave them frozen")
