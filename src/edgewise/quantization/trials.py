"""Quantizing one model in several ways, each judged against the float model on samples kept out of calibration."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgewise import formats
from edgewise.conversion.writer import Written, needs_resets, recording, usable_forms, written
from edgewise.data.pictures import channel_axis, picture_type
from edgewise.data.preprocessing import Preprocessing
from edgewise.data.samples import MADE_UP, Samples
from edgewise.data.streams import FedBack, Run, replayed
from edgewise.engine import Engine
from edgewise.formats.colors import colors_of
from edgewise.formats.state import links_of
from edgewise.formats.usage import Usage, usage_of
from edgewise.graph import Array, DType, Graph, Model, Node
from edgewise.passes.expand_weights import expand_weights
from edgewise.passes.recurrence import lower_recurrent
from edgewise.progress import Progress
from edgewise.quantization.calibration import watcher
from edgewise.quantization.canonicalize import canonical
from edgewise.quantization.normalization import renormalized
from edgewise.quantization.options import QuantizeOptions
from edgewise.quantization.precision import Precision, choose_precision, named
from edgewise.quantization.quality import Quality, Step, judged_outputs, output_errors
from edgewise.quantization.quantizer import Quantizer
from edgewise.quantization.weights_only import with_narrow_weights
from edgewise.verify.metrics import Agreement, in_reals

MAX_HELD_OUT = 64
FRAMES_A_SAMPLE = 10
"""A streaming model runs through so many frames for each that is calibrated on, so that a slow drift shows."""


def held_out_count(available: int, most_calibrated: int, most: int = MAX_HELD_OUT) -> int:
    """A fifth, or of a small set up to a third; and any that calibration has no use for."""
    share = max(available // 5, min(available // 3, 8), min(available - 1, 1))
    return min(max(share, available - most_calibrated), most)


@dataclass(frozen=True, eq=False)
class FloatForm:
    """A float graph that computes what the source does."""

    graph: Graph
    usage: Usage
    preprocessing: Preprocessing | None


@dataclass(frozen=True)
class Plan:
    form: FloatForm
    activations: DType
    widened: Mapping[Node, DType] = field(default_factory=dict)
    rounded: Mapping[Node, Array] = field(default_factory=dict)
    """The weights whose rounding was chosen."""
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Built:
    plan: Plan
    graph: Graph
    """Quantized, in the source's layout."""
    written: Written
    model: Model
    """Read back from the bytes."""


@dataclass(frozen=True)
class Judged(Built):
    quality: Quality
    agreement: tuple[Agreement, ...]


