"""A keyword spotter on long recordings: false accepts an hour and misses, against the threshold."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgewise.data.front_ends import FrontEnd
from edgewise.data.sound_files import Sound
from edgewise.data.spectrograms import features_of
from edgewise.data.streams import FedBack, fed, with_zero_state
from edgewise.data.time_tables import is_number
from edgewise.engine import Engine
from edgewise.errors import InputError, located
from edgewise.files import as_text, read_file
from edgewise.formats.state import links_of
from edgewise.graph import Array, Model, Value
from edgewise.progress import Progress
from edgewise.verify.metrics import in_reals

THRESHOLDS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_STEP, _QUIET, _BLOCK = 0.1, 1.0, 20
"""Seconds: between runs; that a keyword's score must stay low before it counts again; and that are read at once."""
_BACKGROUND = re.compile(r"_.*|silence|unknown|noise|background.*|other|none|negative", re.IGNORECASE)
_MAX_EVENT_BYTES = 2**24


class Event(NamedTuple):
    start: float
    end: float
    name: str


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    false_accepts: int
    false_accepts_an_hour: float
    misses: int


@dataclass(frozen=True)
class Spotting:
    model: str
    seconds: float
    keywords: tuple[str, ...]
    events: int
    """Times that a keyword was said."""
    points: tuple[OperatingPoint, ...]


def read_events(path: Path) -> list[Event]:
    """Audacity's label track: a start and an end in seconds and a name, between tabs. Commas or semicolons do too."""
    events: list[Event] = []
    for number, line in enumerate(as_text(read_file(path, _MAX_EVENT_BYTES)).splitlines(), 1):
        cells = [cell.strip(' "') for cell in line.split(next((each for each in "\t;" if each in line), ","))]
        if len(cells) > 1 and all(map(is_number, cells[:2])):
            start, end = (float(cell.replace(",", ".")) for cell in cells[:2])
            events.append(Event(start, max(start, end), cells[2] if len(cells) > 2 else ""))
        elif events and any(cells) and not line.startswith(("\\", "#")):  # Audacity's own lines give a label's band
            raise InputError(
                f"{path}: line {number} is not an event; give its start and its end in seconds, and its name"
            )
    if not events and path.stat().st_size > 3:
        raise InputError(
            f"{path}: it has no event; give a line for each, with its start and its end in seconds, and its name"
        )
    return events


class Spotter:
    def __init__(self, model: Model, front: FrontEnd, output: Value, stride: int | None, threads: int | None) -> None:
        """The model is for one sample."""
        self.model, self.front, self._links, graph = model, front, links_of(model), model.graph
        self._engine, self._position = Engine(model, threads), graph.outputs.index(output)
        (self._input,), self.rate = fed(graph.inputs, self._links, {})[0], front.sample_rate or 1
        self._has_state = bool(self._links) or any(node.has_effects for node in graph.nodes)
        usual = front.frames if self._has_state else round(_STEP * self.rate / front.hop)
        self._step = max(round(stride / front.hop) if stride else usual, 1)
        """In frames."""

    def scores(self, sound: Sound, progress: Progress) -> tuple[Array, Array]:
        """The time at which each run's window ends, and its probabilities."""
        self._engine.reset()
        run, rows = FedBack(in_reals(self._engine.run, self.model.graph), self._links), []
        for i, window in enumerate(self._windows(sound)):
            progress("Listening", i * self._step * self.front.hop / sound.samples)
            inputs = with_zero_state(
                self.model.graph.inputs, self._links, [self.front.arranged(window, self._input.type)]
            )
            rows.append(run(inputs)[self._position].astype(np.float32).ravel())
        scores = np.array(rows)
        if scores.min() < 0 or scores.max() > 1.01:  # logits
            scores = np.exp(
                scores
                - (np.logaddexp(0, scores) if scores.shape[1] == 1 else np.logaddexp.reduce(scores, 1, keepdims=True))
            )
        return (np.arange(len(rows)) * self._step * self.front.hop + self.front.used) / self.rate, scores

    def _windows(self, sound: Sound) -> Iterator[Array]:
        """As a live stream gives them, where the front end allows that."""
        front, step = self.front, self._step
        count = 1 + max(sound.samples - front.used, 0) // (step * front.hop)
        if not front.is_causal:
            yield from (features_of(front, sound.read(i * step * front.hop, front.samples)) for i in range(count))
            return
        noise, block = np.zeros(front.mels, np.int64), max(_BLOCK * self.rate // front.hop, front.frames)
        length = front.samples + (block - front.frames) * front.hop
        blocks = (features_of(front, sound.read(at * front.hop, length), noise) for at in itertools.count(0, block))
        held, first = next(blocks), 0
        for start in range(0, count * step, step):
            while first + len(held) < start + front.frames:
                dropped = min(start - first, len(held))
                held, first = np.concatenate([held[dropped:], next(blocks)]), first + dropped
            yield held[start - first :][: front.frames]


def keywords_among(names: Sequence[str], asked: Sequence[str], events: Sequence[Event]) -> dict[int, str]:
    """Those that are asked for; or else those that the events name; or else all but the background's classes."""
    if len(names) == 1:
        return {0: asked[0] if asked else "the keyword"}
    folded, named = [name.casefold() for name in names], asked or [*dict.fromkeys(each.name for each in events)]
    for name in named:
        if name.casefold() not in folded:
            listed = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
            raise InputError(
                f"it has no class '{name}', only {listed}; name its classes with --labels, or choose a --keyword"
            )
    if named:
        return {(at := folded.index(name.casefold())): names[at] for name in named}
    if len(found := {i: name for i, name in enumerate(names) if not _BACKGROUND.fullmatch(name)}) in (0, len(names)):
        raise InputError("nothing says which of its classes are keywords; name them with --keyword")
    return found


def spotted(
    spotter: Spotter, recordings: Mapping[Path, Sequence[Event]], keywords: Mapping[int, str], progress: Progress
) -> Spotting:
    """An event is found if its keyword fires between its start and one window, or a second, after its end."""
    slack, seconds, said = max(spotter.front.used / spotter.rate, _QUIET), 0.0, 0
    wrong, missed = Counter[float](), Counter[float]()
    for path, events in recordings.items():
        with located(path):
            times, scores = spotter.scores(sound := Sound.at(path, spotter.rate), progress)
        seconds += sound.samples / sound.rate
        for column, name in keywords.items():
            own = [each for each in events if scores.shape[1] == 1 or each.name.casefold() == name.casefold()]
            starts, ends, said = (
                np.array([e.start for e in own]),
                np.array([e.end + slack for e in own]),
                said + len(own),
            )
            for threshold in THRESHOLDS:
                high = times[scores[:, column] >= threshold]
                missed[threshold] += int(np.sum(np.searchsorted(high, starts) == np.searchsorted(high, ends, "right")))
                under_way = np.searchsorted(np.sort(starts), high, "right") - np.searchsorted(np.sort(ends), high)
                wrong[threshold] += _firings(high[under_way == 0])
    points = (OperatingPoint(each, wrong[each], wrong[each] * 3600 / seconds, missed[each]) for each in THRESHOLDS)
    return Spotting(spotter.model.label, seconds, tuple(keywords.values()), said, tuple(points))


def _firings(times: Array) -> int:
    """One sound is in many windows, so a score must be low for a while before it counts again."""
    return int(np.count_nonzero(np.diff(times, prepend=-np.inf) >= _QUIET))
