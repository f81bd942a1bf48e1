"""exp and its relatives on float32 vectors, to a few units in the last place."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from edgewise.jit import F32, I32, Expr, clamp, minimum, multiply_add, select

_ROUNDER = 1.5 * 2**23
"""Adding it leaves no fraction bits, so the low bits of the sum are the nearest integer."""
_LN2_HIGH = 0.693359375
"""Few enough bits that its product with an exponent is exact."""
_ERFC_REACH = 10.0
"""Beyond it, erfc is below the normal numbers."""


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, coefficient)
    return total


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """s and q with exp(x) = s * (1 + q), where s is a power of two, or zero below the normal numbers."""
    x = clamp(x, -88.0, 88.0)
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = multiply_add(n, _LN2_HIGH - math.log(2), multiply_add(n, -_LN2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(power) for power in range(1, 8)])
    return ((rounded.view(I32) + 127) << 23).view(F32), series * r


def exp(x: Expr) -> Expr:
    """Stops growing at x = 88."""
    s, q = _split_exp(x)
    return multiply_add(s, q, s)


def logistic(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def full_exp(x: Expr) -> Expr:
    """Over the whole range of float32, and infinite beyond it."""
    root = exp(x * 0.5)
    return root * root


def exp_less_one(x: Expr) -> Expr:
    """Keeps its precision near zero."""
    s, q = _split_exp(x)
    return multiply_add(s, q, s - 1)


def tanh(x: Expr) -> Expr:
    growth = exp_less_one(clamp(x, -10.0, 10.0) * 2)
    return growth / (growth + 2)


def log(x: Expr) -> Expr:
    """With x = m * 2**n and m within a factor sqrt(2) of 1, log(m) = 2 * artanh((m - 1) / (m + 1))."""
    bits = x.view(I32)
    n = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    m = (bits - (n << 23)).view(F32)
    s = (m - 1) / (m + 1)
    found = multiply_add(n.to(F32), math.log(2), s * _polynomial(s * s, [2 / power for power in range(1, 11, 2)]))
    at_the_ends = select(x.equals(0), x.like(-math.inf), select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), found, at_the_ends)


def erfc(x: Expr) -> Expr:
    z = minimum(abs(x), _ERFC_REACH)
    t = 2 / (z + 2)
    tail = exp(-z * z) * t * _polynomial(t - 0.5, _scaled_erfc())
    return select(x < 0, 2 - tail, tail)


def erf(x: Expr) -> Expr:
    """Near zero by its own series, since 1 - erfc would cancel."""
    terms = [(-1) ** n * 2 / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
    return select(abs(x) < 0.5, x * _polynomial(x * x, terms), 1 - erfc(x))


@functools.cache
def _scaled_erfc() -> list[float]:
    """exp(z * z) * erfc(z) / t is smooth in t = 2 / (z + 2), so a short polynomial in t - 1/2 follows it."""

    def scaled(u: float) -> float:
        z = 2 / (u + 0.5) - 2
        return math.exp(z * z) * math.erfc(z) / (u + 0.5)

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), 9, [2 / (_ERFC_REACH + 2) - 0.5, 0.5])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef]
