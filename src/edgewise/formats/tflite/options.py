"""An operator's options as a plain mapping, in the file's own words."""

import struct
from collections.abc import Mapping
from typing import Any

from flatbuffers import flexbuffers

from edgewise.formats.tflite.records import Table

_FLEXIBLE = {"TFLite_Detection_PostProcess"}
"""The custom operators whose options are known to be a FlexBuffer map of numbers."""
_MAX_FLEXIBLE_BYTES = 4096


def native_options(name: str, table: Table) -> Mapping[str, Any]:
    if options := table.builtinOptions or table.builtinOptions2:
        return dict(vars(options))
    if name in _FLEXIBLE and table.customOptions is not None:
        return _numbers(table.customOptions[:_MAX_FLEXIBLE_BYTES].tobytes())
    return {}


def _numbers(content: bytes) -> dict[str, Any]:
    """Nothing, if the map is damaged. Nested values are not followed, since they may loop."""
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        keys, values = entries.Keys, entries.Values
        pairs = ((keys[i].AsKey, values[i]) for i in range(min(len(keys), len(content))))
        return {key: value.Value for key, value in pairs if value.IsNumeric or value.IsBool}
    except (struct.error, LookupError, OverflowError, TypeError, ValueError):
        return {}
