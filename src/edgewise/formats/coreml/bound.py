"""The operator of a node that was read from Core ML."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgewise import ops
from edgewise.formats.coreml.rule import Options, Rule, Tensors
from edgewise.graph import Value
from edgewise.ops.common import require

Adapter = Callable[[ops.Builder, Value], Value]
"""Converts a tensor between the form that callers see and the form that layers do."""


@dataclass(frozen=True, eq=False)
class Bound(ops.Composite):
    """A rule, with its attributes."""

    rule: Rule
    slots: tuple[str, ...]
    """The parameter that each input goes to. One that the rule lacks takes a weight which has no effect."""
    attributes: Options = field(default_factory=dict)
    entries: Mapping[int, Adapter] = field(default_factory=dict)
    """By position, for the inputs that are the model's."""
    exits: tuple[tuple[int, Adapter | None], ...] = ((0, None),)
    """For each output, which of the rule's results it is, and its conversion."""

    @classmethod
    def of(cls, rule: Rule, slots: Sequence[str], options: Options, **adapters: Any) -> "Bound":
        named = {snake_case(name): option for name, option in options.items()}
        attributes = {}
        for name, parameter in rule.parameters.items():
            if name in slots:
                require(parameter.kind == Tensors or slots.count(name) == 1, f"it has several operands for '{name}'")
            elif name in named and not parameter.is_tensor:
                attributes[name] = parameter.convert(named[name])
            else:
                require(not parameter.is_required, f"it lacks '{name}'")
        return cls(rule, tuple(slots), attributes, **adapters)

    @property
    def name(self) -> str:
        return self.rule.function.__name__

    @property
    def reads_data(self) -> bool:
        return self.rule.reads_data

    def expand(self, net: ops.Builder, *inputs: Value | None) -> list[Value]:
        given = self.rule.function(net, **self._arguments(net, inputs))
        results = [given] if isinstance(given, Value) else given
        require(all(position < len(results) for position, _ in self.exits), f"it gives only {len(results)} outputs")
        return [adapt(net, results[position]) if adapt else results[position] for position, adapt in self.exits]

    def _arguments(self, net: ops.Builder, inputs: Sequence[Value | None]) -> dict[str, Any]:
        arguments = dict(self.attributes)
        require(len(inputs) == len(self.slots), f"it cannot take {len(inputs)} inputs")
        for position, (slot, value) in enumerate(zip(self.slots, inputs, strict=True)):
            if value is None or (parameter := self.rule.parameters.get(slot)) is None:
                continue
            if position in self.entries:
                value = self.entries[position](net, value)
            if parameter.kind == Tensors:
                arguments.setdefault(slot, []).append(value)
            else:
                arguments[slot] = value if parameter.is_tensor else parameter.convert(net.known(value))
        return arguments


@functools.lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
