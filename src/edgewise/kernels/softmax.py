"""Softmax along contiguous rows.

Arguments: input, output; for int8, the table of `ops.Softmax.exponentials` as int64.
"""

import functools
import math
import operator
from dataclasses import dataclass

from edgewise.jit import (
    F32,
    I8,
    I64,
    Expr,
    Function,
    Pointer,
    clamp,
    concatenated,
    leading_zeros,
    maximum,
    minimum,
    reduce_lanes,
)
from edgewise.kernels.partition import blocks, blocks_between, share
from edgewise.kernels.rows import Rows
from edgewise.kernels.transcendental import exp
from edgewise.ops import Softmax, fixedpoint
from edgewise.units import ceil_div

MAX_SHORT_ROW = 4


@dataclass(frozen=True)
class FloatSoftmax(Rows):
    beta: float

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        lanes = self.machine.lanes
        if self.length <= MAX_SHORT_ROW:
            for row, count in blocks_between(f, *share(task, self.tasks, ceil_div(self.rows, lanes)), self.rows, lanes):
                x, out = (Pointer.at(arguments[i], F32) + row * self.length for i in (0, 1))
                self._across_rows(x, out, count)
            return
        for row in f.range(*share(task, self.tasks, self.rows)):
            x, out = (Pointer.at(arguments[i], F32) + row * self.length for i in (0, 1))
            greatest, total = (f.variable(f.constant(F32.vector(lanes), start)) for start in (-math.inf, 0))
            for start, count in blocks(f, self.length, lanes):
                greatest.set(maximum(greatest, (x + start).load(lanes, count, -math.inf)))
            peak = reduce_lanes(greatest, maximum)
            for start, count in blocks(f, self.length, lanes):
                powers = exp(((x + start).load(lanes, count, -math.inf) - peak) * self.beta)
                (out + start).store(powers, count)
                total.set(total + powers)
            factor = 1 / reduce_lanes(total, operator.add)
            for start, count in blocks(f, self.length, lanes):
                (out + start).store((out + start).load(count) * factor)

    def _across_rows(self, x: Pointer, out: Pointer, rows: int) -> None:
        """A row in each lane."""
        lanes, length = self.machine.lanes, self.length
        given = x.load(lanes * length, rows * length)
        columns = [given.shuffle(range(i, lanes * length, length)) for i in range(length)]
        peak = functools.reduce(maximum, columns)
        powers = [exp((column - peak) * self.beta) for column in columns]
        factor = 1 / functools.reduce(operator.add, powers)
        shares = concatenated([power * factor for power in powers])
        out.store(shares.shuffle([i * lanes + row for row in range(rows) for i in range(length)]))


@dataclass(frozen=True)
class Int8Softmax(Rows):
    """Follows `ops.Softmax.reference` step for step, in 64-bit scalars."""

    is_unsigned: bool = False

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        table, flip = Pointer.at(arguments[2], I64), -128 * self.is_unsigned
        for row in f.range(*share(task, self.tasks, self.rows)):
            x, out = (Pointer.at(arguments[i], I8) + row * self.length for i in (0, 1))
            greatest, total = f.variable(x[0] ^ flip), f.variable(0)
            for i in f.count(self.length):
                greatest.set(maximum(greatest, x[i] ^ flip))
            peak = greatest ^ flip
            for i in f.count(self.length):
                total.set(total + _round_off(table[(peak - x[i]).to(I64, unsigned=True)], Softmax.SUM_BITS))
            width = 64 - leading_zeros(total)
            reciprocal = _reciprocal((total << 31 >> (width - 1)) - 2**31)
            for i in f.count(self.length):
                part = _multiply(table[(peak - x[i]).to(I64, unsigned=True)], reciprocal)
                out[i] = minimum(_round_off(part, width + Softmax.SUM_BITS - 9) - 128, 127).to(I8) ^ flip


def _round_off(x: Expr, bits: Expr | int) -> Expr:
    """For x >= 0."""
    return ((x >> (bits - 1)) + 1) >> 1


def _multiply(a: Expr, b: Expr | int) -> Expr:
    return (a * b + 2**30) >> 31


def _shift_left(x: Expr, count: int) -> Expr:
    return clamp(x << count, fixedpoint.INT32_MIN, fixedpoint.INT32_MAX)


def _reciprocal(fraction: Expr) -> Expr:
    """1 / (1 + fraction) in Q0."""
    half = (fraction + 2**31) >> 1
    estimate = _multiply(half, fixedpoint.NEWTON_START[1]) + fixedpoint.NEWTON_START[0]
    for _ in range(fixedpoint.NEWTON_STEPS):
        estimate += _shift_left(_multiply(estimate, fixedpoint.fixed(1, 2) - _multiply(half, estimate)), 2)
    return _shift_left(estimate, 1)
