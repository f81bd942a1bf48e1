"""Export a model as C files: for TFLite Micro, or as standalone firmware."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from edgewise import devices, formats, ops
from edgewise.aot.folder import file_names
from edgewise.assessment.advice import Request, Size, TargetLike, require_standalone
from edgewise.assessment.standalone import copied_state
from edgewise.conversion.converter import port
from edgewise.conversion.writer import labels_in
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import PixelFormat, Pixels
from edgewise.devices import Assessment, Target, micro
from edgewise.devices.target import MicroRuntime, VelaRuntime
from edgewise.errors import InputError, UnsupportedError, located
from edgewise.files import PathLike, write_folder
from edgewise.formats import as_written, firmware
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, with_state
from edgewise.formats.usage import RESET_WARNING, usage_of
from edgewise.graph import Model, Node
from edgewise.jobs.firmware import (
    ExportResult as ExportResult,
    check_destination,
    cmake_file_for,
    decoder_of,
    first_sample,
    is_ours,
    on_front_end,
    pixel_tables,
)
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model
from edgewise.jobs.standalone import Options, export_standalone
from edgewise.system import command_line
from edgewise.units import align

_NPU_CALL = "ethos-u"
_NPU_CALL_BYTES = 256
"""Allowed for each call of the NPU, whose kernel keeps a table of its tensors' addresses in the arena."""
_SCRATCH, _FAST_SCRATCH = 2, 3
"""Among the inputs of such a call (TFLite Micro, kernels/ethos_u/ethosu.cc)."""


def export(
    model: ModelLike,
    target: TargetLike,
    output: PathLike,
    *,
    name: str | None = None,
    compiled: ModelLike | None = None,
    ram: Size = None,
    flash: Size = None,
    data: Data | None = None,
    state: State = None,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    standalone: bool = False,
    portable: bool = False,
    smallest: bool = False,
    feed_rows: bool = False,
    arduino: bool = False,
    verify: bool = False,
) -> ExportResult:
    """Write a model as C files: for TFLite Micro, or compiled to standalone firmware.

    The folder gets the model, a C interface, a self-test and a CMake file, and C for any preprocessing or detector's
    head. Its other files stay.

    Args:
        model: A path, or anything else that `load` takes.
        target: A name from `targets`, or the path of a TOML file.
        output: The folder to write into.
        name: The prefix of the files and identifiers. By default, the model's name.
        compiled: For an Ethos-U: Vela's output for the model.
        ram: The RAM that the application can spare, in place of the target's own: bytes, or as "96KiB".
        flash: The same for flash.
        data: Its first sample is the self-test's input. By default that is random.
        state: Maps each input that is the last run's output to that output. The data is then in order of time.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        standalone: Compile the model to the fastest schedule that fits. It then needs no runtime, and takes the rest of
            these.
        portable: Strict C99, in place of kernels for the target's core.
        smallest: Minimize RAM instead of latency.
        feed_rows: A callback gives the picture a row at a time.
        arduino: Also write a library for that IDE.
        verify: Build the files with Arm's GCC, and run them under QEMU.

    Returns:
        `fits`, the `folder`, and what the firmware needs.
    """
    folder, original = Path(output), listening(with_state(as_written(as_model(model))[0], state), features, data)
    data = as_data(data, original, samples=1)
    with located(original.label):
        request = Request(target, ram, flash, features=firmware.feature_code(original))
    device = request.resolve()
    stem = firmware.identifier(name or (original.path.name.split(".")[0] if original.path else original.graph.name))
    options = Options(portable, smallest, feed_rows, arduino, verify)
    if standalone and compiled is not None:
        raise InputError("--compiled is for an Ethos-U under TFLite Micro, and --standalone has no runtime; drop one")
    if standalone:
        given = pixel_format(original, pixels, mean, std, bgr, features)
        return export_standalone(original, request, folder, stem, data, given, options)
    require_standalone(**vars(options))
    if original.format != "tflite":
        raise InputError(
            f"{original.label}: this is {formats.TITLES[original.format]}, and TFLite Micro takes TFLite; "
            "give it to `edgewise fit` first"
        )
    given = pixel_format(original, pixels, mean, std, bgr, features)
    shipped, source = as_written(original if compiled is None else as_model(compiled))
    cmake_file, remarks = cmake_file_for(folder, stem)
    names = [*firmware.file_names(stem), cmake_file]
    check_destination(folder, names, len(source.content), original.path, shipped.path)
    with located(shipped.label):
        calls = _npu_calls(original, shipped, device)
        processor = _microcontroller(device)
        assert isinstance(processor.runtime, MicroRuntime)
        (found,) = devices.assess(shipped, source, processor)
        _require_runnable(found, calls)
    arena, basis = align(found.arena_bytes + calls * _NPU_CALL_BYTES, 16), "estimated" if calls else found.arena.basis
    with located(original.label):
        (tables, about_pixels), links = pixel_tables(original, given), copied_state(original)
    usage, decoder = usage_of(original), decoder_of(original)
    held, tabled = sum(original.graph.inputs[i].type.nbytes for i in links), decoder.sizes.nbytes if decoder else 0
    test, about_test = _self_test(original, data, given)
    package = firmware.Firmware(
        name=stem,
        model=shipped,
        content=source.content,
        target=device.name,
        arena_bytes=arena,
        arena_basis=basis,
        labels=labels_in(original) or (),
        self_test=test,
        kernels=processor.runtime.kernels,
        registrations=_registrations(shipped, processor.runtime),
        fast_bytes=_fast_bytes(shipped, device),
        pixels=tables,
        links=links,
        resets=usage.resets,
        decoder=decoder,
        features=request.features,
    )
    with located(shipped.label):
        files = firmware.sources(package, cmake_file)
    write_folder(
        folder,
        files,
        stale=[each for each in (*names, *file_names(stem)) if each not in files and is_ours(folder / each)],
    )
    if package.fast_bytes:
        remarks += (f"give {stem}_fast_memory to ethosu_init() as its fast memory, or the outputs will be wrong",)
    return ExportResult(
        fits=found.flash_bytes + tabled <= (found.flash_limit or math.inf)
        and arena + held <= (found.ram_limit or math.inf),
        folder=folder,
        files=tuple(files),
        name=stem,
        target=device.name,
        arena_bytes=arena,
        arena_basis=basis,
        ram_limit=found.ram_limit,
        model_bytes=len(source.content),
        flash_limit=found.flash_limit,
        operators=tuple(package.operators),
        inputs=tuple(map(port, shipped.graph.inputs)),
        outputs=tuple(map(port, shipped.graph.outputs)),
        warnings=(
            *(() if calls else [each for each in found.warnings if each != RESET_WARNING]),
            *about_pixels,
            *about_test,
            *on_front_end(request.features),
            *remarks,
        ),
        fast_bytes=package.fast_bytes,
        preprocessing=tables.flags if tables else None,
        state=usage.state,
        state_bytes=held,
        detector=decoder.head.family if decoder else None,
        front_end=request.front_end,
    )


