"""The float form that is cut and trained, and the changes to its structure."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgewise import ops
from edgewise.errors import InputError, UnsupportedError
from edgewise.graph import Array, Graph, Node, Shape, TensorType, Value
from edgewise.ops.common import activation_of
from edgewise.passes import fold_pads, prune
from edgewise.passes.constant_channels import is_plain_layer
from edgewise.passes.dead_channels import without_dead_channels
from edgewise.passes.dequantize import dequantize
from edgewise.passes.editing import Editor, integers
from edgewise.passes.fuse_layers import fuse_layers
from edgewise.passes.resize_input import resize_inputs
from edgewise.passes.simplify import simplify

_SIZE_STEPS = (7 / 8, 3 / 4, 5 / 8, 1 / 2, 3 / 8, 1 / 4)
_LEAST_SIDE = 16


@dataclass(frozen=True, eq=False)
class Network:
    """A layer goes by the name of its weights."""

    graph: Graph
    int4: frozenset[str] = frozenset()

    @classmethod
    def of(cls, graph: Graph) -> "Network":
        for node in graph.nodes:
            if isinstance(node.op, ops.Unknown):
                remedy = (
                    "name the file that it was compiled from" if node.op.compiled_for else "cut it off with --outputs"
                )
                raise UnsupportedError(f"edgewise cannot train through its operator {node.kind}; {remedy}")
        if any(node.has_effects for node in graph.nodes):
            raise UnsupportedError(
                "it has state, branches or loops, which compress cannot train; export it without them"
            )
        twin = dequantize(without_dead_channels(simplify(graph)), {})[0]
        reals = {node.operands[0]: node.output for node in twin.nodes if isinstance(node.op, ops.Dequantize)}
        nodes = [node for node in twin.nodes if not isinstance(node.op, ops.Dequantize)]
        plain = Graph([reals.get(x, x) for x in twin.inputs], twin.outputs, nodes, graph.name)
        network = cls(_with_own_constants(fuse_layers(prune(fold_pads(plain))), [y.name for y in graph.outputs]))
        if not network.layers:
            raise UnsupportedError("it has no convolution or dense layer to cut; name another model")
        return network

    @property
    def layers(self) -> dict[str, Node]:
        return {name_of(node): node for node in self.graph.nodes if is_plain_layer(node)}

    @property
    def input_shape(self) -> Shape:
        return self.graph.inputs[0].shape

    @property
    def macs(self) -> int:
        return sum(map(ops.macs, self.graph.nodes))

    def holding(self, arrays: Mapping[str, Array]) -> "Network":
        """With other weights and biases, by their names."""
        constants = (x for node in self.layers.values() for x in node.operands[1:] if x.name in arrays)
        return replace(
            self, graph=self.graph.substituted({x: Value.constant(arrays[x.name], x.name) for x in constants})
        )

    def branches(self) -> dict[str, Node]:
        """The adds whose longer side can be dropped, by the layer that ends it."""
        producers, readers, depths, found = self.graph.producers(), self.graph.readers(), dict[Value, int](), {}
        for node in self.graph.nodes:
            depths |= dict.fromkeys(
                node.outputs, is_plain_layer(node) + max((depths.get(x, 0) for x in node.operands), default=0)
            )
            if isinstance(node.op, ops.Add) and all(
                x.shape == node.output.shape and not x.is_constant for x in node.operands
            ):
                short, long = sorted(node.operands, key=lambda x: depths.get(x, 0))
                is_own = (
                    len(readers[long]) == 1 and long not in self.graph.outputs and node.output not in self.graph.outputs
                )
                if is_own and depths.get(long, 0) > depths.get(short, 0) and is_plain_layer(producers[long]):
                    found[name_of(producers[long])] = node
        return found

    def without_branch(self, name: str) -> "Network":
        end, editor = self.layers[name].output, Editor(self.graph)
        for node in self.graph.nodes:
            if end not in node.operands:
                editor.keep(node)
                continue
            (other,), activation = (editor.current(x) for x in node.operands if x is not end), activation_of(node.op)
            made = {each.output: activation_of(each.op) for each in editor.nodes if len(each.outputs) == 1}
            if activation not in (ops.Activation.NONE, made.get(other)):
                other = editor.emit(node, _CLAMPS[activation], [other], other.type, node.output.name)
            editor.substitutes[node.output] = other
        return replace(self, graph=fuse_layers(prune(editor.finished())))

    def factored(self, name: str, rank: int) -> "Network":
        """That dense layer as two, with so many channels between them."""
        node = self.layers[name]
        (x, weights, bias), op = node.operands, node.op
        left, sizes, right = np.linalg.svd(weights.array, full_matrices=False)
        rank = min(rank, len(sizes))
        first, second = (right[:rank] * np.sqrt(sizes[:rank, None]), left[:, :rank] * np.sqrt(sizes[:rank]))
        inner = Value(node.output.type.reshaped((*node.output.shape[:-1], rank)), f"{name}/inner")
        constants = (
            Value.constant(first, f"{name}/first"),
            Value.constant(np.zeros(rank, np.float32), f"{bias.name}/first"),
        )
        assert isinstance(op, ops.Dense)
        pair = (
            Node(ops.Dense(keep_dims=op.keep_dims), (x, *constants), (inner,)),
            node.with_layer_operands(inner, Value.constant(second, name), bias),
        )
        return replace(
            self,
            graph=self.graph.with_nodes(
                [each for old in self.graph.nodes for each in (pair if old is node else [old])]
            ),
        )

    def resized(self, height: int, width: int) -> "Network | None":
        """None if it does not work at that size, or its outputs would change their shapes."""
        x, graph = self.graph.inputs[0], self.graph
        pools = {
            node.output.name: node.op
            for node in graph.nodes
            if isinstance(node.op, ops.Pool) and _is_global(node.op, node)
        }
        axes, mean = integers([1, 2]), ops.Mean(keep_dims=True)
        means = [
            replace(n, op=mean, inputs=(n.inputs[0], axes)) if n.outputs[0].name in pools else n for n in graph.nodes
        ]
        try:
            graph = resize_inputs(graph.with_nodes(means), {x: (1, height, width, x.shape[3])})
        except InputError:
            return None
        nodes = list(graph.nodes)
        for i, node in enumerate(nodes):
            if pool := pools.get(node.outputs[0].name):
                _, rows, columns, _ = node.operands[0].shape
                nodes[i] = replace(node, op=replace(pool, size=(rows, columns)), inputs=node.inputs[:1])
        is_same = [y.shape for y in graph.outputs] == [y.shape for y in self.graph.outputs]
        return replace(self, graph=graph.with_nodes(nodes)) if is_same else None


_CLAMPS = {
    ops.Activation.RELU: ops.Relu(),
    ops.Activation.RELU6: ops.Relu6(),
    ops.Activation.RELU_N1_TO_1: ops.ReluN1To1(),
}


def name_of(layer: Node) -> str:
    return layer.operands[1].name


def smaller_sizes(x: Value) -> list[tuple[int, int]]:
    """For a picture, in falling order, and in multiples of four."""
    sizes = (tuple(4 * math.ceil(side * step / 4) for side in x.shape[1:3]) for step in _SIZE_STEPS)
    return [(h, w) for h, w in dict.fromkeys(sizes) if min(h, w) >= _LEAST_SIDE and h < x.shape[1] and w < x.shape[2]]


def _is_global(pool: ops.Pool, node: Node) -> bool:
    return pool.padding == "valid" and pool.size == node.operands[0].shape[1:3]


def _with_own_constants(graph: Graph, output_names: list[str]) -> Graph:
    """Every layer gets its own weights and a bias. Names become short, since they take flash."""
    nodes, numbers = [], itertools.count()
    for node in graph.nodes:
        if (
            isinstance(node.op, ops.MatMul)
            and (b := node.operands[1]).data is not None
            and b.rank == 2
            and not node.op.transpose_a
        ):
            weights = Value.constant(np.ascontiguousarray(b.data if node.op.transpose_b else b.data.T))
            node = replace(node, op=ops.Dense(keep_dims=True), inputs=(node.inputs[0], weights))
        if isinstance(node.op, ops.Linear) and is_plain_layer(node):
            (x, weights, *bias), number = node.operands, next(numbers)
            offsets = bias[0].array.ravel() if bias else np.zeros(weights.shape[node.op.channel_axis], np.float32)
            node = node.with_layer_operands(
                x, Value.constant(weights.array, f"w{number}"), Value.constant(offsets, f"b{number}")
            )
        nodes.append(replace(node, native=None))
    graph = Graph(graph.inputs, graph.outputs, nodes, graph.name)
    own = {x for node in nodes if is_plain_layer(node) for x in node.operands[1:]}
    names = {x: f"t{i}" for i, x in enumerate(graph.values()) if x not in own}
    names |= {x: x.name for x in graph.inputs} | dict(zip(graph.outputs, output_names, strict=True))
    return graph.substituted({x: Value(TensorType(x.dtype, x.shape), name, x.data) for x, name in names.items()})
