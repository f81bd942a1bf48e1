"""What the two kinds of `export` share: the result, the checks of the folder, and what goes beside the model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgewise.conversion.converter import Port
from edgewise.data.datasets import Data, open_data
from edgewise.data.front_ends import FrontEnd
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.samples import made_up
from edgewise.data.sound_files import as_pcm
from edgewise.data.spectrograms import features_of
from edgewise.data.streams import open_frames
from edgewise.detection.recognition import recognize
from edgewise.devices import Assessment
from edgewise.devices.findings import FrontEndCost
from edgewise.errors import InputError
from edgewise.files import check_folder
from edgewise.formats import firmware
from edgewise.formats.state import links_of
from edgewise.graph import Array, Model
from edgewise.results import Result
from edgewise.verify.metrics import stored

_TEXT_PER_BYTE = 6
"""As in `0x1c, `."""


@dataclass(frozen=True)
class Proved:
    runs: int
    tensors: int
    """That were compared in each run."""
    is_exact: bool
    """False if it computes in floats."""


@dataclass(frozen=True)
class ExportResult(Result):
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
    stack_bytes: int | None = None
    flash_bytes: int | None = None
    instructions: int | None = None
    """Of one run. These three, and those that follow, are for standalone firmware."""
    standalone: Assessment | None = None
    proof: Proved | None = None
    front_end: FrontEndCost | None = None
    """What `NAME_features()` computes, and what it takes besides the figures above."""


def decoder_of(model: Model) -> firmware.Decoder | None:
    detector = recognize(model)
    return firmware.Decoder(detector.decoded, model.graph.outputs) if detector and detector.decoded else None


def pixel_tables(model: Model, given: PixelFormat) -> tuple[firmware.PixelTables | None, tuple[str, ...]]:
    """The default scaling is only a guess, so it is never put into firmware."""
    if not (given.is_given or given.recorded):
        return None, ()
    types = [value.type for value in model.graph.inputs]
    if len(types) == 1 and (tables := firmware.pixel_tables(given.resolve(types[0]), types[0])):
        return tables, tuple(given.contradictions(types[0]))
    return None, ("there is no preprocessing function, since the model's input is not one picture",)


def first_sample(model: Model, data: Data | None, given: PixelFormat) -> tuple[list[Array], Array | None]:
    """Its inputs; and what the front end makes one of them from, if there is one."""
    inputs, code = model.graph.inputs, firmware.feature_code(model)
    frames = made_up(inputs, 1) if data is None else open_frames(data, inputs, links_of(model), given, 8, {})
    reals, samples = [*frames[0]], None
    if code:
        found = None if data is None else open_data(data, [inputs[code.position]], [], given, use="calibrate")
        windows = (found.samples(i) for i in range(len(found))) if found else iter(())
        samples = next((each for each in windows if each is not None), _made_up_recording(code.front))
        reals[code.position] = code.front.arranged(features_of(code.front, samples), code.tensor)
    return [stored(array, value.type) for value, array in zip(inputs, reals, strict=True)], samples


def _made_up_recording(front: FrontEnd) -> Array:
    """A rising tone in noise; or readings around their means."""
    noise, along = (
        np.random.default_rng(0).normal(size=(front.samples, front.channels)),
        np.arange(front.samples)[:, None],
    )
    if front.sample_rate is None:
        return np.asarray(noise * front.std + front.mean, np.float32)
    return as_pcm(0.2 * np.sin(along**2 / front.samples) + 0.02 * noise)


def on_front_end(code: firmware.FeatureCode | None) -> tuple[str, ...]:
    if code is None or code.front.is_causal:
        return ()
    return ("its front end looks at the whole clip, so a stream's features differ from those that it was trained on",)


def cmake_file_for(folder: Path, stem: str) -> tuple[str, tuple[str, ...]]:
    """The folder may be the user's own project, or hold another model."""
    usual = folder / firmware.CMAKE_LISTS
    if not os.path.lexists(usual) or is_ours(usual, stem):
        return usual.name, ()
    return f"{stem}.cmake", (f"{usual} is not this model's, and was left alone; use include({stem}.cmake)",)


def check_destination(folder: Path, names: Sequence[str], model_bytes: int, *inputs: Path | None) -> None:
    check_folder(folder, names, *inputs, size=_TEXT_PER_BYTE * model_bytes)
    for path in (folder / name for name in names):
        if path.exists() and not is_ours(path):
            raise InputError(f"{path}: edgewise did not write this file; move it, or choose another --name")


def is_ours(path: Path, stem: str = "") -> bool:
    """Whether edgewise wrote the file; with `stem`, as the build file of that model."""
    comment = firmware.notice(stem) if stem else firmware.MARK
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return comment.encode() in file.read(256)
    except OSError:
        return False
