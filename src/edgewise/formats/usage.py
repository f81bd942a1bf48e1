"""The record of how a model is to be run and its outputs read, as JSON in its metadata. Tensors go by their names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec

from edgewise.data.pictures import picture_shape
from edgewise.data.preprocessing import Preprocessing
from edgewise.errors import InputError, ModelError
from edgewise.formats.metadata import entry_of, with_entry
from edgewise.graph import Graph, Model

KEY, VERSION = "edgewise.usage", 1
Order = tuple[int, ...]
RESET_WARNING = (
    "its fused LSTM keeps state where the source did not, so call the interpreter's Reset() before each run, as the "
    "files of `export` do; `--recurrent loop` writes a file that needs none"
)


@dataclass(frozen=True)
class Divided:
    """An output of the source, which is now several."""

    name: str
    axis: int
    """Along which the pieces join, in the source's layout."""
    pieces: dict[str, Order]
    """In order. Each is transposed by its order from the source's layout."""


@dataclass(frozen=True)
class Channels:
    """Some channels of an output. Its other axes, together, count the cells of a grid."""

    output: str
    axis: int
    first: int
    step: int = 0
    """From one of a cell's boxes to the next."""


@dataclass(frozen=True)
class Level:
    """One scale of a detector's head."""

    rows: int
    columns: int
    count: int
    """Of boxes in each cell."""
    box: tuple[Channels, ...]
    """Four numbers; or for "distances", four runs of `bins`. A "cell" has none."""
    scores: Channels
    objectness: Channels | None = None
    sizes: tuple[tuple[float, ...], ...] = ()
    """For "anchors", the size of each of a cell's boxes. For "priors", the center and size of every box."""


@dataclass(frozen=True)
class Head:
    """How a detector's outputs give boxes and scores. Lengths are shares of the picture's width and height."""

    family: str
    coding: Literal["distances", "anchors", "priors", "cell", "centers", "corners"]
    """The first three are the raw outputs of YOLOv8, YOLOv5 and SSD, and the last two are decoded boxes."""
    activation: Literal["none", "sigmoid", "softmax"]
    """That the scores still need."""
    classes: int
    levels: tuple[Level, ...]
    has_background: bool = False
    """Its score comes before those of the classes."""
    is_y_first: bool = False
    bins: int = 1
    gains: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    """What the four numbers of a box are multiplied by first."""


@dataclass(frozen=True)
class Usage:
    state: dict[str, str] = field(default_factory=dict)
    """For each input that is the last run's output: that output."""
    resets: bool = False
    """Its fused LSTMs must be cleared before each run, as the source's layers started from zero."""
    divided: tuple[Divided, ...] = ()
    head: Head | None = None
    """Of a detector whose decoding was cut off."""
    source_preprocessing: Preprocessing | None = None
    """That of the source, whose own normalization was moved into this file's preprocessing."""
    version: int = VERSION

    def transposed(self, orders: Mapping[str, Order]) -> "Usage":
        """For a file whose outputs are transposed by those."""

        def moved(channels: Channels) -> Channels:
            return replace(channels, axis=orders[channels.output].index(channels.axis))

        def level(old: Level) -> Level:
            objectness = old.objectness and moved(old.objectness)
            return replace(old, box=tuple(map(moved, old.box)), scores=moved(old.scores), objectness=objectness)

        divided = tuple(
            replace(each, pieces={name: tuple(old[i] for i in orders[name]) for name, old in each.pieces.items()})
            for each in self.divided
        )
        head = self.head and replace(self.head, levels=tuple(map(level, self.head.levels)))
        return replace(self, divided=divided, head=head)


class _Versioned(msgspec.Struct):
    version: int


def usage_of(model: Model) -> Usage:
    """Without what is about tensors that the model no longer has, as after it was cut or split."""
    if (entry := entry_of(model, KEY)) is None:
        return Usage()
    try:
        if msgspec.json.decode(entry, type=_Versioned).version > VERSION:
            raise ModelError(f"{model.label}: its record '{KEY}' is from a newer edgewise; upgrade")
        usage = msgspec.json.decode(entry, type=Usage)
    except (msgspec.MsgspecError, InputError, RecursionError):
        raise ModelError(f"{model.label}: its record '{KEY}' is damaged; make the file again") from None
    inputs, outputs = ({value.name: value for value in side} for side in (model.graph.inputs, model.graph.outputs))

    def has(name: str, order: Order) -> bool:
        return name in outputs and sorted(order) == list(range(outputs[name].rank))

    levels = usage.head.levels if usage.head else ()
    read = [each for level in levels for each in (*level.box, level.scores, level.objectness) if each]
    return replace(
        usage,
        state={name: result for name, result in usage.state.items() if name in inputs and result in outputs},
        divided=tuple(each for each in usage.divided if each.pieces and all(has(*p) for p in each.pieces.items())),
        head=usage.head if all(c.output in outputs and 0 <= c.axis < outputs[c.output].rank for c in read) else None,
    )


def with_usage(model: Model, usage: Usage) -> Model:
    if usage == Usage() and entry_of(model, KEY) is None:
        return model
    return with_entry(model, KEY, msgspec.json.encode(usage).decode())


def noting(model: Model, usage: Usage) -> Model:
    """For a model that is run or converted, and so keeps its file's name and bytes."""
    return replace(with_usage(model, usage), source=model.source)


def resized_head(head: Head, old: Graph, new: Graph) -> Head:
    """For another size of picture. Anchors keep their size in pixels."""
    if head.coding == "priors":
        raise InputError("an SSD's prior boxes hold for one input size; export the model at the new one")
    shapes = {value.name: value.shape for value in new.outputs}
    (height, width, *_), (new_height, new_width, *_) = (picture_shape(each.inputs[0].type) for each in (old, new))

    def level(each: Level) -> Level:
        rows, columns = (
            size for axis, size in enumerate(shapes[each.scores.output]) if axis not in (0, each.scores.axis)
        )
        sizes = tuple((across * width / new_width, down * height / new_height) for across, down in each.sizes)
        return replace(each, rows=rows, columns=columns, sizes=sizes)

    return replace(head, levels=tuple(map(level, head.levels)))
