"""What the toolchains of an accelerator beside a CPU have in common. Each supplies its rules, partitioner and work."""

import functools
from abc import abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from edgewise.devices import micro
from edgewise.devices.findings import Assessment, references
from edgewise.devices.hosted import Hosted
from edgewise.devices.latency import MAX_GUESSED_SHARE, Work
from edgewise.devices.placement import blame
from edgewise.devices.placement.evidence import Compiler, Evidence, Observed, compiler_of
from edgewise.devices.placement.layers import Layer, folded
from edgewise.devices.placement.machine import ACCELERATOR, CPU, Machine, Partition, Schedule, Unit
from edgewise.devices.placement.partition import many_cuts
from edgewise.devices.placement.rules import Fault, Rule, Rulebook
from edgewise.devices.target import Target
from edgewise.devices.toolchain import Memo, Rates
from edgewise.graph import Graph, Model, Node, Source

FOLDED = "folded"
"""The unit shown for an operator that constant folding removes."""
_UNEXPLAINED = "the compiler left it on the CPU, and edgewise does not know why"


class Accelerated(Hosted):
    accelerator: ClassVar[str]
    """Its name in reports."""
    compiler: ClassVar[Compiler | None] = None
    """The compiler whose output `--evidence` can read."""
    recurrent_forms = ("fused", "unrolled")
    is_litert = False

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert target.accelerator is not None
        self.unit = target.accelerator
        self.unit_costs = self.unit.clocked

    @staticmethod
    @abstractmethod
    def partition(machine: Machine, blocked: Container[int]) -> Partition: ...

    @abstractmethod
    def work(self, layer: Layer) -> Work:
        """On the accelerator."""

    def rulebook(self, model: Model) -> Rulebook:
        return Rulebook(self.target.placement_rules)

    def machine(self, graph: Graph, layers: Sequence[Layer]) -> Machine:
        cpu = Unit("CPU", self.clocked, [self.cpu_work(layer) for layer in layers])
        accelerator = Unit(self.accelerator, self.unit_costs, [self.work(layer) for layer in layers])
        return Machine(graph, [cpu, accelerator], self.size, folded(layers))

    def refusal(self, node: Node) -> str | None:
        is_ours = self.compiler is not None and compiler_of(node) == self.compiler
        if is_ours or not ((fault := self._book.fault(micro.as_layer(node))) and fault.blocks):
            return None
        return fault.rule.explain(fault.found) if fault.rule.is_fatal else self.cpu_refusal(node)

    def cpu_refusal(self, node: Node) -> str | None:
        return super().refusal(node)

    def assess(self, model: Model, source: Source, memo: Memo, evidence: Evidence | None = None) -> Assessment:
        graph, places, layers = model.graph, references(model), self.layers(model.graph, memo)
        machine, book = self.machine(graph, layers), self.rulebook(model)
        compiled = {i for i, node in enumerate(graph.nodes) if self.compiler and compiler_of(node) == self.compiler}
        found = {i: fault for i, layer in enumerate(layers) if i not in compiled and (fault := book.fault(layer))}
        faults = {i: fault for i, fault in found.items() if fault.blocks}
        partition, warnings = self.partition(machine, faults), list(self.warnings(model, machine))
        if evidence:
            observed = evidence.observe(model, faults or found, functools.partial(self._left_by, machine))
            faults = self._causes(machine, observed, found, evidence.label)
            partition = many_cuts(machine, observed.on_cpu)
            warnings += [
                "the log only counts operators, so edgewise guessed which ones are meant"
            ] * observed.is_guessed
        elif compiled:
            unexplained = Fault(_observed(_UNEXPLAINED, model.label), "")
            faults = {i: faults.get(i, unexplained) for i in range(len(layers)) if i not in compiled}
            partition = many_cuts(machine, faults)
        schedule, refs = machine.schedule(partition), [places[node] for node in graph.nodes]
        misses, unhindered = blame.blamed(machine, self.partition, schedule, faults, refs)
        doubts = blame.grouped((refs[i], fault) for i, fault in found.items() if not (fault.blocks or evidence))
        on_cpu = [node for node, unit in zip(graph.nodes, partition.units, strict=True) if unit == CPU]
        inner = [node for each in model.graphs[1:] for node in each.nodes]
        refusals = {node: self.cpu_refusal(node) for node in (*on_cpu, *inner)}
        if not (evidence or compiled):
            fatal = {i: fault for i, fault in faults.items() if fault.rule.is_fatal}
            refusals |= {graph.nodes[i]: fault.rule.explain(fault.found) for i, fault in fatal.items()}
            misses = [miss for miss in misses if miss.operators[0].index not in fatal]
        sized = self.untimed(model, source, memo, refusals)
        warnings += sized.warnings
        placed = replace(
            sized,
            accelerator=self.accelerator,
            units=tuple(
                FOLDED if i in machine.folded else machine.units[u].name for i, u in enumerate(partition.units)
            ),
            misses=tuple(replace(miss, certainty="observed") if evidence or compiled else miss for miss in misses),
            doubts=tuple(doubts),
            evidence=evidence.label if evidence else model.label if compiled else None,
            warnings=tuple(warnings),
        )
        if placed.obstacles or compiled:
            untimed = [replace(miss, lost_ms=None, gain_ms=None) for miss in placed.misses]
            note = ["it is compiled already, so it cannot be timed; check the original, with this file as --evidence"]
            return replace(placed, misses=tuple(untimed), warnings=(*warnings, *note * bool(compiled)))
        return replace(
            placed,
            latency_ms=schedule.ms,
            latency_error=self._error(machine, schedule),
            unhindered_ms=unhindered,
            time_parts=machine.parts(schedule),
            operator_ms=schedule.operator_ms,
            crossings=schedule.crossings,
            streamed_bytes=(streamed := sum(schedule.streamed.values())),
            cached_bytes=sum(w for w, u in zip(machine.weights, partition.units, strict=False) if u != CPU) - streamed,
        )

    def warnings(self, model: Model, machine: Machine) -> Iterator[str]:
        return iter(())

    def uncalibrated_rates(self, graph: Graph) -> Rates:
        layers = self.layers(graph, {})
        machine, rate = self.machine(graph, layers), self.unit_costs.bandwidth("transfer")
        times = [machine.units[CPU if self.is_blocked(layer) else ACCELERATOR].ms[i] for i, layer in enumerate(layers)]
        weights = tuple(machine.weights) or (0,) * len(layers)
        is_cached = machine.cache_bytes is not None
        call = self.unit_costs.ms({"call": 1})
        return Rates(tuple(times), call, rate if is_cached else None, weights, machine.cache_bytes, rate)

    @functools.cached_property
    def _book(self) -> Rulebook:
        return self.rulebook(Model(()))

    def is_blocked(self, layer: Layer) -> bool:
        return (fault := self._book.fault(layer)) is not None and fault.blocks

    def falls_back(self, layer: Layer) -> bool:
        """It is blocked, but the compiler does not fail on it."""
        return (fault := self._book.fault(layer)) is not None and fault.blocks and not fault.rule.is_fatal

    def _left_by(self, machine: Machine, blocked: Container[int]) -> set[int]:
        return {i for i, unit in enumerate(self.partition(machine, blocked).units) if unit == CPU}

    def _causes(self, machine: Machine, observed: Observed, found: Mapping[int, Fault], label: str) -> dict[int, Fault]:
        """Of the operators that were left to the CPU, those that the ones before them do not account for."""
        causes = {i: found[i] for i in observed.on_cpu if i in found and found[i].blocks}
        for i, status in observed.statuses.items():
            causes.setdefault(i, found.get(i) or Fault(_observed(f'the compiler says "{status}"', label), ""))
        while unexplained := observed.on_cpu - self._left_by(machine, causes):
            first = min(unexplained)
            causes[first] = found.get(first) or Fault(_observed(_UNEXPLAINED, label), "")
        return dict(sorted(causes.items()))

    def _error(self, machine: Machine, schedule: Schedule) -> float | None:
        """Every timed model ran wholly on its accelerator, so the error holds only for one that mostly does."""
        units = schedule.partition.units
        elsewhere = sum(time for time, unit in zip(schedule.operator_ms, units, strict=True) if unit != ACCELERATOR)
        is_typical = elsewhere <= MAX_GUESSED_SHARE * schedule.ms and len(schedule.partition.calls) == 1
        return self.unit_costs.costs.error if is_typical else None


def _observed(says: str, label: str) -> Rule:
    return Rule(name="observed", says=says, basis="measured", source=label)
