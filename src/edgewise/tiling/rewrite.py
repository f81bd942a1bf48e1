"""The part of `fit` that makes a TFLite file load and shrinks its arena: repair, search and verify."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from edgewise import devices, formats
from edgewise.devices import Assessment, Toolchain
from edgewise.errors import ModelError, ProofError
from edgewise.graph import Model
from edgewise.progress import Progress
from edgewise.repairs.loading import Repair, has_free_sizes, repair, without_free_axes
from edgewise.repairs.unsigned import SIGNED_SUFFIX
from edgewise.tiling.regions import Region
from edgewise.tiling.search import Shrunk, shrink
from edgewise.verify import EXACT, Deviation, Proof, twins_by_name, verify


@dataclass(frozen=True)
class Tiling:
    """A run of operators, by their positions in the original file, that is now computed in pieces."""

    first: int
    last: int
    strips: int
    channel_groups: int


@dataclass(frozen=True)
class TradeOff:
    arena_bytes: int
    latency_ms: float | None
    extra_time: float
    """Estimated, as a share of the fastest choice's."""
    extra_macs: float
    fits: bool
    is_chosen: bool


@dataclass(frozen=True)
class Rewrite:
    repairs: tuple[Repair, ...]
    tilings: tuple[Tiling, ...]
    is_reordered: bool
    is_order_optimal: bool
    extra_macs: float
    max_extra_macs: float
    gaps: int
    """How far the plan is above the lower bound for the new graph."""
    deviation: Deviation | None
    """What the repairs that round did to the outputs."""

    @property
    def fidelity(self) -> Literal["identical", "rounding"]:
        return "rounding" if self.deviation else "identical"


class Rewritten(NamedTuple):
    content: bytes
    rewrite: Rewrite
    proof: Proof
    trade_offs: tuple[TradeOff, ...]


@dataclass(frozen=True)
class Rewriter:
    toolchain: Toolchain
    max_extra_macs: float
    smallest: bool
    tolerance: float | None
    progress: Progress
    max_ms: float | None = None
    """That the smallest form may take."""

    def rewrite(self, model: Model, before: Assessment) -> Rewritten | str:
        """A better file; or else the reason for leaving it unchanged."""
        (original, source), toolchain = formats.as_written(model), self.toolchain
        self.progress("Repairing", 0)
        repaired, repairs = repair(original, toolchain)
        can_run = not any(toolchain.refusal(node) for graph in repaired.graphs for node in graph.nodes)
        if not can_run and not repairs:
            return "no rewrite would make it run"
        shrunk = shrink(
            repaired, toolchain, self.max_extra_macs, smallest=self.smallest, may_tile=can_run, progress=self.progress
        )
        if self.smallest and self.max_ms is not None:
            timely = (c for c in shrunk.frontier if (self._milliseconds(c.planned.cycles) or 0) <= self.max_ms)
            shrunk = replace(shrunk, chosen=min(timely, key=lambda c: c.planned.arena_bytes, default=shrunk.chosen))
        chosen = shrunk.chosen.planned
        has_needless_plan = original.plan is not None and not toolchain.follows_plans
        is_worked_around = repairs and any(map(toolchain.is_faulty, original.graph.nodes))
        is_faulty = before.obstacles or source.has_stale_plan or has_needless_plan or is_worked_around
        if chosen.arena_bytes >= before.arena_bytes and not (is_faulty or has_free_sizes(repaired.graph)):
            return "no form with a smaller arena was found" if self.smallest or not before.fits else "it already fits"
        content = formats.encode(without_free_axes(chosen.model) if repairs or shrunk.chosen.design else chosen.model)
        (found,) = devices.assess(*formats.as_written(formats.decode(content)), toolchain.target)
        if before.fits and not found.fits_flash:
            return "it already fits, and a form with a smaller arena would not fit in flash"
        self.progress("Verifying", 0)
        try:
            is_rounded = any(each.fidelity != "identical" for each in repairs)
            deviation = self._verify_repairs(original, repaired) if is_rounded else None
            proof = self._verify_exact(repaired if is_rounded else original, chosen.model, content, found)
        except ModelError as error:
            return f"a form of {chosen.arena_bytes:,} B was found, but cannot be verified ({error})"
        rewrite = Rewrite(
            repairs=tuple(repairs),
            tilings=tuple(_tiling(region, shrunk) for region in shrunk.chosen.design),
            is_reordered=shrunk.ordered is not repaired.graph,
            is_order_optimal=shrunk.is_order_optimal,
            extra_macs=shrunk.chosen.extra_macs,
            max_extra_macs=self.max_extra_macs,
            gaps=chosen.gaps,
            deviation=deviation,
        )
        return Rewritten(content, rewrite, proof, self._trade_offs(shrunk))

    def _verify_repairs(self, original: Model, repaired: Model) -> Deviation:
        """Layer by layer, which is possible only before tiling."""
        written = formats.as_written(repaired)[0]
        names = {value.name: value.name.removesuffix(SIGNED_SUFFIX) for value in written.graph.producers()}
        twins = twins_by_name(original.graph, written.graph, names)
        return verify(original, written, self.tolerance, twins=twins).deviation

    def _verify_exact(self, baseline: Model, rewritten: Model, content: bytes, found: Assessment) -> Proof:
        written = formats.decode(content)
        for obstacle in found.obstacles:
            if not obstacle.operators:
                raise ProofError(f"{obstacle.reason} ({obstacle.detail})")
        # A file lists its tensors in the order of the graph that it was written from.
        pairs = zip(written.graph.values(), rewritten.graph.values(), strict=True)
        surviving = baseline.graph.producers()
        twins = {new: old for new, old in pairs if old in surviving}
        overlaps = self.toolchain.overlaps
        return verify(baseline, written, EXACT, twins=twins, is_forward=lambda node: bool(overlaps(node))).proof

    def _trade_offs(self, shrunk: Shrunk) -> tuple[TradeOff, ...]:
        fastest = shrunk.frontier[0].planned.cycles or 1
        return tuple(
            TradeOff(
                arena_bytes=each.planned.arena_bytes,
                latency_ms=self._milliseconds(each.planned.cycles),
                extra_time=max(each.planned.cycles / fastest - 1, 0),
                extra_macs=each.extra_macs,
                fits=each.planned.fits,
                is_chosen=each is shrunk.chosen,
            )
            for each in shrunk.frontier
        )

    def _milliseconds(self, cycles: float) -> float | None:
        time, calibration = self.toolchain.milliseconds(cycles), self.toolchain.target.calibration
        return calibration.applied(time) if time and calibration else time


def _tiling(region: Region, shrunk: Shrunk) -> Tiling:
    positions = [node.origin.index for node in shrunk.ordered.nodes[region.start : region.stop] if node.origin]
    return Tiling(min(positions, default=0), max(positions, default=0), region.strips, region.groups)
