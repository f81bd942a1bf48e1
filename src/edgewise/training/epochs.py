"""The loop over a data set: shuffling, validation, early stopping and checkpoints."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgewise.errors import InputError
from edgewise.graph import Array
from edgewise.training import checkpoints
from edgewise.training.learner import Learner
from edgewise.training.optimizers import SCHEDULES
from edgewise.training.step import Times
from edgewise.units import ceil_div

CHECKPOINT_SECONDS = 10.0
WARM_UP = 0.05
"""The share of the steps over which the rate rises from nothing, unless the schedule is constant."""
TIMED_EVERY = 16
"""Steps. Reading the clock between kernels costs a little."""


@dataclass(frozen=True)
class Epoch:
    loss: float
    """The mean of its steps'."""
    validation_loss: float | None


@dataclass
class Progress:
    """With the arrays, all that the rest of a run depends on."""

    steps: int = 0
    first_loss: float | None = None
    epochs: list[Epoch] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    """Of the steps of the epoch under way."""
    best_epoch: int = 0
    """Counting from 1."""


@dataclass(frozen=True)
class Course:
    epochs: int
    rate: float
    schedule: str
    patience: int
    """Epochs without a lower validation loss before it stops; 0 for never."""
    seed: int


@dataclass(frozen=True)
class Examples:
    """Arrays, perhaps on disk, with the samples along their first axis."""

    features: Sequence[Array]
    targets: Sequence[Array]
    training: Array
    validation: Array


class Loop:
    def __init__(self, learner: Learner, examples: Examples, course: Course, checkpoint: Path, run: Mapping[str, Any]):
        self.learner, self.examples, self.course, self.checkpoint, self._run = (
            learner,
            examples,
            course,
            checkpoint,
            run,
        )
        self.progress, self.times, self.timed_steps = Progress(), Times(), 0
        self.per_epoch = ceil_div(len(examples.training), learner.method.batch_size)
        self._best = {
            f"best/{name}": array.copy() for name, array in learner.parameters.items() if len(examples.validation)
        }
        self._saved_at = -math.inf

    def resume(self) -> None:
        stored = checkpoints.load(self.checkpoint, self.learner.state | self._best, self._run)
        try:
            self.progress = msgspec.convert(stored, Progress)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.checkpoint}: this checkpoint is damaged ({error}); delete it") from None
        self.learner.steps = self.progress.steps

    def run(self, report: Callable[[str, float], None]) -> None:
        """Leaves the learner with the parameters of the best epoch."""
        progress, course, size = self.progress, self.course, self.learner.method.batch_size
        with _interrupts_deferred() as interrupted:
            while len(progress.epochs) < course.epochs and not self._has_stalled():
                order = np.random.default_rng([course.seed, len(progress.epochs)]).permutation(self.examples.training)
                for first in range(len(progress.losses) * size, len(order), size):
                    start = time.perf_counter()
                    self._step(order[first : first + size])
                    ms, loss = (time.perf_counter() - start) * 1e3, np.mean(progress.losses)
                    title = f"Epoch {len(progress.epochs) + 1}: loss {loss:.4f}, {ms:.1f} ms a step"
                    report(title, progress.steps / (course.epochs * self.per_epoch))
                    if interrupted.is_set():
                        self._save()
                        raise KeyboardInterrupt
                    if self._saved_at > 0 or first + size >= len(order):
                        self._save(if_due=True)
                self._end_epoch()
        for name, array in self.learner.parameters.items() if self._best else ():
            array[...] = self._best[f"best/{name}"]

    def _step(self, batch: Array) -> None:
        progress, course = self.progress, self.course
        done = (progress.steps + 0.5) / (course.epochs * self.per_epoch)
        rate = (
            course.rate
            * SCHEDULES[course.schedule](done)
            * (1 if course.schedule == "constant" else min(done / WARM_UP, 1))
        )
        is_timed = progress.steps % TIMED_EVERY == TIMED_EVERY - 1 or not self.timed_steps
        loss = self.learner.learn(*self._batch(batch), rate, self.times if is_timed else None)
        self.timed_steps += is_timed
        progress.first_loss = loss if progress.first_loss is None else progress.first_loss
        progress.steps += 1
        progress.losses.append(loss)

    def _batch(self, rows: Array) -> tuple[list[Array], list[Array]]:
        targets = self.learner.targets([array[rows] for array in self.examples.targets], len(rows))
        return [array[rows] for array in self.examples.features], targets

    def _end_epoch(self) -> None:
        progress, held, size = self.progress, self.examples.validation, self.learner.method.batch_size
        batches = [held[first : first + size] for first in range(0, len(held), size)]
        losses = [self.learner.loss(*self._batch(batch)) for batch in batches]
        loss = float(np.average(losses, weights=[*map(len, batches)])) if batches else None
        if loss is not None and not math.isfinite(loss):
            cause = "lower the learning rate, and check the data for NaN"
            raise InputError(f"{self.learner.label}: the validation loss is {loss} at step {progress.steps}; {cause}")
        earlier = [epoch.validation_loss or 0 for epoch in progress.epochs]
        progress.epochs.append(Epoch(float(np.mean(progress.losses)), loss))
        progress.losses = []
        if loss is None or loss < min(earlier, default=math.inf):
            progress.best_epoch = len(progress.epochs)
            for name, array in self.learner.parameters.items() if self._best else ():
                self._best[f"best/{name}"][...] = array

    def _has_stalled(self) -> bool:
        return 0 < self.course.patience <= len(self.progress.epochs) - self.progress.best_epoch

    def _save(self, *, if_due: bool = False) -> None:
        if if_due and time.monotonic() < self._saved_at + CHECKPOINT_SECONDS:
            return
        if all(np.isfinite(array).all() for array in self.learner.state.values()):  # or the last good one stays
            checkpoints.save(self.checkpoint, self.learner.state | self._best, self._run, asdict(self.progress))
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
