"""Export a model as C files for TFLite Micro firmware."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from edgewise import devices, formats, ops
from edgewise.assessment.advice import Request, Size, TargetLike
from edgewise.conversion.converter import Port, port
from edgewise.conversion.writer import labels_in
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import PixelFormat, Pixels
from edgewise.data.samples import made_up
from edgewise.data.streams import open_frames
from edgewise.detection.recognition import recognize
from edgewise.devices import Assessment, Target, micro
from edgewise.devices.target import MicroRuntime, VelaRuntime
from edgewise.errors import InputError, UnsupportedError, located
from edgewise.files import PathLike, check_folder, write_folder
from edgewise.formats import as_written, firmware
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, links_of, with_state
from edgewise.formats.usage import RESET_WARNING, usage_of
from edgewise.graph import Model, Node
from edgewise.jobs.load import ModelLike, as_model
from edgewise.units import align
from edgewise.verify.metrics import stored

_NPU_CALL = "ethos-u"
_NPU_CALL_BYTES = 256
"""Allowed for each call of the NPU, whose kernel keeps a table of its tensors' addresses in the arena."""
_SCRATCH, _FAST_SCRATCH = 2, 3
"""Among the inputs of such a call (TFLite Micro, kernels/ethos_u/ethosu.cc)."""
_TEXT_PER_BYTE = 6
"""As in `0x1c, `."""


@dataclass(frozen=True)
class ExportResult:
    fits: bool
    folder: Path
    files: tuple[str, ...]
    name: str
    """What every identifier starts with."""
    target: str
    arena_bytes: int
    arena_basis: str
    ram_limit: int | None
    model_bytes: int
    flash_limit: int | None
    operators: tuple[str, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    warnings: tuple[str, ...]
    fast_bytes: int = 0
    """The SRAM that an Ethos-U needs besides the arena."""
    preprocessing: str | None = None
    """The flags that `NAME_preprocess()` applies, if there is such a function."""
    state: dict[str, str] = field(default_factory=dict)
    """The inputs that `NAME_invoke()` fills from those outputs of the last run."""
    state_bytes: int = 0
    """The RAM that holds them between runs, besides the arena."""
    detector: str | None = None
    """The family of the head that `NAME_detect()` decodes, if there is such a function."""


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
) -> ExportResult:
    """Write the model's array, a C interface, a self-test and a CMake file into the folder. Its other files stay.

    The self-test runs the first sample of `data`, or a random one. For an Ethos-U, `compiled` is Vela's output.
    The pixel flags, or else the preprocessing that the model records, become a C function, as does a detector's head.
    `state` maps each input that is the last run's output to that output; by default, as the model records.
    """
    device, folder = Request(target, ram, flash).resolve(), Path(output)
    original = with_state(as_written(as_model(model))[0], state)
    if original.format != "tflite":
        raise InputError(
            f"{original.label}: this is {formats.TITLES[original.format]}, and TFLite Micro takes TFLite; "
            "give it to `edgewise fit` first"
        )
    given = pixel_format(original, pixels, mean, std, bgr)
    shipped, source = as_written(original if compiled is None else as_model(compiled))
    stem = firmware.identifier(name or (original.path.name.split(".")[0] if original.path else original.graph.name))
    cmake_file, remarks = _cmake_file(folder, stem)
    names = [*firmware.file_names(stem), cmake_file]
    _check_destination(folder, names, len(source.content), original.path, shipped.path)
    with located(shipped.label):
        calls = _npu_calls(original, shipped, device)
        processor = _microcontroller(device)
        assert isinstance(processor.runtime, MicroRuntime)
        (found,) = devices.assess(shipped, source, processor)
        _require_runnable(found, calls)
    arena, basis = align(found.arena_bytes + calls * _NPU_CALL_BYTES, 16), "estimated" if calls else found.arena.basis
    with located(original.label):
        tables, about_pixels = _pixel_tables(original, given)
    usage, links, decoder = usage_of(original), _copied_state(original), _decoder(original)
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
    )
    with located(shipped.label):
        files = firmware.sources(package, cmake_file)
    write_folder(folder, files, stale=[each for each in names if each not in files])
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
            *remarks,
        ),
        fast_bytes=package.fast_bytes,
        preprocessing=tables.flags if tables else None,
        state=usage.state,
        state_bytes=held,
        detector=decoder.head.family if decoder else None,
    )


