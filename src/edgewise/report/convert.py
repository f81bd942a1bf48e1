"""The text of `convert`, and the parts of it that other commands share."""

from collections.abc import Iterator, Mapping, Sequence

from edgewise.conversion.converter import Conversion, Port
from edgewise.formats import TITLES
from edgewise.report.terminal import Cell, Page, dim, plain, shorten, size
from edgewise.units import format_shape, plural
from edgewise.verify.metrics import Agreement

_LAST_PLACES = 1e-4
_MAX_ROWS = 12


def show(page: Page, result: Conversion) -> None:
    page.line(plain(f"Wrote {result.output}: {summary(result)}.", "bold"))
    page.line(fidelity(result))
    show_ports(page, result.inputs, result.outputs, result.state)
    show_warnings(page, result.warnings)


def summary(result: Conversion) -> str:
    return f"{TITLES[result.format]}, {plural(result.operators, 'operator')}, {size(result.bytes)}"


def fidelity(result: Conversion) -> str:
    if not result.agreement:
        is_copy = result.format == result.source_format and not result.warnings
        return f"It was {TITLES[result.format]} already, so it is unchanged." if is_copy else "It was not verified."
    error, inputs = max(each.error for each in result.agreement), plural(result.samples, "random input")
    if error < _LAST_PLACES:
        return f"On {inputs}, its outputs equal the source's{f' to within {error:.0e}' if error else ' exactly'}."
    return f"On {inputs}, the output error is {share(error)}, because the formats round differently."


def share(error: float) -> str:
    """To two digits."""
    percent = float(f"{error * 100:.2g}")
    return (
        "0" if not error else f"{percent:,.0f}%" if percent >= 10 else f"{percent:g}%" if percent >= 0.01 else "<0.01%"
    )


def show_ports(
    page: Page, inputs: Sequence[Port], outputs: Sequence[Port], state: Mapping[str, str] | None = None
) -> None:
    rows: list[list[Cell]] = [
        [
            dim(side),
            shorten(each.name),
            f"{each.dtype} {format_shape(each.shape)}",
            "; ".join(_notes(each, state or {} if side == "input" else {})),
        ]
        for side, ports in (("input", inputs), ("output", outputs))
        for each in ports
    ]
    page.line()
    page.table("<<<<", rows)


def _notes(port: Port, state: Mapping[str, str]) -> Iterator[str]:
    if port.name in state:
        yield f"the last run's '{shorten(state[port.name])}'"
    if port.piece_of is not None:
        yield f"a piece of '{shorten(port.piece_of)}'"
    if port.scale is not None:
        shifted = f"(stored {'-' if zero > 0 else '+'} {abs(zero)})" if (zero := port.zero_point) else "stored"
        yield f"real = {port.scale:.7g} * {shifted}"
    if port.axes:
        yield f"transposed from the source by {', '.join(map(str, port.axes))}"


def show_agreement(page: Page, found: Sequence[Agreement]) -> None:
    has_scores = any(each.top1 is not None for each in found)
    header = ["output", "error", "largest difference", "same top class" * has_scores]
    rows = [
        [shorten(each.name), share(each.error), f"{each.largest:.3g}", "" if each.top1 is None else f"{each.top1:.0%}"]
        for each in (found if len(found) <= _MAX_ROWS else sorted(found, key=lambda each: -each.error)[:_MAX_ROWS])
    ]
    page.line()
    page.table("<>>>", rows, header)


def show_warnings(page: Page, warnings: Sequence[str]) -> None:
    if warnings:
        page.line()
    for each in warnings:
        page.line(plain("Warning: ", "bold yellow"), f"{each}.")
