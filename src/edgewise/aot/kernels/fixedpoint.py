"""`ops.fixedpoint` and `ops.tables` as generated code. Unless it says otherwise, each takes scalars or vectors."""

import functools
import math
from typing import NamedTuple

import numpy as np

from edgewise.aot.code import Builder, Constant, Kind, Operand, Var
from edgewise.aot.code.encodings import wrapped
from edgewise.graph import Array, DType
from edgewise.ops import fixedpoint as fp, tables

INT16 = DType.INT16.limits


def table(elements: Array, dtype: DType, name: str = "table") -> Constant:
    return Constant(np.asarray(elements).astype(dtype.numpy).tobytes(), name)


def multiply(f: Builder, a: Var, b: Operand) -> Var:
    """a * b / 2**31, with ties rounded up. They are not both the least number."""
    if a.kind is Kind.VECTOR:
        return f.emit("mul_doubling", a, f.held(b), kind=a.kind)
    if isinstance(b, Var):
        return (f.multiply_high(a, b) << 1) + (f.binary("mul_low", a, b).shift_in_zeros(30) + 1 >> 1)
    doubled = wrapped(2 * int(b))  # what wraps is a whole multiple of a
    return f.multiply_high(a, doubled, a if doubled < 2 * b else -a if doubled > 2 * b else 0, rounds=True)


def shift_right(f: Builder, x: Var, count: Operand, offset: int = 0, *, has_negatives: bool = True) -> Var:
    """x / 2**count + offset, with ties rounded away from zero. A count that is generated is from 1 to 32."""
    if not isinstance(count, Var) and not 0 < count < 32:
        return (x & 0 if count else x) + offset
    x = f.add_sign(x, x) if has_negatives else x
    if not isinstance(count, Var) and x.kind is Kind.VECTOR:
        return f.emit("round", x, count, kind=x.kind) + offset
    if not isinstance(count, Var) and count > 1 and f.core.is_thumb2:
        return f.multiply_high(x, 2 ** (32 - count), offset, rounds=True)
    return (x >> count - 1) + (2 * offset + 1) >> 1


def shift_left(f: Builder, x: Var, count: int) -> Var:
    """Of a scalar, saturating."""
    limit = 2 ** (31 - count)
    return f.select(x, ">=", limit, fp.INT32_MAX, f.maximum(f.minimum(x, limit - 1), -limit) << count)


def scaled_by_power(x: Var, power: int) -> Var:
    return x << power if power >= 0 else x + (1 << -power - 1) >> -power


class Factor(NamedTuple):
    """One `Multiplier`, compiled in."""

    mantissa: int
    exponent: int

    @classmethod
    def of(cls, multiplier: fp.Multiplier) -> "Factor":
        return cls(*map(int, multiplier))

    def apply(self, f: Builder, x: Var, offset: int = 0, *, has_negatives: bool = True) -> Var:
        x = x << max(self.exponent, 0)
        product = x + (self.exponent <= 0) >> 1 if self.mantissa == 2**30 else multiply(f, x, self.mantissa)
        return shift_right(f, product, max(-self.exponent, 0), offset, has_negatives=has_negatives)


def reciprocal(f: Builder, x: Var, length: Var) -> Var:
    """Of a scalar with so many bits."""
    return shift_left(f, _two_over_one_plus(f, (x << 32 - length) & fp.INT32_MAX), 1)


def _two_over_one_plus(f: Builder, x: Var) -> Var:
    half = (x >> 1) + 2**30
    estimate = multiply(f, half, fp.NEWTON_START[1]) + fp.NEWTON_START[0]
    for _ in f.repeat(fp.NEWTON_STEPS):
        estimate.advance(multiply(f, estimate, fp.fixed(1, 2) - multiply(f, half, estimate)) << 2)
    return estimate


