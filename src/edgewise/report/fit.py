"""The text of `fit`, and of the demo that leads up to it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgewise.devices import VELA_WARNING
from edgewise.jobs.demo import RAM, TARGET, DemoResult
from edgewise.jobs.fit import FitResult, Rewrite, Tiling, TradeOff
from edgewise.measure import Proof
from edgewise.report import check
from edgewise.report.terminal import Cell, Page, dim, duration, plain, size
from edgewise.units import plural

MAX_TRADE_OFFS = 5


def show(page: Page, result: FitResult) -> None:
    after = result.after
    page.verdict(result.fits, check.verdict(str(result.output), after))
    check.show_obstacles(page, after)
    if result.rewrite is None or result.proof is None:
        page.heading("Unchanged", f": {result.unchanged_because}.")
    else:
        page.line()
        if not after.obstacles:
            page.table("<>>><", _figures(result, result.rewrite), ("", "before", "after", "", ""))
            page.line()
        page.paragraphs(_changes(result, result.rewrite))
        page.paragraphs(_evidence(result, result.rewrite, result.proof))
        _show_trade_offs(page, result.trade_offs)
    if not (after.fits_ram or after.obstacles):
        check.show_peak(page, after, "Floor")
    check.show_advice(page, replace(after, warnings=tuple(each for each in after.warnings if each != VELA_WARNING)))


def _figures(result: FitResult, rewrite: Rewrite) -> Iterator[Sequence[Cell]]:
    before, after = result.before, result.after
    gaps = f"{size(rewrite.gaps)} above the lower bound" if rewrite.gaps else "at the lower bound"
    for name, old, new, note in (
        ("Arena", before.arena_bytes, after.arena_bytes, after.arena.basis),
        ("  activations", before.arena.activations, after.arena.activations, gaps),
        ("Flash", before.flash_bytes, after.flash_bytes, ""),
    ):
        if before.obstacles and name != "Flash":
            yield name, dim("did not run"), size(new), "", dim(note)
        else:
            yield name, size(old), size(new), dim(f"{new / (old or 1) - 1:+.1%}"), dim(note)
    if before.latency_ms and after.latency_ms:
        change = dim(f"{after.latency_ms / before.latency_ms - 1:+.1%}")
        yield "Time", duration(before.latency_ms), duration(after.latency_ms), change, dim(check.time_basis(after))


def _changes(result: FitResult, rewrite: Rewrite) -> Iterator[tuple[str, str]]:
    for repair in rewrite.repairs:
        yield "Repair", f"{repair.summary}{f': {repair.rounding}' if repair.rounding else ''}."
    if rewrite.is_reordered:
        yield "Order", "changed, to the best there is." if rewrite.is_order_optimal else "changed, to the best found."
    if tilings := rewrite.tilings:
        more = f"; and {len(tilings) - 5} more" if len(tilings) > 5 else ""
        yield "Pieces", f"operators {'; '.join(map(_tiling, tilings[:5]))}{more}. {rewrite.extra_macs:.1%} more MACs."
    if way := next((way for way in result.after.arrangements if way.fits), None):
        yield "Place", f"{way.name}, which needs {' and '.join(way.parts)}."
    if result.after.arena.is_planned:
        yield "Plan", f"stored, for {result.after.runtime} only. Fit again for other kernels, and not before Vela."


def _tiling(tiling: Tiling) -> str:
    ways = [(tiling.strips, "strips"), (tiling.channel_groups, "channel groups")]
    span = f"{tiling.first}-{tiling.last}" if tiling.last > tiling.first else tiling.first
    return f"{span} in {' x '.join(f'{count} {noun}' for count, noun in ways if count > 1)}"


def _evidence(result: FitResult, rewrite: Rewrite, proof: Proof) -> Iterator[tuple[str, str]]:
    if deviation := rewrite.deviation:
        moved = f"{deviation.relative:.2%} in norm and {deviation.largest:.3g} at most"
        yield (
            "Error",
            f"the repairs moved the outputs by {moved}, on {deviation.runs} random inputs. Try your own data.",
        )
    claim = "all else is identical" if deviation else "outputs identical"
    where = ", at the stored offsets in a poisoned arena" * result.after.arena.is_planned
    yield (
        "Proof",
        f"{claim}. {plural(proof.tensors, 'tensor')} matched in {proof.runs} runs of the written file{where}.",
    )


def _show_trade_offs(page: Page, choices: Sequence[TradeOff]) -> None:
    if len(choices) < 2:
        return
    step = max((len(choices) - 1) / (MAX_TRADE_OFFS - 1), 1)
    shown = {min(round(i * step), len(choices) - 1) for i in range(MAX_TRADE_OFFS)}
    chosen = next(i for i, each in enumerate(choices) if each.is_chosen)
    shown = shown - {min(shown, key=lambda i: abs(i - chosen))} | {0, chosen, len(choices) - 1}
    rows = [
        (
            size(each.arena_bytes),
            (f"{duration(each.latency_ms)} " if each.latency_ms else "") + f"{each.extra_time:+6.1%}",
            f"{each.extra_macs:+.1%}",
            plain("written", "bold") if each.is_chosen else dim("" if each.fits else "too large"),
        )
        for each in (choices[i] for i in sorted(shown))
    ]
    page.heading("RAM against time", ", estimated")
    page.table(">>><", rows, ("arena", "time", "MACs", ""))


def show_demo(page: Page, result: DemoResult) -> None:
    model, flags = result.checked.model.file, f"-t {TARGET} --ram {RAM}"
    page.line(f"Built {model}, a small int8 network with random weights. Its board can spare {RAM} of RAM.")
    page.line()
    page.line(plain(f"$ edgewise check {model} {flags}", "cyan"))
    check.show(page, result.checked)
    page.line()
    page.line(plain(f"$ edgewise fit {model} {flags} -o {result.fitted.output}", "cyan"))
    show(page, result.fitted)
