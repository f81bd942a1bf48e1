"""The text of `export`."""

from dataclasses import replace

from edgewise.devices import Assessment
from edgewise.jobs.firmware import ExportResult
from edgewise.report import check, standalone
from edgewise.report.convert import show_ports, show_warnings
from edgewise.report.terminal import Page, plain, size
from edgewise.units import plural


def show(page: Page, result: ExportResult) -> None:
    if result.standalone:
        _show_standalone(page, result, result.standalone)
        return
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
        **_common_files(result),
        "self_test.cc": f"{result.name}_self_test(arena, size), which returns 0 if the board's outputs are right",
    }
    page.line()
    library = f"the library {result.name}_model, with the macros that TFLite Micro needs"
    page.table("<<", [(file, contents.get(file.removeprefix(f"{result.name}_"), library)) for file in result.files])
    show_ports(page, result.inputs, result.outputs, result.state)
    show_warnings(page, result.warnings)


def _common_files(result: ExportResult) -> dict[str, str]:
    return {
        "detect.h": "a detection: its box, score and class",
        "detect.c": f"{result.name}_detect(...): the {result.detector} decoding and non-maximum suppression",
        "features.h": result.front_end.summary if result.front_end else "",
        "features.c": f"{result.name}_features(samples, input), and {result.name}_stream_push(...) for live input",
        "preprocess.c": f"{result.name}_preprocess(pixels, input), for {result.preprocessing}",
    }


def _show_standalone(page: Page, result: ExportResult, found: Assessment) -> None:
    name, wrote = result.name, f"{plural(len(result.files), 'file')} to {result.folder}"
    if result.fits:
        page.line(
            plain(f"Wrote {wrote}: standalone firmware for {result.target}, in {size(found.ram_bytes)} of RAM.", "bold")
        )
    else:
        page.verdict(False, f"{check.verdict('it', found)} Wrote {wrote} anyway.")
    standalone.show(page, found)
    contents = {
        f"{name}.h": f"the interface, and {name.upper()}_ARENA_BYTES",
        f"{name}.c": "the schedule",
        "internal.h": "what the other files share",
        "weights.c": "the weights, in the kernels' order",
        "kernels.c": "kernels in C",
        "assembly.S": f"kernels for {found.compiled and found.compiled.kernels}",
        "self_test.c": f"{name}_self_test(arena), which returns 0 if the board's outputs are right",
        "CMakeLists.txt": f"the library {name}_model, or an ESP-IDF component",
        "zephyr/module.yml": "makes the folder a Zephyr module",
        "arduino": "an Arduino library, with the self-test as its example",
        **_common_files(result),
    }
    files = dict.fromkeys(file if file in contents else file.split("/")[0] for file in result.files)
    page.line()
    page.table(
        "<<",
        [
            (file, contents.get(file) or contents.get(file.removeprefix(f"{name}_"), f"the library {name}_model"))
            for file in files
        ],
    )
    show_ports(page, result.inputs, result.outputs, result.state)
    if proof := result.proof:
        matched = (
            "equaled the reference kernels' bit for bit"
            if proof.is_exact
            else "matched the reference kernels', floats to 0.1% of their range"
        )
        page.heading(
            "Proof", f": {plural(proof.tensors, 'tensor')} {matched}, in {proof.runs} simulated runs of this schedule."
        )
    standalone.show_layers(page, found)
    check.show_advice(page, replace(found, warnings=result.warnings))


def _within(used: int, limit: int | None) -> str:
    return size(used) + (f" (of {size(limit)})" if limit else "")
