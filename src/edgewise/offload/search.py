"""Choosing the repairs that make a model faster on its accelerator, by the target's own estimate."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from edgewise import ops, passes
from edgewise.assessment.assess import assess_for
from edgewise.data import random_array
from edgewise.devices import Assessment, Toolchain
from edgewise.formats import patching
from edgewise.graph import Array, Graph, Model, Value
from edgewise.offload.compatibility import required
from edgewise.offload.patches import elementwise, gates
from edgewise.offload.patches.site import Patch, Site, Surroundings, patched
from edgewise.offload.remedies import Proposals, Remedy, proposals
from edgewise.passes.cancel_transposes import cancel_transposes
from edgewise.passes.fold_transposes import fold_transposes
from edgewise.progress import Progress
from edgewise.repairs.loading import Repair, fold_known, without_free_axes
from edgewise.units import plural

Swap = Literal["hard-swish", "gates"]
SWAPS: dict[Swap, Remedy] = {
    "hard-swish": Remedy("hard-swish activation", "as ReLU6"),
    "gates": Remedy("gate", "replaced by a constant of typical values"),
}
_MAX_ROUNDS = 3
_LEAST_GAIN = 1e-3
"""As a share of the time."""


@dataclass(frozen=True)
class Placed:
    model: Model
    """As read back from its bytes."""
    found: Assessment
    tidying: tuple[Repair, ...] = ()
    counts: Counter[Remedy] = field(default_factory=Counter)
    sites: frozenset[str] = frozenset()
    """The names of the tensors that are now computed another way."""

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return *self.tidying, *(remedy.done(count) for remedy, count in self.counts.items())

    @property
    def ms(self) -> float:
        return math.inf if self.found.latency_ms is None else self.found.latency_ms

    def beats(self, other: "Placed") -> bool:
        """It is faster, still fits, and leaves no more operators off the accelerator."""
        is_no_worse = (self.found.fits or not other.found.fits) and len(self.found.fallback) <= len(
            other.found.fallback
        )
        return self.ms < other.ms * (1 - _LEAST_GAIN) and is_no_worse


def place(model: Model, toolchain: Toolchain, progress: Progress) -> Placed:
    """The fastest that was found, which is the model itself unless a repair is predicted to help, or needed."""
    search, best = _Search(toolchain), Placed(model, assess_for(model, toolchain.target))
    best = search.tried(best, required(model, toolchain))
    for current in (best, *search.tidied(best)):
        for done in range(_MAX_ROUNDS):
            progress("Repairing the placement", done / _MAX_ROUNDS)
            if not (better := search.improved(current)).beats(current):
                break
            current = better
        best = current if current.beats(best) else best
    return best


@dataclass(frozen=True)
class _Search:
    toolchain: Toolchain

    def tidied(self, start: Placed) -> Iterator[Placed]:
        """Without shape arithmetic and needless transposes, for a runtime that would carry them out."""
        if not self.toolchain.counts_every_layer or start.model.format != "tflite":
            return
        graph, repairs = start.model.graph, []
        for folded, repair in fold_known(graph):
            graph, repairs = folded, [repair]
        straight = passes.prune(fold_transposes(cancel_transposes(graph)))
        if (saved := _transposes(graph) - _transposes(straight)) > 0:
            graph, repairs = straight, [*repairs, Repair(f"{plural(saved, 'transpose')} folded away")]
        if repairs:
            model = _read_back(start.model.with_graph(graph))
            yield replace(start, model=model, found=assess_for(model, self.toolchain.target), tidying=tuple(repairs))

    def improved(self, start: Placed) -> Placed:
        """One repair may gain nothing without another, so all are made, and then the useless ones are taken back."""
        offered = proposals(start.model, start.found, self.toolchain, patching.can_add(start.model))
        best = self.tried(start, offered)
        names = [node.outputs[0].name if node.outputs else None for node in best.model.graph.nodes]
        still_off = {names[index] for index in best.found.fallback}
        placed = {remedy: [p for p in patches if _name(p) not in still_off] for remedy, patches in offered.items()}
        if placed != offered and not best.beats(fewer := self.tried(start, placed)):
            best, offered = fewer, placed
        for remedy in [remedy for remedy, patches in offered.items() if patches]:
            others = {other: patches for other, patches in offered.items() if other != remedy}
            if not best.beats(fewer := self.tried(start, others)):
                best, offered = fewer, others
        return best

    def tried(self, start: Placed, offered: Proposals) -> Placed:
        if not (patches := [patch for each in offered.values() for patch in each]):
            return start
        model = _read_back(start.model.with_graph(patched(start.model.graph, patches)))
        counts = start.counts + Counter({remedy: len(each) for remedy, each in offered.items()})
        sites = start.sites.union(map(_name, patches))
        return replace(start, model=model, found=assess_for(model, self.toolchain.target), counts=counts, sites=sites)


def swapped(model: Model, swaps: Collection[Swap]) -> tuple[Model, dict[Swap, Repair]]:
    """With the lossy swaps that were asked for, wherever they apply."""
    made = {}
    for swap in sorted(set(swaps)):
        around, can_write = Surroundings(model.graph, channels_first=model.format != "tflite"), patching.can_add(model)
        offered = _frozen_gates(around) if swap == "gates" else _relu6s(around)
        if patches := [patch for patch in offered if patch and can_write(patch.nodes)]:
            model = _read_back(model.with_graph(patched(model.graph, patches)))
            made[swap] = Repair(f"{plural(len(patches), SWAPS[swap].noun)} {SWAPS[swap].result}", "lossy")
    return model, made


def _frozen_gates(around: Surroundings) -> Iterator[Patch | None]:
    """Those of one pixel. An attention map over the image is no squeeze-and-excitation."""
    sites = (Site(node, around) for node in around.graph.nodes if len(node.operands) == 2)
    found = {site: gate for site in sites if (gate := gates.gate_of(site))}
    found = {site: gate for site, gate in found.items() if gate.type.size == site.node.output.shape[site.channel_axis]}
    typical = _typical_values(around.graph, dict.fromkeys(found.values())) if found else {}
    return (gates.freeze_gate(site, typical[gate]) for site, gate in found.items())


def _relu6s(around: Surroundings) -> Iterator[Patch | None]:
    return (elementwise.relu6_instead(Site(node, around), x) for node, x in elementwise.hard_swishes(around.graph))


def _name(patch: Patch) -> str:
    return patch.covers[-1].outputs[0].name


def _transposes(graph: Graph) -> int:
    return sum(isinstance(node.op, ops.Transpose) for node in graph.nodes)


def _typical_values(graph: Graph, values: Collection[Value]) -> dict[Value, Array]:
    """The mean of each over two random inputs, as it is stored."""
    watching = replace(graph, outputs=list(values))
    feeds = ([random_array(x.type, (seed, i)) for i, x in enumerate(graph.inputs)] for seed in range(2))
    means = (np.mean(arrays, axis=0) for arrays in zip(*(ops.interpret(watching, feed) for feed in feeds), strict=True))
    return {value: mean if value.dtype.is_float else np.round(mean) for value, mean in zip(values, means, strict=True)}


def _read_back(model: Model) -> Model:
    return patching.read_back(without_free_axes(model) if model.format == "tflite" else model)
