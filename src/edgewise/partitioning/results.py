"""What `split` returns. Times are None where the target has no clock and nothing was measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgewise.devices import OperatorRef
from edgewise.partitioning.partitioner import Objective, Proved
from edgewise.results import Result
from edgewise.verify.segments import ChainProof

Mode = Literal["pipeline", "spatial"]
Basis = Literal["estimated", "profile", "measured"]


@dataclass(frozen=True)
class Segment:
    file: str
    """Its name in the folder."""
    target: str
    device: int
    operators: tuple[int, ...]
    """By their positions in the model's file."""
    latency_ms: float | None
    transfer_ms: float | None
    """The part of the latency that its inputs and outputs take, by the link's bandwidth."""
    streamed_bytes: int
    """Of the weights that do not stay in the device's cache."""
    arena_bytes: int
    parameter_bytes: int
    ram_bytes: int
    """What `minimise="ram"` balances: the arena, and the weights and code too unless those run from flash."""
    fallback: tuple[int, ...]
    """The operators that miss the accelerator, by their positions in the segment."""
    arrangement: str | None
    obstacle: str | None
    """Why it does not fit its device."""

    @property
    def fits(self) -> bool:
        return self.obstacle is None


@dataclass(frozen=True)
class Link:
    """A tensor that passes from one segment to another."""

    name: str
    type: str
    bytes: int
    source: int | None
    """None for an input of the model."""
    reader: int


@dataclass(frozen=True)
class Option:
    """The best split over some number of devices."""

    devices: int
    per_second: float | None
    latency_ms: float | None
    ram_bytes: int | None
    """Of the fullest device, by the quick estimate, if memory was what was balanced."""
    gain: float
    """Over one device: in throughput, or in RAM if that was balanced."""
    fits: bool


@dataclass(frozen=True)
class Bottleneck:
    """An operator that is too large to place well, since it cannot be divided."""

    operator: OperatorRef
    ms: float


@dataclass(frozen=True, kw_only=True)
class SplitResult(Result):
    model: str
    mode: Mode
    segments: tuple[Segment, ...]
    links: tuple[Link, ...]
    slowest_ms: float | None
    fastest_ms: float | None
    latency_ms: float | None
    """Of one input, through all the segments."""
    per_second: float | None
    """As the busiest device allows."""
    whole_ms: float | None
    """Of the model on one such device as the first."""
    whole_arena_bytes: int | None = None
    device_arena_bytes: tuple[int, ...] = ()
    """In spatial mode, where a half and the join take turns in one arena."""
    basis: Basis
    link_bandwidth: float | None
    """In bytes a second, on the first device. None means that transfers are free."""
    is_link_assumed: bool
    minimised: Objective | None
    """None if the cuts were given."""
    proved: Proved | None = None
    cuts: int | None = None
    """How many the graph has, if they could be counted."""
    max_gap_ms: float | None = None
    meets_gap: bool = True
    unbounded_slowest_ms: float | None = None
    """What the slowest segment could take if the gap had no bound."""
    in_the_way: Bottleneck | None = None
    """Of the gap, if that is too wide; or of more devices being worth having."""
    options: tuple[Option, ...] = ()
    """If no number of devices was given. The segments are then those of the recommended number."""
    manifest: Path | None = None
    """None if nothing was written."""
    proof: ChainProof | None = None
    commands: tuple[str, ...] = ()
    """To run next."""

    @property
    def fits(self) -> bool:
        return all(segment.fits for segment in self.segments)

    @property
    def succeeded(self) -> bool:
        return self.fits and self.meets_gap

    @property
    def devices(self) -> int:
        return len({segment.device for segment in self.segments})
