"""Known faults and limits of TFLite Micro's kernel libraries, as sourced data in errata.toml."""

import functools
import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edgewise.devices.fact import Fact
from edgewise.devices.micro import conditions
from edgewise.devices.target import MicroRuntime
from edgewise.graph import Node


class Erratum(Fact, frozen=True, kw_only=True):
    name: str
    operators: tuple[str, ...]
    says: str
    """Words to follow the operator's name."""
    kernels: tuple[str, ...] = ()
    simd: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    """Of the first data input. Like `kernels` and `simd`, empty for any."""
    condition: str = ""
    """A function in `conditions`. Without one, every operator that is named has the fault."""
    is_warning: bool = False
    """The fault matters only to some applications. Otherwise the model cannot run."""

    def applies(self, node: Node) -> bool:
        if self.formats and node.data_inputs[0].dtype not in self.formats:
            return False
        return not self.condition or bool(getattr(conditions, self.condition)(node))


def errata_of(node: Node, kind: str, runtime: MicroRuntime) -> Iterator[Erratum]:
    if node.op.is_defined and not node.is_open:
        yield from (each for each in _about(kind, runtime.kernels, runtime.simd) if each.applies(node))


@functools.cache
def _about(kind: str, kernels: str, simd: str) -> list[Erratum]:
    return [
        each
        for each in all_errata()
        if not {kind, "*"}.isdisjoint(each.operators)
        and kernels in (each.kernels or [kernels])
        and simd in (each.simd or [simd])
    ]


@functools.cache
def all_errata() -> tuple[Erratum, ...]:
    table = tomllib.loads(Path(__file__).with_name("errata.toml").read_text("utf-8"))
    return msgspec.convert(table["errata"], tuple[Erratum, ...])
