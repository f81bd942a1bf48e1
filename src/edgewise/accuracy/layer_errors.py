"""The error that each operator of a graph adds, apart from what it inherits.

Each operator is given the reference's own tensors for inputs, and computed in float with the weights that it has. Its
result is then held against the reference's, and so is the reference's result once rounded to the operator's scale.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgewise import ops
from edgewise.accuracy.matching import Matcher
from edgewise.accuracy.pairing import Pairing
from edgewise.data.streams import Run
from edgewise.errors import EdgewiseError
from edgewise.graph import Array, DType, Graph, Node, OutputScale, TensorType, Value
from edgewise.ops.common import quantize
from edgewise.ops.qparams import Range, bias_qparams, range_of
from edgewise.passes.dequantize import dequantize
from edgewise.quantization.calibration import ANY, effective_ranges, watcher
from edgewise.quantization.parts import joined_parts
from edgewise.verify.metrics import RelativeError, in_reals, real

_SAME_SCALE = 0.01
_MOST_COMPILED = 1000
"""With more operators, as in an unrolled network, compiling takes longer than a few runs in NumPy."""


class TensorStats:
    """What was seen of one tensor. Each gap is relative to the reference's tensor."""

    def __init__(
        self, node: Node | None, value: Value, match: Value | None, parts: Array | None, effective: Range
    ) -> None:
        self.node, self.value, self.match, self.effective = node, value, match, effective
        self.total, self.clipping, self.rounding = RelativeError(parts), RelativeError(parts), RelativeError(parts)
        self.own = RelativeError(parts)
        """From the operator's weights or options."""
        self.slip = RelativeError(parts)
        """Between the integer kernel's result and what its scales promise."""
        self.overall_rounding = RelativeError()
        self.low = self.high = self.beyond = 0.0
        self.bulk: list[float] = []
        """For each sample, the size that 99% of the reference's elements are within."""
        self._products = np.zeros(3)
        self._count = 0

    def add(self, expected: Array, ideal: Array, unrounded: Array, actual: Array, promised: Array | None) -> None:
        """`ideal` is the float result for the reference's inputs, and `unrounded` what this operator has to round."""
        tensor = self.value.type
        expected, ideal, unrounded, actual = (self._effective(each) for each in (expected, ideal, unrounded, actual))
        limits = range_of(tensor) if _has_one_scale(tensor) else ANY
        held, ours, theirs = (np.clip(each, *limits) for each in (unrounded, ideal, expected))
        if self.match and self.match.type.is_quantized:  # its rounding is not this operator's error
            ours = fake_quantize(ours, self.match.type)
        self.total.add(actual, expected)
        self.own.add(ours, theirs, expected)
        self.clipping.add(held, unrounded, expected)
        for gap in (self.rounding, self.overall_rounding):
            gap.add(fake_quantize(held, tensor), held, expected)
        if promised is not None:
            self.slip.add(actual, self._effective(fake_quantize(promised, tensor)), expected)
        finite = np.nan_to_num(expected, posinf=0, neginf=0)
        self.low, self.high = min(self.low, float(finite.min())), max(self.high, float(finite.max()))
        self.bulk.append(float(np.quantile(np.abs(finite[:: finite.size // 4096 | 1]), 0.99)))
        self.beyond += (float(np.mean(held != unrounded)) - self.beyond) / (self._count + 1)
        a, b = np.nan_to_num(ideal, posinf=0, neginf=0).astype(np.float64), finite.astype(np.float64)
        self._products += np.einsum("i,i", a, a), np.einsum("i,i", a, b), np.einsum("i,i", b, b)
        self._count += 1

    @property
    def gain(self) -> float | None:
        """The factor between the operator's result and the reference's, if that is all that parts them."""
        ours, shared, theirs = self._products
        return float(shared / theirs) if theirs and shared**2 > 0.995 * ours * theirs else None

    def _effective(self, array: Array) -> Array:
        flat = np.asarray(array, np.float32).ravel()
        return flat if self.effective == ANY else np.clip(flat, *self.effective)


def measure_layers(
    pairing: Pairing, samples: Iterable[Sequence[Array]], threads: int, *, outputs_agree: bool
) -> list[TensorStats]:
    """For the graph's inputs, and then each tensor that it computes."""
    reference, graph = pairing.reference, pairing.graph
    (theirs, run_reference), (ours, run) = (
        _watching(reference, threads, pairing.resets),
        _watching(graph, threads, pairing.resets),
    )
    twins = {node: _Twin(node) for node in graph.nodes}
    effective = effective_ranges(graph)
    joined = dict(zip(theirs, joined_parts(reference, theirs), strict=True))
    is_rounded = any(value.type.is_quantized for value in theirs)
    all_stats: dict[Value, TensorStats] = {}
    matcher = None
    for inputs in samples:
        fed = pairing.feed(inputs)
        expected, actual = dict(zip(theirs, run_reference(inputs), strict=True)), dict(zip(ours, run(fed), strict=True))
        matcher = matcher or Matcher(pairing, expected, outputs_agree=outputs_agree)
        forced = dict(actual)
        for node, value, ideal, promised in _results(graph, twins, fed, forced, actual):
            if value not in all_stats:
                match = matcher.match(node, value, [ideal, fake_quantize(ideal, value.type), actual[value]])
                parts = joined.get(match) if match else None
                all_stats[value] = TensorStats(node, value, match, parts, effective.get(value, ANY))
            if match := all_stats[value].match:
                target = expected[match].reshape(value.shape)
            else:
                target = fake_quantize(ideal, value.type) if is_rounded and node else ideal
            unrounded = promised if promised is not None and node and _only_moves(node) else target
            all_stats[value].add(target, ideal if match else target, unrounded, actual[value], promised)
            forced[value] = target
    return list(all_stats.values())


def _results(
    graph: Graph,
    twins: Mapping[Node, "_Twin"],
    fed: Sequence[Array],
    forced: Mapping[Value, Array],
    actual: Mapping[Value, Array],
) -> Iterator[tuple[Node | None, Value, Array, Array | None]]:
    """Each tensor's float result from the `forced` inputs, and where a kernel might slip, from its actual ones."""
    for value, array in zip(graph.inputs, fed, strict=True):
        if value in actual:
            yield None, value, array, None
    for node in graph.nodes:
        is_quantized = any(value.type.is_quantized and not value.is_constant for value in node.operands)
        may_slip = is_quantized and (not isinstance(node.op, ops.Weighted) or disputed_scale(node))
        ideal, promised = twins[node].run(forced), twins[node].run(actual) if may_slip else {}
        for value in filter(actual.__contains__, node.outputs):
            yield node, value, ideal.get(value, actual[value]), promised.get(value)


def disputed_scale(node: Node) -> tuple[Value, float] | None:
    """An input whose scale is not the one that the kernel takes it to have, and that scale."""
    if isinstance(node.op, ops.Weighted):
        x, *others = node.layer_operands
        all_qparams = [qparams for value in others if (qparams := value.type.quantization) and all(qparams.scales)]
        if len(all_qparams) < 2 or not _has_one_scale(x.type):
            return None
        options = [(x, float(np.median(all_qparams[1].scales) / np.median(all_qparams[0].scales)))]
    elif (
        node.op.output_scale is OutputScale.SHARED
        and not isinstance(node.op, ops.Concat)
        and _has_one_scale(node.outputs[0].type)
    ):
        options = [(x, node.outputs[0].type.scale) for x in node.operands if _has_one_scale(x.type)]
    else:
        return None
    return next(
        ((x, scale) for x, scale in options if not math.isclose(scale, x.type.scale, rel_tol=_SAME_SCALE)), None
    )


def fake_quantize(array: Array, tensor: TensorType) -> Array:
    return real(quantize(array, tensor), tensor.reshaped(array.shape)) if _has_one_scale(tensor) else array


def _has_one_scale(tensor: TensorType) -> bool:
    qparams = tensor.quantization
    return tensor.is_quantized and qparams is not None and not qparams.per_channel and qparams.scales[0] > 0


def _only_moves(node: Node) -> bool:
    """Its inputs are rounded already, so it has nothing new to round."""
    return node.op.is_selection or node.op.is_format_change


def _watching(graph: Graph, threads: int, resets: bool) -> tuple[list[Value], Run]:
    values = [
        value
        for value in dict.fromkeys([*graph.inputs, *graph.producers()])
        if (value.dtype.is_float or value.dtype.is_integer or value.dtype is DType.BOOL)
        and value.type.size
        and not (value.type.is_open or value.is_state)
    ]
    watched = replace(graph, outputs=values)
    is_long = len(graph.nodes) > _MOST_COMPILED
    return values, in_reals(
        partial(ops.interpret if resets else ops.Interpreter().run, watched)
        if is_long
        else watcher(graph, values, threads, resets=resets),
        watched,
    )


class _Twin:
    """One operator in float. It gives nothing for one that has state, or that has no float form."""

    def __init__(self, node: Node) -> None:
        self.outputs = node.outputs
        self.varying = [value for value in dict.fromkeys(node.operands) if not value.is_constant]
        self.nodes: list[Node] | None = None
        reads_steps = isinstance(node.op, ops.Cast) and node.operands[0].type.is_quantized
        if node.operands and not (node.has_effects or node.is_open or reads_steps):
            given = {v: Value(TensorType(DType.FLOAT32, v.shape)) for v in self.varying if v.type.is_quantized}
            twin, self.stand_ins = dequantize(Graph(self.varying, list(node.outputs), [_with_scaled_bias(node)]), given)
            self.nodes = twin.nodes

    def run(self, reals: Mapping[Value, Array]) -> dict[Value, Array]:
        if self.nodes is None or not all(value in reals for value in self.varying):
            return {}
        arrays = {(twin := self.stand_ins.get(v, v)): np.asarray(reals[v], twin.dtype.numpy) for v in self.varying}
        try:
            for node in self.nodes:
                arrays.update(zip(node.outputs, ops.evaluate(node, arrays), strict=True))
        except EdgewiseError:
            return {}
        return {value: self.stand_ins.get(value, value).array_in(arrays) for value in self.outputs}


def _with_scaled_bias(node: Node) -> Node:
    """A file need not state a bias's scale, since the kernel takes it from the input's and the weights'."""
    if isinstance(node.op, ops.Weighted):
        x, weights, *biases = node.layer_operands
        qparams = weights.type.quantization
        if biases and qparams and _has_one_scale(x.type) and not biases[0].type.quantization:
            scaled = replace(biases[0].type, quantization=bias_qparams(x.type.scale, qparams))
            return node.reading({biases[0]: replace(biases[0], type=scaled)})
    return node