def _npu_calls(original: Model, shipped: Model, device: Target) -> int:
    calls = len(_of_kind(shipped, _NPU_CALL))
    if isinstance(device.runtime, VelaRuntime):
        if not calls:
            command = command_line(["vela", str(original.path or "MODEL"), *device.runtime.flags])
            raise InputError(
                f"Vela has not compiled it for the NPU; run `{command}`, and name its output with --compiled"
            )
    elif not isinstance(device.runtime, MicroRuntime):
        raise InputError(
            f"{device.name} runs it with {device.runtime}, and these files are for TFLite Micro; "
            "use that toolchain's own output, or name a microcontroller"
        )
    elif calls or shipped is not original:
        raise InputError(f"{device.name} has no Ethos-U; export the model that Vela was given, without --compiled")
    old, new = ([v.type.reshaped(v.shape) for v in (*m.graph.inputs, *m.graph.outputs)] for m in (original, shipped))
    if old != new:
        raise InputError(f"its inputs or outputs are not those of {original.label}; compile that file again")
    return calls


def _microcontroller(device: Target) -> Target:
    """Beside an Ethos-U, TFLite Micro runs on a Cortex-M55 or the like."""
    if isinstance(device.runtime, MicroRuntime):
        return device
    runtime = MicroRuntime(kernels="cmsis-nn", simd="helium", basis="inferred", source=device.runtime.source)
    return msgspec.structs.replace(device, runtime=runtime, accelerator=None)


def _require_runnable(found: Assessment, npu_calls: int) -> None:
    for obstacle in found.obstacles:
        if not (npu_calls and obstacle.operators and obstacle.operators[0].name == _NPU_CALL):
            raise UnsupportedError(
                f"it would not run, because {obstacle.reason}; `edgewise check` with this target says what to do"
            )


def _of_kind(model: Model, kind: str) -> list[Node]:
    return [node for graph in model.graphs for node in graph.nodes if node.kind == kind]


def _registrations(model: Model, runtime: MicroRuntime) -> dict[str, str]:
    kinds = {node.kind for graph in model.graphs for node in graph.nodes}
    return {kind: found for kind in kinds if (found := micro.registration(kind, _of_kind(model, kind), runtime))}


def _fast_bytes(model: Model, device: Target) -> int:
    """Vela puts both scratch tensors at offset 0. With shared SRAM they are the same memory, and of the same size."""
    is_dedicated = isinstance(device.runtime, VelaRuntime) and "Dedicated_Sram" in " ".join(device.runtime.flags)
    calls = (node.operands for node in _of_kind(model, _NPU_CALL) if len(node.operands) > _FAST_SCRATCH)
    sizes = ((each[_SCRATCH].type.nbytes, each[_FAST_SCRATCH].type.nbytes) for each in calls)
    return align(max((fast for scratch, fast in sizes if is_dedicated or fast != scratch), default=0), 16)


def _self_test(model: Model, data: Data | None, given: PixelFormat) -> tuple[firmware.SelfTest | None, tuple[str, ...]]:
    graph = model.graph
    if any(node.kind == _NPU_CALL for node in graph.nodes):
        return None, ("there is no self-test; for one, export the file that Vela was given, with --compiled",)
    if any(isinstance(node.op, ops.CircularBuffer) for node in graph.nodes):
        return None, ("there is no self-test, since this model gives no output until it has had several inputs",)
    (inputs, samples), interpreter = first_sample(model, data, given), ops.Interpreter()
    try:
        first = interpreter.run(graph, inputs)
        second = first if usage_of(model).resets else interpreter.run(graph, inputs)
    except UnsupportedError as error:
        return None, (f"there is no self-test, since edgewise cannot run {error}",)
    return firmware.SelfTest(inputs, first, second, samples), ()
