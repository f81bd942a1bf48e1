"""How a picture's levels become a model's input values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.data.front_ends import FrontEnd
from edgewise.errors import InputError
from edgewise.graph import Array, TensorType
from edgewise.ops.qparams import Range, range_of

Pixels = tuple[float, float] | None
"""The real values of black and of white."""


@dataclass(frozen=True)
class Preprocessing:
    """A channel's real value is (black + level / 255 * (white - black) - mean) / std."""

    pixels: tuple[float, float] = (0.0, 1.0)
    """Black and white."""
    mean: tuple[float, ...] = (0.0,)
    """One number, or one for each channel in the model's order. So is `std`."""
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    """The model takes blue first."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.pixels, *self.mean, *self.std))) or not (self.mean and self.std):
            raise InputError("--pixels, --mean and --std must be finite; give the numbers that were used in training")
        if not all(self.std):
            raise InputError("--std holds a zero; give the standard deviations that were used in training")
        if len({len(self.mean), len(self.std)} - {1}) > 1:
            raise InputError("--mean and --std differ in length; give one number, or one for each channel")

    def affine(self, channels: int) -> tuple[Array, Array]:
        """For each channel in the model's order, the gain and offset of real = level * gain + offset."""
        if {len(self.mean), len(self.std)} - {1, channels}:
            raise InputError(
                f"--mean and --std do not suit the input; give one number, or one for each of {channels} channels"
            )
        (black, white), mean, std = self.pixels, np.broadcast_to(self.mean, channels), np.array(self.std)
        return np.broadcast_to((white - black) / 255 / std, channels), (black - mean) / std

    def apply(self, levels: Array, axis: int) -> Array:
        """The levels go from 0 to 255, with red first along `axis`, which counts from the end."""
        gain, offset = (each.reshape(-1, *[1] * (-axis - 1)) for each in self.affine(levels.shape[axis]))
        return np.ascontiguousarray((np.flip(levels, axis) if self.bgr else levels) * gain + offset, np.float32)

    @property
    def range(self) -> Range:
        """The least and greatest value that a pixel can have."""
        ends = self._ends()
        return float(ends.min()), float(ends.max())

    def matches(self, other: "Preprocessing") -> bool:
        """To half a level, however they are spelled: --pixels=-1,1 is --mean=0.5 --std=0.5."""
        ours, theirs = self._ends(), other._ends()
        if self.bgr != other.bgr or len({ours.shape[1], theirs.shape[1]} - {1}) > 1:
            return False
        return bool((np.abs(ours - theirs) <= np.abs(ours[1] - ours[0]) / 510).all())

    @property
    def flags(self) -> str:
        usual, names = Preprocessing(), ("pixels", "mean", "std")
        named = [name for name in names if getattr(self, name) != getattr(usual, name)] or ["pixels"]
        words = [f"--{name}={','.join(f'{number:.7g}' for number in getattr(self, name))}" for name in named]
        return " ".join(words + ["--bgr"] * self.bgr)

    def _ends(self) -> Array:
        gain, offset = self.affine(max(len(self.mean), len(self.std)))
        return np.array([offset, offset + 255 * gain])


@dataclass(frozen=True)
class PixelFormat:
    """The preprocessing flags of a command, and what the model's file says."""

    pixels: Pixels = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    declared: str | None = None
    """The color space that a Core ML model states."""
    recorded: Preprocessing | None = None
    front_end: FrontEnd | None = None
    stride: int | None = None
    """Between the windows of a recording."""

    @property
    def is_given(self) -> bool:
        return self.bgr or any(each is not None for each in (self.pixels, self.mean, self.std))

    def require_data(self, data: object) -> None:
        if data is None and self.is_given:
            raise InputError("--pixels, --mean, --std and --bgr describe the data; give --data too, or drop them")

    def resolve(self, tensor: TensorType) -> Preprocessing:
        """The flags if any is given, or else the record.

        By default pixels span an integer input's whole range, 0 to 255 in a declared image, and else 0 to 1.
        """
        if self.recorded and not self.is_given:
            return self.recorded
        usual: Range = (0, 255 if self.declared else 1)
        black, white = self.pixels or (usual_range(tensor, usual) if self.mean is self.std is None else usual)
        mean, std = _numbers(self.mean, 0), _numbers(self.std, 1)
        return Preprocessing((float(black), float(white)), mean, std, self.bgr or self.declared == "bgr")

    def contradictions(self, tensor: TensorType) -> Iterator[str]:
        if self.recorded and not (used := self.resolve(tensor)).matches(self.recorded):
            yield (
                f"the model records the preprocessing {self.recorded.flags}, but {used.flags} was used; "
                "leave out those flags to use the record"
            )


def usual_range(tensor: TensorType, otherwise: Range) -> Range:
    return range_of(tensor) if tensor.is_quantized else tensor.dtype.limits if tensor.dtype.is_integer else otherwise


def _numbers(given: Sequence[float] | None, default: float) -> tuple[float, ...]:
    return tuple(np.array(default if given is None else given, np.float64).ravel().tolist())
