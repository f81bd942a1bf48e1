"""Running one segment, on the engine or on LiteRT."""

import ctypes
import importlib.metadata
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edgewise import formats
from edgewise.engine import Engine
from edgewise.errors import EdgewiseError, InputError
from edgewise.graph import Array, Model
from edgewise.pipeline.manifest import Entry

RUNTIMES = ("engine", "litert")
TRIAL_SECONDS = 120

Tensors = dict[str, Array]
Compute = Callable[[Sequence[Array]], list[Array]]


class StageError(EdgewiseError):
    """A stage of a pipeline that could not start, that failed, or that was killed."""


class Packet(NamedTuple):
    """What a stage hands on for one input."""

    tensors: Tensors
    seconds: dict[int, float]
    """What that input has taken so far, by stage."""


@dataclass(frozen=True)
class Runtime:
    name: str = "engine"
    threads: int = 1
    delegate: str | None = None
    """A shared library for LiteRT to load."""
    options: Mapping[str, str] = field(default_factory=dict)
    """For the delegate. `{device}` in one stands for the number of the segment's device."""

    @property
    def is_coral(self) -> bool:
        return "edgetpu" in Path(self.delegate or "").name

    def file_of(self, entry: Entry, folder: Path) -> Path:
        """Coral's delegate takes the file that its compiler has made, and would leave any other on the CPU."""
        path = folder / entry.file
        if not self.is_coral or path.stem.endswith("_edgetpu"):
            return path
        if not (compiled := path.with_stem(f"{path.stem}_edgetpu")).exists():
            raise InputError(f"{compiled}: no such file; run the edgetpu_compiler command that `split` printed")
        return compiled

    def options_for(self, entry: Entry) -> dict[str, str]:
        options = ({"device": ":{device}"} if self.is_coral else {}) | dict(self.options)
        return {key: value.replace("{device}", str(entry.device)) for key, value in options.items()}


class Runner:
    def __init__(self, number: int, entry: Entry, path: Path, runtime: Runtime) -> None:
        model = _read(entry, path)
        self._number, self._inputs = number, [value.name for value in model.graph.inputs]
        self._outputs = [value.name for value in model.graph.outputs]
        self._compute: Compute = (
            _on_litert(model, entry, path, runtime) if runtime.name == "litert" else Engine(model, runtime.threads).run
        )

    def run(self, *packets: Packet) -> Packet:
        tensors = {name: array for packet in packets for name, array in packet.tensors.items()}
        seconds = {stage: spent for packet in packets for stage, spent in packet.seconds.items()}
        start = time.perf_counter()
        results = self._compute([tensors[name] for name in self._inputs])
        seconds[self._number] = time.perf_counter() - start
        return Packet(dict(zip(self._outputs, results, strict=True)), seconds)


def _on_litert(model: Model, entry: Entry, path: Path, runtime: Runtime) -> Compute:
    from ai_edge_litert import interpreter as litert

    if model.format != "tflite":
        raise InputError(f"it is {formats.TITLES[model.format]}, which LiteRT cannot run; use the engine")
    delegates = []
    if runtime.delegate:
        _try_in_a_child(path, runtime.delegate, runtime.options_for(entry))
        try:
            ctypes.CDLL(runtime.delegate)  # where LiteRT fails at this, it also prints a traceback
            delegates.append(litert.load_delegate(runtime.delegate, runtime.options_for(entry)))
        except (OSError, ValueError, AttributeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"the delegate did not load ({cause}); check its path and its device") from None
    return litert_function(litert.Interpreter(str(path), experimental_delegates=delegates, num_threads=runtime.threads))


def _try_in_a_child(path: Path, library: str, options: Mapping[str, str]) -> None:
    program = Path(__file__).with_name("delegate_trial.py")
    command = [sys.executable, "-P", str(program), str(path), library, json.dumps(options)]
    try:
        status = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TRIAL_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        raise InputError(f"the delegate {library} had not run it after {TRIAL_SECONDS} s; check its device") from None
    if status:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status:#x}"
        raise InputError(
            f"the delegate {library} crashed in a trial run ({cause}); "
            f"install a build of it for LiteRT {importlib.metadata.version('ai-edge-litert')}"
        )


def litert_function(interpreter: Any) -> Compute:
    """A LiteRT interpreter as a function from input arrays to output arrays, in the file's order."""
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def compute(arrays: Sequence[Array]) -> list[Array]:
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return compute


def _read(entry: Entry, path: Path) -> Model:
    """A compiler keeps the names of inputs and outputs, but not always their order."""
    model = formats.read(path)
    inputs, outputs = ({value.name for value in side} for side in (model.graph.inputs, model.graph.outputs))
    if (inputs, outputs) != (set(entry.inputs), set(entry.outputs)):
        raise InputError("its inputs or outputs are not those that the manifest lists; run `edgewise split` again")
    return model
