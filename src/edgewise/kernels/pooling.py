"""Pooling, with vectors across channels. A mean over adjacent axes is a pool with one window.

Arguments: input, output; for a rescaled mean, its record and limits; for other int8, the two bounds of the clamp.
"""

import functools
import math
from dataclasses import dataclass
from typing import Literal

from edgewise.jit import F32, F64, I8, I32, Expr, Function, Kernel, Pointer, clamp, maximum, minimum, select
from edgewise.kernels.epilogue import Epilogue, FloatEpilogue, load_bias
from edgewise.kernels.partition import blocks, share, task_count, vectors_of
from edgewise.ops import Sweep, Window
from edgewise.units import ceil_div

Method = Literal["max", "average", "sum"]
VECTORS_AT_ONCE = 4
MAX_TAPS = 2**23
"""So that a sum of int8 fits in 32 bits."""


@dataclass(frozen=True)
class Pooling(Kernel):
    images: int
    window: Window
    channels: int
    method: Method
    epilogue: Epilogue | None
    """None for int8 that keeps its scale."""
    threads: int = 1

    @property
    def is_float(self) -> bool:
        return isinstance(self.epilogue, FloatEpilogue)

    @property
    def pixels(self) -> int:
        return self.images * self.window.rows.outputs * self.window.columns.outputs

    @functools.cached_property
    def tasks(self) -> int:
        work = self.pixels * ceil_div(self.channels, self.machine.lanes) * (self.window.taps + 4)
        return min(task_count(work, self.threads), self.pixels)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        rows, columns, lanes = self.window.rows, self.window.columns, self.machine.lanes
        x, out = (Pointer.at(arguments[i], F32 if self.is_float else I8) for i in (0, 1))
        start = f.constant((F32 if self.is_float else I32).vector(lanes), self._identity())
        for pixel in f.range(*share(task, self.tasks, self.pixels)):
            row = f.index(pixel // columns.outputs)
            top, bottom = _covered(rows, row % rows.outputs)
            left, right = _covered(columns, f.index(pixel % columns.outputs))
            image = x + row // rows.outputs * (rows.inputs * columns.inputs * self.channels)
            for channel, count in blocks(f, self.channels, VECTORS_AT_ONCE * lanes):
                parts = {part: f.variable(start) for part in vectors_of(count, lanes)}
                for y in f.range(top, bottom):
                    for column in f.range(left, right):
                        cell = image + (y * columns.inputs + column) * self.channels + channel
                        for (offset, length), total in parts.items():
                            new = (cell + offset).load(lanes, length).to(start.type)
                            total.set(maximum(new, total) if self.method == "max" else total + new)
                for (offset, length), total in parts.items():
                    place = out + pixel * self.channels + channel + offset
                    self._store(arguments, place, length, total, (bottom - top) * (right - left))

    def _identity(self) -> float:
        return 0 if self.method != "max" else -math.inf if self.is_float else -128

    def _store(self, arguments: Pointer, out: Pointer, length: int, total: Expr, cells: Expr) -> None:
        if self.method == "average":
            total = total / cells.to(F32) if self.is_float else self._divide(total, cells)
        if self.epilogue is None:
            out.store(clamp(total, arguments[2].to(I32), arguments[3].to(I32)).to(I8), length)
            return
        records = arguments
        if not self.is_float:
            records = Pointer.at(arguments[2], I32)
            total += load_bias(self.epilogue, records, 0, total.lanes)
        self.epilogue.store([(out, [total])], length, records, arguments + 3)

    def _divide(self, total: Expr, cells: Expr) -> Expr:
        """Rounding ties away from zero. Vectors have no integer division, and this float one is exact."""
        real = F32 if self.window.taps < 2**14 else F64
        magnitude = ((abs(total) + (cells >> 1).to(I32)).to(real) / cells.to(real)).to(I32)
        return select(total < 0, -magnitude, magnitude)


def _covered(sweep: Sweep, output: Expr) -> tuple[Expr, Expr]:
    """The inputs under a window, less its padding."""
    first = output * sweep.stride - sweep.before
    return maximum(first, 0), minimum(first + sweep.taps, sweep.inputs)
