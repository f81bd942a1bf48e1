"""The int16 functions that TFLite interpolates from tables (kernels/internal/common.h)."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgewise.graph import Array
from edgewise.ops.fixedpoint import round_half_away

_LOW, _HIGH = -(2**15), 2**15 - 1
_SEGMENTS = 512


class Segments(NamedTuple):
    """A function of int16, straight between knots that lie 128 apart."""

    knots: Array

    def __call__(self, x: Array) -> Array:
        segment, within = np.divmod(np.clip(x, _LOW, _HIGH) - _LOW, 128)
        return np.asarray(self.knots[segment] + ((np.diff(self.knots)[segment] * within + 64) >> 7))


def interpolated(function: Callable[[Array], Array], scale: float, zero_point: int, out_scale: float) -> Segments:
    """`function` on int16 in straight segments, each moved by half of its error at the middle. All in float32."""
    single = np.float32
    first, last = (single(scale) * single(end - zero_point) for end in (_LOW, _HIGH))
    step = (last - first) / single(_SEGMENTS)
    gain = single(2**16) / (single(out_scale) * single(_HIGH) - single(out_scale) * single(_LOW))
    knots = first + np.arange(_SEGMENTS + 1, dtype=single) * step
    at_knots, at_middles, at_end = (
        function(x.astype(np.float64)).astype(single) * gain for x in (knots, knots[:-1] + step / 2, np.array([last]))
    )
    starts = round_half_away(at_knots[:-1])
    errors = round_half_away((at_knots[1:] + starts) / 2) - round_half_away(at_middles)
    entries = np.append(starts - round_half_away(errors / 2), round_half_away(at_end))
    return Segments(np.clip(np.nan_to_num(entries), _LOW, _HIGH).astype(np.int64))


def exp_over_ten(x: Array) -> Array:
    """exp in Q0.15, where int16 spans [-10, 0]."""
    return softmax_tables()[0](x)


def one_over_one_plus(x: Array) -> Array:
    """1 / (1 + x) in Q0.15, where int16 spans [0, 1]."""
    return softmax_tables()[1](x)


@functools.cache
def softmax_tables() -> list[Segments]:
    return [
        interpolated(np.exp, 10 / 65535, _HIGH, 2 / 65535),
        interpolated(lambda x: 1 / (1 + x).astype(np.float32), 1 / 65535, _LOW, 2 / 65535),
    ]


def scaled_by_power(x: Array, power: int) -> Array:
    """x * 2**power, with ties rounded up."""
    return np.asarray(x << power if power >= 0 else (x + (1 << -power - 1)) >> -power)


def logistic(x: Array) -> Array:
    """In Q0.15, of x / (3 * 2**12)."""
    half = _upper_sigmoid(x, 9, _HIGH << 10)
    return np.asarray(np.where(x >= 0, half + 2**9, 2**25 - half + 2**9 - 1) >> 10)


def tanh(x: Array) -> Array:
    """In Q0.15, of x / (3 * 2**12), as 2 * logistic(2 * x) - 1."""
    half = _upper_sigmoid(x, 8, 0xFFFF << 8) - 2**23
    return np.asarray(np.where(x >= 0, half + 2**7, 2**7 - 1 - half) >> 8)


def _upper_sigmoid(x: Array, bits: int, beyond: int) -> Array:
    """The table's value at |x| / 2**bits, with as many more fraction bits."""
    table, (segment, within) = sigmoid_table(), np.divmod(np.abs(x), 1 << bits)
    inside = np.minimum(segment, len(table) - 2)
    return np.where(segment == inside, (table[inside] << bits) + np.diff(table)[inside] * within, beyond)


@functools.cache
def sigmoid_table() -> Array:
    """In Q0.16 at steps of 1/24, each entry raised by half of what the chord after it misses at its middle."""
    start, middle, end = (2**16 / (1 + np.exp(-(np.arange(255) + part) / 24)) for part in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 2**16 - 1).astype(np.int64)
