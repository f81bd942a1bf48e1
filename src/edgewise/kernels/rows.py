"""Kernels that go along each contiguous row of a matrix.

Arguments: input, output.
"""

import functools
import math
from dataclasses import dataclass

from edgewise.jit import F32, F64, I32, Expr, Function, Kernel, Pointer, Type, clamp, maximum, reduce_lanes, select
from edgewise.kernels.formulas import round_half_away
from edgewise.kernels.partition import blocks, share, task_count, vectors_of
from edgewise.kernels.pooling import COMBINE, VECTORS_AT_ONCE, Method, neutral


@dataclass(frozen=True)
class Rows(Kernel):
    rows: int
    length: int
    threads: int

    @property
    def tasks(self) -> int:
        return min(task_count(self.rows * (3 * self.length + 30), self.threads), self.rows)

    def reduce(self, f: Function, row: Pointer, method: Method) -> Expr:
        """Of float32."""
        lanes, start, combine = self.machine.lanes, neutral(method, F32), COMBINE[method]
        parts = [f.variable(f.constant(F32.vector(lanes), start)) for _ in range(VECTORS_AT_ONCE)]
        for first, count in blocks(f, self.length, VECTORS_AT_ONCE * lanes):
            for (offset, length), part in zip(vectors_of(count, lanes), parts, strict=False):
                part.set(combine((row + first + offset).load(lanes, length, start), part))
        return reduce_lanes(functools.reduce(combine, [part.get() for part in parts]), combine)


@dataclass(frozen=True)
class ReduceRows(Rows):
    method: Method

    @property
    def tasks(self) -> int:
        return min(task_count(self.rows * (self.length // self.machine.lanes + 10), self.threads), self.rows)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        x, out = (Pointer.at(arguments[i], F32) for i in (0, 1))
        for row in f.range(*share(task, self.tasks, self.rows)):
            total = self.reduce(f, x + row * self.length, self.method)
            out[row] = total / self.length if self.method == "average" else total


@dataclass(frozen=True)
class RoundRows(Rows):
    """Follows `ops.hybrid.rounded_rows` step for step."""

    is_asymmetric: bool

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        for row in f.range(*share(task, self.tasks, self.rows)):
            x, out = (Pointer.at(arguments[i], F32) + row * self.length for i in (0, 1))
            low, high = clamp(self.reduce(f, x, "min"), -math.inf, 0), maximum(self.reduce(f, x, "max"), 0)
            if self.is_asymmetric:
                exact = select(high > low, high.to(F64) - low.to(F64), 255) / 255
                scale, least = exact.to(F32), -128
                gain, zero_point = 1 / scale, round_half_away(clamp(-128 - low.to(F64) / exact, -128, 127)).to(F32)
            else:
                reach = select(high > low, maximum(high, -low), 1)
                scale, gain, zero_point, least = reach / 127, 127 / reach, f.constant(F32, 0), -127
            for start, count in blocks(f, self.length, self.machine.lanes):
                steps = round_half_away(clamp((x + start).load(count) * gain + zero_point, least, 127))
                (out + start).store((steps.to(F32) - zero_point) * scale)


@dataclass(frozen=True)
class Positions(Rows):
    """Where the first greatest or least element lies along the middle axis of [rows, length, inner]. A NaN wins."""

    inner: int
    element: Type
    is_unsigned: bool
    is_greatest: bool
    result: Type

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        x, out = Pointer.at(arguments[0], self.element), Pointer.at(arguments[1], self.result)
        for row in f.range(*share(task, self.tasks, self.rows)):
            for start, count in blocks(f, self.inner, self.machine.lanes):
                column, lanes = x + (row * self.length * self.inner + start), count if count > 1 else None
                best, place = f.variable(self._load(column, lanes)), f.variable(f.constant(I32.vector(lanes), 0))
                for i in f.range(1, self.length):
                    new = self._load(column + i * self.inner, lanes)
                    wins = ~(new <= best if self.is_greatest else new >= best) & best.equals(best)
                    best.set(select(wins, new, best))
                    place.set(select(wins, place.like(f.index(i).to(I32)), place))
                (out + row * self.inner + start).store(place.to(self.result))

    def _load(self, source: Pointer, lanes: int | None) -> Expr:
        return source.load(lanes).to(F32 if self.element.is_float else I32, unsigned=self.is_unsigned)
