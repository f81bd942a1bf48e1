"""Make a model fit, and prove that it is still the same model."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edgewise import devices, formats, measure, search
from edgewise.devices import Assessment, Toolchain
from edgewise.errors import InputError, ModelError, ProofError, located
from edgewise.files import PathLike, check_output, write_file
from edgewise.graph import Model, Source, Value
from edgewise.jobs.advice import Request, Size, TargetLike, advised
from edgewise.jobs.load import ModelLike, as_model, as_written

SMALLEST_EXTRA_MACS, BUDGET_EXTRA_MACS = "15%", "100%"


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
    repairs: tuple[search.Repair, ...]
    tilings: tuple[Tiling, ...]
    is_reordered: bool
    is_order_optimal: bool
    extra_macs: float
    max_extra_macs: float
    gaps: int
    """How far the plan is above the lower bound for the new graph."""
    deviation: measure.Deviation | None
    """What the repairs that round did to the outputs."""

    @property
    def fidelity(self) -> Literal["identical", "rounding"]:
        return "rounding" if self.deviation else "identical"


@dataclass(frozen=True)
class FitResult:
    output: Path
    before: Assessment
    after: Assessment
    """Of the bytes that were written."""
    rewrite: Rewrite | None = None
    """None, like the proof, if the model was written as it came."""
    proof: measure.Proof | None = None
    unchanged_because: str | None = None
    trade_offs: tuple[TradeOff, ...] = ()
    """From the fastest to the smallest."""

    @property
    def fits(self) -> bool:
        return self.after.fits


def fit(
    model: ModelLike,
    target: TargetLike,
    output: PathLike,
    *,
    ram: Size = None,
    flash: Size = None,
    smallest: bool = False,
    max_extra_macs: float | str | None = None,
    progress: search.Progress = lambda *_: None,
) -> FitResult:
    """Write the fastest form of the model that fits; or with `smallest`, or if none fits, that with the least arena.

    `max_extra_macs` is a share, as 0.15 or "15%".
    """
    request, path = Request(target, ram, flash), Path(output)
    toolchain = devices.toolchain_for(request.resolve())
    default = SMALLEST_EXTRA_MACS if smallest else BUDGET_EXTRA_MACS
    limit = _parse_share(default if max_extra_macs is None else max_extra_macs)
    original, source = as_written(as_model(model))
    if original.format != "tflite":
        title = formats.TITLES[original.format]
        raise InputError(f"{original.label}: this is {title}, and `fit` takes TFLite; convert it to a .tflite file")
    check_output(path, original.path, Path(target) if isinstance(target, Path | str) else None)
    with located(original.label):
        (before,) = devices.assess(original, source, toolchain.target)
        job = _Fitting(original, source, toolchain, progress)
        content, result = job.improve(FitResult(path, before, before), limit, smallest=smallest)
    written, written_source = as_written(formats.decode(content, path))
    (after,) = devices.assess(written, written_source, toolchain.target)
    write_file(path, content)
    return replace(result, after=advised(after, written, request, is_fitted=True))


@dataclass(frozen=True)
class _Fitting:
    original: Model
    source: Source
    toolchain: Toolchain
    progress: search.Progress

    def improve(self, result: FitResult, max_extra_macs: float, *, smallest: bool) -> tuple[bytes, FitResult]:
        def unchanged(reason: str) -> tuple[bytes, FitResult]:
            return self.source.content, replace(result, unchanged_because=reason)

        self.progress("Repairing", 0)
        repaired, repairs = search.repair(self.original, self.toolchain)
        can_run = not any(self.toolchain.refusal(node) for graph in repaired.graphs for node in graph.nodes)
        if not can_run and not repairs:
            return unchanged("no rewrite would make it run")
        shrunk = search.shrink(
            repaired, self.toolchain, max_extra_macs, smallest=smallest, may_tile=can_run, progress=self.progress
        )
        chosen = shrunk.chosen.planned
        has_needless_plan = self.original.plan is not None and not self.toolchain.follows_plans
        is_faulty = result.before.obstacles or self.source.has_stale_plan or has_needless_plan
        if chosen.arena_bytes >= result.before.arena_bytes and not (is_faulty or search.has_free_sizes(repaired.graph)):
            is_searched = smallest or not result.before.fits
            return unchanged("nothing was found that needs less" if is_searched else "it fits as it is")
        content = formats.encode(
            search.without_free_axes(chosen.model) if repairs or shrunk.chosen.design else chosen.model
        )
        if result.before.fits and len(content) > (self.toolchain.target.flash_limit or math.inf):
            return unchanged("it fits as it is, and a form with a smaller arena would not fit in flash")
        self.progress("Proving", 0)
        try:
            is_rounded = any(each.fidelity != "identical" for each in repairs)
            deviation = measure.measure_deviation(self.original, repaired) if is_rounded else None
            proof = self.prove(repaired if is_rounded else self.original, chosen.model, content)
        except ProofError as error:
            raise ProofError(f"{error}, so nothing was written; please report this") from None
        except ModelError as error:
            return unchanged(f"a form of {chosen.arena_bytes:,} B was found, but cannot be proved ({error})")
        rewrite = Rewrite(
            repairs=tuple(repairs),
            tilings=tuple(_tiling(region, shrunk) for region in shrunk.chosen.design),
            is_reordered=shrunk.ordered is not repaired.graph,
            is_order_optimal=shrunk.is_order_optimal,
            extra_macs=shrunk.chosen.extra_macs,
            max_extra_macs=max_extra_macs,
            gaps=chosen.gaps,
            deviation=deviation,
        )
        return content, replace(result, rewrite=rewrite, proof=proof, trade_offs=self.trade_offs(shrunk))

    def prove(self, baseline: Model, rewritten: Model, content: bytes) -> measure.Proof:
        """Of the bytes, read back. A file lists its tensors in the order of the graph that it was written from."""
        written, source = as_written(formats.decode(content))
        (found,) = devices.assess(written, source, self.toolchain.target)
        for obstacle in found.obstacles:
            if not obstacle.operators:
                raise ProofError(f"{obstacle.reason} ({obstacle.detail})")
        surviving: set[Value] = set(baseline.graph.producers())
        pairs = zip(written.graph.values(), rewritten.graph.values(), strict=True)
        twins = {new: old for new, old in pairs if old in surviving}
        return measure.prove_identical(baseline, written, twins, lambda node: bool(self.toolchain.overlaps(node)))

    def trade_offs(self, shrunk: search.Shrunk) -> tuple[TradeOff, ...]:
        fastest = shrunk.frontier[0].planned.cycles or 1
        return tuple(
            TradeOff(
                arena_bytes=each.planned.arena_bytes,
                latency_ms=self.toolchain.milliseconds(each.planned.cycles),
                extra_time=max(each.planned.cycles / fastest - 1, 0),
                extra_macs=each.extra_macs,
                fits=each.planned.fits,
                is_chosen=each is shrunk.chosen,
            )
            for each in shrunk.frontier
        )


def _tiling(region: search.Region, shrunk: search.Shrunk) -> Tiling:
    positions = [node.origin.index for node in shrunk.ordered.nodes[region.start : region.stop] if node.origin]
    return Tiling(min(positions, default=0), max(positions, default=0), region.strips, region.groups)


def _parse_share(share: float | str) -> float:
    text = str(share).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = -1
    # A bare 15 is far likelier to mean 15% than fifteen times over, but guessing would be worse than asking.
    if not 0 <= number <= (100 if text.endswith("%") else 1):
        raise InputError(f"{share!r} is not a share of extra MACs; write one such as 15% or 0.15")
    return number
