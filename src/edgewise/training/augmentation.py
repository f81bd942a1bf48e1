"""Random changes to a batch of pictures, which should leave their classes as they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgewise.data.datasets import DataSet
from edgewise.data.pictures import picture_shape, picture_type, takes_pictures
from edgewise.errors import InputError
from edgewise.graph import Array, Value
from edgewise.training import sound_augmentation
from edgewise.training.sound_augmentation import SoundAugmentation, noise_in

PICTURE_KINDS = ("shift", "flip", "color")
KINDS = tuple(dict.fromkeys((*PICTURE_KINDS, *sound_augmentation.KINDS)))
SHIFT = 1 / 12
"""Of the height and the width, each way. The edge is repeated."""
COLOR = 0.2
"""Of the contrast; and of the brightness, in the picture's standard deviations. Each channel gets a quarter more."""


def kinds_named(names: Sequence[str]) -> tuple[str, ...]:
    words = {
        word.replace("colour", "color")
        for name in ([names] if isinstance(names, str) else names)
        for word in name.split(",")
    }
    for word in sorted(words - {*KINDS, "none"}):
        raise InputError(f"there is no augmentation '{word}'; choose from {', '.join(KINDS)}, or none")
    return tuple(kind for kind in KINDS if kind in words)


def is_one_picture(inputs: Sequence[Value]) -> bool:
    return len(inputs) == 1 and takes_pictures(picture_type(inputs[0].type))


def augmentation_for(
    kinds: Sequence[str], data: DataSet, inputs: Sequence[Value], *, has_positions: bool, noise: Path | None = None
) -> "Augmentation | SoundAugmentation | None":
    """With `has_positions`, the targets belong to places in the input. `noise` is a folder of recordings."""
    front, kinds = data.format.front_end if data.has_recordings else None, [*kinds, *["noise"] * bool(noise)]
    suited = (
        PICTURE_KINDS
        if front is None
        else [each for each in sound_augmentation.KINDS if front.sample_rate or each != "noise"]
    )
    for kind in (each for each in kinds if each not in suited):
        raise InputError(f"this data cannot be augmented by {kind}; choose from {', '.join(suited)}")
    if has_positions and {"shift", "flip"} & set(kinds):
        raise InputError("a shift or a flip would move the input and not its targets; choose other --augment")
    if kinds and front:
        if "noise" in kinds and noise is None:
            raise InputError("--augment noise needs recordings of noise; name their folder with --noise")
        return SoundAugmentation(kinds, inputs[0], front, noise_in(noise, front) if noise else None)
    if kinds and not is_one_picture(inputs):
        raise InputError("--augment is for recordings, or a model that takes one picture; leave it out")
    return Augmentation(kinds, inputs[0]) if kinds else None


@dataclass(frozen=True)
class Augmentation:
    kinds: Sequence[str]
    input: Value

    def __call__(self, batch: Array, rng: np.random.Generator) -> Array:
        """Real numbers, with the samples along the first axis."""
        if "shift" in self.kinds or "flip" in self.kinds:
            batch = self.moved(
                batch, rng.random(len(batch)) < 0.5 * ("flip" in self.kinds), rng if "shift" in self.kinds else None
            )
        if "color" in self.kinds:
            pixels, shape = self._pixels(batch).astype(np.float32), (len(batch), 1, 1, 1)
            mean, spread = (figure(pixels, (1, 2, 3), keepdims=True) for figure in (np.mean, np.std))
            contrast, brightness = rng.uniform(-COLOR, COLOR, (2, *shape)).astype(np.float32)
            tint = rng.uniform(-COLOR / 4, COLOR / 4, (*shape[:3], pixels.shape[3])).astype(np.float32)
            batch = self._like(batch, pixels * (1 + contrast) + (spread * (brightness + tint) - mean * contrast))
        return batch

    def moved(self, batch: Array, mirrored: Array, rng: np.random.Generator | None = None) -> Array:
        """With `rng`, also shifted."""
        pixels = self._pixels(batch)
        reach = [round(size * SHIFT) * (rng is not None) for size in pixels.shape[1:3]]
        padded, result = (
            np.pad(pixels, ((0, 0), (reach[0],) * 2, (reach[1],) * 2, (0, 0)), "edge"),
            np.empty_like(pixels),
        )
        corners = rng.integers(0, 2 * np.array(reach) + 1, (len(batch), 2)) if rng else np.zeros((len(batch), 2), int)
        for i, (top, left) in enumerate(corners.tolist()):
            part = padded[i, top : top + pixels.shape[1], left : left + pixels.shape[2]]
            for channel in range(pixels.shape[3]) if mirrored[i] else ():  # far quicker than a few channels at a time
                result[i, :, :, channel] = part[:, ::-1, channel]
            if not mirrored[i]:
                result[i] = part
        return self._like(batch, result)

    def _pixels(self, batch: Array) -> Array:
        height, width, channels, is_planar = picture_shape(picture_type(self.input.type))
        if is_planar:
            return batch.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        return batch.reshape(-1, height, width, channels)

    def _like(self, batch: Array, pixels: Array) -> Array:
        is_planar = picture_shape(picture_type(self.input.type))[3]
        return (pixels.transpose(0, 3, 1, 2) if is_planar else pixels).reshape(batch.shape)
