"""Model files, in and out. A format is recognized by its content, never by its suffix."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, cast

from edgewise.errors import InputError, ModelError, located
from edgewise.files import PACKAGE_MARK, read_file, write_file, write_folder
from edgewise.formats import c_array, tflite
from edgewise.formats.foreign import describe_foreign
from edgewise.formats.tflite.operators import why_unwritable
from edgewise.graph import Model, Source

MAX_FILE_BYTES = 2**31 - 1
TITLES = {"tflite": "TFLite", "onnx": "ONNX", "coreml": "Core ML"}

Files = Mapping[str, bytes]
"""The files of a Core ML package by relative path; or, for any other model, its one file under an empty name."""


class _Format(Protocol):
    """What each format's package offers."""

    def recognizes(self, content: bytes) -> bool: ...
    def decode(self, content: bytes, path: Path | None) -> Model: ...
    def encode(self, model: Model) -> bytes: ...
    def operator_names(self) -> dict[str, list[str]]: ...


def read(path: Path) -> Model:
    if os.path.isdir(path):  # noqa: PTH112 (it never raises)
        from edgewise.formats import coreml

        if coreml.is_package(path):
            with located(path):
                return coreml.read_package(path)
    return decode(read_file(path, MAX_FILE_BYTES), path)


def decode(content: bytes, path: Path | None = None) -> Model:
    with located(path or "model"):
        if tflite.recognizes(content):
            return tflite.decode(content, path)
        if description := describe_foreign(content, path):
            raise ModelError(description)
        if c_array.is_text(content) and (embedded := _embedded(content)):
            return tflite.decode(embedded, path)
        for name in ("coreml", "onnx"):
            if _package(name).recognizes(content):
                return _package(name).decode(content, path)
        raise ModelError("this is not a TFLite, ONNX or Core ML model, nor a C array of one; name such a file")


def encode(model: Model) -> bytes:
    """In the format that the model came from, as one file."""
    model.require_weights()
    with located(model.label):
        return _package(model.format).encode(_writable(model))


def encode_files(model: Model) -> Files:
    if suffix_of(model) != ".mlpackage":
        return {"": encode(model)}
    from edgewise.formats import coreml

    model.require_weights()
    with located(model.label):
        return coreml.encode_package(model)


def decode_files(files: Files) -> Model:
    if "" in files:
        return decode(files[""])
    from edgewise.formats import coreml

    return coreml.read_files(files)


def write_files(path: Path, files: Files) -> None:
    if "" in files:
        write_file(path, files[""])
    else:
        write_folder(path, files, mark=PACKAGE_MARK)


def suffix_of(model: Model) -> str:
    if model.format != "coreml":
        return f".{model.format}"
    from edgewise.formats import coreml

    return ".mlpackage" if coreml.needs_package(model) else ".mlmodel"


def check_suffix(model: Model, path: Path) -> None:
    """Refuse a name that promises another format than the model's."""
    if path.suffix.lower() in {".tflite", ".onnx", ".mlmodel", ".mlpackage"} - {own := suffix_of(model)}:
        raise InputError(f"{path}: the model is written back as {TITLES[model.format]}; end the name with {own}")


def operator_names() -> dict[str, list[str]]:
    """Under a heading for each dialect, the operators that edgewise has a definition of."""
    return {heading: names for name in TITLES for heading, names in _package(name).operator_names().items()}


def _writable(model: Model) -> Model:
    """The builder has composites and paddings that take several TFLite operators."""
    if model.format != "tflite" or model.native is not None or model.plan is not None:
        return model
    if not any(why_unwritable(node) for graph in model.graphs for node in graph.nodes if node.native is None):
        return model
    from edgewise.formats.tflite.legalize import legalize

    return legalize(model)


def _package(name: str) -> _Format:
    """Imported when first needed, so that a TFLite user never waits for the others."""
    return cast(_Format, importlib.import_module(f"{__name__}.{name}"))


def _embedded(source: bytes) -> bytes | None:
    models = [array for array in c_array.arrays_in(source) if tflite.recognizes(array.content)]
    if len(models) > 1:
        names = ", ".join(f"'{array.name}'" for array in models)
        raise ModelError(f"it holds several models ({names}); put the one you mean in a file of its own")
    if models and models[0].fault:
        raise ModelError(f"its array '{models[0].name}' {models[0].fault}; generate it again")
    if not models and c_array.only_declares(source):
        raise ModelError("this header only declares an array; name the .c or .cc file that defines it")
    return models[0].content if models else None


def as_written(model: Model, path: Path | None = None) -> tuple[Model, Source]:
    """The model as a runtime would load it: read from bytes."""
    while model.source is None:
        model = decode(encode(model), path)
    return model, model.source
