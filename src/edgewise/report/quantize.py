"""The text of `quantize`, and of the conversion and quantizing that another job did first."""

import itertools
from collections.abc import Iterator

from edgewise.formats import TITLES
from edgewise.graph import DType
from edgewise.quantization.model import Prepared, QuantizeResult, WideLayer
from edgewise.quantization.quality import Quality
from edgewise.report.convert import fidelity, share, show_agreement, show_ports, show_warnings, summary
from edgewise.report.terminal import Page, plain, shorten, size
from edgewise.units import plural

_MAX_NAMED = 8


def show(page: Page, result: QuantizeResult) -> None:
    was = f" (from {size(result.source_bytes)})" if result.source_bytes else ""
    wrote = f"{result.output}: {_format(result)}{',' * (' ' in _format(result))} {summary(result)}{was}."
    page.verdict(result.passes, verdict(result.quality))
    page.line(f"Wrote {wrote}" if result.passes else f"Wrote it all the same, to {wrote}")
    show_fault(page, result.quality)
    page.line()
    _show_details(page, result)
    page.heading("Next:", " to see which layers add the error,")
    page.command(result.compare_command)


def verdict(quality: Quality) -> str:
    if quality.is_blank:
        return "the samples hold one value throughout, so the error cannot be judged; give real inputs."
    limit = f"{quality.max_error * 100:.4g}%"
    error = f"{quality.error * 100:.4g}%" if share(quality.error) == limit else share(quality.error)
    if quality.passes:
        return f"the output error is {error}, and the limit is {limit}."
    worst = quality.worst
    where = f"{f'part {worst.part} of ' if worst.part else ''}output '{shorten(worst.output)}'"
    return f"the error in {where} is {error}, and the limit is {limit}."


def on_fault(quality: Quality) -> Iterator[tuple[str, str]]:
    """Labeled sentences."""
    if fault := quality.fault:
        name = f"input '{shorten(fault.tensor)}'" if fault.index is None else f"operator {fault.index} ({fault.kind})"
        yield "Cause", f"{name}: {fault.explanation}."
    if remedy := quality.remedy:
        done = "; ".join(step.summary for step in remedy.steps) or "left the inputs and outputs wider"
        keywords = 'remedies="all"' + (f', io="{remedy.io}"' if remedy.io else "")
        tried = "the command below" if remedy.command else f"the call with {keywords}"
        yield "Remedy", f"{tried} was tried, and brings the error to {share(remedy.error)}. It {done}."
    elif not (quality.passes or quality.is_blank):
        yield "Remedy", "none that was tried is enough; check the data's scale, or keep the model in float."


def show_fault(page: Page, quality: Quality) -> None:
    if said := list(on_fault(quality)):
        page.line()
        page.paragraphs(said)
        if quality.remedy and quality.remedy.command:
            page.command(quality.remedy.command)


def show_prepared(page: Page, ready: Prepared) -> None:
    if result := ready.quantization:
        converted = f"Converted from {TITLES[result.source_format]}, and q" if result.source_format != "tflite" else "Q"
        page.heading(f"{converted}uantized to {_format(result)}.")
        _show_details(page, result)
    elif conversion := ready.conversion:
        page.heading(f"Converted from {TITLES[conversion.source_format]}.", f" {fidelity(conversion)}")
        show_ports(page, conversion.inputs, conversion.outputs, conversion.state)
        show_warnings(page, conversion.warnings)
    if ends := ready.interface:
        page.heading("Changed the inputs and outputs.", " They hold the same real values as before.")
        show_ports(page, ends.inputs, ends.outputs)
    show_warnings(page, ready.warnings)


def _format(result: QuantizeResult) -> str:
    if result.activations.is_float:
        return f"{result.weights} weights with float activations"
    own = "int8" if result.activations is DType.INT8 else "int16x8"
    return own if result.weights is DType.INT8 else f"{own} with {result.weights} weights"


def _show_details(page: Page, result: QuantizeResult) -> None:
    error = max((each.error for each in result.agreement), default=0)
    noun = "frame" if result.state else "picture" if result.pixels else "sample"
    taken = plural(result.calibration_samples, noun)
    scaled = " (pixels from {:.3g} to {:.3g})".format(*result.pixels) if result.pixels else ""
    which = plural(result.quality.samples, "other") if result.quality.samples else "it"
    if not result.calibration_samples:
        page.line(f"On {plural(result.samples, noun)}{scaled}, the output error is {share(error)}.")
    elif result.state:
        later = f"On the last {result.samples:,}, with the state fed back from the start"
        page.line(f"Calibrated on {taken}{scaled}. {later}, the output error is {share(error)}.")
    else:
        page.line(f"Calibrated on {taken}{scaled}. On {which}, the output error is {share(error)}.")
    if result.preprocessing:
        page.line(f"The file records the preprocessing {result.preprocessing.flags}.")
    if result.steps or result.approximations:
        page.line()
        page.paragraphs(("Change", f"{each}.") for each in result.approximations)
        page.paragraphs(
            ("Remedy", f"{s.summary}. Error {share(s.error_before)} -> {share(s.error)}.") for s in result.steps
        )
    show_agreement(page, result.agreement)
    show_ports(page, result.inputs, result.outputs, result.state)
    if result.wide_layers:
        page.line()
    for (dtype, is_chosen, is_remedy), group in itertools.groupby(sorted(result.wide_layers, key=_reason), _reason):
        layers = list(group)
        named = ", ".join(f"{each.index} ({each.kind})" for each in layers[:_MAX_NAMED])
        more = f" and {len(layers) - _MAX_NAMED} more" if len(layers) > _MAX_NAMED else ""
        why = "as asked" if is_chosen else f"because there is no {result.activations} kernel"
        why = "to meet the limit" if is_remedy else why
        page.line(plain(f"In {dtype}", "bold"), f", {why}: operator{'s' * (len(layers) > 1)} {named}{more}.")
    show_warnings(page, result.warnings)


def _reason(layer: WideLayer) -> tuple[DType, bool, bool]:
    return layer.dtype, layer.is_chosen, layer.is_remedy
