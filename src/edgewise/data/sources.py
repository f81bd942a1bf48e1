"""Where samples and their targets come from: a folder of pictures, or arrays. Nothing is scaled here."""

import contextlib
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgewise.data.naming import Keys, Split, Use, chosen_splits, split_named
from edgewise.data.pictures import looks_like_picture, picture_levels, takes_pictures
from edgewise.errors import InputError
from edgewise.files import in_name_order, read_file
from edgewise.graph import Array, TensorType

MAX_PICTURE_BYTES = 2**28


class Source(ABC):
    classes: Sequence[str] = ()
    """The names of the class folders or the string labels of all splits, in sorted order."""
    targets: Sequence[Array] = ()
    """With the samples along their first axis. There are none for unlabeled data."""
    held_out = 0
    """So many samples, at the end, are the data's own validation split."""
    split: str | None = None
    """The folder or array that was chosen, where there were several."""
    are_pictures = False
    """Its arrays hold levels from 0 to 255, at the model's size."""
    noun = "picture"
    """What a file that is skipped did not hold."""
    groups: Array | None = None
    """Samples with the same number are parts of one recording, and must stay on one side of a split."""
    notes: Sequence[str] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int) -> list[Array] | None:
        """A batch of that one sample, or None if the file is not a picture or is in no class folder."""

    def name(self, index: int) -> str:
        return f"sample {index}"

    def samples(self, index: int) -> Array | None:
        """What its front end reads, if it is a recording."""
        return None


@dataclass(frozen=True)
class Listing:
    """The files of class folders, perhaps under train, val and test; or unlabeled files, or a single one."""

    folder: Path
    paths: list[Path]
    classes: Sequence[str] = ()
    labels: Array = field(default_factory=lambda: np.zeros(0, int))
    """For each file, if there are classes. -1 is for a file in no class folder."""
    held_out: int = 0
    split: str | None = None

    @classmethod
    def of(cls, folder: Path, use: Use, is_sample: Callable[[Path], bool]) -> "Listing":
        """A folder with no sample is no class."""
        if not folder.is_dir():
            return cls(folder, [folder])
        entries, split = _entries(folder), None
        parts = every = [entries]
        if splits := _splits(_classes(entries, is_sample)):
            listed = {split: _entries(folder / name) for split, name in splits.items()}
            chosen = chosen_splits(splits, use)
            parts, every, split = [listed[split] for split in chosen], [*listed.values()], splits[chosen[0]]
        classes = sorted({name for each in every for name in _classes(each, is_sample)})
        if splits and not _classes(parts[0], is_sample):  # as a competition's test pictures have no labels
            classes = []
        numbers = {name: number for number, name in enumerate(classes)}
        labels = [numbers.get(entry.name, -1) for part in parts for entry, files in part.items() for _ in files]
        paths = [path for part in parts for files in part.values() for path in files]
        held_out = sum(len(files) for part in parts[1:] for files in part.values())
        return cls(folder, paths, classes, np.array(labels, int), held_out, split)

    def name(self, index: int) -> str:
        path = self.paths[index]
        return path.name if path == self.folder else path.relative_to(self.folder).as_posix()


class Pictures(Source):
    are_pictures = True

    def __init__(self, folder: Path, tensor: TensorType, colors: str | None, use: Use) -> None:
        if not takes_pictures(tensor):
            raise InputError(f"a folder must hold pictures or recordings, but the model takes {tensor}; give an .npz")
        self._tensor, self._colors, self._listing = tensor, colors, Listing.of(folder, use, looks_like_picture)
        self.classes, self.held_out, self.split = self._listing.classes, self._listing.held_out, self._listing.split
        self.targets = [self._listing.labels] if self.classes else ()

    def __len__(self) -> int:
        return len(self._listing.paths)

    def read(self, index: int) -> list[Array] | None:
        with contextlib.suppress(InputError):
            if not self.targets or self.targets[0][index] >= 0:
                content = read_file(self._listing.paths[index], MAX_PICTURE_BYTES)
                return [picture_levels(content, self._tensor, self._colors)]
        return None

    def name(self, index: int) -> str:
        return self._listing.name(index)


def _entries(folder: Path) -> dict[Path, list[Path]]:
    return {path: files_under(path) if path.is_dir() else [path] for path in _visible(folder)}


def _classes(entries: Mapping[Path, Sequence[Path]], is_sample: Callable[[Path], bool]) -> list[str]:
    return [path.name for path, files in entries.items() if path.is_dir() and any(map(is_sample, files))]


def _splits(folders: Sequence[str]) -> dict[Split, str]:
    """A lone `train` among other folders is a class, like `truck`."""
    named = [(split, name) for name in folders if (split := split_named(name))]
    if len(dict(named)) < len(named):
        raise InputError(f"two of its folders {[name for _, name in named]} name one split; give one of them")
    return dict(named) if len(named) > 1 or len(folders) == 1 else {}


