"""How accurate is a model on labeled data?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgewise import ops
from edgewise.accuracy.detectors import DetectorTrial
from edgewise.accuracy.scoring import Evaluation, Scorer
from edgewise.accuracy.spotting import Event, Spotter, Spotting, keywords_among, read_events, spotted
from edgewise.accuracy.tasks import TASKS, Task, class_numbers, reading_of
from edgewise.conversion.converter import with_scaled_ends
from edgewise.data.arrays import squeezed
from edgewise.data.boxes import has_boxes, read_boxes
from edgewise.data.datasets import Data, DataSet, open_data
from edgewise.data.preprocessing import Pixels
from edgewise.data.recordings import medium_of
from edgewise.data.sources import Listing
from edgewise.data.streams import fed
from edgewise.errors import InputError, located
from edgewise.files import PathLike, path_of, read_file
from edgewise.formats.labels import labels_in_file, labels_of
from edgewise.formats.objects import is_several
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, with_state
from edgewise.formats.usage import usage_of
from edgewise.graph import DType, Graph, Model, Value
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model
from edgewise.passes.fix_shapes import require_sizes
from edgewise.passes.inline import inline
from edgewise.progress import Progress
from edgewise.quantization.dividing import rejoined
from edgewise.quantization.quality import judged_outputs
from edgewise.results import Result
from edgewise.training.outputs import last_operation
from edgewise.training.predicting import Predictor
from edgewise.units import parse_share, plural
from edgewise.verify.metrics import holds_indices

_MAX_LABEL_BYTES = 2**24


@dataclass(frozen=True)
class EvaluateResult(Result):
    accuracy: float | None
    """Of the first model, like `samples`. None for regression."""
    samples: int
    data: str
    split: str | None
    """The folder or array that was used, where the data has several splits."""
    min_accuracy: float | None
    models: tuple[Evaluation, ...]
    warnings: tuple[str, ...]
    spotting: tuple[Spotting, ...] = ()
    """For long recordings, in the place of `models`."""

    @property
    def passes(self) -> bool:
        """No model is under `min_accuracy`."""
        return all((each.accuracy or 0) >= (self.min_accuracy or 0) for each in self.models)


def evaluate(
    models: ModelLike | Sequence[ModelLike],
    data: Data,
    *,
    min_accuracy: float | str | None = None,
    labels: PathLike | None = None,
    task: Task | None = None,
    head: str | None = None,
    events: PathLike | None = None,
    keywords: Sequence[str] = (),
    state: State = None,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    threads: int | None = None,
    progress: Progress = lambda *_: None,
) -> EvaluateResult:
    """Measure the accuracy of one or more models on labeled data.

    Args:
        models: Anything that `load` takes, or a list of such.
        data: Class folders; an .npz; arrays, as `(x, y)` or {"x": x, "y": y}; or an iterable of such batches. A
            detector takes a folder with YOLO's labels or COCO's JSON, and its accuracy is the mAP.
        min_accuracy: Less than this is a no: as 0.9 or "90%".
        labels: A file that names the model's classes, one a line.
        task: classification, segmentation, regression or detection. By default it is found from the shapes.
        head: The output to judge, in a model that has several.
        events: A label track of when the keywords were said. By default, each recording's .txt file.
        keywords: The classes to listen for, in sound that is in no class folder.
        state: Maps each input that is the last run's output to that output. The data is then in order of time.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        threads: By default, one for each usable core.
        progress: Called with a title and the share that is done.

    Returns:
        `passes`, the first model's `accuracy`, and an evaluation for each of the `models`.
    """
    least = None if min_accuracy is None else parse_share(min_accuracy, "--min-accuracy")
    if task not in (None, *TASKS):
        raise InputError(f"there is no task '{task}'; choose from {', '.join(TASKS)}")
    loaded = [*map(as_model, models if is_several(models) else [models])]
    if not loaded:
        raise InputError("there is no model to evaluate; name at least one")
    names = None if labels is None else labels_in_file(read_file(Path(labels), _MAX_LABEL_BYTES))
    path, data = path_of(data), as_data(data, with_state(loaded[0], state))
    for model in loaded:
        require_sizes(model)
    if path and task is None and (sounds := _unlabeled_sounds(path)):
        if least is not None:
            raise InputError(
                f"{path}: long recordings have false accepts and misses, and no accuracy; drop --min-accuracy"
            )
        tracks = _tracks(sounds, None if events is None else Path(events))
        listeners = [listening(with_state(each, state), features, path) for each in loaded]
        heard = tuple(_spotting(each, tracks, features, names, keywords, head, threads, progress) for each in listeners)
        return EvaluateResult(None, len(sounds), str(path), None, None, (), (), heard)
    if events or keywords:
        raise InputError("--events and --keyword are for sound that is in no class folder; leave them out")
    if path and task in (None, "detection") and not medium_of(path) and (task or has_boxes(path)):
        boxes = read_boxes(path)
        detectors = [
            DetectorTrial(
                with_scaled_ends(m), boxes, str(path), pixel_format(m, pixels, mean, std, bgr), names, threads
            )
            for m in loaded
        ]
        scores, notes = tuple(each.run(progress) for each in detectors), (n for each in detectors for n in each.notes)
        return EvaluateResult(
            scores[0].accuracy, scores[0].samples, str(path), boxes.split, least, scores, (*dict.fromkeys(notes),)
        )
    trials = []
    for model in (
        listening(with_state(each, state), features, data) for each in loaded
    ):  # all are checked before any is run
        predictor = Predictor(_as_its_source(model), threads)
        with located(model.label):
            output = _judged_output(predictor, head)
        given = pixel_format(model, pixels, mean, std, bgr, features)
        inputs, aliases = fed(predictor.graph.inputs, predictor.links, model.input_aliases)
        samples = open_data(data, inputs, [output], given, use="evaluate", aliases=aliases)
        with located(samples.label):
            trials.append(trial := _Trial(predictor, output, samples, task, names))
            if least is not None and trial.scorer.reading.task == "regression":
                raise InputError("its targets are values, which have an error and no accuracy; drop --min-accuracy")
    found = tuple(each.run(progress) for each in trials)
    warnings = [f"{t.predictor.model.label}: " * (len(trials) > 1) + note for t in trials for note in t.samples.notes]
    if known := next((each.samples.format.recorded for each in trials if each.samples.format.recorded), None):
        warnings += [
            f"{each.model} records no preprocessing, so it got {used.flags}, where another records {known.flags}"
            for each, trial in zip(found, trials, strict=True)
            if (used := each.preprocessing) and not (trial.samples.format.recorded or trial.samples.format.is_given)
            if not used.matches(known)
        ]
    first = trials[0].samples
    return EvaluateResult(
        found[0].accuracy, found[0].samples, first.label, first.source.split, least, found, (*warnings,)
    )


def _unlabeled_sounds(path: Path) -> list[Path]:
    if medium_of(path) != "sound":
        return []
    with located(path):
        listing = Listing.of(path, "evaluate", lambda file: medium_of(file) == "sound")
    return [] if listing.classes else [file for file in listing.paths if medium_of(file) == "sound"]


def _tracks(sounds: Sequence[Path], events: Path | None) -> dict[Path, list[Event]]:
    if events and len(sounds) > 1:
        raise InputError(f"{events}: these are one recording's events; put each one's beside it, as a .txt file")
    beside = {sound: events or sound.with_suffix(".txt") for sound in sounds}
    return {sound: read_events(track) if events or track.exists() else [] for sound, track in beside.items()}


def _spotting(
    model: Model,
    tracks: Mapping[Path, Sequence[Event]],
    features: FeaturesLike,
    names: list[str] | None,
    keywords: Sequence[str],
    head: str | None,
    threads: int | None,
    progress: Progress,
) -> Spotting:
    predictor, given = Predictor(_as_its_source(model), threads), pixel_format(model, features=features)
    assert given.front_end
    with located(model.label):
        output = _judged_output(predictor, head)
        if names and len(names) != output.type.size:
            raise InputError(
                f"--labels names {len(names)} classes, but it has {output.type.size}; give a line for each"
            )
        classes = names or labels_of(model, output.type.size) or [*map(str, range(output.type.size))]
        asked = [keywords] if isinstance(keywords, str) else keywords
        wanted = keywords_among(classes, asked, [each for track in tracks.values() for each in track])
        single = replace(predictor.model, graphs=(predictor.graph, *predictor.model.graphs[1:]))
        spotter = Spotter(single, given.front_end, output, given.stride, threads)
    return spotted(spotter, tracks, wanted, progress)


def _as_its_source(model: Model) -> Model:
    """With scales on its inputs and outputs, and a divided output whole."""
    scaled = with_scaled_ends(model)
    return replace(scaled, graphs=(rejoined(scaled.graph, usage_of(model).divided), *scaled.graphs[1:]))


def _results(predictor: Predictor) -> list[Value]:
    outputs = (predictor.graph.outputs[j] for j in judged_outputs(predictor.graph, predictor.links))
    return [value for value in outputs if value.dtype is not DType.STRING and not value.type.is_open]


def _judged_output(predictor: Predictor, name: str | None) -> Value:
    """By default the first that holds scores or values, since a classifier may give its class beside them."""
    usable = _results(predictor)
    named = [value for value in usable if name in (None, value.name)]
    if not named:
        raise InputError(f"it has no output '{name or 'of numbers'}'; name one of {[v.name for v in usable]}")
    return min(named, key=holds_indices)


class _Trial:
    def __init__(
        self, predictor: Predictor, output: Value, samples: DataSet, task: Task | None, labels: list[str] | None
    ) -> None:
        self.predictor, self.samples, self.position = predictor, samples, predictor.graph.outputs.index(output)
        samples.resizes, model, notes = True, predictor.model, list[str | None]()
        if not (samples.targets and len(samples)):
            raise InputError("it has no labeled samples; give a folder for each class, or arrays x and y")
        self.targets = samples.targets[0]
        probe = np.zeros(1, np.int64) if samples.classes else self.targets
        reading = reading_of(output, probe, task, channels_last=model.format == "tflite")
        count, threshold = None if reading.axis is None else squeezed(output.shape)[reading.axis], None
        if reading.task != "regression" and count is None and not holds_indices(output):
            count, threshold = 2, 0.5 if _is_probability(predictor.graph, self.position) else 0
            notes += [f"output '{output.name}' has no sigmoid, so it is read as a logit, and over 0 means class 1"] * (
                not threshold
            )
        if labels is not None and count not in (None, len(labels)):
            raise InputError(
                f"--labels names {len(labels)} classes, but {model.label} has {count}; give a line for each"
            )
        names = labels or labels_of(model, count or len(samples.classes))
        if samples.classes:
            if reading.task != "classification":
                raise InputError(f"it has a class for each sample, which does not suit {reading.task}; give an .npz")
            numbers, doubt = class_numbers(samples.classes, names, count or len(names or samples.classes))
            self.targets, named = (
                np.array([*numbers, -1])[self.targets],
                dict(zip(numbers, samples.classes, strict=True)),
            )
            names = [named.get(i, names[i] if names else "") for i in range(len(names or ()) or max(numbers) + 1)]
            notes.append(doubt)
        if sum(not holds_indices(value) for value in _results(predictor)) > 1:
            notes.append(f"only output '{output.name}' was judged; --head names another")
        samples.notes |= dict.fromkeys(filter(None, notes))
        self.scorer = Scorer(reading, count, names or (), threshold)

    def run(self, progress: Progress) -> Evaluation:
        samples, label = self.samples, self.predictor.model.label
        with located(samples.label):
            for index in range(len(samples)):
                progress("Evaluating", index / len(samples))
                if (inputs := samples.inputs(index)) is not None:
                    with located(name := samples.source.name(index)):
                        output = self.predictor.next_frame(inputs)[self.position].squeeze()
                        self.scorer.add(name, output, np.asarray(self.targets[index]).squeeze())
            if skipped := len(samples) - self.scorer.samples:
                samples.notes[f"skipped {plural(skipped, 'file')} that held no {samples.source.noun} of a class"] = None
            return self.scorer.result(label, samples.preprocessing)


def _is_probability(graph: Graph, position: int) -> bool:
    core = inline(graph)
    last = last_operation(core.outputs[position], core.producers())
    return last is not None and isinstance(last.op, ops.Logistic)
