"""Adapt a model to my data, and give me back a file that I can deploy."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from edgewise import formats
from edgewise.data.datasets import Data, open_data
from edgewise.data.preprocessing import Preprocessing
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, path_of
from edgewise.formats.preprocessing import pixel_format, with_record
from edgewise.graph import Model
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model, load
from edgewise.passes.fix_shapes import require_sizes
from edgewise.progress import Progress
from edgewise.results import Result
from edgewise.system import quoted
from edgewise.training import checkpoints, defaults
from edgewise.training.augmentation import augmentation_for, kinds_named
from edgewise.training.classes import Classes, arrange_classes, weights_of
from edgewise.training.epochs import Epoch, Loop, TrainingPlan, TrainingState
from edgewise.training.feature_cache import gather
from edgewise.training.frozen_split import for_one_sample
from edgewise.training.learner import (
    CALIBRATION_SAMPLES,
    DivergenceError,
    Learner,
    Method,
    require_choice,
    require_within,
)
from edgewise.training.optimizers import OPTIMIZERS, SCHEDULES
from edgewise.training.predicting import Predictor, Score, score
from edgewise.training.teacher import Teacher
from edgewise.verify import save_verified, verify


@dataclass(frozen=True)
class Preparation:
    """What is known before the first step."""

    samples: int
    validation_samples: int
    skipped_files: int
    classes: tuple[str, ...]
    """In the order of the output, where the data or the file names them."""
    layers: int
    parameters: int
    """That are trained."""
    memory_bytes: int
    samples_a_pass: int
    recomputes: bool
    loss: str
    resumed_steps: int | None
    """None unless it was asked to resume, and 0 if there was then no checkpoint."""
    warnings: tuple[str, ...] = field(repr=False)
    preprocessing: Preprocessing | None = None
    """That the pictures had, and that the saved file records."""
    front_end: str | None = None
    """The same, for recordings."""


@dataclass(frozen=True)
class TrainResult(Result):
    output: Path
    preparation: Preparation
    accuracy: float | None
    """Of the saved file: on the validation samples, or if there are none on the others. None without classes."""
    error: float
    """The root mean square of the saved file's outputs less the targets, on the same samples."""
    before: Score | None
    """The same two figures for the model as it came, unless its head was changed."""
    is_against_teacher: bool
    epochs: tuple[Epoch, ...]
    best_epoch: int
    """The one that was saved, counting from 1."""
    forward_ms: float
    backward_ms: float
    update_ms: float
    warnings: tuple[str, ...]


