"""What lowering makes of a node: kernel launches, with arguments that have no addresses yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from edgewise.graph import Array, Node, Operator, Value
from edgewise.jit import Kernel, Machine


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
