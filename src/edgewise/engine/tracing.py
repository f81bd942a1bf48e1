"""Running a model one operator at a time, as a device would: nothing dropped or fused, at the stored offsets."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgewise import jit, passes
from edgewise.engine import layout
from edgewise.engine.executable import Executable
from edgewise.engine.lowering import Setting
from edgewise.engine.session import Session
from edgewise.graph import Array, Model, Node


class Tracer:
    def __init__(self, model: Model) -> None:
        # Shape arithmetic still runs, and writes where the plan says; but kernels are made from its known results.
        known = passes.known_constants(model.graph)
        graph = model.graph.with_nodes([node.reading(known) for node in model.graph.nodes])
        arena = layout.compact(graph) if model.plan is None else layout.following(graph, model.plan)
        self._session = Session(Setting(jit.host(), threads=1, is_plain=True))
        self._executable = Executable(graph, arena, self._session.setting, stepwise=True)
        self._states = [value for value in arena.offsets if value.is_state]

    def trace(self, inputs: Sequence[Array], poison: int) -> Iterator[tuple[Node | None, list[Array]]]:
        """Each node with its results as it ends; and last, with no node, the outputs as the caller would read them.

        But for state, the arena starts full of the byte `poison`, so nothing can be right by being left over.
        A node's outputs are poisoned again before it runs: our kernel may read its input before overwriting it
        where the device's would not, so an overlap between the two must not get by on our order of work.
        """
        executable, graph = self._executable, self._executable.graph
        states = [executable.read(value) for value in self._states]
        executable.arena[:] = poison
        self._session.calls = 0
        for value, array in zip([*self._states, *graph.inputs], [*states, *inputs], strict=True):
            executable.write(value, array)
        for stage in executable.stages:
            if stage.program is None or any(stage.launches):  # a reshape in place writes nothing
                for value in stage.nodes[0].outputs:
                    if value.is_state or value.type.is_open or not value.dtype.has_numpy:
                        continue
                    executable.arrays[value].reshape(-1).view(np.uint8)[:] = poison
            executable.run_stage(stage, self._session)
            yield stage.nodes[0], [executable.read(value) for value in stage.nodes[0].outputs]
        yield None, [executable.read(value) for value in graph.outputs]
