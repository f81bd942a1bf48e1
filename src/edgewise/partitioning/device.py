"""From a target's model of itself to the plain costs that the solver takes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from edgewise import devices
from edgewise.assessment.assess import assess_for
from edgewise.conversion.writer import simplified
from edgewise.devices import Assessment, Target
from edgewise.devices.target import EdgeTpuRuntime, EngineRuntime, MicroRuntime, XcoreRuntime
from edgewise.devices.toolchain import Rates
from edgewise.formats import as_written
from edgewise.graph import Array, Model, Node
from edgewise.ops.semantics import graph_macs
from edgewise.partitioning.blocks import Blocks
from edgewise.partitioning.cost_model import MemoryCosts, TimeCosts

# Assumed where a target has no link of its own, in bytes a second: a copy in memory, SPI at 20 MHz, gigabit Ethernet.
_BETWEEN_THREADS, _BETWEEN_BOARDS, _BETWEEN_COMPUTERS = 10e9, 2.5e6, 115e6
_NOMINAL_MAC_MS = 1e-5
"""For a target with no clock. Such times only rank the cuts, and are never shown."""


class Device:
    """A target, as something that runs one segment of a model."""

    def __init__(self, target: Target, model: Model, link_bandwidth: float | None) -> None:
        if isinstance(target.runtime, XcoreRuntime):  # the other tile has its own segment, and cannot lend its memory
            target = msgspec.structs.replace(target, runtime=msgspec.structs.replace(target.runtime, tiles=1))
        self.target, self.toolchain = target, devices.toolchain_for(target)
        self._model, self._given_bandwidth = model, link_bandwidth
        self.is_edge_tpu = isinstance(target.runtime, EdgeTpuRuntime)
        self.is_host = isinstance(target.runtime, EngineRuntime)

    @functools.cached_property
    def whole(self) -> Assessment:
        return self.assess(self._model)

    @property
    def has_clock(self) -> bool:
        return bool(self.rates.operator_ms)

    @property
    def is_link_assumed(self) -> bool:
        return self._given_bandwidth is None and self.rates.link_bandwidth is None

    @property
    def link_bandwidth(self) -> float:
        assumed = _BETWEEN_THREADS if self.is_host else _BETWEEN_BOARDS if self._is_board else _BETWEEN_COMPUTERS
        return self._given_bandwidth or self.rates.link_bandwidth or assumed

    @property
    def _is_board(self) -> bool:
        return self.target.flash is not None or isinstance(self.target.runtime, MicroRuntime)

    def assess(self, model: Model) -> Assessment:
        if self.toolchain.takes in (None, model.format):
            return devices.assess(*as_written(model), self.target)[0]
        return assess_for(model, self.target)

    @functools.cached_property
    def rates(self) -> Rates:
        """By the positions in the model's own graph, even if the target would have it converted."""
        model = self._model
        if self.toolchain.takes in (None, model.format):
            return self.toolchain.rates(model.graph)
        from edgewise.formats.tflite.draft import draft

        converted, count = draft(simplified(model)), len(model.graph.nodes)
        rates, positions = self.toolchain.rates(converted.model.graph), _positions(model)
        owners = [positions.get(origin.index, 0) if origin else 0 for origin in converted.origins[0]]
        return replace(
            rates,
            operator_ms=tuple(np.bincount(owners, rates.operator_ms, count)) if rates.operator_ms else (),
            weight_bytes=tuple(np.bincount(owners, rates.weight_bytes, count)) if rates.weight_bytes else (),
        )

    def ram_bytes(self, found: Assessment, model: Model) -> int:
        """With the weights, unless the device runs them from flash."""
        if found.footprint and found.arrangements:
            return found.arrangements[0].ram_bytes
        return found.arena_bytes + (0 if self._is_board else model.parameter_bytes)

    def speed(self, blocks: Blocks, profile: Sequence[float] | None) -> TimeCosts:
        """A profile has all of the operators' time, so the target adds to it only what a cut changes."""
        rates = self.rates
        return TimeCosts(
            block_ms=blocks.gathered(profile or rates.operator_ms or nominal_ms(self._model)),
            weight_bytes=blocks.gathered(rates.weight_bytes or _weights(self._model)),
            call_ms=0 if profile else rates.call_ms,
            link_bandwidth=self.link_bandwidth,
            cache_bytes=rates.cache_bytes,
            overflow_bandwidth=rates.overflow_bandwidth or math.inf,
            spills_whole=isinstance(self.target.runtime, XcoreRuntime),
            strandings=self._strandings(blocks) if self.is_edge_tpu and not profile else {},
        )

    def memory(self, blocks: Blocks) -> MemoryCosts:
        """The whole model's needs, shared out among its blocks. The real segments are assessed afterwards."""
        found, target, nodes = self.whole, self.target, self._model.graph.nodes
        weights, evenly = blocks.gathered(_weights(self._model)), blocks.gathered([1 / len(nodes)] * len(nodes))
        kept, flash, resident = found.arena.persistent * evenly, weights, weights * (not self._is_board)
        if footprint := found.footprint:
            flash = resident = weights * footprint.parameters / max(weights.sum(), 1)
            kept = kept + footprint.graph * evenly
        refused = {at.index for obstacle in found.obstacles for at in obstacle.operators if at.subgraph == 0}
        return MemoryCosts(
            live_bytes=blocks.gathered(found.live_bytes, np.maximum),
            kept_bytes=kept,
            flash_bytes=flash,
            is_refused=blocks.gathered([_index(node, i) in refused for i, node in enumerate(nodes)], np.maximum),
            resident_bytes=resident,
            fixed_bytes=footprint.code if footprint else 0,
            ram_limit=target.ram_limit or math.inf,
            flash_limit=target.flash_limit or math.inf,
            has_external_ram=target.external_ram is not None,
        )

    def _strandings(self, blocks: Blocks) -> dict[int, Array]:
        """Coral's compiler makes one cut, so what follows an operator that it refuses stays on the CPU with it."""
        found, positions = self.whole, _positions(self._model)
        homes = [blocks.homes[node] for node in blocks.graph.nodes]
        causes = {at.index for miss in found.misses for at in miss.operators if at.subgraph == 0}
        leaving = sum({1 << homes[positions[index]] for index in causes})
        lost: dict[int, Array] = {}
        for position in (positions[index] for index in set(found.fallback) - causes if found.operator_ms):
            if before := blocks.up_to(1 << homes[position]) & leaving:
                own = lost.setdefault(before.bit_length() - 1, np.zeros(len(blocks)))
                own[homes[position]] += max(found.operator_ms[position] - self.rates.operator_ms[position], 0)
        return lost


def nominal_ms(model: Model) -> list[float]:
    sizes = (sum(value.type.size for value in node.outputs) for node in model.graph.nodes)
    return [(macs + size) * _NOMINAL_MAC_MS for macs, size in zip(graph_macs(model.graph), sizes, strict=True)]


def _weights(model: Model) -> list[int]:
    """A constant that several operators read counts for the first."""
    firsts = {value: node for node in reversed(model.graph.nodes) for value in node.operands}
    return [
        sum(value.stored.nbytes for value in set(node.operands) if value.stored is not None and firsts[value] is node)
        for node in model.graph.nodes
    ]


def _index(node: Node, position: int) -> int:
    return node.origin.index if node.origin else position


def _positions(model: Model) -> dict[int, int]:
    return {_index(node, position): position for position, node in enumerate(model.graph.nodes)}
