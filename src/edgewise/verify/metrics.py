"""How far two models' outputs are apart, in the real numbers that they stand for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise import ops
from edgewise.data.streams import Run
from edgewise.graph import Array, DType, Graph, Node, TensorType, Value
from edgewise.ops import bands
from edgewise.ops.common import real_elements, resolve_axis, store

_MAX_ERROR = 1e6
"""Stands for an error that is not finite, which JSON cannot hold."""


@dataclass(frozen=True)
class Agreement:
    """Of one output, over all the samples."""

    name: str
    error: float
    """The norm of the difference over that of the reference. For a concatenation, that of its worst part."""
    largest: float
    top1: float | None
    """For a vector of scores: the share of the samples in which the same one is the greatest."""


class RelativeError:
    """Sums over samples, for each part of a tensor, so that small scores beside large boxes still count."""

    def __init__(self, parts: Array | None = None) -> None:
        self._parts = None if parts is None else parts.ravel()
        self._errors = self._energies = np.zeros(1)
        self._count = 1 if parts is None else int(parts.max(initial=0)) + 1
        self.largest = 0.0

    def add(self, actual: Array, expected: Array, energy: Array | None = None, *, allowance: float = 0) -> None:
        """The error is relative to `energy`, by default `expected`. Each difference is reduced by `allowance`."""
        ours, theirs = actual.ravel(), expected.ravel()
        base = theirs if energy is None else energy.ravel()
        for band in bands.bands(ours.size):
            self._add(ours[band], theirs[band], base[band], band, allowance)

    def _add(self, ours: Array, theirs: Array, energy: Array, band: slice, allowance: float) -> None:
        with np.errstate(invalid="ignore"):
            difference = np.abs(np.subtract(ours, theirs, dtype=np.float64))
        if not np.isfinite(difference).all():
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            difference = np.where(is_same, 0, np.nan_to_num(difference, nan=1e30, posinf=1e30))
        self.largest = max(self.largest, float(difference.max(initial=0)))
        excess = np.maximum(difference - allowance, 0) if allowance else difference
        self._errors = self._errors + self._sums(excess, band)
        self._energies = self._energies + self._sums(energy.astype(np.float64), band)

    @property
    def error(self) -> float:
        energies = np.where(self._energies > 0, self._energies, self._energies.sum() or 1)
        return min(math.sqrt((self._errors / energies).max()), _MAX_ERROR)

    def _sums(self, elements: Array, band: slice) -> Array:
        squares = np.square(elements, out=np.zeros(len(elements)), where=np.isfinite(elements))
        return (
            squares.sum(keepdims=True) if self._parts is None else np.bincount(self._parts[band], squares, self._count)
        )


def parts_of(value: Value, producers: Mapping[Value, Node]) -> Array | None:
    """For a tensor that was joined, and perhaps moved since: the number of the part that each element came from."""
    node = producers.get(value)
    if node is None or node.is_open or not value.type.size:
        return None
    if isinstance(node.op, ops.Concat):
        axis = resolve_axis(node.op.axis, value.rank)
        numbers = np.repeat(np.arange(len(node.operands)), [part.shape[axis] for part in node.operands])
        numbers = numbers.astype(np.min_scalar_type(len(node.operands)))
        return np.broadcast_to(numbers.reshape(-1, *[1] * (value.rank - axis - 1)), value.shape)
    if node.op.keeps_values:
        x, *others = node.operands
        if (parts := parts_of(x, producers)) is not None:
            return node.op.view(parts, *others) if isinstance(node.op, ops.Transpose) else parts.reshape(value.shape)
    return None


class OutputErrors:
    """Sums the errors of a model's outputs over samples."""

    def __init__(self, interface: Graph, reference: Graph | None = None) -> None:
        """`interface` has the outputs' scales. `reference`, by default the same graph, shows which were joined."""
        self._outputs, reference = interface.outputs, reference or interface
        producers = reference.producers()
        parts = [parts_of(value, producers) for value in reference.outputs]
        self._errors, self._excesses = [*map(RelativeError, parts)], [*map(RelativeError, parts)]
        self._same_top, self._changed = np.zeros((2, len(parts)))
        self._samples = 0
        self.overall = RelativeError()

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        """Real numbers, in the same order of elements."""
        self._samples += 1
        for i, (value, theirs, ours) in enumerate(zip(self._outputs, expected, actual, strict=True)):
            if theirs.dtype.kind == "U":  # a class's name follows from its scores
                continue
            if ours.size != theirs.size:  # only run time gives its size
                theirs, ours = np.ones(1), np.zeros(1)
            self._errors[i].add(ours, theirs)
            if not holds_indices(value) or all(map(holds_indices, self._outputs)):
                self.overall.add(ours, theirs)
            self._excesses[i].add(ours, theirs, allowance=step_of(value.type))
            self._same_top[i] += bool(ours.size) and ours.argmax() == theirs.argmax()
            self._changed[i] += np.count_nonzero(ours.ravel() != theirs.ravel()) / max(ours.size, 1)

    @property
    def agreements(self) -> tuple[Agreement, ...]:
        return tuple(
            Agreement(
                value.name, each.error, each.largest, float(hits / self._samples) if _holds_scores(value) else None
            )
            for value, each, hits in zip(self._outputs, self._errors, self._same_top, strict=True)
        )

    @property
    def beyond_one_step(self) -> list[float]:
        """For each output, the error that its own rounding does not explain. For indices, the share that changed."""
        figures = zip(self._outputs, self._excesses, self._changed, strict=True)
        return [
            float(changed) / self._samples if holds_indices(value) else each.error for value, each, changed in figures
        ]


