"""The text of `check`: the verdict, then the figures, then what to do."""

from collections.abc import Iterator, Sequence

from edgewise.assessment.hints import Hints
from edgewise.devices import Arrangement, Assessment, Obstacle
from edgewise.jobs.check import CheckReport, ModelSummary, Together
from edgewise.report import placement, side_by_side, standalone
from edgewise.report.terminal import INDENT, Cell, Page, dim, duration, plain, share, shorten, size, yes_or_no
from edgewise.units import plural

MAX_LISTED = 4
"""Of tensors at the peak, or of obstacles: the report must fit one screen."""
SURVEY_COLUMNS = ("target", "fits", "arena", "of RAM", "of flash", "time", "")
_ROLE_STYLES = {"cause": "bold yellow", "refused": "red"}


def show_all(page: Page, reports: Sequence[CheckReport], operators: bool) -> None:
    for report in reports:
        if report.changes is not None:
            side_by_side.show_changes(page, report)
            page.line()
    if len(reports) == 1:
        show(page, reports[0], operators)
        return
    side_by_side.show(page, reports)
    for report in reports:
        found = report.targets[0]
        if len(report.targets) == 1 and (found.misses or not found.fits):
            page.line()
            show(page, report, operators)
        elif operators:
            _show_operators(page, report)


def show_one(page: Page, report: CheckReport) -> None:
    show_all(page, [report], operators=False)


def show(page: Page, report: CheckReport, operators: bool = False) -> None:
    if report.together:
        _show_together(page, report)
    elif len(report.targets) == 1:
        _show_one(page, report.model, report.targets[0], report.hints)
    else:
        _show_many(page, report)
        show_hints(page, report.hints)
    if operators:
        _show_operators(page, report)


def verdict(file: str, found: Assessment) -> str:
    about = "" if found.arena.basis == "exact" else "about "
    file += f", as {found.judged_as}," if found.judged_as else ", as standalone firmware," * found.is_standalone
    if found.obstacles:
        return f"{file} cannot run on {found.name}, because {found.obstacles[0].reason}."
    if found.fits and _is_about_time(found):
        return f"{file} should run on {found.name}{_speed(found)}."
    if found.fits:
        spare = f", with {size(found.ram_limit - found.ram_bytes)} to spare" if found.ram_limit else ""
        way = next((f", {way.name}," for way in found.arrangements if way.fits), "")
        time = f", and takes about {duration(found.latency_ms or 0)}" * (found.latency_limit_ms is not None)
        return f"{file} fits {found.name}{way} in {about}{size(found.ram_bytes)} of RAM{spare}{time}."
    if found.latency_ms is None and not found.fits_latency:
        return f"{file} cannot be held to --max-latency, because {found.name} has no estimate of time."
    shortfalls = [
        f"{words} ({size(needed - limit)} too much)"
        for words, needed, limit in (
            (f"{about}{size(found.ram_bytes)} of RAM", found.ram_bytes, found.ram_limit),
            (f"{size(found.flash_bytes)} of flash", found.flash_bytes, found.flash_limit),
        )
        if limit is not None and needed > limit
    ]
    if found.latency_ms and found.latency_limit_ms is not None and not found.fits_latency:
        shortfalls.append(
            f"about {duration(found.latency_ms)} ({duration(found.latency_ms - found.latency_limit_ms)} too long)"
        )
    return f"{file} needs {' and '.join(shortfalls) or 'more external memory than there is'} on {found.name}."


def _is_about_time(found: Assessment) -> bool:
    """Where memory is plentiful, speed is the question."""
    return found.ram_limit is None and found.flash_limit is None and bool(found.latency_ms or found.accelerator)


def _speed(found: Assessment) -> str:
    time = f" in about {duration(found.latency_ms)}" if found.latency_ms else ""
    if not (missed := len(found.fallback)):
        return time + (f", entirely on the {found.accelerator}" if found.accelerator else "")
    count = plural(missed, "operator") if found.accelerator in found.units else "every operator"
    is_costly = found.latency_ms and found.unhindered_ms and found.unhindered_ms < 0.95 * found.latency_ms
    ideal = f"; without fallback it would take {duration(found.unhindered_ms or 0)}" if is_costly else ""
    return f"{time}, but with {count} off the {found.accelerator}{ideal}"


