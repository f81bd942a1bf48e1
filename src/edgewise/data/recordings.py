"""Recordings of sound or of sensors as a data set: each window of each file is a sample."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from edgewise.data.front_ends import FrontEnd
from edgewise.data.naming import Use
from edgewise.data.pictures import looks_like_picture
from edgewise.data.sensor_tables import read_table
from edgewise.data.sound_files import Sound
from edgewise.data.sources import Listing, Source
from edgewise.data.spectrograms import features_of
from edgewise.data.spool import spooled
from edgewise.errors import InputError, located
from edgewise.graph import Array, TensorType
from edgewise.units import plural

Medium = Literal["sound", "sensors"]
_SUFFIXES: dict[str, Medium] = {
    **dict.fromkeys((".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"), "sound"),
    **dict.fromkeys((".csv", ".tsv"), "sensors"),
}
_BLOCK = 2**20


def medium_of(path: Path) -> Medium | None:
    """Of a file, by its name. Of a folder: none if it has a picture, and sound before tables, which may describe it."""
    if not path.is_dir():
        return None if path.name.startswith(".") else _SUFFIXES.get(path.suffix.lower())
    found, has_arrays = set(), False
    for file in (Path(root, name) for root, _, names in os.walk(path) for name in names):
        if (medium := _SUFFIXES.get(file.suffix.lower())) is None and looks_like_picture(file):
            return None
        found.add(medium)
        has_arrays |= file.suffix in (".npy", ".npz")
    return "sound" if "sound" in found else "sensors" if "sensors" in found and not has_arrays else None


class _Part(NamedTuple):
    """A stretch of one file that has one label."""

    file: int
    start: int
    length: int
    label: str = ""


class Recordings(Source):
    """One file, or class folders of them. A short one is padded, and a long one gives all its whole windows."""

    noun = "recording"

    def __init__(self, path: Path, tensor: TensorType, front: FrontEnd, stride: int | None, use: Use) -> None:
        self.front, self._tensor, self._stride = front, tensor, stride or front.frames * front.hop
        medium = "sound" if front.sample_rate else "sensors"
        self._listing = listing = Listing.of(path, use, lambda file: medium_of(file) == medium)
        self._sounds: dict[int, Sound] = {}
        self._values, self._offsets = np.zeros((0, 0)), dict[int, int]()
        self._noise: tuple[tuple[int, int], Array] | None = None
        self.notes: list[str] = []
        parts = [*(self._sound_parts() if front.sample_rate else self._sensor_parts())]
        if not any(part.length for part in parts):
            raise InputError(
                f"it holds no {'sound file' if front.sample_rate else 'CSV file'} that can be read; check the files"
            )
        counts = [1 + max(part.length - front.samples, 0) // self._stride for part in parts]
        self._parts, self._firsts = parts, np.cumsum([0, *counts])
        files = np.array([part.file for part in parts])
        self.split, self.held_out = listing.split, int(np.dot(counts, files >= len(listing.paths) - listing.held_out))
        self.groups = np.repeat(files if len(set(files.tolist())) > 1 else np.arange(len(parts)), counts)
        if any(part.label for part in parts) and not listing.classes:
            self.classes = sorted({part.label for part in parts if part.label})
            self.targets = [np.repeat([self.classes.index(part.label) if part.label else -1 for part in parts], counts)]
            if len({re.sub(r"\W", "", name.casefold()) for name in self.classes}) < len(self.classes):
                self.notes.append("some labels differ only in case or punctuation, and count as classes of their own")
        elif listing.classes:
            self.classes, self.targets = listing.classes, [np.repeat(listing.labels[files], counts)]
        self._require_signal()

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def samples(self, index: int) -> Array | None:
        """[samples, channels] of that window."""
        part, start = self._place(index)
        if not part.length or (self.targets and self.targets[0][index] < 0):
            return None
        if sound := self._sounds.get(part.file):
            with contextlib.suppress(InputError):
                return sound.read(start, self.front.samples)
            return None
        rows = self._values[self._offsets[part.file] :][
            start : min(start + self.front.samples, part.start + part.length)
        ]
        return np.pad(rows, ((0, self.front.samples - len(rows)), (0, 0)), "edge")

    def read(self, index: int) -> list[Array] | None:
        if (samples := self.samples(index)) is None:
            return None
        front, (part, start), noise = self.front, self._place(index), None
        if front.kind == "micro" and 2 * front.samples < (front.sample_rate or 0):  # a streaming model's few frames
            noise = (
                self._noise[1]
                if self._noise and self._noise[0] == (part.file, start)
                else np.zeros(front.mels, np.int64)
            )
            self._noise = (part.file, start + front.frames * front.hop), noise
        return [front.arranged(features_of(front, samples, noise), self._tensor)]

    def name(self, index: int) -> str:
        (part, start), rate = self._place(index), self.front.sample_rate
        if part.start == 0 and part.length < self.front.samples + self._stride:
            return self._listing.name(part.file)
        return f"{self._listing.name(part.file)} at " + (f"{start / rate:.2f} s" if rate else f"row {start + 1}")

    def moments(self) -> tuple[Array, Array]:
        """Of each sensor's channel, without a validation split: the mean, and the standard deviation or else 1."""
        held = (at for file, at in self._offsets.items() if file >= len(self._listing.paths) - self._listing.held_out)
        rows = self._values[: min(held, default=len(self._values))]
        blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
        mean = sum(block.sum(0, dtype=np.float64) for block in blocks) / np.float64(len(rows))
        spread = np.sqrt(sum(np.square(block - mean).sum(0) for block in blocks) / len(rows))
        return np.asarray(mean), np.where(spread > 1e-6 * np.abs(mean), spread, 1)

    def _place(self, index: int) -> tuple[_Part, int]:
        at = int(np.searchsorted(self._firsts, index, "right")) - 1
        return self._parts[at], self._parts[at].start + (index - int(self._firsts[at])) * self._stride

    def _sound_parts(self) -> Iterator[_Part]:
        front, paths = self.front, self._listing.paths
        for file, path in enumerate(paths):
            with contextlib.suppress(InputError) if len(paths) > 1 else contextlib.nullcontext():
                if medium_of(path) == "sound":
                    self._sounds[file] = Sound.at(path, front.sample_rate or 1)
            yield _Part(file, 0, self._sounds[file].samples if file in self._sounds else 0)
        needed = 2 * front.band[1] or front.sample_rate or 0
        if slow := [each.own_rate for each in self._sounds.values() if each.own_rate < needed]:
            lacking = f"nothing above {min(slow) // 2:,} Hz, where the front end reads up to {needed / 2:,.0f} Hz"
            self.notes.append(f"{plural(len(slow), 'recording')} at a low rate can hold {lacking}")

    def _sensor_parts(self) -> Iterator[_Part]:
        front, parts, jumps = self.front, list[_Part](), list[str]()

        def tables() -> Iterator[Sequence[Array]]:
            offset = 0
            for file, path in enumerate(self._listing.paths):
                if medium_of(path) != "sensors" or (self._listing.classes and self._listing.labels[file] < 0):
                    parts.append(_Part(file, 0, 0))
                    continue
                with located(self._listing.name(file)) if self._listing.folder != path else contextlib.nullcontext():
                    table = read_table(path, front.columns, None if self._listing.classes else front.label_column)
                    if (count := table.values.shape[1]) != front.features:
                        raise InputError(
                            f"it has {count} channels, and the model takes {front.features}; choose --columns"
                        )
                labels, size = table.labels or [""] * len(table.values), len(table.values)
                changes = (
                    row for row in range(1, size) if labels[row] != labels[row - 1] and not self._listing.classes
                )
                cuts, own = sorted({0, *table.gaps, *changes, size}), []
                for start, stop in itertools.pairwise(cuts):
                    if 2 * (stop - start) >= front.samples:  # a shorter one would be mostly padding
                        own.append(_Part(file, start, stop - start, labels[start]))
                parts.extend(own or [_Part(file, 0, size, labels[0])])
                jumps.extend(f"line {line} of {self._listing.name(file)}" for line in table.gaps.values())
                self._offsets[file], offset = offset, offset + size
                yield [table.values]

        self._values = next(iter(spooled(tables(), Path(tempfile.gettempdir()))), self._values)
        if jumps:
            self.notes.append(
                f"the time column has {plural(len(jumps), 'gap')}, first at {jumps[0]}; no window spans one"
            )
        return iter(parts)

    def _require_signal(self) -> None:
        windows = (each for each in map(self.samples, range(len(self))) if each is not None)
        if self.front.sample_rate and not any(np.ptp(each.astype(int)) > 2 for each in windows):
            raise InputError("it is silent throughout; check the microphone, and that the channels do not cancel")
        if not self.front.sample_rate and len(self._values) > 1 and not np.ptp(self._values, 0).any():
            raise InputError("its values never change; check the sensor, and the choice of --columns")
