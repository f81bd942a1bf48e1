"""Copying and filling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgewise.aot.code import Builder, Constant, Cursor, Isa, Var, kernel
from edgewise.aot.kernels.elementwise import walk
from edgewise.graph import Array, DType

_UNITS = {1: DType.UINT8, 2: DType.UINT16, 4: DType.INT32}


class Moves(NamedTuple):
    """Runs of bytes, at each turn of nested loops, from each of some starting places."""

    run: int
    unit: int
    """Bytes to which every address is aligned."""
    shape: tuple[int, ...]
    steps: tuple[tuple[int, ...], tuple[int, ...]]
    """In the target and in the source."""


def factored(targets: Array, sources: Array, size: int) -> tuple[Moves, Array]:
    """Elements of `size` bytes go from those positions to those. It gives loops, and [starts, 2] in bytes."""
    places, loops = np.stack([targets, sources], 1).astype(np.int64) * size, list[tuple[int, ...]]()
    while len(places) > 1:
        steps = np.diff(places, axis=0)
        breaks = np.flatnonzero((steps != steps[0]).any(1)) + 1
        if (count := int(np.gcd.reduce(breaks, initial=len(places)))) == 1:
            break
        loops.insert(0, (count, *steps[0].tolist()))
        places = places[::count]
    run = size * loops.pop()[0] if loops and loops[-1][1:] == (size, size) else size
    counts, *steps_by_side = zip(*loops, strict=True) if loops else ((), (), ())
    return Moves(run, min(size, 4), counts, (steps_by_side[0], steps_by_side[1])), places


def move(f: Builder, target: Var, source: Var, moves: Moves, starts: Array, alignment: int = 1) -> None:
    """`alignment` is that of both pointers."""
    common = int(
        np.gcd.reduce([4, alignment, moves.run, *moves.steps[0], *moves.steps[1], np.gcd.reduce(starts.ravel())])
    )
    moves = moves._replace(unit=max(moves.unit, common))
    if len(starts) == 1:
        copy(f, target + int(starts[0, 0]), source + int(starts[0, 1]), moves=moves, count=1)
    else:
        places = f.address(Constant(starts.astype(np.int32).tobytes(), "places"))
        copy(f, target, source, places, moves=moves, count=len(starts))


def copy_bytes(f: Builder, target: Var, source: Var, count: int, alignment: int) -> None:
    move(f, target, source, Moves(count, 1, (), ((), ())), np.zeros((1, 2), int), alignment)


@kernel
def copy(f: Builder, target: Var, source: Var, *places: Var, moves: Moves, count: int) -> None:
    """It goes forwards, so the target may be the source or lie before it."""
    for _ in f.repeat(count):
        pointers = [each + f.take(DType.INT32, places[0]) if places else each for each in (target, source)]
        for to, origin in walk(f, moves.shape, moves.steps, pointers):
            transfer(f, to, origin, moves.run, moves.unit)


@kernel
def fill(f: Builder, target: Var, *, word: int, count: int, unit: int) -> None:
    """`word` is the pattern of four bytes."""
    transfer(f, target, word, count, unit)


def transfer(f: Builder, target: Var, source: Var | int, count: int, unit: int) -> None:
    """From a pointer, or a pattern. It may move the pointers."""
    widest = 4 * f.core.lanes if f.core.is_thumb2 else unit
    for size in (each for each in (16, 4, 2, 1) if each <= widest):
        dtype, lanes = (DType.UINT8, 16) if size == 16 else (_UNITS[size], 1)
        for turns in f.blocks(count // size, 1 if f.isa is Isa.PORTABLE or f.core.is_compact else 4):
            if isinstance(source, Var) and size == unit == 4:
                f.copy_words(source, target, turns)
                continue
            cursors = [Cursor(each) for each in (target, source) if isinstance(each, Var)]
            for at in range(0, turns * size, size):
                x = cursors[1].load(dtype, at, lanes) if isinstance(source, Var) else source
                cursors[0].store(dtype, at, x, lanes)
            for cursor in cursors:
                cursor.move_to(turns * size)
        count %= size


def initialize(f: Builder, target: Var, content: bytes) -> None:
    """At an aligned address."""
    if (content[:4] * len(content)).startswith(content):
        fill(f, target, word=int.from_bytes(content[:4], "little", signed=True), count=len(content), unit=4)
    else:
        copy_bytes(f, target, f.address(Constant(content, "initial")), len(content), 4)


def pattern(element: Array) -> int:
    """A word of that element, which has four bytes at most."""
    return int.from_bytes((element.tobytes() * 4)[:4], "little", signed=True)


def _position(f: Builder, dtype: DType, indices: Var, size: int, last: int) -> Var:
    """A negative one counts from the end. One that is out of range is clamped, so that nothing else is touched."""
    index = f.take(DType.INT32 if dtype.bits > 32 else dtype, indices, 1, dtype.bits // 8)
    return f.clamp(index + (index >> 31 & size), 0, last)


@kernel
def gather(
    f: Builder,
    out: Var,
    x: Var,
    indices: Var,
    *,
    dtype: DType,
    shape: tuple[int, int, int],
    sizes: tuple[int, ...],
    run: int,
    unit: int,
) -> None:
    """x is [batch, outer, *sizes, run], the indices are [batch, count, len(sizes)], and `shape` is the three counts."""
    block, listed = int(np.prod(sizes)) * run, shape[2] * len(sizes) * dtype.bits // 8
    steps = [(shape[1] * shape[2] * run, shape[2] * run), (shape[1] * block, block), (listed, 0)]
    for target, source, positions in walk(f, shape[:2], steps, (out, x, indices)):
        for _ in f.repeat(shape[2]):
            offset = f.copy(0)
            for size in sizes:
                offset = offset * size + _position(f, dtype, positions, size, size - 1)
            transfer(f, target, source + offset * run, run, unit)


@kernel
def update(
    f: Builder, out: Var, part: Var, start: Var, *, dtype: DType, room: Sequence[tuple[int, int]], moves: Moves
) -> None:
    """`room` has, for each axis, the last start and the stride in bytes."""
    for last, stride in room:
        out = out + _position(f, dtype, start, 0, last) * stride
    for to, origin in walk(f, moves.shape, moves.steps, (out, part)):
        transfer(f, to, origin, moves.run, moves.unit)
