"""Streaming inputs through a model's segments."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgewise import formats, jit
from edgewise.arguments import explaining_types
from edgewise.engine import Feed, arrange
from edgewise.engine.engine import checked_threads
from edgewise.errors import EdgewiseError, InputError, located
from edgewise.files import PathLike
from edgewise.graph import Array
from edgewise.pipeline.manifest import Entry, locate, read_manifest
from edgewise.pipeline.runners import RUNTIMES, Packet, Runtime, StageError
from edgewise.pipeline.stages import Promise, Stage, ThreadStage

_QUEUE_DEPTH = 2
"""Inputs in flight for each stage: one that it works on, and one that waits."""


@dataclass(frozen=True)
class StageTime:
    file: str
    inputs: int
    busy_ms: float
    """For all of those inputs together. Waiting is left out."""


class Pipeline:
    """The segments that `split` wrote, each running on its own thread, or as a Ray actor if `cluster` is given.

    Results come in the order of the inputs. If a stage fails, every earlier result is still delivered; then
    StageError names the stage, and the pipeline is closed. One thread may `push` while another calls `pop`.
    """

    @explaining_types
    def __init__(
        self,
        manifest: PathLike,
        *,
        threads: int | None = None,
        runtime: str | None = None,
        delegate: str | None = None,
        delegate_options: Mapping[str, str] | None = None,
        cluster: str | None = None,
    ) -> None:
        """Start every stage.

        Args:
            manifest: The file that `split` wrote, or its folder.
            threads: For each stage. By default the cores are shared out.
            runtime: "engine" or "litert".
            delegate: A library for LiteRT to load. It is tried in a child process first.
            delegate_options: For that library. `{device}` in a value stands for the number of the segment's device.
            cluster: The address of a Ray cluster: "HOST:PORT", "auto" or "local".
        """
        self.path = locate(Path(manifest))
        self.manifest = read_manifest(self.path)
        entries = self.manifest.segments
        share = max(jit.usable_cores() // len(entries), 1) if threads is None else checked_threads(threads)
        chosen = _runtime(runtime, share, delegate, delegate_options or {})
        paths = [chosen.file_of(entry, self.path.parent) for entry in entries]
        self.threads, self.capacity = share, _QUEUE_DEPTH * len(entries)
        self._inputs = formats.read(self.path.parent / entries[0].file).graph.inputs
        self._sources, self._stages = self.manifest.sources(), list[Stage]()
        self._in_flight: deque[list[Promise]] = deque()
        self._room, self._popping, self._is_closed = threading.Condition(), threading.Lock(), False
        self._fault: StageError | None = None
        self._delivered, self._busy = 0, [0.0] * len(entries)
        with contextlib.ExitStack() as opened:
            make: Callable[[int, Entry, Path, Runtime], Stage] = ThreadStage
            if cluster is not None:
                from edgewise.pipeline.cluster import connected

                make = opened.enter_context(connected(cluster))
            for number, (entry, path) in enumerate(zip(entries, paths, strict=True)):
                self._stages.append(opened.enter_context(contextlib.closing(make(number, entry, path, chosen))))
                with self._blaming(number, "could not start"):
                    self._stages[-1].await_start()
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stages(self) -> tuple[StageTime, ...]:
        """Each stage's busy time, for the results that have been delivered."""
        pairs = zip(self.manifest.segments, self._busy, strict=True)
        return tuple(StageTime(entry.file, self._delivered, seconds * 1e3) for entry, seconds in pairs)

    def run(self, inputs: Feed) -> list[Array]:
        """Take one input through every stage.

        Args:
            inputs: As in `Engine.run`.
        """
        (outputs,) = self.stream([inputs])
        return outputs

    def stream(self, feeds: Iterable[Feed]) -> Iterator[list[Array]]:
        """Yield the outputs for each feed. It reads at most `capacity` feeds ahead of the results.

        Args:
            feeds: Each is as the inputs of `Engine.run`.
        """
        if self._in_flight:
            raise InputError(f"{self.path}: earlier results are still waiting; pop them first")
        try:
            for feed in feeds:
                self.push(feed)
                while self._in_flight and (len(self._in_flight) == self.capacity or self._is_ready()):
                    yield self.pop()
        except GeneratorExit:  # the caller wants no more, and a later stream must not be handed these
            with contextlib.suppress(EdgewiseError):
                deque(self._drain(), maxlen=0)
            raise
        except Exception:  # a bad feed does not cost the results of those before it
            yield from self._drain()
            raise
        yield from self._drain()

    def push(self, inputs: Feed) -> None:
        """Submit an input. While `capacity` results are waiting, this waits for another thread to pop one.

        Args:
            inputs: As in `Engine.run`.
        """
        with located(self.path):
            arrays = arrange(self._inputs, inputs, self.manifest.input_aliases)
        # Copies, since a caller may fill the same buffer with its next frame.
        packet = Packet({value.name: array.copy() for value, array in zip(self._inputs, arrays, strict=True)}, {})
        with self._room:
            self._room.wait_for(lambda: self._is_closed or len(self._in_flight) < self.capacity)
            self._require_open()
            promises: list[Promise] = []
            for stage, sources in zip(self._stages, self._sources, strict=True):
                promises.append(stage.submit(*(packet if source < 0 else promises[source] for source in sources)))
            self._in_flight.append(promises)
            self._room.notify_all()

    def pop(self) -> list[Array]:
        """The outputs for the oldest input. With none in flight, this waits for another thread to push one."""
        with self._popping:
            with self._room:
                self._room.wait_for(lambda: self._is_closed or self._in_flight)
                self._require_open()
                promises = self._in_flight[0]
            packet = self._result(promises)
            with self._room:
                self._require_open()
                self._in_flight.popleft()
                self._delivered += 1
                self._busy = [total + packet.seconds[number] for number, total in enumerate(self._busy)]
                self._room.notify_all()
        return [packet.tensors[name] for name in self.manifest.segments[-1].outputs]

    def close(self) -> None:
        """Stop every stage, and give up the results that have not been taken."""
        with self._room:
            self._is_closed = True
            self._in_flight.clear()
            self._room.notify_all()
        self._opened.close()

    def _drain(self) -> Iterator[list[Array]]:
        while self._in_flight:
            yield self.pop()
        self._require_open()

    def _is_ready(self) -> bool:
        return self._stages[-1].is_done(self._in_flight[0][-1])

    def _result(self, promises: list[Promise]) -> Packet:
        """An error propagates to later stages, so the first stage without a result is the one that failed."""
        with contextlib.suppress(Exception):
            return self._stages[-1].result(promises[-1])
        self._require_open()
        try:
            for number, (stage, promise) in enumerate(zip(self._stages, promises, strict=True)):
                with self._blaming(number, f"failed on input {self._delivered}"):
                    packet = stage.result(promise)
        except StageError as fault:
            self._fault = fault
            self.close()
            raise
        return packet

    @contextlib.contextmanager
    def _blaming(self, number: int, event: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            file = self.manifest.segments[number].file
            cause = " ".join(str(error).split()).removeprefix(f"{self.path.with_name(file)}: ") or type(error).__name__
            raise StageError(f"{self.path}: stage {number} ({file}) {event}: {cause}") from error

    def _require_open(self) -> None:
        if self._is_closed:
            raise self._fault or InputError(f"{self.path}: the pipeline is closed; open another")


def _runtime(name: str | None, threads: int, delegate: str | None, options: Mapping[str, str]) -> Runtime:
    name = name or ("litert" if delegate else "engine")
    if name not in RUNTIMES:
        raise InputError(f"there is no runtime '{name}'; choose {' or '.join(RUNTIMES)}")
    if delegate and name != "litert":
        raise InputError("only LiteRT takes a delegate; choose that runtime, or leave it out")
    if options and not delegate:
        raise InputError("there are options for a delegate, but no delegate; name its library")
    return Runtime(name, threads, delegate, options)
