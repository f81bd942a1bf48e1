"""Layers that advance together over bands of rows, so that what passes between them stays in cache.

A task is a share of the last layer's rows. Between two layers lies a window onto the tensor, in the task's scratch
memory. Each layer's own code runs unchanged, and is given the address that the tensor's row 0 would have. After a
band, the rows that the next one still needs move to the front, so only a task's first rows are computed twice.

Arguments: those of each layer in turn. The tensors between them are ignored.
"""

import functools
import operator
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgewise.jit import ALIGNMENT, I8, I64, Expr, Function, Index, Kernel, Pointer, at_most, maximum
from edgewise.kernels.partition import blocks, share
from edgewise.ops import Window
from edgewise.units import align

WINDOW_SHARE = 3 / 8
"""Of the second-level cache, for all the windows."""
MAX_BAND = 16
LONG_SHARE = 14
"""Rows. With so many for each thread, the rows that two tasks both compute are worth a finer share."""


@dataclass(frozen=True)
class RowKernel(Kernel):
    """Its first two arguments are its input and its output."""

    if TYPE_CHECKING:

        @property
        def window(self) -> Window: ...

    @abstractmethod
    def emit_rows(
        self, f: Function, arguments: Pointer, scratch: Pointer, image: Index, top: Index, bottom: Index
    ) -> None:
        """At least one row of an image's output. It reads only the input rows under them."""

    def scratch_for(self, rows: int) -> int:
        return self.scratch_bytes


@dataclass(frozen=True)
class Banded(Kernel):
    layers: tuple[RowKernel, ...]
    arguments: tuple[int, ...]
    """How many each layer has."""
    row_bytes: tuple[int, ...]
    """Of each tensor between two layers."""
    threads: int = 1

    @property
    def tasks(self) -> int:
        rows = self.layers[-1].window.rows.outputs
        return min(self.threads * (2 if rows >= LONG_SHARE * self.threads > LONG_SHARE else 1), rows)

    @functools.cached_property
    def band(self) -> int:
        """Rows of the last layer."""
        sizes = (sum(map(operator.mul, self._heights_for(band), self.row_bytes)) for band in range(2, MAX_BAND + 1))
        return 1 + sum(size <= WINDOW_SHARE * self.machine.second_cache for size in sizes)

    @functools.cached_property
    def heights(self) -> list[int]:
        """The most rows of each layer's output that a band needs."""
        return self._heights_for(self.band)

    def _heights_for(self, band: int) -> list[int]:
        heights = [band]
        for layer in reversed(self.layers[1:]):
            heights.insert(0, min(layer.window.rows.span(heights[0]), layer.window.rows.inputs))
        return heights

    @functools.cached_property
    def starts(self) -> list[int]:
        """Of each window in the scratch memory, and then of what the layers use themselves."""
        starts = [0]
        for height, size in zip(self.heights, self.row_bytes, strict=False):
            starts.append(starts[-1] + align(height * size, ALIGNMENT))
        return starts

    @property
    def scratch_bytes(self) -> int:
        return self.starts[-1] + max(map(lambda layer, rows: layer.scratch_for(rows), self.layers, self.heights))

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        own = [f.local(I64.vector(count)) for count in self.arguments]
        for number, count in enumerate(self.arguments):
            own[number].store((arguments + sum(self.arguments[:number])).load(count))
        first, stop = share(task, self.tasks, self.layers[-1].window.rows.outputs)
        held = [(f.variable(0), f.variable(0)) for _ in self.row_bytes]
        for top in f.range(first, stop, self.band):
            needed = self._needed(f, top, at_most(top + self.band, stop))
            for number, (layer, (upper, lower)) in enumerate(zip(self.layers, needed, strict=True)):
                if number < len(held):
                    window, size, (start, end) = scratch + self.starts[number], self.row_bytes[number], held[number]
                    done = maximum(end.get(), upper)
                    for row in f.range(upper, done):
                        self._move(f, window + (row - upper) * size, window + (row - start) * size, size)
                    own[number][1] = own[number + 1][0] = window.address - upper * size
                    start.set(upper)
                    end.set(lower)
                    upper = done
                with f.when(upper < lower):
                    layer.emit_rows(f, own[number], scratch + self.starts[-1], 0, upper, lower)

    def _needed(self, f: Function, top: Index, bottom: Index) -> list[tuple[Expr, Expr]]:
        """The rows of each layer's output under a band."""
        needed = [(f.index(top), f.index(bottom))]
        for rows in (layer.window.rows for layer in reversed(self.layers[1:])):
            upper, last = (edge * rows.stride - rows.before for edge in (needed[0][0], needed[0][1] - 1))
            needed.insert(0, (maximum(upper, 0), f.index(at_most(last + rows.span(1), rows.inputs))))
        return needed

    def _move(self, f: Function, target: Pointer, source: Pointer, size: int) -> None:
        for at, count in blocks(f, size, 4 * self.machine.lanes):
            (target + at).store((source.of(I8) + at).load(count))
