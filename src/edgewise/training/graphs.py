"""A training step as three static graphs.

`prepare` derives, once a step, the weights as layers read them: a file may hold them transposed. `Pass` takes a few
samples forward and backward, and adds to the totals of those weights' gradients. `update` carries the totals back
to the parameters, and applies the optimizer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgewise import ops, passes
from edgewise.graph import DType, Graph, Node, TensorType, Value
from edgewise.ops.algebra import Term
from edgewise.ops.backward import WeightGradient
from edgewise.ops.batch_norm import BatchNorm, batch_moments
from edgewise.passes.batching import batched
from edgewise.passes.differentiate import Backward, depending_on, differentiate
from edgewise.passes.inline import inline
from edgewise.passes.merge_reshapes import merge_reshapes
from edgewise.training.losses import Loss
from edgewise.training.optimizers import Optimizer

STATISTICS_MOMENTUM = 0.1
"""The share of a batch's mean and variance that joins the running ones."""


def scalar(name: str) -> Value:
    return Value(TensorType(DType.FLOAT32, ()), name)


def _tidy(graph: Graph) -> Graph:
    return passes.prune(merge_reshapes(inline(passes.prune(graph))))


class Forward:
    """The tail for some samples, apart from what depends on the parameters alone."""

    def __init__(self, tail: Graph, features: int, scores: Sequence[Value], samples: int) -> None:
        graph = batched(passes.prune(replace(tail, outputs=list(scores))), tail.inputs[:features], samples)
        graph = passes.prune(merge_reshapes(graph))
        self.samples, self.features, self.scores = samples, graph.inputs[:features], graph.outputs
        self.parameters = graph.inputs[features:]
        varying = depending_on(graph.nodes, self.features)
        self.nodes = [node for node in graph.nodes if not varying.isdisjoint(node.outputs)]
        read = dict.fromkeys(value for node in self.nodes for value in node.operands)
        self.weights = [value for value in read if value not in varying and not value.is_constant]
        deriving = [node for node in graph.nodes if varying.isdisjoint(node.outputs)]
        self.prepare = Graph(
            self.parameters, [value for value in self.weights if value not in self.parameters], deriving
        )

    def graph(self) -> Graph:
        return _tidy(Graph([*self.features, *self.weights], self.scores, self.nodes))


class Pass:
    """The forward and backward pass of one micro-batch, with gradient accumulation."""

    def __init__(self, forward: Forward, losses: Sequence[Loss], statistics: set[Value]) -> None:
        net = ops.Builder()
        for node in forward.nodes:
            is_live = isinstance(node.op, BatchNorm) and node.operands[3] in statistics
            net.nodes.append(_with_own_statistics(net, node) if is_live else node)
        nodes, seeds = list(net.nodes), dict[Value, Term]()
        self.targets = [net.input((forward.samples, loss.rows, loss.classes)) for loss in losses]
        self.weights = [net.input((forward.samples, 1, 1)) for _ in losses]
        """The weight of each sample in each loss. It is 0 for a sample that only pads the micro-batch."""
        for loss, scores, targets, weights in zip(losses, forward.scores, self.targets, self.weights, strict=True):
            gradient = loss.gradient(Term(net, scores).reshape(targets.shape), Term(net, targets)) * Term(net, weights)
            seeds[scores] = gradient.reshape(scores.shape) + seeds.get(scores, 0)
        for node in net.nodes[len(nodes) :]:
            node.origin = Backward(-1, "loss")
        gradients = differentiate(net, nodes, seeds, (value for value in forward.weights if value not in statistics))
        graph = passes.prune(Graph([], [*forward.scores, *(each.value for each in gradients.values())], net.nodes))
        self.totals, nodes = _accumulating(graph, {value: each.value for value, each in gradients.items()})
        """For each of the forward pass's weights, the shares of its gradient so far."""
        self.sums = [
            value
            for value in dict.fromkeys(v for n in nodes if not n.outputs for v in n.operands)
            if value.name == "total"
        ]
        inputs = [*forward.features, *self.targets, *self.weights, *forward.weights, *self.sums]
        self.graph = _tidy(Graph(inputs, forward.scores, nodes))


