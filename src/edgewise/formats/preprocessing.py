"""The record of a model's preprocessing, as JSON in its metadata."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

from edgewise.data.front_ends import Features, length_of
from edgewise.data.preprocessing import PixelFormat, Pixels, Preprocessing as Preprocessing
from edgewise.errors import InputError, ModelError
from edgewise.formats.colors import colors_of
from edgewise.formats.front_end import front_end_of
from edgewise.formats.metadata import entry_of, with_entry
from edgewise.graph import Model

KEY, VERSION = "edgewise.preprocessing", 1


def recorded(model: Model) -> Preprocessing | None:
    """How pictures become the real values of the model's input, if its file says."""
    if (entry := entry_of(model, KEY)) is None:
        return None
    remedy = "give --pixels, --mean, --std or --bgr instead"
    try:
        record = json.loads(entry)
        if record["version"] > VERSION:
            raise ModelError(f"{model.label}: its preprocessing record is from a newer edgewise; upgrade, or {remedy}")
        (black, white), mean, std = (tuple(map(float, record[name])) for name in ("pixels", "mean", "std"))
        return Preprocessing((black, white), mean, std, record["bgr"] is True)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, InputError):
        raise ModelError(f"{model.label}: its preprocessing record is damaged; {remedy}") from None


def pixel_format(
    model: Model,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: Features | str | None = None,
) -> PixelFormat:
    """A command's flags, with what the model says. Flags also stand in for a record that cannot be read."""
    given = PixelFormat(pixels, mean, std, bgr, colors_of(model), front_end=(front := front_end_of(model)))
    if front and isinstance(features, Features):
        given = replace(given, stride=length_of(features.stride, front.sample_rate, "--stride"))
    try:
        return replace(given, recorded=recorded(model))
    except ModelError:
        if given.is_given:
            return given
        raise


def with_record(model: Model, preprocessing: Preprocessing | None) -> Model:
    """The model as it is, if there is nothing new to record."""
    return model if preprocessing is None else with_entry(model, KEY, encoded(preprocessing))


def carried(model: Model) -> str | None:
    """The record for a file in another format, which cannot declare an image as Core ML does."""
    if (entry := entry_of(model, KEY)) is None and (colors := colors_of(model)) and len(model.graph.inputs) == 1:
        return encoded(PixelFormat(declared=colors).resolve(model.graph.inputs[0].type))
    return entry


def encoded(preprocessing: Preprocessing) -> str:
    return json.dumps({"version": VERSION} | asdict(preprocessing), separators=(",", ":"))
