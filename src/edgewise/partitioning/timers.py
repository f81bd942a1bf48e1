"""Timing real segments in turn, so that one device is enough: here, or through the user's own command."""

import functools
import re
import subprocess
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgewise.benchmark import workloads
from edgewise.benchmark.attribution import apportioned, operator_times
from edgewise.benchmark.roofline import host_roofline
from edgewise.benchmark.timing import Timed, median_ms, time_rounds
from edgewise.errors import InputError
from edgewise.graph import Model
from edgewise.partitioning.files import SegmentFile
from edgewise.system import split_command
from edgewise.units import parse_ms

_RUNS = 12
_COMMAND_SECONDS = 600


class Subject(NamedTuple):
    file: SegmentFile
    target: str


Timer = Callable[[Sequence[Subject]], list[float]]
"""Gives each one's milliseconds. It is handed all that have been tried so far."""


class HostTimer:
    """A shared machine's speed drifts, so all segments are timed again each time, taking turns."""

    def __init__(self, threads: int) -> None:
        self._timed = functools.cache(lambda file: _on_engine(file.model, threads)._replace(profile=None))

    def __call__(self, subjects: Sequence[Subject]) -> list[float]:
        return [*map(median_ms, time_rounds([self._timed(subject.file) for subject in subjects], runs=_RUNS))]


def operator_ms(model: Model, threads: int) -> list[float]:
    """On this machine, for each operator of a file."""
    (bursts,) = time_rounds([_on_engine(model, threads)], runs=_RUNS)
    return apportioned(model.graph, operator_times(model.graph, bursts, host_roofline(threads)))


def _on_engine(model: Model, threads: int) -> Timed:
    return workloads.inference(model, workloads.made_up_inputs(model), threads).contender


class CommandTimer:
    """No shell is involved: the words are split first, and then `{}` and `{target}` are filled in."""

    def __init__(self, command: str | Sequence[str]) -> None:
        try:
            self._words = split_command(command) if isinstance(command, str) else list(command)
        except ValueError as error:
            raise InputError(f"cannot read the command {command!r} ({error}); check its quotes") from None
        if not self._words:
            raise InputError("the command that measures is empty; give one that prints a segment's milliseconds")
        if not any("{}" in word for word in self._words):
            self._words.append("{}")
        self._known: dict[Subject, float] = {}

    def __call__(self, subjects: Sequence[Subject]) -> list[float]:
        for subject in subjects:
            if subject not in self._known:
                self._known[subject] = self._time(subject)
        return [self._known[subject] for subject in subjects]

    def _time(self, subject: Subject) -> float:
        fillings = {"{}": str(subject.file.path), "{target}": subject.target}
        words = [re.sub(r"\{(target)?\}", lambda slot: fillings[slot[0]], word) for word in self._words]
        program, file = f"`{self._words[0]}`", subject.file.path.name
        try:
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_COMMAND_SECONDS
            )
        except OSError as error:
            raise InputError(f"cannot run {program} ({error.strerror}); check the command") from None
        except subprocess.TimeoutExpired:
            raise InputError(f"{program} took over {_COMMAND_SECONDS} s on {file}; check the device") from None
        if done.returncode:
            said = f" ({last})" if (last := _last_line(done.stderr) or _last_line(done.stdout)) else ""
            raise InputError(f"{program} exited with {done.returncode} on {file}{said}; fix that, and split again")
        try:
            ms = parse_ms(last := _last_line(done.stdout))
        except InputError:
            ms = 0
        if not ms:
            raise InputError(f"{program} ended with '{last}' for {file}; make its last line the time, such as 3.2 ms")
        return ms


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:200]
