"""The pages of `check` and `fit`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from edgewise.devices import Assessment
from edgewise.devices.accelerated import FOLDED
from edgewise.jobs.check import CheckReport, ModelSummary
from edgewise.report import check, placement, side_by_side
from edgewise.report.html.page import render, text_of, texts
from edgewise.report.terminal import duration, shorten, size

if TYPE_CHECKING:
    from edgewise.jobs.fit import FitResult

_COLORS = {"cause": "no", "refused": "no", "stranded": "c1", "uncertain": "c3"}
Bar = tuple[float, str, str]
Number = tuple[str, float]


class Run(NamedTuple):
    """Neighbors in the graph that are drawn alike."""

    first: int
    last: int
    lane: int
    color: str
    tooltip: str


@dataclass(frozen=True)
class View:
    """One model on one target, as the charts draw it."""

    model: ModelSummary
    found: Assessment
    title: str = ""

    @property
    def lanes(self) -> list[str]:
        ends = (unit for crossing in self.found.crossings for unit in (crossing.source, crossing.destination))
        others = sorted({*self.found.units, *ends} - {self.found.accelerator, FOLDED})
        return [self.found.accelerator or "", *others]

    def runs(self) -> Iterable[Run]:
        remarks, lanes, units = placement.remarks(self.found), self.lanes, self.found.units
        placed = (i for i, unit in enumerate(units) if unit != FOLDED)
        for (unit, (role, words)), members in groupby(placed, lambda i: (units[i], remarks.get(i, ("", "")))):
            indices = list(members)
            span = self.label(indices[0]) if len(indices) == 1 else f"operators {indices[0]} to {indices[-1]}"
            yield Run(indices[0], indices[-1], lanes.index(unit), _COLORS.get(role, "c0"), f"{span}: {words or unit}")

    def times(self) -> list[Bar]:
        remarks = placement.remarks(self.found)
        return [
            (time, _COLORS.get(remarks.get(i, ("",))[0], "c0"), f"{self.label(i)}: {duration(time)}")
            for i, time in enumerate(self.found.operator_ms)
        ]

    def memory(self) -> list[Bar]:
        most = max(self.found.live_bytes, default=0)
        return [
            (n, "c3" if n == most else "c2", f"{self.label(i)}: {size(n)}") for i, n in enumerate(self.found.live_bytes)
        ]

    def rows(self) -> Iterable[list[str | Number]]:
        found, remarks = self.found, placement.remarks(self.found)
        for layer, live in zip(self.model.layers, found.live_bytes, strict=True):
            time = found.operator_ms[layer.index] if found.operator_ms else None
            yield [
                (str(layer.index), layer.index),
                text_of(layer.name),
                text_of(shorten(layer.result, 20)),
                layer.output,
                (f"{layer.macs or 0:,}", layer.macs or 0),
                (size(live), live),
                ("" if time is None else duration(time), time or 0),
                found.units[layer.index] if found.units else "",
                remarks.get(layer.index, ("", ""))[1],
            ]

    def label(self, index: int) -> str:
        return f"{index} {text_of(self.model.layers[index].name)}"


def check_page(reports: Sequence[CheckReport]) -> bytes:
    """A survey gets its table alone, and named targets their charts."""
    first, is_many = reports[0], len(reports) > 1
    if is_many:
        verdict, header = side_by_side.verdict(reports), ["", *(report.model.file for report in reports)]
        table: list[list[str]] = [list(row) for row in side_by_side.rows(reports)]
    elif len(first.targets) > 1:
        verdict, header = check.survey_verdict(first), list(check.SURVEY_COLUMNS)
        table = texts(map(check.survey_row, first.targets))
    else:
        verdict, header, table = check.verdict(first.model.file, first.targets[0]), [], []
    verdict = check.together_verdict(first) if first.together else verdict
    views = [
        View(report.model, found, check.verdict(report.model.file, found) if table else "")
        for report in reports
        if not report.is_survey
        for found in report.targets
    ]
    changes = [("Change", side_by_side.described(change)) for report in reports for change in report.changes or ()]
    is_yes = all(report.fits for report in reports)
    return _page(is_yes, verdict, header, table, changes, [[view] for view in views])


def page_of_one(report: CheckReport) -> bytes:
    return check_page([report])


def fit_page(result: "FitResult") -> bytes:
    from edgewise.report import fit

    views = [View(result.models[0], result.before, "Before"), View(result.models[1], result.after, "After")]
    said = [("Unchanged", f"{result.unchanged_because}.")] if result.unchanged_because else list(fit.account(result))
    said += [("Warning", f"{note}.") for note in result.notes]
    if quality := result.quality:
        from edgewise.report.quantize import on_fault

        command = f" {quality.remedy.command}" if quality.remedy and quality.remedy.command else ""
        said[:0] = [(label, text + command * (label == "Remedy")) for label, text in on_fault(quality)]
    verdict, header = fit.verdict(result), ["", "before", "after", "", ""]
    return _page(result.fits, verdict, header, texts(fit.figures(result)), said, [views])


def _page(
    is_yes: bool,
    verdict: str,
    header: list[str],
    table: list[list[str]],
    said: list[tuple[str, str]],
    groups: list[list[View]],
) -> bytes:
    """The views of a group are drawn to one scale."""
    words = {"check": check, "placement": placement}
    return render(
        "check.html", is_yes=is_yes, verdict=verdict, header=header, table=table, said=said, groups=groups, **words
    )