def train(
    model: ModelLike,
    data: Data,
    output: PathLike,
    *,
    layers: str | None = None,
    new_head: bool = False,
    add_classes: bool = False,
    teacher: ModelLike | None = None,
    expected: PathLike | None = None,
    validation_data: Data | None = None,
    augment: Sequence[str] = (),
    noise: PathLike | None = None,
    dropout: float = 0.0,
    quantization_aware: bool = False,
    class_weights: str | Sequence[float] | None = None,
    pixels: tuple[float, float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    loss: str | None = None,
    reduction: Literal["mean", "sum"] = "mean",
    label_smoothing: float = 0.0,
    optimizer: str = "adam",
    learning_rate: float | None = None,
    schedule: str = "cosine",
    momentum: float | None = None,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    batch_size: int = 32,
    batch_norm: Literal["frozen", "live"] = "frozen",
    epochs: int | None = None,
    validation: float = 0.1,
    patience: int | None = None,
    seed: int = 0,
    ram: int | str | None = None,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 10.0,
    resume: bool = False,
    prepared: Callable[[Preparation], None] = lambda _: None,
    progress: Progress = lambda *_: None,
) -> TrainResult:
    """Fine-tune a model, and write it in the format and precision that it came in.

    Args:
        model: A path, or anything else that `load` takes.
        data: Class folders; an .npz; arrays or tensors, as `(x, y)` or {"x": x, "y": y}; or an iterable of such
            batches, such as a DataLoader, which is read once.
        output: The file to write.
        layers: "all", or "last:N" of those that have weights.
        new_head: Replace the classifier by one with the data's classes.
        add_classes: Add the data's classes to those of the classifier.
        teacher: For distillation: a model whose outputs are the targets.
        expected: A file of raw float32 targets, when `data` is a file of raw inputs.
        validation_data: A separate validation set, in the same form as `data`.
        augment: The kinds of augmentation, as for `--augment`.
        noise: A folder of recordings to mix in.
        dropout: The share of the last layer's inputs to drop.
        quantization_aware: Round as the quantized file does, and keep its ranges.
        class_weights: "balanced", or a weight for each class.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        loss: cross_entropy, binary_cross_entropy or mse. By default it is chosen for the model.
        reduction: Of the loss over a batch.
        label_smoothing: The share of each label that is spread over all classes.
        optimizer: adam, adamw, muon, sgd, rmsprop, adagrad or adadelta.
        momentum, weight_decay: For the optimizer.
        clip_norm, clip_value: Limits on the gradient's global norm, and on its elements.
        batch_size: The samples in a step.
        batch_norm: "live" takes the statistics from each batch.
        learning_rate: By default it is scaled to each filter's magnitude.
        schedule: cosine, linear, exponential, step or constant.
        epochs: By default, by the size of the data.
        validation: The share to hold out, if the data has no validation split.
        patience: Stop after so many epochs without a gain; 0 for never.
        ram: The most that training's arrays may take: bytes, or as "200MB".
        seed: For the order of the samples, and for which are held out.
        checkpoint: The file to resume from. By default it lies beside the output, and is removed at the end.
        resume: Go on from the checkpoint, if there is one.
        checkpoint_every: In seconds.
        threads: By default, one for each usable core.
        prepared: Called with what is known before the first step.
        progress: Called with a title and the share that is done.

    Returns:
        The saved file's `accuracy` and `error`, and the `epochs`.
    """
    require_choice(SCHEDULES, schedule, "schedule")
    at_least_zero = {"learning rate": learning_rate, "patience": patience, "seed": seed}
    for noun, number in (at_least_zero | {"time between checkpoints": checkpoint_every}).items():
        require_within(noun, number, 0)
    require_within("number of epochs", epochs, 1)
    require_within("validation share", validation, 0, 0.9)
    if new_head + add_classes + (teacher is not None) > 1 or (add_classes and layers not in (None, "last:1")):
        raise InputError("choose only one of --new-head, --add-classes (which trains only last:1) and --teacher")
    original = listening(as_model(model), features, data, may_replace=new_head)
    original.require_weights()
    require_sizes(original)
    teacher_model = None if teacher is None else Predictor(as_model(teacher), threads)
    path, saved_at = Path(output), Path(checkpoint or f"{output}.checkpoint.safetensors")
    raw_targets = Path(expected) if expected else None
    label, kinds = path_of(data) or "the data", kinds_named(augment)
    data, held_out = as_data(data, original), as_data(validation_data, original)
    if raw_targets and not path_of(data):
        raise InputError("`expected` is for raw files; put the targets in the data, as in (x, y)")
    if held_out is not None and (raw_targets or not validation):
        raise InputError("--validation-data does not go with raw files or --validation 0; leave one of them out")
    inputs = (
        original.path,
        path_of(data),
        raw_targets,
        path_of(held_out),
        teacher_model.model.path if teacher_model else None,
    )
    formats.check_suffix(original, path)
    check_output(path, *inputs)
    checkpoints.check_path(saved_at, path, inputs, resumes=resume)

    single = for_one_sample(original.graph)
    given, aliases = pixel_format(original, pixels, mean, std, bgr, features), original.input_aliases
    samples = open_data(
        data, single.inputs, single.outputs, given, aliases=aliases, expected=raw_targets, validation=held_out
    )
    if not samples.targets and teacher_model is None:
        raise InputError(f"{label}: the data has no labels; give class folders or an array y, or name a --teacher")
    with located(original.label):
        classes = (
            Classes(original)
            if teacher_model
            else arrange_classes(original, samples, new_head=new_head, adds=add_classes)
        )
    labels = [each[each >= 0] for each in classes.targets] if samples.classes else classes.targets  # -1: no class
    method = Method(
        loss=loss or defaults.usual_loss(classes.model, labels),
        optimizer=optimizer,
        batch_size=batch_size,
        layers=layers or ("last:1" if add_classes else "all"),
        reduction=reduction,
        label_smoothing=label_smoothing,
        momentum=momentum,
        weight_decay=weight_decay,
        clip_norm=clip_norm,
        clip_value=clip_value,
        batch_norm=batch_norm,
        imitates=teacher_model is not None,
        dropout=dropout,
        quantization_aware=quantization_aware,
        class_weights=weights_of(class_weights, classes),
    )
    is_relative = optimizer in defaults.ADAPTIVE and learning_rate is None
    rate_scale = defaults.rate_scale(classes.head, classes.kept, is_relative=is_relative)
    learner = Learner(classes.model, method, threads, ram, rate_scale, original.label, keeps_best=validation > 0)
    with located(original.label):
        has_positions = any(each.rows > 1 for each in learner.losses)
        augmentation = augmentation_for(
            kinds, samples, single.inputs, has_positions=has_positions, noise=Path(noise) if noise else None
        )
    with located(label):
        rows, examples = gather(
            learner,
            samples,
            classes,
            Teacher(teacher_model, samples, data, held_out) if teacher_model else None,
            validation=validation,
            seed=seed,
            folder=path.parent,
            report=progress,
            keeps_originals=augmentation is not None,
        )
    split = learner.split
    epochs = epochs or defaults.usual_epochs(len(examples.training), batch_size, is_head_only=len(split.layers) == 1)
    if is_relative and classes.head and len(split.layers) == 1:
        learning_rate = defaults.head_rate(split.features[0], examples.features[0])
    elif is_relative:
        learning_rate = defaults.DISTILLATION_RATE if teacher_model else defaults.RATE
    elif learning_rate is None:
        learning_rate = OPTIMIZERS[optimizer].usual_rate
    patience = defaults.usual_patience(epochs) if patience is None else patience
    plan = TrainingPlan(epochs, learning_rate, schedule, patience, seed, checkpoint_every, augmentation)
    run = asdict(method) | {
        "model": checkpoints.digest(each.initial for each in split.parameters),
        "seed": seed,
        "augmentation": [*(augmentation.kinds if augmentation else ())],
    }
    run["data set or validation share"] = checkpoints.digest([*examples.features, *examples.targets, examples.training])
    loop = Loop(learner, examples, plan, saved_at, run)
    if resume and saved_at.exists():
        loop.resume()
    preparation = Preparation(
        samples=int(np.count_nonzero(examples.training < len(rows))),
        validation_samples=len(examples.validation),
        skipped_files=len(samples) - len(rows),
        classes=tuple(classes.names),
        layers=len(split.layers),
        parameters=sum(each.initial.size for each in split.parameters if not each.is_statistic),
        memory_bytes=learner.step.nbytes,
        samples_a_pass=learner.step.samples,
        recomputes=learner.step.segments > 1,
        loss=method.loss,
        resumed_steps=loop.progress.steps if resume else None,
        warnings=(*learner.warnings(), *samples.notes),
        preprocessing=samples.preprocessing,
        front_end=given.front_end.summary if given.front_end else None,
    )
    prepared(preparation)

    evaluated = examples.validation if len(examples.validation) else examples.training[examples.training < len(rows)]

    def evaluate(model: Model) -> Score:
        pairs = ((samples.inputs(rows[row]), examples.targets[0][row : row + 1]) for row in evaluated)
        return score(learner, Predictor(model, threads), ((inputs, target) for inputs, target in pairs if inputs))

    with _naming_checkpoint(saved_at):
        loop.run(progress)
        progress("Writing the model", 1)
        calibration = np.random.default_rng(seed).permutation(examples.training)[:CALIBRATION_SAMPLES]
        trained = learner.trained([[array[row] for array in examples.features] for row in calibration])
        if trained.native is None:  # from the builder, whose composites must be written before a record is added
            trained, built = formats.as_written(trained)[0], trained
            verify(built, trained)
        save_verified(with_record(trained, samples.preprocessing), path)
        progress("Measuring the saved file", 1)
        after, before = evaluate(load(path)), None if classes.head else evaluate(original)
    if checkpoint is None:
        saved_at.unlink(missing_ok=True)
    to_ms = 1e3 / max(loop.timed_steps, 1)
    return TrainResult(
        output=path,
        preparation=preparation,
        accuracy=after.accuracy,
        error=after.error,
        before=before,
        is_against_teacher=teacher_model is not None,
        epochs=tuple(loop.progress.epochs),
        best_epoch=loop.progress.best_epoch,
        forward_ms=loop.times.forward * to_ms,
        backward_ms=loop.times.backward * to_ms,
        update_ms=loop.times.update * to_ms,
        warnings=(*preparation.warnings, *_warnings(loop.progress, before, after)),
    )


@contextlib.contextmanager
def _naming_checkpoint(path: Path) -> Iterator[None]:
    """Adds the checkpoint to resume from to the message of a run that stops."""
    try:
        yield
    except KeyboardInterrupt:
        raise checkpoints.on_stopping(path) from None
    except DivergenceError as error:
        where = f", and --resume from the last good checkpoint, {quoted(path)}, or delete it"
        raise DivergenceError(str(error) + where * path.exists()) from None


def _warnings(progress: TrainingState, before: Score | None, after: Score) -> Iterator[str]:
    first, losses = progress.first_loss or 0, [epoch.loss for epoch in progress.epochs]
    if progress.steps > 1 and first and min(losses) > 0.99 * (max(first, losses[0]) if len(losses) > 1 else first):
        figures = f"from {first:.4g} to {losses[-1]:.4g}"
        yield f"the loss did not fall ({figures}); check the labels and the input scaling, or change --learning-rate"
    if before and after.error > before.error and (after.accuracy or 0) <= (before.accuracy or 0):
        yield "the model did better on these samples before training; use more samples, or a lower --learning-rate"
