"""The ranges of a float graph's tensors on real samples, chosen by the error that rounding to them would cause."""

import copy
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgewise import jit, ops
from edgewise.data.samples import evenly
from edgewise.data.streams import Run
from edgewise.engine.lowering import Setting
from edgewise.engine.session import Session
from edgewise.errors import InputError
from edgewise.graph import Array, Graph, Value
from edgewise.ops.qparams import Range

ANY: Range = (-math.inf, math.inf)
_BIN_SHIFT = 18
"""A float32's bin is its sign, its exponent and five bits more: 3% wide at any magnitude, so one pass is enough."""
_COUNTED = 2**15
"""Elements of a tensor in one sample. Those of a larger one are taken at a stride."""
_PILOTS = 7
_LOUD, _FAR = 4, 25
"""A sample's energy in a tensor, over the usual one."""
_RARE = 0.02
_TRIED = 2 ** -np.linspace(0, 14, 225)
"""The shares of the way to each extreme that a range may keep."""


class _Histogram:
    def __init__(self) -> None:
        self.counts, self.low, self.high, self.samples = np.zeros(1 << 32 - _BIN_SHIFT), 0.0, 0.0, 0

    def add(self, flat: Array, ends: Array, weight: float) -> None:
        stride = len(flat) // _COUNTED | 1
        np.add.at(self.counts, flat[self.samples % stride :: stride].view(np.uint32) >> _BIN_SHIFT, weight * stride)
        if stride > 1:  # the stride would mostly miss them
            self.counts[ends.view(np.uint32) >> _BIN_SHIFT] += weight
        self.low, self.high = min(self.low, float(ends[0])), max(self.high, float(ends[1]))
        self.samples += 1


class Distribution:
    """What a tensor held, in memory that does not grow with the samples.

    A sample with high energy gets a lower weight, or its squared error would set a range that rounds all the others to
    zero. Rare samples with far higher energy still are outliers, and are left out.
    """

    def __init__(self, name: str, usual_energy: float, *, keeps_mean: bool) -> None:
        self.name, self._usual_energy, self._keeps_mean = name, usual_energy or math.inf, keeps_mean
        self._usual, self._far, self._weight = _Histogram(), _Histogram(), 0.0
        self._total: Array | None = None

    def add(self, array: Array) -> None:
        flat = np.ascontiguousarray(array, np.float32).ravel()
        ends = np.array([flat.min(initial=0), flat.max(initial=0)], np.float32)
        if not np.isfinite(ends).all():
            raise InputError(f"tensor '{self.name}' is not finite on these samples; check their values and scale")
        loudness = _energy(flat) / self._usual_energy
        weight = _LOUD / max(loudness, _LOUD)
        (self._far if loudness > _FAR else self._usual).add(flat, ends, weight)
        self._weight += weight
        if self._keeps_mean:
            term = array if weight == 1 else array * np.float32(weight)
            with np.errstate(over="ignore"):
                self._total = (
                    np.array(term, np.float32) if self._total is None else np.add(self._total, term, self._total)
                )

    @property
    def outliers(self) -> int:
        """How many samples were left out."""
        return self._far.samples if self._far.samples <= max(_RARE * self._usual.samples, 1) else 0

    @property
    def extremes(self) -> Range:
        return min(each.low for each in self._counted), max(each.high for each in self._counted)

    @property
    def _counted(self) -> list[_Histogram]:
        return [self._usual] if self.outliers else [self._usual, self._far]

    @property
    def mean(self) -> Array:
        """Of each element."""
        assert self._total is not None
        return self._total / self._weight

    def with_mean_of(self, other: "Distribution") -> "Distribution":
        """For a tensor of another shape that is to have this one's range."""
        twin = copy.copy(self)
        twin._total, twin._weight = other._total, other._weight
        return twin

    def best_range(self, bits: int, effective: Range = ANY) -> Range:
        """Rounding to a step s costs each element s * s / 12, and clipping costs the square of what is cut off.

        Zeros cost nothing, since any range holds them exactly. Nor does whatever lies beyond the `effective` range.
        """
        low, high = max(self.extremes[0], min(effective[0], 0)), min(self.extremes[1], max(effective[1], 0))
        histogram = np.sum([each.counts for each in self._counted], 0)
        bins = np.flatnonzero(histogram).astype(np.uint32)
        bins = bins[bins << _BIN_SHIFT + 1 != 0]
        centers = np.clip((bins << _BIN_SHIFT | 1 << _BIN_SHIFT - 1).view(np.float32).astype(np.float64), low, high)
        counts, lows, highs = histogram[bins] * (centers != 0), low * _TRIED, high * _TRIED
        below = np.maximum(lows[:, None] - centers, 0) ** 2 @ counts
        above = np.maximum(centers - highs[:, None], 0) ** 2 @ counts
        spans = highs - lows[:, None] if bits <= 8 else 2 * np.maximum(highs, -lows[:, None])
        errors = below[:, None] + above + counts.sum() * (spans / (2**bits - 1)) ** 2 / 12
        best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[best_low]), float(highs[best_high])


def _energy(flat: Array) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return min(float(np.einsum("i,i", flat, flat)), 1e38)


def watcher(graph: Graph, values: Sequence[Value], threads: int = 1, *, resets: bool = False) -> Run:
    """Runs the graph, and gives those values in the place of its outputs. With `resets`, each run is a first one."""
    session, watched = Session(Setting(jit.host(), threads)), replace(graph, outputs=list(values))

    def run(inputs: Sequence[Array]) -> list[Array]:
        if resets:
            session.reset()
        return session.run(watched, inputs)

    return run


def observe(
    run: Callable[[Sequence[Array]], list[Array]],
    values: Sequence[Value],
    samples: Sequence[Sequence[Array]],
    means: Container[Value] = (),
    progress: Callable[[float], None] = lambda _: None,
) -> dict[Value, Distribution]:
    """`run` gives the values for a sample. A few samples go first, to show each value's usual energy."""
    pilots = [
        [_energy(np.asarray(a, np.float32).ravel()) for a in run(samples[i])] for i in evenly(len(samples), _PILOTS)
    ]
    usual = np.median(pilots, 0)
    seen = [
        Distribution(value.name, energy, keeps_mean=value in means) for value, energy in zip(values, usual, strict=True)
    ]
    for done, inputs in enumerate(samples):
        progress(done / len(samples))
        for each, array in zip(seen, run(inputs), strict=True):
            each.add(array)
    return dict(zip(values, seen, strict=True))


def calibrate(
    graph: Graph, values: Sequence[Value], samples: Sequence[Sequence[Array]], bits: int = 8, threads: int = 1
) -> dict[Value, Range]:
    seen = observe(watcher(graph, values, threads), values, samples)
    return {value: each.best_range(bits) for value, each in seen.items()}


def effective_ranges(graph: Graph) -> dict[Value, Range]:
    """For each tensor, the range beyond which its values make no difference, because all of its readers saturate."""
    ranges = dict.fromkeys(graph.outputs, ANY)
    for node in reversed(graph.nodes):
        own = node.op.saturation(*node.inputs)
        if own is None and (node.op.is_selection or isinstance(node.op, ops.Quantize | ops.Dequantize)):
            own = _spanning(ranges.get(value, ANY) for value in node.outputs)  # clipping commutes with these
        for value in node.operands:
            ranges[value] = _spanning([own or ANY, ranges.get(value, own or ANY)])
    return ranges


def _spanning(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)
