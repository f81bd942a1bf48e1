"""The text of `bench`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgewise.benchmark.attribution import OperatorTime
from edgewise.benchmark.other_runtimes import RUNTIMES
from edgewise.benchmark.reference_loops import CROWDED
from edgewise.benchmark.regression import Comparison
from edgewise.jobs.bench import BenchResult, Timing
from edgewise.report.stream import rate
from edgewise.report.terminal import Cell, Page, dim, plain, size
from edgewise.units import plural

SLOWEST = 5
NOTABLE_DRIFT = 0.05
VERDICT_STYLES = {"slower": "bold red", "unclear": "bold yellow", "same": "bold green", "faster": "bold green"}


class Cost(NamedTuple):
    """Of one operator, or of all of a kind."""

    ms: float
    share: float
    gmacs: float | None
    limit_share: float | None
    limited_by: str
    is_compiled: bool

    @classmethod
    def of(cls, group: Sequence[OperatorTime], result: BenchResult) -> "Cost":
        ms, macs = sum(each.ms for each in group), sum(each.macs for each in group)
        least: defaultdict[str, float] = defaultdict(float)
        for each in group:
            if each.limited_by and each.limit_share:
                least[each.limited_by] += each.limit_share * each.ms
        return cls(
            ms,
            ms / whole_ms(result),
            macs / ms / 1e6 if macs and ms else None,
            sum(least.values()) / ms if least else None,
            max(least, key=least.__getitem__, default=""),
            all(each.is_compiled for each in group),
        )


def show(page: Page, result: BenchResult, operators: bool = False) -> None:
    for comparison in result.comparisons:
        _show_comparison(page, comparison)
    page.line(plain(headline(result), "" if result.comparisons else "bold"))
    for sentence in details(result):
        page.line(dim(sentence))
    if result.others:
        page.line()
        rows = [runtime_row(each, result) for each in (result, *result.others)]
        page.table("<>>>>><", rows, RUNTIME_COLUMNS)
    columns = ("time", "share", "GMAC/s", "of roofline", "")
    kinds = [(name, str(len(group)), *_cells(Cost.of(group, result))) for name, group in by_kind(result)]
    outside = result.outside_ms, result.outside_ms / whole_ms(result)
    page.line()
    page.table(
        "<>>>>><",
        [*kinds, (dim(outside_title(result)), "", fine(outside[0]), f"{outside[1]:.0%}", "", "", "")],
        ("operator", "count", *columns),
    )
    slowest = sorted((each for each in result.operators if each.ms), key=lambda each: -each.ms)[:SLOWEST]
    listed = [
        (str(each.index), each.name, each.output, *_cells(Cost.of([each], result)), dim(remark(each)))
        for each in (result.operators if operators else slowest)
    ]
    page.heading("Operators" if operators else "Slowest")
    page.table("><<>>>><<", listed, ("#", "operator", "output", *columns, ""))


def headline(result: BenchResult) -> str:
    where = f"on this machine ({result.cpu}, {plural(result.threads, 'thread')})"
    if result.batch_size:
        step = f"a training step of {plural(result.batch_size, 'sample')}"
        return f"{result.file} takes {milliseconds(result.median_ms)} for {step} {where}."
    return f"{result.file} runs in {milliseconds(result.median_ms)} {where}."


def details(result: BenchResult) -> Iterator[str]:
    noun, limits = "step" if result.batch_size else "run", result.limits
    spread = f"80% took {milliseconds(result.p10_ms)} to {milliseconds(result.p90_ms)}"
    tail = f", and 99% under {milliseconds(result.p99_ms)}" if result.runs >= 100 else ""
    yield f"Measured: the median of {plural(result.runs, noun)} after a warm-up; {spread}{tail}."
    flow = f"{rate(result.per_second)} {'samples' if result.batch_size else 'runs'} a second"
    yield f"That is {flow}. Ready in {milliseconds(result.compile_ms)}."
    peak = f"{result.peak_resident_bytes / 1e6:,.0f} MB"
    yield f"Memory: the engine holds {size(result.memory_bytes or 0)}, and the whole process peaked at {peak}."
    arithmetic = f"{limits.flops / 1e9:,.0f} GFLOP/s in float32, {limits.integer_ops / 1e9:,.0f} GOP/s in int8"
    yield f"Roofline: {arithmetic}, {limits.bandwidth / 1e9:,.1f} GB/s from memory and more from the caches."
    compared = {each.runtime for each in result.comparisons}
    for each in result.others if compared else ():
        if each.runtime not in compared:
            yield f"The baseline has no times of {title_of(each.runtime)}'s to compare with."
    if result.batch_size:
        backward = sum(each.backward_ms or 0 for each in result.operators)
        forward = sum(each.ms for each in result.operators) - backward
        yield "Forward {}, backward {}, the rest {}.".format(*map(milliseconds, (forward, backward, result.outside_ms)))
    crowding = sorted(burst.pace.crowding for burst in result.bursts)[len(result.bursts) // 2]
    if crowding >= CROWDED:
        yield f"Other processes took {1 - 1 / crowding:.0%} of the cores' time, so an idle machine would be faster."


RUNTIME_COLUMNS = ("runtime", "median", "10%", "90%", "runs/s", "time against edgewise", "")


def runtime_row(timing: Timing, ours: Timing) -> tuple[str, ...]:
    return (
        f"{title_of(timing.runtime)} {timing.runtime_version or ''}",
        *map(milliseconds, (timing.median_ms, timing.p10_ms, timing.p90_ms)),
        rate(timing.per_second),
        f"{timing.median_ms / ours.median_ms:.2f}x",
        "on a converted file" if timing.is_converted else "",
    )


def by_kind(result: BenchResult) -> list[tuple[str, list[OperatorTime]]]:
    """The slowest first. Operators that run as one step are a kind of their own, under all their names."""
    kinds = defaultdict(list)
    for each in result.operators:
        if each.ms:
            names = [each.name, *(result.operators[index].name for index in each.includes)]
            kinds[" + ".join(list(dict.fromkeys(names))[:3]) + " + ..." * (len(set(names)) > 3)].append(each)
    return sorted(kinds.items(), key=lambda kind: -sum(each.ms for each in kind[1]))


def remark(operator: OperatorTime) -> str:
    if operator.fused_into is not None:
        return f"timed with {operator.fused_into}"
    if operator.includes:
        return f"with {', '.join(map(str, operator.includes))}"
    return "" if operator.ms else "optimized away"


def outside_title(result: BenchResult) -> str:
    return "loss, update and the rest" if result.batch_size else "copying and Python"


def whole_ms(result: BenchResult) -> float:
    return sum(each.ms for each in result.operators) + result.outside_ms


def title_of(runtime: str) -> str:
    return RUNTIMES[runtime].title if runtime in RUNTIMES else runtime


def verdict(comparison: Comparison) -> tuple[str, str]:
    """A word or two, and the rest of the sentence."""
    ratio, runtime = comparison.ratio, title_of(comparison.runtime)
    word = {"slower": "Slower", "unclear": "Unclear", "same": "No slowdown found", "faster": "Faster"}[
        comparison.verdict
    ]
    interval = f"{comparison.confidence:.0%} confidence: {ratio.low:.2f}x to {ratio.high:.2f}x"
    return word, f"{runtime} takes {ratio.estimate:.2f}x the baseline's time ({interval})."


def findings(comparison: Comparison) -> Iterator[str]:
    clock = f"The raw time went from {milliseconds(comparison.before_ms)} to {milliseconds(comparison.after_ms)}."
    moved = [f"{name} {r:.2f}x" for name, r in comparison.yardsticks.items() if abs(r - 1) >= NOTABLE_DRIFT]
    drift = f"The machine's own speed changed too ({', '.join(moved)})"
    if not comparison.is_corrected:
        yield f"{clock} The hardware or the threads differ, so the ratio is not corrected for the machine's speed."
    else:
        yield (
            f"{clock} {drift}, and the ratio is corrected for that."
            if moved
            else f"{clock} The machine's own speed did not change."
        )
    if comparison.verdict == "unclear":
        remedy = "measure both again on a quiet machine, or with more --runs"
        yield f"A slowdown of over {comparison.tolerance:.0%} is neither proved nor ruled out; {remedy}."
    if comparison.verdict == "slower" and (typical := comparison.typical_operator):
        added = comparison.after_ms * (1 - 1 / comparison.ratio.estimate)
        if typical > 1 + comparison.tolerance:
            yield f"The slowdown is general: the typical operator takes {typical:.2f}x its time."
        elif sum(each.added_ms for each in comparison.culprits) < added / 2:
            yield "No large operator accounts for most of it, so it lies in many small ones, or outside them all."
    if not comparison.changes:
        yield "The model, the runtime and the host are unchanged."


CULPRIT_COLUMNS = ("#", "operator", "output", "time", "added", "")


def culprit_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    return [
        (str(c.index), c.name, c.output, fine(c.ms), f"+{fine(c.added_ms)}", "a new step" if c.is_new else "")
        for c in comparison.culprits
    ]


def change_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    return [(each.subject, each.what, each.before or "none", each.after or "none") for each in comparison.changes]


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 99.95 else f"{ms:.3g} ms" if ms >= 0.001 else "0 ms"


def fine(ms: float) -> str:
    """For a column of operators, where some take under a microsecond."""
    return f"{ms:,.4f} ms"


def _show_comparison(page: Page, comparison: Comparison) -> None:
    word, rest = verdict(comparison)
    page.line(plain(word, VERDICT_STYLES[comparison.verdict]), plain(f": {rest}", "bold"))
    for sentence in findings(comparison):
        page.line(sentence)
    if comparison.culprits:
        page.heading("Where")
        page.table("><<>><", culprit_rows(comparison), CULPRIT_COLUMNS)
    if comparison.changes:
        page.heading("What changed")
        page.table("<<<<", change_rows(comparison), ("", "", "before", "now"))
    page.line()


def _cells(cost: Cost) -> Sequence[Cell]:
    return (
        fine(cost.ms),
        f"{cost.share:.0%}",
        "" if cost.gmacs is None else f"{cost.gmacs:.1f}",
        "" if cost.limit_share is None else f"{cost.limit_share:.0%}",
        dim(cost.limited_by) if cost.is_compiled else plain("in NumPy", "yellow"),
    )