def if_converted(found: Assessment) -> str:
    """As a clause, or nothing."""
    if (other := found.if_converted) is None:
        return ""
    if other.obstacles:
        return f"as {other.judged_as} it could not run, because {other.obstacles[0].reason}"
    outcome = f"{'fit' if other.fits else 'not fit'}, with an arena of about {size(other.arena_bytes)}"
    return (
        f"as {other.judged_as} it would {outcome}, and run{_speed(other)}"
        if _speed(other)
        else f"as {other.judged_as} it would {outcome}"
    )


def time_basis(found: Assessment) -> str:
    error = found.latency_error
    return "estimated, uncalibrated" if error is None else f"estimated, with a median error of {error:.0%}"


def show_basis(page: Page, found: Assessment) -> None:
    if found.revision and not found.verified_by:
        page.line(INDENT, dim(f"Modeled on {found.revision}."))
    if found.verified_by:
        page.heading("Verified", f" with {found.verified_by}. Any time is still an estimate.")


def show_obstacles(page: Page, found: Assessment) -> None:
    if found.obstacles:
        page.heading("Blockers")
        _list(page, found.obstacles)


def _list(page: Page, obstacles: Sequence[Obstacle]) -> None:
    for obstacle in obstacles[:MAX_LISTED]:
        page.line(INDENT, obstacle.reason, dim(_where(obstacle)))
    if (more := len(obstacles) - MAX_LISTED) > 0:
        page.line(INDENT, dim(f"and {more} more, which --json lists"))


def show_peak(page: Page, found: Assessment, title: str = "Peak") -> None:
    peak = found.peak
    page.heading(title, f": {size(peak.bytes)} live {f'at {peak.operator}' if peak.operator else 'at the start'}")
    rows: list[Sequence[Cell]] = [(size(t.bytes), t.type, dim(shorten(t.name))) for t in peak.tensors[:MAX_LISTED]]
    if rest := peak.tensors[MAX_LISTED:]:
        rows.append((size(sum(tensor.bytes for tensor in rest)), f"{len(rest)} more", ""))
    page.table("><<", rows)


def show_hints(page: Page, hints: Hints | None) -> None:
    for line in hints.lines if hints else ():
        page.heading("Hint", f": {line}")


def show_advice(page: Page, found: Assessment) -> None:
    for warning in found.warnings:
        page.line()
        page.line(plain("Warning", "bold yellow"), f": {warning}.")
    if found.advice:
        page.heading("Next", f": {found.advice[0]}")
        for more in found.advice[1:]:
            page.line(f"      {more}")
    if found.next_command:
        page.command(found.next_command)


def _show_one(page: Page, model: ModelSummary, found: Assessment, hints: Hints | None) -> None:
    page.verdict(found.fits, verdict(model.file, found))
    if found.is_standalone:
        standalone.show(page, found)
        if not found.fits_ram:
            show_peak(page, found)
        show_hints(page, hints)
        show_advice(page, found)
        return
    show_obstacles(page, found)
    is_about_time = _is_about_time(found)
    if is_about_time and not found.obstacles:
        placement.show(page, found, model.layers)
    page.line()
    if is_about_time:
        rows: list[Sequence[Cell]] = [
            ("Arena", size(found.arena_bytes), dim(f"{found.arena.basis} for {found.runtime}"))
        ]
    else:
        rows = [*_tile_rows(found)] if found.footprint else [*_ram_rows(found), *_flash_rows(model, found)]
    rows.append(("Work", f"{model.macs:,}  ", _work(model)))
    if found.latency_ms is not None:
        rows += [("Time", duration(found.latency_ms), dim(time_basis(found))), *placement.time_rows(found)]
    page.table("<><", rows)
    show_basis(page, found)
    standalone.show_front_end(page, found)
    if not (found.obstacles or is_about_time):
        _show_arrangements(page, found.arrangements)
        placement.show(page, found, model.layers)
        _list(page, rate_notes(found))
        if not (found.fits and found.arrangements):
            show_peak(page, found)
    if clause := if_converted(found):
        page.heading("If converted", f": {clause}.")
    show_hints(page, hints)
    show_advice(page, found)


