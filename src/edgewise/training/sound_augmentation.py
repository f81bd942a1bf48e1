"""Random changes to a batch of recordings, before and after their front end."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgewise.data.front_ends import FULL_SCALE, FrontEnd
from edgewise.data.recordings import medium_of
from edgewise.data.sound_files import Sound, as_pcm
from edgewise.data.sources import files_under
from edgewise.data.spectrograms import features_of
from edgewise.errors import InputError
from edgewise.graph import Array, Value

KINDS = ("shift", "gain", "noise", "mask")
SHIFT, MASK = 0.1, 0.15
"""Of the window, each way; and at most, of the frames and of the features."""
GAIN, SENSOR_GAIN = 6, 1
"""Decibels, each way."""
NOISY, SIGNAL_TO_NOISE = 0.8, (5, 30)
"""The share of the samples that get noise, and how many decibels it lies below them."""
_MOST_NOISE = 2**24
"""Samples, over all files."""


def noise_in(folder: Path, front: FrontEnd) -> Array:
    """An equal stretch of each of its recordings, joined."""
    sounds = []
    for path in files_under(folder) if folder.is_dir() else [folder]:
        with contextlib.suppress(InputError):
            sounds += [Sound.at(path, front.sample_rate or 1)] if medium_of(path) == "sound" else []
    parts = [each.read(0, min(each.samples, max(_MOST_NOISE // len(sounds), 1)))[:, 0] for each in sounds]
    if not any(each.any() for each in parts):
        raise InputError(f"{folder}: it holds no sound; give --noise a folder of WAV, FLAC or Ogg files")
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class SoundAugmentation:
    """It serves for sensors too."""

    kinds: Sequence[str]
    input: Value
    front: FrontEnd
    noise: Array | None = None

    def __call__(self, batch: Array, rng: np.random.Generator) -> Array:
        """From [recordings, samples, channels] to the real values of the input."""
        front, (count, length, _), levels = self.front, batch.shape, batch.astype(np.float32)
        if "shift" in self.kinds and (reach := round(SHIFT * length)):
            padded = np.pad(levels, ((0, 0), (reach, reach), (0, 0)), "constant" if front.sample_rate else "edge")
            levels = np.stack(
                [each[at : at + length] for each, at in zip(padded, rng.integers(0, 2 * reach + 1, count), strict=True)]
            )
        if self.noise is not None:
            noise = self.noise.take(rng.integers(len(self.noise), size=(count, 1)) + np.arange(length), mode="wrap")[
                ..., None
            ]
            ours, theirs = (each.std((1, 2), np.float32) for each in (levels, noise))
            gains = (
                ours
                / np.maximum(theirs, 1)
                * 10 ** (-rng.uniform(*SIGNAL_TO_NOISE, count) / 20)
                * (rng.random(count) < NOISY)
            )
            levels += gains[:, None, None] * noise
        if "gain" in self.kinds:
            levels *= 10 ** (rng.uniform(-1, 1, (count, 1, 1)) * (GAIN if front.sample_rate else SENSOR_GAIN) / 20)
        features = features_of(front, as_pcm(levels / FULL_SCALE) if front.sample_rate else levels)
        for each in features if "mask" in self.kinds else ():  # SpecAugment (Park and others, 2019)
            means, (times, bands) = each.mean(0), (_stretch(size, rng) for size in each.shape)
            each[times] = means
            each[:, bands] = means[bands]
        return front.arranged(features, self.input.type)


def _stretch(size: int, rng: np.random.Generator) -> slice:
    length = rng.integers(int(MASK * size) + 1)
    return slice(start := rng.integers(size - length + 1), start + length)
