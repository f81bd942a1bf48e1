"""The page of `compress`: accuracy against cost, and the channels that each layer kept."""

import math
from typing import NamedTuple

from edgewise.compression.budget import Cost
from edgewise.compression.changes import LayerChange
from edgewise.jobs.compress import CompressResult
from edgewise.report import compress as text
from edgewise.report.html.page import render, texts
from edgewise.units import format_shape

_STAGES = {
    "cut": ("after a cut and a short training", "c4"),
    "even": ("after an even cut and a short training", "c2"),
    "smaller": ("a step down", "c4"),
    "trained": ("trained, in float", "c1"),
    "quantized": ("quantized", "c3"),
}


class Point(NamedTuple):
    cost: float
    score: float
    color: str
    tooltip: str


def page(result: CompressResult) -> bytes:
    shares = result.before.cost.shares_of(result.limits)
    name = max(shares, key=shares.__getitem__) if max(shares.values(), default=0) > 1 else "flash_bytes"
    figure, has_classes = text.FIGURES[name], result.after.accuracy is not None
    score_text = "{:.1%}".format if has_classes else "{:.3g}".format

    def point(title: str, color: str, cost: Cost, accuracy: float | None, error: float | None) -> Point:
        x, y = getattr(cost, name) or 1, (accuracy if has_classes else error) or 0
        return Point(x, y, color, f"{title}: {score_text(y)} at {figure.text(x)}{figure.suffix}")

    forms = [
        ("the original", "c0", result.before),
        ("the written file", "yes" if result.passes else "no", result.after),
    ]
    points = [
        point(
            f"{_STAGES[each.stage][0]}, {format_shape(each.input_shape[1:])}",
            _STAGES[each.stage][1],
            each.cost,
            each.accuracy,
            each.error,
        )
        for each in result.trials
    ]
    points += [
        point(title, color, form.cost, form.accuracy, form.error) for title, color, form in forms if result.output
    ]
    limit = getattr(result.limits, name) if shares.get(name, 0) > 1 else None
    costs, scores = [each.cost for each in points] or [1], [each.score for each in points] or [0]
    room = (max(scores) - min(scores)) / 8 or 0.01
    return render(
        "compress.html",
        result=result,
        verdict=text.verdict(result),
        columns=text.columns(result),
        table=texts(text.figures(result)),
        said=[*text.account(result), *(("Warning", f"{each}.") for each in result.warnings)],
        points=points,
        figure=figure,
        limit=limit,
        across=(min(costs) / 1.2, max(*costs, limit or 0) * 1.2),
        up=(min(scores) - room, max(scores) + room),
        log=math.log,
        score_text=score_text,
        score_name="Accuracy" if has_classes else "RMS error",
        legend_entries=[*(each[:2] for each in forms), *dict.fromkeys(_STAGES[each.stage] for each in result.trials)],
        layer_rows=[*map(_row, result.layers)],
    )


def _row(layer: LayerChange) -> list[str | tuple[str, float]]:
    notes = ["dropped"] * (not layer.kept) + [f"rank {layer.rank}"] * bool(layer.rank) + ["int4"] * layer.is_int4
    index, channels, kept = ((f"{count:,}", count) for count in (layer.index, layer.channels, layer.kept))
    return [index, layer.kind, channels, kept, ", ".join(notes)]
