"""What one output pixel of a convolution reads, and how its place in the row changes that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgewise.aot.code import Builder, Var
from edgewise.graph import DType
from edgewise.ops.window import WindowAxis


class Run(NamedTuple):
    """Consecutive elements of a patch: padding, then some of one row, then padding."""

    row: int
    start: int
    """Of the first that is not padding, from where the window begins."""
    before: int
    length: int
    after: int


def taps_within(columns: WindowAxis, x: int | None) -> list[int]:
    """The taps that read no padding for that output. None stands for one away from the edges."""
    places = (tap * columns.dilation - columns.before + (x or 0) * columns.stride for tap in range(columns.taps))
    return [tap for tap, place in enumerate(places) if x is None or 0 <= place < columns.inputs]


def edges(columns: WindowAxis) -> list[int]:
    """The outputs that read padding."""
    if not columns.is_padded:
        return []
    return [x for x in range(columns.outputs) if len(taps_within(columns, x)) < columns.taps]


def by_edge(f: Builder, columns: WindowAxis, xs: Sequence[int], at: Var, pixel_bytes: int) -> Iterator[int | None]:
    """A branch for each edge among the outputs `xs`, and for all the others. `at` is where the window begins."""
    special = [x for x in edges(columns) if x in xs]
    branches: list[int | None] = [*special, *[None] * (len(special) < len(xs))]
    *tested, last = branches
    for i, x in enumerate(tested):
        f.begin_if(at, "==", ((x or 0) * columns.stride - columns.before) * pixel_bytes, 1 / (len(xs) - i))
        yield x
        f.otherwise()
    yield last
    for _ in tested:
        f.end_if()


@dataclass(frozen=True)
class Patch:
    rows: int
    columns: WindowAxis
    depth: int
    pitch: int
    """Elements of an input pixel. A group of a convolution reads only `depth` of them."""
    dtype: DType
    zero_point: int

    @property
    def width(self) -> int:
        """Of an element, in bytes."""
        return self.dtype.bits // 8

    @property
    def size(self) -> int:
        return self.rows * self.columns.taps * self.depth

    @property
    def step(self) -> int:
        """Bytes from one window to the next."""
        return self.columns.stride * self.pitch * self.width

    @property
    def run_length(self) -> int:
        is_joined = self.columns.dilation == 1 and self.depth == self.pitch
        return self.depth * (self.columns.taps if is_joined else 1)

    @property
    def is_in_place(self) -> bool:
        """It can be read where it lies."""
        return self.run_length == self.size and not self.columns.is_padded

    @property
    def padding_word(self) -> int:
        return int.from_bytes(
            self.zero_point.to_bytes(4, "little", signed=True)[: self.width] * (4 // self.width), "little"
        )

    def runs(self, x: int | None) -> Iterator[Run]:
        within, joined = taps_within(self.columns, x), self.run_length // self.depth
        for row in range(self.rows):
            for first in range(0, self.columns.taps, joined):
                taps = [tap for tap in within if first <= tap < first + joined]
                start = min(taps, default=first)
                before, count = (start - first) * self.depth, len(taps) * self.depth
                yield Run(
                    row, start * self.columns.dilation * self.pitch, before, count, self.run_length - before - count
                )
