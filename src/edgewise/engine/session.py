"""A model's graphs as they get compiled, and the state that they share."""

from collections.abc import Sequence

from edgewise import ops, passes
from edgewise.engine import layout
from edgewise.engine.bands import in_bands
from edgewise.engine.executable import Executable
from edgewise.engine.fusion import fuse
from edgewise.engine.lowering import Setting
from edgewise.errors import UnsupportedError
from edgewise.graph import Array, DType, Graph, Shape, TensorType

SHAPES_KEPT = 4
"""Compiled forms of one graph. Each has its own packed weights."""


class Session(ops.Runtime):
    """A graph is compiled when it is first called, for the shapes that it is called with."""

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting
        self._compiled: dict[Graph, dict[tuple[Shape, ...], Executable]] = {}

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for forms in self._compiled.values() for each in forms.values())

    def run(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        self.calls = 0
        return self.run_graph(graph, arrays)

    def run_graph(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        executable = self.load(graph, arrays)
        executable.run(self)
        return [executable.read(value) for value in executable.graph.outputs]

    def load(self, graph: Graph, arrays: Sequence[Array]) -> Executable:
        executable = self._compiled.get(graph, {}).get(tuple(array.shape for array in arrays))
        if executable is None:
            dtypes = (DType.of(a) if v.type.is_open else v.dtype for v, a in zip(graph.inputs, arrays, strict=True))
            executable = self.prepare(graph, [TensorType(d, a.shape) for d, a in zip(dtypes, arrays, strict=True)])
        for value, array in zip(executable.graph.inputs, arrays, strict=True):
            executable.write(value, array)
        return executable

    def prepare(self, graph: Graph, types: Sequence[TensorType]) -> Executable:
        is_as_read = all(v.shape == t.shape and not v.type.is_open for v, t in zip(graph.inputs, types, strict=True))
        try:
            normal = fuse(passes.normalize(graph if is_as_read else ops.retyped(graph, types)))
            normal = in_bands(normal, self.setting.machine)
            executable = Executable(normal, layout.compact(normal), self.setting)
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; `edgewise check` can still report its memory use") from None
        forms = self._compiled.setdefault(graph, {})
        if len(forms) == SHAPES_KEPT:
            del forms[next(iter(forms))]
        forms[tuple(tensor.shape for tensor in types)] = executable
        return executable

    def reset(self) -> None:
        self.memory.clear()
        for forms in self._compiled.values():
            for executable in forms.values():
                executable.reset()
