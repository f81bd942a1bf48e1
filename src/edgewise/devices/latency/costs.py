"""What each kind of work costs on a family of cores, from `constants.toml`."""

import functools
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

Work = Mapping[str, float]
"""How much of each kind an operator does."""

CONSTANTS = Path(__file__).with_name("constants.toml")
MIN_MODELS = 3
"""With fewer, leaving one out says nothing."""
_MAX_GUESSED_SHARE = 0.2


class Costs(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cycles: Mapping[str, float]
    models: int
    """How many different models were timed."""
    error: float | None = None
    """The median relative error in predicting a model that was left out of the fit; None if too few were timed."""

    def of(self, work: Work) -> float:
        return sum(self.cycles[kind] * amount for kind, amount in work.items())

    def error_for(self, works: Iterable[Work]) -> float | None:
        """None, for uncalibrated, also where much of the time is in reference kernels: no timed model was like that."""
        total = guessed = 0.0
        for work in works:
            total += self.of(work)
            guessed += self.cycles["reference_mac"] * work.get("reference_mac", 0)
        return self.error if guessed <= _MAX_GUESSED_SHARE * total else None


def costs(family: str) -> Costs:
    return families()[family]


@functools.cache
def families() -> dict[str, Costs]:
    return msgspec.convert(tomllib.loads(CONSTANTS.read_text())["families"], dict[str, Costs])
