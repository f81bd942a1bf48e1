"""From a float graph and samples to a quantized graph: each tensor's range, and each layer's corrected bias."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from edgewise import ops
from edgewise.data.samples import Samples
from edgewise.graph import Array, DType, Graph, Node, OutputScale, Role, Value
from edgewise.ops.common import real_elements
from edgewise.ops.qparams import LEAST_SPAN, Range
from edgewise.passes.editing import sole_readers
from edgewise.passes.recurrence import Form, cell_of, first_states
from edgewise.quantization.assign_formats import Skeleton, assign_formats
from edgewise.quantization.calibration import ANY, Distribution, effective_ranges, observe, watcher
from edgewise.quantization.masks import FLOOR, masked_tensors, score_range
from edgewise.quantization.precision import Precision, cell_precision
from edgewise.quantization.recurrent import filled_in, greatest_cell, layers_of
from edgewise.quantization.requantize import requantize
from edgewise.verify.metrics import stored

_USUAL_PIXELS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (-128.0, 127.0))
_FEW = 32
"""Samples, for what takes a pass of its own."""
_CELL_STEPS = 1000
_WIDE_HEADROOM = 2
"""Sixteen bits can spare one for inputs that go beyond the samples."""


class Quantizer:
    def __init__(self, graph: Graph, precision: Precision, threads: int, *, resets: bool = False) -> None:
        """It can then quantize in that precision, or in any wider one."""
        self.threads = threads
        self.graph, self.precision, self.effective = graph, precision, effective_ranges(graph)
        integer = [node for node, dtype in precision.formats.items() if dtype.is_integer]
        mentioned = [*graph.inputs, *graph.outputs, *(v for node in integer for v in (*node.operands, *node.outputs))]
        self.watched = [
            v for v in dict.fromkeys(mentioned) if v.dtype is DType.FLOAT32 and not (v.is_constant or v.is_state)
        ]
        self.layer_inputs = {node.layer_operands[0] for node in integer if isinstance(node.op, ops.Weighted)}
        self._run = watcher(graph, self.watched, threads, resets=resets)
        self.seen: dict[Value, Distribution] = {}
        self.given: dict[Value, Range] = {}
        """The ranges that do not come from the histograms."""
        self._ranges: dict[tuple[Value, DType], Range] = {}
        self._cells: dict[Node, Quantizer] = {}
        self._reaches: dict[Node, float] = {}

    def tensors(self, sample: Sequence[Array]) -> dict[Value, Array]:
        """Those that are quantized, as the float graph computes them."""
        inputs = [stored(array, value.type) for value, array in zip(self.graph.inputs, sample, strict=True)]
        return dict(zip(self.watched, self._run(inputs), strict=True))

    def calibrate(self, samples: Samples, progress: Callable[[float], None]) -> None:
        self.seen = observe(
            lambda each: [*self.tensors(each).values()], self.watched, samples, self.layer_inputs, progress
        )
        self._calibrate_masks(samples)
        for node in layers_of(self.graph):
            if self.precision.formats.get(node, DType.FLOAT32).is_integer:
                self._calibrate_recurrent(node, samples)
        for value in (x for i, x in enumerate(self.graph.inputs) if x in self.seen and i not in self.precision.tied):
            if limits := samples.pixels or _pixel_range(value, *self.seen[value].extremes):
                self.given[value] = limits  # so that firmware can hand over a pixel, less 128
        for node in self.graph.nodes:
            is_lookup = node.op.moves_data and Role.INDICES in node.op.roles and len(node.data_inputs) == 1
            if is_lookup and node.output in self.seen and (table := node.data_inputs[0].data) is not None:
                # The samples may have missed some rows of the table.
                self.given[node.output] = float(table.min(initial=0)), float(table.max(initial=0))

    def scaled(
        self, precision: Precision, *, per_tensor_dense: bool = False
    ) -> tuple[Skeleton, Graph, dict[Value, Range]]:
        """The skeleton, its graph with scales and rounded constants, and the ranges that gave those."""
        skeleton = assign_formats(
            self.graph, precision, set(self._rescaled(precision)), per_tensor_dense=per_tensor_dense
        )
        ranges = {
            value: self._range(meaning, value.dtype)
            for value, meaning in skeleton.meanings.items()
            if value.dtype.is_integer
        }
        return skeleton, requantize(skeleton.graph, skeleton.constants, ranges, precision.tied), ranges

    def quantized(
        self,
        precision: Precision | None = None,
        *,
        per_tensor_dense: bool,
        forms: Collection[Form] = (),
        rounded: Mapping[Node, Array] | None = None,
    ) -> Graph:
        """`rounded` has the weights of layers whose rounding is chosen already."""
        precision = precision or self.precision
        skeleton, graph, ranges = self.scaled(precision, per_tensor_dense=per_tensor_dense)
        layers = (node for node in skeleton.graph.nodes if isinstance(node.op, ops.Weighted))
        twins = zip((node for node in self.graph.nodes if isinstance(node.op, ops.Weighted)), layers, strict=True)
        chosen = {
            new.layer_operands[1]: rounded[old]
            for old, new in twins
            if rounded and old in rounded and new.output.type.is_quantized
        }
        if chosen:
            graph = requantize(skeleton.graph, skeleton.constants | chosen, ranges, precision.tied)
        corrected = skeleton.constants | chosen | dict(self._biases(skeleton, graph))
        graph = _with_shared_constants(requantize(skeleton.graph, corrected, ranges, precision.tied))

        def cell(node: Node, dtype: DType) -> Graph:
            own = self._cells[node]
            return own.quantized(cell_precision(own.graph, dtype), per_tensor_dense=per_tensor_dense)

        return filled_in(graph, self.graph, forms, cell, self._reaches.__getitem__)

    def _calibrate_masks(self, samples: Samples) -> None:
        scores, masks = masked_tensors(self.graph)
        if scores := {value: chain for value, chain in scores.items() if value in self.seen}:
            rows = [[seen[value] for value in scores] for seen in map(self.tensors, samples.spread(_FEW))]
            for chain, each in zip(scores.values(), zip(*rows, strict=True), strict=True):
                self.given |= dict.fromkeys(chain, score_range(each))
        self.given |= dict.fromkeys(masks, (FLOOR, 0))

    def _calibrate_recurrent(self, node: Node, samples: Samples) -> None:
        """A step is calibrated as a streaming model of its own, on the steps of some sequences."""
        x, steps = node.operands[0], node.operands[0].shape[0]
        if isinstance(node.op, ops.FusedLstm):
            self._reaches[node] = max(greatest_cell(node, self.tensors(each)[x]) for each in samples.spread(_FEW // 4))
            return
        cell = cell_of(node)
        run, rows = watcher(cell, cell.outputs), []
        for seen in map(self.tensors, samples.spread(min(max(_CELL_STEPS // steps, 4), _FEW * 4))):
            firsts = zip(first_states(node), cell.outputs, strict=True)
            states = [first.array_in(seen) if first else np.zeros(like.shape, np.float32) for first, like in firsts]
            for moment in seen[x][:: -1 if cast(ops.Recurrent, node.op).reverse else 1]:
                rows.append([moment, *states])
                states = run(rows[-1])
        own = self._cells[node] = Quantizer(cell, cell_precision(cell, DType.INT8), 1)
        own.calibrate(Samples(rows.__getitem__, range(len(rows)), samples.label).spread(_CELL_STEPS), lambda _: None)
        # With the same ranges inside and outside, nothing is rescaled between them.
        hidden = self.seen[node.outputs[0]]
        self.seen[node.outputs[1]] = hidden.with_mean_of(self.seen[node.outputs[1]])
        for inner, outer in ((cell.inputs[0], self.seen[x]), (cell.inputs[1], hidden), (cell.outputs[0], hidden)):
            own.seen[inner] = outer.with_mean_of(own.seen[inner])

    def _range(self, value: Value, dtype: DType) -> Range:
        if value in self.given:
            return self.given[value]
        if (value, dtype) not in self._ranges:
            self._ranges[value, dtype] = self.seen[value].best_range(dtype.bits, self.effective.get(value, ANY))
        low, high = self._ranges[value, dtype]
        if high - low < LEAST_SPAN:  # dead on these samples; too fine a scale would break its kernels
            return 0, 1
        return (low, high) if dtype.bits == 8 else (low * _WIDE_HEADROOM, high * _WIDE_HEADROOM)

    def _rescaled(self, precision: Precision) -> Iterator[tuple[Node, Value]]:
        """The parts of a join that something else reads too, and that its scale would leave much coarser."""
        sole, producers = sole_readers(self.graph), self.graph.producers()

        def is_shared(value: Value) -> bool:
            maker = producers.get(value)
            if value not in sole or maker is None:
                return True
            return maker.op.output_scale is OutputScale.SHARED and any(
                is_shared(v) for v in maker.operands if v in self.seen
            )

        for node, dtype in precision.formats.items():
            if dtype.is_integer and isinstance(node.op, ops.Concat | ops.Stack):
                spans = {v: np.ptp(self._range(v, dtype)) for v in (*node.operands, node.output) if v in self.seen}
                narrow = (v for v in node.operands if v in spans and 2 * spans[v] < max(spans.values()))
                yield from ((node, value) for value in narrow if is_shared(value))

    def _biases(self, skeleton: Skeleton, rounded: Graph) -> Iterator[tuple[Value, Array]]:
        """Rounded weights shift each channel's mean: since a layer is linear, by its error on the mean input."""
        for node, twin in zip(skeleton.graph.nodes, rounded.nodes, strict=True):
            if isinstance(node.op, ops.Weighted) and node.output.type.is_quantized:
                x, weights, bias = node.layer_operands
                slip = Value.constant(real_elements(twin.layer_operands[1]) - skeleton.constants[weights])
                mean = Value.constant(self.seen[skeleton.meanings[x]].mean)
                operands = node.with_layer_operands(mean, slip).operands
                bare, out = replace(node.op, activation=ops.Activation.NONE), skeleton.meanings[node.output].type
                shifts = np.reshape(bare.reference(out, *operands), (-1, bias.type.size))
                yield bias, skeleton.constants[bias] - shifts.mean(0)


def _pixel_range(value: Value, least: float, greatest: float) -> Range | None:
    """For arrays that look like pictures on one of the usual scales."""
    if value.rank != 4 or not {value.shape[1], value.shape[3]} & {1, 3}:
        return None
    covered = ((low, high) for low, high in _USUAL_PIXELS if low <= least and greatest <= high)
    return next(((low, high) for low, high in covered if greatest - least > 0.75 * (high - low)), None)


def _with_shared_constants(graph: Graph) -> Graph:
    """Each layer was given weights of its own, since their scales may depend on its input's."""
    first: dict[object, Value] = {}
    same: Mapping[Value, Value] = {
        value: first.setdefault((value.type, value.name, value.data.tobytes()), value)
        for value in graph.mentioned()
        if value.data is not None
    }
    return graph.substituted(same)
