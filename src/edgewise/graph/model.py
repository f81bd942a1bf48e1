"""A model: its graphs, and what a file says around them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from edgewise.graph.core import Graph, Value


@dataclass(frozen=True, slots=True)
class Source:
    """The file that a model was read from."""

    format: str
    content: bytes = field(repr=False)
    path: Path | None = None
    metadata_bytes: int = 0
    """Metadata and appended files: stored with the model, but neither parameters nor graph."""
    has_stale_plan: bool = False
    """The file stores a memory plan that was made for another set of tensors."""
    is_resized: bool = False
    """`content` is the file's with other input sizes."""
    side_bytes: int = 0
    """Of the weights that lie in other files."""
    missing: str | None = None
    """Says which file of weights was not found, and the remedy. Zeros stand in for them, so it must not be run."""


@dataclass(frozen=True, slots=True)
class Signature:
    """A named entry point: a graph, and the names that callers use for its inputs and outputs, by position."""

    name: str
    graph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False, slots=True)
class Model:
    graphs: tuple[Graph, ...]
    """The main graph, then any others that signatures or control flow name."""
    signatures: tuple[Signature, ...] = ()
    plan: Mapping[Value, int] | None = field(default=None, repr=False)
    """Arena offsets stored in the file. The runtime places the values that are left out."""
    source: Source | None = None
    """None once the model differs from any file."""
    native: object = field(default=None, repr=False)

    @property
    def graph(self) -> Graph:
        return self.graphs[0]

    @property
    def path(self) -> Path | None:
        return self.source.path if self.source else None

    @property
    def label(self) -> str:
        """What to call the model in a message."""
        return str(self.path or self.graph.name or "model")

    @property
    def input_aliases(self) -> dict[str, int]:
        """The names that signatures give the main graph's inputs, with their positions."""
        return {name: i for each in self.signatures if each.graph == 0 for name, i in each.inputs.items()}

    @property
    def parameter_bytes(self) -> int:
        """The bytes of the constants as stored, counting a shared buffer once."""
        stored = (value.stored for graph in self.graphs for value in graph.values())
        return sum(size for _, size in {(a.ctypes.data, a.nbytes) for a in stored if a is not None})

    def with_graph(self, graph: Graph) -> "Model":
        """The model with another main graph. The plan goes, since it held only for the old one."""
        return Model((graph, *self.graphs[1:]), self.signatures, native=self.native)

    def with_plan(self, plan: Mapping[Value, int] | None) -> "Model":
        return Model(self.graphs, self.signatures, plan, native=self.native)
