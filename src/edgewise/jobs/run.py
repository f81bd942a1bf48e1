"""What does it compute?"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from edgewise import data
from edgewise.conversion.converter import with_scaled_ends
from edgewise.data.batches import is_array
from edgewise.data.datasets import Data, DataSet, open_data
from edgewise.data.pictures import looks_like_picture
from edgewise.data.preprocessing import PixelFormat, Pixels
from edgewise.data.recordings import medium_of
from edgewise.data.streams import Links, fed
from edgewise.engine import Engine, Feed, arrange
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, path_of, read_file, write_file
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, links_of, with_state
from edgewise.graph import MAX_MEMORY, Array, DType, Model, TensorType
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model
from edgewise.pipeline import Pipeline
from edgewise.pipeline.manifest import is_manifest
from edgewise.pipeline.streaming import Meter, PipelineOptions, Samples, Throughput, files_in, segment_of
from edgewise.progress import Progress
from edgewise.results import Result
from edgewise.units import plural
from edgewise.verify.metrics import real, stored


@dataclass(frozen=True)
class Output:
    name: str
    type: TensorType
    array: Array


@dataclass(frozen=True)
class RunResult(Result):
    outputs: tuple[Output, ...]
    """In the file's order."""
    path: Path | None
    throughput: Throughput | None = None
    """Of a pipeline."""
    files: tuple[str, ...] = ()
    """Of a folder, in the order of the outputs' first axis."""
    warnings: tuple[str, ...] = ()


def compile(model: ModelLike, threads: int | None = None) -> Engine:
    """Generate machine code for a model on this processor.

    Args:
        model: A path, or anything else that `load` takes.
        threads: By default, one for each usable core.

    Returns:
        An `Engine`.
    """
    return Engine(as_model(model), threads)


def run(
    model: ModelLike,
    inputs: Feed | Data | bytes,
    output: PathLike | None = None,
    *,
    threads: int | None = None,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    state: State = None,
    progress: Progress = lambda *_: None,
    **options: Unpack[PipelineOptions],
) -> RunResult:
    """Run a model on this machine, or stream samples through the segments of a split one.

    Args:
        model: Anything that `load` takes, or the manifest of a split model.
        inputs: Arrays or tensors, in the file's order or by name; an .npz, .npy, picture or recording; a folder of such
            files; or an iterable of batches that is not a list. A folder and batches give a row for each sample.
        output: An .npz file for the outputs.
        threads: By default, one for each usable core.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        state: Maps each input that is the last run's output to that output. The other inputs are then frames in order
            of time. A model that records its state does not need it.
        progress: Called with a title and the share that is done.
        runtime, delegate, delegate_options, cluster: For a split model, as in `Pipeline`.

    Returns:
        `outputs`, each with its `name`, `type` and `array`.
    """
    path = None if output is None else Path(output)
    source: Any = path_of(inputs) or inputs
    flags = PixelFormat(pixels, mean, std, bgr)
    if isinstance(model, str | os.PathLike) and is_manifest(Path(model)):
        if state:
            raise InputError(f"{model}: a pipeline starts a run before the last has ended, so it cannot take --state")
        with Pipeline(model, threads=threads, **options) as pipeline:
            return _stream(pipeline, source, path, flags)
    model, is_recorded = with_state(as_model(model), state), isinstance(source, Path) and medium_of(source)
    model = listening(model, features, source) if is_recorded or features else model
    if any(options.values()):
        raise InputError(
            f"{model.label}: only a split model takes a runtime, a delegate or a cluster; name its manifest"
        )
    model.require_weights()
    if path:
        check_output(path, model.path, source if isinstance(source, Path) else None)
    links = links_of(model)
    reader = _Reader(model, flags, links)
    if is_recorded or not (isinstance(source, Path | bytes | Mapping | Sequence) or is_array(source)):
        given, (values, aliases) = pixel_format(model, pixels, mean, std, bgr, features), reader.fed
        samples = open_data(as_data(source, model), values, [], given, use="calibrate", aliases=aliases)
        return _run_samples(reader, samples, path, threads, progress)
    if isinstance(source, Path) and source.is_dir():
        return _run_folder(reader, source, path, threads, progress)
    feed = reader.read(source)
    if links and (state or len(feed) < len(model.graph.inputs)):
        stream, label = _Runs(reader, threads), source if isinstance(source, Path) else model.label
        with located(label):
            frames = Samples.in_arrays(feed, *reader.fed)
            arrays = frames.joined([*map(stream, frames.feeds)])
        return RunResult(_saved(model, arrays, path), path, warnings=(*reader.warnings,))
    with located(source if isinstance(source, Path) else model.label):
        arrays = arrange(model.graph.inputs, feed, model.input_aliases)
    return RunResult(_saved(model, Engine(model, threads).run(arrays), path), path, warnings=(*reader.warnings,))


def _run_folder(
    reader: "_Reader", folder: Path, path: Path | None, threads: int | None, progress: Progress
) -> RunResult:
    model, files, results, names = reader.model, files_in(folder), list[list[Array]](), list[str]()
    run_next, strays = _Runs(reader, threads), 0
    for done, file in enumerate(files):
        progress("Running", done / len(files))
        if file.suffix.lower() not in (".npy", ".npz") and not looks_like_picture(file):
            strays += 1
            continue
        feed = reader.read(file)
        with located(file):
            results.append(run_next(feed))
        names.append(file.relative_to(folder).as_posix())
    with located(folder):
        if not results:
            raise InputError("it holds no picture, .npy or .npz; put one in it for each run")
        arrays = Samples(()).joined(results)
    skipped = [f"skipped {plural(strays, 'file')} that held neither a picture nor arrays"] * bool(strays)
    return RunResult(_saved(model, arrays, path), path, files=tuple(names), warnings=(*reader.warnings, *skipped))


