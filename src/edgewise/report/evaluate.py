"""The text and the page of `evaluate`. Both are made from the same tables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgewise.accuracy.scoring import Evaluation
from edgewise.accuracy.spotting import Spotting
from edgewise.jobs.evaluate import EvaluateResult
from edgewise.report.terminal import Page, dim, plain, shorten
from edgewise.units import plural

_MAX_CLASSES, _MAX_MATRIX, _MAX_LISTED = 20, 12, 8
_COUNTED = {"segmentation": "pixels", "detection": "objects"}
_MEASURES = {
    "classification": "score's lead",
    "segmentation": "wrong pixels",
    "regression": "RMS error",
    "detection": "missed objects",
}
Figure = str | tuple[str, float]
"""Text, or a number with its text."""


class Table(NamedTuple):
    title: str
    remark: str
    header: Sequence[str]
    rows: Sequence[Sequence[Figure]]

    @property
    def alignment(self) -> str:
        return "".join("<" if isinstance(cell, str) else ">" for cell in self.rows[0])


def show(page: Page, result: EvaluateResult) -> None:
    if result.min_accuracy is None:
        page.line(plain(verdict(result), "bold"))
    else:
        page.verdict(result.passes, verdict(result))
    page.line(dim(origin(result)))
    for table in tables(result, is_whole=False):
        page.heading(table.title, table.remark)
        rows = [[cell if isinstance(cell, str) else cell[0] for cell in row] for row in table.rows]
        page.table(table.alignment, rows, table.header)
    for warning in result.warnings:
        page.line()
        page.line(plain("Warning: ", "bold yellow"), f"{warning}.")


def as_html(result: EvaluateResult) -> bytes:
    from edgewise.report.html.page import render

    found = list(tables(result, is_whole=True))
    return render("evaluate.html", result=result, verdict=verdict(result), origin=origin(result), tables=found)


def verdict(result: EvaluateResult) -> str:
    """About the first model; or with a limit, about the least accurate."""
    if result.spotting:
        heard = result.spotting[0]
        point = min(heard.points, key=lambda each: (each.misses + each.false_accepts, abs(each.threshold - 0.8)))
        missing = f", and misses {point.misses:,} of {plural(heard.events, 'keyword')}" * bool(heard.events)
        hourly = f"{point.false_accepts_an_hour:,.1f} false accepts an hour"
        return f"At a threshold of {point.threshold:g}, {heard.model} has {hourly}{missing}."
    limit = result.min_accuracy
    one = result.models[0] if limit is None else min(result.models, key=lambda each: each.accuracy or 0)
    samples = plural(one.samples, "sample")
    if one.accuracy is None:
        return f"{one.model} has an RMS error of {one.rms_error:.4g} on {samples}."
    accuracy = f"{one.accuracy:.{3 if limit and 0 < abs(one.accuracy - limit) < 0.001 else 1}%}"
    if one.task == "detection":
        how = "by the cells' centers" if one.map50 is None else f"{one.map50:.1%} at IoU 0.5"
        said = f"has a mAP of {accuracy} on {plural(one.samples, 'picture')} ({how})"
    elif one.interval:
        said = f"is {accuracy} accurate on {samples} (95% confidence interval: {_interval(one)})"
    else:
        said = f"has a mean IoU of {one.mean_iou:.1%} on {samples}, with {accuracy} of the pixels right"
    return f"{one.model} {said}" + ("." if limit is None else f", and the least allowed is {limit * 100:.5g}%.")


def origin(result: EvaluateResult) -> str:
    if result.spotting:
        seconds, recordings = result.spotting[0].seconds, plural(result.samples, "recording")
        return (
            f"Data: {result.data}, "
            f"{seconds / 60:,.1f} minutes in {recordings}. One false accept is {3600 / seconds:,.1f} an hour."
        )
    used = dict.fromkeys(each.preprocessing.flags for each in result.models if each.preprocessing)
    split = f", split '{result.split}'" if result.split else ""
    return f"Data: {result.data}{split}" + (f", preprocessed as {' and as '.join(used)}." if used else ".")


def tables(result: EvaluateResult, *, is_whole: bool) -> Iterator[Table]:
    """The terminal gets the head of each long table."""
    if result.spotting:
        return map(_thresholds, result.spotting)
    is_alone = len(result.models) == 1
    found = [_summary(result.models), _classes(result.models, is_whole)]
    for each in result.models:
        of = "" if is_alone else f" of {each.model}"
        found += [_confusion(each, of, is_whole), _mistakes(each, of, is_whole)]
    return (table for table in found if table.rows)


def _thresholds(heard: Spotting) -> Table:
    rows: list[list[Figure]] = [
        [
            (f"{each.threshold:.2f}", each.threshold),
            (f"{each.false_accepts:,}", each.false_accepts),
            (f"{each.false_accepts_an_hour:,.1f}", each.false_accepts_an_hour),
            *[(f"{each.misses:,}", each.misses), _share(each.misses / (heard.events or 1))] * bool(heard.events),
        ]
        for each in heard.points
    ]
    header = ["threshold", "false accepts", "an hour", *["misses", "missed"] * bool(heard.events)]
    return Table(heard.model, f", listening for {', '.join(map(shorten, heard.keywords))}", header, rows)


def _summary(models: Sequence[Evaluation]) -> Table:
    columns: dict[str, list[Figure]] = {
        "mAP" if models[0].task == "detection" else "accuracy": [_share(each.accuracy) for each in models],
        "at IoU 0.5": [_share(each.map50) for each in models],
        "95% interval": [(_interval(each), each.interval[0]) if each.interval else ("", -1) for each in models],
        "top-5": [_share(each.top5) for each in models],
        "mean IoU": [_share(each.mean_iou) for each in models],
        "RMS error": [_number(each.rms_error) for each in models],
        "mean absolute error": [_number(each.mean_absolute_error) for each in models],
        "largest error": [_number(each.largest_error) for each in models],
    }
    columns = {name: cells for name, cells in columns.items() if any(cell[0] for cell in cells)}
    rows = [[each.model, *cells] for each, *cells in zip(models, *columns.values(), strict=True)]
    return Table("Results", "", ["model", *columns], rows)


def _classes(models: Sequence[Evaluation], is_whole: bool) -> Table:
    is_mask, by_name = models[0].task == "segmentation", [{c.name: c for c in each.classes} for each in models]
    figures = {"precision": "precision", "recall": "recall"} | ({"IoU": "iou"} if is_mask else {})
    figures = {"average precision": "average_precision"} if models[0].task == "detection" else figures
    classes, remark = list(models[0].classes), ""
    if len(classes) > _MAX_CLASSES and not is_whole:
        measure = "recall" if "recall" in figures else "average precision"
        remark = f": the {_MAX_CLASSES} of {len(classes):,} with the lowest {measure}; --html and --json have all"
        classes = sorted(
            classes, key=lambda each: next((x for x in (each.recall, each.average_precision) if x is not None), 2)
        )[:_MAX_CLASSES]
    marks = [f" {i}" for i in range(1, len(models) + 1)] if len(models) > 1 else [""]
    remark += "; the models are numbered as listed above" * (len(models) > 1)
    rows: list[list[Figure]] = [[shorten(each.name), (f"{each.samples:,}", each.samples)] for each in classes]
    for row, each in zip(rows, classes, strict=True):
        row += [_share(getattr(own.get(each.name), field, None)) for field in figures.values() for own in by_name]
    header = ["class", _COUNTED.get(models[0].task, "samples"), *(title + mark for title in figures for mark in marks)]
    return Table("Classes", remark, header, rows)


def _confusion(one: Evaluation, of: str, is_whole: bool) -> Table:
    rows: list[list[Figure]]
    if one.confusion_matrix and (is_whole or len(one.classes) <= _MAX_MATRIX):
        rows = [
            [f"{each.index} {shorten(each.name, 24)}" if each.name != str(each.index) else each.name]
            for each in one.classes
        ]
        for row, counts in zip(rows, one.confusion_matrix, strict=True):
            row += [(f"{count:,}" if count else ".", count) for count in counts]
        header = ["", *(str(each.index) for each in one.classes)]
        return Table(f"Confusion matrix{of}", ": the right class down, the model's across", header, rows)
    listed = one.confusions if is_whole else one.confusions[:_MAX_LISTED]
    rows = [[shorten(each.expected), shorten(each.predicted), (f"{each.count:,}", each.count)] for each in listed]
    return Table(f"Commonest confusions{of}", "", ["expected", "predicted", "count"], rows)


def _mistakes(one: Evaluation, of: str, is_whole: bool) -> Table:
    listed = one.mistakes if is_whole else one.mistakes[:_MAX_LISTED]
    is_named, is_mask = any(each.expected for each in listed), one.task == "segmentation"
    rows: list[list[Figure]] = [
        [
            each.sample,
            *[each.expected or "", each.predicted or ""] * is_named,
            (_share if is_mask else _number)(each.error),
        ]
        for each in listed
    ]
    return Table(
        f"Worst mistakes{of}", "", ["sample", *["expected", "predicted"] * is_named, _MEASURES[one.task]], rows
    )


def _interval(one: Evaluation) -> str:
    return "{:.1%} to {:.1%}".format(*one.interval or ())


def _share(share: float | None) -> Figure:
    return ("", -1) if share is None else (f"{share:.1%}", share)


def _number(number: float | None) -> Figure:
    return ("", -1) if number is None else (f"{number:.4g}", number)
