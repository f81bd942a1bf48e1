"""Settling a model's front end, from its record, the user's choice, the data, or a spectrogram inside it."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from edgewise import formats
from edgewise.data.arrays import squeezed
from edgewise.data.front_ends import KINDS, USUAL_RATE, Features, FrontEnd, for_sensors, for_sound, length_of
from edgewise.data.recordings import Recordings, medium_of
from edgewise.data.sensor_tables import read_table
from edgewise.data.sources import Listing
from edgewise.data.streams import fed
from edgewise.errors import InputError, located
from edgewise.files import path_of
from edgewise.formats.front_end import front_end_of, with_front_end
from edgewise.formats.state import links_of
from edgewise.graph import Model, TensorType

FeaturesLike = Features | str | None
_ABOUT_DATA = ("stride", "label_column")
"""They say how to read the data, and do not change the features."""


def as_features(features: FeaturesLike) -> Features:
    asked = features if isinstance(features, Features) else Features(features)
    if asked.kind not in (None, *KINDS):
        raise InputError(f"there is no front end '{asked.kind}'; choose from {', '.join(KINDS)}")
    return asked


def listening(model: Model, features: FeaturesLike = None, data: object = None, *, may_replace: bool = False) -> Model:
    """The model with its front end recorded. It is the model itself if it has none, or if nothing changes."""
    asked, path = as_features(features), path_of(data)
    model, label = _without_spectrogram(model, asked), model.label
    old, medium = front_end_of(model), medium_of(path) if path else None
    is_asked = any(getattr(asked, each.name) is not None for each in fields(asked) if each.name not in _ABOUT_DATA)
    with located(label):
        if old and not (may_replace and asked.kind):
            _require_agreement(old, asked, medium)
            new = replace(old, label_column=asked.label_column or old.label_column)
            return model if new == old else recording(model, new)
        if not (is_asked or medium):
            return model
        tensor = _fed_input(model)
        is_sensors = asked.kind == "standardize" or (
            asked.kind in (None, "raw") and (medium == "sensors" or asked.columns)
        )
        if not is_sensors and asked.kind is None:
            raise InputError(
                "it does not say what features it takes from sound; give --features log-mel, mfcc, micro or raw"
            )
        if medium == ("sound" if is_sensors else "sensors"):
            raise InputError(f"--features {asked.kind} is not for {medium}, which {path} holds; choose another")
        if not is_sensors:
            return recording(model, for_sound(asked, tensor, is_channels_first=model.format != "tflite"))
    return recording(model, _for_sensors(asked, tensor, path if medium else None, label))


def _for_sensors(asked: Features, tensor: TensorType, path: Path | None, label: str) -> FrontEnd:
    columns, count = list(asked.columns or ()), len(asked.columns or ()) or None
    if path:
        with located(path):
            listing = Listing.of(path, "train", lambda file: medium_of(file) == "sensors")
        labeled = (file for i, file in enumerate(listing.paths) if not listing.classes or listing.labels[i] >= 0)
        with located(first := next((file for file in labeled if medium_of(file) == "sensors"), path)):
            table = read_table(first, columns, None if listing.classes else asked.label_column)
        columns, count = table.columns or columns, table.values.shape[1]
    with located(label):
        front = for_sensors(asked, tensor, columns, count)
        if asked.kind != "standardize" or asked.mean is not None or asked.std is not None:
            return front
        if path is None:
            raise InputError(
                "standardizing needs each channel's mean and deviation; give CSV files, or --mean and --std"
            )
    with located(path):
        mean, std = (
            tuple(float(f"{x:.7g}") for x in each) for each in Recordings(path, tensor, front, None, "train").moments()
        )
    return replace(front, mean=mean, std=std)


def _fed_input(model: Model) -> TensorType:
    from edgewise.training.frozen_split import for_one_sample

    inputs, _ = fed(for_one_sample(model.graph).inputs, links_of(model), {})
    if len(inputs) != 1:
        raise InputError(f"a front end fills one input, and it has {len(inputs)}; name its --state, or give an .npz")
    return inputs[0].type


def _require_agreement(old: FrontEnd, asked: Features, medium: str | None) -> None:
    """A model that gets other features than it was trained on gives wrong answers in silence."""
    lengths = {
        name: length_of(getattr(asked, name), old.sample_rate, f"--{name}") for name in ("window", "frame", "hop")
    }
    settings: dict[str, Any] = vars(asked) | lengths
    for name, given in settings.items():
        own: Any = getattr(old, {"window": "samples"}.get(name, name), None)
        if given is not None and name not in _ABOUT_DATA and (tuple(given) if isinstance(own, tuple) else given) != own:
            flag, was = (
                "features" if name == "kind" else name.replace("_", "-"),
                ",".join(map(str, own)) if isinstance(own, tuple) else own,
            )
            raise InputError(
                f"it records --{flag}={was or 'none'}, which the flag contradicts; leave the flag out, "
                "or retrain it with `train --new-head --features`"
            )
    if medium == ("sensors" if old.sample_rate else "sound"):
        raise InputError(f"it takes {old.summary}, and the data holds {medium}; name other data")


def recording(model: Model, front: FrontEnd) -> Model:
    """It keeps its path. Only a model whose bytes cannot be made again goes on with its old ones."""
    new, source = with_front_end(model, front), model.source
    if source is None or new is model:
        return new
    if model.format != "tflite" and (source.is_resized or source.side_bytes):
        return replace(new, source=source)
    new, written = formats.as_written(new, model.path)
    return replace(new, source=replace(written, is_resized=source.is_resized, cut_by=source.cut_by))


def has_spectrogram(model: Model) -> bool:
    return model.format == "onnx" and any(node.kind == "STFT" for node in model.graph.nodes)


def _without_spectrogram(model: Model, asked: Features) -> Model:
    if not has_spectrogram(model):
        return model
    from edgewise.formats.onnx.spectrogram import without_spectrogram

    (x, *_), rate, source = model.graph.inputs, asked.sample_rate or USUAL_RATE, formats.as_written(model)[1]
    with located(model.label):
        length = length_of(asked.window, rate, "--window") or (rate if x.shape[-1] == 1 and x.type.size == 1 else None)
        content, front = without_spectrogram(source.content, (*x.shape[:-1], length) if length else x.shape, rate)
    return recording(formats.decode(content, model.path), front)


def turned(front: FrontEnd, owner: Model, other: Model) -> FrontEnd:
    """For another form of the same network, whose input may have its axes in the other order."""
    ours, theirs = (squeezed(_fed_input(each).shape) for each in (owner, other))
    return replace(front, is_transposed=front.is_transposed != (ours != theirs and ours == theirs[::-1]))
