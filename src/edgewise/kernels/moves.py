"""Kernels that only move elements.

Arguments: output, input, and for `Take`, `Interleave` and `Gather` a table of int32 places in the input.
"""

from dataclasses import dataclass

from edgewise.jit import F32, I32, I64, Expr, Function, Kernel, Pointer, Type, concatenated, maximum, select
from edgewise.kernels.partition import blocks, blocks_between, share, task_count
from edgewise.kernels.strided import Walk
from edgewise.units import ceil_div


@dataclass(frozen=True)
class Copy(Kernel):
    """From one strided view to another: a transpose, a slice, a part of a join, or with zero strides a fill."""

    walk: Walk
    element: Type
    threads: int = 1

    @property
    def tasks(self) -> int:
        is_dense = self.walk.inner_strides[0] == 1 and self.walk.inner_strides[1] in (0, 1)
        return self.walk.tasks(self._lanes if is_dense else 1, self.threads)

    @property
    def _lanes(self) -> int:
        return self.machine.lanes * 4 // self.element.size

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        out, x = (Pointer.at(arguments[i], self.element) for i in (0, 1))
        out_stride, stride = self.walk.inner_strides
        for (out_start, start), length in self.walk.runs(f, task, self.tasks):
            place, source = out + out_start, x + start
            if out_stride == 1 and stride in (0, 1):
                for offset, count in blocks(f, length, self._lanes):
                    (place + offset).store((source + offset).load(count) if stride else source[0].splat(count))
            else:
                for i in f.count(length):
                    place[i * out_stride] = source[i * stride]


@dataclass(frozen=True)
class Take(Kernel):
    """Runs of elements. The table gives where each starts."""

    runs: int
    length: int
    element: Type
    threads: int = 1

    @property
    def tasks(self) -> int:
        return min(task_count(self.runs * (2 + self.length // self.machine.lanes), self.threads), self.runs)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (out, x), starts = (Pointer.at(arguments[i], self.element) for i in (0, 1)), Pointer.at(arguments[2], I32)
        for run in f.range(*share(task, self.tasks, self.runs)):
            source = x + starts[run].to(I64)
            for offset, count in blocks(f, self.length, self.machine.lanes * 4 // self.element.size):
                (out + run * self.length + offset).store((source + offset).load(count))


@dataclass(frozen=True)
class Interleave(Kernel):
    """Makes float32 panels [length, width], each column of which is a run. The table gives where each starts."""

    panels: int
    length: int
    width: int
    """In whole vectors."""
    threads: int = 1

    @property
    def tasks(self) -> int:
        return min(task_count(self.panels * self.length * self.width // 2, self.threads), self.panels)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (out, x), starts = (Pointer.at(arguments[i], F32) for i in (0, 1)), Pointer.at(arguments[2], I32)
        lanes = self.machine.lanes
        for panel in f.range(*share(task, self.tasks, self.panels)):
            for column in f.range(0, self.width, lanes):
                runs = [x + starts[panel * self.width + column + i].to(I64) for i in range(lanes)]
                for first, count in blocks(f, self.length, lanes):
                    rows = _transposed([(run + first).load(lanes, count) for run in runs])
                    for i, row in enumerate(rows[:count]):
                        (out + (panel * self.length + first + i) * self.width + column).store(row)


@dataclass(frozen=True)
class Transpose(Kernel):
    """Of each of some contiguous matrices. A task is a share of the longer side."""

    matrices: int
    rows: int
    columns: int
    element: Type
    threads: int = 1

    @property
    def strips(self) -> int:
        return ceil_div(max(self.rows, self.columns), self.machine.lanes)

    @property
    def tasks(self) -> int:
        return min(task_count(self.matrices * self.rows * self.columns // 2, self.threads), self.matrices * self.strips)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        lanes, (short, long) = self.machine.lanes, sorted((self.rows, self.columns))
        for item in f.range(*share(task, self.tasks, self.matrices * self.strips)):
            start, strip = item // self.strips * (short * long), item % self.strips
            out, x = (Pointer.at(arguments[i], self.element) + start for i in (0, 1))
            for along in blocks_between(f, strip, strip + 1, long, lanes):
                for across in blocks(f, short, lanes):
                    (top, height), (left, width) = (along, across) if self.rows > self.columns else (across, along)
                    self._block(x + top * self.columns + left, out + left * self.rows + top, height, width)

    def _block(self, x: Pointer, out: Pointer, height: int, width: int) -> None:
        lanes = self.machine.lanes
        lines = [(x + row * self.columns).load(lanes, width) for row in range(height)]
        if height == self.rows <= 4:  # such as an image's color planes: the block's output is one run
            planes = concatenated((lines * 4)[:4])
            out.store(planes.shuffle([row * lanes + column for column in range(width) for row in range(height)]))
            return
        for column, line in enumerate(_transposed(lines + lines[:1] * (lanes - height))[:width]):
            (out + column * self.rows).store(line, height)


def _transposed(rows: list[Expr]) -> list[Expr]:
    """Of a square: swap the blocks off the diagonal, then those within each block, and so on."""
    lanes = len(rows)
    for size in (2**power for power in range(lanes.bit_length() - 1)):
        upper = [lane + (lanes - size) * bool(lane & size) for lane in range(lanes)]
        lower = [lane + size for lane in upper]
        rows = [rows[i & ~size].shuffle(lower if i & size else upper, rows[i | size]) for i in range(lanes)]
    return rows


@dataclass(frozen=True)
class Gather(Kernel):
    """Single float32 elements. The table gives each one's place, from 1; 0 gives zero."""

    walk: Walk
    threads: int = 1

    @property
    def tasks(self) -> int:
        return self.walk.tasks(1, self.threads)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        out, x, places = Pointer.at(arguments[0], F32), Pointer.at(arguments[1], F32), Pointer.at(arguments[2], I32)
        for (start,), length in self.walk.runs(f, task, self.tasks):
            for offset, count in blocks(f, length, self.machine.lanes):
                wanted = (places + start + offset).load(count)
                indices = maximum(wanted - 1, 0)
                (out + start + offset).store(select(wanted > 0, x.gather(indices), 0))
