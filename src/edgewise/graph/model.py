"""A model: its graphs, and what a file says around them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgewise.errors import InputError, ModelError
from edgewise.graph.core import Graph, Value
from edgewise.units import plural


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
    cut_by: tuple[str, ...] = ()
    """The flags by which `content` is the file's with other outputs."""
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
    """A network in any format. It comes from `load` or a `Builder`, and is never changed in place."""

    graphs: tuple[Graph, ...]
    """The main graph, then any others that signatures or control flow name."""
    signatures: tuple[Signature, ...] = ()
    plan: Mapping[Value, int] | None = field(default=None, repr=False)
    """Arena offsets stored in the file. The runtime places the values that are left out."""
    source: Source | None = None
    """None once the model differs from any file."""
    native: object = field(default=None, repr=False)
    format: str = "tflite"
    """That of the `native` records, in which the model is written back."""

    def __repr__(self) -> str:
        if not self.graphs:
            return "<Model>"
        inputs, outputs = (
            ", ".join(str(value.type) for value in side) for side in (self.graph.inputs, self.graph.outputs)
        )
        return (
            f"<Model {self.label!r}: {self.format}, {plural(len(self.graph.nodes), 'operator')}, {inputs} -> {outputs}>"
        )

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

    def require_weights(self) -> None:
        if self.source and self.source.missing:
            raise ModelError(f"{self.label}: {self.source.missing}")

    def entering(self, signature: str) -> "Model":
        """The model with that signature's graph as its main one."""
        chosen = next((each for each in self.signatures if each.name == signature), None)
        if chosen is None:
            names = ", ".join(f"'{each.name}'" for each in self.signatures)
            remedy = f"choose from {names}" if names else "this model has none, so leave it out"
            raise InputError(f"{self.label}: there is no signature '{signature}'; {remedy}")
        if chosen.graph == 0:
            return self
        order = [chosen.graph, *(i for i in range(len(self.graphs)) if i != chosen.graph)]
        signatures = tuple(replace(each, graph=order.index(each.graph)) for each in self.signatures)
        return replace(self, graphs=tuple(self.graphs[i] for i in order), signatures=signatures, plan=None, source=None)

    def with_graph(self, graph: Graph) -> "Model":
        """The model with another main graph. The plan goes, since it held only for the old one."""
        return replace(self, graphs=(graph, *self.graphs[1:]), plan=None, source=None)

    def with_plan(self, plan: Mapping[Value, int] | None) -> "Model":
        return replace(self, plan=plan, source=None)
