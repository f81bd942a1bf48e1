"""WAV, FLAC and Ogg files, as mono 16-bit samples at the rate that a model wants."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgewise.data.front_ends import FULL_SCALE
from edgewise.errors import InputError
from edgewise.graph import Array

_MARGIN = 0.05
"""Seconds on each side of a part, for the resampler's filter."""


class Sound(NamedTuple):
    path: Path
    own_rate: int
    rate: int
    samples: int
    """At `rate`."""

    @classmethod
    def at(cls, path: Path, rate: int) -> "Sound":
        with _opened(path) as file:
            if not file.frames:
                raise InputError("it holds no sound; record it again")
            return cls(path, file.samplerate, rate, max(round(file.frames * rate / file.samplerate), 1))

    def read(self, start: int, count: int) -> Array:
        """int16 [count, 1], with silence after its end."""
        common = math.gcd(self.own_rate, self.rate)
        own, new = self.own_rate // common, self.rate // common  # a block starts at a sample of both rates
        margin = math.ceil(_MARGIN * common) * (own != new)
        first, last = max(start // new - margin, 0), math.ceil((start + count) / new) + margin
        with _opened(self.path) as file:
            if first:
                file.seek(min(first * own, file.frames))
            levels = file.read((last - first) * own, "float32", always_2d=True).mean(1)
        if own != new:
            import soxr

            levels = soxr.resample(levels, self.own_rate, self.rate)
        part = as_pcm(levels[start - first * new :][:count])
        return np.pad(part, (0, count - len(part)))[:, None]


def as_pcm(levels: Array) -> Array:
    """From -1 to 1."""
    return np.asarray(np.clip(np.rint(np.nan_to_num(levels) * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1), np.int16)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except (soundfile.SoundFileError, OSError, UnicodeError) as error:
        cause = str(getattr(error, "error_string", error)).rstrip(".").lower()
        raise InputError(f"it cannot be read as sound ({cause}); save it again as WAV, FLAC or Ogg") from None
