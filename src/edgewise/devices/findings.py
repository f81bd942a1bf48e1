"""What a target makes of a model, as plain data."""

from dataclasses import dataclass
from typing import Literal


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
    """Something that stops the model from running, however much memory there is."""

    reason: str
    operators: tuple[OperatorRef, ...] = ()


@dataclass(frozen=True)
class Assessment:
    name: str
    runtime: str
    arena: ArenaUse
    peak: Peak
    ram_limit: int | None
    flash_bytes: int
    """The model alone: the runtime's code and the application come on top."""
    flash_limit: int | None
    obstacles: tuple[Obstacle, ...]
    warnings: tuple[str, ...]
    live_bytes: tuple[int, ...]
    """Activations and scratch while each operator of the main graph runs."""
    fallback: tuple[int, ...] = ()
    """The operators that miss the accelerator, where there is one."""
    latency_ms: float | None = None
    advice: tuple[str, ...] = ()
    next_command: str | None = None

    @property
    def arena_bytes(self) -> int:
        return self.arena.bytes

    @property
    def fits_ram(self) -> bool:
        return self.ram_limit is None or self.arena_bytes <= self.ram_limit

    @property
    def fits_flash(self) -> bool:
        return self.flash_limit is None or self.flash_bytes <= self.flash_limit

    @property
    def fits(self) -> bool:
        return self.fits_ram and self.fits_flash and not self.obstacles
