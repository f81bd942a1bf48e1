"""The plan of a real FFT in place: a complex one of half the size, by decimation in time, which is then unpacked."""

from typing import NamedTuple

import numpy as np

from edgewise.graph import Array


class Stage(NamedTuple):
    radix: int
    span: int
    """The length of the transforms that it joins."""
    step: int
    """Between its twiddle factors."""


class FourierPlan(NamedTuple):
    stages: list[Stage]
    order: Array
    """For each place, the pair of samples that starts there."""
    twiddles: Array
    unpacking: Array
    """The factors for bins 1 to a quarter of the size."""


def fourier_plan(size: int) -> FourierPlan:
    """Fours come last and other factors first, as in KISS FFT, whose rounding the micro front end has."""
    half, stages, order = size // 2, list[Stage](), np.zeros(1, int)
    while (left := half // len(order)) > 1:
        radix = next(each for each in (4, *range(2, left + 1)) if left % each == 0)
        stages.insert(0, Stage(radix, left // radix, len(order)))
        order = (order[:, None] + len(order) * np.arange(radix)).ravel()
    turns = np.arange(half) / half, np.arange(1, half // 2 + 1) / size + 0.25
    return FourierPlan(stages, order, *(np.exp(-2j * np.pi * each) for each in turns))
