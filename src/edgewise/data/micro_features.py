"""The fixed-point front end of micro_speech and microWakeWord, bit for bit.

A 16-bit FFT, mel bands, spectral subtraction, per-channel gain control and a logarithm. The formats and constants are
those of TFLite Micro's microfrontend. Its tables are rounded in float32, and so are these.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgewise.data.fourier import FourierPlan, fourier_plan
from edgewise.data.front_ends import FrontEnd
from edgewise.graph import Array

SCALE = 10 / 256
"""From its integers to the real numbers that models are trained on."""
SMOOTHING, LEAST_KEPT = (409, 983), 819
"""In Q14: 0.025 for even channels and 0.06 for odd ones; and 0.05 of the signal."""
LN2 = 45426
"""In Q16."""
_WORD, _f = 2**32 - 1, np.float32


class MicroTables(NamedTuple):
    taper: Array
    """In Q12, like the filters."""
    plan: FourierPlan
    """With its factors as pairs in Q15."""
    filters: Array
    gains: Array
    """For each bit length of the noise, a quadratic: its constant, linear and square terms."""
    logs: Array
    """log2(1 + x) - x in Q16, at 129 points."""
    correction: int
    """The bits by which the FFT scaled its result down, less those that the filters' roots added."""


@functools.lru_cache(8)
def tables_of(front: FrontEnd) -> MicroTables:
    angles = _f(np.pi) * _f(2) / _f(front.frame) * (np.arange(front.frame, dtype=_f) + _f(0.5))
    plan, correction, steps = fourier_plan(front.fft), front.fft.bit_length() - 7, np.arange(129) / 128
    twiddles, unpacking = (np.floor(0.5 + 32767 * np.stack([z.real, z.imag], -1)).astype(np.int32) for z in plan[2:])
    return MicroTables(
        _q12(_f(0.5) - _f(0.5) * _single(np.cos, angles)),
        plan._replace(twiddles=twiddles, unpacking=unpacking),
        _filters(front),
        _gains(correction),
        np.rint((np.log2(1 + steps) - steps) * 2**16).astype(np.int64),
        correction,
    )


def features_of(front: FrontEnd, frames: Array, noise: Array | None = None) -> Array:
    """From int16 [..., frames, samples] to integers [..., frames, channels]."""
    tables = tables_of(front)
    tapered = (frames * tables.taper >> 12).astype(np.int16)
    shift = 15 - _bit_length(np.abs(tapered).max(-1, keepdims=True, initial=0))
    padded = np.zeros((*frames.shape[:-1], front.fft), np.int16)
    padded[..., : front.frame] = tapered << shift.astype(np.int16)
    sums = _energies(padded, tables.plan).astype(np.float64) @ tables.filters.T.astype(np.float64)
    signal = np.minimum(np.floor(np.sqrt(sums) + 0.5), np.where(sums <= _WORD, 0xFFFF, _WORD)).astype(np.int64) >> shift

    scaled, estimates, share = signal << 10 & _WORD, np.empty_like(signal), np.resize(SMOOTHING, front.mels)
    noise = np.zeros_like(signal[..., 0, :]) if noise is None else noise
    for time in range(signal.shape[-2]):
        estimates[..., time, :] = noise[...] = noise + ((scaled[..., time, :] - noise) * share >> 14)
    signal = np.maximum(np.maximum(scaled - estimates, 0) >> 10, signal * LEAST_KEPT >> 14)

    length = _bit_length(estimates)
    fraction, (constant, linear, square) = estimates << 11 >> length & 1023, np.moveaxis(tables.gains[length], -1, 0)
    gain = constant + ((((square * fraction >> 5) + (linear << 5)) * fraction + 2**14) >> 15)
    ratio = signal * gain >> (9 - tables.correction) & _WORD
    level = np.where(ratio < 2**13, ratio * ratio >> 20, (ratio >> 6) - 64) << tables.correction & _WORD

    whole = _bit_length(np.maximum(level, 1)) - 1
    fraction = level << 16 >> whole & 0xFFFF
    below, above = tables.logs[fraction >> 9], tables.logs[(fraction >> 9) + 1]
    log2 = (whole << 16) + fraction + below + ((above - below) * (fraction & 511) >> 16)
    return np.asarray(((LN2 * log2 + 2**15 >> 16 << 6) + 2**15) >> 16)


