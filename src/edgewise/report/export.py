"""The text of `export`."""

from edgewise.jobs.export import ExportResult
from edgewise.report.convert import show_ports, show_warnings
from edgewise.report.terminal import Page, plain, size
from edgewise.units import plural


def show(page: Page, result: ExportResult) -> None:
    wrote = f"{plural(len(result.files), 'file')} to {result.folder}"
    if result.fits:
        page.line(plain(f"Wrote {wrote}, for {result.target}.", "bold"))
    else:
        page.verdict(False, f"it does not fit {result.target}; try `edgewise fit`. Wrote {wrote} anyway.")
    arena = f"{_within(result.arena_bytes, result.ram_limit)}, {result.arena_basis}"
    contents = {
        "model.h": f"shapes, scales, and an arena of {arena}",
        "model.c": f"the model, {_within(result.model_bytes, result.flash_limit)}",
        "resolver.h": plural(len(result.operators), "operator"),
        "run.h": f"the C interface: {result.name}_init(arena, size) and {result.name}_invoke()",
        "run.cc": "the interpreter"
        + (f", and {size(result.fast_bytes)} of fast memory" if result.fast_bytes else "")
        + (f", and {size(result.state_bytes)} of state" if result.state_bytes else ""),
        "detect.h": "a detection: its box, score and class",
        "detect.c": f"{result.name}_detect(...): the {result.detector} decoding and non-maximum suppression",
        "preprocess.c": f"{result.name}_preprocess(pixels, input), for {result.preprocessing}",
        "self_test.cc": f"{result.name}_self_test(arena, size), which returns 0 if the board's outputs are right",
    }
    page.line()
    library = f"the library {result.name}_model, with the macros that TFLite Micro needs"
    page.table("<<", [(file, contents.get(file.removeprefix(f"{result.name}_"), library)) for file in result.files])
    show_ports(page, result.inputs, result.outputs, result.state)
    show_warnings(page, result.warnings)


def _within(used: int, limit: int | None) -> str:
    return size(used) + (f" (of {size(limit)})" if limit else "")
