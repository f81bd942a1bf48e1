"""Float functions from arithmetic alone, to about a millionth. The C library's would bring `errno`, which is RAM."""

import math
from collections.abc import Sequence

from edgewise.aot.code import Builder, Var
from edgewise.graph import DType

_WHOLE = 2.0**23
"""From here on, every float is a whole number."""
_LN2 = (0.693359375, math.log(2) - 0.693359375)
_PI = (3.140625, 9.67502593994140625e-4, math.pi - 3.140625 - 9.67502593994140625e-4)
"""Each in parts, of which the first have so few bits that their multiples are exact (Cody and Waite)."""


def _polynomial(x: Var, coefficients: Sequence[float]) -> Var:
    """Lowest power first."""
    total = x * coefficients[-1]
    for each in reversed(coefficients[1:-1]):
        total = (total + each) * x
    return total + coefficients[0]


def _float(f: Builder, x: Var) -> Var:
    return f.convert(x, DType.FLOAT32)


def _truncated(f: Builder, x: Var) -> Var:
    is_small = f.select(f.absolute(x), "<", _WHOLE, x, 0.0)
    return f.select(f.absolute(x), "<", _WHOLE, _float(f, f.convert(is_small, DType.INT32)), x)


def floor(f: Builder, x: Var) -> Var:
    whole = _truncated(f, x)
    return f.select(whole, ">", x, whole - 1.0, whole)


def ceil(f: Builder, x: Var) -> Var:
    return -floor(f, -x)


def round_half_away(f: Builder, x: Var) -> Var:
    whole = _truncated(f, x)
    return whole + f.select(f.absolute(x), "<", _WHOLE, _truncated(f, (x - whole) * 2.0), 0.0)


def round_half_even(f: Builder, x: Var) -> Var:
    nearest = round_half_away(f, x)
    return f.select(f.absolute(nearest - x), "==", 0.5, round_half_away(f, x * 0.5) * 2.0, nearest)


def _reduced(f: Builder, x: Var, period: Sequence[float], phase: float = 0) -> tuple[Var, Var]:
    """The nearest count of periods to x + phase * period, and what is left of that."""
    turns = x * (1 / sum(period)) + phase
    count = f.convert(
        f.select(f.absolute(turns), "<", 2.0**30, turns + f.select(turns, "<", 0.0, -0.5, 0.5), 0.0), DType.INT32
    )
    times = _float(f, count) - phase
    for part in period:
        x = x - times * part
    return count, x


def _exp_less_one(x: Var) -> Var:
    return _polynomial(x, [1 / math.factorial(n) for n in range(1, 8)]) * x


def exp(f: Builder, x: Var) -> Var:
    count, rest = _reduced(f, f.clamp(x, -104.0, 89.0), _LN2)
    first, second = (f.view(each + 127 << 23) for each in (count >> 1, count - (count >> 1)))
    return (_exp_less_one(rest) + 1.0) * first * second


def exp_less_one(f: Builder, x: Var) -> Var:
    return f.select(f.absolute(x), "<", 0.3, _exp_less_one(x), exp(f, x) - 1.0)


def log(f: Builder, x: Var) -> Var:
    """x is 2**n * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""
    bits = f.view(x) & 2**31 - 1
    power = bits - 0x3F3504F3 >> 23  # the bits of sqrt(1/2)
    near_one = f.view(bits - (power << 23))
    ratio = (near_one - 1.0) / (near_one + 1.0)
    result = _polynomial(ratio * ratio, [2 / n for n in range(1, 11, 2)]) * ratio + _float(f, power) * math.log(2)
    return f.select(x, ">", 0.0, f.select(x, "<", math.inf, result, x), f.select(x, "==", 0.0, -math.inf, math.nan))


def rsqrt(f: Builder, x: Var) -> Var:
    """Newton's method, from halving the exponent."""
    root = f.view(0x5F375A86 - (f.view(x) >> 1 & 2**30 - 1))
    for _ in range(3):
        root = root * (1.5 - x * root * root * 0.5)
    return f.select(x, ">", 0.0, f.select(x, "<", math.inf, root, 0.0), f.select(x, "==", 0.0, 1.0 / x, math.nan))


def sqrt(f: Builder, x: Var) -> Var:
    return f.select(x + x, "==", x, x, x * rsqrt(f, x))


def _sine(f: Builder, x: Var, phase: float) -> Var:
    count, rest = _reduced(f, x, _PI, phase)
    result = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]) * rest
    return f.select(count & 1, "==", 0, result, -result)


def sin(f: Builder, x: Var) -> Var:
    return _sine(f, x, 0.0)


def cos(f: Builder, x: Var) -> Var:
    return _sine(f, x, 0.5)


def logistic(f: Builder, x: Var) -> Var:
    return 1.0 / (exp(f, -x) + 1.0)


def tanh(f: Builder, x: Var) -> Var:
    rise = exp_less_one(f, f.minimum(x, 10.0) * 2.0)
    return rise / (rise + 2.0)
