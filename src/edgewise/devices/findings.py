"""What a target makes of a model, as plain data."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from edgewise.graph import Model, Node


@dataclass(frozen=True)
class OperatorRef:
    """An operator's position in its subgraph, and its name, as a viewer such as Netron shows them."""

    index: int
    name: str
    subgraph: int = 0

    def __str__(self) -> str:
        return f"operator {self.index} ({self.name}){f' of subgraph {self.subgraph}' if self.subgraph else ''}"


@dataclass(frozen=True)
class LiveTensor:
    name: str
    type: str
    bytes: int


@dataclass(frozen=True)
class Peak:
    """The moment when most is live. No plan for this order of operators needs less."""

    operator: OperatorRef | None
    """None before the first operator."""
    bytes: int
    tensors: tuple[LiveTensor, ...]
    """Largest first, with any scratch."""


@dataclass(frozen=True)
class ArenaUse:
    """The first four parts add up to the whole."""

    activations: int
    scratch: int
    """What scratch adds. It costs nothing where it fits between activations."""
    persistent: int
    loading: int
    """What loading needs beyond the other three."""
    largest_scratch: int
    gaps: int
    """Of activations and scratch, what the plan leaves unused even at the peak."""
    is_planned: bool
    """The file stores its own offsets."""
    basis: Literal["exact", "estimated"]

    @property
    def bytes(self) -> int:
        return self.activations + self.scratch + self.persistent + self.loading


@dataclass(frozen=True)
class Obstacle:
    """Something that keeps the model from running, or some operators off the accelerator."""

    reason: str
    operators: tuple[OperatorRef, ...] = ()
    detail: str = ""


@dataclass(frozen=True)
class Footprint:
    """What a compiled model needs besides its arena."""

    code: int
    graph: int
    parameters: int


@dataclass(frozen=True)
class Arrangement:
    """One way to spread a model, or several, over a device's memories."""

    name: str
    parts: tuple[str, ...]
    """Of the device and the board."""
    ram_bytes: int
    """In the fullest of the memories that `ram_limit` applies to."""
    arena_bytes: int
    latency_ms: float | None
    fits: bool
    flags: tuple[str, ...] = ()
    """For the target's compiler."""


@dataclass(frozen=True)
class Assessment:
    name: str
    runtime: str
    arena: ArenaUse
    peak: Peak
    ram_bytes: int
    """What counts against `ram_limit`: the arena, or all that the recommended arrangement keeps in SRAM."""
    ram_limit: int | None
    flash_bytes: int
    """The model alone: the runtime's code and the application come on top."""
    flash_limit: int | None
    obstacles: tuple[Obstacle, ...]
    warnings: tuple[str, ...]
    live_bytes: tuple[int, ...]
    """Activations and scratch while each operator of the main graph runs."""
    accelerator: str | None = None
    misses: tuple[Obstacle, ...] = ()
    """The operators that run, but not on the accelerator."""
    latency_ms: float | None = None
    """Always an estimate."""
    latency_error: float | None = None
    """Its median relative error on models that were left out of the fit. None means uncalibrated."""
    operator_ms: tuple[float, ...] = ()
    bandwidth_bound: tuple[OperatorRef, ...] = ()
    """The dense layers that run at the speed of their weights' store."""
    footprint: Footprint | None = None
    arrangements: tuple[Arrangement, ...] = ()
    """Cheapest first, where there is a choice. The first that fits is the recommended one."""
    advice: tuple[str, ...] = ()
    next_command: str | None = None

    @property
    def arena_bytes(self) -> int:
        return self.arena.bytes

    @property
    def fallback(self) -> tuple[int, ...]:
        return tuple(sorted({at.index for miss in self.misses for at in miss.operators if at.subgraph == 0}))

    @property
    def fits_ram(self) -> bool:
        if self.arrangements:
            return any(way.fits for way in self.arrangements)
        return self.ram_limit is None or self.ram_bytes <= self.ram_limit

    @property
    def fits_flash(self) -> bool:
        return self.flash_limit is None or self.flash_bytes <= self.flash_limit

    @property
    def fits(self) -> bool:
        return self.fits_ram and self.fits_flash and not self.obstacles


def references(model: Model) -> dict[Node, OperatorRef]:
    return {
        node: OperatorRef(index, node.kind, number)
        for number, graph in enumerate(model.graphs)
        for index, node in enumerate(graph.nodes)
    }


def grouped(reasons: Iterable[tuple[str | None, OperatorRef]]) -> tuple[Obstacle, ...]:
    """One for each kind of operator and reason, from words that follow an operator's name."""
    groups = defaultdict(list)
    for reason, place in reasons:
        if reason:
            groups[f"{place.name} {reason}"].append(place)
    return tuple(Obstacle(reason, tuple(places)) for reason, places in groups.items())
