"""Runtimes that plan their own memory on a device with plenty of it: LiteRT with XNNPACK, and edgewise's engine."""

import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

from edgewise import memory, ops
from edgewise.devices import micro
from edgewise.devices.findings import Arrangement, Assessment, grouped, references
from edgewise.devices.latency import ClockedCosts, Costs, Work, bulk_work
from edgewise.devices.occupancy import Layout, Occupancy
from edgewise.devices.placement.layers import Layer, as_normalized, folded
from edgewise.devices.target import EngineRuntime
from edgewise.devices.toolchain import Memo, Planned, Rates, Sketch, Toolchain, with_cpu_latency
from edgewise.graph import Graph, Model, Node, Source, Value
from edgewise.units import align

_ENGINE_EFFICIENCY = 0.5
"""Assumed: the share of the machine's peak that the engine's kernels reach."""


class Hosted(Toolchain):
    """LiteRT on a CPU. It is also the base class of the toolchains that add an accelerator."""

    alignment = 16
    counts_every_layer = True
    is_litert: ClassVar[bool] = True

    @functools.cached_property
    def clocked(self) -> ClockedCosts:
        assert self.target.processor is not None
        return self.target.processor.clocked

    def size(self, value: Value) -> int:
        """As the runtime holds it."""
        return value.type.nbytes

    def held_bytes(self, graph: Graph) -> dict[Value, int]:
        """For each tensor that has a place in the arena."""
        held = (value for value in graph.mentioned() if not (value.is_constant or value.is_state))
        return {value: self.size(value) for value in held}

    def views(self, graph: Graph) -> list[Node]:
        """The nodes whose result is their first input, seen another way."""
        return [node for node in graph.nodes if isinstance(node.op, ops.Reshaping) and not node.is_open]

    def cpu_work(self, layer: Layer) -> Work:
        return bulk_work(layer.pieces, self.size)

    def layers(self, graph: Graph, memo: Memo) -> list[Layer]:
        if self.takes:
            return [micro.as_layer(node) for node in graph.nodes]
        if "normalized" not in memo:
            memo["normalized"] = as_normalized(graph)
        return list(memo["normalized"])

    def refusal(self, node: Node) -> str | None:
        if isinstance(node.op, ops.Unknown) and node.op.compiled_for:
            return f"is compiled for {node.op.compiled_for}"
        is_stock = node.kind.isupper() or node.kind == "TFLite_Detection_PostProcess"
        return None if is_stock or not node.origin else "is a custom operator, which LiteRT does not have"

    def assess(self, model: Model, source: Source, memo: Memo) -> Assessment:
        found = self.untimed(model, source, memo, {n: self.refusal(n) for graph in model.graphs for n in graph.nodes})
        if found.obstacles or not self.has_clock:
            return found
        works = [self.cpu_work(layer) for layer in self.layers(model.graph, memo)]
        return with_cpu_latency(found, model.graph, self.clocked, works)

    @property
    def has_clock(self) -> bool:
        return True

    def untimed(self, model: Model, source: Source, memo: Memo, refusals: Mapping[Node, str | None]) -> Assessment:
        """Memory, and what cannot run."""
        if (key := (type(self), "arena")) not in memo:
            layers = self.layers(model.graph, memo)
            constant = {value for i in folded(layers) for value in layers[i].node.outputs}
            owners, buffers, lifetimes = self._buffers(model.graph, constant)
            memo[key] = Occupancy(Layout(owners, buffers, memory.place_greedily(buffers)), lifetimes.nodes)
        occupancy: Occupancy = memo[key]
        places = references(model)
        obstacles = grouped((reason, places[node]) for node, reason in refusals.items())
        return occupancy.assessment(self.target, model, len(source.content) + source.side_bytes, obstacles)

    def uncalibrated_rates(self, graph: Graph) -> Rates:
        if not self.has_clock:
            return Rates(())
        return Rates.plain([self.clocked.ms(self.cpu_work(layer)) for layer in self.layers(graph, {})])

    def cycles(self, graph: Graph) -> float:
        return sum(self.uncalibrated_rates(graph).operator_ms) / self.clocked.cycle_ms

    def milliseconds(self, cycles: float) -> float | None:
        return cycles * self.clocked.cycle_ms if self.has_clock else None

    def sketch(self, graph: Graph) -> Sketch:
        return Sketch(memory.lower_bound(self._buffers(graph, set())[1]), 0, self.cycles(graph))

    def plan(self, model: Model, effort: int) -> Planned:
        _, buffers, _ = self._buffers(model.graph, set())
        total = memory.extent(buffers, memory.place_greedily(buffers))
        fits = self.target.has_ram_for(total)
        gaps = total - memory.lower_bound(buffers)
        return Planned(model.with_plan(None), total, total, gaps, self.cycles(model.graph), fits)

    def together(self, found: Sequence[Assessment]) -> list[Arrangement]:
        return [self.in_turn("an arena each, in turn", sum(each.arena_bytes for each in found), found)]

    def _buffers(self, graph: Graph, constant: set[Value]) -> tuple[list[Value], list[memory.Buffer], memory.Lifetimes]:
        lifetimes = memory.Lifetimes.of(graph)
        sizes = {value: size for each in graph.with_callees() for value, size in self.held_bytes(each).items()}
        lives = {value: life for value, life in lifetimes.values.items() if value in sizes and value not in constant}
        for node in reversed(self.views(graph)):
            if (x := node.operands[0]) in lives and node.output in lives:
                lives[x] = lives[x][0], max(lives[x][1], lives.pop(node.output)[1])
        return [*lives], [memory.Buffer(align(sizes[v], self.alignment), *life) for v, life in lives.items()], lifetimes


class EngineToolchain(Hosted):
    """edgewise's own, with times from the roofline that the target holds."""

    takes = None
    counts_every_layer = False

    @property
    def has_clock(self) -> bool:
        return isinstance(self.target.runtime, EngineRuntime) and self.target.runtime.flops is not None

    @functools.cached_property
    def clocked(self) -> ClockedCosts:
        """At a clock of 1 GHz, so that a cycle is a nanosecond."""
        runtime = self.target.runtime
        assert isinstance(runtime, EngineRuntime)
        if runtime.flops is None:
            return ClockedCosts(Costs({}, 0), 1000)
        mac, byte = 2e9 / _ENGINE_EFFICIENCY, 1e9 / (runtime.bandwidth or float("inf"))
        cycles = {"float_mac": mac / runtime.flops, "mac": mac / (runtime.integer_ops or runtime.flops)}
        return ClockedCosts(Costs(cycles | {"byte": byte, "weight": byte}, 0), 1000)

    def refusal(self, node: Node) -> str | None:
        return None if node.op.is_defined else "has no definition in edgewise"
