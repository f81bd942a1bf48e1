"""What `run` and `bench` do when they are given the manifest of a split model."""

import itertools
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from edgewise import data, formats, jit
from edgewise.engine.feed import Feed, in_order
from edgewise.errors import InputError, located
from edgewise.files import PathLike, in_name_order
from edgewise.graph import Array, Model, Value
from edgewise.pipeline import Pipeline
from edgewise.results import Result

_SECONDS = 1.0
_MIN_RUNS, _MAX_RUNS = 20, 10_000
_LATENCY_RUNS = 5
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini", "__MACOSX")


class PipelineOptions(TypedDict, total=False):
    """As `Pipeline` takes them."""

    runtime: str | None
    delegate: str | None
    delegate_options: Mapping[str, str] | None
    cluster: str | None


@dataclass(frozen=True)
class StageLoad:
    file: str
    busy_ms: float
    """For one input, on average."""
    busy_share: float
    """Of the stream's whole time."""


@dataclass(frozen=True)
class Throughput:
    inputs: int
    per_second: float
    """Filling and emptying the pipeline are included."""
    stages: tuple[StageLoad, ...]


@dataclass(frozen=True)
class PipelineBench(Result):
    file: str
    cpu: str
    threads: int
    """For each stage."""
    runs: int
    median_ms: float
    """Of one input through the empty pipeline."""
    per_second: float
    stages: tuple[StageLoad, ...]


def bench_pipeline(
    manifest: PathLike, *, runs: int | None = None, threads: int | None = None, **options: Unpack[PipelineOptions]
) -> PipelineBench:
    """Time single inputs, and then a stream of `runs` random ones, or of about a second."""
    if runs is not None and runs < 1:
        raise InputError(f"cannot time {runs} runs; ask for at least 1")
    with Pipeline(manifest, threads=threads, **options) as pipeline:
        feed = [data.random_array(value.type, i) for i, value in enumerate(segment_of(pipeline, 0).graph.inputs)]
        pipeline.run(feed)  # dynamic shapes and branches are compiled on first use
        latency = statistics.median(
            _seconds_for_one(pipeline, feed) for _ in range(min(runs or _MAX_RUNS, _LATENCY_RUNS))
        )
        runs = runs or min(max(round(_SECONDS * len(pipeline.stages) / latency), _MIN_RUNS), _MAX_RUNS)
        meter = Meter(pipeline)
        for _ in pipeline.stream(itertools.repeat(feed, runs)):
            pass
        flow = meter.reading()
    return PipelineBench(
        str(pipeline.path), jit.host().cpu, pipeline.threads, runs, latency * 1e3, flow.per_second, flow.stages
    )


def _seconds_for_one(pipeline: Pipeline, feed: Feed) -> float:
    start = time.perf_counter()
    pipeline.run(feed)
    return time.perf_counter() - start


class Meter:
    """Of what a pipeline delivers from now on."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._before, self._start = pipeline, pipeline.stages, time.perf_counter()

    def reading(self) -> Throughput:
        ms, now = (time.perf_counter() - self._start) * 1e3, self._pipeline.stages
        count = now[0].inputs - self._before[0].inputs
        busy = {new.file: new.busy_ms - old.busy_ms for old, new in zip(self._before, now, strict=True)}
        loads = (StageLoad(file, spent / max(count, 1), spent / ms) for file, spent in busy.items())
        return Throughput(count, count / ms * 1e3, tuple(loads))


def segment_of(pipeline: Pipeline, number: int) -> Model:
    return formats.read(pipeline.path.with_name(pipeline.manifest.segments[number].file))


@dataclass(frozen=True)
class Samples:
    """One feed, or many that lay along the first axis of their arrays or in a folder."""

    feeds: Iterable[Feed]
    is_single: bool = False
    keeps_axis: bool = False
    """The arrays had an axis more than the inputs, so the outputs get one too. Otherwise they join along the batch."""

    @classmethod
    def in_arrays(cls, feed: Feed, inputs: Sequence[Value], aliases: Mapping[str, int]) -> "Samples":
        arrays = in_order(inputs, feed, aliases)
        pairs = list(zip(arrays, inputs, strict=True))
        keeps_axis = all(array.ndim and array.shape[1:] == value.shape for array, value in pairs)
        is_batch = all(array.ndim and (1, *array.shape[1:]) == value.shape for array, value in pairs)
        if all(array.shape == value.shape for array, value in pairs) or not (keeps_axis or is_batch):
            return cls([arrays], is_single=True)
        counts = [len(array) for array in arrays]
        if len(set(counts)) > 1 or not counts[0]:
            raise InputError(f"its arrays have {counts} samples; give each the same number, and at least one")
        rows = ([a[i] if keeps_axis else a[i : i + 1] for a in arrays] for i in range(counts[0]))
        return cls(rows, keeps_axis=keeps_axis)

    def joined(self, results: Sequence[Sequence[Array]]) -> list[Array]:
        """An array for each output."""
        if self.is_single:
            return list(results[0])
        by_output = list(zip(*results, strict=True))
        if any(len({array.shape for array in arrays}) > 1 for arrays in by_output):
            raise InputError("the outputs' shapes differ from sample to sample; give one at a time, or use Pipeline")
        return [
            np.concatenate(arrays) if arrays[0].shape[:1] == (1,) and not self.keeps_axis else np.stack(arrays)
            for arrays in by_output
        ]


def files_in(folder: Path) -> list[Path]:
    """In sorted order, without hidden files and those that file managers create."""
    with located(folder):
        try:
            found = in_name_order(path for path in folder.rglob("*") if path.is_file())
        except OSError as error:
            raise InputError(f"cannot list it ({error.strerror}); check its permissions") from None
        parts = {path: path.relative_to(folder).parts for path in found}
        visible = [path for path in found if not any(p.startswith(".") or p in _SYSTEM_FILES for p in parts[path])]
        if not visible:
            raise InputError("the folder has no files; fill it with pictures, or with an .npz or .npy for each input")
    return visible
