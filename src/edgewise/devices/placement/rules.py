"""Rules as sourced data. A rule names some operators, a measure to take of them, and the values that are allowed."""

import fnmatch
import functools
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from edgewise.devices.fact import Fact
from edgewise.devices.placement.layers import Layer
from edgewise.devices.placement.measures import MEASURES, Finding
from edgewise.errors import ModelError

Dialect = Literal["network", "program", "converted"]


class Rule(Fact, frozen=True, kw_only=True):
    name: str
    says: str
    """What is wrong, with `{found}` for the offending values and `{most}` for the limit."""
    noun: str = ""
    """What to call the operators that break it. By default, their own name."""
    operators: tuple[str, ...] = ("*",)
    exempt: tuple[str, ...] = ()
    """Like `operators`, native names with wildcards. Case and underscores do not count."""
    measure: str = ""
    """Without one, every operator that is named breaks the rule."""
    most: float | None = None
    among: tuple[int | str, ...] = ()
    """With neither this nor `most`, whatever the measure finds breaks the rule."""
    certainty: Literal["certain", "likely", "possible"] = "certain"
    """That an operator which breaks it misses the accelerator. A "possible" miss is assumed not to happen."""
    is_fatal: bool = False
    """The compiler fails on the whole file, or writes one that cannot run."""
    generations: tuple[int, int] = (0, 999)
    dialects: tuple[Dialect, ...] = ()
    """For Core ML and the Ethos-U: the first and last chip, and the kinds of model. By default it holds for all."""

    def __post_init__(self) -> None:
        if self.measure and self.measure not in MEASURES:
            raise ValueError(f"There is no measure '{self.measure}', only {', '.join(sorted(MEASURES))}")

    def names(self, kind: str) -> bool:
        def matches(patterns: Iterable[str]) -> bool:
            return any(fnmatch.fnmatchcase(_bare(kind), _bare(pattern)) for pattern in patterns)

        return matches(self.operators) and not matches(self.exempt)

    def violation(self, layer: Layer) -> Finding | None:
        """The first value that is not allowed."""
        if not self.measure:
            return ""
        try:
            return next((found for found in MEASURES[self.measure](layer) if not self._allows(found)), None)
        except ModelError:  # an operand that is not constant, which another rule reports
            return None

    def explain(self, found: str) -> str:
        return self.says.replace("{found}", found).replace("{most}", _shown(self.most or 0))

    def _allows(self, found: Finding) -> bool:
        return found in self.among or (self.most is not None and not isinstance(found, str) and found <= self.most)


class Fault(NamedTuple):
    rule: Rule
    found: str

    @property
    def blocks(self) -> bool:
        return self.rule.certainty != "possible"


class Rulebook:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = sorted(rules, key=lambda rule: rule.certainty == "possible")
        self._by_kind: dict[str, list[Rule]] = {}

    def fault(self, layer: Layer) -> Fault | None:
        """The first rule of the book that the layer breaks. Rules that block are tried before the others."""
        if layer.kind not in self._by_kind:
            self._by_kind[layer.kind] = [rule for rule in self.rules if rule.names(layer.kind)]
        for rule in self._by_kind[layer.kind] if layer.pieces else ():
            if (found := rule.violation(layer)) is not None:
                return Fault(rule, _shown(found))
        return None


@functools.cache
def built_in(book: str) -> tuple[Rule, ...]:
    table = tomllib.loads((Path(__file__).with_name("rulebooks") / f"{book}.toml").read_text("utf-8"))
    return msgspec.convert(table["rules"], tuple[Rule, ...])


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _shown(found: Finding) -> str:
    return found if isinstance(found, str) else f"{int(found):,}" if found % 1 == 0 else f"{found:.3g}"
