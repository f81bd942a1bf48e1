"""Model files, in and out. A format is recognised by its content, never by its suffix."""

from pathlib import Path

from edgewise.errors import ModelError, located
from edgewise.files import read_file
from edgewise.formats import tflite
from edgewise.formats.foreign import describe_foreign
from edgewise.graph import Model

MAX_FILE_BYTES = 2**31 - 1

__all__ = ["decode", "encode", "read"]


def read(path: Path) -> Model:
    return decode(read_file(path, MAX_FILE_BYTES), path)


def decode(content: bytes, path: Path | None = None) -> Model:
    with located(path or "model"):
        if not tflite.recognises(content):
            raise ModelError(describe_foreign(content))
        return tflite.decode(content, path)


def encode(model: Model) -> bytes:
    with located(model.label):
        return tflite.encode(model)