def _visible(folder: Path) -> list[Path]:
    try:
        return in_name_order(path for path in folder.iterdir() if not (path.is_dir() and _is_hidden(path.name)))
    except OSError as error:
        raise InputError(f"cannot list it ({error.strerror}); check its permissions") from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "_background_noise_")  # the latter is Speech Commands'


def files_under(folder: Path) -> list[Path]:
    found = list[Path]()
    for root, folders, names in os.walk(folder):
        folders[:] = itertools.filterfalse(_is_hidden, folders)
        found += map(Path(root).joinpath, names)
    return in_name_order(found)


class Arrays(Source):
    """`held_out` is the inputs and the targets of a validation split."""

    def __init__(
        self,
        inputs: Sequence[Array],
        targets: Sequence[Array],
        held_out: tuple[Sequence[Array], Sequence[Array]] | None = None,
    ) -> None:
        self._inputs, self.targets, self._count = inputs, targets, _count(*inputs, *targets)
        self._others: Sequence[Array] = ()
        if held_out:
            self._others, theirs = held_out
            self.held_out = _count(*self._others, *theirs)
            kinds = [[(a.shape[1:], a.dtype.kind in "SU") for a in side] for side in (targets, theirs)]
            if kinds[0] != kinds[1]:
                raise InputError("its splits' targets differ in shape or kind; save each split in the same way")
            self.targets = [np.concatenate(pair) for pair in zip(targets, theirs, strict=True)]

    @classmethod
    def named(cls, arrays: Mapping[str, Array], keys: Mapping[Split, Keys], use: Use) -> "Arrays":
        """String labels become the numbers of their places in sorted order."""
        is_labeled = use != "calibrate" and any(each.targets for each in keys.values())
        keys = {split: each for split, each in keys.items() if each.targets or not is_labeled}
        chosen = [keys[split] for split in chosen_splits(keys, use)]
        first, *others = (([arrays[k] for k in each.inputs], [arrays[k] for k in each.targets]) for each in chosen)
        source = cls(*first, *others)
        source.split = chosen[0].inputs[0] if len(keys) > 1 else None
        if len(source.targets) == 1 and source.targets[0].dtype.kind in "SU":
            if source.targets[0].size != len(source):
                raise InputError("it has several string labels for a sample; give one, or rows of 0 and 1")
            every = [_texts(arrays[each.targets[0]]) for each in keys.values()]
            source.classes = np.unique(np.concatenate(every)).tolist()
            source.targets = [np.searchsorted(source.classes, _texts(source.targets[0]))]
        return source

    def __len__(self) -> int:
        return self._count + self.held_out

    def read(self, index: int) -> list[Array]:
        arrays, row = (self._inputs, index) if index < self._count else (self._others, index - self._count)
        return [np.asarray(array[row : row + 1]) for array in arrays]


class Validated(Source):
    """One source's training samples, and then all of another as the validation split."""

    def __init__(self, own: Source, other: Source) -> None:
        self._own, self._other, self._count = own, other, len(own) - own.held_out
        self.classes, self.held_out, self.are_pictures = own.classes, len(other), own.are_pictures
        kinds = [(each.are_pictures, bool(each.classes), [y.shape[1:] for y in each.targets]) for each in (own, other)]
        if kinds[0] != kinds[1]:
            raise InputError("it is not saved or labeled as the training data is; give both in the same form")
        if unknown := [name for name in other.classes if name not in own.classes]:
            raise InputError(f"the training data has no class '{unknown[0]}'; name the classes alike in both")
        self.noun, self.notes = own.noun, [*own.notes, *other.notes]
        numbers = np.array([*map(own.classes.index, other.classes), -1])
        theirs = [numbers[other.targets[0]]] if other.classes else other.targets
        self.targets = [np.concatenate([a[: self._count], b]) for a, b in zip(own.targets, theirs, strict=True)]

    def __len__(self) -> int:
        return self._count + self.held_out

    def read(self, index: int) -> list[Array] | None:
        return self._own.read(index) if index < self._count else self._other.read(index - self._count)

    def samples(self, index: int) -> Array | None:
        return self._own.samples(index) if index < self._count else self._other.samples(index - self._count)

    def name(self, index: int) -> str:
        return self._own.name(index) if index < self._count else f"validation {self._other.name(index - self._count)}"


def _count(*arrays: Array) -> int:
    counts = [len(array) if array.ndim else 0 for array in arrays]
    if len(set(counts)) > 1:
        raise InputError(f"its arrays have {counts} samples; give each the same number, along the first axis")
    return counts[0]


def _texts(labels: Array) -> Array:
    texts = np.char.decode(labels, "utf-8", "replace") if labels.dtype.kind == "S" else labels.astype(str)
    return np.char.strip(texts).ravel()
