"""Compare two models, and find the layers where they differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgewise import ops
from edgewise.accuracy.causes import LayerError, ranked
from edgewise.accuracy.dumps import check_dump, identified
from edgewise.accuracy.layer_errors import measure_layers
from edgewise.accuracy.pairing import input_links, pair
from edgewise.conversion.converter import prepared_graph
from edgewise.data.datasets import Data
from edgewise.data.dumps import read_dump
from edgewise.data.front_ends import Features
from edgewise.data.preprocessing import PixelFormat, Pixels
from edgewise.data.samples import Samples, made_up, open_samples
from edgewise.data.streams import FedBack, Run, open_frames, replayed
from edgewise.engine.engine import checked_threads
from edgewise.errors import InputError, located
from edgewise.files import PathLike
from edgewise.formats import as_written
from edgewise.formats.front_end import front_end_of
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, links_of, with_state
from edgewise.formats.usage import noting, usage_of
from edgewise.graph import Array, Graph, Model, Value
from edgewise.jobs.front_ends import FeaturesLike, has_spectrogram, listening, recording, turned
from edgewise.jobs.load import ModelLike, as_data, as_model
from edgewise.progress import Progress
from edgewise.quantization.calibration import watcher
from edgewise.quantization.dividing import rejoined
from edgewise.quantization.normalization import with_normalization
from edgewise.quantization.quality import judged_outputs, output_errors
from edgewise.quantization.trials import FRAMES_A_SAMPLE
from edgewise.results import Result
from edgewise.verify.metrics import Agreement, in_reals, stored

MAX_SAMPLES = 100
FLOAT_TOLERANCE, QUANTIZED_TOLERANCE = 0.001, 0.1
_MADE_UP = 8
_LAYER_MACS = 1e9
"""Layers are examined in NumPy, on as many samples as this allows, from 3 to 16."""


@dataclass(frozen=True)
class CompareResult(Result):
    agrees: bool
    reference: str
    other: str
    """The second model, or the dump."""
    tolerance: float
    samples: int
    outputs: tuple[Agreement, ...]
    layer_samples: int
    layers: tuple[LayerError, ...]
    """Those of the second model, from the one that adds most. For a dump, its tensors in the order of the run."""
    is_dump: bool
    warnings: tuple[str, ...]
    first_difference: LayerError | None = None
    """In a dump."""

    @property
    def error(self) -> float:
        return max((each.error for each in self.outputs), default=0)


def compare(
    reference: ModelLike,
    other: ModelLike | None = None,
    data: Data | None = None,
    *,
    dump: PathLike | None = None,
    state: State = None,
    tolerance: float | None = None,
    samples: int = MAX_SAMPLES,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    threads: int | None = None,
    progress: Progress = lambda *_: None,
) -> CompareResult:
    """Compare two models layer by layer, and find where and why they differ.

    Args:
        reference: Usually the float model. It is anything that `load` takes.
        other: The same network, in any format.
        data: Typical inputs: a path, arrays or tensors, or an iterable of batches. By default, noise.
        dump: In place of `other`, the tensors that a board has dumped.
        state: As in `quantize`. By default, as either file records. Each model has its own state fed back.
        tolerance: The most that any output's relative error may be. By default 0.1 if either is quantized, and else
            0.001.
        samples: The most samples to run.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        threads: By default, one for each usable core.
        progress: Called with a title and the share that is done.

    Returns:
        `agrees`, and the error that each layer adds.
    """
    if (other is None) == (dump is None):
        raise InputError("compare needs exactly one other side; name either a second model or a --dump")
    first = with_state(_positioned(reference), state)
    other = None if other is None else as_model(other)
    if other and (front := front_end_of(other)):  # the float original often has no record
        first = listening(first, Features(sample_rate=front.sample_rate)) if has_spectrogram(first) else first
        first = first if front_end_of(first) else recording(first, turned(front, other, first))
    first, data = listening(first, features, data), as_data(data, first, samples=samples)
    given = pixel_format(first, pixels, mean, std, bgr, features)
    given.require_data(data)
    if (limit := tolerance) is not None and not 0 <= limit < math.inf:
        raise InputError(f"the tolerance cannot be {limit}; give one such as 5% or 0.05")
    if other is None:
        return _against_dump(first, Path(dump or ""), data, given, limit)
    second = _positioned(other)
    usage, record = usage_of(second), pixel_format(second, pixels, mean, std, bgr).recorded
    moved = None if usage_of(first).source_preprocessing else usage.source_preprocessing
    if not (given.recorded or given.declared):  # the float original often has no record, and its int8 form has one
        given = replace(given, recorded=moved or record)
    theirs, ours = (rejoined(prepared_graph(each), usage_of(each).divided) for each in (first, second))
    ours = with_normalization(ours, moved, record) if moved and record else ours
    links = links_of(first) or links_of(noting(first, replace(usage_of(first), state=usage.state)))
    links = {i: [y.name for y in theirs.outputs].index(first.graph.outputs[j].name) for i, j in links.items()}
    count, resets = checked_threads(threads), usage.resets or usage_of(first).resets
    with located(second.label):
        inputs = _sampled_inputs(theirs, ours)
    most, aliases = samples * (FRAMES_A_SAMPLE if links else 1), first.input_aliases
    taken = made_up(inputs, _MADE_UP) if data is None else open_frames(data, inputs, links, given, most, aliases)
    run_theirs, run_ours = _runner(first, theirs, count, resets), _runner(second, ours, count, resets)
    run_theirs(taken[0])  # so that its errors bear its own name alone
    with_states = replayed(taken, run_theirs, links)
    with located(second.label):
        pairing = replace(
            pair(theirs, run_theirs, ours, run_ours, with_states[min(len(links), len(taken) - 1)]), resets=resets
        )
        if lost := [theirs.outputs[j].name for j in links.values() if j not in pairing.outputs]:
            raise InputError(f"it has no output like the state '{lost[0]}'; compare two forms of one network")
        judged = [j for j in judged_outputs(theirs, links) if j in pairing.outputs]

        def as_reference(sample: Sequence[Array]) -> list[Array]:
            actual, found = run_ours(pairing.feed(sample)), pairing.outputs
            shapes = (None if y.type.is_open else y.shape for y in theirs.outputs)
            return [found[j].fetch(actual, shape) if j in found else np.zeros(0) for j, shape in enumerate(shapes)]

        def pairs() -> Iterator[tuple[list[Array], list[Array]]]:
            before, after = FedBack(run_theirs, links), FedBack(as_reference, links)
            for done, sample in enumerate(taken):
                progress("Comparing the outputs", done / len(taken))
                expected, actual = before(sample), after(sample)
                yield [expected[j] for j in judged], [actual[j] for j in judged]

        _, outputs = output_errors(replace(theirs, outputs=[theirs.outputs[j] for j in judged]), pairs())
        few = with_states.spread(min(max(int(_LAYER_MACS / (sum(map(ops.macs, ours.nodes)) or 1)), 3), 16))
        is_near = all(each.error <= QUANTIZED_TOLERANCE for each in outputs)
        all_stats = measure_layers(pairing, _announced(few, progress), count, outputs_agree=is_near)
    warnings = [*taken.notes]
    if data is None:
        warnings.append("the inputs are random, so ranges calibrated on real data may look wrong; pass --data")
    if len(pairing.outputs) < max(len(theirs.outputs), len(ours.outputs)):
        warnings.append("some outputs have no counterpart of their size, and were left out")
    if limit is None:
        is_rounded = any(value.type.is_quantized for each in (theirs, ours) for value in each.mentioned())
        limit = QUANTIZED_TOLERANCE if is_rounded else FLOAT_TOLERANCE
    agrees, layers = all(each.error <= limit for each in outputs), tuple(ranked(all_stats, theirs, ours))
    return CompareResult(
        agrees, first.label, second.label, limit, len(taken), outputs, len(few), layers, False, tuple(warnings)
    )


def _positioned(model: ModelLike) -> Model:
    """One from the builder has no positions until it is written."""
    return as_written(as_model(model))[0]


def _runner(model: Model, graph: Graph, threads: int, resets: bool) -> Run:
    run = in_reals(watcher(graph, graph.outputs, threads, resets=resets), graph)

    def located_run(inputs: Sequence[Array]) -> list[Array]:
        with located(model.label):
            return run(inputs)

    return located_run


def _sampled_inputs(theirs: Graph, ours: Graph) -> list[Value]:
    """The reference's shapes, with the scale of whichever model has one, so that pictures span its range."""
    inputs = list(theirs.inputs)
    for value, (link, *_) in zip(ours.inputs, input_links(theirs, ours), strict=True):
        if not (own := inputs[link.position]).type.is_quantized and value.type.is_quantized:
            inputs[link.position] = Value(value.type.reshaped(own.shape), own.name)
    return inputs


