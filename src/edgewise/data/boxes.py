"""Pictures with labeled boxes, as YOLO's text files or COCO's JSON have them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np

from edgewise.data.naming import chosen_splits, split_named
from edgewise.data.pictures import looks_like_picture
from edgewise.data.sources import files_under
from edgewise.errors import InputError, located
from edgewise.files import as_text, read_file
from edgewise.graph import Array
from edgewise.units import plural

_MAX_BYTES = 2**30
_SLACK = 2
"""A box may go over the picture's edge, but one given in pixels goes much further."""
_NOT_LABELS = ("classes", "labels", "readme", "train", "val", "valid", "test", "license")
"""The text files that data sets keep beside their labels."""


@dataclass(frozen=True)
class Labeled:
    path: Path
    boxes: Array
    """Left, top, right and bottom, as shares of the picture's width and height."""
    classes: Array
    is_crowd: Array
    """A box around many objects, in which a detection is neither right nor wrong."""
    size: tuple[int, int] | None = None
    """The width and height that the labels state."""


@dataclass(frozen=True)
class BoxSet:
    pictures: list[Labeled]
    names: dict[int, str] | None = None
    """COCO's categories. YOLO's numbers are the model's own."""
    split: str | None = None
    notes: list[str] = field(default_factory=list)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: int
    height: int


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int
    name: str


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def has_boxes(path: Path) -> bool:
    """By its files' names alone."""
    if not path.is_dir():
        return path.suffix.lower() == ".json"
    files = files_under(path)
    stems = {file.stem for file in files if file.suffix.lower() not in (".txt", ".json")}
    return bool(_coco_files(files)) or any(
        file.stem in stems or "labels" in file.parent.parts[-2:] for file in _texts(files)
    )


def read_boxes(path: Path) -> BoxSet:
    if not path.is_dir():
        return _from_coco(path, path.parent.parent if path.parent.name == "annotations" else path.parent)
    files, split = _in_one_split(files_under(path), path)
    found = _coco_files(files)
    if len(found) > 1:
        raise InputError(f"{path}: it holds both {found[0].name} and {found[1].name}; name the one to use")
    return replace(_from_coco(found[0], path) if found else _from_yolo(files, path), split=split)


def _texts(files: Sequence[Path]) -> list[Path]:
    return [f for f in files if f.suffix.lower() == ".txt" and f.name.split(".")[0].lower() not in _NOT_LABELS]


def _coco_files(files: Sequence[Path]) -> list[Path]:
    words = ("coco", "annotation", "instances")
    return [f for f in files if f.suffix.lower() == ".json" and any(word in f.name.lower() for word in words)]


def _in_one_split(files: list[Path], folder: Path) -> tuple[list[Path], str | None]:
    """Of images/val and labels/val, or of valid/images and valid/labels."""
    names = {file: next(filter(split_named, file.relative_to(folder).parts[:-1]), None) for file in files}
    splits = {
        split_named(name): name for file, name in names.items() if name and file.suffix.lower() in (".txt", ".json")
    }
    if not (known := [split for split in splits if split]):
        return files, None
    chosen = splits[chosen_splits(known, "evaluate")[0]]
    return [file for file in files if names[file] == chosen], chosen


def _from_yolo(files: Sequence[Path], folder: Path) -> BoxSet:
    """A picture with no file of labels shows no object."""

    def key(file: Path) -> tuple[str, ...]:
        return tuple(
            part for part in file.relative_to(folder).with_suffix("").parts if part not in ("images", "labels")
        )

    labels = {key(file): file for file in _texts(files)}
    pictures = [file for file in files if file.suffix.lower() != ".txt" and looks_like_picture(file)]
    strays = sorted(labels.keys() - set(map(key, pictures)))
    if 2 * len(strays) >= len(labels):
        such = f", such as {labels[strays[0]].relative_to(folder)}" if strays else ""
        raise InputError(
            f"{folder}: {len(strays)} of its {plural(len(labels), 'file')} of labels match no picture{such}; "
            "put the boxes of images/NAME.jpg in labels/NAME.txt"
        )
    notes = [f"{plural(len(strays), 'file')} of labels matched no picture"] * bool(strays)
    if bare := sum(key(file) not in labels for file in pictures):
        notes.append(f"{plural(bare, 'picture')} had no file of labels, and counted as showing no object")
    return BoxSet([_yolo_labels(file, labels.get(key(file))) for file in pictures], notes=notes)


