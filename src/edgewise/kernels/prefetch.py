"""Fetching memory ahead, for a kernel that reads it in an order which the processor cannot foresee."""

from edgewise.jit import I8, Function, Pointer
from edgewise.units import ceil_div

LINE = 64
MAX_LINES_A_TURN = 16


class Lookahead:
    """Spreads the prefetching of some memory ranges over a loop's iterations. An invalid address is harmless."""

    def __init__(self, f: Function, stretches: list[tuple[Pointer, int]], turns: int) -> None:
        """Each stretch is a start and a count of elements."""
        paces = [ceil_div(count * start.element.size, max(turns, 1)) for start, count in stretches]
        self._cursors = [
            (f.variable(start.address), min(pace, MAX_LINES_A_TURN * LINE))
            for (start, _), pace in zip(stretches, paces, strict=True)
        ]

    def turn(self) -> None:
        for cursor, pace in self._cursors:
            for offset in range(0, pace, LINE):
                (Pointer.at(cursor, I8) + offset).prefetch()
            cursor.set(cursor + pace)
