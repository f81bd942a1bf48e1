"""One graph on one device's units: what any placement of it costs."""

import functools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edgewise.devices.findings import Crossing, TimeParts
from edgewise.devices.latency import ClockedCosts, Work
from edgewise.devices.weight_cache import streamed_bytes
from edgewise.graph import Graph, Value

CPU, ACCELERATOR, GPU = range(3)
"""Positions among a machine's units."""


class Partition(NamedTuple):
    units: tuple[int, ...]
    calls: frozenset[int]
    """The nodes at which the CPU hands work to another unit."""


@dataclass
class Unit:
    name: str
    clocked: ClockedCosts
    works: Sequence[Work]
    """For each node, were it to run here."""
    refuses: Container[int] = ()
    ms: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.ms = [self.clocked.ms(work) for work in self.works]


class Schedule(NamedTuple):
    partition: Partition
    operator_ms: tuple[float, ...]
    crossings: tuple[Crossing, ...]
    streamed: dict[int, int]
    """The weights that miss the accelerator's cache, by node."""

    @property
    def ms(self) -> float:
        return sum(self.operator_ms) + sum(crossing.ms for crossing in self.crossings)


@dataclass
class Machine:
    """Besides its operators' work, a unit pays `call` for being started, and `transfer` for each byte that crosses."""

    graph: Graph
    units: Sequence[Unit]
    size: Callable[[Value], int]
    folded: frozenset[int] = frozenset()
    """The nodes that give constants. They are given a unit like the others, but it means nothing."""
    weights: Sequence[int] = ()
    cache_bytes: int | None = None
    """Of the accelerator. Weights that it cannot hold are transferred in every run."""

    def takes(self, unit: int, index: int) -> bool:
        return unit < len(self.units) and index not in self.units[unit].refuses

    def entry_ms(self, unit: int, index: int) -> float:
        """Roughly what it costs to change to this unit at this node."""
        return self._entries[unit][index]

    def schedule(self, partition: Partition) -> Schedule:
        streamed = self._streamed(partition)
        times = [self.units[unit].ms[i] for i, unit in enumerate(partition.units)]
        for i, size in streamed.items():
            times[i] += self.units[ACCELERATOR].clocked.ms({"transfer": size})
        return Schedule(partition, tuple(times), tuple(self._crossings(partition)), streamed)

    def parts(self, schedule: Schedule) -> TimeParts:
        parts = TimeParts(crossings=sum(crossing.ms for crossing in schedule.crossings))
        for unit, work in self.works(schedule.partition):
            parts += unit.clocked.parts(work)
        if streamed := sum(schedule.streamed.values()):
            parts += TimeParts(weights=self.units[ACCELERATOR].clocked.ms({"transfer": streamed}))
        return parts

    def works(self, partition: Partition) -> Iterator[tuple[Unit, Work]]:
        """All that the operators do, for each unit that has some."""
        totals: dict[int, Counter[str]] = {}
        for i, unit in enumerate(partition.units):
            totals.setdefault(unit, Counter()).update(self.units[unit].works[i])
        return ((self.units[unit], work) for unit, work in totals.items())

    @functools.cached_property
    def _known(self) -> set[Value]:
        return {value for i in self.folded for value in self.graph.nodes[i].outputs}

    @functools.cached_property
    def _entries(self) -> list[list[float]]:
        read = ((v for v in node.operands if not (v.is_constant or v in self._known)) for node in self.graph.nodes)
        sizes, cost = [sum(map(self.size, values)) for values in read], functools.cache(self._crossing_ms)
        return [[cost(unit, size, is_call=unit != CPU) for size in sizes] for unit in range(len(self.units))]

    def _streamed(self, partition: Partition) -> dict[int, int]:
        if self.cache_bytes is None:
            return {}
        sizes = (size * (unit == ACCELERATOR) for unit, size in zip(partition.units, self.weights, strict=True))
        return {i: size for i, size in enumerate(streamed_bytes(sizes, self.cache_bytes)) if size}

    def _crossings(self, partition: Partition) -> Iterator[Crossing]:
        """A tensor crosses to each unit once. The model's inputs begin on the CPU, and its outputs end there."""
        homes, copies = dict.fromkeys(self.graph.inputs, CPU), set[tuple[Value, int]]()
        readers = [*((node.operands, unit) for node, unit in zip(self.graph.nodes, partition.units, strict=True))]
        for i, (operands, unit) in enumerate([*readers, (self.graph.outputs, CPU)]):
            moving = [
                v
                for v in dict.fromkeys(() if i in self.folded else operands)
                if homes.get(v, unit) != unit and (v, unit) not in copies
            ]
            if moving or i in partition.calls:
                copies.update((value, unit) for value in moving)
                moved, source = sum(map(self.size, moving)), homes[moving[0]] if moving else CPU
                time = self._crossing_ms(unit, moved, is_call=i in partition.calls)
                yield Crossing(i, self.units[source].name, self.units[unit].name, moved, time)
            if i < len(readers) and i not in self.folded:
                homes |= dict.fromkeys(self.graph.nodes[i].outputs, unit)

    def _crossing_ms(self, unit: int, moved: int, *, is_call: bool) -> float:
        call = self.units[unit].clocked.ms({"call": 1}) if is_call else 0
        return call + self.units[ACCELERATOR].clocked.ms({"transfer": moved})
