"""Typed values with overloaded operators, so that a kernel reads like its loop nest.

Each operation appends a line of LLVM IR to its function. Python numbers become constants, and a scalar that meets
a vector is broadcast. Integers are signed and wrap; division is for indices, which are never negative.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from edgewise.jit.function import Function


class Type(NamedTuple):
    bits: int
    is_float: bool = False
    lanes: int | None = None
    """None for a scalar."""

    def __str__(self) -> str:
        element = {32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        return element if self.lanes is None else f"<{self.lanes} x {element}>"

    @property
    def size(self) -> int:
        """Of one element, in bytes."""
        return self.bits // 8

    @property
    def suffix(self) -> str:
        """As in an intrinsic's name."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.is_float else 'i'}{self.bits}"

    def vector(self, lanes: int | None) -> Type:
        return Type(self.bits, self.is_float, lanes)


BOOL, I8, I16, I32, I64 = (Type(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = Type(32, True), Type(64, True)


class Expr:
    def __init__(self, function: Function, kind: Type, name: str) -> None:
        self.function, self.type, self._name = function, kind, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known while generating; use `when` or `select`")

    @property
    def name(self) -> str:
        return self._name

    @property
    def lanes(self) -> int:
        return self.type.lanes or 1

    def __add__(self, other: Operand) -> Expr:
        return self if other == 0 and not self.type.is_float else self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> Expr:
        return self if other == 0 else self._binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> Expr:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Expr:
        return self if other == 1 else self._binary("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Expr:
        return self._binary("sdiv", "fdiv", other)

    def __rtruediv__(self, other: float) -> Expr:
        return self.like(other) / self

    def __floordiv__(self, other: Index) -> Expr:
        return self if other == 1 else self._binary("udiv", "", other)

    def __mod__(self, other: Index) -> Expr:
        return self._binary("urem", "", other)

    def __and__(self, other: Index) -> Expr:
        return self._binary("and", "", other)

    def __or__(self, other: Index) -> Expr:
        return self._binary("or", "", other)

    def __xor__(self, other: Index) -> Expr:
        return self._binary("xor", "", other)

    def __lshift__(self, other: Index) -> Expr:
        return self._binary("shl", "", other)

    def __rshift__(self, other: Index) -> Expr:
        return self._binary("ashr", "", other)

    def __invert__(self) -> Expr:
        return self ^ -1

    def __neg__(self) -> Expr:
        return self.function.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> Expr:
        if self.type.is_float:
            return self.intrinsic("fabs")
        return self.intrinsic("abs", self.function.constant(BOOL, 0))

    def __lt__(self, other: Operand) -> Expr:
        return self._compare("slt", "olt", other)

    def __le__(self, other: Operand) -> Expr:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> Expr:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Operand) -> Expr:
        return self._compare("sge", "oge", other)

    __radd__, __rmul__ = __add__, __mul__

    def equals(self, other: Operand) -> Expr:
        return self._compare("eq", "oeq", other)

    def shift_in_zeros(self, count: Index) -> Expr:
        """An unsigned shift to the right."""
        return self._binary("lshr", "", count)

    def like(self, other: Operand) -> Expr:
        """`other` in this value's type."""
        if not isinstance(other, Expr):
            return self.function.constant(self.type, other)
        if self.type.lanes and not other.type.lanes:
            other = other.splat(self.type.lanes)
        if other.type != self.type:
            raise TypeError(f"{self.type} meets {other.type}")
        return other

    def to(self, element: Type, *, unsigned: bool = False) -> Expr:
        """A numeric conversion of each lane. Floats are truncated towards zero, and integers wrap."""
        old, new = self.type, element.vector(self.type.lanes)
        if old == new:
            return self
        if old.is_float:
            opcode = "fptosi" if not new.is_float else "fpext" if new.bits > old.bits else "fptrunc"
        elif new.is_float:
            opcode = "uitofp" if unsigned else "sitofp"
        else:
            opcode = "trunc" if new.bits < old.bits else "zext" if unsigned else "sext"
        return self.function.emit(new, f"{opcode} {self} to {new}")

    def view(self, element: Type) -> Expr:
        """The same bits, as lanes of another type."""
        lanes = self.lanes * self.type.bits // element.bits
        new = element.vector(lanes if self.type.lanes or lanes > 1 else None)
        return self.function.emit(new, f"bitcast {self} to {new}")

    def splat(self, lanes: int) -> Expr:
        single = self.type.vector(1)
        return self.function.emit(single, f"insertelement {single} poison, {self}, i32 0").shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int | None], other: Operand = 0) -> Expr:
        """The lanes at `picks`, counting this vector's and then those of `other`. None gives anything."""
        words = ("undef" if pick is None else pick for pick in picks)
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {each}' for each in words)}>"
        return self.function.emit(self.type.vector(len(picks)), f"shufflevector {self}, {self.like(other)}, {mask}")

    def lane(self, index: int) -> Expr:
        return self.function.emit(self.type.vector(None), f"extractelement {self}, i32 {index}")

    def intrinsic(self, name: str, *others: Expr) -> Expr:
        return self.function.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *others)

    def _pair(self, other: Operand) -> tuple[Expr, Expr]:
        if isinstance(other, Expr) and other.type.lanes and not self.type.lanes:
            return other.like(self), other
        return self, self.like(other)

    def _binary(self, for_integers: str, for_floats: str, other: Operand) -> Expr:
        a, b = self._pair(other)
        return self.function.emit(a.type, f"{for_floats if a.type.is_float else for_integers} {a}, {b.name}")

    def _compare(self, for_integers: str, for_floats: str, other: Operand) -> Expr:
        a, b = self._pair(other)
        test = f"fcmp {for_floats}" if a.type.is_float else f"icmp {for_integers}"
        return self.function.emit(BOOL.vector(a.type.lanes), f"{test} {a}, {b.name}")


class Variable(Expr):
    """A value that a loop or branch may change. Each use reads it afresh; LLVM keeps it in a register."""

    @property
    def name(self) -> str:
        return self.get().name

    def get(self) -> Expr:
        return self.function.emit(self.type, f"load {self.type}, ptr {self._name}")

    def set(self, value: Operand) -> None:
        self.function.write(f"store {self.like(value)}, ptr {self._name}")


Index = Expr | int
Operand = Expr | float


def literal(kind: Type, number: float) -> str:
    if kind.is_float:  # LLVM wants the bits of the equal double
        exact = struct.unpack("f", struct.pack("f", number))[0] if kind.bits == 32 else number
        text = f"0x{struct.pack('>d', exact).hex()}"
    elif number != int(number):
        raise TypeError(f"{number} is not an {kind}")
    else:
        text = str(int(number))
    return f"splat ({kind.vector(None)} {text})" if kind.lanes else text
