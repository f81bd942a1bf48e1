"""What lowering gives the scheduler: steps that read and write buffers, whole or a row at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgewise.aot.code import Builder, Constant, Kind, Operand, Var
from edgewise.ops.window import WindowAxis
from edgewise.units import ceil_div

PADDING = "padding"


@dataclass(eq=False)
class Buffer:
    name: str
    size: int
    constant: Constant | None = None
    """One that lies in flash."""
    initial: bytes | None = None
    """One that lasts from run to run, as a reset leaves it."""
    alignment: int = 4
    is_traced: bool = False
    """The proof compares it with the reference."""


class Port(NamedTuple):
    buffer: Buffer
    rows: WindowAxis | None = None
    """Which of its rows go with each of the step's. With None, the step may use any part of it at any time."""
    padding: bytes = b"\0"
    """An element of a row that lies outside it."""

    @property
    def row_bytes(self) -> int:
        return self.buffer.size // self.rows.inputs if self.rows else self.buffer.size


class Site(NamedTuple):
    """A step's pointers. In a call for one row, a port has one for each row under its window."""

    reads: list[Var]
    writes: list[Var]
    scratch: Var
    row: Var
    parameters: Sequence[Var] = ()
    """The schedule's own, after the arena."""


Emit = Callable[[Builder, Site], None]


class Form(NamedTuple):
    emit: Emit
    scratch: int = 0
    lag: float = 1
    """For a whole step: when it has written a share of its output, it is done with that share, less this, of each
    input that has rows."""


class Layer(NamedTuple):
    """An operator of the file, for comments and reports."""

    number: int
    label: str
    position: int | None = None
    """In the file's main graph."""


@dataclass(eq=False)
class Step:
    layer: Layer
    reads: Sequence[Port]
    writes: Sequence[Port]
    whole: Form | None = None
    by_row: Form | None = None
    rows: int = 1
    is_copy: bool = False

    @property
    def ports(self) -> list[Port]:
        return [*self.reads, *self.writes]


def row_pointers(f: Builder, port: Port, base: Var, y: Var, kept: int | None = None) -> Iterator[Var]:
    """The rows under the window of output row y, in a buffer that keeps only so many."""
    if (rows := port.rows) is None:
        yield base
        return
    for tap in range(rows.taps):
        first = tap * rows.dilation - rows.before
        operands: list[Operand] = [base, port.row_bytes, kept or rows.inputs, y * rows.stride + first]
        if first < 0 or (rows.outputs - 1) * rows.stride + first >= rows.inputs:
            # Longer by what a kernel may read beyond it.
            border = Constant(port.padding * ceil_div(port.row_bytes + 16, len(port.padding)), PADDING)
            yield f.emit("row_or", *operands, rows.inputs, f.address(border), kind=Kind.POINTER)
        elif kept and kept < rows.inputs:
            yield f.emit("row", *operands, kind=Kind.POINTER) if kept > 1 else base
        else:
            yield base + (y * rows.stride + first) * port.row_bytes
