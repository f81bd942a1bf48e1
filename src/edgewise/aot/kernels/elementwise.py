"""Loops over arrays with strides: a formula at each position, or folded along some axes."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from edgewise.aot.code import Builder, Cursor, Isa, Kind, Var, kernel, kind_of
from edgewise.graph import DType
from edgewise.kernels import Walk

_UNROLLED = 4
_MOST_POINTERS = 6
"""Helium widens only from addresses in its low registers."""


@dataclass(frozen=True)
class Formula:
    """function(builder, *operands, *constants). Equal formulas make equal code."""

    function: Callable[..., Var]
    constants: tuple[Hashable, ...] = ()
    lanes: int = 1
    """The most that it can take at once."""
    is_short: bool = True
    """Unrolling its loop pays."""

    def __call__(self, f: Builder, *operands: Var) -> Var:
        return self.function(f, *operands, *self.constants)


def width(dtype: DType) -> int:
    return dtype.bits // 8


def walk(
    f: Builder, shape: Sequence[int], steps: Sequence[Sequence[int]], pointers: Sequence[Var]
) -> Iterator[list[Var]]:
    """Nested loops. Each pointer has a step in bytes for each axis. The body gets copies that it may move."""
    if not shape:
        yield [f.copy(pointer) for pointer in pointers]
        return
    own = [f.copy(pointer) for pointer in pointers]
    for _ in f.repeat(shape[0]):
        yield from walk(f, shape[1:], [each[1:] for each in steps], own)
        for pointer, each in zip(own, steps, strict=True):
            pointer.advance(each[0] if shape[0] > 1 else 0)


def _in_bytes(over: Walk, dtypes: Sequence[DType]) -> list[list[int]]:
    return [[stride * width(dtype) for stride in strides] for strides, dtype in zip(over.strides, dtypes, strict=True)]


def in_lanes(f: Builder, total: int, lanes: int, unrolled: int = 1) -> Iterator[list[int]]:
    """Loops over so many elements: whole vectors, and then scalars. It gives the lanes of each part of a turn."""
    for each, count in ((lanes, total // lanes), (1, total % lanes)):
        yield from ([each] * turns for turns in f.blocks(count, unrolled))


def load(f: Builder, dtype: DType, cursor: Cursor, offset: int, lanes: int = 1) -> Var:
    if dtype is DType.INT64:
        return joined(f, cursor.load(DType.INT32, offset), cursor.load(DType.INT32, offset + 4))
    return cursor.load(dtype, offset, lanes)


def joined(f: Builder, low: Var, high: Var) -> Var:
    """Two words as one of 64 bits, which then need no more than a word's alignment."""
    return f.convert(high, DType.INT64) * 2**32 + f.select(
        low, "<", 0, (wide := f.convert(low, DType.INT64)) + 2**32, wide
    )


def store(f: Builder, dtype: DType, cursor: Cursor, offset: int, x: Var, lanes: int = 1) -> None:
    if dtype is DType.INT64:
        cursor.store(DType.INT32, offset, f.convert(x, DType.INT32))
        cursor.store(DType.INT32, offset + 4, f.convert(x >> 31 >> (x.kind is Kind.LONG), DType.INT32))
    else:
        cursor.store(dtype, offset, f.held(x, Kind.VECTOR) if lanes > 1 else x, lanes)


@kernel
def elementwise(f: Builder, *pointers: Var, formula: Formula, dtypes: tuple[DType, ...], over: Walk) -> None:
    """The output comes first. An element is written after its operands have been read."""
    steps = _in_bytes(over, dtypes)
    inner = [each[-1] for each in steps]
    is_dense = all(stride in (0, 1) for stride in over.inner_strides) and DType.INT64 not in dtypes
    lanes = formula.lanes if is_dense and f.core.lanes > 1 and len(pointers) <= _MOST_POINTERS else 1
    unrolled = _UNROLLED if formula.is_short and f.isa is not Isa.PORTABLE and not f.core.is_compact else 1
    for here in walk(f, over.shape[:-1], steps, pointers):
        fixed = [
            None if step else load(f, dtype, Cursor(p), 0) for p, dtype, step in zip(here, dtypes, inner, strict=True)
        ]
        for parts in in_lanes(f, over.shape[-1], lanes, unrolled):
            cursors = [*map(Cursor, here)]
            for i, n in enumerate(parts):
                operands = [
                    load(f, dtype, cursor, i * n * step, n) if x is None else f.held(x, Kind.VECTOR) if n > 1 else x
                    for dtype, cursor, step, x in [*zip(dtypes, cursors, inner, fixed, strict=True)][1:]
                ]
                store(f, dtypes[0], cursors[0], i * n * inner[0], formula(f, *operands), n)
            for cursor, step in zip(cursors, inner, strict=True):
                cursor.move_to(sum(parts) * step)


