"""What lowering makes of a node: kernel launches, with arguments that have no addresses yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from edgewise.graph import Array, DType, Node, Operator, Value
from edgewise.jit import Kernel, Machine

BYTES = (DType.INT8, DType.UINT8)


class Place(NamedTuple):
    """So many bytes into a value."""

    value: Value
    offset: int


Argument = Value | Place | Array | int
"""A tensor of the graph, a place in one, a packed constant, or a number."""


class Launch(NamedTuple):
    kernel: Kernel
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Setting:
    machine: Machine
    threads: int


def number_format(*values: Value) -> DType | None:
    """The one that the values share, if kernels have it: float32, or bytes with a single scale."""
    dtype = values[0].dtype
    if any(value.dtype is not dtype for value in values):
        return None
    has_one_scale = all(v.type.quantization and not v.type.quantization.per_channel for v in values)
    return dtype if dtype is DType.FLOAT32 or (dtype in BYTES and has_one_scale) else None


Rule = Callable[[Any, Node, Setting], list[Launch] | None]
"""Gives None to leave a case to the operator's NumPy reference."""
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[type[Operator], Rule] = {}


def lowers(kind: type[Operator]) -> Callable[[_Rule], _Rule]:
    """Registers the rule for an operator, and for those of its subclasses that have none of their own."""

    def register(rule: _Rule) -> _Rule:
        RULES[kind] = rule
        return rule

    return register
