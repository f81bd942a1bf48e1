"""Quantizing a whole model: from its file and samples to the bytes of a new file, and a report."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace

from edgewise.conversion.converter import Conversion, Port, described, on_interface, stated
from edgewise.conversion.writer import written
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import PixelFormat, Preprocessing
from edgewise.data.samples import Samples, made_up
from edgewise.data.streams import open_frames
from edgewise.engine.engine import checked_threads
from edgewise.errors import InputError, located
from edgewise.formats.state import links_of
from edgewise.graph import DType, Graph, Model
from edgewise.progress import Progress
from edgewise.quantization.input_scale import misfit
from edgewise.quantization.options import QuantizeOptions
from edgewise.quantization.precision import Precision, choose_precision
from edgewise.quantization.quality import Quality, Step
from edgewise.quantization.quantizer import Quantizer
from edgewise.quantization.recurrent import layers_of
from edgewise.quantization.search import Cost, plain_cost, search
from edgewise.quantization.trials import FRAMES_A_SAMPLE, MAX_HELD_OUT, Judged, Plan, Trials
from edgewise.quantization.weights_only import narrowable
from edgewise.units import plural
from edgewise.verify import Axes, verify
from edgewise.verify.metrics import stored

FEW_SAMPLES = 20
_MADE_UP = 8


@dataclass(frozen=True)
class WideLayer:
    """An operator, by its position in the source, that does not have the model's number format."""

    index: int
    kind: str
    dtype: DType
    is_chosen: bool
    """It is wider on request."""
    is_remedy: bool = False
    """It was widened to meet the error limit. If neither, it has no integer kernel."""


@dataclass(frozen=True)
class QuantizeResult(Conversion):
    """`agreement` is the error that quantizing caused, on samples that were kept out of calibration."""

    activations: DType
    calibration_samples: int
    pixels: tuple[float, float] | None
    """The real range that pictures were scaled to."""
    wide_layers: tuple[WideLayer, ...]
    quality: Quality
    """The verdict, with the layer at fault and a remedy if it is no."""
    preprocessing: Preprocessing | None
    """What the file records."""
    weights: DType = DType.INT8
    steps: tuple[Step, ...] = ()
    """The remedies that were applied, in order."""
    approximations: tuple[str, ...] = ()
    """Of operators that the runtime lacks. Their error is part of the measured one."""
    compare_command: str = field(default="", repr=False)

    @property
    def passes(self) -> bool:
        return self.quality.passes


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class Prepared:
    """A model, and what was done to make it so."""

    model: Model = field(repr=False)
    conversion: Conversion | None = None
    quantization: QuantizeResult | None = None
    warnings: tuple[str, ...] = ()
    interface: Interface | None = None
    """The new inputs and outputs of a model that was quantized already."""
    trials: tuple[Trials, Judged] | None = field(default=None, repr=False)
    """With which to judge a later form of the quantized model."""


def quantize_model(
    source: Model,
    graph: Graph,
    data: Data | None,
    given: PixelFormat,
    format: str,
    options: QuantizeOptions,
    progress: Progress,
    cost: Cost = plain_cost,
) -> tuple[QuantizeResult, Trials, Judged]:
    """Without data only the weights can be quantized, and the error is measured on random inputs."""
    with located(source.label):
        trials = Trials(source, graph, format, options, checked_threads(options.threads))
        trials.progress = progress
        _require_quantizable(trials)
    progress("Reading the samples", 0)
    every = _samples(source, graph, data, given, options)
    with located(source.label):
        trials.take(every)
        start = trials.built(trials.plain)
        progress("Measuring the error", 0)
        best = search(trials, trials.judge(start), cost)
        plan, new, samples = best.plan, best.written, trials.calibration or every
        # Quantizing loses accuracy on request, which was measured. Writing the result must lose no more.
        typical, axes = trials.in_terms_of(plan.form, samples), Axes(new.inputs, new.outputs)
        verify(Model(best.graph.with_callees()), best.model, options.tolerance, axes=axes, samples=typical)
        warnings = [*_on_outputs(best.quality), *every.notes, *on_interface(source, format)]
        if data is not None and not plan.activations.is_float:
            scale = () if given.declared and samples.pixels == (0, 255) else _on_scale(trials.graph, samples)
            warnings[:0] = *scale, *_on_samples(trials.graph, every, trials.quantizer(start.plan.form))
    if not any(value.type.is_quantized for each in best.graph.with_callees() for value in each.mentioned()):
        warnings.append("no layer is quantized, since only float kept the error within the limit")
    if format == "tflite" and any(each.graph for each in source.signatures):
        warnings.append("only the main graph was quantized; the other signatures are still float")
    base = described(source, new, best.model, None, best.agreement, len(trials.judged), warnings)
    result = QuantizeResult(
        **{each.name: getattr(base, each.name) for each in fields(base)},
        activations=plan.activations,
        calibration_samples=0 if plan.activations.is_float and not plan.rounded else len(trials.calibration),
        pixels=typical.pixels,
        wide_layers=tuple(dict.fromkeys(_wide_layers(plan, trials.precision(plan)))),
        quality=best.quality,
        preprocessing=plan.form.preprocessing or given.recorded,
        weights=options.weights,
        steps=plan.steps,
        approximations=tuple(trials.approximations),
    )
    return result, trials, best


