"""The engine as its callers see it."""

import os
import threading
import weakref
from typing import NamedTuple

from edgewise import jit, passes
from edgewise.engine import layout
from edgewise.engine.executable import Executable
from edgewise.engine.feed import Feed, arrange
from edgewise.engine.lowering import Setting
from edgewise.errors import InputError, located
from edgewise.graph import Array, Graph, Model, Node

MAX_THREADS = 256


class NodeTime(NamedTuple):
    node: Node
    seconds: float
    is_compiled: bool


class Engine:
    """A model compiled for this processor. Calls from several threads take turns."""

    def __init__(self, model: Model, threads: int | None = None) -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InputError(f"cannot run on {threads} threads; choose from 1 to {MAX_THREADS}")
        self._model, self._setting = model, Setting(jit.host(), threads or jit.usable_cores())
        self._aliases = model.input_aliases
        self._executable = self._compile(model.graph)
        self._lock = threading.Lock()
        _engines.add(self)

    @property
    def threads(self) -> int:
        return self._setting.threads

    def run(self, inputs: Feed) -> list[Array]:
        """The outputs, in the file's order. Other sizes along a free axis are compiled for when first seen."""
        with self._lock:
            executable = self._load(inputs)
            executable.run()
            return [executable.read(value) for value in executable.graph.outputs]

    def _profile(self, inputs: Feed) -> list[NodeTime]:
        with self._lock:
            return [NodeTime(*each) for each in self._load(inputs).run_timed()]

    def _load(self, inputs: Feed) -> Executable:
        graph = self._model.graph
        arrays = arrange(graph.inputs, inputs, self._aliases)
        if [array.shape for array in arrays] != [value.shape for value in self._executable.graph.inputs]:
            with located(self._model.label):
                graph = passes.fix_shapes(graph, {v: a.shape for v, a in zip(graph.inputs, arrays, strict=True)})
            self._executable = self._compile(graph)
        for value, array in zip(self._executable.graph.inputs, arrays, strict=True):
            self._executable.arrays[value][...] = array
        return self._executable

    def _compile(self, graph: Graph) -> Executable:
        with located(self._model.label, "`edgewise check` can still size the model"):
            graph = passes.normalise(graph)
            return Executable(graph, layout.compact(graph), self._setting)


def profile(engine: Engine, inputs: Feed) -> list[NodeTime]:
    """One run, timed node by node."""
    return engine._profile(inputs)


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock during a fork is not there to release it."""
    for engine in _engines:
        engine._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)
