"""The ranges of a float graph's tensors on real samples, chosen by the error that rounding to them would cause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgewise import jit
from edgewise.engine.lowering import Setting
from edgewise.engine.session import Session
from edgewise.errors import InputError
from edgewise.graph import Array, Graph, Value
from edgewise.ops.rounding import Range

BINS = 2048
_TRIED = np.linspace(1, 0.25, 25)
"""The shares of the way to each extreme that a range may keep."""


def calibrate(
    graph: Graph, values: Sequence[Value], samples: Sequence[Sequence[Array]], bits: int = 8, threads: int = 1
) -> dict[Value, Range]:
    """One pass over the samples finds each value's extremes, and a second how its elements lie between them."""
    session, watched = Session(Setting(jit.host(), threads)), replace(graph, outputs=list(values))

    def observed() -> Iterator[tuple[int, Array]]:
        for inputs in samples:
            yield from enumerate(session.run(watched, inputs))

    lows, highs, counts = np.zeros(len(values)), np.zeros(len(values)), np.zeros((len(values), BINS))
    for i, array in observed():
        lows[i], highs[i] = np.minimum(lows[i], array.min(initial=0)), np.maximum(highs[i], array.max(initial=0))
        if not np.isfinite(highs[i] - lows[i]):
            raise InputError(f"tensor '{values[i].name}' is not finite on these samples; check their values and scale")
    for i, array in observed():
        places = (array.ravel() - np.float32(lows[i])) * np.float32(BINS / max(highs[i] - lows[i], 1e-30))
        counts[i] += np.bincount(np.clip(places.astype(np.int32), 0, BINS - 1)[array.ravel() != 0], minlength=BINS)
    return {value: least_error(counts[i], lows[i], highs[i], bits) for i, value in enumerate(values)}


def least_error(counts: Array, low: float, high: float, bits: int) -> Range:
    """Rounding to a step s costs each element s * s / 12, and clipping costs the square of what is cut off.

    `counts` is a histogram from `low` to `high`, without the zeros, which any range holds exactly.
    """
    centres = low + (np.arange(len(counts)) + 0.5) * (high - low) / len(counts)
    lows, highs = low * _TRIED, high * _TRIED
    below = np.maximum(lows[:, None] - centres, 0) ** 2 @ counts
    above = np.maximum(centres - highs[:, None], 0) ** 2 @ counts
    steps = (highs - lows[:, None]) / (2**bits - 1)
    errors = below[:, None] + above + counts.sum() * steps**2 / 12
    best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best_low]), float(highs[best_high])