def _energies(samples: Array, plan: FourierPlan) -> Array:
    """Each stage divides by its radix, and every result is held in 16 bits."""
    lead, half = samples.shape[:-1], samples.shape[-1] // 2
    z = np.stack([samples[..., 2 * plan.order], samples[..., 2 * plan.order + 1]]).astype(np.int32)
    for radix, span, step in plan.stages:
        parts = _q15(z * (32767 // radix)).reshape(2, -1, radix, span)
        a, b, *more = (
            parts[:, :, j] if j == 0 else _times(parts[:, :, j], plan.twiddles[j * step * np.arange(span)])
            for j in range(radix)
        )
        if more:
            even, odd, total, turned = a + more[0], a - more[0], b + more[1], (b - more[1])[::-1]
            turned[1] *= -1
        joined = [even + total, odd + turned, even - total, odd - turned] if more else [a + b, a - b]
        z = np.stack(joined, 2).astype(np.int16).astype(np.int32).reshape(2, *lead, half)
    low, high = z[..., 1 : half // 2 + 1], z[..., : half // 2 - 1 : -1].copy()
    high[1] = (-high[1]).astype(np.int16)
    low, high = _q15(low * 16383), _q15(high * 16383)
    total, turned = low + high, _times(low - high, plan.unpacking).astype(np.int16)
    energies = np.zeros((*lead, half + 1), np.int64)  # no band has bin 0 or the last
    energies[..., 1 : half // 2 + 1] = np.square(total + turned >> 1, dtype=np.int64).sum(0)
    mirrored = np.stack([total[0] - turned[0], turned[1] - total[1]]) >> 1
    energies[..., half - 1 : half // 2 - 1 : -1] = np.square(mirrored, dtype=np.int64).sum(0)
    return energies


def _times(z: Array, factors: Array) -> Array:
    (real, imaginary), (cosine, sine) = z, factors.T
    return _q15(np.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine]))


def _q15(products: Array) -> Array:
    return np.asarray(products + 2**14 >> 15)


def _bit_length(numbers: Array) -> Array:
    return np.asarray(np.frexp(numbers.astype(np.float64))[1], np.int64)


def _single(function: Callable[[Array], Array], x: Array) -> Array:
    """Correctly rounded to float32, whatever NumPy's own float32 loops would give."""
    return function(x.astype(np.float64)).astype(_f)


def _log1p(x: Array) -> Array:
    """Rounded step by step as in fdlibm, and so in newlib and older glibc. The exact value changes two weights."""
    whole = np.where(x < _f(0.41422), 0, np.floor(np.log2((1 + x) * _f(np.sqrt(2))))).astype(_f)
    lost = np.where(x < 1, x - ((1 + x) - 1), 1 - ((1 + x) - x)) / (1 + x)
    f = np.where(whole == 0, x, (1 + x) / 2**whole - 1)
    s, half_square = f / (2 + f), f * f / 2
    series = np.polyval(np.array([*(2 / odd for odd in range(15, 1, -2)), 0], _f), s * s)
    small = s * (half_square + series) + np.where(whole == 0, 0, whole * _f(9.0580006145e-06) + lost)
    return np.asarray(whole * _f(6.9313812256e-01) - ((half_square - small) - f), _f)  # ln 2 is in two parts


def _q12(shares: Array) -> Array:
    return np.asarray(np.floor(shares * _f(4096) + _f(0.5)), np.int32)


def _filters(front: FrontEnd) -> Array:
    """A bin lies between two bands' centers, and is shared between them."""
    width, count = _f(0.5) * _f(front.sample_rate or 1) / _f(front.fft // 2), front.mels + 1
    hertz = np.concatenate([np.array(front.band, _f), np.arange(front.fft // 2 + 1, dtype=_f) * width])
    (low, high), mels = np.split(_f(1127) * _log1p(hertz / _f(700)), [2])
    centers = low + (high - low) / _f(count) * np.arange(count + 1, dtype=_f)
    bins = np.arange(int(_f(1.5) + hertz[0] / width), np.count_nonzero(mels <= centers[-1]))
    above = np.maximum(np.searchsorted(centers, mels[bins]), 1)
    share = (centers[above] - mels[bins]) / (centers[above] - centers[above - 1])
    filters = np.zeros((count + 1, front.fft // 2 + 1), np.int32)
    filters[above - 1, bins], filters[above, bins] = _q12(share), _q12(_f(1) - share)
    return filters[1:-1]


def _gains(correction: int) -> Array:
    """2^21 * (noise + 80)^-0.95, through three points of each octave."""
    starts = np.array([0, *(2.0**bits for bits in range(32))])
    noise = (starts[:, None] * [1, 1.5, 2]).astype(_f) / _f(2 ** (10 - correction)) + _f(80)
    exact = _f(2**21) * _single(lambda x: x ** -float(_f(0.95)), noise)
    first, middle, last = np.minimum(exact + _f(0.5), 32767).astype(np.int64).T
    linear = 4 * (middle - first) - (last - first)
    return np.stack([first, linear, last - first - linear], -1)
