"""The data, divided once into training, validation and test samples, and kept on disk at each input size."""

import functools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edgewise.data.datasets import DataSet
from edgewise.errors import InputError, located
from edgewise.graph import Array, Shape, Value
from edgewise.progress import Progress
from edgewise.training.feature_cache import split_rows

TEST_SHARE, VALIDATION_SHARE = 0.1, 0.05
MOST_TESTED, MOST_VALIDATED = 1000, 500
LEAST_SAMPLES = 12


class Rows:
    """Arrays of one shape in an unnamed file. They are read and not mapped, so that memory does not grow with them."""

    def __init__(self, files: ExitStack, folder: Path) -> None:
        self._file = files.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))  # noqa: SIM115
        self._like = np.zeros(0)

    def put(self, row: int, array: Array) -> None:
        self._like = array
        self._file.seek(row * array.nbytes)
        self._file.write(array.tobytes())

    def __getitem__(self, rows: Array) -> Array:
        batch = np.empty((len(rows), *self._like.shape), self._like.dtype)
        for row, target in zip(rows.tolist(), batch.reshape(len(rows), -1), strict=True):
            self._file.seek(row * self._like.nbytes)
            self._file.readinto(target.data)
        return batch


class Examples:
    """A sample goes by its row, in the order in which the samples were read."""

    def __init__(
        self, open_for: Callable[[Sequence[Value]], DataSet], inputs: Sequence[Value], files: ExitStack, folder: Path
    ) -> None:
        """`open_for` gives the data set for a model with those inputs."""
        self.open_for, self.data = open_for, open_for(inputs)
        self.new_rows = functools.partial(Rows, files, folder)
        self.places: list[int] = []
        """Of each row, in the data set."""
        self.recordings, self.skipped = self.new_rows(), 0
        self.training = self.validation = self.test = np.zeros(0, int)
        self._stored: dict[Shape, list[Rows]] = {}
        self._waiting: dict[Shape, tuple[DataSet, Array]] = {}

    def read(self, most: int | None, deadline: float, seed: int, report: Progress) -> int:
        """The test samples first, and then others in a random order, until the deadline or the `most` tried."""
        data, rng, tried = self.data, np.random.default_rng(seed), 0
        labels = data.targets[0] if data.targets else np.zeros(len(data))
        groups = np.arange(len(data)) if data.source.groups is None else data.source.groups
        if 0 < data.source.held_out < len(data):
            rest, test = np.split(np.arange(len(data)), [len(data) - data.source.held_out])
            test = rng.permutation(test)[: 10 * MOST_TESTED]
        else:
            rest, test = split_rows(labels, min(TEST_SHARE, MOST_TESTED / max(len(data), 1)), seed, groups)
        others, checked = split_rows(
            labels[rest], min(VALIDATION_SHARE, MOST_VALIDATED / max(len(rest), 1)), seed, groups[rest]
        )
        stored, ends = self._store(data.values), list[int]()
        for part in (test, rest[checked], rng.permutation(rest[others])):
            for place in part.tolist():
                is_late = len(ends) == 2 and len(self.places) > 2 * ends[1] and time.monotonic() > deadline
                if tried == most or (most is None and is_late):
                    break
                report("Reading the samples", (tried := tried + 1) / len(data))
                if self._put(data, place, stored, len(self.places)):
                    if data.has_recordings:
                        self.recordings.put(len(self.places), np.asarray(data.samples(place)))
                    self.places.append(place)
            ends.append(len(self.places))
        self.test, self.validation, self.training = np.split(np.arange(len(self.places)), ends[:2])
        self.skipped = tried - len(self.places)
        if len(self.places) < LEAST_SAMPLES or not (len(self.test) and len(self.validation) and len(self.training)):
            raise InputError(
                f"{data.label}: {len(self.places)} samples are too few to train and test on; give hundreds"
            )
        return tried

    def load(self, values: Sequence[Value], rows: Array) -> None:
        """Pictures of another size are read from the data set again, when they are first needed."""
        if (shape := values[0].shape) not in self._stored:
            self._waiting[shape] = self.open_for(values), np.ones(len(self.places), bool)
        stored = self._store(values)
        if shape in self._waiting:
            data, is_missing = self._waiting[shape]
            for row in rows[is_missing[rows]].tolist():
                if not self._put(data, self.places[row], stored, row):
                    raise InputError(f"{data.label}: a picture changed while it was in use; try again")
            is_missing[rows] = False

    def inputs(self, values: Sequence[Value], rows: Array) -> list[Array]:
        """Real numbers for those inputs."""
        self.load(values, rows)
        return [each[rows] for each in self._store(values)]

    def each(self, values: Sequence[Value], rows: Array) -> Iterator[list[Array]]:
        for row in rows:
            yield [
                x[0].astype(value.dtype.numpy) for value, x in zip(values, self.inputs(values, row[None]), strict=True)
            ]

    def _store(self, values: Sequence[Value]) -> list[Rows]:
        if values[0].shape not in self._stored:
            self._stored[values[0].shape] = [self.new_rows() for _ in values]
        return self._stored[values[0].shape]

    def _put(self, data: DataSet, place: int, stored: Sequence[Rows], row: int) -> bool:
        with located(data.label):
            arrays = data.reals(place)
        for rows, array in zip(stored, arrays or (), strict=False):
            is_narrow = data.preprocessing and max(map(abs, data.preprocessing.range)) < 2**11
            rows.put(row, array.astype(np.float16) if is_narrow else array)
        return arrays is not None