class Trials:
    def __init__(self, source: Model, graph: Graph, format: str, options: QuantizeOptions, threads: int) -> None:
        """`graph` is the source's simplified one."""
        self.source, self.format, self.options, self.threads = source, format, options, threads
        self.original, self.links = expand_weights(graph), links_of(source)
        self.forms, is_onnx = usable_forms(source, format, options.forms), format == "onnx"
        has_gelu = is_onnx or options.is_for_litert or options.activations.is_float
        self.graph, self.approximations = canonical(graph, has_gelu=has_gelu, has_erf=is_onnx, forms=self.forms)
        self.resets = needs_resets(source, self.graph)
        self.progress: Progress = lambda *_: None
        self._quantizers: dict[FloatForm, Quantizer] = {}

    def take(self, every: Samples) -> None:
        """Divide the samples. Of a stream, the last frames are held out."""
        self.every, most = every, self.options.samples
        if self.options.activations.is_float and every.label == MADE_UP:
            self.calibration, self.held_out = every[:0], every
        elif self.links:
            count = held_out_count(len(every), len(every), len(every))
            self.calibration = replayed(every, self._reference(), self.links)[: len(every) - count].spread(most)
            self.held_out = every[len(every) - count :]
        else:
            self.calibration, self.held_out = every.divided(held_out_count(len(every), most))
        self.plain = Plan(FloatForm(self.graph, usage_of(self.source), every.preprocessing), self.options.activations)
        """As it was asked for."""

    @property
    def judged(self) -> Samples:
        return self.held_out or self.calibration

    def in_terms_of(self, form: FloatForm, samples: Samples) -> Samples:
        """As that form takes them."""
        if (old := self.every.preprocessing) == (new := form.preprocessing) or not (old and new):
            return samples
        axis = channel_axis(picture_type(form.graph.inputs[0].type), colors_of(self.source))
        moved = samples.mapped(lambda arrays: [renormalized(arrays[0], old, new, axis)])
        moved.pixels = samples.pixels and new.range
        return moved

    def links_in(self, graph: Graph) -> dict[int, int]:
        """Dividing an output moves those after it."""
        names = [value.name for value in graph.outputs]
        return {i: names.index(self.original.outputs[j].name) for i, j in self.links.items()}

    def precision(self, plan: Plan) -> Precision:
        graph, asked = plan.form.graph, self.options
        chosen = asked.io, asked.keep_int16, asked.keep_float
        return choose_precision(
            graph, plan.activations, *chosen, widened=plan.widened, tied=self.links_in(graph), weights=asked.weights
        )

    def quantizer(self, form: FloatForm) -> Quantizer:
        if form not in self._quantizers:
            narrowest = choose_precision(
                form.graph, DType.INT8, None, (), self.options.keep_float, tied=self.links_in(form.graph)
            )
            quantizer = self._quantizers[form] = Quantizer(form.graph, narrowest, self.threads, resets=self.resets)
            quantizer.calibrate(
                self.in_terms_of(form, self.calibration), functools.partial(self.progress, "Calibrating")
            )
        return self._quantizers[form]

    def built(self, plan: Plan) -> Built:
        form, asked = plan.form, self.options
        if plan.activations.is_float:
            kept = {*plan.widened, *(node for word in asked.keep_float for node in named(form.graph, word))}
            graph = with_narrow_weights(
                form.graph, asked.weights, kept, plan.rounded, per_tensor_dense=asked.per_tensor_dense
            )
            graph = lower_recurrent(graph, self.forms)
        else:
            graph = self.quantizer(form).quantized(
                self.precision(plan), per_tensor_dense=asked.per_tensor_dense, forms=self.forms, rounded=plan.rounded
            )
        source = recording(self.source, form.preprocessing)
        new = written(source, graph, self.format, keep_layout=asked.keep_layout, usage=form.usage)
        return Built(plan, graph, new, formats.decode(new.content))

    def judge(self, built: Built, model: Model | None = None) -> Judged:
        """`model` is a later form of the built file, with the same inputs and outputs."""
        graph, chosen = self.original, judged_outputs(self.original, self.links)
        before, after = (
            FedBack(self._reference(), self.links),
            FedBack(self._runner(built, model or built.model), self.links),
        )
        samples = self.every if self.links else self.judged

        def pairs() -> Iterator[tuple[list[Array], list[Array]]]:
            moved = self.in_terms_of(built.plan.form, samples)
            for time, sample in enumerate(samples):
                expected, actual = before(sample), after(sample if moved is samples else moved[time])
                if time >= len(samples) - len(self.judged):
                    yield [expected[j] for j in chosen], [actual[j] for j in chosen]

        outputs, agreement = output_errors(replace(graph, outputs=[graph.outputs[j] for j in chosen]), pairs())
        error, limit = max((each.error for each in outputs), default=0), self.options.max_error
        is_blank = len(self.judged.constant) + len(self.links) == len(graph.inputs) and all(
            (array == array.flat[0]).all() for array in self.every[0] if array.size
        )
        quality = Quality(error <= limit and not is_blank, error, limit, len(self.held_out), outputs, is_blank)
        return Judged(built.plan, built.graph, built.written, built.model, quality, agreement)

    @functools.cached_property
    def float_run(self) -> Run:
        """Of the source, on real numbers."""
        return self._new_run()

    def _reference(self) -> Run:
        """A graph with state of its own is compiled again, so that it starts without that of earlier runs."""
        has_state = any(node.has_effects for node in self.original.nodes) and not self.resets
        return self._new_run() if has_state else self.float_run

    def _new_run(self) -> Run:
        graph = self.original
        return in_reals(watcher(graph, graph.outputs, self.threads, resets=self.resets), graph)

    def _runner(self, built: Built, model: Model) -> Run:
        """With the source's layout and outputs."""
        new, engine = built.written, Engine(model, self.threads)
        run = in_reals(engine.run, model.graph if model.format == "tflite" else new.graph)
        divided = [each for each in built.plan.form.usage.divided if each not in usage_of(self.source).divided]

        def as_source(inputs: Sequence[Array]) -> list[Array]:
            if self.resets:
                engine.reset()
            moved = run([array.transpose(order) for array, order in zip(inputs, new.inputs, strict=True)])
            outputs = [
                y.transpose(np.argsort(by)) if y.ndim == len(by) else y
                for y, by in zip(moved, new.outputs, strict=True)
            ]
            for at, whole in sorted(
                ([y.name for y in self.original.outputs].index(each.name), each) for each in divided
            ):
                outputs[at : at + len(whole.pieces)] = [
                    np.concatenate(outputs[at : at + len(whole.pieces)], whole.axis)
                ]
            return outputs

        return as_source