def _run_samples(
    reader: "_Reader", windows: DataSet, path: Path | None, threads: int | None, progress: Progress
) -> RunResult:
    """The windows of recordings, or the samples of batches. A model's own state lasts through a recording."""
    run_next, results, names, groups = _Runs(reader, threads), list[list[Array]](), list[str](), windows.source.groups
    with located(windows.label):
        for index in range(len(windows)):
            progress("Running", index / len(windows))
            if (reals := windows.reals(index)) is not None:
                goes_on = groups is not None and index > 0 and bool(groups[index] == groups[index - 1])
                feed = [stored(array, value.type) for array, value in zip(reals, reader.fed[0], strict=True)]
                results.append(run_next(feed, goes_on=goes_on))
                names.append(windows.source.name(index))
    skipped = [f"skipped {plural(len(windows) - len(names), 'file')} that held no recording"] * (
        len(names) < len(windows)
    )
    arrays = results[0] if len(windows) == 1 else Samples(()).joined(results)
    return RunResult(_saved(reader.model, arrays, path), path, files=tuple(names), warnings=(*windows.notes, *skipped))


def _stream(pipeline: Pipeline, source: Feed | Path, path: Path | None, flags: PixelFormat) -> RunResult:
    first, aliases = segment_of(pipeline, 0), pipeline.manifest.input_aliases
    reader = _Reader(first, flags)
    if path:
        segments = (pipeline.path.with_name(entry.file) for entry in pipeline.manifest.segments)
        check_output(path, pipeline.path, *segments, source if isinstance(source, Path) else None)

    def arranged(feed: Feed, origin: Feed | Path) -> list[Array]:
        with located(origin if isinstance(origin, Path) else pipeline.path):
            return arrange(first.graph.inputs, feed, aliases)

    if isinstance(source, Path) and source.is_dir():
        samples = Samples(arranged(reader.read(file), file) for file in files_in(source))
    else:
        feed = reader.read(source)
        with located(source if isinstance(source, Path) else pipeline.path):
            samples = Samples.in_arrays(feed, first.graph.inputs, aliases)
        samples = replace(samples, feeds=(arranged(each, source) for each in samples.feeds))
    meter = Meter(pipeline)
    results = list(pipeline.stream(samples.feeds))
    throughput = meter.reading()
    with located(pipeline.path):
        arrays = samples.joined(results)
    return RunResult(_saved(segment_of(pipeline, -1), arrays, path), path, throughput, warnings=(*reader.warnings,))


def _saved(model: Model, arrays: Sequence[Array], path: Path | None) -> tuple[Output, ...]:
    values = model.graph.outputs
    if path:
        write_file(path, data.encode_arrays([value.name for value in values], arrays))
    pairs = zip(values, arrays, strict=True)
    return tuple(Output(v.name, TensorType(DType.of(a), a.shape, v.type.quantization), a) for v, a in pairs)


class _Reader:
    def __init__(self, model: Model, flags: PixelFormat, links: Links | None = None) -> None:
        self.model, self.flags, self.warnings, self.links = model, flags, dict[str, None](), links or {}
        self.fed = fed(model.graph.inputs, self.links, model.input_aliases)

    def read(self, source: Any) -> Feed:
        content = read_file(source, MAX_MEMORY) if isinstance(source, Path) else source
        content, flags = content if isinstance(content, bytes) else None, self.flags
        with located(source if isinstance(source, Path) else self.model.label):
            if content is None or data.holds_arrays(content):
                if flags.is_given:
                    raise InputError("arrays are not rescaled; drop --pixels, --mean, --std and --bgr")
                return data.decode_arrays(content) if content else [source] if is_array(source) else source
            if len(inputs := self.fed[0]) != 1:
                raise InputError(f"this is not an .npz, and the model takes {len(inputs)} inputs; use numpy.savez")
            format = pixel_format(self.model, flags.pixels, flags.mean, flags.std, flags.bgr)
            self.warnings |= dict.fromkeys(format.contradictions(inputs[0].type))
            return [data.decode_picture(content, inputs[0].type, format)]


class _Runs:
    """One after another. Each is a first run, unless the model has inputs that its outputs are fed back to."""

    def __init__(self, reader: _Reader, threads: int | None) -> None:
        self.reader, self.engine = reader, Engine(reader.model, threads)
        self.scaled = with_scaled_ends(reader.model).graph if reader.links else reader.model.graph
        self.state = {i: self.as_input(i, np.zeros(self.scaled.inputs[i].shape)) for i in reader.links}

    def as_input(self, position: int, reals: Array) -> Array:
        return stored(reals, self.scaled.inputs[position].type)

    def __call__(self, feed: Feed, *, goes_on: bool = False) -> list[Array]:
        (inputs, aliases), links = self.reader.fed, self.reader.links
        if not (links or goes_on):
            self.engine.reset()
        given = iter(arrange(inputs, feed, aliases))
        outputs = self.engine.run(
            [self.state[i] if i in links else next(given) for i in range(len(self.scaled.inputs))]
        )
        self.state = {i: self.as_input(i, real(outputs[j], self.scaled.outputs[j].type)) for i, j in links.items()}
        return outputs
