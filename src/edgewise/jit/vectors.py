"""Vector operations beyond the operators. Whatever differs between instruction sets stays in here."""

from collections.abc import Callable, Sequence

from edgewise.jit.expr import BOOL, I32, I64, Expr, Index, Operand, Type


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
    return a.intrinsic("fmuladd", a.like(b), a.like(c))


def saturate(x: Expr, element: Type) -> Expr:
    """Narrow each lane, taking the nearest value that fits."""
    limit = 1 << element.bits - 1
    return clamp(x, -limit, limit - 1).to(element)


def leading_zeros(x: Expr) -> Expr:
    return x.intrinsic("ctlz", x.function.constant(BOOL, 0))


def join(first: Expr, second: Expr) -> Expr:
    return first.shuffle(range(2 * first.lanes), second)


def reduce_lanes(x: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    while (half := x.lanes // 2) > 0:
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x.lane(0)


_PMADDWD = {8: ("sse2", "sse2.pmadd.wd"), 16: ("avx2", "avx2.pmadd.wd"), 32: ("avx512bw", "avx512.pmaddw.d.512")}


def dot_pairs(a: Expr, b: Expr) -> Expr:
    """From two vectors of int16, the int32 sums of neighbouring products. Exact, unlike the 8-bit instruction."""
    feature, name = _PMADDWD[a.lanes]
    if a.function.machine.has(feature):
        return a.function.call(f"llvm.x86.{name}", I32.vector(a.lanes // 2), a, b)
    products = a.to(I32) * b.to(I32)
    return products.shuffle(range(0, a.lanes, 2)) + products.shuffle(range(1, a.lanes, 2))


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
