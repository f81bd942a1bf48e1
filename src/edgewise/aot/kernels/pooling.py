"""One row of a pool, and of a bilinear resizing."""

from collections.abc import Sequence

import numpy as np

from edgewise.aot.code import Builder, Constant, Kind, Var, kernel, kind_of
from edgewise.aot.kernels import fixedpoint
from edgewise.aot.kernels.elementwise import Formula, in_lanes, width
from edgewise.aot.kernels.patches import Patch, by_edge, edges, taps_within
from edgewise.graph import Array, DType
from edgewise.ops.resizing import FRACTION_BITS
from edgewise.ops.window import Window

_UNROLLED = 4
DIVISOR_BYTES = 12


def divisor(count: int, dtype: DType) -> tuple[float, float, float]:
    """What `divide` takes. Granlund and Montgomery's multiplier is exact for any total under 2**29."""
    if dtype.is_float:
        return 0, 1 / count, 0
    bits = (count - 1).bit_length()
    return count // 2, -(-(2 ** (30 + bits)) // count), bits


def divide(f: Builder, total: Var, half: Var | int, multiplier: Var | int, shift: Var | int) -> Var:
    """With ties rounded away from zero."""
    if total.kind is Kind.FLOAT:
        return total * multiplier
    sign = total >> 31
    return (f.multiply_high(f.absolute(total) + half << 2, multiplier) >> shift ^ sign) - sign


def divisors(window: Window, dtype: DType) -> tuple[Constant, int]:
    """For each output row, a divisor for each edge and then for the other pixels; and the bytes from row to row."""
    heights = [len(taps_within(window.rows, y)) for y in range(window.rows.outputs if window.rows.is_padded else 1)]
    widths = [len(taps_within(window.columns, x)) for x in (*edges(window.columns), None)]
    table = np.array([[divisor(height * each, dtype) for each in widths] for height in heights])
    stored = fixedpoint.table(table, dtype if dtype.is_float else DType.INT32, "divisors")
    return stored, DIVISOR_BYTES * len(widths) * window.rows.is_padded


@kernel
def pool(f: Builder, out: Var, *pointers: Var, patch: Patch, combine: Formula, finish: Formula, start: float) -> None:
    """The rows may be followed by their `divisors`. A row of padding holds what `combine` ignores."""
    columns, pixel, counts = patch.columns, patch.depth * patch.width, pointers[patch.rows :]
    at, special = f.copy(-columns.before * pixel), [*edges(columns), None]
    for _ in f.repeat(columns.outputs):
        for x in by_edge(f, columns, range(columns.outputs), at, pixel):
            taps = taps_within(columns, x)
            first, dtype = f.copy(at + taps[0] * pixel), patch.dtype if patch.dtype.is_float else DType.INT32
            fields = [
                f.load(dtype, each, DIVISOR_BYTES * special.index(x) + 4 * i) for each in counts for i in range(3)
            ]
            for (lanes,) in in_lanes(f, patch.depth, min(f.core.lanes, combine.lanes)):
                total = f.copy(start, kind_of(dtype, lanes))
                for row in pointers[: patch.rows]:
                    source = row + first
                    for turns in f.blocks(len(taps), _UNROLLED):
                        for _ in range(turns):
                            total.set(combine(f, total, f.take(patch.dtype, source, lanes, pixel)))
                f.put(patch.dtype, out, finish(f, divide(f, total, *fields) if fields else total), lanes)
                first.advance(lanes * patch.width)
        at.advance(patch.step)


def taps_table(taps: Sequence[tuple[Array, Array]], stride: int, dtype: DType) -> Constant:
    """For each output: the offsets of the input before and after it, and their weights."""
    offsets = np.stack([places * stride for places, _ in taps], 1).astype(np.int32)
    weights = np.stack([each for _, each in taps], 1).astype(np.float32 if dtype.is_float else np.int32)
    return Constant(np.hstack([offsets, weights.view(np.int32)]).tobytes(), "taps")


@kernel
def bilinear(
    f: Builder, out: Var, x: Var, rows: Var, columns: Var, *, dtype: DType, shape: tuple[int, int, int]
) -> None:
    def taps(table: Var) -> list[tuple[Var, Var]]:
        offsets = [f.take(DType.INT32, table) for _ in range(2)]
        return [(offset, f.take(dtype if dtype.is_float else DType.INT32, table)) for offset in offsets]

    for _ in f.repeat(shape[0]):
        vertical, table = taps(rows), f.copy(columns)
        for _ in f.repeat(shape[1]):
            corners = [(x + (column + row), across * down) for column, across in taps(table) for row, down in vertical]
            for (lanes,) in in_lanes(f, shape[2], f.core.lanes):
                total, *others = (
                    f.take(dtype, pointer, lanes, lanes * width(dtype)) * share for pointer, share in corners
                )
                total = sum(others, total)
                f.put(
                    dtype, out, total if dtype.is_float else fixedpoint.shift_right(f, total, 2 * FRACTION_BITS), lanes
                )
