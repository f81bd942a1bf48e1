"""The engine as its callers see it."""

import threading
import weakref
from typing import NamedTuple

from edgewise import jit, system
from edgewise.arguments import explaining_types
from edgewise.engine.direct import DirectRun
from edgewise.engine.feed import Feed, arrange
from edgewise.engine.lowering import Setting
from edgewise.engine.session import Session
from edgewise.errors import EdgewiseError, InputError, located, system_errors
from edgewise.graph import Array, Model, Node

MAX_THREADS = 256


class NodeTime(NamedTuple):
    node: Node
    seconds: float
    is_compiled: bool


class Engine:
    """A model compiled for this processor. It keeps its state between runs. Calls from several threads take turns."""

    @system_errors()
    @explaining_types
    def __init__(self, model: Model, threads: int | None = None) -> None:
        """`edgewise.compile` does the same for anything that `load` takes.

        Args:
            model: A `Model`.
            threads: By default, one for each usable core.
        """
        model.require_weights()
        self._model, self._aliases = model, model.input_aliases
        self._session = Session(Setting(jit.host(), checked_threads(threads)))
        self._direct: DirectRun | None = None
        if not any(value.type.is_open or any(value.type.free_axes) for value in model.graph.inputs):
            with located(model.label):
                executable = self._session.prepare(model.graph, [value.type for value in model.graph.inputs])
            self._direct = DirectRun.of(executable)
        self._lock = threading.Lock()
        _engines.add(self)

    @property
    def threads(self) -> int:
        """As many as were asked for."""
        return self._session.setting.threads

    @property
    def memory_bytes(self) -> int:
        """The size of the arena, the packed weights and the scratch, for all that has been compiled so far."""
        return self._session.nbytes

    def run(self, inputs: Feed, signature: str | None = None) -> list[Array]:
        """Compute the outputs, in the file's order. Other sizes along a dynamic axis are compiled for when first seen.

        Args:
            inputs: Arrays or tensors: one, a list in the file's order, or a dict by name.
            signature: Another entry point, which shares the model's variables.
        """
        if self._direct and signature is None and self._direct.takes(inputs):
            with self._lock:
                return self._direct.run(inputs)
        model = self._model if signature is None else self._model.entering(signature)
        arrays = arrange(model.graph.inputs, inputs, self._aliases if signature is None else model.input_aliases)
        with self._lock:
            try:
                return self._session.run(model.graph, arrays)
            except (EdgewiseError, MemoryError, OSError):  # entering these would cost every run a microsecond or two
                with located(model.label), system_errors():
                    raise

    def reset(self) -> None:
        """Put state and variables back as they were before the first run."""
        with self._lock:
            self._session.reset()

    def _profile(self, inputs: Feed) -> list[NodeTime]:
        arrays = arrange(self._model.graph.inputs, inputs, self._aliases)
        with self._lock, located(self._model.label):
            self._session.calls = 0
            return [NodeTime(*each) for each in self._session.load(self._model.graph, arrays).run_timed(self._session)]


def checked_threads(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"cannot run on {threads} threads; choose from 1 to {MAX_THREADS}")
    return threads or jit.usable_cores()


def profile(engine: Engine, inputs: Feed) -> list[NodeTime]:
    """One run, timed node by node."""
    return engine._profile(inputs)


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock during a fork is not there to release it, or to give back its inputs."""
    for engine in _engines:
        engine._lock = threading.Lock()
        if engine._direct:
            engine._direct.restore()


system.around_fork(after_in_child=_renew_locks)
