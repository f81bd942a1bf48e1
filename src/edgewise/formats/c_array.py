"""A model's bytes as a C array: from `xxd -i`, from a converter's script, or typed by a person."""

import codecs
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgewise.errors import ModelError

_STRING = rb'"(?:[^"\\\n]|\\.)*+"'
# An unclosed comment or string runs to its end, so that no text is scanned twice. Web pages add no-break spaces.
_NOISE = re.compile(
    rb"(" + _STRING + rb"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|^[ \t]*#(?:[^\n\\]|\\\r?.)*+|\xc2\xa0", re.S | re.M
)
_START = re.compile(
    rb"""(?:\b(?P<name>\w++)\s*+\[(?P<size>[^\[\]]{0,80})\][^\[\]{};=]{0,300}+  # name[size] and any attributes
          | >\s*+(?P<template>\w++)\s*+)                                    # or std::array<...> name
        (?:=\s*+(?=") | =?\s*+\{[\s{]*+)                                    # then a string, or braces""",
    re.VERBOSE,
)
_STRINGS = re.compile(rb"(?:\s*+" + _STRING + rb")++", re.S)
_NUMBER = re.compile(rb"(?:\([\w\s]+\))?\s*([-+]?)\s*(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9][0-9]{0,19})u?l{0,2}", re.I)
_BARE = re.compile(rb"(\xef\xbb\xbf)?\s*(0[xX][0-9a-fA-F]{2}\s*,\s*){8}")
MAX_ARRAYS = 1000


class CArray(NamedTuple):
    name: str
    content: bytes
    fault: str | None = None


def is_text(content: bytes) -> bool:
    return b"\0" not in content[:4096]


def only_declares(source: bytes) -> bool:
    return bool(re.search(rb"\bextern\b[^;=\[]{1,200}\[[^;=]{1,200};", source[:65536]))


def arrays_in(source: bytes) -> Iterator[CArray]:
    """Each array of integers, as far as it can be read."""
    text = _NOISE.sub(lambda match: match[1] or b" ", source.removeprefix(codecs.BOM_UTF8))
    if _BARE.match(text):  # what `xxd -i` writes for standard input, to be #included between braces
        yield _from_numbers("the list", text, 1)
        return
    position = 0
    for _ in range(MAX_ARRAYS):
        if (start := _START.search(text, position)) is None:
            return
        declaration = re.split(rb"[;{}]", text[max(start.start() - 200, 0) : start.start()])[-1]
        name = (start["name"] or start["template"]).decode()
        if strings := _STRINGS.match(text, start.end()):
            position = strings.end()
            yield CArray(name, b"".join(_unescaped(part[1:-1]) for part in re.findall(_STRING, strings[0], re.S)))
            continue
        end = text.find(b"}", start.end())
        position = len(text) if end < 0 else end
        bits = re.search(rb"int(16|32|64)_t", declaration)
        width = int(bits[1]) // 8 if bits else 4 if re.search(rb"\bint\b", declaration) else 1
        array = _from_numbers(name, text[start.end() : position], width)
        count, size = len(array.content) // width, (start["size"] or b"").strip()
        if end < 0:
            array = array._replace(fault="is truncated (it has no closing brace)")
        elif not array.fault and size.isdigit() and int(size) > count:
            array = array._replace(fault=f"is truncated (it has {count:,} of its {int(size):,} elements)")
        yield array
    raise ModelError(f"it has over {MAX_ARRAYS:,} arrays, which is the limit; put the model in a file of its own")


def _from_numbers(name: str, body: bytes, width: int) -> CArray:
    @functools.lru_cache(4096)
    def number(token: bytes) -> int | None:
        if len(token := token.strip()) > 80 or not (match := _NUMBER.fullmatch(token)):
            return None
        digits = match[2]
        value = int(digits, 8 if digits.isdigit() and digits.startswith(b"0") else 0) * (-1 if match[1] == b"-" else 1)
        return value % 256**width if -(256**width) // 2 <= value < 256**width else None

    tokens = body.strip().removesuffix(b",").split(b",")
    numbers, fault = [*map(number, tokens)], None
    if None in numbers:
        first = numbers.index(None)
        fault = f"has '{tokens[first].strip()[:20].decode(errors='replace')}' as its element {first:,}"
        numbers = [each or 0 for each in numbers]  # the rest may still show that it is a model
    return CArray(name, np.array(numbers, f"<u{width}").tobytes(), fault)


def _unescaped(literal: bytes) -> bytes:
    named = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))

    def character(escape: re.Match[bytes]) -> bytes:
        hexadecimal, octal, other = escape.groups()
        if other is not None:
            return b"" if other.endswith(b"\n") else bytes([named.get(other[0], other[0])])
        return bytes([int(hexadecimal, 16) if hexadecimal else int(octal, 8) % 256])

    return re.sub(rb"(?s)\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(\r?\n|.))", character, literal)
