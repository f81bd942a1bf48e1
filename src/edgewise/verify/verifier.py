"""The one test of a rewrite: run the original and the written model on random inputs, and compare.

Both run on the operators' references, which share no code with any rewrite.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgewise import data
from edgewise.data.samples import made_up
from edgewise.errors import EdgewiseError, ProofError
from edgewise.formats.usage import usage_of
from edgewise.graph import Array, DType, Graph, Model, Node, Value
from edgewise.ops.bands import bands
from edgewise.passes.cancel_transposes import Order
from edgewise.verify.arena import ArenaInterpreter
from edgewise.verify.metrics import Agreement, OutputErrors, RelativeError, holds_indices, real, step_of, stored

EXACT, UNLIMITED = 0.0, math.inf
_POISONS = (0xA5, 0xFF)
"""One for each run in turn. As float32, the second is a NaN, which spreads to whatever reads it."""
_RUNS, _STATEFUL_RUNS, _VOTING_RUNS = 2, 6, 8
_LAST_DIGITS = 1e-6
"""The references sum floats in float64, in an order that may depend on a tensor's shape."""
_MOST_CHANGED_INDICES = 0.5
"""Any rounding can turn a near tie, so an output of indices fails only if most of them change."""


class _Limits(NamedTuple):
    """Relative errors, beyond one step in a quantized tensor."""

    outputs: float
    layer: float
    """Of one rewritten layer, given the original's inputs. It is tighter, since no error builds up."""


_FLOAT32, _FLOAT16, _QUANTIZED = _Limits(0.005, 0.005), _Limits(0.05, 0.005), _Limits(0.25, 0.1)


class Axes(NamedTuple):
    """Each input and output of the written model is the original's, transposed by its order."""

    inputs: Sequence[Order]
    outputs: Sequence[Order]


@dataclass(frozen=True)
class Proof:
    """The two models agreed in every output, and in some inner tensors, in consecutive runs."""

    runs: int
    tensors: int
    """Compared in each run."""


@dataclass(frozen=True)
class Deviation:
    """How far two models' outputs were apart, in real values."""

    runs: int
    largest: float
    relative: float
    """The norm of the difference over that of the original's outputs. If all are indices, the share that changed."""


class Verification(NamedTuple):
    proof: Proof
    deviation: Deviation
    outputs: tuple[Agreement, ...]


