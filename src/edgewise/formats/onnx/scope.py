"""What the names in a graph stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgewise.errors import ModelError
from edgewise.graph import OPEN, Value


@dataclass(eq=False)
class Scope:
    opsets: Mapping[str, int]
    depth: int = 0
    parent: "Scope | None" = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Within a function, the attributes of its call."""
    values: dict[str, Value | None] = field(default_factory=dict)
    """None for an input that a function's caller omits."""
    captures: dict[Value, Value] = field(default_factory=dict)
    """The parent's computed values that are read here, and the inputs that stand for them."""

    def nested(self) -> "Scope":
        return Scope(self.opsets, self.depth + 1, self, self.arguments)

    def define(self, value: Value) -> Value:
        if value.name in self.values:
            raise ModelError(f"tensor '{value.name}' is defined twice; export the model again")
        if value.name:
            self.values[value.name] = value
        return value

    def find(self, name: str) -> Value | None:
        if not name or name in self.values:
            return self.values.get(name)
        if self.parent is None:
            raise ModelError(f"tensor '{name}' is read, but nothing writes it; export the model again")
        outer = self.parent.find(name)
        return outer if outer is None or outer.is_constant else self.capture(outer)

    def capture(self, outer: Value) -> Value:
        return self.captures.setdefault(outer, Value(OPEN, outer.name))
