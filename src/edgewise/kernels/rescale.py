"""Multiplying int32 vectors by a real factor, exactly as `ops.fixedpoint.Multiplier` does.

That rounds twice: p = (x * m + 2**30) >> 31, and then p / 2**r with ties away from zero, which for r > 0 is
(p + 2**(r - 1) - (x < 0)) >> r. Where nothing can overflow, the two constants are added as one.

So the result is floor(x * factor + 1/2 +- 2**-(r + 1)), with the sign of x. A processor that can round one operation
downwards gets that exactly from float32. The factor is split into a multiple of 2**-24 and a remainder. The
remainder's product and the constant add up to under 1, so rounding them down crosses no multiple of 2**-24, and
rounding the whole down crosses no integer. An x too large for that gives a result far beyond a byte.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from edgewise.jit import (
    F32,
    I64,
    Expr,
    Machine,
    Pointer,
    can_round_down,
    floor_of_sums,
    interleave,
    select,
    wide_products,
)
from edgewise.ops.fixedpoint import Multiplier

Array = npt.NDArray[Any]
MAX_FLOAT_SHIFT = 17
"""The greatest r for which the remainder fits a float32."""


@dataclass(frozen=True)
class Rescale:
    """The factors lie in a record of `FIELDS` vectors, so that one kernel serves any scales."""

    form: Literal["rectified", "signed", "plain", "amplifying"]
    """In the first two, every factor is below 0.5, and the first is right only for positive results.
    In the last, some factor is 1 or more."""
    in_floats: bool = False
    """For the first two, where the result is then saturated to a byte."""

    FIELDS = 5

    @classmethod
    def for_multiplier(
        cls,
        multiplier: Multiplier,
        reach: Array | int = 2**31,
        *,
        only_positive: bool = False,
        to_bytes_on: Machine | None = None,
    ) -> "Rescale":
        """No x has a greater magnitude than `reach`."""
        mantissa, right = _reducing(*multiplier)
        saturates = mantissa * 2.0**-right >= 2**16  # from a factor of 2**-15, an x of 1.5 * 2**23 gives 384
        is_exact = (mantissa > 0) & (right >= 0) & (right <= MAX_FLOAT_SHIFT)
        is_exact = is_exact & (reach < np.where(saturates, 2**31 - 2**8, 2**23))
        if to_bytes_on and can_round_down(to_bytes_on) and is_exact.all():
            return cls("rectified" if only_positive else "signed", in_floats=True)
        if right.min() < 1:
            return cls("amplifying" if right.min() < 0 else "plain")
        fits = ((reach * (mantissa / 2**31) + 2.0 ** (right - 1) < 2**31 - 2) & (mantissa >= 2**30)).all()
        return cls("rectified" if only_positive else "signed" if fits else "plain")

    def pack(self, mantissa: Array, exponent: Array) -> Array:
        """From int64 [vectors, lanes] to int32 [vectors, FIELDS, lanes]."""
        if self.in_floats:
            factor, nudge = np.ldexp(mantissa, exponent - 31), (exponent < 0) * 2.0 ** (exponent - 1)
            coarse = np.round(factor * 2**24) / 2**24
            fields = coarse, factor - coarse, 0.5 + nudge, 0.5 - nudge, 0 * nudge
            return np.stack(fields, axis=1).astype(np.float32).view(np.int32)
        if self.form in ("rectified", "signed"):
            normal, right = _reducing(mantissa, exponent)
            nudge = 2**30 + (1 << right + 30)
            if self.form == "signed":  # doubled, so that p is the high half; as int32, 2 * m is 2**32 too small
                mantissa, nudge, right = 2 * normal, 2 * nudge, right + 1
            rest = [*(np.ascontiguousarray(nudge[:, side::2]).view(np.int32) for side in (0, 1)), right - 1]
        else:
            right = np.maximum(-exponent, 0)
            rest = [np.maximum(exponent, 0), (1 << right) >> 1, right]
        return np.stack([mantissa, np.roll(mantissa, -1, axis=1), *rest], axis=1).astype(np.int32)

    def pack_uniform(self, multiplier: Multiplier, lanes: int) -> Array:
        return self.pack(*(np.full((1, lanes), part) for part in multiplier))

    def load(self, record: Pointer, lanes: int) -> list[Expr]:
        return [(record + field * lanes).load(lanes) for field in range(self.FIELDS)]

    def apply(self, x: Expr, factors: list[Expr]) -> Expr:
        if self.in_floats:
            (coarse, fine, above, below), real = (each.view(F32) for each in factors[:4]), x.to(F32)
            constant = select(x < 0, below, above) if self.form == "signed" else above
            return floor_of_sums(real, coarse, fine, constant)
        if self.form in ("rectified", "signed"):
            for_even, for_odd, nudge_even, nudge_odd, right = factors
            even, odd = wide_products(x, for_even, for_odd)
            high = interleave(even + nudge_even.view(I64), odd + nudge_odd.view(I64), (1, 1))
            return (high + (x + (x >> 31)) if self.form == "signed" else high) >> right
        for_even, for_odd, left, half, right = factors
        even, odd = wide_products(x << left if self.form == "amplifying" else x, for_even, for_odd)
        product = interleave((even + 2**30).shift_in_zeros(31), (odd + 2**30) << 1, (0, 1))
        magnitude = (abs(product) + half).shift_in_zeros(right)
        return select(product < 0, -magnitude, magnitude)


def _reducing(mantissa: Array, exponent: Array) -> tuple[Array, Array]:
    """The mantissa and r. A factor of zero becomes 2**-32, which gives zero too where the signed form is used."""
    return np.where(mantissa == 0, 2**30, mantissa), np.where(mantissa == 0, 31, -exponent)
