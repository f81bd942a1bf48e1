"""What a target makes of a model, as plain data."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from edgewise.devices.fact import Basis
from edgewise.graph import Model, Node
from edgewise.units import plural

STANDALONE = "standalone firmware"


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
    """The step at which the most memory is live. No plan for this order of operators needs less."""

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
    """Something that keeps the model from running."""

    reason: str
    operators: tuple[OperatorRef, ...] = ()
    detail: str = ""


@dataclass(frozen=True)
class Miss:
    """The operators that break one rule of the accelerator's. They are a root cause of CPU fallback."""

    noun: str
    reason: str
    operators: tuple[OperatorRef, ...]
    numbers: tuple[str, ...]
    """The value that breaks the rule, for each operator."""
    rule: str
    certainty: Literal["observed", "certain", "likely", "possible"]
    """That they miss the accelerator."""
    basis: Basis
    source: str
    stranded: tuple[int, ...] = ()
    """The operators that break no rule, but that this cause alone would force off the accelerator."""
    lost_ms: float | None = None
    """What it would cost if it were the only cause."""
    gain_ms: float | None = None
    """What repairing it alone would save. That is less where another cause strands the same operators."""

    @property
    def subject(self) -> str:
        count = len(self.operators)
        return f"{count:,} {self.noun[:-1]}ies" if count > 1 and self.noun.endswith("y") else plural(count, self.noun)


@dataclass(frozen=True)
class Crossing:
    """Work passes from one unit to another."""

    index: int
    """Of the operator that waits for it; one past the last, for the model's outputs."""
    source: str
    destination: str
    bytes: int
    ms: float


@dataclass(frozen=True)
class TimeParts:
    """In milliseconds. They add up to the latency."""

    compute: float = 0
    weights: float = 0
    """Waiting for them to come from flash, from external memory or over a link."""
    overhead: float = 0
    """Starting each operator."""
    crossings: float = 0

    def __add__(self, other: "TimeParts") -> "TimeParts":
        return TimeParts(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


class Block(NamedTuple):
    """A tensor's or a scratch buffer's place in the arena, from one operator of the main graph to another."""

    name: str
    offset: int
    size: int
    first: int
    last: int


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
class LayerWork:
    name: str
    instructions: int
    cycles: int
    measured: int | None = None
    """The instructions that an emulator counted."""


@dataclass(frozen=True)
class ScheduleChoice:
    ram_bytes: int
    flash_bytes: int
    instructions: int
    cycles: int
    fits: bool
    is_chosen: bool


@dataclass(frozen=True)
class Measurement:
    instructions: int
    stack_bytes: int
    flash_bytes: int


@dataclass(frozen=True)
class Compiled:
    """Of standalone firmware. Instructions and cycles are estimates for one run."""

    kernels: str
    instructions: int
    cycles: int
    removed_channels: int
    streamed: tuple[tuple[int, int], ...]
    """The first and last operator of each group that advances row by row."""
    layers: tuple[LayerWork, ...]
    trade_offs: tuple[ScheduleChoice, ...]
    """From the most RAM to the least."""
    measured: Measurement | None = None


@dataclass(frozen=True)
class FrontEndCost:
    """Estimates, for live input. The time is that of all the frames of one window."""

    summary: str
    ram_bytes: int
    flash_bytes: int
    instructions: int
    latency_ms: float | None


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
    """The model and `code_bytes`. The application comes on top."""
    flash_limit: int | None
    obstacles: tuple[Obstacle, ...]
    warnings: tuple[str, ...]
    live_bytes: tuple[int, ...]
    """Activations and scratch while each operator of the main graph runs."""
    accelerator: str | None = None
    units: tuple[str, ...] = ()
    """Where each operator of the main graph runs, if there is an accelerator."""
    misses: tuple[Miss, ...] = ()
    """Why some run elsewhere than on the accelerator, the costliest cause first."""
    doubts: tuple[Miss, ...] = ()
    """Rules that might keep more operators off the accelerator. The estimate assumes that they do not."""
    evidence: str | None = None
    """The compiler's output that the placement was read from. Without one it is a prediction."""
    crossings: tuple[Crossing, ...] = ()
    latency_ms: float | None = None
    """Always an estimate."""
    latency_error: float | None = None
    """Its median relative error on models that were left out of the fit. None means uncalibrated."""
    unhindered_ms: float | None = None
    """With every cause of a miss repaired, at no cost."""
    time_parts: TimeParts | None = None
    operator_ms: tuple[float, ...] = ()
    """Without the crossings."""
    cached_bytes: int = 0
    streamed_bytes: int = 0
    """Of the weights, where the accelerator has a cache: those that it holds, and those that each run fetches."""
    bandwidth_bound: tuple[OperatorRef, ...] = ()
    """The dense layers that run at the speed of their weights' store."""
    binarised: tuple[OperatorRef, ...] = ()
    """The layers that run at the 1-bit rate."""
    footprint: Footprint | None = None
    arrangements: tuple[Arrangement, ...] = ()
    """Cheapest first, where there is a choice. The first that fits is the recommended one."""
    advice: tuple[str, ...] = ()
    next_command: str | None = None
    judged_as: str | None = None
    """The format or precision that the model was taken to be converted to, if it was not judged as it stands."""
    if_converted: "Assessment | None" = None
    """Of the model in the precision that the target prefers, if it is in another."""
    revision: str | None = None
    """The release of the runtime or compiler that is modeled."""
    verified_by: str | None = None
    """The real runtime or compiler whose answer replaced the prediction."""
    code_bytes: int = 0
    """The part of `flash_bytes` that is the runtime's and its kernels' code."""
    stack_bytes: int | None = None
    """For loading and running the model. Only standalone firmware counts it in `ram_bytes`."""
    cut_tensors: tuple[str, ...] = ()
    """For the --intermediate_tensors of Coral's compiler."""
    compiled: Compiled | None = None
    latency_limit_ms: float | None = None
    front_end: FrontEndCost | None = None
    """It is part of `ram_bytes`, `flash_bytes` and `latency_ms`."""
    blocks: tuple[Block, ...] = field(default=(), repr=False)

    @property
    def arena_bytes(self) -> int:
        return self.arena.bytes

    @property
    def is_standalone(self) -> bool:
        return self.runtime.startswith(STANDALONE)

    @property
    def fallback(self) -> tuple[int, ...]:
        causes = {at.index for miss in self.misses for at in miss.operators if at.subgraph == 0}
        return tuple(sorted(causes.union(*(miss.stranded for miss in self.misses))))

    @property
    def fits_ram(self) -> bool:
        if self.arrangements:
            return any(way.fits for way in self.arrangements)
        return self.ram_limit is None or self.ram_bytes <= self.ram_limit

    @property
    def fits_flash(self) -> bool:
        return self.flash_limit is None or self.flash_bytes <= self.flash_limit

    @property
    def fits_latency(self) -> bool:
        """A limit is not met by a target that has no estimate."""
        return self.latency_limit_ms is None or (
            self.latency_ms is not None and self.latency_ms <= self.latency_limit_ms
        )

    @property
    def fits(self) -> bool:
        return self.fits_ram and self.fits_flash and self.fits_latency and not self.obstacles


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
