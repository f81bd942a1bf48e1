"""Sizes and shapes as people type and read them."""

import re
from collections.abc import Sequence
from fractions import Fraction

from edgewise.errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# A comma is taken only where it groups thousands, as in our own reports: `1,5MB` is refused, not misread.
_SIZE = re.compile(r"(\d{1,3}(?:[,_]\d{3}){1,4}|\d{1,15}(?:\.\d{1,9})?)\s*([kmg]i?)?b?")


def parse_size(size: int | str) -> int:
    """Bytes, from `90000`, `96KiB` (powers of 1024) or `1.5MB` (powers of 1000)."""
    if match := _SIZE.fullmatch(str(size).strip().lower()):
        number, unit = match.groups("")
        count = Fraction(re.sub("[,_]", "", number)) * _UNITS[unit]
        if count >= 1 and (unit or "." not in number):
            return int(count)
    raise InputError(f"{size!r} is not a size; write a positive one such as 90000, 96KiB or 1.5MB")


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d{0,9}([x,][1-9]\d{0,9})*", text.strip().lower()):
        raise InputError(f"{text!r} is not a shape; write positive sizes such as 1x96x96x3")
    return tuple(map(int, re.findall(r"\d+", text)))


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def align(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
