"""The text of `bench`."""

from collections import defaultdict
from collections.abc import Sequence

from edgewise.jobs.bench import BenchResult, OperatorTime
from edgewise.report.terminal import Cell, Page, dim, plain
from edgewise.units import plural

SLOWEST = 5


def show(page: Page, result: BenchResult, operators: bool) -> None:
    threads = plural(result.threads, "thread")
    page.line(
        plain(f"{result.file} runs in {_ms(result.median_ms)} on this machine ({result.cpu}, {threads}).", "bold")
    )
    spread = f"80% took {_ms(result.p10_ms)} to {_ms(result.p90_ms)}"
    page.line(
        dim(f"Measured: the median of {plural(result.runs, 'run')}; {spread}. Ready in {_ms(result.compile_ms)}.")
    )
    total = sum(each.ms for each in result.operators) or 1
    kinds = defaultdict(list)
    for each in result.operators:
        kinds[each.name].append(each)
    page.line()
    ranked = sorted(kinds.items(), key=lambda kind: -sum(each.ms for each in kind[1]))
    columns = ("time", "share", "GMAC/s", "")
    page.table("<>>>><", [(name, str(len(g)), *_cost(g, total)) for name, g in ranked], ("operator", "count", *columns))
    listed = result.operators if operators else sorted(result.operators, key=lambda each: -each.ms)[:SLOWEST]
    page.heading("Operators" if operators else "Slowest")
    rows = [(str(each.index), each.name, each.output, *_cost([each], total)) for each in listed]
    page.table("><<>>><", rows, ("#", "operator", "output", *columns))


def _cost(group: Sequence[OperatorTime], total: float) -> Sequence[Cell]:
    ms, macs = sum(each.ms for each in group), sum(each.macs for each in group)
    is_compiled = all(each.is_compiled for each in group)
    rate = f"{macs / ms / 1e6:.1f}" if macs and ms else ""
    return f"{ms:,.3f} ms", f"{ms / total:.0%}", rate, "" if is_compiled else plain("in NumPy", "yellow")


def _ms(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"
