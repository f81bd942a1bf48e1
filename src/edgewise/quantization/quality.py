"""Whether a quantized model is good enough: the error of each output, and of each part of a joined one."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgewise.data.streams import Links
from edgewise.graph import Array, DType, Graph, Value
from edgewise.quantization.parts import describe_part, joined_parts
from edgewise.verify.metrics import Agreement, OutputErrors, holds_indices

MAX_ERROR = 0.1
_FAR = 1e6
"""Stands for an error that is not finite, which JSON cannot hold."""


@dataclass(frozen=True)
class OutputError:
    """The norm of the difference over the norm of the float model's output. For indices, the share that changed."""

    output: str
    error: float
    """Of its worst part."""
    part: str | None
    """Where that part is, in the source's layout, if the output joins several."""
    is_zero: bool
    """The float model gave only zeros, so the error is absolute."""


@dataclass(frozen=True)
class Fault:
    """The layer that adds most to the error."""

    index: int | None
    """The operator's position in the source. None for an input."""
    kind: str
    tensor: str
    explanation: str


@dataclass(frozen=True)
class Step:
    """A remedy that was applied."""

    kind: str
    """As --remedies names it."""
    summary: str
    error_before: float
    error: float


@dataclass(frozen=True)
class Remedy:
    """What --remedies all does, with that `io`. It was tried, and brings the error within the limit."""

    steps: tuple[Step, ...]
    io: DType | None
    error: float
    command: str | None = None
    """The whole command, when one was typed."""


@dataclass(frozen=True)
class Quality:
    passes: bool
    error: float
    max_error: float
    samples: int
    """Kept out of calibration. With 0, there was only one sample, and the error is measured on it."""
    outputs: tuple[OutputError, ...]
    is_blank: bool = False
    """The samples hold one value throughout, so no error on them is evidence."""
    fault: Fault | None = None
    remedy: Remedy | None = None

    @property
    def worst(self) -> OutputError:
        return max(self.outputs, key=lambda each: each.error)


def judged_outputs(graph: Graph, links: Links) -> list[int]:
    """A state's error counts by what it does to the other outputs, if there are any."""
    return [j for j in range(len(graph.outputs)) if j not in links.values()] or [*range(len(graph.outputs))]


def output_errors(
    reference: Graph, pairs: Iterable[tuple[Sequence[Array], Sequence[Array]]]
) -> tuple[tuple[OutputError, ...], tuple[Agreement, ...]]:
    """Each pair has the reference's outputs for a sample, and the other model's, as real numbers."""
    overall = OutputErrors(reference)
    sums = [*map(_Sums, reference.outputs, joined_parts(reference, reference.outputs))]
    for expected, actual in pairs:
        overall.add(expected, actual)
        for each, theirs, ours in zip(sums, expected, actual, strict=True):
            each.add(theirs.ravel(), ours.ravel())
    errors = tuple(each.result() for each in sums)
    return errors, tuple(replace(a, error=e.error) for a, e in zip(overall.agreements, errors, strict=True))


def error_meter(reference: Graph) -> Callable[[Iterable[tuple[Sequence[Array], Sequence[Array]]]], float]:
    """Gives only the worst of `output_errors`, for a caller that asks many times."""
    parts = joined_parts(reference, reference.outputs)

    def worst(pairs: Iterable[tuple[Sequence[Array], Sequence[Array]]]) -> float:
        sums = [*map(_Sums, reference.outputs, parts)]
        for expected, actual in pairs:
            for each, theirs, ours in zip(sums, expected, actual, strict=True):
                each.add(theirs.ravel(), ours.ravel())
        return max(each.error for each in sums)

    return worst


class _Sums:
    def __init__(self, value: Value, parts: Array | None) -> None:
        self.value, self.parts = value, parts
        self.errors, self.energies = np.zeros((2, 1 if parts is None else parts.max() + 1))

    def add(self, expected: Array, actual: Array) -> None:
        if expected.dtype.kind == "U":  # a class's name follows from its scores
            return
        if expected.size != actual.size:  # only a run gives its size
            self.errors, self.energies = self.errors + 1, self.energies + 1
        elif holds_indices(self.value):
            counted = np.logical_or(expected, actual) if self.value.dtype is DType.BOOL else np.ones(expected.size)
            self.errors, self.energies = self.errors + self._sum(expected != actual), self.energies + self._sum(counted)
        else:
            with np.errstate(invalid="ignore"):
                is_same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
                gaps = np.where(is_same, 0, np.subtract(actual, expected, dtype=np.float64))
            self.errors = self.errors + self._sum(np.nan_to_num(gaps, nan=1e30, posinf=1e30, neginf=1e30) ** 2)
            self.energies = self.energies + self._sum(
                np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0) ** 2
            )

    @property
    def ratios(self) -> Array:
        """A part that is all zero is measured against the whole output."""
        return np.asarray(self.errors / np.where(self.energies > 0, self.energies, self.energies.sum() or 1))

    @property
    def error(self) -> float:
        return float(self.ratios.max()) if holds_indices(self.value) else min(math.sqrt(self.ratios.max()), _FAR)

    def result(self) -> OutputError:
        worst, part = int(self.ratios.argmax()), None
        if self.parts is not None:
            part = describe_part(self.parts, worst) or f"{worst + 1} of {len(self.errors)}"
        is_zero = not self.energies.any() and self.value.dtype is not DType.STRING and self.value.type.size > 0
        return OutputError(self.value.name, self.error, part, is_zero)

    def _sum(self, numbers: Array) -> Array:
        return np.array([numbers.sum()]) if self.parts is None else np.bincount(self.parts.ravel(), numbers)
