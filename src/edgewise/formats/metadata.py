"""Named texts in a model's file: TFLite's metadata, ONNX's properties or Core ML's user metadata."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgewise.formats.tflite.records import SCHEMA_VERSION, ModelRecord, text
from edgewise.graph import Model


def entry_of(model: Model, key: str) -> str | None:
    native: Any = model.native
    if isinstance(native, ModelRecord):
        stored = (
            native.table.buffers[each.buffer].data for each in native.table.metadata or () if text(each.name) == key
        )
        return next((text(data.tobytes()) for data in stored if data is not None), None)
    if model.format == "coreml" and native is not None:
        return dict(native.spec.description.metadata.userDefined).get(key)
    return next((each.value for each in getattr(native, "metadata_props", ()) if each.key == key), None)


def with_entry(model: Model, key: str, entry: str) -> Model:
    """The model as it is, if it has that entry already."""
    if entry == entry_of(model, key):
        return model
    native: Any = model.native
    if model.format == "tflite":
        native = native or ModelRecord(schema.ModelT(version=SCHEMA_VERSION, description="edgewise"))
        table = copy.copy(native.table)
        table.buffers = [*(table.buffers or ()), schema.BufferT(data=np.frombuffer(entry.encode(), np.uint8))]
        others = [each for each in table.metadata or () if text(each.name) != key]
        table.metadata = [*others, schema.MetadataT(key.encode(), len(table.buffers) - 1)]
        native = replace(native, table=table)
    elif model.format == "coreml":
        from edgewise.formats.coreml.schema import copied

        spec = copied(native.spec)
        spec.description.metadata.userDefined[key] = entry
        native = replace(
            native, spec=spec, files={**native.files, native.root: spec.SerializeToString(deterministic=True)}
        )
    else:
        native = copy.deepcopy(native)
        found = next((each for each in native.metadata_props if each.key == key), None)
        (found or native.metadata_props.add(key=key)).value = entry
    return replace(model, native=native, source=None)