def _with_own_statistics(net: ops.Builder, node: Node) -> Node:
    first, (x, scale, shift, *running) = len(net.nodes), (Term(net, value) for value in node.operands)
    (mean, variance), count = batch_moments(x), x.value.type.size // x.shape[-1]
    for past, new in zip(running, (mean, variance * (count / max(count - 1, 1))), strict=True):
        past.assign(past + (new - past) * STATISTICS_MOMENTUM)
    for added in net.nodes[first:]:
        added.origin = node.origin
    inputs = tuple(term.value for term in (x, scale, shift, mean, variance))
    return replace(node, op=replace(node.op, is_live=True), inputs=inputs)  # type: ignore[type-var]


def _accumulating(graph: Graph, gradients: Mapping[Value, Value]) -> tuple[dict[Value, Value], list[Node]]:
    """Each gradient is added to a total as soon as it is known. A layer's kernel adds to its totals itself."""
    producers, readers = graph.producers(), graph.readers()

    def shares_of(gradient: Value) -> Value:
        value = gradient
        while (node := producers.get(value)) and len(readers[value]) == (value is not gradient):
            if isinstance(node.op, WeightGradient):
                return value
            is_over_shares = isinstance(node.op, ops.Sum) and isinstance(producers[node.operands[0]].op, WeightGradient)
            if not (is_over_shares or isinstance(node.op, ops.Reshaping)):
                break
            value = node.operands[0]
        return gradient

    sources = {weights: shares_of(gradient) for weights, gradient in gradients.items()}
    totals = {source: Value(source.type, "total") for source in sources.values()}
    nodes = []
    for node in graph.nodes:
        is_own = isinstance(node.op, WeightGradient) and all(v in totals or not readers[v] for v in node.outputs)
        if is_own:
            sums = (totals.get(value) or Value(value.type, "total") for value in node.outputs)
            nodes.append(replace(node, inputs=(*node.inputs, *sums), outputs=()))
            continue
        net = ops.Builder()
        for value in filter(totals.__contains__, node.outputs):
            Term(net, totals[value]).assign(Term(net, totals[value]) + Term(net, value))
        nodes += [node, *(replace(added, origin=node.origin) for added in net.nodes)]
    return {weights: totals[source] for weights, source in sources.items()}, nodes


@dataclass(frozen=True)
class Clipping:
    norm: float | None = None
    """Of all the gradients together."""
    value: float | None = None

    def apply(self, gradients: Mapping[Value, Term]) -> dict[Value, Term]:
        clipped = dict(gradients)
        if self.norm is not None:
            first, *others = ((g * g).sum(*range(len(g.shape))[:-1]).sum(-1).reshape(()) for g in gradients.values())
            factor = (self.norm / (sum(others, first).sqrt() + 1e-6)).at_most(1)
            clipped = {value: g * factor for value, g in clipped.items()}
        if self.value is not None:
            clipped = {value: g.at_least(-self.value).at_most(self.value) for value, g in clipped.items()}
        return clipped


@dataclass(frozen=True)
class Update:
    """The rule for one step, and the values that it needs beside the parameters."""

    optimizer: Optimizer
    clipping: Clipping
    scalars: Sequence[Value]
    """The rate, and then the optimizer's own."""
    slots: Mapping[Value, Sequence[Value]]
    rate_scales: Mapping[Value, Value]
    """Constants that multiply some parameters' rates."""

    def graph(self, forward: Forward, totals: Mapping[Value, Value]) -> Graph:
        net = ops.Builder()
        net.nodes.extend(forward.prepare.nodes)
        seeds = {}
        for value, total in totals.items():
            shares = Term(net, total) if total.shape == value.shape else Term(net, total).sum(0)
            seeds[value] = shares.reshape(value.shape)
        gradients = self.clipping.apply(differentiate(net, forward.prepare.nodes, seeds, self.slots))
        rate, *scalars = (Term(net, value) for value in self.scalars)
        for value, gradient in gradients.items():
            weights, slots = Term(net, value), [Term(net, slot) for slot in self.slots[value]]
            seen = weights
            if self.optimizer.is_joint and (scale := self.rate_scales.get(value)):
                inverse = weights.constant(np.divide(1, scale.array, np.zeros(scale.shape), where=scale.array != 0))
                seen, gradient = weights * inverse, gradient * Term(net, scale)
            direction, contents = self.optimizer.direction(seen, gradient, slots, scalars)
            direction = direction * Term(net, self.rate_scales[value]) if value in self.rate_scales else direction
            for target, new in zip([weights, *slots], [weights - direction * rate, *contents], strict=False):
                target.assign(new)
        state = [*forward.parameters, *(slot for slots in self.slots.values() for slot in slots)]
        return _tidy(Graph([*state, *self.scalars, *dict.fromkeys(totals.values())], [], net.nodes))
