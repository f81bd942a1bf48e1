"""Sizes, shapes, times and rates as people type and read them."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

from edgewise.errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# A comma is taken only where it groups thousands, as in our own reports: `1,5MB` is refused, not misread.
_SIZE = re.compile(r"(\d{1,3}(?:[,_]\d{3}){1,4}|\d{1,15}(?:\.\d{1,9})?)\s*([kmg]i?)?b?")
_NUMBER = r"((?:\d{1,15}\.?\d{0,20}|\.\d{1,20})(?:[eE][+-]?\d{1,2})?)\s*"
_MS_IN = {"": 1.0, "s": 1e3, "ms": 1.0, "us": 1e-3, "\u00b5s": 1e-3, "\u03bcs": 1e-3, "ns": 1e-6}
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES_IN = {"": 1.0, "/s": 1.0, "B": 1.0, "B/s": 1.0, "Bps": 1.0, "bit": 1 / 8, "bit/s": 1 / 8, "bps": 1 / 8}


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
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def align(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def parse_ms(time: float | str) -> float:
    """A bare number is in milliseconds."""
    if (match := re.fullmatch(_NUMBER + r"(\S*)", str(time).strip().lower())) and match[2] in _MS_IN:
        return float(match[1]) * _MS_IN[match[2]]
    raise InputError(f"{time!r} is not a time; write one such as 1ms, 250us or 0.5s")


def parse_seconds(time: float | str) -> float:
    """A bare number is in seconds."""
    if (
        (match := re.fullmatch(_NUMBER + r"(\S*)", str(time).strip().lower()))
        and match[2] in _SECONDS_IN
        and float(match[1])
    ):
        return float(match[1]) * _SECONDS_IN[match[2]]
    raise InputError(f"{time!r} is not a length of time; write a positive one such as 90s, 5min or 1h")


def parse_count(count: int | str, flag: str) -> int:
    """From `2740000`, `2,740,000`, `2.74M` or `2.74e6`."""
    match = re.fullmatch(_NUMBER + "([kmg]?)", re.sub(r"[,_](?=\d{3})", "", str(count).strip().lower()))
    if match and (number := int(Fraction(match[1]) * _UNITS[match[2]])) >= 1:
        return number
    raise InputError(f"{flag} {count} is not a count; write a positive one such as 2740000 or 2.74M")


def parse_rate(rate: float | str) -> float:
    """Bytes a second. `mb/s` could be bits or bytes, so it is refused."""
    text = str(rate).strip()
    if text.lower() in ("inf", "infinity"):
        return math.inf
    match = re.fullmatch(_NUMBER + r"((?i:[kmg]i?)?)(\S*)", text)
    if match and match[3] in _BYTES_IN and float(match[1]) > 0:
        return float(match[1]) * _UNITS[match[2].lower()] * _BYTES_IN[match[3]]
    raise InputError(f"{rate!r} is not a rate; write a positive one such as 400MB/s or 100Mbit/s, or inf")


def parse_share(share: float | str, flag: str) -> float:
    """A fraction, from `15%` or `0.15`. A bare 15 could mean either, so it is refused."""
    text = str(share).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = -1
    if not 0 <= number <= (100 if text.endswith("%") else 1):
        raise InputError(f"{flag} {share} is not a percentage or a fraction; write it as in 15% or 0.15")
    return number


def parse_tolerance(tolerance: float | str | None) -> float | None:
    return None if tolerance is None else parse_share(tolerance, "--tolerance")
