"""The record of a model's front end, as JSON in its metadata."""

import dataclasses
import json

import msgspec

from edgewise.data.front_ends import FrontEnd
from edgewise.errors import InputError, ModelError
from edgewise.formats.metadata import entry_of, with_entry
from edgewise.graph import Model

KEY, VERSION = "edgewise.front_end", 1


def front_end_of(model: Model) -> FrontEnd | None:
    if (entry := entry_of(model, KEY)) is None:
        return None
    try:
        record = json.loads(entry)
        if record["version"] > VERSION:
            raise ModelError(f"{model.label}: the record of its front end is from a newer edgewise; upgrade")
        return msgspec.convert(record, FrontEnd)
    except (ValueError, TypeError, KeyError, RecursionError, InputError, msgspec.ValidationError):
        raise ModelError(f"{model.label}: the record of its front end is damaged; make the file again") from None


def with_front_end(model: Model, front: FrontEnd) -> Model:
    """Fields that have their defaults are left out, since the record takes flash."""
    own = {f.name: value for f in dataclasses.fields(front) if (value := getattr(front, f.name)) != f.default}
    return with_entry(model, KEY, json.dumps({"version": VERSION} | own, separators=(",", ":")))