@dataclass(frozen=True)
class Fold:
    """out = finish(combine(... combine(start, first operands) ..., last operands))."""

    combine: Formula
    finish: Formula
    start: float | None
    """None takes it from the last array, which is laid out as the output."""
    dtypes: tuple[DType, ...]
    """Of the output, of each operand, and of the starts."""
    kept: Walk
    """Of all the arrays."""
    folded: Walk
    """Of the operands."""
    kind: Kind = Kind.INT


@kernel
def fold(f: Builder, *pointers: Var, spec: Fold) -> None:
    count = len(spec.folded.strides)
    dtypes, kept = spec.dtypes[1 : 1 + count], _in_bytes(spec.kept, spec.dtypes)
    steps = _in_bytes(spec.folded, dtypes)
    is_dense = set(spec.kept.inner_strides) == {1} and f.core.lanes > 1
    lanes = min(spec.combine.lanes, spec.finish.lanes) if is_dense else 1
    unrolled = 1 if f.isa is Isa.PORTABLE or f.core.is_compact else 2 * _UNROLLED
    for here in walk(f, spec.kept.shape[:-1], kept, pointers):
        for (n,) in in_lanes(f, spec.kept.shape[-1], lanes):
            if spec.start is None:
                total = f.load(spec.dtypes[-1], here[-1], 0, n)
            else:
                total = f.copy(spec.start, spec.kind if n == 1 else kind_of(dtypes[0], n))
            for sources in walk(f, spec.folded.shape[:-1], steps, here[1 : 1 + count]):
                for turns in f.blocks(spec.folded.shape[-1], unrolled):
                    for _ in range(turns):
                        operands = (f.take(d, p, n, s[-1]) for d, p, s in zip(dtypes, sources, steps, strict=True))
                        total.set(spec.combine(f, total, *operands))
            f.store(spec.dtypes[0], here[0], 0, spec.finish(f, total), n)
            for pointer, each in zip(here, kept, strict=True):
                pointer.advance(n * each[-1])


@kernel
def scan(
    f: Builder,
    out: Var,
    x: Var,
    *,
    dtype: DType,
    shape: tuple[int, int, int],
    is_exclusive: bool,
    step: int,
    zero_point: int,
    finish: Formula,
) -> None:
    """Running sums along the middle axis, in the direction of `step`."""
    outer, length, inner = shape
    pitch = inner * width(dtype)
    first = (length - 1) * pitch if step < 0 else 0
    for target, source in walk(f, (outer, inner), [(length * pitch, width(dtype))] * 2, (out + first, x + first)):
        total = f.copy(0, kind_of(dtype))
        for _ in f.repeat(length):
            after = total + (f.take(dtype, source, 1, step * pitch) - zero_point)
            f.put(dtype, target, finish(f, total if is_exclusive else after), 1, step * pitch)
            total.set(after)


@kernel
def arg_extreme(
    f: Builder, out: Var, x: Var, *, dtypes: tuple[DType, DType], shape: tuple[int, int, int], is_greatest: bool
) -> None:
    """The first position of the extreme along the middle axis."""
    (outer, length, inner), (result, dtype) = shape, dtypes
    steps = [(inner * width(result), width(result)), (math.prod(shape[1:]) * width(dtype), width(dtype))]
    for target, source in walk(f, (outer, inner), steps, (out, x)):
        best, position = f.load(dtype, source), f.copy(0)
        for i in f.count(length):
            element = f.take(dtype, source, 1, inner * width(dtype))
            with f.when(element, ">" if is_greatest else "<", best, 1 / length):
                best.set(element)
                position.set(i)
        store(f, result, Cursor(target), 0, position)