def _require_quantizable(trials: Trials) -> None:
    """Before the work."""
    graph, asked = trials.graph, trials.options
    if asked.samples < 1:
        raise InputError(f"{asked.samples} samples are too few; take at least 1")
    if trials.format != "tflite" or not layers_of(graph):  # those are written out only once they are quantized
        written(trials.source, graph, trials.format, keep_layout=True)
    if not choose_precision(graph, asked.activations, asked.io, asked.keep_int16, asked.keep_float).formats:
        raise InputError("it has no float operators to quantize; name a float model")
    if asked.activations.is_float and not any(map(narrowable, graph.nodes)):
        raise InputError("none of its layers has enough float weights to be worth quantizing; keep it as it is")


def _samples(source: Model, graph: Graph, data: Data | None, given: PixelFormat, options: QuantizeOptions) -> Samples:
    typed = [
        replace(new, type=replace(new.type, free_axes=old.type.free_axes))
        for new, old in zip(graph.inputs, source.graph.inputs, strict=True)
    ]
    if data is None:
        samples = made_up(typed, _MADE_UP, most_index=1)
        samples.notes = [
            "the error was measured on random inputs; for real ones, add --activations float32 --data DATA"
        ]
        samples.preprocessing = stated(source, given)[0]
        return samples
    links = links_of(source)
    most = options.samples * FRAMES_A_SAMPLE if links else options.samples + MAX_HELD_OUT
    return open_frames(data, typed, links, given, most, source.input_aliases)


def _wide_layers(plan: Plan, precision: Precision) -> Iterator[WideLayer]:
    for i, node in enumerate(plan.form.graph.nodes):
        if (dtype := precision.formats.get(node, plan.activations)) is not plan.activations:
            index, is_chosen = node.origin.index if node.origin else i, node in precision.chosen
            yield WideLayer(index, node.kind, dtype, is_chosen, node in plan.widened and not is_chosen)


def _on_samples(graph: Graph, samples: Samples, quantizer: Quantizer) -> Iterator[str]:
    if len(samples) < FEW_SAMPLES:
        yield f"too few samples ({len(samples)}) to show the ranges, so other inputs may be clipped; give 100 or more"
    for value in (graph.inputs[i] for i in samples.constant if len(samples) > 1):
        yield (
            f"input '{value.name}' is constant: its samples are all the same, so other values may be clipped, and "
            "the error does not show it; give varied, real ones, or name a state with --state"
        )
    for value in graph.inputs:
        if value in quantizer.seen and (count := quantizer.seen[value].outliers) and not samples.pixels:
            yield f"'{value.name}' has outliers in {plural(count, 'sample')}, left out of calibration; check them"


def _on_outputs(quality: Quality) -> Iterator[str]:
    if not quality.samples:
        yield "with one sample, none could be kept out of calibration, so the real error may be larger"
    for each in quality.outputs:
        if each.is_zero:
            yield f"output '{each.output}' is zero for every sample, so its range is a guess; give samples that move it"


def _on_scale(graph: Graph, samples: Samples) -> Iterator[str]:
    inputs = [[stored(a, v.type) for v, a in zip(graph.inputs, each, strict=True)] for each in samples.spread(8)]
    if verdict := misfit(graph, inputs):
        low, high = min(each[0].min() for each in inputs), max(each[0].max() for each in inputs)
        wanted, likely = ("larger", "0,255") if verdict == "small" else ("smaller", "0,1 or --pixels=-1,1")
        remedy = f"try --pixels={likely}" if samples.pixels else "scale them as they were scaled in training"
        yield f"the samples span {low:.3g} to {high:.3g}, but the model seems to expect a much {wanted} scale; {remedy}"
