"""What the kernels of a convolution share: reading windows from bands of input rows.

If a band's input needs padding, or widening from bytes, it is first staged in scratch memory, so a tile never meets a
border. There is no im2col: neighboring taps are neighbors in memory, and form one run.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from edgewise.jit import F32, Expr, Function, Index, Kernel, Pointer, Type
from edgewise.kernels.partition import blocks
from edgewise.ops import Window, WindowAxis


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
    def geometry(self) -> tuple[int, WindowAxis, WindowAxis]:
        """Images, rows and columns, renamed so that there are many rows to cut into bands."""
        images, rows, columns = self.images, self.window.rows, self.window.columns
        if rows.is_pointwise and columns.is_pointwise:
            pixels = images * rows.inputs * columns.inputs
            return 1, WindowAxis(pixels, pixels), WindowAxis(1, 1)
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
        convert: Callable[[Expr], Expr] = lambda x: x,
        padding: Index = 0,
    ) -> Pointer:
        """Where the first window of a band of output rows starts. Staging converts, and pads with a byte."""
        (_, rows, columns), (top, bottom) = self.geometry, band
        left, length = columns.before * self.in_channels, columns.inputs * self.in_channels
        x += image * (rows.inputs * length)
        if not self.is_staged:
            return x + top * rows.stride * self.pitch
        staged, lanes = scratch.of(self.source_type), self.machine.lanes * F32.size // self.source_type.size
        height = (bottom - top - 1) * rows.stride + rows.span(1)
        if not self.is_padded:  # the rows are one run
            x, count = x + top * rows.stride * length, height * length
            for start in f.range(0, whole := count - count % lanes, lanes):
                (staged + start).store(convert((x + start).load(lanes)))
            for start in f.range(whole, count, unit := math.gcd(length, lanes)):
                (staged + start).store(convert((x + start).load(unit)))
            return staged
        for row in f.count(height):
            line, y = staged + row * self.pitch, f.index(top * rows.stride - rows.before + row)
            is_inside = (y >= 0) & (y < rows.inputs)
            with f.when(is_inside):
                line.clear(left, padding)
                for start, count in blocks(f, length, lanes):
                    (line + left + start).store(convert((x + y * length + start).load(count)))
                (line + left + length).clear(self.pitch - left - length, padding)
            if rows.is_padded:
                with f.when(~is_inside):
                    line.clear(self.pitch, padding)
        return staged

    def run_start(self, row: Index, run: Index) -> Index:
        """From a window's corner."""
        _, rows, columns = self.geometry
        return row * (rows.dilation * self.pitch) + run * (columns.dilation * self.in_channels)
