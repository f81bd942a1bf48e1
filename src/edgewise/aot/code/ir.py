"""Functions as flat lists of instructions on variables, which may be assigned more than once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from edgewise.aot.code.builder import Builder


class Isa(StrEnum):
    PORTABLE = "portable C"
    V6M = "Armv6-M"
    DSP = "the DSP extension"
    HELIUM = "Helium"


@dataclass(frozen=True)
class Core:
    isa: Isa
    is_compact: bool = False
    """Code is made small before fast."""

    @property
    def is_thumb2(self) -> bool:
        """It has the DSP instructions, and loads words from any address."""
        return self.isa in (Isa.DSP, Isa.HELIUM)

    @property
    def lanes(self) -> int:
        return 4 if self.isa is Isa.HELIUM else 1

    @property
    def overread(self) -> int:
        """The most bytes that a kernel may load from beyond a tensor's end. It never uses them."""
        return {Isa.DSP: 4, Isa.HELIUM: 16}.get(self.isa, 0)


class Kind(Enum):
    INT = auto()
    POINTER = auto()
    VECTOR = auto()
    """128 bits, which arithmetic takes as four of INT."""
    FLOAT = auto()
    LONG = auto()
    """This and FLOAT exist only in C, so that the user's compiler chooses the float ABI."""


Bank = Literal["any", "even", "high", "stack"]
"""Helium sums into even registers. Armv6-M can only add to, and copy, its high ones. The last is a spill slot."""


@dataclass(frozen=True)
class Constant:
    """Bytes in flash, aligned to four. Equal ones are stored once."""

    content: bytes
    name: str = field(compare=False)


@dataclass(eq=False, slots=True, repr=False)
class Var:
    """Each operator appends an instruction. `x + 0` is x itself, so take a `Builder.copy` before changing a result."""

    f: Builder
    kind: Kind
    bank: Bank = "any"
    register: int | None = None
    name: str = ""
    """For C."""

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known while generating; use `when`")

    def __add__(self, other: Operand) -> Var:
        return self.f.binary("add", self, other)

    def __sub__(self, other: Operand) -> Var:
        return self.f.binary("sub", self, other)

    def __rsub__(self, other: float) -> Var:
        return self.f.binary("sub", other, self)

    def __mul__(self, other: Operand) -> Var:
        return self.f.binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Var:
        return self.f.binary("div", self, other)

    def __rtruediv__(self, other: float) -> Var:
        return self.f.binary("div", other, self)

    def __mod__(self, other: int) -> Var:
        """Without sign, and only in C."""
        return self.f.binary("mod", self, other)

    def __and__(self, other: Operand) -> Var:
        return self.f.binary("and", self, other)

    def __or__(self, other: Operand) -> Var:
        return self.f.binary("or", self, other)

    def __xor__(self, other: Operand) -> Var:
        return self.f.binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Var:
        return self.f.binary("shl", self, other)

    def __rlshift__(self, other: int) -> Var:
        return self.f.binary("shl", other, self)

    def __rshift__(self, other: Operand) -> Var:
        return self.f.binary("asr", self, other)

    def __neg__(self) -> Var:
        return 0 - self

    __radd__, __rmul__ = __add__, __mul__

    def shift_in_zeros(self, count: Operand) -> Var:
        return self.f.binary("lsr", self, count)

    def set(self, value: Operand) -> None:
        self.f.assign(self, value)

    def advance(self, step: Operand) -> None:
        self.set(self + step)


Operand = Var | float


@dataclass(eq=False, slots=True)
class Instruction:
    op: str
    outs: tuple[Var, ...]
    ins: tuple[Operand, ...]
    runs: float
    """In one call of its function."""
    detail: Any = None
    """A type, a comparison, a constant or a function, as the operation needs."""

    @property
    def read(self) -> list[Var]:
        return [each for each in self.ins if isinstance(each, Var)]


CONTROL = ("loop", "countdown", "until", "while", "break", "again", "if", "else", "end")
EFFECTS = (*CONTROL, "store", "store_next", "copy_words", "call", "callback", "argument", "spill", "layer", "trace")
"""`layer` starts a layer's share of a schedule. `trace` shows the simulator what it wrote, and makes no code."""


@dataclass(eq=False)
class Function:
    name: str
    isa: Isa
    parameters: list[Var]
    body: list[Instruction]
    frame: int = 0
    """Bytes of stack for spills and outgoing arguments, once it has registers."""

    def with_callees(self) -> list[Function]:
        """Each once, and this one last."""
        return [*dict.fromkeys(inner for callee, _ in self.calls() for inner in callee.with_callees()), self]

    def calls(self) -> Iterator[tuple[Function, float]]:
        return ((each.detail, each.runs) for each in self.body if each.op == "call")

    def constants(self) -> Iterator[Constant]:
        return (each.detail for each in self.body if each.op == "address")
