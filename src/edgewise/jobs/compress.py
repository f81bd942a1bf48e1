"""It is too large or too slow: give me the most accurate model that is not."""

import time as clock
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import threadpoolctl

from edgewise import devices, formats
from edgewise.accuracy.scoring import wilson_interval
from edgewise.assessment.advice import Request, Size, TargetLike
from edgewise.compression.budget import Budget, Cost
from edgewise.compression.changes import LayerChange, layer_changes
from edgewise.compression.cuts import METHODS, least_form, methods_named
from edgewise.compression.examples import Examples
from edgewise.compression.lessons import Lessons
from edgewise.compression.network import Network
from edgewise.compression.resuming import Checkpoint, Reading
from edgewise.compression.search import Search, SearchState, Trial
from edgewise.conversion.converter import converted
from edgewise.conversion.writer import recording
from edgewise.data.datasets import Data, DataSet, open_data
from edgewise.data.preprocessing import PixelFormat, Pixels, Preprocessing
from edgewise.devices import Assessment
from edgewise.engine.engine import checked_threads
from edgewise.errors import InputError, UnsupportedError, located
from edgewise.files import PathLike, check_output, path_of
from edgewise.formats.firmware import feature_code
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import links_of
from edgewise.graph import Array, DType, Model, Shape, TensorType, Value
from edgewise.jobs.check import check
from edgewise.jobs.fit import fit
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model, load
from edgewise.jobs.targets import resolve
from edgewise.passes.fix_shapes import require_sizes
from edgewise.progress import Progress
from edgewise.results import Result
from edgewise.training import checkpoints
from edgewise.training.augmentation import is_one_picture, kinds_named
from edgewise.training.classes import arrange_classes
from edgewise.training.frozen_split import for_one_sample
from edgewise.training.learner import require_within
from edgewise.units import parse_count, parse_seconds, parse_share, plural

_READING = 0.2
"""The share of the time after which no more samples are read."""
_FEW_TESTED, _FEW_TRAINED = 100, 500


@dataclass(frozen=True)
class Form:
    """A file, and how it does on the test samples."""

    input_shape: Shape
    cost: Cost
    accuracy: float | None = None
    """Without labels, how often it agrees with the original. None without classes."""
    interval: tuple[float, float] | None = None
    """Wilson's 95% confidence interval."""
    error: float | None = None
    """The root mean square of its first output less the targets."""


@dataclass(frozen=True)
class CompressResult(Result):
    file: str
    target: str
    limits: Cost
    min_accuracy: float | None
    before: Form
    after: Form
    """Of the written file; or, if there is none, of the least form that is possible."""
    output: Path | None = None
    """None if no form can meet the budget."""
    assessment: Assessment | None = None
    layers: tuple[LayerChange, ...] = ()
    trials: tuple[Trial, ...] = ()
    has_labels: bool = False
    training_samples: int = 0
    validation_samples: int = 0
    test_samples: int = 0
    augmentation: tuple[str, ...] = ()
    is_quantization_aware: bool = False
    preprocessing: Preprocessing | None = None
    seconds: float = 0
    warnings: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        return self.assessment is not None and self.assessment.fits and self.after.cost.excess(self.limits) <= 0

    @property
    def passes(self) -> bool:
        return self.fits and (self.after.accuracy or 0) >= (self.min_accuracy or 0)


