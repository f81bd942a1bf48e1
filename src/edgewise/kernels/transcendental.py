"""exp and its relatives on float32 vectors, to a few units in the last place."""

import math

from edgewise.jit import F32, I32, Expr, clamp, multiply_add

_ROUNDER = 1.5 * 2**23
"""Adding it leaves no fraction bits, so the low bits of the sum are the nearest integer."""
_LN2_HIGH = 0.693359375
"""Few enough bits that its product with an exponent is exact."""


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """s and q with exp(x) = s * (1 + q), where s is a power of two, or zero below the normal numbers."""
    x = clamp(x, -88.0, 88.0)
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = multiply_add(n, _LN2_HIGH - math.log(2), multiply_add(n, -_LN2_HIGH, x))
    series = r.like(1 / math.factorial(7))
    for power in range(6, 0, -1):
        series = multiply_add(series, r, 1 / math.factorial(power))
    return ((rounded.view(I32) + 127) << 23).view(F32), series * r


def exp(x: Expr) -> Expr:
    """Stops growing at x = 88."""
    s, q = _split_exp(x)
    return multiply_add(s, q, s)


def logistic(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def tanh(x: Expr) -> Expr:
    s, q = _split_exp(clamp(x, -10.0, 10.0) * 2)
    exp_less_one = multiply_add(s, q, s - 1)  # keeps its precision near zero
    return exp_less_one / (exp_less_one + 2)
