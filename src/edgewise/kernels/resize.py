"""Bilinear resizing, with vectors across channels. Integers follow the reference's order of rounding.

Arguments: input, output, and for the rows and then for the columns a table of [outputs, 2, (input, weight)].
"""

import functools
import itertools
import operator
from dataclasses import dataclass

from edgewise.jit import F32, I32, I64, Expr, Function, Index, Kernel, Pointer, Type, select
from edgewise.kernels.partition import blocks, share, task_count
from edgewise.units import ceil_div


@dataclass(frozen=True)
class Bilinear(Kernel):
    shape: tuple[int, ...]
    size: tuple[int, ...]
    """The output's height and width."""
    element: Type
    fraction_bits: int
    """Of a product of two weights. With none, weights are float32 and an integer element is unsigned."""
    threads: int = 1

    @property
    def tasks(self) -> int:
        rows = self.shape[0] * self.size[0]
        work = 12 * rows * self.size[1] * ceil_div(self.shape[3], self.machine.lanes)
        return min(task_count(work, self.threads), rows)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (images, height, width, channels), (down, across), lanes = self.shape, self.size, self.machine.lanes
        x, out = (Pointer.at(arguments[i], self.element) for i in (0, 1))
        for row in f.range(*share(task, self.tasks, images * down)):
            image, rows = x + row // down * (height * width * channels), self._taps(arguments[2], row % down)
            for column in f.count(across):
                corners = list(itertools.product(self._taps(arguments[3], column), rows))
                for start, count in blocks(f, channels, lanes):
                    terms = (
                        self._load(image + (y * width + at) * channels + start, count) * row_weight * column_weight
                        for (at, column_weight), (y, row_weight) in corners
                    )
                    total = functools.reduce(operator.add, terms)
                    (out + (row * across + column) * channels + start).store(self._narrow(total), count)

    def _taps(self, address: Expr, output: Index) -> list[tuple[Expr, Expr]]:
        table = Pointer.at(address, I32) + 4 * output
        return [(table[i].to(I64), table.of(I32 if self.fraction_bits else F32)[i + 1]) for i in (0, 2)]

    def _load(self, source: Pointer, count: int) -> Expr:
        elements = source.load(self.machine.lanes, count)
        return elements.to(I32) if self.fraction_bits else elements.to(F32, unsigned=True)

    def _narrow(self, total: Expr) -> Expr:
        if self.fraction_bits:
            magnitude = (abs(total) + 2 ** (self.fraction_bits - 1)) >> self.fraction_bits
            return select(total < 0, -magnitude, magnitude).to(self.element)
        return total if self.element.is_float else (total + 0.5).to(I32).to(self.element)
