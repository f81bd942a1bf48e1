"""Trying a file in its target's own runtime or compiler, in a child process with a time limit."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgewise import devices, formats, ops
from edgewise.data import random_array
from edgewise.devices import Assessment, Obstacle, Target
from edgewise.devices.ethos.toolchain import MAY_NEED_MORE
from edgewise.devices.placement.evidence import CompiledFile
from edgewise.devices.target import LiteRtRuntime, MicroRuntime, VelaRuntime, XcoreRuntime
from edgewise.errors import EdgewiseError, ModelError
from edgewise.graph import Array, Model
from edgewise.verify.metrics import RelativeError, holds_indices, real, step_of

TIME_LIMIT = 600
"""Seconds."""
_MODEL = "model.tflite"
_MOST_ERROR = 0.01
"""Of TFLite Micro against the references, beyond one step. Only its float sums round in another way."""


class _Unverified(Exception):
    """The trial gave no answer, so the prediction stands."""


class _Refused(Exception):
    """The runtime or compiler failed on the file."""


def verified(found: Assessment, model: Model, target: Target) -> Assessment:
    """`found` is the prediction for the model as it stands. If no trial can be made, it gets a warning."""
    try:
        if (trial := _TRIALS.get(type(target.runtime))) is None:
            raise _Unverified(f"edgewise cannot run {target.runtime} here")
        if model.format != "tflite":
            raise _Unverified("it needs a TFLite file; use it with `fit`, or on the file that `fit` writes")
        with tempfile.TemporaryDirectory() as name:
            Path(name, _MODEL).write_bytes(formats.as_written(model)[1].content)
            return trial(found, model, target, Path(name))
    except _Unverified as cause:
        return replace(found, warnings=(*found.warnings, f"--verify was not done, because {cause}"))
    except _Refused as refusal:
        tool, reason, detail = refusal.args
        obstacles = (*found.obstacles, Obstacle(f"{tool} {reason}", detail=detail))
        return replace(found, obstacles=obstacles, latency_ms=None, verified_by=tool)


def _in_micro(found: Assessment, model: Model, target: Target, folder: Path) -> Assessment:
    tool, host = _installed("tflite-micro", "micro"), devices.find_target("tflm-host")
    inputs, outputs = _run("micro", tool, model, folder)
    if (error := _error(model, inputs, outputs)) > _MOST_ERROR:
        raise _Refused(tool, "computes wrong outputs", f"they are {error:.0%} from the references")
    if target.runtime != host.runtime:  # a board has other kernels and other structures, so the rest stays a prediction
        return replace(found, verified_by=f"{tool}, for loading and outputs only: it has the reference kernels")
    # A kernel that reads uninitialized memory may be right by luck, so what was predicted still gets a warning.
    doubts = [f"it ran correctly once, but {each.reason}" for each in found.obstacles]
    found = replace(found, obstacles=(), warnings=(*found.warnings, *doubts), verified_by=tool)
    return _with_arena(found, int((folder / "arena.txt").read_bytes()))


def _in_litert(found: Assessment, model: Model, target: Target, folder: Path) -> Assessment:
    _run("litert", tool := _installed("ai-edge-litert", "all"), model, folder)
    return replace(found, obstacles=(), verified_by=f"{tool} on this machine, for loading and running only")


def _through_vela(found: Assessment, model: Model, target: Target, folder: Path) -> Assessment:
    tool = _installed("ethos-u-vela", "vela")
    _, *arguments = _compile_command(found, target)
    _call(tool, [sys.executable, "-P", "-m", "ethosu.vela", *arguments, "--output-dir=."], folder)
    try:
        compiled = formats.decode((folder / "model_vela.tflite").read_bytes())
        (real_use,) = devices.assess(*formats.as_written(compiled), target)
        if any(node.kind == "ethos-u" for node in compiled.graph.nodes):
            evidence = replace(CompiledFile.of(compiled), label="Vela's output")
            (found,) = devices.assess(*formats.as_written(model), target, evidence=evidence)
    except (OSError, EdgewiseError) as error:
        raise _Unverified(f"edgewise cannot read what {tool} wrote ({error})") from None
    # What is left to the CPU may still fail, and Vela does not look at that.
    found = replace(found, obstacles=found.obstacles if real_use.obstacles or model.plan else (), verified_by=tool)
    found = replace(found, obstacles=found.obstacles or tuple(replace(o, operators=()) for o in real_use.obstacles))
    warnings = tuple(each for each in found.warnings if each != MAY_NEED_MORE)
    return replace(_with_arena(found, real_use.arena_bytes), flash_bytes=real_use.flash_bytes, warnings=warnings)


def _through_xcore_opt(found: Assessment, model: Model, target: Target, folder: Path) -> Assessment:
    tool, *arguments = _compile_command(found, target)
    if (program := shutil.which(tool)) is None:
        raise _Unverified("xcore-opt is not on the PATH; install xmos-ai-tools in an environment of its own")
    if not (printed := re.search(r"Tensor arena size : (\d+)", _call(tool, [program, *arguments], folder))):
        raise _Unverified("xcore-opt did not print the arena's size")
    # The error of the arrangement that was compiled is taken to hold for the others too.
    compiled = next((way for way in found.arrangements if way.fits), found.arrangements[0])
    change = int(printed[1]) - compiled.arena_bytes
    ways = []
    for way in found.arrangements:
        ram = way.ram_bytes + change * (way.ram_bytes >= way.arena_bytes)
        fits = target.has_ram_for(ram) and (way.fits or not target.has_ram_for(way.ram_bytes))
        ways.append(replace(way, arena_bytes=way.arena_bytes + change, ram_bytes=ram, fits=fits))
    ram = next((way.ram_bytes for way in ways if way.fits), found.ram_bytes + change)
    return replace(
        _with_arena(found, found.arena_bytes + change), ram_bytes=ram, arrangements=tuple(ways), verified_by=tool
    )


_TRIALS: dict[type, Callable[[Assessment, Model, Target, Path], Assessment]] = {
    MicroRuntime: _in_micro,
    LiteRtRuntime: _in_litert,
    VelaRuntime: _through_vela,
    XcoreRuntime: _through_xcore_opt,
}


def _compile_command(found: Assessment, target: Target) -> list[str]:
    """The one that `check` tells the user to run."""
    return devices.toolchain_for(target).compile_command(found, _MODEL) or []


def _installed(package: str, extra: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        raise _Unverified(f'{package} is not installed; run `pip install ".[{extra}]"` in the clone') from None


def _call(tool: str, command: Sequence[str], folder: Path) -> str:
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        raise _Unverified(f"{tool} did not finish in {TIME_LIMIT} s") from None
    if done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip() or f"exit status {done.returncode}").splitlines()
        # A runtime prints its own reason before Python's traceback.
        raise _Refused(tool, "fails on it", lines[0 if "Traceback" in done.stderr[1:] else -1][:200])
    return done.stdout


def _run(runtime: str, tool: str, model: Model, folder: Path) -> tuple[list[Array], list[Array]]:
    inputs = [random_array(value.type, position) for position, value in enumerate(model.graph.inputs)]
    np.savez(folder / "inputs.npz", *inputs)
    program = str(Path(__file__).with_name("child.py"))
    _call(tool, [sys.executable, "-P", program, runtime, ".", str(len(model.graph.outputs))], folder)
    with np.load(folder / "outputs.npz") as outputs:
        return inputs, list(outputs.values())


def _error(model: Model, inputs: Sequence[Array], outputs: Sequence[Array]) -> float:
    """Of the worst output. Zero if edgewise cannot compute the model."""
    try:
        expected = ops.interpret(model.graph, inputs)
    except ModelError:
        return 0
    worst = 0.0
    for value, ours, theirs in zip(model.graph.outputs, expected, outputs, strict=True):
        if ours.size != theirs.size:
            return 1
        if not holds_indices(value):  # the last digit of a float can turn a tie
            error = RelativeError()
            error.add(
                real(theirs.reshape(ours.shape), value.type), real(ours, value.type), allowance=step_of(value.type)
            )
            worst = max(worst, error.error)
    return worst


def _with_arena(found: Assessment, size: int) -> Assessment:
    """A trial gives only the total, so the difference goes to the activations."""
    activations = found.arena.activations + size - found.arena_bytes
    return replace(found, arena=replace(found.arena, activations=activations, basis="exact"), ram_bytes=size)
