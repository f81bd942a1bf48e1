"""Export a model as standalone firmware."""

from dataclasses import dataclass, replace
from pathlib import Path

from edgewise.aot import emulation, folder as files
from edgewise.aot.proof import prove
from edgewise.assessment.advice import Request
from edgewise.assessment.standalone import Compiler, advised
from edgewise.conversion.converter import port
from edgewise.conversion.writer import labels_in
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.samples import made_up
from edgewise.devices import Assessment
from edgewise.devices.findings import Measurement
from edgewise.errors import InputError, located
from edgewise.files import write_folder
from edgewise.formats import firmware
from edgewise.formats.usage import usage_of
from edgewise.graph import Model
from edgewise.jobs.firmware import (
    ExportResult,
    Proved,
    check_destination,
    cmake_file_for,
    decoder_of,
    first_sample,
    is_ours,
    on_front_end,
    pixel_tables,
)
from edgewise.verify.metrics import stored

_C_HEADERS = "assert ctype errno float limits math signal stdbool stddef stdint stdio stdlib string time"
_RUNS_WITH_STATE = 4
"""After the self-test's two."""


@dataclass(frozen=True)
class Options:
    portable: bool
    smallest: bool
    feed_rows: bool
    arduino: bool
    verify: bool


def export_standalone(
    model: Model, request: Request, folder: Path, name: str, data: Data | None, pixels: PixelFormat, options: Options
) -> ExportResult:
    target = request.resolve()
    if name in _C_HEADERS.split():
        raise InputError(f"{name}.h would hide the C library's header; choose another --name")
    if options.feed_rows and request.features:
        raise InputError(f"{model.label}: its front end fills the whole input; leave out --feed-rows")
    if options.verify:
        emulation.require_tools()
    (cmake_file, remarks), names = cmake_file_for(folder, name), files.file_names(name)
    library = [files.arduino_folder(name)] * options.arduino
    check_destination(folder, [*names, cmake_file], model.parameter_bytes * (1 + options.arduino), model.path)
    if any((folder / each).exists() and not is_ours(folder / each / "library.properties") for each in library):
        raise InputError(
            f"{folder / library[0]}: edgewise did not write this folder; move it, or choose another --name"
        )
    with located(model.label):
        compiler = Compiler(model, portable=options.portable, feed_rows=options.feed_rows)
        program = compiler.program(target, smallest=options.smallest)
        tables, about_pixels = pixel_tables(model, pixels)
    (sample, heard), others = first_sample(model, data, pixels), made_up(model.graph.inputs, 1 + _RUNS_WITH_STATE)
    samples = [sample] * (1 + program.has_state)
    for i in range(1, 1 + (_RUNS_WITH_STATE if program.has_state else 1)):
        samples.append([stored(array, value.type) for value, array in zip(model.graph.inputs, others[i], strict=True)])
    with located(model.label):
        results, tensors = prove(program, model.graph, samples)
        test = firmware.SelfTest(sample, results[0], results[program.has_state], heard)
        package = files.Package(
            name, target.name, program, test, labels_in(model) or (), tables, decoder_of(model), request.features
        )
        found = compiler.described(program, target)
        found = _measured(found, emulation.emulate(package, samples, results)) if options.verify else found
        written = package.files(
            cmake_file, zephyr=cmake_file == firmware.CMAKE_LISTS and _is_free(folder, name), arduino=options.arduino
        )
    write_folder(
        folder,
        written,
        stale=[each for each in (*names, *firmware.file_names(name)) if each not in written and is_ours(folder / each)],
    )
    assert found.compiled
    whole = request.completed(found)
    return ExportResult(
        fits=whole.fits,
        folder=folder,
        files=tuple(written),
        name=name,
        target=target.name,
        arena_bytes=found.arena_bytes,
        arena_basis=found.arena.basis,
        ram_limit=found.ram_limit,
        model_bytes=program.weight_bytes,
        flash_limit=found.flash_limit,
        operators=tuple(sorted({node.kind for graph in model.graphs for node in graph.nodes})),
        inputs=tuple(map(port, model.graph.inputs)),
        outputs=tuple(map(port, model.graph.outputs)),
        warnings=(*found.warnings, *about_pixels, *on_front_end(request.features), *remarks),
        preprocessing=tables.flags if tables else None,
        state=usage_of(model).state,
        detector=package.decoder.head.family if package.decoder else None,
        stack_bytes=found.stack_bytes,
        flash_bytes=found.flash_bytes,
        instructions=found.compiled.instructions,
        front_end=request.front_end,
        standalone=whole if whole.fits else advised(whole, model, request, feed_rows=options.feed_rows),
        proof=Proved(len(samples), tensors, is_exact=not package.rounds),
    )


def _is_free(folder: Path, name: str) -> bool:
    """A subfolder is replaced whole, so it must hold nothing but this model's module."""
    module = folder / files.ZEPHYR_MODULE
    return not module.parent.exists() or (is_ours(module, name) and [*module.parent.iterdir()] == [module])


def _measured(found: Assessment, run: emulation.Measured) -> Assessment:
    assert found.compiled
    counted = tuple(
        replace(layer, measured=count) for layer, count in zip(found.compiled.layers, run.by_layer, strict=True)
    )
    compiled = replace(
        found.compiled, layers=counted, measured=Measurement(run.instructions, run.stack_bytes, run.flash_bytes)
    )
    return replace(found, compiled=compiled, verified_by=f"Arm's GCC and QEMU's {run.core}")
