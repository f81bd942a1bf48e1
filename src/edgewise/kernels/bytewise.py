"""Elementwise formulas from bytes to bytes. Each has one argument, the address of its constants."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from edgewise.jit import I8, I16, I32, Expr, Pointer, clamp, look_up, narrow, parts_of
from edgewise.kernels.formulas import Compute, Formula
from edgewise.kernels.rescale import Rescale


@dataclass(frozen=True)
class ByteFormula(Formula):
    operand = result = I8
    vectors, arguments = 4, 1


@dataclass(frozen=True)
class Table(ByteFormula):
    """Any function of one byte, by its 256 values."""

    operations = 2

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return look_up(Pointer.at(arguments[0], I8), 4 * lanes)


@dataclass(frozen=True)
class Offset(ByteFormula):
    """A table that adds the same to every byte, wrapping: as between uint8 and int8 of one scale."""

    operations = 1

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        offset = Pointer.at(arguments[0], I8)[0]
        return lambda x: x + offset


@dataclass(frozen=True)
class LinearSum(ByteFormula):
    """(a * p + b * q + r) >> s, for a sum or a difference that this gives exactly on every pair of bytes.

    The constants are int32: p, q, r, s, and the bounds of the clamp. The result and the bounds are as int8.
    """

    unsigned: bool

    operations = 10

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        constants = Pointer.at(arguments[0], I32)
        p, q, r, s, *bounds = (constants[i] for i in range(6))

        def compute(*operands: Expr) -> Expr:
            a, b = (_widened(x, lanes, self.unsigned) for x in operands)
            sums = [(x * p + y * q + r) >> s for x, y in zip(a, b, strict=True)]
            return as_bytes(sums, None, bounds, unsigned=self.unsigned)

        return compute


@dataclass(frozen=True)
class Arithmetic(ByteFormula):
    """The reference's own steps.

    The constants are int32: a record for each rescaling, the three zero points, and the bounds of the clamp. The last
    three of those are as int8.
    """

    function: Literal["add", "subtract", "multiply"]
    rescales: tuple[Rescale, ...]
    """Of each side, unless they are multiplied; then of the result."""
    headroom: int
    unsigned: bool

    operations = 20

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        records, size = Pointer.at(arguments[0], I32), Rescale.FIELDS * lanes
        factors = [each.load(records + i * size, lanes) for i, each in enumerate(self.rescales)]
        *zero_points, zero_point, low, high = (records[len(factors) * size + i] for i in range(5))
        function = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}[self.function]

        def result(*operands: Expr) -> Expr:
            sides = [x - zero for x, zero in zip(operands, zero_points, strict=True)]
            if self.function != "multiply":
                sides = [self.rescales[i].apply(x << self.headroom, factors[i]) for i, x in enumerate(sides)]
            return self.rescales[-1].apply(function(*sides), factors[-1])

        def compute(*operands: Expr) -> Expr:
            results = [*map(result, *(_widened(x, lanes, self.unsigned) for x in operands))]
            return as_bytes(results, zero_point, (low, high), unsigned=self.unsigned)

        return compute


def as_bytes(vectors: Sequence[Expr], zero_point: Expr | None, bounds: Sequence[Expr], *, unsigned: bool) -> Expr:
    """Up to four vectors of int32 as one of bytes. The zero point and any bounds are as int8, 128 less than uint8."""
    x = narrow(vectors, None if zero_point is None else zero_point.to(I16))
    x = clamp(x, *(each.to(I8) for each in bounds)) if bounds else x
    return x ^ -128 if unsigned else x


def _widened(x: Expr, lanes: int, unsigned: bool) -> list[Expr]:
    return [part.to(I32, unsigned=unsigned) for part in parts_of(x, lanes)]
