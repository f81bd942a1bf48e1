"""Typical inputs for calibrating and comparing, as real numbers in a model's shapes. One at a time is in memory."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import overload

import numpy as np

from edgewise.data.datasets import Data as Data, open_data
from edgewise.data.preprocessing import PixelFormat as PixelFormat, Preprocessing, usual_range
from edgewise.errors import InputError, located
from edgewise.graph import Array, DType, TensorType, Value
from edgewise.ops.qparams import Range
from edgewise.units import plural

MADE_UP = "made-up inputs"


class Samples(Sequence[list[Array]]):
    def __init__(self, read: Callable[[int], list[Array]], places: Sequence[int], label: str) -> None:
        self._read, self._places, self.label = read, places, label
        self.notes: list[str] = []
        """Messages about how the data was interpreted."""
        self.pixels: Range | None = None
        """If they are pictures, the least and greatest value that a pixel could have."""
        self.preprocessing: Preprocessing | None = None
        self.constant: list[int] = []
        """The positions of the inputs that are the same in every sample."""

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> list[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "list[Array] | Samples":
        if isinstance(index, slice):
            return self._at(self._places[index])
        return self._read(self._places[index])

    def spread(self, most: int) -> "Samples":
        """From all over the data, which is often sorted by class."""
        return self._at([self._places[i] for i in evenly(len(self), most)])

    def divided(self, count: int) -> tuple["Samples", "Samples"]:
        """The others, and `count` samples: one by lot from each stretch, so that no pattern in the data decides."""
        starts = evenly(len(self), count)
        drawn = set(np.random.default_rng(0).integers(starts, [*starts[1:], len(self)]).tolist()) if count else set()
        rest, taken = ([at for i, at in enumerate(self._places) if (i in drawn) is side] for side in (False, True))
        return self._at(rest), self._at(taken)

    def mapped(self, change: Callable[[list[Array]], list[Array]]) -> "Samples":
        return self.read_by(lambda index: change(self[index]))

    def read_by(self, read: Callable[[int], list[Array]]) -> "Samples":
        """As many, with the same notes."""
        other = self._at(range(len(self)))
        other._read = read
        return other

    def _at(self, places: Sequence[int]) -> "Samples":
        subset = copy.copy(self)
        subset._places = places
        return subset


def evenly(count: int, most: int) -> list[int]:
    taken = min(count, most)
    return [i * count // taken for i in range(taken)]


def open_samples(
    data: Data,
    inputs: Sequence[Value],
    format: PixelFormat,
    most: int,
    aliases: Mapping[str, int] | None = None,
    *,
    is_consecutive: bool = False,
) -> Samples:
    """At most `most`, each of which is read once here, so that a fault shows before any work is done.

    An array of a quantized input's own type holds its stored elements.
    """
    if most < 1:
        raise InputError(f"{most} samples are too few; take at least 1")
    found = open_data(data, inputs, [], format, use="calibrate", aliases=aliases)

    def read(place: int) -> list[Array]:
        with located(found.label):
            if (arrays := found.reals(place)) is None:
                raise InputError("a picture changed while it was in use; try again")
        return arrays

    places, first, constant = list[int](), list[Array](), list(range(len(inputs)))
    tried = evenly(min(len(found), most) if is_consecutive else len(found), most)
    with located(found.label):
        for place in tried:
            if (arrays := found.reals(place)) is not None:
                places.append(place)
                first = first or arrays
                constant = [i for i in constant if np.array_equal(arrays[i], first[i])]
        if not places:
            raise InputError("it holds no sample that can be read; give pictures, or arrays of inputs")
    samples = Samples(read, places, found.label)
    samples.notes, samples.constant, samples.preprocessing = [*found.notes], constant, found.preprocessing
    samples.pixels = found.preprocessing.range if found.preprocessing and not found.is_beyond_white else None
    if skipped := len(tried) - len(places):
        samples.notes.append(f"skipped {plural(skipped, 'file')} that could not be read as a {found.source.noun}")
    return samples


def made_up(inputs: Sequence[Value], count: int, *, most_index: int = 0) -> Samples:
    """Multi-scale noise, which activates the deeper layers of a network more than white noise does."""

    def noise(tensor: TensorType, rng: np.random.Generator) -> Array:
        if not (tensor.is_quantized or tensor.dtype.is_float or tensor.dtype in (DType.UINT8, DType.INT8)):
            return rng.integers(0, most_index + 1, tensor.shape).astype(tensor.dtype.numpy)  # they may be indices
        total = np.zeros(tensor.shape)
        for grain in (1, 4, 16, 64):
            cells = [np.arange(size) // (grain if size >= 24 else 1) for size in tensor.shape]
            total += rng.uniform(-1, 1, tensor.shape)[np.ix_(*cells)] if tensor.size else 0
        low, high = usual_range(tensor, (0, 1))
        return np.asarray(low + np.clip(0.5 + total / 6, 0, 1) * (high - low), np.float32)

    def read(seed: int) -> list[Array]:
        return [noise(value.type, np.random.default_rng((seed, i))) for i, value in enumerate(inputs)]

    return Samples(read, range(count), MADE_UP)