def rate_notes(found: Assessment) -> list[Obstacle]:
    """On the layers that do not run at the vector unit's usual rate."""
    notes = {
        "dense layers are limited by the bandwidth for their weights": found.bandwidth_bound,
        "binarized layers run at the 1-bit rate, five times that of int8": found.binarised,
    }
    return [Obstacle(words, operators) for words, operators in notes.items() if operators]


def _show_arrangements(page: Page, ways: Sequence[Arrangement]) -> None:
    chosen = next((way for way in ways if way.fits), None)
    rows = [
        (
            way.name,
            yes_or_no(way.fits, "yes" if way.fits else "no"),
            size(way.ram_bytes),
            duration(way.latency_ms) if way.latency_ms and way.fits else "",
            dim(", ".join(way.parts)),
            plain("recommended" * (way is chosen), "bold"),
        )
        for way in ways
    ]
    if rows:
        page.line()
        page.table("<<>><<", rows, ("arrangement", "fits", "RAM", "time", "", ""))


def together_verdict(report: CheckReport) -> str:
    files, failing = " and ".join(report.together[0].files), [each.name for each in report.together if not each.fits]
    where = "some device" if report.is_survey else ", ".join(failing or (each.name for each in report.together))
    return f"{files} {'fit' if report.fits else 'do not fit'} together on {where}."


def _show_together(page: Page, report: CheckReport) -> None:
    page.verdict(report.fits, together_verdict(report))
    for each in report.together:
        _show_sharing(page, each)


def _show_sharing(page: Page, together: Together) -> None:
    page.heading(together.name, f": {together.obstacle}." if together.obstacle else "")
    if not together.obstacle:
        _show_arrangements(page, together.arrangements)


def _tile_rows(found: Assessment) -> Iterator[Sequence[Cell]]:
    assert found.footprint is not None
    yield "Arena", size(found.arena_bytes), dim(f"{found.arena.basis} for {found.runtime}")
    yield "Code", size(found.footprint.code), dim("assumed; it depends on the operators")
    yield "Graph", size(found.footprint.graph), dim("estimated")
    yield "Parameters", size(found.footprint.parameters), ""


def _ram_rows(found: Assessment) -> Iterator[Sequence[Cell]]:
    arena = found.arena
    yield "Arena", size(arena.bytes), dim(f"{share(arena.bytes, found.ram_limit)}; {arena.basis} for {found.runtime}")
    planner = "the stored plan" if arena.is_planned else "the runtime's planner"
    gaps = f"{planner} leaves {f'{size(arena.gaps)} of' if arena.gaps else 'no'} gaps"
    yield "  activations", size(arena.activations), dim(gaps)
    sharing = f"requests of up to {size(arena.largest_scratch)} reuse free activation memory"
    yield "  scratch", size(arena.scratch), dim(sharing if arena.largest_scratch > arena.scratch else "")
    yield "  persistent", size(arena.persistent), ""
    if arena.loading:
        yield "  loading", size(arena.loading), dim("needed only while the runtime plans")
    if found.stack_bytes:
        yield "Stack", size(found.stack_bytes), dim("estimated; it is needed besides the arena")


def _flash_rows(model: ModelSummary, found: Assessment) -> Iterator[Sequence[Cell]]:
    used = share(found.flash_bytes, found.flash_limit)
    yield "Flash", size(found.flash_bytes), dim(used if found.code_bytes else f"{used}; code is not included")
    if found.code_bytes:
        yield (
            "  code",
            size(found.code_bytes),
            dim("estimated, for the runtime and the kernels that `export` registers"),
        )
    if model.format != "tflite" or (found.verified_by and found.evidence):  # the size is a converted or compiled file's
        return
    yield "  parameters", size(model.parameter_bytes), ""
    yield "  graph", size(model.graph_bytes), ""
    if model.metadata_bytes:
        yield "  metadata", size(model.metadata_bytes), ""


def _work(model: ModelSummary) -> Cell:
    unknown = model.unknown_operators
    names = ", ".join(unknown[:3]) + (f" and {len(unknown) - 3} more" if len(unknown) > 3 else "")
    return dim(f"MACs in {plural(model.operators, 'operator')}" + (f", not counting the unknown {names}" * bool(names)))