def inverse_sqrt(f: Builder, x: Var) -> tuple[Var, Var]:
    """Of a scalar: a mantissa, and the shift to the right that goes with it."""
    positive = f.maximum(x, 2)
    pairs = 29 - f.bit_length(positive) >> 1
    half = ((positive << 2 * f.maximum(pairs, 0) >> 2 * f.maximum(-pairs, 0) >> 1) + 1) >> 1
    root = f.copy(fp.fixed(1, 3))
    for _ in f.repeat(5):
        cube = shift_left(f, multiply(f, multiply(f, root, root), root), 6)
        root.set(shift_left(f, multiply(f, root, fp.fixed(1.5, 3)) - multiply(f, half, cube), 3))
    mantissa = multiply(f, root, fp.fixed(math.sqrt(0.5))) << f.maximum(pairs - 11, 0)
    return f.select(x, ">", 1, mantissa, fp.INT32_MAX), f.select(x, ">", 1, f.maximum(11 - pairs, 0), 0)


def rescale(f: Builder, x: Var, mantissa: Var, exponent: Var) -> Var:
    """Of scalars, with an exponent from -32."""
    product = multiply(f, x << f.maximum(exponent, 0), mantissa)
    with f.when(exponent, "<", 0):
        product.set(shift_right(f, product, -exponent))
    return product


def log(f: Builder, x: Var, integer_bits: int, result_bits: int) -> Var:
    """Of a scalar."""
    root_half, center, sum_bits = fp.fixed(math.sqrt(0.5)), fp.fixed(0.5**0.25), result_bits + 1
    room, lower_room = (31 - f.bit_length(each) for each in (x, multiply(f, x, root_half)))
    lower = f.select(lower_room, ">", room, fp.INT32_MAX, x << room)
    rest = f.minimum(shift_left(f, multiply(f, x << room, root_half), 1), lower)
    quarters = f.maximum(4 * (integer_bits - room) - 3, 4 * (integer_bits - lower_room) - 1)
    mean, gap = ((rest - center) + 1 >> 1) + center, 2 * (rest - center)
    square = multiply(f, gap, gap)
    top = multiply(f, gap, rest) + multiply(f, multiply(f, gap, square), fp.fixed(11 / 240 * 2**0.25))
    slope = gap + fp.fixed(2 * 0.5**0.25 - 2**0.25) + multiply(f, square, fp.fixed(2**0.25 / 20))
    bottom = multiply(f, mean, slope) + multiply(f, gap, fp.fixed(2**0.25 / 4))
    fit = multiply(f, shift_right(f, top, sum_bits), shift_left(f, _two_over_one_plus(f, bottom), 1))
    return shift_left(f, multiply(f, quarters << 29 - sum_bits, fp.fixed(math.log(2))) + fit, 1)


def interpolate(f: Builder, x: Var, knots: Constant) -> Var:
    """`tables.Segments` of an int16, with the knots as int16."""
    segment, start = (x >> 7) + 256, f.held(knots)
    before, after = (f.look_up(DType.INT16, start + 2 * i, segment) for i in (0, 1))
    return before + ((after - before) * (x & 127) + 64 >> 7)


def logistic(f: Builder, x: Var) -> Var:
    half, sign = _upper_sigmoid(f, x, 9, 254), x >> 31
    return (half ^ sign) + (sign & 2**25) + 2**9 >> 10


def tanh(f: Builder, x: Var) -> Var:
    return ((_upper_sigmoid(f, x, 8, 255) - 2**23) ^ (x >> 31)) + 2**7 >> 8


def _upper_sigmoid(f: Builder, x: Var, bits: int, last: int) -> Var:
    """From the `last` knot on, the rounded result no longer changes."""
    size = f.minimum(f.absolute(x), last << bits)
    entry = f.look_up(DType.INT32, f.held(_sigmoid_table()), size >> bits)
    return f.multiply_add(entry >> 16, size & (1 << bits) - 1, (entry << 16).shift_in_zeros(16 - bits))


@functools.cache
def _sigmoid_table() -> Constant:
    """Each knot, with the rise to the next in the upper half of its word."""
    knots = tables.sigmoid_table()
    return table(knots + (np.diff(knots, append=knots[-1]) << 16), DType.INT32, "sigmoid")