def compress(
    model: ModelLike,
    target: TargetLike,
    data: Data,
    output: PathLike,
    *,
    ram: Size = None,
    flash: Size = None,
    max_latency: float | str | None = None,
    max_macs: int | str | None = None,
    min_accuracy: float | str | None = None,
    standalone: bool = False,
    methods: Sequence[str] = METHODS,
    augment: Sequence[str] | None = None,
    noise: PathLike | None = None,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    time: float | str = 300,
    seed: int = 0,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Progress = lambda *_: None,
) -> CompressResult:
    """Cut a model down to a budget, retrain it, and write it as a fitted int8 TFLite file.

    Args:
        model: A path, or anything else that `load` takes.
        target: A name from `targets`, or the path of a TOML file.
        data: As in `train`. Labels help, but are optional.
        output: A .tflite file.
        ram: The RAM that the application can spare, in place of the target's own: bytes, or as "96KiB".
        flash: The same for flash.
        max_latency: The longest that a run may take, by estimate: milliseconds, or as "0.5s".
        max_macs: The most multiply-accumulates in a run: a count, or as "2.7M".
        min_accuracy: Less than this is a no: as 0.9 or "90%". With no other limit, it looks for the least flash that
            keeps it.
        standalone: Cost the model as `export` would compile it with that.
        methods: The kinds of cut that it may use.
        augment, noise: As in `train`. By default pictures are shifted, and flipped if the original model is as good on
            mirrored ones.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        time: For the whole run: seconds, or as "20min".
        seed: For the order of the samples, and for which are held out.
        checkpoint: The file to resume from. By default it lies beside the output, and is removed at the end.
        resume: Go on from the checkpoint, if there is one.
        threads: By default, one for each usable core.
        progress: Called with a title and the share that is done.

    Returns:
        `passes`, and the cost and accuracy `before` and `after`.
    """
    start, seconds, path = clock.monotonic(), parse_seconds(time), Path(output)
    request, saved_at = Request(target, ram, flash, max_latency), Path(checkpoint or f"{output}.checkpoint.safetensors")
    least = None if min_accuracy is None else parse_share(min_accuracy, "--min-accuracy")
    kinds, allowed = None if augment is None else kinds_named(augment), methods_named(methods)
    require_within("seed", seed, 0)
    original = listening(as_model(model), features, data)
    data = as_data(data, original)
    inputs = original.path, path_of(target), path_of(data)
    formats.check_suffix(Model(()), path)
    check_output(path, *inputs)
    checkpoints.check_path(saved_at, path, inputs, resumes=resume)
    source, label = _as_tflite(original), original.label
    with located(label):
        given = pixel_format(source, pixels, mean, std, bgr, features)
        network, code = Network.of(for_one_sample(source.graph)), feature_code(source)
    if code:  # for the input that it will have
        request = request._replace(features=replace(code, tensor=TensorType(DType.INT8, code.tensor.shape)))
    toolchain = devices.toolchain_for(resolve(request.resolve()))
    with ExitStack() as stack:
        # NumPy's idle threads would spin, and hold up the engine's.
        stack.enter_context(threadpoolctl.threadpool_limits(1))
        examples = Examples(
            lambda values: _opened(data, source, values, given), network.graph.inputs, stack, path.parent
        )
        source, labels = _labeled(source, examples.data, label)
        allowed -= set() if examples.data.preprocessing and is_one_picture(network.graph.inputs) else {"input"}
        limit = None if max_macs is None else parse_count(max_macs, "--max-macs")
        budget = Budget(source, request, toolchain, limit, standalone=standalone)
        before = _form_of(source, request, standalone=standalone)
        result = CompressResult(
            label, toolchain.target.name, budget.limits.beside(request.front_end), least, before, before
        )
        with located(label):
            if smallest := _out_of_reach(network, budget, allowed):
                return replace(result, after=replace(smallest, cost=smallest.cost.beside(request.front_end)))
        run = {"command": "compress", "model": checkpoints.digest(n.operands[1].array for n in network.layers.values())}
        run |= {"data set": checkpoints.digest([np.array(len(examples.data)), *labels, *_first(examples.data)])}
        settings = {"target": result.target, "budget": asdict(budget.limits), "least_accuracy": least, "seed": seed}
        store = Checkpoint(saved_at, run | settings | {"compiler": standalone, "choice_of_methods": sorted(allowed)})
        current, state, reading = store.load() if resume and saved_at.exists() else (network, SearchState(), None)
        try:
            tried = examples.read(reading.tried if reading else None, start + _READING * seconds, seed, progress)
            with located(label):
                lessons = Lessons(network, examples, labels, label, seed, checked_threads(threads))
                if least and not lessons.has_classes:
                    raise InputError("its outputs are not classes, so it has no accuracy; leave out --min-accuracy")
            lessons.prepare(
                source,
                reading.augmentation if reading and kinds is None else kinds,
                Path(noise) if noise else None,
                progress,
            )
            state.seconds, read = state.seconds or clock.monotonic() - start, Reading(tried, [*lessons.augmentation])

            def save(made: Callable[[], Network], is_urgent: bool) -> None:
                if is_urgent or store.is_due:
                    store.save(made(), state, read)

            search = Search(lessons, budget, allowed, seconds, state, save, progress)
            has_budget = any(each is not None for each in (ram, flash, max_latency, max_macs))
            quantized, is_aware = search.run(current, None if has_budget else least)
            progress("Fitting and testing the file", 1)
            fitted = fit(quantized, target, path, ram=ram, flash=flash, max_latency=max_latency, standalone=standalone)
            written = load(path)
            after = Form(written.graph.inputs[0].shape, Cost.of(fitted.after, fitted.models[1].macs))
            before, after = _tested(before, source, lessons), _tested(after, written, lessons)
        except KeyboardInterrupt:
            raise checkpoints.on_stopping(saved_at) from None
    if checkpoint is None:
        saved_at.unlink(missing_ok=True)
    result = replace(
        result,
        before=before,
        after=after,
        output=path,
        assessment=fitted.after,
        layers=tuple(layer_changes(source, network, quantized)),
        trials=tuple(replace(each, cost=each.cost.beside(request.front_end)) for each in state.trials),
        has_labels=lessons.has_labels,
        training_samples=len(examples.training),
        validation_samples=len(examples.validation),
        test_samples=len(examples.test),
        augmentation=tuple(lessons.augmentation),
        is_quantization_aware=is_aware,
        preprocessing=examples.data.preprocessing,
        seconds=search.spent,
    )
    return replace(
        result, warnings=tuple(_warnings(result, examples, tried, seconds, is_cut=state.is_cut or state.steps > 0))
    )