def verify(
    original: Model,
    written: Model,
    tolerance: float | None = None,
    *,
    twins: Mapping[Value, Value] | None = None,
    axes: Axes | None = None,
    is_forward: Callable[[Node], bool] = lambda _: False,
    samples: Sequence[Sequence[Array]] = (),
) -> Verification:
    """Raises ProofError if `written`, decoded from the bytes that are to be written, is not within the tolerance.

    `tolerance` bounds each output's relative error; by default it suits the number format. `twins` maps inner tensors
    to the original's, since a saturated output can hide damage before it. `written` runs at its stored offsets, where
    a kernel that `is_forward` may write over what it has finished reading. The inputs are random, unless there
    are `samples` of real numbers. Raises ModelError if either model cannot be run.
    """
    assert written.source, "only a model that was read from bytes can be verified"
    is_quantized, twins = _is_quantized(original, written), twins or {}
    is_half = any(value.dtype is DType.FLOAT16 for value in original.graph.producers())
    limits = _QUANTIZED if is_quantized else _FLOAT16 if is_half else _FLOAT32
    limits = limits if tolerance is None else _Limits(tolerance, limits.layer if tolerance else EXACT)
    axes = axes or Axes(*([tuple(range(x.rank)) for x in side] for side in _sides(written.graph)))
    inputs, outputs = map(_common_types, _sides(original.graph), _sides(written.graph), axes)
    before, after = ArenaInterpreter(original.with_plan(None)), ArenaInterpreter(written, is_forward)
    layers = _Layers(before, twins, limits.layer)
    # With rounding, layers are checked in a run of their own, in which each goes on from the original's tensor.
    guided = ArenaInterpreter(written.with_plan(None)) if twins and limits.layer else None
    errors = OutputErrors(replace(original.graph, outputs=outputs), original.graph)
    runs = _count_runs(original)
    typical = samples or made_up(inputs, runs)
    resets = usage_of(written).resets
    for run in range(runs):
        for each in filter(None, (before, after, guided) if resets else ()):
            each.clear_state()
        # White noise spans each input's range, but it exaggerates the rounding of a quantized model.
        if samples or run % 2 or (is_quantized and limits.outputs):
            arrays = [stored(array, x.type) for array, x in zip(typical[run % len(typical)], inputs, strict=True)]
        else:
            arrays = [data.random_array(x.type, (run, i)) for i, x in enumerate(inputs)]
        moved = [
            _cast(a.transpose(order), x) for a, order, x in zip(arrays, axes.inputs, written.graph.inputs, strict=True)
        ]
        with layers.beside(arrays):
            if guided:
                guided.start(moved, 0, layers.check)
            else:
                actual = after.start(moved, _POISONS[run % 2], layers.check)
        expected = before.finish()
        if guided:
            actual = after.start(moved, _POISONS[run % 2], _unobserved)
        actual = [
            y.transpose(np.argsort(order)) if y.ndim == len(order) else y
            for y, order in zip(actual, axes.outputs, strict=True)
        ]
        if limits.outputs == EXACT and not all(map(_is_identical, actual, expected)):
            raise ProofError("the new model differs from the original at its outputs")
        errors.add(*([real(y, x.type) for y, x in zip(side, outputs, strict=True)] for side in (expected, actual)))
    for value, error in zip(outputs, errors.beyond_one_step, strict=True):
        _require_within(value, error, limits.outputs, is_quantized=is_quantized)
    is_indices = all(map(holds_indices, outputs))
    relative = max(errors.beyond_one_step, default=0) if is_indices else errors.overall.error
    deviation = Deviation(runs, errors.overall.largest, relative)
    return Verification(Proof(runs, len({*twins, *written.graph.outputs})), deviation, errors.agreements)


def twins_by_name(original: Graph, written: Graph, names: Mapping[str, str]) -> dict[Value, Value]:
    """`names` maps the written graph's to the original's. A name that several tensors have is left out."""
    old, new = (_by_name(graph) for graph in (original, written))
    return {new[name]: old[was] for name, was in names.items() if name in new and was in old}


class _Layers:
    """Compares the inner tensors of the written model with their twins.

    The original runs only as far as the twin that is asked for, so few tensors are held, however deep the network is.
    """

    def __init__(self, original: ArenaInterpreter, twins: Mapping[Value, Value], limit: float) -> None:
        self._original, self._twins, self._limit = original, twins, limit
        self._computed = original.graph.producers()
        self._expected: dict[Value, Array] = {}
        self._awaited = Counter[Value]()

    @contextlib.contextmanager
    def beside(self, inputs: Sequence[Array]) -> Iterator[None]:
        """Around one run of the written model."""
        self._awaited = Counter(self._twins.values())
        self._original.begin(inputs, 0, self._record)
        try:
            yield
        except EdgewiseError:
            self._awaited.clear()
            self._original.finish()  # if the original cannot be run either, that is the error to report
            raise
        self._awaited.clear()
        self._expected.clear()

    def _record(self, _: Node, value: Value, array: Array) -> Array:
        if self._awaited[value]:
            self._expected[value] = array
        return array

    def _take(self, twin: Value) -> Array:
        while twin in self._computed and twin not in self._expected and self._original.advance():
            pass
        array = twin.array_in(self._expected)
        self._awaited[twin] -= 1
        if not self._awaited[twin]:
            self._expected.pop(twin, None)
        return array

    def check(self, node: Node, value: Value, array: Array) -> Array:
        if (twin := self._twins.get(value)) is None:
            return array
        expected = self._take(twin)
        if self._limit == EXACT or value.dtype is DType.STRING:
            agrees = _is_identical(array, expected)
        elif agrees := array.shape == expected.shape:
            error, reals = RelativeError(), real(expected, twin.type)
            # A rewrite in several steps may round at the scale of its input.
            step = max(step_of(x.type) for x in (value, *node.operands) if not x.is_constant)
            error.add(real(array, value.type), reals, allowance=step)
            agrees, array = error.error <= self._limit or holds_indices(value), stored(reals, value.type)
        if not agrees:
            raise ProofError(f"the new model differs from the original at {node}")
        return array