def _yolo_labels(picture: Path, path: Path | None) -> Labeled:
    """A picture without objects has an empty file, or none."""
    rows, text = [], as_text(read_file(path, _MAX_BYTES)) if path and path.stat().st_size else ""
    for number, line in enumerate(text.rstrip("\x1a").splitlines(), 1):
        if line.strip():
            with located(f"{path}, line {number}"):
                rows.append(_yolo_row(line))
    table = np.reshape(rows, (-1, 5))
    return Labeled(picture, table[:, 1:], table[:, 0].astype(np.int64), np.zeros(len(table), bool))


def _yolo_row(line: str) -> list[float]:
    """A class, and a box's center and size; or the corners of a polygon, whose bounding box is taken."""
    try:
        kind, *numbers = map(float, line.split())
    except ValueError:
        kind, numbers = -1, []
    if not (0 <= kind < 2**31 and kind.is_integer()) or len(numbers) < 4 or (len(numbers) > 5 and len(numbers) % 2):
        raise InputError("this is not a class number and a box; write it as in 0 0.5 0.5 0.2 0.1")
    if not all(1 - _SLACK <= each <= _SLACK for each in numbers):
        raise InputError("its box is not within 0 to 1; divide pixels by the picture's width and height")
    points = np.reshape(numbers[: len(numbers) // 2 * 2], (-1, 2))
    corners = (
        (points[0] - points[1] / 2, points[0] + points[1] / 2) if len(points) == 2 else (points.min(0), points.max(0))
    )
    return [kind, *corners[0], *corners[1]]


def _from_coco(path: Path, folder: Path) -> BoxSet:
    text = as_text(read_file(path, _MAX_BYTES))
    with located(path):
        try:
            coco = msgspec.json.decode(text, type=_Coco, strict=False)
        except msgspec.MsgspecError as error:
            raise InputError(f"this is not COCO's JSON of boxes ({error}); export the labels again") from None
        by_image: dict[int | str, list[_Annotation]] = {image.id: [] for image in coco.images}
        names = {each.id: each.name for each in coco.categories}
        for each in coco.annotations:
            if each.image_id not in by_image or each.category_id not in names:
                lacking = f"category {each.category_id}" if each.image_id in by_image else f"image {each.image_id}"
                raise InputError(f"an annotation is for {lacking}, which it does not list; export the labels again")
            by_image[each.image_id].append(each)
        anywhere = {file.name: file for file in files_under(folder)}
        pictures = []
        for image in coco.images:
            name = PureWindowsPath(image.file_name)
            beside = (root / name.as_posix() for root in (path.parent, folder))
            if (file := next(filter(Path.is_file, beside), anywhere.get(name.name))) is None:
                raise InputError(f"its picture {image.file_name} is not under {folder}; put the pictures there")
            if min(image.width, image.height) < 1:
                raise InputError(f"it gives no size for {image.file_name}; export the labels again")
            own = by_image[image.id]
            starts, sizes = np.split(
                np.reshape([each.bbox for each in own], (-1, 2, 2)) / (image.width, image.height), 2, 1
            )
            kinds, crowds = np.array([a.category_id for a in own], np.int64), np.array([a.iscrowd for a in own], bool)
            boxes = np.concatenate([starts, starts + sizes], 1).reshape(-1, 4)
            pictures.append(Labeled(file, boxes, kinds, crowds, (image.width, image.height)))
    return BoxSet(pictures, names)
