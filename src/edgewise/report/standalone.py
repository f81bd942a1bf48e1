"""The figures of standalone firmware, for `check`, `fit` and `export`."""

from collections.abc import Iterator, Sequence

from edgewise.devices import Assessment
from edgewise.devices.findings import Compiled, ScheduleChoice
from edgewise.report.terminal import INDENT, Cell, Page, dim, duration, plain, share, size
from edgewise.units import plural

MAX_TRADE_OFFS = 5


def show(page: Page, found: Assessment) -> None:
    if (compiled := found.compiled) is None:
        return
    page.line()
    page.table("<><", _rows(found, compiled))
    if compiled.removed_channels:
        page.line(
            INDENT, dim(f"Left out: {plural(compiled.removed_channels, 'channel')} that cannot change any output.")
        )
    if compiled.streamed:
        groups = ", ".join(f"{first} to {last}" for first, last in compiled.streamed)
        page.line(INDENT, dim(f"Streamed row by row: operators {groups}."))
    show_front_end(page, found)
    _show_trade_offs(page, compiled.trade_offs)


def show_front_end(page: Page, found: Assessment) -> None:
    if cost := found.front_end:
        time = f" and {duration(cost.latency_ms)} a window" if cost.latency_ms else ""
        page.heading("Front end", f": {cost.summary}.")
        page.line(
            INDENT,
            dim(
                f"The totals include about {size(cost.ram_bytes)} of RAM, "
                f"{size(cost.flash_bytes)} of flash{time} for it."
            ),
        )


def _rows(found: Assessment, compiled: Compiled) -> Iterator[Sequence[Cell]]:
    run, stack = compiled.measured, found.stack_bytes or 0
    yield "RAM", size(found.ram_bytes), dim(share(found.ram_bytes, found.ram_limit))
    yield (
        "  arena",
        size(found.arena_bytes),
        dim("exact" + f", with {size(found.arena.persistent)} of state" * bool(found.arena.persistent)),
    )
    yield "  stack", size(stack), dim("at most" + (f"; {size(run.stack_bytes)} measured" if run else ""))
    yield (
        "Flash",
        size(found.flash_bytes),
        dim(share(found.flash_bytes, found.flash_limit) + (f"; {size(run.flash_bytes)} measured" if run else "")),
    )
    yield "  weights", size(found.flash_bytes - found.code_bytes), dim("with biases, scales and tables")
    yield "  code", size(found.code_bytes), dim(f"at most; {found.runtime}")
    yield (
        "Instructions",
        f"{compiled.instructions:,}  ",
        dim("estimated" + (f"; {run.instructions:,} measured" if run else "")),
    )
    if found.latency_ms is not None:
        yield (
            "Time",
            duration(found.latency_ms),
            dim(f"estimated from {compiled.cycles:,} modeled cycles, without wait states"),
        )


def _show_trade_offs(page: Page, choices: Sequence[ScheduleChoice]) -> None:
    if len(choices) < 2:
        return
    shown = spread(len(choices), next(i for i, each in enumerate(choices) if each.is_chosen))
    fastest = min(each.cycles for each in choices) or 1
    rows = [
        (
            size(each.ram_bytes),
            f"{each.instructions:,}",
            f"{each.cycles / fastest - 1:+.1%}",
            plain("chosen", "bold") if each.is_chosen else dim("" if each.fits else "too large"),
        )
        for each in map(choices.__getitem__, shown)
    ]
    page.heading("RAM against time", ", estimated; --ram or --smallest chooses")
    page.table(">>><", rows, ("RAM", "instructions", "time", ""))


def spread(count: int, chosen: int) -> list[int]:
    """A few positions, evenly apart, with both ends and the chosen one."""
    step = max((count - 1) / (MAX_TRADE_OFFS - 1), 1)
    shown = {min(round(i * step), count - 1) for i in range(MAX_TRADE_OFFS)}
    return sorted(shown - {min(shown, key=lambda i: abs(i - chosen))} | {0, chosen, count - 1})


def show_layers(page: Page, found: Assessment) -> None:
    """As the emulator counted them."""
    if not (found.compiled and found.compiled.measured):
        return
    total = sum(layer.measured or 0 for layer in found.compiled.layers) or 1
    rows = [
        (layer.name, f"{layer.measured:,}", f"{(layer.measured or 0) / total:.1%}", f"{layer.cycles:,}")
        for layer in found.compiled.layers
    ]
    page.heading("Verified", f" with {found.verified_by}. These are counts under emulation, not times on a board.")
    page.table("<>>>", rows, ("operator", "instructions", "share", "modeled cycles"))