def _copied_state(model: Model) -> dict[int, int]:
    for i, j in (links := links_of(model)).items():
        if (x := model.graph.inputs[i]).type.quantization != model.graph.outputs[j].type.quantization:
            raise InputError(
                f"{model.label}: the state '{x.name}' has another scale than its output, so it cannot be copied; "
                "give the file to `edgewise fit` with this --state first"
            )
    return links


def _decoder(model: Model) -> firmware.Decoder | None:
    detector = recognize(model)
    return firmware.Decoder(detector.decoded, model.graph.outputs) if detector and detector.decoded else None


def _npu_calls(original: Model, shipped: Model, device: Target) -> int:
    calls = len(_of_kind(shipped, _NPU_CALL))
    if isinstance(device.runtime, VelaRuntime):
        if not calls:
            command = shlex.join(["vela", str(original.path or "MODEL"), *device.runtime.flags])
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


def _pixel_tables(model: Model, given: PixelFormat) -> tuple[firmware.PixelTables | None, tuple[str, ...]]:
    """The default scaling is only a guess, so it is never put into firmware."""
    if not (given.is_given or given.recorded):
        return None, ()
    types = [value.type for value in model.graph.inputs]
    if len(types) == 1 and (tables := firmware.pixel_tables(given.resolve(types[0]), types[0])):
        return tables, tuple(given.contradictions(types[0]))
    return None, ("there is no preprocessing function, since the model's input is not one picture",)


def _self_test(model: Model, data: Data | None, given: PixelFormat) -> tuple[firmware.SelfTest | None, tuple[str, ...]]:
    graph = model.graph
    if any(node.kind == _NPU_CALL for node in graph.nodes):
        return None, ("there is no self-test; for one, export the file that Vela was given, with --compiled",)
    if any(isinstance(node.op, ops.CircularBuffer) for node in graph.nodes):
        return None, ("there is no self-test, since this model gives no output until it has had several inputs",)
    samples = (
        made_up(graph.inputs, 1) if data is None else open_frames(data, graph.inputs, links_of(model), given, 8, {})
    )
    inputs = [stored(array, value.type) for value, array in zip(graph.inputs, samples[0], strict=True)]
    interpreter = ops.Interpreter()
    try:
        first = interpreter.run(graph, inputs)
        second = first if usage_of(model).resets else interpreter.run(graph, inputs)
    except UnsupportedError as error:
        return None, (f"there is no self-test, since edgewise cannot run {error}",)
    return firmware.SelfTest(inputs, first, second), ()


def _cmake_file(folder: Path, stem: str) -> tuple[str, tuple[str, ...]]:
    """The folder may be the user's own project, or hold another model."""
    usual = folder / firmware.CMAKE_LISTS
    if not os.path.lexists(usual) or _starts_with(usual, firmware.notice(stem)):
        return usual.name, ()
    return f"{stem}.cmake", (f"{usual} is not this model's, and was left alone; use include({stem}.cmake)",)


def _check_destination(folder: Path, names: Sequence[str], model_bytes: int, *inputs: Path | None) -> None:
    check_folder(folder, names, *inputs, size=_TEXT_PER_BYTE * model_bytes)
    for path in (folder / name for name in names):
        if path.exists() and not _starts_with(path, firmware.MARK):
            raise InputError(f"{path}: edgewise did not write this file; move it, or choose another --name")


def _starts_with(path: Path, comment: str) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return comment.encode() in file.read(256)
    except OSError:
        return False
