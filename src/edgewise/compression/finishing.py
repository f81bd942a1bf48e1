"""From a trained float network to the int8 model that scores best on the validation samples."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from edgewise import formats
from edgewise.compression.budget import Budget
from edgewise.compression.lessons import Lessons
from edgewise.compression.network import Network
from edgewise.compression.student import Student
from edgewise.data.samples import Samples
from edgewise.graph import Model
from edgewise.ops.qparams import range_of
from edgewise.quantization.equalizing import equalized
from edgewise.quantization.quantizer import Quantizer
from edgewise.training.learner import CALIBRATION_SAMPLES
from edgewise.training.predicting import Score

_CALIBRATED = 256
_HARMLESS = 1.005
"""Times the float network's error."""
_AWARE_RATE, _INT4_RATE = 0.1, 0.5
"""Shares of the usual rate."""


def finished(
    network: Network, lessons: Lessons, budget: Budget, seconds: Callable[[], float], report: Callable[[float], None]
) -> tuple[Model, Score, bool]:
    """With its score, and whether it was trained with its rounding, for as many `seconds` as are then left."""
    rows, best = lessons.examples.validation, None
    harmless = _HARMLESS * lessons.score_of(Model((network.graph,)), rows).error
    for form, model in _quantized(network, lessons, budget):
        score = lessons.score_of(model, rows)
        if best is None or score.error < best[2].error:
            best = form, model, score
        if score.error <= harmless:
            break
    assert best
    form, model, score = best
    if (score.error <= harmless and not network.int4) or seconds() <= 0:
        return model, score, False
    student = Student(form, lessons, model)
    student.train(seconds(), _INT4_RATE if network.int4 else _AWARE_RATE, each_step=report)
    features = student.learner.features(
        lessons.examples.inputs(form.graph.inputs, lessons.examples.training[:CALIBRATION_SAMPLES])
    )
    aware = formats.as_written(student.learner.trained([*zip(*features, strict=True)]))[0]
    return (aware, new, True) if (new := lessons.score_of(aware, rows)).error < score.error else (model, score, False)


def _quantized(network: Network, lessons: Lessons, budget: Budget) -> Iterator[tuple[Network, Model]]:
    """As it is, and then with its channels' ranges equalized."""
    examples, graph = lessons.examples, budget.canonical(network)
    rows = examples.training[:_CALIBRATED]
    samples = Samples(lambda i: next(examples.each(graph.inputs, rows[i : i + 1])), range(len(rows)), lessons.label)
    samples.pixels = examples.data.preprocessing.range if examples.data.preprocessing else None
    for _ in range(2):
        quantizer = Quantizer(graph, budget.precision(graph, network.int4), lessons.threads)
        quantizer.calibrate(samples, lambda _: None)
        for old, new in zip(budget.source.graph.inputs, graph.inputs, strict=True):
            if old.type.is_quantized and not samples.pixels:  # so that firmware can go on filling it in the same way
                quantizer.given[new] = range_of(old.type)
        yield (
            replace(network, graph=graph),
            budget.as_file(quantizer.quantized(per_tensor_dense=budget.per_tensor_dense)),
        )
        graph, count = equalized(graph, map(quantizer.tensors, samples[: _CALIBRATED // 4]))
        if not count:
            return
