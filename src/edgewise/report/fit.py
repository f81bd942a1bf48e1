"""The text of `fit`, and of the demo that leads up to it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgewise.devices import VELA_WARNING
from edgewise.jobs.demo import RAM, TARGET, DemoResult
from edgewise.jobs.fit import FitResult
from edgewise.offload.placement import Placement
from edgewise.report import check, placement, standalone
from edgewise.report.terminal import Cell, Page, dim, duration, plain, size
from edgewise.system import quoted
from edgewise.tiling.rewrite import Rewrite, Tiling, TradeOff
from edgewise.units import plural
from edgewise.verify import Deviation, Proof

if TYPE_CHECKING:
    from edgewise.jobs.demo_audio import AudioDemoResult


def show(page: Page, result: FitResult) -> None:
    after = result.after
    page.verdict(result.fits, verdict(result))
    if result.quality and not result.quality.passes:
        from edgewise.report.quantize import show_fault

        show_fault(page, result.quality)
        after = replace(after, advice=(), next_command=None) if after.fits else after  # it is not ready to deploy
    check.show_obstacles(page, after)
    if result.prepared:
        from edgewise.report.quantize import show_prepared

        show_prepared(page, result.prepared)
    if after.is_standalone:
        page.paragraphs(account(result))
        standalone.show(page, after)
    elif result.unchanged_because:
        page.heading("Unchanged", f": {result.unchanged_because}.")
    elif result.rewrite or result.placement or result.narrowing:
        page.line()
        if not after.obstacles:
            page.table("<>>><", figures(result), ("", "before", "after", "", ""))
            page.line()
        page.paragraphs(account(result))
        _show_trade_offs(page, result.trade_offs)
    if after.revision and not after.verified_by:
        page.line()
    check.show_basis(page, after)
    if not after.is_standalone:
        standalone.show_front_end(page, after)
    if after.misses and not after.obstacles:
        placement.show(page, after, result.models[1].layers)
    if not (after.fits_ram or after.obstacles):
        check.show_peak(page, after, "Lowest peak found")
    converted = result.prepared and (result.prepared.quantization or result.prepared.conversion)
    shown = converted.warnings if converted else ()
    check.show_hints(page, result.hints)
    warnings = (*result.notes, *(each for each in after.warnings if each != VELA_WARNING and each not in shown))
    check.show_advice(page, replace(after, warnings=warnings))


def verdict(result: FitResult) -> str:
    on_device = check.verdict(str(result.output), result.after)
    if result.quality is None or result.quality.passes:
        return on_device
    from edgewise.report import quantize

    return f"{quantize.verdict(result.quality)} {'Otherwise' if result.after.fits else 'Also'}, {on_device}"


def figures(result: FitResult) -> Iterator[Sequence[Cell]]:
    before, after, rewrite = result.before, result.after, result.rewrite
    sizes = [("Arena", before.arena_bytes, after.arena_bytes, str(after.arena.basis))]
    if rewrite:
        gaps = f"{size(rewrite.gaps)} above the lower bound" if rewrite.gaps else "at the lower bound"
        sizes.append(("  activations", before.arena.activations, after.arena.activations, gaps))
    for name, old, new, note in sizes:
        if before.obstacles:
            yield name, dim("did not run"), size(new), "", dim(note)
        else:
            yield name, size(old), size(new), _change(old, new), dim(note)
    if after.stack_bytes:
        yield (
            "Stack",
            size(before.stack_bytes) if before.stack_bytes else "",
            size(after.stack_bytes),
            "",
            dim("estimate"),
        )
    old, new = before.flash_bytes, after.flash_bytes
    yield "Flash" if rewrite else "File", size(old), size(new), _change(old, new), ""
    if before.fallback or after.fallback:
        basis = dim("operators, predicted")
        yield f"Off the {after.accelerator}", f"{len(before.fallback):,}", f"{len(after.fallback):,}", "", basis
    if before.latency_ms and after.latency_ms:
        change = _change(before.latency_ms, after.latency_ms)
        yield "Time", duration(before.latency_ms), duration(after.latency_ms), change, dim(check.time_basis(after))


def account(result: FitResult) -> Iterator[tuple[str, str]]:
    """What was changed, and how it is known to be right, in labelled sentences."""
    if done := result.narrowing:
        channels = plural(done.channels, "channel")
        claim = "are identical" if done.is_integer else "differ only by the order of float sums"
        yield (
            "Prune",
            f"removed {channels} that cannot change any output. In {done.proof.runs} runs the outputs {claim}.",
        )
    if result.placement:
        yield from _placing(result, result.placement)
    if result.rewrite and result.proof:
        yield from _changes(result, result.rewrite)
        yield from _evidence(result, result.rewrite, result.proof)


def _change(old: float, new: float) -> Cell:
    return dim(f"{new / (old or 1) - 1:+.1%}")


def _placing(result: FitResult, done: Placement) -> Iterator[tuple[str, str]]:
    for swap in done.swaps:
        yield "Swap", f"{swap.summary}."
    if done.loss:
        yield "Loss", f"the swaps changed the outputs by {_moved(done.loss)}."
        retraining = f"edgewise train {quoted(result.output)} --teacher ORIGINAL --data DATA -o OUT"
        yield "Train", f"to recover the accuracy by distillation, run `{retraining}`."
    for repair in done.repairs:
        yield "Repair", f"{repair.summary}."
    if done.proof and done.deviation:
        moved = f"changed by {_moved(done.deviation)}" if done.deviation.largest else "are identical"
        yield (
            "Proof",
            f"{plural(done.proof.tensors, 'tensor')} in the file matched within rounding; the outputs {moved}.",
        )
    if any(miss.rule.startswith("broadcast") for miss in result.before.misses) and done.repairs:
        yield ("Caveat", "the speed-up is a prediction: no public source confirms this repair on a device.")


def _moved(deviation: Deviation) -> str:
    share = f"{deviation.relative:.2%}" if deviation.relative >= 5e-5 else f"{deviation.relative:.1g}"
    return f"{share} (largest difference {deviation.largest:.3g}) on {deviation.runs} random inputs"


def _changes(result: FitResult, rewrite: Rewrite) -> Iterator[tuple[str, str]]:
    for repair in rewrite.repairs:
        yield "Repair", f"{repair.summary}{f': {repair.rounding}' if repair.rounding else ''}."
    if rewrite.is_reordered:
        yield "Order", f"operators were reordered for the lowest peak{' found' * (not rewrite.is_order_optimal)}."
    if tilings := rewrite.tilings:
        more = f"; and {len(tilings) - 5} more" if len(tilings) > 5 else ""
        yield "Tiling", f"operators {'; '.join(map(_tiling, tilings[:5]))}{more}. {rewrite.extra_macs:.1%} more MACs."
    if way := next((way for way in result.after.arrangements if way.fits), None):
        yield "Place", f"{way.name}, which needs {' and '.join(way.parts)}."
    if result.after.arena.is_planned:
        yield (
            "Plan",
            (
                f"the file stores a memory plan for {result.after.runtime}. Run `fit` again if you change kernel "
                "library. Do not pass this file to Vela: the result would compute wrong outputs."
            ),
        )


def _tiling(tiling: Tiling) -> str:
    ways = [(tiling.strips, "strips"), (tiling.channel_groups, "channel groups")]
    span = f"{tiling.first}-{tiling.last}" if tiling.last > tiling.first else tiling.first
    return f"{span} in {' x '.join(f'{count} {noun}' for count, noun in ways if count > 1)}"


def _evidence(result: FitResult, rewrite: Rewrite, proof: Proof) -> Iterator[tuple[str, str]]:
    if deviation := rewrite.deviation:
        yield (
            "Error",
            f"the repairs changed the outputs by {_moved(deviation)}. Check your own data with `edgewise compare`.",
        )
    claim = "all else is identical" if deviation or result.fidelity != "identical" else "outputs identical"
    where = ", using its stored memory plan" * result.after.arena.is_planned
    yield (
        "Proof",
        f"{claim}. {plural(proof.tensors, 'tensor')} matched in {proof.runs} runs of the written file{where}.",
    )


def _show_trade_offs(page: Page, choices: Sequence[TradeOff]) -> None:
    if len(choices) < 2:
        return
    shown = standalone.spread(len(choices), next(i for i, each in enumerate(choices) if each.is_chosen))
    rows = [
        (
            size(each.arena_bytes),
            (f"{duration(each.latency_ms)} " if each.latency_ms else "") + f"{each.extra_time:+6.1%}",
            f"{each.extra_macs:+.1%}",
            plain("written", "bold") if each.is_chosen else dim("" if each.fits else "too large"),
        )
        for each in (choices[i] for i in shown)
    ]
    page.heading("RAM against time", ", estimated")
    page.table(">>><", rows, ("arena", "time", "MACs", ""))


def show_demo(page: Page, result: DemoResult) -> None:
    model, flags = quoted(result.checked.model.file), f"-t {TARGET} --ram {RAM}"
    page.line(f"Built {model}, a small int8 network with random weights. Its board can spare {RAM} of RAM.")
    page.line()
    page.line(plain(f"$ edgewise check {model} {flags}", "cyan"))
    check.show(page, result.checked)
    page.line()
    page.line(plain(f"$ edgewise fit {model} {flags} -o {quoted(result.fitted.output)}", "cyan"))
    show(page, result.fitted)


def show_audio_demo(page: Page, result: "AudioDemoResult") -> None:
    from edgewise.report import export, training

    data, flags = quoted(result.data), f"-t {result.exported.target} --standalone"
    files = result.model, result.trained.output, result.fitted.output, result.exported.folder
    untrained, trained, fitted, firmware = (quoted(each) for each in files)
    page.line(f"Made recordings of whistles in {result.data}, and a small network with random weights.")
    page.line()
    page.line(plain(f"$ edgewise train {untrained} --data {data} --features log-mel -o {trained}", "cyan"))
    training.show(page, result.trained)
    page.line()
    page.line(plain(f"$ edgewise fit {trained} --data {data} {flags} -o {fitted}", "cyan"))
    page.verdict(result.fitted.fits, verdict(result.fitted))
    page.line()
    page.line(plain(f"$ edgewise export {fitted} {flags} -o {firmware}", "cyan"))
    export.show(page, result.exported)
