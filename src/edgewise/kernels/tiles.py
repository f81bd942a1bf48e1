"""A tile of a matrix product, held in registers while the depth streams past."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from edgewise.jit import (
    F32,
    ByteDots,
    Expr,
    Function,
    Index,
    Pointer,
    Type,
    Variable,
    add_dot_quads,
    dot_pairs,
    multiply_add,
)
from edgewise.kernels.partition import vectors_of
from edgewise.kernels.prefetch import Lookahead
from edgewise.units import ceil_div

MAX_TILE_ROWS = 8
"""Each may need an address register."""
UNROLLED = 4
"""Steps in one loop iteration. With two hardware threads on a core, loop overhead competes with the arithmetic."""


class Tile(NamedTuple):
    """Sums held in registers: rows of a matrix product, by vectors of its columns."""

    rows: int
    vectors: int

    @classmethod
    def best(cls, rows: int, vectors: int, registers: int, *, widens: bool = False) -> "Tile":
        """The one that fits the registers and takes the fewest cycles, with the waste at both edges.

        If it `widens` its columns as it loads them, that takes the place of a multiplication.
        """

        def step_cycles(height: int, width: int) -> float:
            # Two multiplications or two loads a cycle, and a multiplication's latency; loads are never quite free.
            multiplying = (height + widens) * width / 2
            return max(multiplying, (height + width) / 2, 4.5) + (height + width) / 8 if width else 0

        def cycles(tile: Tile) -> float:
            whole, left_over = divmod(vectors, tile.vectors)
            return ceil_div(rows, tile.rows) * (whole * step_cycles(*tile) + step_cycles(tile.rows, left_over))

        tiles = [
            cls(height, width)
            for height in range(1, min(rows, MAX_TILE_ROWS) + 1)
            for width in range(1, min(vectors, 8) + 1)
            if height * width + (width if height > 1 else 0) <= registers
        ]
        return min(tiles, key=cycles)


def add_products(total: Variable, x: Expr, weights: Expr, dots: ByteDots | None) -> None:
    """Of float32, of pairs of int16, or of bytes in fours."""
    if dots:
        total.set(add_dot_quads(total, x, weights, dots))
    else:
        total.set(multiply_add(x, weights, total) if x.type.is_float else total + dot_pairs(x, weights))


class Side(NamedTuple):
    """One of the two matrices, from where a tile starts in it."""

    start: Pointer
    step: int
    """Elements from one index of the depth to the next."""
    widen: Callable[[Expr], Expr] = lambda x: x


def multiply(
    f: Function,
    left: Side,
    rows: Sequence[Index],
    right: Side,
    columns: int,
    depth: Index,
    element: Type = F32,
    ahead: Lookahead | None = None,
) -> list[list[Variable]]:
    """The sums for each row, given as its offset in the left side, and each vector of so many adjacent columns."""
    lanes, starts = f.machine.lanes, [left.start + row for row in rows]
    parts = vectors_of(columns, lanes)
    sums = [[f.variable(f.constant(element.vector(lanes), 0)) for _ in parts] for _ in rows]
    for k in _unrolled(f, depth, ahead):
        vectors = [right.widen((right.start + k * right.step + at).load(lanes, count)) for at, count in parts]
        for start, totals in zip(starts, sums, strict=True):
            factor = left.widen(start[k * left.step]).splat(lanes)
            for vector, total in zip(vectors, totals, strict=True):
                total.set(multiply_add(factor, vector, total))
    return sums


def _unrolled(f: Function, count: Index, ahead: Lookahead | None) -> Iterator[Index]:
    whole = count - count % UNROLLED
    for first in f.range(0, whole, UNROLLED):
        yield from (first + i for i in range(UNROLLED))
        if ahead:
            ahead.turn()
    yield from f.range(whole, count)
