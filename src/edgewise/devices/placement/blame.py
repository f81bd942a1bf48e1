"""Telling causes from consequences, by placing the graph again with and without each cause."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from edgewise.devices.findings import Miss, OperatorRef
from edgewise.devices.placement.machine import ACCELERATOR, Machine, Partition, Schedule
from edgewise.devices.placement.rules import Fault, Rule

Partitioner = Callable[[Machine, Container[int]], Partition]


def grouped(faults: Iterable[tuple[OperatorRef, Fault]]) -> list[Miss]:
    """One for each rule and noun, as yet without consequences."""
    groups: defaultdict[tuple[Rule, str], list[tuple[OperatorRef, str]]] = defaultdict(list)
    for place, (rule, found) in faults:
        groups[rule, rule.noun or f"{place.name} operator"].append((place, found))
    return [
        Miss(
            noun=noun,
            reason=rule.explain(_some_of([found for _, found in members])),
            operators=tuple(place for place, _ in members),
            numbers=tuple(found for _, found in members),
            rule=rule.name,
            certainty=rule.certainty,
            basis=rule.basis,
            source=rule.source,
        )
        for (rule, noun), members in groups.items()
    ]


def blamed(
    machine: Machine,
    partition: Partitioner,
    actual: Schedule,
    faults: Mapping[int, Fault],
    places: Sequence[OperatorRef],
) -> tuple[list[Miss], float]:
    """The causes, costliest first, and the time that the model would take without any."""

    def tried(blocked: Container[int]) -> Schedule:
        return machine.schedule(partition(machine, blocked))

    def off(schedule: Schedule) -> set[int]:
        return {i for i, unit in enumerate(schedule.partition.units) if unit != ACCELERATOR} - machine.folded

    unhindered, consequences = tried(()).ms if faults else actual.ms, off(actual) - faults.keys()
    misses, explained = [], set()
    for miss in grouped((places[i], fault) for i, fault in faults.items()):
        own = {place.index for place in miss.operators}
        alone, without = tried(own), tried(faults.keys() - own)
        explained |= (stranded := off(alone) & consequences)
        lost, gain = max(alone.ms - unhindered, 0), max(actual.ms - without.ms, 0)
        misses.append(replace(miss, stranded=tuple(sorted(stranded)), lost_ms=lost, gain_ms=gain))
    misses.sort(key=lambda miss: -(miss.lost_ms or 0))
    if misses and (joint := consequences - explained):  # no one cause is enough to strand these
        misses[0] = replace(misses[0], stranded=tuple(sorted({*misses[0].stranded, *joint})))
    return misses, unhindered


def _some_of(values: Sequence[str]) -> str:
    *others, last = distinct = list(dict.fromkeys(values))
    if len(distinct) > 3 or (others and len(last) > 12):
        return f"{distinct[0]} and the like"
    return f"{', '.join(others)} or {last}" if others else last
