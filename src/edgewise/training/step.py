"""A step's graphs, compiled over one set of arrays, and sized to the memory that they may use."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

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

TARGETS_AT_ONCE = 2**15
"""Elements. A segmenter's one-hot targets for a whole batch would outgrow everything else."""
_Run = Callable[[Sequence[Array]], None]
"""Runs one pass, given its targets."""


@dataclass(frozen=True)
class Batch:
    """Some rows of arrays that have the samples along their first axis, and may lie on disk."""

    features: Sequence[Array]
    targets: Sequence[Array]
    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    def taken(self) -> "Batch":
        """With arrays of its own, which hold only its rows."""
        return Batch([x[self.rows] for x in self.features], [y[self.rows] for y in self.targets], np.arange(len(self)))

    def in_parts(self, size: int) -> Iterator["Batch"]:
        return (replace(self, rows=self.rows[first : first + size]) for first in range(0, len(self), size))


@dataclass
class Times:
    """Seconds of one step."""

    forward: float = 0.0
    backward: float = 0.0
    update: float = 0.0


def zeros_like(values: Sequence[Value]) -> dict[Value, Array]:
    return {v: jit.allocate(v.type.nbytes).view(v.dtype.numpy).reshape(v.shape) for v in values}


class Step:
    """Runs a batch as micro-batches, so that memory does not grow with it and activations stay in cache."""

    def __init__(
        self,
        forward: Forward,
        losses: Sequence[Loss],
        update: Update,
        state: Mapping[Value, Array],
        setting: Setting,
        segments: int,
    ) -> None:
        self.samples, self.segments, self._losses, self._setting = forward.samples, segments, losses, setting
        self._forward, self._pass = forward, Pass(forward, losses, set(forward.parameters) - update.slots.keys())
        self._own = zeros_like([*forward.prepare.outputs, *self._pass.sums])
        self._shared = {**state, **self._own}
        self._prepare, self._predict = self._compile(forward.prepare), self._compile(forward.graph())
        self._learn = self._compile(self.graph_with(segments))
        self._update = self._compile(update.graph(forward, self._pass.totals))
        self.node_times: list[tuple[Node, float, bool]] = []
        """Of the last step that was timed: seconds, and whether it ran as machine code."""

    @property
    def nbytes(self) -> int:
        """Without the threads' own scratch, or else a bound on memory would make the results depend on them."""
        executables = self._prepare, self._predict, self._learn, self._update
        shared = sum(array.nbytes for array in self._shared.values())
        return sum(each.nbytes - each.scratch_nbytes for each in executables) + shared

    @property
    def arena_bytes(self) -> int:
        return self._learn.arena.nbytes

    def graph_with(self, segments: int) -> Graph:
        return recompute(self._pass.graph, segments) if segments > 1 else self._pass.graph

    def arena_bytes_with(self, segments: int) -> int:
        """With room for the layers that run twice to pack their weights twice."""
        packed = self._predict.nbytes - self._predict.arena.nbytes - self._predict.scratch_nbytes
        return layout.compact(fuse(self.graph_with(segments)), self._shared).size + packed * (self.segments == 1)

    def gradients(self, batch: Batch, weights: Sequence[float], times: Times | None = None) -> float:
        """Find the totals for a batch, and give its loss. Each output's terms count for its weight."""
        start, arrays = time.perf_counter(), self._learn.arrays
        for value in self._pass.sums:
            self._own[value][...] = 0
        self._prepare.run()
        self._learn.repack()
        if times:
            times.update, self.node_times = times.update + time.perf_counter() - start, []

        def run(targets: Sequence[Array]) -> None:
            for room, share, wanted, weight in zip(
                self._pass.targets, self._pass.weights, targets, weights, strict=True
            ):
                arrays[room][: len(wanted)], arrays[room][len(wanted) :] = wanted, wanted[0]
                arrays[share][: len(wanted)], arrays[share][len(wanted) :] = weight, 0
            self._run_timed(times) if times else self._learn.run()

        return self._loss(self._learn, run, batch, weights)

    def update(self, times: Times | None = None) -> None:
        start = time.perf_counter()
        self._update.run()
        if times:
            times.update += time.perf_counter() - start

    def loss(self, batch: Batch, weights: Sequence[float]) -> float:
        """Without learning, and so with any batch norm's running statistics."""
        self._prepare.run()
        self._predict.repack()
        return self._loss(self._predict, lambda _: self._predict.run(), batch, weights)

    def predict(self, features: Sequence[Array]) -> list[Array]:
        self._prepare.run()
        self._predict.repack()
        batch = Batch(features, (), np.arange(len(features[0])))
        return self._scores(self._predict, lambda _: self._predict.run(), batch, ())

    def _loss(self, executable: Executable, run: _Run, batch: Batch, weights: Sequence[float]) -> float:
        a_pass, total = self.samples * sum(loss.rows * loss.classes for loss in self._losses), 0.0
        for chunk in batch.in_parts(self.samples * max(TARGETS_AT_ONCE // a_pass, 1)):
            targets = [loss.targets(given[chunk.rows]) for loss, given in zip(self._losses, chunk.targets, strict=True)]
            parts = zip(self._losses, self._scores(executable, run, chunk, targets), targets, weights, strict=True)
            with np.errstate(all="ignore"):
                total += sum(loss.total(found.astype(np.float64), wanted) * w for loss, found, wanted, w in parts)
        return total

    def _scores(self, executable: Executable, run: _Run, batch: Batch, targets: Sequence[Array]) -> list[Array]:
        results = [np.empty((len(batch), loss.rows, loss.classes), np.float32) for loss in self._losses]
        for number, part in enumerate(batch.in_parts(self.samples)):
            places = slice(number * self.samples, number * self.samples + len(part))
            rows = np.resize(part.rows, self.samples)  # pad with real samples, whose results are finite
            for value, array in zip(self._forward.features, part.features, strict=True):
                array.take(rows, 0, executable.arrays[value].reshape(self.samples, *array.shape[1:]), "clip")
            run([each[places] for each in targets])
            for result, value in zip(results, executable.graph.outputs, strict=True):
                result[places] = value.array_in(executable.arrays).reshape(-1, *result.shape[1:])[: len(part)]
        return results

    def _run_timed(self, times: Times) -> None:
        for node, seconds, is_compiled in self._learn.run_timed():
            self.node_times.append((node, seconds, is_compiled))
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
