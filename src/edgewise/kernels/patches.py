"""What the kernels of a convolution share: reading windows from bands of input rows, and the choice of a tile.

If a band's input needs padding, or widening from bytes, it is first staged in scratch memory, so a tile never meets a
border. There is no im2col: neighbouring taps are neighbours in memory, and form one run.
"""

import functools
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from edgewise.jit import F32, Function, Index, Kernel, Operand, Pointer, Type
from edgewise.kernels.partition import blocks
from edgewise.ops import Sweep, Window
from edgewise.units import ceil_div

MAX_TILE_ROWS = 8
"""Each may need an address register."""


class Tile(NamedTuple):
    """Sums held in registers: rows of a matrix product, by vectors of its columns."""

    rows: int
    vectors: int

    @classmethod
    def best(cls, rows: int, vectors: int, registers: int) -> "Tile":
        """The one that fits the registers and takes the fewest cycles, with the waste at both edges."""

        def step_cycles(height: int, width: int) -> float:
            # Two multiplications or two loads a cycle, and a multiplication's latency; loads are never quite free.
            return max(height * width / 2, (height + width) / 2, 4.5) + (height + width) / 8 if width else 0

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


@dataclass(frozen=True)
class Patches(Kernel):
    images: int
    window: Window
    in_channels: int
    out_channels: int
    groups: int

    @property
    @abstractmethod
    def is_staged(self) -> bool: ...

    @property
    def is_padded(self) -> bool:
        return self.window.rows.is_padded or self.window.columns.is_padded

    @property
    def source_type(self) -> Type:
        return F32

    @functools.cached_property
    def geometry(self) -> tuple[int, Sweep, Sweep]:
        """Images, rows and columns, renamed so that there are many rows to cut into bands."""
        images, rows, columns = self.images, self.window.rows, self.window.columns
        if rows.is_pointwise and columns.is_pointwise:
            pixels = images * rows.inputs * columns.inputs
            return 1, Sweep(pixels, pixels), Sweep(1, 1)
        return (images, columns, rows) if rows.is_pointwise and rows.inputs == 1 else (images, rows, columns)

    @functools.cached_property
    def pitch(self) -> int:
        """Elements from one row of the tiles' source to the next."""
        columns = self.geometry[2]
        return (columns.before + columns.inputs + columns.after) * self.in_channels

    @functools.cached_property
    def runs(self) -> tuple[int, int]:
        """How many contiguous runs a window's row reads, and the elements in each."""
        columns = self.geometry[2]
        if self.groups == 1 and columns.dilation == 1:
            return 1, columns.taps * self.in_channels
        return columns.taps, self.in_channels // self.groups

    def source(
        self,
        f: Function,
        x: Pointer,
        scratch: Pointer,
        image: Index,
        band: tuple[Index, Index],
        zero_point: Operand = 0,
        unsigned: bool = False,
    ) -> Pointer:
        """Where the first window of a band of output rows starts. Bytes lose their zero point, so padding is zero."""
        (_, rows, columns), (top, bottom) = self.geometry, band
        left, length = columns.before * self.in_channels, columns.inputs * self.in_channels
        x += image * (rows.inputs * length)
        if not self.is_staged:
            return x + top * rows.stride * self.pitch
        staged, lanes = scratch.of(self.source_type), self.machine.lanes * F32.size // self.source_type.size
        for row in f.count((bottom - top - 1) * rows.stride + rows.span(1)):
            line, y = staged + row * self.pitch, f.index(top * rows.stride - rows.before + row)
            is_inside = (y >= 0) & (y < rows.inputs)
            with f.when(is_inside):
                line.clear(left)
                for start, count in blocks(f, length, lanes):
                    elements = (x + y * length + start).load(count).to(self.source_type, unsigned=unsigned)
                    (line + left + start).store(elements - zero_point)
                (line + left + length).clear(self.pitch - left - length)
            if rows.is_padded:
                with f.when(~is_inside):
                    line.clear(self.pitch)
        return staged

    def run_start(self, row: Index, run: Index) -> Index:
        """From a window's corner."""
        _, rows, columns = self.geometry
        return row * (rows.dilation * self.pitch) + run * (columns.dilation * self.in_channels)
