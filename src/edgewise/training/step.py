"""A step's graphs, compiled over one set of arrays, and sized to the memory that they may use."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise import jit, ops
from edgewise.engine import layout
from edgewise.engine.executable import Executable
from edgewise.engine.fusion import fuse
from edgewise.engine.lowering import Setting
from edgewise.graph import Array, Graph, Node, Value
from edgewise.passes.differentiate import Backward
from edgewise.passes.recompute import recompute
from edgewise.training.graphs import Forward, Pass, Update
from edgewise.training.losses import Loss


@dataclass
class Times:
    """Seconds of one step."""

    forward: float = 0.0
    backward: float = 0.0
    update: float = 0.0


def zeros_like(values: Sequence[Value]) -> dict[Value, Array]:
    return {v: jit.allocate(v.type.nbytes).view(v.dtype.numpy).reshape(v.shape) for v in values}


class Step:
    """Takes a batch a few samples at a time, so that memory does not grow with it and activations stay in cache."""

    def __init__(
        self,
        forward: Forward,
        losses: Sequence[Loss],
        update: Update,
        state: Mapping[Value, Array],
        setting: Setting,
        stretches: int = 1,
    ) -> None:
        self.samples, self.stretches, self._losses, self._setting = forward.samples, stretches, losses, setting
        self._forward, self._pass = forward, Pass(forward, losses, set(forward.parameters) - update.slots.keys())
        self._own = zeros_like([*forward.prepare.outputs, *self._pass.sums])
        self._shared = {**state, **self._own}
        self._prepare, self._predict = self._compile(forward.prepare), self._compile(forward.graph())
        self._learn = self._compile(self.graph_with(stretches))
        self._update = self._compile(update.graph(forward, self._pass.totals))
        self.node_times: list[tuple[Node, float]] = []
        """Of the last step that was timed."""

    @property
    def nbytes(self) -> int:
        executables = self._prepare, self._predict, self._learn, self._update
        return sum(each.nbytes for each in executables) + sum(array.nbytes for array in self._shared.values())

    @property
    def arena_bytes(self) -> int:
        return self._learn.arena.nbytes

    def graph_with(self, stretches: int) -> Graph:
        return recompute(self._pass.graph, stretches) if stretches > 1 else self._pass.graph

    def arena_bytes_with(self, stretches: int) -> int:
        return layout.compact(fuse(self.graph_with(stretches)), self._shared).size

    def gradients(
        self, features: Sequence[Array], targets: Sequence[Array], weights: Sequence[float], times: Times | None = None
    ) -> float:
        """Find the totals for a batch, and give its loss. Each output's terms count for its weight."""
        start = time.perf_counter()
        for value in self._pass.sums:
            self._own[value][...] = 0
        self._prepare.run()
        self._learn.repack()
        if times:
            times.update, self.node_times = times.update + time.perf_counter() - start, []
        passes = []
        for first, count in self._load(self._learn, features):
            for value, array in zip(self._pass.targets, targets, strict=True):
                _fill(self._learn.arrays[value], array, first, count)
            for value, weight in zip(self._pass.weights, weights, strict=True):
                self._learn.arrays[value][:count], self._learn.arrays[value][count:] = weight, 0
            self._run_timed(times) if times else self._learn.run()
            passes.append(self._scores(self._learn, count))
        return self.loss([np.concatenate(each) for each in zip(*passes, strict=True)], targets, weights)

    def update(self, times: Times | None = None) -> None:
        start = time.perf_counter()
        self._update.run()
        if times:
            times.update += time.perf_counter() - start

    def predict(self, features: Sequence[Array]) -> list[Array]:
        self._prepare.run()
        self._predict.repack()
        passes = []
        for _, count in self._load(self._predict, features):
            self._predict.run()
            passes.append(self._scores(self._predict, count))
        return [np.concatenate(each) for each in zip(*passes, strict=True)]

    def loss(self, scores: Sequence[Array], targets: Sequence[Array], weights: Sequence[float]) -> float:
        parts = zip(self._losses, scores, targets, weights, strict=True)
        with np.errstate(all="ignore"):
            return sum(loss.total(found.astype(np.float64), wanted) * weight for loss, found, wanted, weight in parts)

    def _load(self, executable: Executable, features: Sequence[Array]) -> Iterator[tuple[int, int]]:
        total = len(features[0])
        for first in range(0, total, self.samples):
            count = min(self.samples, total - first)
            for value, array in zip(self._forward.features, features, strict=True):
                _fill(executable.arrays[value].reshape(self.samples, *array.shape[1:]), array, first, count)
            yield first, count

    def _scores(self, executable: Executable, count: int) -> list[Array]:
        pairs = zip(executable.graph.outputs, self._losses, strict=True)
        return [executable.read(value).reshape(-1, loss.rows, loss.classes)[:count] for value, loss in pairs]

    def _run_timed(self, times: Times) -> None:
        for node, seconds, _ in self._learn.run_timed():
            self.node_times.append((node, seconds))
            if isinstance(node.origin, Backward):
                times.backward += seconds
            else:
                times.forward += seconds

    def _compile(self, graph: Graph) -> Executable:
        """A reshape of a shared array is that array under another name, unless the graph has to fill it."""
        shared, nodes = dict(self._shared), []
        for node in graph.nodes:
            if isinstance(node.op, ops.Reshaping) and node.operands[0] in shared and node.output not in shared:
                shared[node.output] = shared[node.operands[0]].reshape(node.output.shape)
            else:
                nodes.append(node)
        graph = fuse(graph.with_nodes(nodes))
        return Executable(graph, layout.compact(graph, shared), self._setting, shared=shared)


def _fill(room: Array, array: Array, first: int, count: int) -> None:
    """Spare places repeat a real sample, whose results are at least finite."""
    room[:count], room[count:] = array[first : first + count], array[first]