def agreements(reference: Graph, pairs: Iterable[tuple[Sequence[Array], Sequence[Array]]]) -> tuple[Agreement, ...]:
    """Each pair has the reference's outputs for a sample, and the other model's."""
    errors = OutputErrors(reference)
    for expected, actual in pairs:
        errors.add(expected, actual)
    return errors.agreements


def holds_indices(value: Value) -> bool:
    """Such as class numbers, or a mask."""
    return (value.dtype.is_integer and not value.type.is_quantized) or value.dtype is DType.BOOL


def step_of(tensor: TensorType) -> float:
    """With a little over, for the rounding of float32."""
    return 1.001 * max(tensor.quantization.scales) if tensor.is_quantized and tensor.quantization else 0


def _holds_scores(value: Value) -> bool:
    return 1 < value.type.size == max(value.shape) and (value.dtype.is_float or value.type.is_quantized)


def in_reals(run: Run, interface: Graph) -> Run:
    """`run` takes and gives stored elements, whose scales are those of the graph's inputs and outputs."""

    def real_run(inputs: Sequence[Array]) -> list[Array]:
        results = run([stored(array, value.type) for value, array in zip(interface.inputs, inputs, strict=True)])
        return [real(array, value.type) for value, array in zip(interface.outputs, results, strict=True)]

    return real_run


def stored(array: Array, tensor: TensorType) -> Array:
    is_rounded = tensor.dtype.is_integer and not tensor.is_quantized and array.dtype.kind == "f"
    if _is_worth_bands(array, tensor):
        return _in_bands(array, tensor.dtype, lambda part: store(part, tensor))
    return store(np.clip(np.rint(array), *tensor.dtype.limits) if is_rounded else array, tensor)


def real(array: Array, tensor: TensorType) -> Array:
    if _is_worth_bands(array, tensor):
        return _in_bands(array, DType.FLOAT32, lambda part: real_elements(Value(tensor, data=part)))
    return real_elements(Value(tensor, data=array))


def _is_worth_bands(array: Array, tensor: TensorType) -> bool:
    has_one_scale = tensor.is_quantized and tensor.quantization is not None and not tensor.quantization.per_channel
    return has_one_scale and array.size > bands.BAND


def _in_bands(array: Array, dtype: DType, convert: Callable[[Array], Array]) -> Array:
    flat = array.reshape(-1)
    converted = bands.joined(TensorType(dtype, flat.shape), -1, flat.size, lambda _, band: convert(flat[band]))
    return converted.reshape(array.shape)
