"""Just enough of a linker for the aarch64 objects that LLVM makes of kernels. It follows Arm's ELF64 ABI."""

import struct
from typing import NamedTuple

_SYMBOL_TABLE, _RELOCATIONS, _NO_BITS, _ALLOCATED = 2, 4, 8, 2
_LOW_12_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""For an add, and for loads and stores of 1 to 16 bytes, whose offsets are in units of their size."""
_ABSOLUTE_64, _RELATIVE_64, _RELATIVE_32, _PAGE, _JUMP, _CALL = 257, 260, 261, 275, 282, 283
_MOVE_SHIFTS = {264: 0, 266: 16, 268: 32, 269: 48}


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def link(code, origin, known):
    """An object's bytes as they must lie from the address `origin`, and the address of each name that it defines."""
    (table,), (count,) = struct.unpack_from("<Q", code, 0x28), struct.unpack_from("<H", code, 0x3C)
    sections = [_Section(*struct.unpack_from("<IIQQQQIIQQ", code, table + 64 * i)) for i in range(count)]

    def content(section):
        return bytes(section.size) if section.kind == _NO_BITS else code[section.offset :][: section.size]

    image, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            image += bytes(-(origin + len(image)) % max(section.alignment, 1))
            starts[number] = origin + len(image)
            image += content(section)
    symbols = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names, addresses, defined = content(sections[symbols.link]), [], {}
    for at, _, _, home, value, _ in struct.iter_unpack("<IBBHQQ", content(symbols)):
        name = names[at : names.index(0, at)].decode()
        if home in starts:
            defined[name] = starts[home] + value
        assert home or not name or name in known, f"the code calls {name}, which the emulated C library lacks"
        addresses.append(starts[home] + value if home in starts else known.get(name))
    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content(section)):
                _relocate(image, origin, starts[section.info] + offset, kind, addresses[symbol] + addend)
    return bytes(image), defined


def executable(image, origin, entry):
    """A static program of one segment, which lies from `origin`, a multiple of 64 KiB."""
    page = 2**16
    header = struct.pack("<4s3B9xHHIQQQI6H", b"\x7fELF", 2, 1, 1, 2, 183, 1, entry, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<II6Q", 1, 5, page, origin, origin, len(image), len(image), page)
    return (header + segment).ljust(page, b"\0") + image


def _relocate(image, origin, place, kind, target):
    at = place - origin
    if kind in (_ABSOLUTE_64, _RELATIVE_64, _RELATIVE_32):
        struct.pack_into("<i" if kind == _RELATIVE_32 else "<q", image, at, target - place * (kind != _ABSOLUTE_64))
        return
    if kind == _PAGE:
        pages = (target >> 12) - (place >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in (_JUMP, _CALL):
        assert abs(target - place) < 2**27
        bits = (target - place) >> 2 & 0x3FFFFFF
    elif kind in _MOVE_SHIFTS:
        bits = (target >> _MOVE_SHIFTS[kind] & 0xFFFF) << 5
    else:
        bits = (target & 0xFFF) >> _LOW_12_SHIFTS[kind] << 10
    struct.pack_into("<I", image, at, struct.unpack_from("<I", image, at)[0] | bits)