def _where(obstacle: Obstacle) -> str:
    if not obstacle.operators:
        return f": {obstacle.detail}" if obstacle.detail else ""
    first, count = obstacle.operators[0], len(obstacle.operators)
    subgraph = f" of subgraph {first.subgraph}" if first.subgraph else ""
    return f" (operator {first.index}{subgraph}{f' and {count - 1} more' if count > 1 else ''})"


def survey_verdict(report: CheckReport) -> str:
    fitting, noun = sum(found.fits for found in report.deciding), "devices" if report.is_survey else "targets"
    return f"{report.model.file} fits {fitting or 'none'} of the {len(report.deciding)} {noun}."


def _show_many(page: Page, report: CheckReport) -> None:
    model = report.model
    page.verdict(report.fits, survey_verdict(report))
    page.line(dim(f"{size(model.parameter_bytes)} of parameters; {model.macs:,} "), _work(model))
    page.line()
    page.table("<<>>>><", map(survey_row, report.targets), SURVEY_COLUMNS)
    page.line()
    page.line(dim("~ marks an estimate, and ? an uncalibrated one. Name one target with -t for causes and advice."))
    for warning in dict.fromkeys(warning for found in report.targets for warning in found.warnings):
        page.line(plain("Warning", "bold yellow"), f": {warning}.")


def survey_row(found: Assessment) -> Sequence[Cell]:
    lacking = " and ".join(name for name, fits in (("RAM", found.fits_ram), ("flash", found.fits_flash)) if not fits)
    cause = found.obstacles[0].reason if found.obstacles else lacking and f"too little {lacking}"
    cause = cause or ("too slow" if found.latency_ms else "no estimate of time") * (not found.fits_latency)
    remarks = [cause or next((way.name for way in found.arrangements if way.fits), "")]
    if found.verified_by:
        remarks.append("verified")
    if found.fits and found.misses:
        remarks.append(f"{len(found.fallback):,} off the {found.accelerator}, from {found.misses[0].subject}")
    elif found.streamed_bytes:
        remarks.append(f"streams {size(found.streamed_bytes)}")
    other = found.if_converted
    if other and other.fits and other.latency_ms and (found.misses or not found.fits):
        remarks.append(f"as {other.judged_as}, ~{duration(other.latency_ms)}")
    elif cause and found.next_command and found.fits_flash and found.fits_latency:
        remarks.append("try `fit`")
    return (
        found.name,
        yes_or_no(found.fits, "yes" if found.fits else "no"),
        ("" if found.arena.basis == "exact" else "~") + size(found.arena_bytes),
        f"{found.ram_bytes / found.ram_limit:.0%}" if found.ram_limit else "",
        f"{found.flash_bytes / found.flash_limit:.0%}" if found.flash_limit else "",
        "" if found.latency_ms is None else ("?" if found.latency_error is None else "~") + duration(found.latency_ms),
        dim("; ".join(filter(None, remarks))),
    )


def _show_operators(page: Page, report: CheckReport) -> None:
    """In a survey, on the target whose figures are exact."""
    found = next(
        (each for each in report.targets if report.is_survey and each.arena.basis == "exact"), report.targets[0]
    )
    page.heading("Operators", f" of {report.model.file} on {found.name}")
    notes = {i: plain(words, _ROLE_STYLES.get(role, "")) for i, (role, words) in placement.remarks(found).items()}
    rows = [
        (
            str(layer.index),
            layer.name,
            layer.output,
            "unknown" if layer.macs is None else f"{layer.macs:,}",
            size(layer.parameter_bytes),
            size(live),
            duration(found.operator_ms[layer.index]) if found.operator_ms else "",
            found.units[layer.index] if found.units else "",
            notes.get(layer.index) or ("peak" if live == found.peak.bytes else ""),
        )
        for layer, live in zip(report.model.layers, found.live_bytes, strict=True)
    ]
    columns = "#", "operator", "output", "MACs", "parameters", "live", "time", "unit" * bool(found.units), ""
    page.table("><<>>>><<", rows, columns)
