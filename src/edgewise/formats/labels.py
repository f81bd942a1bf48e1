"""The names of a model's classes, wherever its file keeps them."""

import ast
import copy
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edgewise.formats.tflite.records import ModelRecord
from edgewise.graph import Model

_MAX_LITERAL = 2**20


def labels_of(model: Model, count: int) -> list[str] | None:
    """From a file attached to a TFLite model, or from an ONNX model's metadata: a list of just that many."""
    if isinstance(model.native, ModelRecord):
        lists = [_lines(content.decode("utf-8-sig", "replace")) for _, content in model.native.attachments]
    else:
        lists = [_parsed(entry.value)[0] for entry in _properties(model.native)]
    return next((names for names in lists if len(names) == count), None)


def with_labels(model: Model, old_count: int, names: Sequence[str]) -> Model:
    """Every list of `old_count` labels gives way to the names."""
    native: Any = model.native
    if isinstance(native, ModelRecord):
        listed = "".join(f"{name}\n" for name in _one_line(names)).encode(errors="replace")
        files = [
            (entry, listed if len(_lines(content.decode("utf-8-sig", "replace"))) == old_count else content)
            for entry, content in native.attachments
        ]
        return replace(model, native=replace(native, attachments=files), source=None)
    if labels_of(model, old_count) is None:
        return model
    native = copy.deepcopy(native)
    for entry in _properties(native):
        old, kind = _parsed(entry.value)
        if len(old) == old_count:
            clean = _one_line(names)
            spellings: dict[type, str] = {
                dict: repr(dict(enumerate(clean))),
                list: json.dumps(clean),
                str: "\n".join(clean),
            }
            entry.value = spellings[kind]
    return replace(model, native=native, source=None)


def _one_line(names: Sequence[str]) -> list[str]:
    return [" ".join(name.encode(errors="replace").decode().splitlines()) for name in names]


def _lines(text: str) -> list[str]:
    return [] if "\0" in text else text.rstrip("\r\n").replace("\r\n", "\n").split("\n")


def _properties(native: object) -> list[Any]:
    entries = getattr(native, "metadata_props", ())
    return [entry for entry in entries if any(word in entry.key.lower() for word in ("label", "class", "names"))]


def _parsed(text: str) -> tuple[list[str], type]:
    """Exporters write a list or a dictionary as Python or JSON does, or else a label a line."""
    try:
        literal = ast.literal_eval(text) if len(text) < _MAX_LITERAL else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        literal = None
    if isinstance(literal, dict | list):
        return [*map(str, literal.values() if isinstance(literal, dict) else literal)], type(literal)
    return _lines(text), str