def _announced(samples: Samples, progress: Progress) -> Iterator[list[Array]]:
    """Tensors are matched on the first, so it is the most varied: a black picture or a state of zero matches all."""
    for done, sample in enumerate(sorted(samples, key=lambda arrays: -sum(len(np.unique(each)) for each in arrays))):
        progress("Examining the layers", done / len(samples))
        yield sample


def _against_dump(
    model: Model, path: Path, data: Data | None, given: PixelFormat, limit: float | None
) -> CompareResult:
    model.require_weights()
    graph, dump = model.graph, read_dump(path)
    sample = None if data is None else open_samples(data, graph.inputs, given, 1, model.input_aliases)[0]
    with located(path):
        dumped, unknown = identified(graph, dump)
        if dumped.keys().isdisjoint(graph.producers()):
            raise InputError("it holds no tensor that the model computes; name each as in 'op 3' or 'tensor 12'")
        inputs = []
        for i, value in enumerate(graph.inputs):
            if value in dumped and dumped[value].size == value.type.size:
                inputs.append(dumped[value].reshape(value.shape))
            elif sample is None:
                raise InputError(f"it lacks the whole of input '{value.name}'; dump it as 'input {i}', or give --data")
            else:
                inputs.append(stored(sample[i], value.type))
    with located(model.label):
        layers = tuple(check_dump(graph, inputs, dumped))
    warnings = (f"left out what names no tensor: {', '.join(unknown[:5])}",) if unknown else ()
    agrees = all((each.total or 0) <= (limit or 0) for each in layers)
    first = next((each for each in layers if each.total), None)
    return CompareResult(agrees, model.label, str(path), limit or 0, 1, (), 1, layers, True, warnings, first)