def _require_within(output: Value, error: float, limit: float, *, is_quantized: bool) -> None:
    if holds_indices(output):
        limit = max(limit, _MOST_CHANGED_INDICES)
    if error > limit > EXACT:
        fault = f"the error of output '{output.name}' is {error:.1%}, and the limit is {limit * 100:g}%"
        if not is_quantized:
            raise ProofError(fault)
        if error >= 1:
            raise ProofError(fault, "check that the model works on typical data, and if it does, please report this")
        raise ProofError(
            fault,
            f"rounding errors build up in a deep network; to accept them, add --tolerance {math.ceil(error * 100)}% "
            "and check the result with `edgewise compare --data`",
        )


def _is_quantized(*models: Model) -> bool:
    """ONNX's integer tensors have no scales until they are dequantized."""
    nodes = (node for model in models for graph in model.graphs for node in graph.nodes)
    return any(
        node.kind.endswith("QuantizeLinear") or any(x.type.is_quantized for x in (*node.operands, *node.outputs))
        for node in nodes
    )


def _sides(graph: Graph) -> tuple[list[Value], list[Value]]:
    return graph.inputs, graph.outputs


def _common_types(old: Sequence[Value], new: Sequence[Value], orders: Sequence[Order]) -> list[Value]:
    """The original's inputs or outputs, with the scales of whichever model declares them."""
    if len(old) != len(new) or not all(map(_corresponds, old, new, orders)):
        raise ProofError("the new model has other inputs or outputs than the original")
    scales = (
        x.type.quantization or (y.type.quantization if x.dtype is y.dtype else None)
        for x, y in zip(old, new, strict=True)
    )
    return [Value(replace(x.type, quantization=each), x.name) for x, each in zip(old, scales, strict=True)]


def _corresponds(old: Value, new: Value, order: Order) -> bool:
    if old.type.is_open or new.type.is_open:
        return True
    is_same_shape = len(order) == old.rank and new.shape == tuple(old.shape[axis] for axis in order)
    is_scaled_twice = old.type.is_quantized and new.type.is_quantized
    return is_same_shape and not (is_scaled_twice and _number_format(old) != _number_format(new))


def _number_format(value: Value) -> object:
    """A file stores scales in float32, and the builder takes any float."""
    given = value.type.quantization
    return value.dtype, given and replace(given, scales=tuple(np.array(given.scales, np.float32).tolist()))


def _count_runs(model: Model) -> int:
    nodes = (node for graph in model.graphs for node in graph.nodes)
    if any(holds_indices(y) and y.type.size == 1 for y in model.graph.outputs):
        return _VOTING_RUNS  # one class number says little in one run
    has_state = any(node.op.uses_variables or any(x.is_state for x in node.operands) for node in nodes)
    return _STATEFUL_RUNS if has_state else _RUNS


def _cast(array: Array, value: Value) -> Array:
    return np.asarray(array, value.dtype.numpy)


def _unobserved(_: Node, __: Value, array: Array) -> Array:
    return array


def _is_identical(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    differing = [band for band in bands(ours.size) if ours[band].tobytes() != theirs[band].tobytes()]
    if not differing or actual.dtype.kind != "f":
        return not differing
    margin = _LAST_DIGITS * float(np.abs(expected).max(initial=0, where=np.isfinite(expected)))
    return all(np.allclose(ours[band], theirs[band], rtol=0, atol=margin, equal_nan=True) for band in differing)


def _by_name(graph: Graph) -> dict[str, Value]:
    counts = Counter(value.name for value in graph.producers())
    return {value.name: value for value in graph.producers() if counts[value.name] == 1}
