"""A CSV recording of sensors: a row for each moment, as loggers write it and as spreadsheets save it."""

import csv
import io
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgewise.data.time_tables import TOTALS, decimal_mark, is_number, signed_number
from edgewise.errors import InputError
from edgewise.files import as_text, read_file
from edgewise.graph import Array

_MAX_BYTES, _SAMPLED_ROWS = 2**28, 500
_TIME = re.compile(
    r"((elapsed[ _]?)?time[ _]?(stamp)?|t|ts|date[ _]?(time)?|ms|millis|micros|seconds)([ _]*[(\[]?[mun]?s(ec)?[)\]]?)?"
)
_COUNTERS, _LABELS = ("", "index", "id", "sample", "row", "n"), ("label", "class", "activity", "gesture", "target")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")
"""But not a spreadsheet's error, such as #N/A."""
_GAP = 5
"""Times the usual step of the time column."""


class SensorTable(NamedTuple):
    columns: list[str]
    """Of the values. Empty if there is no header."""
    values: Array
    labels: list[str] | None
    gaps: dict[int, int]
    """The rows before which time jumps, with their lines."""


def read_table(path: Path, columns: Sequence[str] = (), label_column: str | None = None) -> SensorTable:
    """By default, every column but those of time, of row numbers, of labels and of text alone."""
    content = read_file(path, _MAX_BYTES)
    if content.startswith((b"PK", b"\xd0\xcf")):
        raise InputError("this is a workbook; save the sheet as CSV")
    header, rows = _header_and_rows(as_text(content))
    names, width = [name.casefold() for name in header], max(len(cells) for _, cells in rows)
    for line, cells in rows:
        if header and len(cells) > len(header):
            raise InputError(f"line {line} has more cells than the header; quote decimal commas, or use points")

    def place(name: str) -> int:
        if names.count(wanted := name.strip().casefold()) == 1:
            return names.index(wanted)
        if not header and wanted.isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        known = (
            f"its columns are {', '.join(filter(None, header))}"
            if header
            else "it has no header, so number them from 1"
        )
        raise InputError(f"it has {'two columns' if wanted in names else 'no column'} named '{name}'; {known}")

    label = place(label_column) if label_column else next((i for i, name in enumerate(names) if name in _LABELS), None)
    time = next((i for i, name in enumerate(names) if _TIME.fullmatch(name)), None)
    others = (
        [i for i, name in enumerate(names) if not (_TIME.fullmatch(name) or name in _COUNTERS)]
        if header
        else range(width)
    )
    chosen = [*map(place, columns)] or [
        i for i in others if i != label and (not header or any(i < len(c) and is_number(c[i]) for _, c in rows))
    ]
    sampled = (
        (line, cells[i].lstrip("-\u2212")) for line, cells in rows[:_SAMPLED_ROWS] for i in chosen if i < len(cells)
    )
    mark = decimal_mark((line, cell) for line, cell in sampled if is_number(cell))
    values = (
        np.stack([_column(rows, i, header[i] if header else str(i + 1), mark) for i in chosen], -1)
        if chosen
        else np.zeros((0, 0))
    )
    labels = None if label is None else [cells[label] if label < len(cells) else "" for _, cells in rows]
    return SensorTable(
        [header[i] for i in chosen if header], values.astype(np.float32), labels, _gaps(rows, time, mark)
    )


def _header_and_rows(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Titles, comments, empty rows, totals, notes at the end, and a repeated header are left out."""
    lines = list(io.StringIO(text, newline=None))
    middle = [line for line in lines[len(lines) // 2 :][:_SAMPLED_ROWS] if line.strip() and not line.startswith("#")]
    separator = next((each for each in ";\t|," if 2 * sum(each in line for line in middle) > len(middle)), None)
    try:
        reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)
        table = [(reader.line_num, _trimmed(cells)) for cells in reader]
    except csv.Error as error:
        raise InputError(f"this is not a CSV file ({error}); save it again as one") from None
    comments = [[cells[0].lstrip("# "), *cells[1:]] for _, cells in table if cells and _COMMENT.match(cells[0])]
    table = [(line, cells) for line, cells in table if cells and not _COMMENT.match(cells[0])]
    table = [(line, cells) for line, cells in table if cells[0].casefold().rstrip(":") not in TOTALS]
    usual = int(np.median([len(cells) for _, cells in table[len(table) // 2 :]] or [0]))

    def has_numbers(at: int) -> bool:
        return 2 * len(table[at][1]) > usual and any(map(is_number, table[at][1]))

    if (first := next(filter(has_numbers, range(len(table))), None)) is None:
        raise InputError("it has no rows of numbers; give a row for each moment, and a column for each channel")
    last = next(filter(has_numbers, reversed(range(len(table)))))
    header = next(
        (cells for _, cells in table[:first] if len(cells) >= usual and usual > 1), table[first - 1][1] if first else []
    )
    header = header or next((cells for cells in comments if len(cells) == usual > 1), [])  # as numpy.savetxt writes it
    return header, [row for row in table[first : last + 1] if row[1] != header]


def _trimmed(cells: list[str]) -> list[str]:
    return [*itertools.dropwhile("".__eq__, map(str.strip, reversed(cells)))][::-1]


def _column(rows: Sequence[tuple[int, list[str]]], at: int, name: str, mark: str) -> Array:
    numbers, other = np.empty(len(rows)), "," if mark == "." else "."
    for row, (line, cells) in enumerate(rows):
        cell = cells[at] if at < len(cells) else ""
        try:
            number = float(cell.replace(",", ".")) if other not in cell and "_" not in cell else math.nan
        except ValueError:
            number = math.nan
        if not abs(number) < 3e38 and not abs(number := signed_number(cell, mark)) < 3e38:
            if cell.casefold() in ("", "nan", "na", "n/a", "#n/a", "null", "-"):
                raise InputError(f"line {line} has a gap in column '{name}'; fill it in, or cut the recording there")
            raise InputError(
                f"line {line} has '{cell[:40]}' in column '{name}', which is not a number; "
                "correct it, or choose --columns"
            )
        numbers[row] = number
    return numbers


def _gaps(rows: Sequence[tuple[int, list[str]]], time: int | None, mark: str) -> dict[int, int]:
    try:
        steps = np.diff(_column(rows, time, "", mark)) if time is not None else np.zeros(0)
    except InputError:  # dates and clock times are not read
        return {}
    if not len(steps) or (usual := np.median(steps)) <= 0:
        return {}
    return {row: rows[row][0] for row in (np.flatnonzero((steps > _GAP * usual) | (steps < 0)) + 1).tolist()}
