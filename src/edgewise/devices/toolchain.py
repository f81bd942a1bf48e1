"""What edgewise needs to know of a kind of runtime. A new kind is a subclass, and a line in `assess.TOOLCHAINS`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

from edgewise import memory
from edgewise.devices.findings import Arrangement, Assessment
from edgewise.devices.target import Target
from edgewise.graph import Graph, Model, Node, Source

Memo = dict[Hashable, Any]
"""Lets targets that have a runtime in common work it out once for a model."""


class Sketch(NamedTuple):
    """A quick estimate for a graph or a stretch of one. Over stretches, peaks combine by max and the rest add up."""

    peak: int
    persistent: int
    cycles: float


class Planned(NamedTuple):
    model: Model
    """With the plan to store, if the runtime takes one."""
    arena_bytes: int
    ram_bytes: int
    """What counts against the limit. It is less than the arena where that has gone to a slower memory."""
    gaps: int
    """How far the activations and scratch are above the lower bound for this graph."""
    cycles: float
    fits: bool


class Toolchain(ABC):
    """A target's runtime, with the compiler that comes before it if it has one."""

    alignment: ClassVar[int]
    follows_plans: ClassVar[bool] = False
    """Those that a file stores. A compiler that plans for itself must be given none."""
    plan_cost: ClassVar[int] = 1
    """Roughly how many sketches of a graph take as long as one quick plan of it."""
    max_joined: ClassVar[int] = 10
    """Inputs of a concatenation. TFLite Micro's limit serves for all, so that a fitted file can be tried there."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def assess(self, model: Model, source: Source, memo: Memo) -> Assessment:
        """Of the file as it stands."""

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Why the node cannot run, as words to follow its name."""

    @abstractmethod
    def sketch(self, graph: Graph) -> Sketch: ...

    @abstractmethod
    def plan(self, model: Model, effort: int) -> Planned: ...

    @abstractmethod
    def together(self, found: Sequence[Assessment]) -> list[Arrangement]:
        """The ways to put several models on one device, cheapest first."""

    def overlaps(self, node: Node) -> Sequence[memory.Overlap]:
        """Those that a stored plan may use."""
        return ()

    @property
    def has_views(self) -> bool:
        """A contiguous slice need not be a copy."""
        return False

    def compile_command(self, found: Assessment, file: str) -> list[str] | None:
        """What to run on the file next, if the runtime does not load it as it is."""
        return None

    def milliseconds(self, cycles: float) -> float | None:
        processor = self.target.processor
        return cycles / processor.clock_mhz / 1000 if processor else None
