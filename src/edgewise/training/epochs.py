"""The loop over a data set: shuffling, validation, early stopping and checkpoints."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgewise.errors import InputError
from edgewise.graph import Array
from edgewise.progress import Progress
from edgewise.training import checkpoints
from edgewise.training.augmentation import Augmentation
from edgewise.training.learner import DivergenceError, Learner
from edgewise.training.optimizers import SCHEDULES
from edgewise.training.predicting import as_real
from edgewise.training.sound_augmentation import SoundAugmentation
from edgewise.training.step import Batch, Times
from edgewise.units import ceil_div
from edgewise.verify.metrics import stored

WARM_UP = 0.05
"""The share of the steps over which the learning rate warms up from 0, unless the schedule is constant."""
TIMED_EVERY = 16
"""Steps. Reading the clock between kernels costs a little."""


@dataclass(frozen=True)
class Epoch:
    loss: float
    """The mean of its steps'."""
    validation_loss: float | None


@dataclass
class TrainingState:
    """With the arrays, all that the rest of a run depends on."""

    steps: int = 0
    first_loss: float | None = None
    epochs: list[Epoch] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    """Of the steps of the epoch under way."""
    best_epoch: int = 0
    """Counting from 1."""


@dataclass(frozen=True)
class TrainingPlan:
    epochs: int
    rate: float
    schedule: str
    patience: int
    """Epochs without a lower validation loss before it stops; 0 for never."""
    seed: int
    checkpoint_seconds: float
    augmentation: Augmentation | SoundAugmentation | None = None


@dataclass(frozen=True)
class Examples:
    """Arrays, perhaps on disk, with the samples along their first axis."""

    features: Sequence[Array]
    targets: Sequence[Array]
    training: Array
    validation: Array
    originals: Array | None = None
    """The picture or the recording of each real row, if it is to be augmented."""

    def batch(self, rows: Array) -> Batch:
        return Batch(self.features, self.targets, rows)


class Loop:
    def __init__(
        self, learner: Learner, examples: Examples, plan: TrainingPlan, checkpoint: Path, run: Mapping[str, Any]
    ):
        """`run` names what must be the same for the checkpoint to apply."""
        self.learner, self.examples, self.plan = learner, examples, plan
        self._checkpoint, self._run, self._saved_at = checkpoint, run, time.monotonic()
        self.progress, self.times, self.timed_steps = TrainingState(), Times(), 0
        self._all_steps = plan.epochs * ceil_div(len(examples.training), learner.method.batch_size)

    def resume(self) -> None:
        saved = checkpoints.load(self._checkpoint, self.learner.state, self._run)
        try:
            self.progress = msgspec.convert(saved, TrainingState)
        except msgspec.ValidationError as error:
            raise InputError(f"{self._checkpoint}: this checkpoint is damaged ({error}); delete it") from None
        self.learner.steps = self.progress.steps

    def run(self, report: Progress) -> None:
        """Leaves the learner with the parameters of the best epoch."""
        progress = self.progress
        with _interrupts_deferred() as interrupted:
            while len(progress.epochs) < self.plan.epochs and not self._has_stalled():
                for rows in self._batches()[len(progress.losses) :]:
                    start = time.perf_counter()
                    self._step(rows)
                    ms, loss = (time.perf_counter() - start) * 1e3, sum(progress.losses) / len(progress.losses)
                    title = f"Epoch {len(progress.epochs) + 1}: loss {loss:#.4g}, {ms:.1f} ms a step"
                    report(title, progress.steps / self._all_steps)
                    if interrupted.is_set() or time.monotonic() >= self._saved_at + self.plan.checkpoint_seconds:
                        self._save(rows)
                    if interrupted.is_set():
                        raise KeyboardInterrupt
                self._end_epoch()
            self._save(self.examples.training[:1])
            if interrupted.is_set():
                raise KeyboardInterrupt
        if len(self.examples.validation):
            self.learner.copy("best", "parameter")

    def _batches(self) -> list[Array]:
        """Of the epoch under way. Live batch norm fills up a short last batch, whose statistics would be poor."""
        method, rng = self.learner.method, np.random.default_rng([self.plan.seed, len(self.progress.epochs)])
        order, size = rng.permutation(self.examples.training), method.batch_size
        if method.batch_norm == "live" and len(order) > size:
            order = np.resize(order, ceil_div(len(order), size) * size)
        return np.split(order, range(size, len(order), size))

    def _step(self, rows: Array) -> None:
        progress, plan = self.progress, self.plan
        done = min((progress.steps + 0.5) / self._all_steps, 1)
        warm_up = 1 if plan.schedule == "constant" else min(done / WARM_UP, 1)
        rate = plan.rate * SCHEDULES[plan.schedule](done) * warm_up
        times = self.times if progress.steps % TIMED_EVERY == TIMED_EVERY - 1 or not self.timed_steps else None
        batch = self._augmented(self.examples.batch(rows))
        loss = self.learner.learn(batch.features, batch.targets, rate, times, batch.rows, plan.seed)
        self.timed_steps += times is not None
        progress.first_loss = loss if progress.first_loss is None else progress.first_loss
        progress.steps += 1
        progress.losses.append(loss)

    def _augmented(self, batch: Batch) -> Batch:
        """The frozen part runs again. Synthetic rows stay as they are."""
        augment, originals = self.plan.augmentation, self.examples.originals
        if augment is None or originals is None or not (is_real := batch.rows < len(originals)).any():
            return batch
        rng, own = np.random.default_rng([self.plan.seed, self.progress.steps, 2]), batch.taken()
        given = originals[batch.rows[is_real]]
        changed = augment(as_real(augment.input, given) if isinstance(augment, Augmentation) else given, rng)
        tensor = augment.input.type.reshaped(changed.shape)
        for array, new in zip(own.features, self.learner.features([stored(changed, tensor)]), strict=True):
            array[is_real] = new
        return own

    def _end_epoch(self) -> None:
        progress, held = self.progress, self.examples.validation
        loss = self.learner.loss(self.examples.batch(held)) if len(held) else None
        if loss is not None and not math.isfinite(loss):
            where = f"{self.learner.label}: the validation loss is {loss} at step {progress.steps}"
            raise DivergenceError(f"{where}; lower the learning rate")
        earlier = [epoch.validation_loss or 0 for epoch in progress.epochs]
        progress.epochs.append(Epoch(float(np.mean(progress.losses)), loss))
        progress.losses = []
        if loss is None:
            progress.best_epoch = len(progress.epochs)
        elif loss < min(earlier, default=math.inf):
            progress.best_epoch = len(progress.epochs)
            self.learner.copy("parameter", "best")

    def _has_stalled(self) -> bool:
        return 0 < self.plan.patience <= len(self.progress.epochs) - self.progress.best_epoch

    def _save(self, rows: Array) -> None:
        """Only a state that still gives those rows a finite loss replaces the last good checkpoint."""
        is_finite = all(np.isfinite(array).all() for array in self.learner.state.values())
        if is_finite and math.isfinite(self.learner.loss(self.examples.batch(rows))):
            checkpoints.save(self._checkpoint, self.learner.state, self._run, asdict(self.progress))
        self._saved_at = time.monotonic()


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[threading.Event]:
    """Ctrl-C only sets the event, so that it can never fall between two halves of a step."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
