"""The text of `fit`, and of the demo that leads up to it."""

from edgewise.jobs.demo import RAM, TARGET, DemoResult
from edgewise.jobs.fit import FitResult
from edgewise.report import check
from edgewise.report.terminal import Page, dim, plain, size
from edgewise.units import plural


def show(page: Page, result: FitResult) -> None:
    before, after = result.before, result.after
    page.verdict(result.fits, check.verdict(str(result.output), after))
    check.show_obstacles(page, after)
    if result.proof is None:
        page.heading("Unchanged", f": {result.unchanged_because}.")
    else:
        page.line()
        figures = [
            ("Arena", before.arena_bytes, after.arena_bytes),
            ("  activations", before.arena.activations, after.arena.activations),
            ("Flash", before.flash_bytes, after.flash_bytes),
        ]
        rows = [(name, size(old), size(new), dim(f"{new / (old or 1) - 1:+.1%}")) for name, old, new in figures]
        page.table("<>>>", rows, ("", "before", "after", ""))
        gaps = f"is {size(after.arena.gaps)} above" if after.arena.gaps else "reaches"
        page.heading("Plan", f": it {gaps} the lower bound for this order of operators.")
        matched = f"{plural(result.proof.tensors, 'tensor')} matched bit for bit on {result.proof.runs} random inputs,"
        page.line(plain("Proof", "bold"), f": outputs identical. {matched}")
        page.line("       with the written file run at its stored offsets in a poisoned arena.")
    if not (after.fits_ram or after.obstacles):
        check.show_peak(page, after)
    check.show_advice(page, after)


def show_demo(page: Page, result: DemoResult) -> None:
    model, flags = result.checked.model.file, f"-t {TARGET} --ram {RAM}"
    page.line(f"Built {model}, a small int8 network with random weights. Its board can spare {RAM} of RAM.")
    page.line()
    page.line(plain(f"$ edgewise check {model} {flags}", "cyan"))
    check.show(page, result.checked)
    page.line()
    page.line(plain(f"$ edgewise fit {model} {flags} -o {result.fitted.output}", "cyan"))
    show(page, result.fitted)
