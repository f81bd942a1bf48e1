"""Small CSV tables and their numbers, as programs write it and as spreadsheets save it in any locale."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from edgewise.errors import InputError, located
from edgewise.files import as_text, read_file

TOTALS = ("total", "totals", "sum", "grand total")
_NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<by>[., '\u00a0\u202f])\d{3}((?P=by)\d{3})*((?!(?P=by))[.,]\d+)?", re.ASCII)

Cells = dict[str, str]
"""By the column's name, in lower case."""


class TimeRow(NamedTuple):
    line: int
    cells: Cells
    ms: float


def read_times(path: Path, key: str, max_bytes: int) -> list[TimeRow]:
    """The rows under a header that has the columns `key` and `ms`. Comments and totals are skipped."""
    content = read_file(path, max_bytes)
    with located(path):
        if content.startswith((b"PK", b"\xd0\xcf")):
            raise InputError("this is a workbook; save the sheet as CSV")
        rows = dict(_rows(as_text(content), key))
        mark, times = decimal_mark((line, cells["ms"]) for line, cells in rows.items()), []
        for line, cells in rows.items():
            with located(f"line {line}"):
                times.append(TimeRow(line, cells, _milliseconds(cells["ms"], mark)))
    return times


def read_numbers(text: str) -> list[float]:
    """Every cell, row by row. Titles above the numbers, comments and empty cells are skipped."""
    separator = next((each for each in ";\t|" if each in text), ",")
    try:
        table = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        rows = [(table.line_num, [cell.strip() for cell in row if cell.strip()]) for row in table]
    except csv.Error as error:
        raise InputError(f"this is not a CSV file ({error}); save it again as one") from None
    rows = [(line, cells) for line, cells in rows if cells and not cells[0].startswith("#")]
    body = itertools.dropwhile(lambda row: not any(_NUMBER.fullmatch(cell.lstrip("-")) for cell in row[1]), rows)
    cells = [(line, cell) for line, row in body for cell in row]
    mark, numbers = decimal_mark((line, cell.removeprefix("-")) for line, cell in cells), []
    for line, cell in cells:
        if math.isnan(number := signed_number(cell, mark)):
            raise InputError(f"line {line}: '{cell}' is not a number; put one number in each cell")
        numbers.append(number)
    return numbers


def is_number(cell: str) -> bool:
    unsigned = cell.lstrip("-\u2212")
    return bool(_NUMBER.fullmatch(unsigned) or _GROUPED.fullmatch(unsigned))


def signed_number(cell: str, mark: str) -> float:
    """NaN if it is none."""
    try:
        return -_milliseconds(cell[1:], mark) if cell.startswith(("-", "\u2212")) else _milliseconds(cell, mark)
    except InputError:
        return math.nan


def _rows(text: str, key: str) -> list[tuple[int, Cells]]:
    """The header may have titles above it. It also shows which character separates the cells."""
    lines = list(io.StringIO(text, newline=None))
    for first, line in enumerate(lines):
        for separator in ",;\t|" if key in line.casefold() else ():
            try:
                table = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
                header = [cell.strip().casefold() for cell in next(table)]
                if key in header and "ms" in header:
                    return list(_body(header, key, ((first + table.line_num, cells) for cells in table)))
            except csv.Error as error:
                raise InputError(f"this is not a CSV file ({error}); save it again as one") from None
    raise InputError(f"no row names the columns `{key}` and `ms`; start the table with the header {key},ms")


def _body(header: list[str], key: str, table: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, Cells]]:
    if header.count(key) > 1 or header.count("ms") > 1:
        raise InputError(f"two columns are named `{key}`, or two `ms`; keep one of each")
    titled = max(column for column, title in enumerate(header, 1) if title)
    for line, cells in table:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells[0].startswith("#") or [cell.casefold() for cell in cells] == header:
            continue
        named = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if named[key].casefold().rstrip(":") in TOTALS:
            continue
        if any(cell.isdigit() for cell in cells[titled:]):
            raise InputError(f"line {line} has more cells than the header; quote decimal commas, or use points")
        yield line, named


def decimal_mark(times: Iterable[tuple[int, str]]) -> str:
    """Point or comma, going by the times in which it cannot be a thousands separator. Each has its line."""
    marked = [(line, ms, marks) for line, ms in times if (marks := re.findall("[.,]", ms))]
    sure = {
        marks[-1]: (line, ms)
        for line, ms, marks in reversed(marked)
        if len(set(marks)) > 1 or not _GROUPED.fullmatch(ms) or re.search(r"\d[ '\u00a0\u202f]\d", ms)
    }
    if len(sure) > 1:
        (line, point), (other, comma) = sure["."], sure[","]
        raise InputError(f"line {line} has {point} but line {other} has {comma}; use one decimal mark throughout")
    if not sure and (doubt := next(((line, ms) for line, ms, marks in marked if "," in marks), None)):
        raise InputError(f"line {doubt[0]}: the comma in {doubt[1]} may mark decimals or thousands; use decimal points")
    return next(iter(sure), ".")


def _milliseconds(cell: str, mark: str) -> float:
    grouped = _GROUPED.fullmatch(cell)
    plain = cell.replace(grouped["by"], "") if grouped and grouped["by"] != mark else cell
    if not _NUMBER.fullmatch(plain) or not math.isfinite(ms := float(plain.replace(",", "."))):
        raise InputError(f"'{cell}' is not a time; give milliseconds as a number that is not negative")
    return ms
