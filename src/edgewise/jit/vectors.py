"""Vector operations beyond the operators. Whatever differs between instruction sets stays in here."""

from collections.abc import Callable, Sequence
from typing import Literal

from edgewise.jit.expr import BOOL, I8, I16, I32, I64, Expr, Index, Operand, Type
from edgewise.jit.machine import Machine
from edgewise.jit.pointer import Pointer

ByteDots = Literal["signed", "unsigned"]
"""What an instruction that sums four products of bytes takes its first side for. The second is signed."""


def select(condition: Expr, if_so: Expr, if_not: Operand) -> Expr:
    return condition.function.emit(if_so.type, f"select {condition}, {if_so}, {if_so.like(if_not)}")


def minimum(x: Expr, bound: Operand) -> Expr:
    """A NaN in `x` stays a NaN."""
    bound = x.like(bound)
    return select(bound < x, bound, x) if x.type.is_float else x.intrinsic("smin", bound)


def maximum(x: Expr, bound: Operand) -> Expr:
    bound = x.like(bound)
    return select(bound > x, bound, x) if x.type.is_float else x.intrinsic("smax", bound)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    """An infinite bound costs nothing."""
    x = x if low == float("-inf") else maximum(x, low)
    return x if high == float("inf") else minimum(x, high)


def at_most(index: Index, limit: Index) -> Index:
    if isinstance(index, Expr):
        return minimum(index, limit)
    return minimum(limit, index) if isinstance(limit, Expr) else min(index, limit)


def multiply_add(a: Expr, b: Operand, c: Operand) -> Expr:
    """a * b + c, fused where the processor can."""
    return a.intrinsic("fmuladd", a.like(b), a.like(c)) if a.type.is_float else a * b + c


def saturate(x: Expr, element: Type) -> Expr:
    """Narrow each lane, taking the nearest value that fits."""
    limit = 1 << element.bits - 1
    return clamp(x, -limit, limit - 1).to(element)


def leading_zeros(x: Expr) -> Expr:
    return x.intrinsic("ctlz", x.function.constant(BOOL, 0))


