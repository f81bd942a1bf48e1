"""The text of `compress`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from edgewise.jobs.compress import CompressResult, Form
from edgewise.report import check
from edgewise.report.terminal import Cell, Page, dim, duration, size
from edgewise.units import format_shape, plural


class Figure(NamedTuple):
    title: str
    text: Callable[[float], str]
    suffix: str


FIGURES = {
    "flash_bytes": Figure("Flash", lambda count: size(round(count)), " of flash"),
    "ram_bytes": Figure("RAM", lambda count: size(round(count)), " of RAM"),
    "latency_ms": Figure("Time", duration, ""),
    "macs": Figure("MACs", lambda count: f"{count:,.0f}", " MACs"),
}


def show(page: Page, result: CompressResult) -> None:
    page.verdict(result.passes, verdict(result))
    page.line()
    page.table("<>>>><", figures(result), columns(result))
    page.line()
    page.paragraphs(account(result))
    if found := result.assessment:
        own = replace(found, warnings=result.warnings)
        check.show_advice(page, own if result.passes else replace(own, advice=(remedy(result),), next_command=None))
    else:
        page.heading("Next", f": {remedy(result)}")


def verdict(result: CompressResult) -> str:
    after, needs = result.after, " and ".join(_shortfalls(result))
    if result.output is None:
        return f"no form of {result.file} meets the limits on {result.target}: the least possible needs {needs}."
    if not result.fits:
        return f"{result.output} still needs {needs or 'more than there is'} on {result.target}."
    quality = f"has an RMS error of {after.error:.4g}" + " against the original" * (not result.has_labels)
    if after.accuracy is not None:
        quality = (
            f"is {after.accuracy:.1%} accurate"
            if result.has_labels
            else f"agrees with the original on {after.accuracy:.1%}"
        )
    if not result.passes:
        return f"{result.output} fits {result.target}, but {quality}, where {result.min_accuracy:.1%} is needed."
    was = f" ({result.before.accuracy:.1%} before)" if result.has_labels and result.before.accuracy is not None else ""
    return f"{result.output} is within the limits on {result.target}, and {quality}{was}."


def remedy(result: CompressResult) -> str:
    if result.output is None:
        return "Raise the limit, allow more --methods, or start from a model with fewer layers."
    return (
        "Try a longer --time, more data or a larger budget."
        if result.fits
        else "Repeat it with a slightly lower limit."
    )


def columns(result: CompressResult) -> tuple[str, ...]:
    return "", "before", "after" if result.output else "least", "", "limit", ""


def figures(result: CompressResult) -> Iterator[Sequence[Cell]]:
    before, after, found = result.before, result.after, result.assessment
    if before.accuracy is not None and after.accuracy is not None and after.interval:
        limit, change = (
            f"{result.min_accuracy:.1%}" if result.min_accuracy else "",
            (after.accuracy - before.accuracy) * 100,
        )
        interval = dim("95% interval {:.1%} to {:.1%}".format(*after.interval))
        title = "Accuracy" if result.has_labels else "Agreement"
        yield title, f"{before.accuracy:.1%}", f"{after.accuracy:.1%}", dim(f"{change:+.1f} pt"), limit, interval
    elif after.error is not None:
        yield "RMS error", f"{before.error:.4g}", f"{after.error:.4g}", "", "", ""
    for name, (title, text, _) in FIGURES.items():
        old, new, most = (getattr(cost, name) for cost in (before.cost, after.cost, result.limits))
        basis = (check.time_basis(found) if found else "estimated") if name == "latency_ms" else ""
        if new is not None:
            yield (
                title,
                text(old) if old else "",
                text(new),
                dim(f"{new / old - 1:+.1%}" if old else ""),
                text(most) if most else "",
                dim(basis),
            )
    if after.input_shape != before.input_shape:
        yield "Input", _shape(before), _shape(after), "", "", dim("the firmware must feed it this size")


def account(result: CompressResult) -> Iterator[tuple[str, str]]:
    if result.output is None:
        yield "Work", "nothing was trained or written."
        return
    layers = result.layers
    narrowed = [each for each in layers if 0 < each.kept < each.channels]
    cuts = [f"kept {sum(each.kept for each in layers):,} of {sum(each.channels for each in layers):,} channels"] * bool(
        narrowed
    )
    counts = {
        "dropped {}": sum(not each.kept for each in layers),
        "factored {}": sum(each.rank is not None for each in layers),
        "gave {} int4 weights": sum(each.is_int4 for each in layers),
    }
    if cuts := cuts + [words.format(plural(count, "layer")) for words, count in counts.items() if count]:
        yield "Cuts", f"{'; '.join(cuts)}."
    if any(trial.stage != "quantized" for trial in result.trials) or result.is_quantization_aware:
        how = "labels and distillation" if result.has_labels else "distillation alone"
        how += f", augmented by {' and '.join(result.augmentation)}" * bool(result.augmentation)
        how += ", and last with its int8 rounding" * result.is_quantization_aware
        yield (
            "Train",
            f"on {plural(result.training_samples, 'sample')}, with {how}. The run took {result.seconds:.0f} s.",
        )
    yield (
        "Test",
        f"the file, on {plural(result.test_samples, 'sample')} that neither search nor training saw.",
    )
    if result.preprocessing:
        yield "Input", f"int8, from pictures with {result.preprocessing.flags}, as the file records."


def _shortfalls(result: CompressResult) -> Iterator[str]:
    for name, share in result.after.cost.shares_of(result.limits).items():
        if share > 1:
            _, text, suffix = FIGURES[name]
            needed, limit = (text(getattr(cost, name)) for cost in (result.after.cost, result.limits))
            yield f"{needed}{suffix} (the limit is {limit})"


def _shape(form: Form) -> str:
    return format_shape(form.input_shape[1:])
