"""Checkpoints: a safetensors file of the arrays, whose metadata holds the format's version and how far the run got."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgewise import system
from edgewise.errors import InputError
from edgewise.files import check_output
from edgewise.graph import Array
from edgewise.training import tensor_files

VERSION = 1
_KEY = "edgewise"


def save(path: Path, arrays: Mapping[str, Array], run: Mapping[str, Any], progress: Mapping[str, Any]) -> None:
    """`run` says what must be the same for the checkpoint to apply."""
    record = json.dumps({"version": VERSION, "run": run, "progress": progress})
    temporary = path.resolve().with_name(f".{path.name}.part")  # always the same, so that killed runs leave only one
    try:
        temporary.unlink(missing_ok=True)
        with temporary.open("xb") as file:
            tensor_files.write(file, arrays, {_KEY: record})
            file.flush()
            os.fsync(file.fileno())
        system.move(temporary, path.resolve())
    except OSError as error:
        raise InputError(
            f"{path}: cannot write it ({error.strerror or error}); free some disk space, or name another --checkpoint"
        ) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def load(path: Path, arrays: Mapping[str, Array], run: Mapping[str, Any]) -> dict[str, Any]:
    """Fill the arrays, and give the progress."""
    with opened(path, run) as (tensor, progress):
        for name, array in arrays.items():
            array[...] = tensor(name).reshape(array.shape)
        return progress


@contextlib.contextmanager
def opened(path: Path, run: Mapping[str, Any]) -> Iterator[tuple[Callable[[str], Array], dict[str, Any]]]:
    """Its arrays by name, and the progress. A setting that the file does not have was off."""
    try:
        with path.open("rb") as file:
            tensors = tensor_files.Reader(file)
            record = json.loads(tensors.metadata[_KEY])
            if record["version"] > VERSION:
                raise InputError(f"{path}: this checkpoint has format version {record['version']}; upgrade edgewise")
            stored = dict(record["run"])
            if changed := [name for name, own in run.items() if (stored[name] != own if name in stored else own)]:
                noun = changed[0].replace("_", " ")
                raise InputError(
                    f"{path}: this checkpoint is from a run with another {noun}; use the same, or delete it"
                )
            yield tensors.__getitem__, dict(record["progress"])
    except (OSError, KeyError, TypeError, ValueError):
        raise InputError(f"{path}: this is not a complete edgewise checkpoint; delete it, and start again") from None


def check_path(checkpoint: Path, output: Path, inputs: Sequence[Path | None], *, resumes: bool) -> None:
    check_output(checkpoint, *inputs)
    if checkpoint.resolve() == output.resolve():
        raise InputError(f"{checkpoint}: the checkpoint and the output are one file; choose two names")
    if checkpoint.exists() and not resumes:
        raise InputError(f"{checkpoint}: an earlier run left this checkpoint; add --resume, or delete it")


def digest(arrays: Iterable[Array]) -> str:
    """Of their shapes, and of some of the rows of a large one: enough to catch the wrong file."""
    hashed = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        hashed.update(repr(array.shape).encode() + array[:: max(array.nbytes >> 24, 1)].tobytes())
    return hashed.hexdigest()


def on_stopping(path: Path) -> KeyboardInterrupt:
    where = f"; repeat the command with --resume to go on from {system.quoted(path)}"
    return KeyboardInterrupt("stopped" + where * path.exists())
