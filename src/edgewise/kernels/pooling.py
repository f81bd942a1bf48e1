"""Pooling, with vectors across channels. A mean over adjacent axes is a pool with one window.

Arguments: input, output; for a rescaled mean, its record and limits; for other integers, the two bounds of the clamp.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from edgewise.jit import F32, F64, I32, Expr, Function, Index, Kernel, Pointer, Type, clamp, maximum, minimum, select
from edgewise.kernels.epilogue import Epilogue, load_bias
from edgewise.kernels.formulas import gated
from edgewise.kernels.partition import blocks, share, task_count, vectors_of
from edgewise.ops import Window, WindowAxis
from edgewise.units import ceil_div

Method = Literal["max", "min", "average", "sum"]
COMBINE: dict[Method, Callable[[Expr, Expr], Expr]] = {
    "max": maximum,
    "min": minimum,
    "average": operator.add,
    "sum": operator.add,
}
VECTORS_AT_ONCE = 4


def neutral(method: Method, element: Type) -> float:
    beyond = math.inf if element.is_float else 2 ** (element.bits - 1)
    return -beyond if method == "max" else beyond - 1 if method == "min" else 0


@dataclass(frozen=True)
class Pooling(Kernel):
    images: int
    window: Window
    channels: int
    method: Method
    epilogue: Epilogue | None
    """None for integers that keep their scale."""
    threads: int = 1
    element: Type = F32
    is_unsigned: bool = False

    @property
    def is_float(self) -> bool:
        return self.element.is_float

    @property
    def pixels(self) -> int:
        return self.images * self.window.rows.outputs * self.window.columns.outputs

    @functools.cached_property
    def tasks(self) -> int:
        work = self.pixels * ceil_div(self.channels, self.machine.lanes) * (self.window.taps + 4)
        return min(task_count(work, self.threads), self.pixels)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        rows, columns, element = self.window.rows, self.window.columns, self.total_type
        x, out = (Pointer.at(arguments[i], self.element) for i in (0, 1))
        lanes = self.machine.lanes * 4 // element.size
        start = f.constant(element.vector(lanes), neutral(self.method, element))
        for pixel in f.range(*share(task, self.tasks, self.pixels)):
            row = f.index(pixel // columns.outputs)
            down, across = _covered(rows, row % rows.outputs), _covered(columns, f.index(pixel % columns.outputs))
            image = x + row // rows.outputs * (rows.inputs * columns.inputs * self.channels)
            for channel, count in blocks(f, self.channels, VECTORS_AT_ONCE * lanes):
                parts = {part: f.variable(start) for part in vectors_of(count, lanes)}
                for cell in _cells(f, self.window, down, across):
                    for (offset, length), total in parts.items():
                        new = (image + cell * self.channels + channel + offset).load(lanes, length)
                        total.set(COMBINE[self.method](new.to(element, unsigned=self.is_unsigned), total))
                for (offset, length), total in parts.items():
                    place = out + pixel * self.channels + channel + offset
                    self._store(arguments, place, length, total, (down[1] - down[0]) * (across[1] - across[0]))

    @property
    def total_type(self) -> Type:
        """Signed integers are compared as they are, many more to a vector."""
        is_compared = self.method in ("max", "min") and not self.is_unsigned
        return self.element if self.is_float or is_compared else I32

    def _store(self, arguments: Pointer, out: Pointer, length: int, total: Expr, cells: Expr) -> None:
        if self.method == "average":
            total = total / cells.to(F32) if self.is_float else self._divide(total, cells)
        if self.epilogue is None:
            out.store(clamp(total, *(arguments[i].to(self.total_type) for i in (2, 3))).to(self.element), length)
            return
        records = arguments
        if not self.is_float:
            records = Pointer.at(arguments[2], I32)
            total += load_bias(self.epilogue, records, 0, total.lanes)
        self.epilogue.store([(out, [total])], length, records, arguments + 3)

    def _divide(self, total: Expr, cells: Expr) -> Expr:
        """Rounding ties away from zero. Vectors have no integer division, and this float one is exact."""
        real = F32 if self.window.taps << self.element.bits < 2**22 else F64
        magnitude = ((abs(total) + (cells >> 1).to(I32)).to(real) / cells.to(real)).to(I32)
        return select(total < 0, -magnitude, magnitude)


def _covered(axis: WindowAxis, output: Expr) -> tuple[Expr, Expr]:
    """The inputs under a window, less its padding."""
    first = output * axis.stride - axis.before
    return maximum(first, 0), minimum(first + axis.taps, axis.inputs)


def _cells(f: Function, window: Window, down: tuple[Expr, Expr], across: tuple[Expr, Expr]) -> Iterator[Index]:
    """The number of each pixel under a window. A small one that never meets a border is unrolled."""
    width = window.columns.inputs
    if window.rows.is_padded or window.columns.is_padded or window.taps > 9:
        yield from (y * width + column for y in f.range(*down) for column in f.range(*across))
    else:
        corner = down[0] * width + across[0]
        yield from (
            corner + (y * width + column) for y in range(window.rows.taps) for column in range(window.columns.taps)
        )


@dataclass(frozen=True)
class Unpooling(Kernel):
    """A pool's gradient: each task clears some channels of an image, and adds each window's share to them.

    Arguments: dy, x and the output. A maximum's gradient passes only where it lies strictly within `gate`.
    """

    images: int
    window: Window
    channels: int
    method: Method
    gate: tuple[float, float] = (-math.inf, math.inf)
    threads: int = 1

    @functools.cached_property
    def tasks(self) -> int:
        outputs = self.images * self.window.rows.outputs * self.window.columns.outputs * self.channels
        return min(task_count(outputs * self.window.taps // 2, self.threads), self.images)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        rows, columns, lanes = self.window.rows, self.window.columns, self.machine.lanes
        dy, x, out = (Pointer.at(arguments[i], F32) for i in range(3))
        line = columns.inputs * self.channels
        for image in f.range(*share(task, self.tasks, self.images)):
            start, cleared = image * (rows.inputs * line), f.variable(0)
            for row in f.count(rows.outputs):
                top, bottom = _covered(rows, f.index(row))
                if not self.is_tiling:
                    (out + start + cleared * line).clear((bottom - cleared) * line)
                cleared.set(bottom)
                for column in f.count(columns.outputs):
                    above = dy + ((image * rows.outputs + row) * columns.outputs + column) * self.channels
                    across = _covered(columns, f.index(column))
                    for channel, count in blocks(f, self.channels, lanes):
                        gradient, corner = (above + channel).load(lanes, count), start + channel
                        self._spread(f, gradient, x + corner, out + corner, count, (top, bottom), across)
            (out + start + cleared * line).clear((rows.inputs - cleared) * line)

    @property
    def is_tiling(self) -> bool:
        """Every input lies in exactly one window, so nothing need be cleared or read back."""
        axes = self.window.rows, self.window.columns
        return all(
            axis.stride == axis.taps and axis.before == 0 and axis.span(axis.outputs) >= axis.inputs for axis in axes
        )

    def _add(self, place: Pointer, vector: Expr, count: int) -> None:
        place.store(vector, count) if self.is_tiling else place.accumulate(vector, count)

    def _spread(
        self,
        f: Function,
        gradient: Expr,
        x: Pointer,
        out: Pointer,
        count: int,
        down: tuple[Expr, Expr],
        across: tuple[Expr, Expr],
    ) -> None:
        def cells() -> Iterator[Index]:
            return (cell * self.channels for cell in _cells(f, self.window, down, across))

        lanes = gradient.lanes
        if self.method == "average":
            each = gradient / ((down[1] - down[0]) * (across[1] - across[0])).to(F32)
            for cell in cells():
                self._add(out + cell, each, count)
            return
        greatest = f.variable(gradient.like(-math.inf))
        for cell in cells():
            greatest.set(maximum(greatest, (x + cell).load(lanes, count)))
        left = f.variable(gated(gradient, greatest, *self.gate))
        for cell in cells():
            taken = select((x + cell).load(lanes, count).equals(greatest), left, 0)
            self._add(out + cell, taken, count)
            left.set(left - taken)
