"""The text of `targets`."""

from collections.abc import Sequence

from edgewise.devices import Target
from edgewise.devices.fact import Fact
from edgewise.devices.target import Memory
from edgewise.report.terminal import Page, dim, plain, size


def show(page: Page, targets: Sequence[Target], sources: bool) -> None:
    if not sources:
        rows = [(t.name, _capacity(t.ram), _capacity(t.flash), str(t.runtime), t.summary) for t in targets]
        page.table("<>><<", rows, ("target", "RAM", "flash", "runtime", "device"))
        page.line()
        page.line(dim("`edgewise targets NAME` gives each figure's source. -t also takes a TOML file of your own."))
        return
    for target in targets:
        page.line(plain(target.name, "bold"), f": {target.summary}" if target.summary else "")
        facts = [("RAM", _capacity(target.ram), target.ram), ("flash", _capacity(target.flash), target.flash)]
        if external := target.external_ram:
            facts.append(("external RAM", _capacity(external), external))
        page.table(
            "<<<",
            [
                (name, figure, dim(f"{fact.basis}: {fact.source or 'no source given'}" if fact else ""))
                for name, figure, fact in [
                    *facts,
                    *_processor(target),
                    ("runtime", str(target.runtime), target.runtime),
                ]
            ],
        )


def _processor(target: Target) -> list[tuple[str, str, Fact | None]]:
    found = target.processor
    return [("processor", f"{found.family} family, {found.clock_mhz:g} MHz", found)] if found else []


def _capacity(memory: Memory | None) -> str:
    if memory is None:
        return "no limit"
    return size(memory.bytes) if memory.bytes % 1024 else f"{memory.bytes // 1024:,} KiB"
