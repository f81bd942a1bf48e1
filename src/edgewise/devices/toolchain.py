"""What edgewise needs to know of a kind of runtime. A new kind is a subclass, and a line in `toolchains.TOOLCHAINS`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from edgewise import memory
from edgewise.devices.findings import Arrangement, Assessment, TimeParts
from edgewise.devices.latency import ClockedCosts, Work
from edgewise.devices.target import Target
from edgewise.graph import Graph, Model, Node, Source
from edgewise.passes.recurrence import FORMS, Form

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


@dataclass(frozen=True)
class Rates:
    """What any set of a graph's operators would cost as a model of its own, without assessing each set."""

    operator_ms: tuple[float, ...]
    """On the unit whose rules take each, with its weights at hand. Empty if the target has no clock."""
    call_ms: float = 0
    link_bandwidth: float | None = None
    """For inputs and outputs, in bytes a second; None if the target has no link of its own."""
    weight_bytes: tuple[int, ...] = ()
    cache_bytes: int | None = None
    overflow_bandwidth: float | None = None
    """For the weights beyond the cache, which each run fetches."""

    @classmethod
    def plain(cls, operator_ms: Sequence[float]) -> "Rates":
        return cls(tuple(operator_ms), weight_bytes=(0,) * len(operator_ms))


class Toolchain(ABC):
    """A target's runtime, with the compiler that comes before it if it has one."""

    alignment: ClassVar[int]
    revision: str | None = None
    """The release of the runtime or compiler that is modeled, such as "Vela 5.2.0"."""
    takes: ClassVar[str | None] = "tflite"
    """The format that a model must be converted to before it is judged. None if any can be judged as it is."""
    needs_integers: ClassVar[bool] = False
    """A float model would miss its accelerator altogether."""
    recurrent_forms: ClassVar[tuple[Form, ...]] = FORMS
    """Those that it runs well. A layer takes the first that can hold it."""
    is_litert: ClassVar[bool] = False
    """It has kernels that TFLite Micro lacks: GELU, and layers with float inputs and quantized weights."""
    counts_every_layer: ClassVar[bool] = False
    """It fuses little by itself, so that folding one layer into another saves time."""
    safest_pool: ClassVar[tuple[int, int]] = 8, 8
    """The largest pooling window and stride that break no rule, not even a "possible" one."""
    next_steps: ClassVar[tuple[str, ...]] = ()
    """What to tell a user whose model fits, in lines."""
    follows_plans: ClassVar[bool] = False
    """It uses the offline memory plan that a file stores. A compiler that plans for itself must be given none."""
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

    def is_faulty(self, node: Node) -> bool:
        """It is refused, or a warning says that it is computed wrongly. `fit` works around it if it can."""
        return self.refusal(node) is not None

    @abstractmethod
    def uncalibrated_rates(self, graph: Graph) -> Rates: ...

    def rates(self, graph: Graph) -> Rates:
        found, fit = self.uncalibrated_rates(graph), self.target.calibration
        if fit is None:
            return found
        return replace(
            found,
            operator_ms=tuple(time * fit.scale for time in found.operator_ms),
            call_ms=fit.applied(found.call_ms),
            link_bandwidth=found.link_bandwidth and found.link_bandwidth / fit.scale,
            overflow_bandwidth=found.overflow_bandwidth and found.overflow_bandwidth / fit.scale,
        )

    @abstractmethod
    def sketch(self, graph: Graph) -> Sketch: ...

    @abstractmethod
    def plan(self, model: Model, effort: int) -> Planned: ...

    @abstractmethod
    def together(self, found: Sequence[Assessment]) -> list[Arrangement]:
        """The ways to put several models on one device, cheapest first."""

    def in_turn(self, name: str, ram: int, found: Sequence[Assessment]) -> Arrangement:
        """Models that run one after another, and need `ram` bytes together."""
        times = [each.latency_ms for each in found]
        total = None if None in times else sum(filter(None, times))
        return Arrangement(name, (), ram, ram, total, self.target.has_ram_for(ram))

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


def with_cpu_latency(found: Assessment, graph: Graph, clocked: ClockedCosts, works: Sequence[Work]) -> Assessment:
    """For a graph that runs on one processor, given the work of each node."""
    times, parts = tuple(map(clocked.ms, works)), sum(map(clocked.parts, works), TimeParts())
    is_counted = all(node.op.is_defined and not node.subgraphs for node in graph.nodes)
    error = clocked.costs.error_for(works) if is_counted else None
    return replace(found, latency_ms=sum(times), latency_error=error, time_parts=parts, operator_ms=times)
