"""Which constants Thumb's instructions can hold (Armv6-M and Armv8-M Architecture Reference Manuals)."""

from edgewise.aot.code.ir import Isa, Kind
from edgewise.graph import DType

_SHIFTS = ("shl", "asr", "lsr")


def wrapped(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def is_shifted_byte(number: int) -> bool:
    bits = number % 2**32
    return bits < 256 or bits // (bits & -bits) < 256


def is_vector_immediate(number: int) -> bool:
    """One byte of a word, or the complement of that."""
    return any(not each % 2**32 & ~(255 << shift) for each in (number, ~number) for shift in (0, 8, 16, 24))


def takes_immediate(isa: Isa, op: str, kind: Kind, number: int) -> bool:
    if op in _SHIFTS or kind is Kind.VECTOR:
        return op in _SHIFTS
    if isa is Isa.V6M:
        return op == "add" and abs(number) < 256
    if op == "add":
        return abs(number) < 4096 or is_shifted_byte(abs(number))
    return op in ("and", "or", "xor") and is_shifted_byte(number)


def reaches(isa: Isa, dtype: DType, lanes: int, offset: int) -> bool:
    size = dtype.bits // 8
    if lanes > 1:
        return offset % size == 0 and abs(offset) < 128 * size
    if isa is Isa.V6M:
        return offset % size == 0 and 0 <= offset < 32 * size
    return isa is Isa.PORTABLE or -256 < offset < 4096


def can_step(isa: Isa, dtype: DType, lanes: int, step: int) -> bool:
    """Whether a load or a store can move its pointer by so much."""
    if isa in (Isa.PORTABLE, Isa.V6M) or not step:
        return False
    return reaches(isa, dtype, lanes, step) if lanes > 1 else abs(step) < 256
