"""Results as JSON. A key, once released, keeps its meaning; VERSION rises only if one must change."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from edgewise.devices.target import Memory

VERSION = 1
_DERIVED = ("fits", "arena_bytes", "fallback", "fidelity")
"""Properties that a document holds as if they were fields."""


def to_json(result: object) -> str:
    return json.dumps({"version": VERSION} | _plain(result), indent=2, allow_nan=False)


def _plain(item: Any) -> Any:
    if isinstance(item, Memory):
        return {"bytes": item.bytes, "bandwidth": item.bandwidth, "basis": item.basis, "source": item.source}
    if isinstance(item, msgspec.Struct):
        config = item.__struct_config__
        return _plain(({config.tag_field: config.tag} if config.tag else {}) | msgspec.structs.asdict(item))
    if dataclasses.is_dataclass(item):
        names = [*(name for name in _DERIVED if hasattr(item, name)), *_fields(item)]
        return {name: _plain(getattr(item, name)) for name in names}
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [*map(_plain, item)]
    return str(item) if isinstance(item, Path) else item


def _fields(item: Any) -> list[str]:
    """A field that is left out of a result's `repr`, as a drawing's data is, is left out of its document too."""
    return [field.name for field in dataclasses.fields(item) if field.repr]