def concatenated(parts: Sequence[Expr]) -> Expr:
    if len(parts) == 1:
        return parts[0]
    first, second = concatenated(parts[: (len(parts) + 1) // 2]), concatenated(parts[(len(parts) + 1) // 2 :])
    return first.shuffle(range(first.lanes + second.lanes), resized(second, first.lanes))


def parts_of(x: Expr, lanes: int) -> list[Expr]:
    return [x.shuffle(range(first, first + lanes)) for first in range(0, x.lanes, lanes)]


def resized(x: Expr, lanes: int) -> Expr:
    """Its first lanes; or all of them, and then lanes that hold anything."""
    return x if lanes == x.lanes else x.shuffle([lane if lane < x.lanes else None for lane in range(lanes)])


def zipped(vectors: Sequence[Expr]) -> Expr:
    """The first element of each of two or four vectors, then the second of each, and so on."""
    if len(vectors) == 4:
        wider = Type(2 * vectors[0].type.bits)
        return zipped([zipped(vectors[i : i + 2]).view(wider) for i in (0, 2)]).view(vectors[0].type)
    first, second = vectors
    return first.shuffle([lane // 2 + lane % 2 * first.lanes for lane in range(2 * first.lanes)], second)


_PACKS = {4: ("sse2", "sse2.{}.128"), 8: ("avx2", "avx2.{}"), 16: ("avx512bw", "avx512.{}.512")}


def narrow(vectors: Sequence[Expr], offset: Expr | None = None) -> Expr:
    """Up to four vectors of int32 as one of int8, plus an int16. Each lane takes the nearest value that fits."""
    f, lanes, four = vectors[0].function, vectors[0].lanes, [*vectors, *[vectors[-1]] * 3][:4]
    feature, name = _PACKS[lanes]

    def packed(instruction: str, a: Expr, b: Expr, element: Type) -> Expr:
        if f.machine.has(feature):
            return f.call(f"llvm.x86.{name.format(instruction)}", element.vector(2 * a.lanes), a, b)
        return saturate(concatenated([a, b]), element)

    halves = [packed("packssdw", four[i], four[i + 1], I16) for i in range(0, len(vectors), 2)]
    halves = [x if offset is None else x.intrinsic("sadd.sat", x.like(offset)) for x in halves]
    whole = packed("packsswb", halves[0], halves[-1], I8)
    if f.machine.has(feature):  # those instructions work within each 128 bits
        whole = (
            whole.view(I32).shuffle([word % (lanes // 4) * 4 + word // (lanes // 4) for word in range(lanes)]).view(I8)
        )
    return resized(whole, len(vectors) * lanes)


def reduce_lanes(x: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    while (half := x.lanes // 2) > 0:
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x.lane(0)


_PMADDWD = {8: ("sse2", "sse2.pmadd.wd"), 16: ("avx2", "avx2.pmadd.wd"), 32: ("avx512bw", "avx512.pmaddw.d.512")}


def dot_pairs(a: Expr, b: Expr) -> Expr:
    """From two vectors of int16, the int32 sums of neighboring products. Exact, unlike the 8-bit instruction."""
    feature, name = _PMADDWD[a.lanes]
    if a.function.machine.has(feature):
        return a.function.call(f"llvm.x86.{name}", I32.vector(a.lanes // 2), a, b)
    products = a.to(I32) * b.to(I32)
    return products.shuffle(range(0, a.lanes, 2)) + products.shuffle(range(1, a.lanes, 2))


def byte_dots(machine: Machine) -> ByteDots | None:
    """The kind that the processor has at its full width, if any: Arm's sdot, or x86's VNNI."""
    if not machine.is_x86:
        return "signed" if machine.has("dotprod") and machine.lanes == 4 else None
    return "unsigned" if machine.has("avx512vnni" if machine.lanes == 16 else "avxvnni") else None


def add_dot_quads(total: Expr, a: Expr, b: Expr, kind: ByteDots) -> Expr:
    """From two vectors of bytes, the sums of four neighboring products, added to int32. Nothing saturates."""
    f = total.function
    if kind != byte_dots(f.machine):
        products = a.to(I32, unsigned=kind == "unsigned") * b.to(I32)
        return sum((products.shuffle(range(first, a.lanes, 4)) for first in range(4)), total)
    name = f"x86.avx512.vpdpbusd.{a.lanes * 8}" if kind == "unsigned" else "aarch64.neon.sdot.v4i32.v16i8"
    return f.call(f"llvm.{name}", total.type, total, a, b)


_PSHUFB = {16: ("ssse3", "ssse3.pshuf.b.128"), 32: ("avx2", "avx2.pshuf.b"), 64: ("avx512bw", "avx512.pshuf.b.512")}


def look_up(table: Pointer, lanes: int) -> Callable[[Expr], Expr]:
    """A function from a vector of up to so many bytes, taken as unsigned, to their entries in a table of 256."""
    f = table.function
    if lanes < 64 or not f.machine.has("avx512vbmi"):
        return lambda x: resized(_by_shuffles(table, resized(x, lanes)), x.lanes)
    quarters = [(table + first).load(lanes) for first in range(0, 256, lanes)]

    def by_permutes(given: Expr) -> Expr:
        x, name = resized(given, lanes), "llvm.x86.avx512.vpermi2var.qi.512"
        lower, upper = (f.call(name, x.type, quarters[i], x, quarters[i + 1]) for i in (0, 2))
        return resized(select(x < 0, upper, lower), given.lanes)

    return by_permutes


def _by_shuffles(table: Pointer, x: Expr) -> Expr:
    f, (feature, name) = x.function, _PSHUFB[x.lanes]

    def sixteen(row: int) -> Expr:
        return (table + 16 * row).load(16).shuffle([lane % 16 for lane in range(x.lanes)])

    if not f.machine.is_x86 and x.lanes == 16:  # tbx leaves a lane as it was where the index is beyond its 64 entries
        found = x
        for first in range(0, 16, 4):
            rows = map(sixteen, range(first, first + 4))
            found = f.call("llvm.aarch64.neon.tbx4.v16i8", x.type, found, *rows, x - ((first * 16 + 128) % 256 - 128))
        return found
    if not f.machine.has(feature):
        return table.gather(x.to(I32, unsigned=True))
    # pshufb picks by the low four bits, and gives zero where the top bit is set. The other three bits choose by halves.
    lower, upper = x, x ^ -128

    def among(first: int, bits: int) -> Expr:
        if bits == 0:
            halves = [f.call(f"llvm.x86.{name}", x.type, sixteen(first + i), at) for i, at in ((0, lower), (8, upper))]
            return halves[0] | halves[1]
        is_set = (x.view(I16) << 4 - bits).view(I8) < 0
        return select(is_set, among(first + 2 ** (bits - 1), bits - 1), among(first, bits - 1))

    return among(0, 3)


def can_round_down(machine: Machine) -> bool:
    """In one instruction, without changing the thread's rounding mode."""
    return machine.lanes == 16 and machine.has("avx512bw")


def floor_of_sums(x: Expr, outer: Expr, inner: Expr, constant: Expr) -> Expr:
    """floor(x * outer + (x * inner + constant)) as int32, with both sums rounded down."""
    f, whole = x.function, I32.vector(x.lanes)
    down = f.constant(I32, 9)  # _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC
    for factor in (inner, outer):
        constant = f.call("llvm.x86.avx512.vfmadd.ps.512", x.type, x, factor, constant, down)
    return f.call("llvm.x86.avx512.mask.cvtps2dq.512", whole, constant, f.constant(whole, 0), f.constant(I16, -1), down)


def wide_products(x: Expr, even: Expr, odd: Expr) -> tuple[Expr, Expr]:
    """The 64-bit products of x's even lanes and of its odd lanes, with the even lanes of `even` and of `odd`."""

    def low_halves(vector: Expr) -> Expr:
        return vector.view(I64) << 32 >> 32

    odd_lanes = x.shuffle([lane | 1 for lane in range(x.lanes)])
    return low_halves(x) * low_halves(even), low_halves(odd_lanes) * low_halves(odd)


def interleave(even: Expr, odd: Expr, halves: Sequence[int]) -> Expr:
    """Undo `wide_products`: int32 lanes in their first order, from the low (0) or high (1) halves of each."""
    lanes = 2 * even.lanes
    picks = [lane - lane % 2 + halves[lane % 2] + lane % 2 * lanes for lane in range(lanes)]
    return even.view(I32).shuffle(picks, odd.view(I32))
