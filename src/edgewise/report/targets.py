"""The text of `targets`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from edgewise.devices import Target
from edgewise.devices.fact import Fact
from edgewise.devices.target import EngineRuntime, Memory
from edgewise.jobs.targets import Targets
from edgewise.report.terminal import Page, dim, duration, plain, size

if TYPE_CHECKING:
    from edgewise.jobs.latency_fit import LatencyFitResult


def show(page: Page, targets: Targets) -> None:
    if not targets.are_named:
        rows = [(t.name, _capacity(t.ram), _capacity(t.flash), str(t.runtime), t.summary) for t in targets]
        page.table("<>><<", rows, ("target", "RAM", "flash", "runtime", "device"))
        page.line()
        page.line(dim("`edgewise targets NAME` gives each figure's source. -t also takes a TOML file of your own."))
        return
    for index, target in enumerate(targets):
        if index:
            page.line()
        page.line(plain(target.name, "bold"), f": {target.summary}" if target.summary else "")
        page.table("<<<", [(name, figure, dim(_origin(fact) if fact else "")) for name, figure, fact in _facts(target)])
        if rules := target.placement_rules:
            page.heading("Rules", ": what keeps an operator off the accelerator")
            page.table("<<<", [(rule.name, rule.certainty, dim(_origin(rule))) for rule in rules])


def show_calibration(page: Page, result: "LatencyFitResult") -> None:
    fitted = result.calibration
    overhead = f", plus {duration(fitted.overhead_ms)}" if fitted.overhead_ms else ""
    page.line(
        plain(
            f"Wrote {result.output}: {fitted.scale:.3g} times the uncalibrated estimates of {result.target}{overhead}.",
            "bold",
        )
    )
    if fitted.error is None:
        page.line("With fewer than three models its error is unknown, so its estimates are still called uncalibrated.")
    else:
        page.line(f"Leaving each model out in turn, the median error is {fitted.error:.0%}.")
    page.line()
    rows = [(t.model, *map(duration, (t.measured_ms, t.before_ms, t.after_ms))) for t in result.timings]
    page.table("<>>>", rows, ("model", "measured", "estimated before", "now"))
    page.heading("Next", f": use it with -t {result.output}.")


def _origin(fact: Fact) -> str:
    return f"{fact.basis}: {fact.source or 'no source given'}"


def _facts(target: Target) -> Iterator[tuple[str, str, Fact | None]]:
    yield "RAM", _capacity(target.ram), target.ram
    yield "flash", _capacity(target.flash), target.flash
    if external := target.external_ram:
        yield "external RAM", _capacity(external), external
    for name, unit in (("processor", target.processor), ("accelerator", target.accelerator), ("GPU", target.gpu)):
        if unit:
            yield name, f"{unit.family} family, {unit.clock_mhz:g} MHz", unit
    if target.accelerator and target.accelerator.cache_bytes:
        yield "weight cache", size(target.accelerator.cache_bytes), None
    yield "runtime", str(target.runtime), target.runtime
    if isinstance(runtime := target.runtime, EngineRuntime) and runtime.flops and runtime.bandwidth:
        yield "peaks", f"{runtime.flops / 1e9:,.0f} GFLOP/s, {runtime.bandwidth / 1e9:.1f} GB/s", None
    if calibration := target.calibration:
        yield "latency fit", f"times {calibration.scale:g}, plus {calibration.overhead_ms:g} ms", calibration


def _capacity(memory: Memory | None) -> str:
    if memory is None:
        return "no limit"
    return size(memory.bytes) if memory.bytes % 1024 else f"{memory.bytes // 1024:,} KiB"