def _as_tflite(model: Model) -> Model:
    model.require_weights()
    require_sizes(model)
    if links_of(model):
        raise UnsupportedError(f"{model.label}: it has state, which compress cannot train through; use `fit --data`")
    if model.format == "tflite":
        return formats.as_written(model)[0]
    return formats.decode(converted(model, "tflite", None, keep_layout=False)[0])


def _opened(data: Data, source: Model, values: Sequence[Value], given: PixelFormat) -> DataSet:
    """At the size of those values, but scaled as for the original, whose input may be quantized."""
    single = for_one_sample(source.graph)
    typed = [replace(old, type=old.type.reshaped(new.shape)) for old, new in zip(single.inputs, values, strict=True)]
    found = open_data(data, typed, single.outputs, given, aliases=source.input_aliases)
    found.resizes = True
    _first(found)  # which settles its preprocessing
    return found


def _first(data: DataSet) -> list[Array]:
    with located(data.label):
        return next(filter(None, map(data.reals, range(len(data)))), [])


def _labeled(source: Model, data: DataSet, label: str) -> tuple[Model, Sequence[Array]]:
    """With the record of the preprocessing; and the targets, numbered as its outputs are."""
    try:
        classes = arrange_classes(source, data, new_head=False, adds=False)
    except InputError as error:
        cause = str(error).partition(";")[0]
        raise InputError(
            f"{label}: {cause}; give it the data's classes first, with `edgewise train --new-head`"
        ) from None
    return recording(formats.as_written(classes.model)[0], data.preprocessing), classes.targets


def _form_of(source: Model, request: Request, *, standalone: bool) -> Form:
    report = check(source, request.resolve().limited(2**40, 2**40), standalone=standalone)
    return Form(source.graph.inputs[0].shape, Cost.of(report.targets[0], report.model.macs))


def _out_of_reach(network: Network, budget: Budget, methods: frozenset[str]) -> Form | None:
    """The least form that is possible, if even that is over the budget."""
    least = least_form(network, methods, budget.multiple)
    cost, found = budget.measured(least)
    if cost.excess(budget.limits) > 0 and "int4" in methods and (int4 := budget.int4_layers(least)):
        cost = min(cost, budget.measured(replace(least, int4=int4))[0], key=lambda each: each.excess(budget.limits))
    if found.obstacles:
        raise UnsupportedError(
            f"it cannot run on {found.name}, because {found.obstacles[0].reason}; see `edgewise check`"
        )
    if budget.limits.latency_ms is not None and cost.latency_ms is None:
        raise InputError(f"{found.name} has no estimate of time; give --max-macs in place of --max-latency")
    return Form(least.input_shape, cost) if cost.excess(budget.limits) > 0 else None


def _tested(form: Form, model: Model, lessons: Lessons) -> Form:
    count, score = len(lessons.examples.test), lessons.score_of(model, lessons.examples.test)
    interval = None if score.accuracy is None else wilson_interval(round(score.accuracy * count), count)
    return replace(form, accuracy=score.accuracy, interval=interval, error=score.error)


def _warnings(result: CompressResult, examples: Examples, tried: int, seconds: float, *, is_cut: bool) -> Iterator[str]:
    yield from examples.data.notes
    if examples.skipped:
        yield f"skipped {plural(examples.skipped, 'file')} that held no {examples.data.source.noun} of a class"
    if tried < len(examples.data):
        yield f"only {tried:,} of the {len(examples.data):,} samples could be read in time; a longer --time uses more"
    if result.seconds > 1.1 * seconds:
        yield f"it took {result.seconds:.0f} s, as compiling and fitting cannot be cut short; give a longer --time"
    if not is_cut:
        yield "it is within the limits in int8, so nothing was cut; to make it smaller, set one, as with --flash"
    elif result.training_samples < _FEW_TRAINED:
        yield f"{result.training_samples} samples are few to retrain on; with thousands it recovers more"
    low, tested = result.after.interval[0] if result.after.interval else 0, plural(result.test_samples, "test sample")
    if result.min_accuracy and low < result.min_accuracy <= (result.after.accuracy or 0):
        yield f"{tested} are too few to be sure of {result.min_accuracy:.1%}: it may be as low as {low:.1%}"
    elif result.test_samples < _FEW_TESTED:
        yield f"the figures rest on only {tested}; give {10 * _FEW_TESTED:,} samples or more in all"
    if result.has_labels and (result.before.accuracy or 1) < (result.after.accuracy or 0) - 0.2:
        yield "the original does far worse on this data; check --pixels and the order of the classes"
    yield from result.assessment.warnings if result.assessment else ()
