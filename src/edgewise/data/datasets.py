"""Samples from a folder of pictures, from NumPy's files or from raw ones. None has to fit in memory."""

import contextlib
import os
import shutil
import struct
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from edgewise.data.arrays import FAULTS
from edgewise.data.pictures import decode_picture, picture_shape, scale_pixels
from edgewise.errors import InputError, located
from edgewise.files import read_file
from edgewise.graph import Array, TensorType, Value

Pixels = tuple[float, float] | None
MAX_PICTURE_BYTES = 2**28
_INPUT_NAMES = ("x", "x_train", "X", "images", "inputs", "input", "data")
_TARGET_NAMES = ("y", "y_train", "Y", "labels", "targets", "target", "label")


class DataSet(ABC):
    classes: Sequence[str] = ()
    """The names of the class folders, if there are any."""
    targets: Sequence[Array] = ()
    """With the samples along their first axis. There are none for unlabelled data."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def inputs(self, index: int) -> list[Array] | None:
        """A batch of that one sample, or None if it is a stray file."""


class Pictures(DataSet):
    """A folder of class folders, in sorted order; or of unlabelled pictures."""

    def __init__(self, folder: Path, tensor: TensorType, pixels: Pixels) -> None:
        picture_shape(tensor)
        self._tensor, self._pixels = tensor, pixels
        by_class = {path.name: files for path in _visible(folder) if path.is_dir() and (files := _files_under(path))}
        loose = [path for path in _visible(folder) if not path.is_dir()]
        self.classes, self._paths = list(by_class), [path for files in by_class.values() for path in files] + loose
        if by_class:
            labels = [number for number, files in enumerate(by_class.values()) for _ in files]
            self.targets = [np.array(labels + [-1] * len(loose))]

    def __len__(self) -> int:
        return len(self._paths)

    def inputs(self, index: int) -> list[Array] | None:
        with contextlib.suppress(InputError):
            if not self.targets or self.targets[0][index] >= 0:
                return [decode_picture(read_file(self._paths[index], MAX_PICTURE_BYTES), self._tensor, self._pixels)]
        return None


def _visible(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not (path.is_dir() and _is_hidden(path.name)))
    except OSError as error:
        raise InputError(f"cannot list it ({error.strerror}); check its permissions") from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _files_under(folder: Path) -> list[Path]:
    found = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if not any(map(_is_hidden, path.relative_to(folder).parts[:-1])))


class Arrays(DataSet):
    def __init__(self, inputs: Sequence[Array], targets: Sequence[Array], tensor: TensorType, pixels: Pixels) -> None:
        counts = [len(array) if array.ndim else 0 for array in (*inputs, *targets)]
        if len(set(counts)) > 1:
            raise InputError(f"its arrays have {counts} samples; give each the same number, along the first axis")
        if pixels and (len(inputs) > 1 or inputs[0].dtype != np.uint8):
            raise InputError("only uint8 arrays are pixels, and others are taken as they are; drop --pixels")
        self._inputs, self.targets, self._tensor, self._pixels, self._count = inputs, targets, tensor, pixels, counts[0]

    def __len__(self) -> int:
        return self._count

    def inputs(self, index: int) -> list[Array]:
        arrays = [np.asarray(array[index : index + 1]) for array in self._inputs]
        return [scale_pixels(arrays[0] / 255, self._tensor, self._pixels)] if self._pixels else arrays


def open_data(
    path: Path, inputs: Sequence[Value], outputs: Sequence[Value], pixels: Pixels = None, expected: Path | None = None
) -> DataSet:
    """The values are a model's, for one sample. With `expected`, both files are raw, as onert's trainer takes them."""
    tensor = inputs[0].type
    if expected is not None:
        reals = [np.dtype(np.float32)] * len(outputs)
        given, targets = _raw(path, inputs, [value.dtype.numpy for value in inputs]), _raw(expected, outputs, reals)
        with located(path):
            return Arrays(given, targets, tensor, pixels)
    with located(path):
        if path.is_dir():
            if len(inputs) != 1:
                raise InputError(f"this is a folder, but the model takes {len(inputs)} inputs; give an .npz")
            return Pictures(path, tensor, pixels)
        return Arrays(*_sorted_out(_mapped(path), inputs, outputs), tensor, pixels)


def _raw(path: Path, values: Sequence[Value], dtypes: Sequence[np.dtype]) -> list[Array]:
    """Every sample of the first tensor, and then every sample of the next."""
    sizes = [value.type.size * dtype.itemsize for value, dtype in zip(values, dtypes, strict=True)]
    try:
        whole = np.memmap(path, np.uint8, "r")
    except (OSError, ValueError):
        raise InputError(f"{path}: it is missing, empty or unreadable; check the path") from None
    count, left_over = divmod(len(whole), max(sum(sizes), 1))
    if left_over:
        raise InputError(
            f"{path}: {len(whole):,} B is no multiple of a sample's {sum(sizes):,} B; check its shape and type"
        )
    parts = np.split(whole, np.cumsum(sizes[:-1], dtype=int) * count)
    return [part.view(dtype).reshape(count, *v.shape) for part, v, dtype in zip(parts, values, dtypes, strict=True)]


def _mapped(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return {"x": _map(file, 0)}
            with zipfile.ZipFile(file) as archive:
                return {
                    entry.filename.removesuffix(".npy"): _map_entry(file, archive, entry)
                    for entry in archive.infolist()
                }
    except FileNotFoundError:
        raise InputError("no such file or folder; check the path") from None
    except (*FAULTS, struct.error):
        remedy = "save it again with numpy.savez, or name raw targets with --expected"
        raise InputError(f"this is no folder, nor a whole .npz or .npy of plain arrays; {remedy}") from None


def _map_entry(file: IO[bytes], archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    if entry.compress_type == zipfile.ZIP_STORED:
        file.seek(entry.header_offset + 26)  # the lengths of the name and the extra field end the local header
        return _map(file, entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))
    with tempfile.TemporaryFile() as unpacked, archive.open(entry) as packed:
        shutil.copyfileobj(packed, unpacked)
        return _map(unpacked, 0)


def _map(file: IO[bytes], offset: int) -> Array:
    file.seek(offset)
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise TypeError(dtype)
    return (
        np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")
        if all(shape)
        else np.empty(shape, dtype)
    )


def _sorted_out(
    arrays: dict[str, Array], inputs: Sequence[Value], outputs: Sequence[Value]
) -> tuple[list[Array], list[Array]]:
    """The inputs and the targets: by the model's names, by usual ones, or in order."""

    def named(values: Sequence[Value], usual: Sequence[str]) -> list[str]:
        own = [value.name for value in values if value.name in arrays]
        return own or [name for name in usual if name in arrays][: len(values) == 1]

    given = named(inputs, _INPUT_NAMES) or [name for name in arrays if name not in _TARGET_NAMES][: len(inputs)]
    if len(given) != len(inputs):
        raise InputError(f"it holds {list(arrays)}, but the model takes {[v.name for v in inputs]}; save those, and y")
    targets = [name for name in named(outputs, _TARGET_NAMES) or arrays if name not in given]
    return [arrays[name] for name in given], [arrays[name] for name in targets]
