"""The text of `doctor`."""

from edgewise.jobs.doctor import DoctorResult
from edgewise.report.terminal import Cell, Page, plain
from edgewise.units import plural

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


def show(page: Page, result: DoctorResult) -> None:
    problems = sum(each.status == "problem" for each in result.findings)
    page.verdict(
        result.is_well,
        f"this machine has {plural(problems, 'problem')}." if problems else "this machine is set up well.",
    )
    rows: list[tuple[Cell, ...]] = []
    for before, each in zip([None, *result.findings], result.findings, strict=False):
        topic = "" if before and before.topic == each.topic else each.topic
        rows.append((plain(topic, "bold"), plain(each.status, _STYLES[each.status]), each.text))
        if each.remedy:
            rows.append(("", "", plain(f"Remedy: {each.remedy}.", "cyan")))
    page.line()
    page.table("<<<", rows)
