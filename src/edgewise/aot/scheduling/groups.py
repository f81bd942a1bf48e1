"""Steps that advance together row by row, through ring buffers, so that nothing is computed twice.

It is a synchronous dataflow schedule: a step computes its row y at tick `delay + period * y`.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgewise.aot.scheduling.steps import Buffer, Form, Port, Step
from edgewise.graph import Array

NEVER = 2**40


class Timing(NamedTuple):
    period: int
    delay: int


class Lifetime(NamedTuple):
    """The first and the last step that need a buffer."""

    first: int
    last: int


class Occupancy(NamedTuple):
    """The bytes from `low` to `high` of each buffer are in use at each moment. Otherwise they are NEVER and -NEVER."""

    owners: list[Buffer | Step]
    """A step stands for its scratch memory."""
    low: Array
    high: Array

    @property
    def peak(self) -> int:
        """What it would need if the free bytes were always where they are wanted."""
        return int(np.maximum(self.high - np.maximum(self.low, 0), 0).sum(0).max(initial=0))


@dataclass(frozen=True, eq=False)
class Group:
    steps: Sequence[Step]
    start: int
    """Its first step's position."""
    timings: Sequence[Timing]
    """None at all for one step that runs whole."""
    lifetimes: dict[Buffer, Lifetime]

    @property
    def stop(self) -> int:
        return self.start + len(self.steps)

    @property
    def ticks(self) -> int:
        return max(delay + period * (step.rows - 1) + 1 for step, (period, delay) in self._timed())

    def form(self, step: Step) -> Form:
        form = step.by_row if self.timings else step.whole
        assert form
        return form

    def _timed(self) -> Iterator[tuple[Step, Timing]]:
        return zip(self.steps, self.timings, strict=False)

    def is_born(self, buffer: Buffer) -> bool:
        return self.lifetimes[buffer].first >= self.start

    def dies(self, buffer: Buffer) -> bool:
        return self.lifetimes[buffer].last < self.stop

    @functools.cached_property
    def kept(self) -> dict[Buffer, int]:
        """The rows of each ring buffer."""
        made = {
            port.buffer: (port.rows.inputs, timing)
            for step, timing in self._timed()
            for port in step.writes
            if port.rows
        }
        kept = {buffer: 1 for buffer in made if self.is_born(buffer) and self.dies(buffer)}
        for step, timing in self._timed():
            for buffer, rows, _ in step.reads:
                if buffer in kept and rows:
                    height, (period, delay) = made[buffer]
                    kept[buffer] = min(max(kept[buffer], (timing.delay - delay) // period + rows.before + 1), height)
        return kept

    @functools.cached_property
    def sizes(self) -> dict[Buffer | Step, int]:
        """Of the rings and the scratch memory."""
        rings: dict[Buffer | Step, int] = {
            p.buffer: p.row_bytes * self.kept[p.buffer] for s in self.steps for p in s.writes if p.buffer in self.kept
        }
        return {**rings, **{step: size for step in self.steps if (size := self.form(step).scratch)}}

    @functools.cached_property
    def occupancy(self) -> Occupancy:
        """Of the buffers that it uses."""
        ports: dict[Buffer, list[tuple[int, Port, bool]]] = {}
        for i, step in enumerate(self.steps):
            for at, port in enumerate(step.ports):
                if not port.buffer.constant:
                    ports.setdefault(port.buffer, []).append((i, port, at >= len(step.reads)))
        if not self.timings:
            ranges = {buffer: self._as_whole(buffer, uses) for buffer, uses in ports.items()}
            running = np.ones((1, 2), bool)
        else:
            ticks = [(delay + period * np.arange(step.rows)) for step, (period, delay) in self._timed()]
            which = np.repeat(np.arange(len(ticks)), list(map(len, ticks)))[
                np.argsort(np.concatenate(ticks), stable=True)
            ]
            running = which == np.arange(len(ticks))[:, None]
            begun = running.cumsum(1)
            ranges = {buffer: self._by_rows(buffer, uses, running, begun) for buffer, uses in ports.items()}
        scratch = {s: _while(running[i], 0, self.sizes[s]) for i, s in enumerate(self.steps) if s in self.sizes}
        bounds = np.array([*ranges.values(), *scratch.values()], np.int64).reshape(-1, 2, running.shape[1])
        return Occupancy([*ranges, *scratch], bounds[:, 0], bounds[:, 1])

    def _as_whole(self, buffer: Buffer, uses: list[tuple[int, Port, bool]]) -> Array:
        """Input and output advance evenly, so only the start and the end matter."""
        size, is_even = buffer.size, all(port.rows for _, port, _ in uses)
        if is_even and self.is_born(buffer):
            return np.array([[0, 0], [0, size]])
        if is_even and self.dies(buffer) and (behind := math.ceil(size * self.form(self.steps[0]).lag)) < size:
            return np.array([[-behind, size - behind], [size, size]])
        return np.array([[0, 0], [size, size]])

    def _by_rows(self, buffer: Buffer, uses: list[tuple[int, Port, bool]], running: Array, begun: Array) -> Array:
        if len(heights := {port.rows.inputs if port.rows else 0 for _, port, _ in uses}) > 1 or not (
            height := heights.pop()
        ):
            first, last = uses[0][0], uses[-1][0]
            is_due = (begun[first] > 0) | (not self.is_born(buffer))
            is_needed = (begun[last] - running[last] < self.steps[last].rows) | (not self.dies(buffer) or len(uses) > 1)
            return _while(is_due & is_needed, 0, buffer.size)
        written, oldest = np.full(running.shape[1], height), np.full(running.shape[1], height * self.dies(buffer))
        for i, port, is_write in uses:
            assert port.rows
            done = begun[i] - running[i]
            if is_write:
                written = begun[i] if self.is_born(buffer) else written
                oldest = np.minimum(oldest, np.where(running[i], done, height))
            else:
                needed = np.maximum(done * port.rows.stride - port.rows.before, 0)
                oldest = np.minimum(oldest, np.where(done < self.steps[i].rows, needed, height))
        kept, row = self.kept.get(buffer, height), buffer.size // height
        return _while(oldest < written, oldest * row * (kept == height), np.minimum(written, kept) * row)


def _while(is_live: Array, low: Array | int, high: Array | int) -> Array:
    return np.array([np.where(is_live, low, NEVER), np.where(is_live, high, -NEVER)])


def alone(steps: Sequence[Step], at: int, lifetimes: dict[Buffer, Lifetime]) -> Group:
    return Group(steps[at : at + 1], at, [] if steps[at].whole else [Timing(1, 0)], lifetimes)


def together(steps: Sequence[Step], start: int, stop: int, lifetimes: dict[Buffer, Lifetime]) -> Group | None:
    """None if their rows do not go together."""
    members, timings = steps[start:stop], list[Timing]()
    made: dict[Buffer, tuple[Port, Timing]] = {}
    read: set[Buffer] = set()
    for step in members:
        if not step.by_row or step.rows < 2 or any(port.buffer in made or port.buffer in read for port in step.writes):
            return None
        periods, delay = set(), 0
        for buffer, rows, _ in (port for port in step.reads if port.buffer in made):
            source, (period, start_delay) = made[buffer]
            if not (rows and source.rows and rows.inputs == source.rows.inputs):
                return None
            periods.add(period * rows.stride)
            delay = max(delay, start_delay + period * max(rows.span(1) - 1 - rows.before, 0))
        if len(periods) > 1:
            return None
        timings.append(Timing(periods.pop() if periods else max(round(members[0].rows / step.rows), 1), delay))
        made |= {port.buffer: (port, timings[-1]) for port in step.writes}
        read.update(port.buffer for port in step.reads)
    return Group(members, start, timings, lifetimes)
