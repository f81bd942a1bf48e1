"""What each kind of work costs on a family of cores, from `constants.toml`."""

import functools
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgewise.devices.findings import TimeParts

Work = Mapping[str, float]
"""How much of each kind an operator does."""

CONSTANTS = Path(__file__).with_name("constants.toml")
MIN_MODELS = 3
"""With fewer, leaving one out says nothing."""
_UNTIMED = ("reference_mac", "untimed_instruction")
MAX_GUESSED_SHARE = 0.2
"""With more of its time in work that no timed model had, an estimate is called uncalibrated."""


class Costs(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cycles: Mapping[str, float]
    """A kind of work that is not listed costs this family nothing."""
    models: int
    """How many different models were timed."""
    error: float | None = None
    """The median relative error in predicting a model that was left out of the fit; None if too few were timed."""

    kind: str = "microcontroller"
    """Families of one kind count the same work, so that a target may swap one for another."""

    def of(self, work: Work) -> float:
        return sum([self.cycles.get(kind, 0) * amount for kind, amount in work.items()])

    def error_for(self, works: Sequence[Work]) -> float | None:
        """None (uncalibrated) also if much of the time is in kernels that no timed model depended on."""
        guessed = sum(self.of({kind: work.get(kind, 0) for kind in _UNTIMED}) for work in works)
        return self.error if guessed <= MAX_GUESSED_SHARE * sum(map(self.of, works)) else None


class ClockedCosts(NamedTuple):
    """A family's costs at one clock."""

    costs: Costs
    clock_mhz: float

    @property
    def cycle_ms(self) -> float:
        return 1 / self.clock_mhz / 1000

    def ms(self, work: Work) -> float:
        return self.costs.of(work) * self.cycle_ms

    def bandwidth(self, kind: str) -> float | None:
        """In bytes a second. None where moving them is free."""
        return 1000 / time if (time := self.ms({kind: 1})) else None

    def parts(self, work: Work) -> TimeParts:
        weights, overhead = (self.ms({kind: work.get(kind, 0)}) for kind in ("weight", "operator"))
        return TimeParts(self.ms(work) - weights - overhead, weights, overhead)


def costs(family: str) -> Costs:
    return families()[family]


@functools.cache
def families() -> dict[str, Costs]:
    return msgspec.convert(tomllib.loads(CONSTANTS.read_text("utf-8"))["families"], dict[str, Costs])
