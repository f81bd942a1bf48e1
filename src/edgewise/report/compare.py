"""The text and the page of `compare`."""

from collections.abc import Sequence

from edgewise.accuracy.causes import LayerError
from edgewise.jobs.compare import CompareResult
from edgewise.report.convert import share, show_agreement, show_warnings
from edgewise.report.terminal import Cell, Page, dim, plain, shorten
from edgewise.units import plural

_LISTED, _EXPLAINED = 8, 3


def show(page: Page, result: CompareResult, every_operator: bool = False) -> None:
    page.verdict(result.agrees, verdict(result))
    if result.outputs:
        show_agreement(page, result.outputs)
    adding = [each for each in result.layers if each.cause != "none"]
    if listed := result.layers if every_operator else adding[:_LISTED]:
        page.heading(_title(result), f", on {plural(result.layer_samples, 'sample')}" * (not result.is_dump))
        page.table("><<>><", map(_row, listed), ["#", "operator", "result", "adds", "total", "cause"])
        if len(adding) > len(listed):
            page.line(dim(f"  and {len(adding) - len(listed)} more; --operators lists them all"))
    for layer in explained(result):
        page.heading(f"{_name(layer)[0].upper()}{_name(layer)[1:]}", f": {layer.explanation}.")
        if layer.remedy:
            page.line(plain("Remedy", "bold"), f": {layer.remedy}.")
    show_warnings(page, result.warnings)


def as_html(result: CompareResult) -> bytes:
    from edgewise.report.html.page import render

    in_order = sorted(result.layers, key=lambda each: -1 if each.index is None else each.index)
    return render(
        "compare.html",
        result=result,
        verdict=verdict(result),
        in_order=in_order,
        explained=explained(result),
        title=_title(result),
        share=share,
        called=_name,
    )


def verdict(result: CompareResult) -> str:
    if result.is_dump:
        if (first := result.first_difference) is None:
            return f"all {plural(len(result.layers), 'tensor')} in {result.other} are what {result.reference} computes."
        within = f", though by no more than {share(result.tolerance)}" * result.agrees
        if first.cause == "unknown inputs":
            return (
                f"the board differs in '{shorten(first.tensor)}'{within}, but the dump does not show where that starts."
            )
        return f"the board first differs at {_name(first)}, in '{shorten(first.tensor)}'{within}."
    samples = plural(result.samples, "sample")
    if not result.error:
        return f"{result.other} gives exactly the outputs of {result.reference}, on {samples}."

    return (
        f"{result.other} differs from {result.reference} by {share(result.error)} on {samples}, "
        f"and the limit is {share(result.tolerance)}."
    )


def explained(result: CompareResult) -> Sequence[LayerError]:
    """The worst layer, and any other that is nearly as bad for another reason."""
    adding = [each for each in result.layers if each.cause != "none"]
    by_cause = {each.cause: each for each in reversed(adding) if each.added > adding[0].added / 3}
    others = [each for each in adding[1:] if by_cause.get(each.cause) is each and each.cause != "rounding"]
    return [*adding[:1], *others][:_EXPLAINED]


def _title(result: CompareResult) -> str:
    return "The board's tensors, in the order of the run" if result.is_dump else "Layers, by the error that each adds"


def _name(layer: LayerError) -> str:
    return f"input '{shorten(layer.tensor)}'" if layer.index is None else f"operator {layer.index} ({layer.kind})"


def _row(layer: LayerError) -> list[Cell]:
    index, total = "" if layer.index is None else str(layer.index), "" if layer.total is None else share(layer.total)
    return [index, layer.kind, shorten(layer.tensor, 36), share(layer.added), total, layer.cause]
