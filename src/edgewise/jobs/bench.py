"""Where does the time go on this machine, and did it get slower?"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

import numpy as np

from edgewise import jit, system
from edgewise.benchmark import attribution, environment, regression, workloads
from edgewise.benchmark.attribution import OperatorTime
from edgewise.benchmark.drift import BATCHES
from edgewise.benchmark.other_runtimes import other_runtime
from edgewise.benchmark.recording import (
    FORMAT_VERSION,
    Facts,
    Layer,
    Recording,
    Series,
    read_recording,
    write_recording,
)
from edgewise.benchmark.reference_loops import reference_loops
from edgewise.benchmark.regression import Comparison
from edgewise.benchmark.roofline import Roofline, host_roofline, measure_roofline
from edgewise.benchmark.timing import Burst, median_ms, time_rounds
from edgewise.benchmark.workloads import Workload
from edgewise.engine.engine import checked_threads
from edgewise.errors import InputError
from edgewise.files import PathLike, check_output, write_file
from edgewise.formats import as_written
from edgewise.graph import Graph, Model, Source
from edgewise.jobs.load import ModelLike, as_model
from edgewise.ops.semantics import graph_macs
from edgewise.passes.fix_shapes import require_sizes
from edgewise.results import Result

if TYPE_CHECKING:
    from edgewise.pipeline.streaming import PipelineBench

MAX_SITTINGS = 3
"""A baseline repeats the measurement this often, to see more of the drift. So does a comparison while it is unclear."""
MAX_RUNS = 1_000_000
BATCH_SIZE = 32


@dataclass(frozen=True)
class Timing:
    """One runtime's times, from arrays in to arrays out."""

    runtime: str
    runtime_version: str | None
    is_converted: bool
    """It ran the model as edgewise wrote it in another format."""
    runs: int
    median_ms: float
    min_ms: float
    p10_ms: float
    p90_ms: float
    p99_ms: float
    per_second: float
    """Runs one after another, by their mean time; in training, samples."""
    compile_ms: float
    """Until the end of the first run."""
    bursts: tuple[Burst, ...] = field(repr=False)


@dataclass(frozen=True)
class BenchResult(Timing, Result):
    file: str
    cpu: str
    threads: int
    """As many as were asked for, or as there are cores for."""
    batch_size: int | None
    """Of a training step."""
    memory_bytes: int | None
    """What the engine holds: activations, packed weights and scratch, and in training the optimizer's state."""
    peak_resident_bytes: int
    """Of the whole process, up to the end of the engine's first run."""
    limits: Roofline
    others: tuple[Timing, ...]
    is_slower: bool | None
    """Whether any comparison says so."""
    comparisons: tuple[Comparison, ...]
    outside_ms: float
    """Of a run, outside any operator: copying and Python, and in training the loss, the update and frozen layers."""
    operators: tuple[OperatorTime, ...]
    """Every one, in the file's order."""
    recording: Recording


class BenchOptions(TypedDict, total=False):
    runs: int | None
    threads: int | None
    runtimes: Sequence[str]
    train: bool
    batch_size: int | None
    layers: str | None
    against: "PathLike | BenchResult | None"
    tolerance: float | None
    save: PathLike | None
    profile_out: PathLike | None


@overload
def bench(model: Model, **options: Unpack[BenchOptions]) -> BenchResult: ...
@overload
def bench(model: PathLike, **options: Unpack[BenchOptions]) -> "BenchResult | PipelineBench": ...
def bench(model: ModelLike, **options: Unpack[BenchOptions]) -> "BenchResult | PipelineBench":
    """Profile a model on this machine, on random inputs, and detect slowdowns.

    Args:
        model: Anything that `load` takes, or the manifest of a split model, which takes only `runs` and `threads`.
        runs: By default, as many as fill a second or two.
        threads: By default, one for each usable core.
        runtimes: Others to time in turn with the engine: "litert", "onnxruntime".
        train, batch_size, layers: Time a training step of so many samples through those layers.
        against: A baseline to compare with: an earlier result, or its saved file.
        tolerance: The smallest slowdown that counts, as a fraction.
        save: Where to write what `against` reads.
        profile_out: Where to write what `split` reads.

    Returns:
        `median_ms`, the time of each of the `operators`, and `is_slower`.
    """
    from edgewise.pipeline.manifest import is_manifest

    if not isinstance(model, str | os.PathLike) or not is_manifest(Path(model)):
        return _bench_model(as_model(model), **options)
    from edgewise.pipeline.streaming import bench_pipeline

    if unsupported := [name for name, given in options.items() if given and name not in ("runs", "threads")]:
        raise InputError(f"{model}: `{unsupported[0]}` is for one model, not a pipeline; name a segment")
    return bench_pipeline(model, runs=options.get("runs"), threads=options.get("threads"))


def _bench_model(
    model: Model,
    *,
    runs: int | None = None,
    threads: int | None = None,
    runtimes: Sequence[str] = (),
    train: bool = False,
    batch_size: int | None = None,
    layers: str | None = None,
    against: PathLike | BenchResult | None = None,
    tolerance: float | None = None,
    save: PathLike | None = None,
    profile_out: PathLike | None = None,
) -> BenchResult:
    names = list(dict.fromkeys([runtimes] if isinstance(runtimes, str) else runtimes))
    _check_choices(runs, names, train, bool(layers) or batch_size is not None, bool(profile_out))
    _check_comparing(runs, bool(against), bool(save), tolerance)
    check_outputs([save, profile_out], model, against)
    baseline = _baseline(against, train) if against else None
    asked, (model, source) = checked_threads(threads), as_written(model)
    require_sizes(model)

    inputs, facts = workloads.made_up_inputs(model), _model_facts(model, source)
    if train:
        batch_size, layers = BATCH_SIZE if batch_size is None else batch_size, layers or "all"
        ours = workloads.training(model, inputs, asked, batch_size, layers)
        facts |= {"batch size": str(batch_size), "layers trained": layers}
    else:
        ours = workloads.inference(model, inputs, asked)
    resident, roofline = system.peak_resident_bytes(), host_roofline(asked)
    timed = [ours, *(workloads.on_other_runtime(name, model, source, inputs, roofline.threads) for name in names)]

    bursts: list[list[Burst]] = [[] for _ in timed]
    host, known = environment.host_facts(roofline.threads), _layers(model.graph)
    with reference_loops(roofline.threads) as measure_host:
        for _ in range(1 if runs else MAX_SITTINGS):
            more = time_rounds([each.contender for each in timed], measure_host, runs)
            bursts = [earlier + later for earlier, later in zip(bursts, more, strict=True)]
            series = [_series(model.graph, *each) for each in zip(timed, bursts, strict=True)]
            recording = Recording(FORMAT_VERSION, "training" if train else "inference", facts, host, known, series)
            least = regression.TOLERANCE if tolerance is None else tolerance
            comparisons = regression.compare(baseline, recording, least) if baseline else ()
            if not save and all(each.verdict != "unclear" for each in comparisons):
                break

    timing, *others = (_timing(*each, batch_size or 1) for each in zip(timed, bursts, strict=True))
    operators = attribution.operator_times(model.graph, bursts[0], roofline)
    if any((each.limit_share or 0) > 1 for each in operators):  # the cached roofline may be from a busy machine
        measure_roofline(asked)
        operators = attribution.operator_times(model.graph, bursts[0], roofline := host_roofline(asked))
    if save:
        write_recording(Path(save), recording)
    if profile_out:
        write_file(Path(profile_out), _profile_table(model.graph, operators))
    return BenchResult(
        **vars(timing),
        file=model.label,
        cpu=jit.host().cpu,
        threads=roofline.threads,
        batch_size=batch_size,
        memory_bytes=ours.memory_bytes,
        peak_resident_bytes=resident,
        limits=roofline,
        others=tuple(others),
        is_slower=any(each.verdict == "slower" for each in comparisons) if baseline else None,
        comparisons=comparisons,
        outside_ms=max(timing.median_ms - sum(each.ms for each in operators), 0.0),
        operators=operators,
        recording=recording,
    )


def check_outputs(outputs: Sequence[PathLike | None], model: Model, against: PathLike | BenchResult | None) -> None:
    paths = [Path(output) for output in outputs if output]
    for position, path in enumerate(paths):
        check_output(path, model.path, None if against is None or isinstance(against, BenchResult) else Path(against))
        if any(path.resolve() == earlier.resolve() for earlier in paths[:position]):
            raise InputError(f"{path}: two outputs would go to this file; give each its own")


def _check_choices(runs: int | None, runtimes: Sequence[str], trains: bool, has_method: bool, profiles: bool) -> None:
    if runs is not None and not 1 <= runs <= MAX_RUNS:
        raise InputError(f"cannot time {runs} runs; ask for at least 1 and at most {MAX_RUNS:,}")
    for name in runtimes:
        if trains:
            raise InputError(f"only edgewise's own training step can be timed; drop --runtime {name} or --train")
        other_runtime(name)
    if has_method and not trains:
        raise InputError("--batch-size and --layers describe a training step; add --train, or use --shape for a batch")
    if profiles and trains:
        raise InputError("--profile-out is for `split`, which needs inference times; drop it or --train")


def _check_comparing(runs: int | None, compares: bool, saves: bool, tolerance: float | None) -> None:
    if runs is not None and runs < BATCHES and (compares or saves):
        raise InputError(f"a comparison needs at least {BATCHES} runs on each side; ask for more, or leave --runs out")
    if tolerance is not None and not compares:
        raise InputError("--tolerance is for a comparison; add --against BASE.json")
    if tolerance is not None and not 0 <= tolerance <= 100:
        raise InputError(f"the tolerance cannot be {tolerance:.0%}; give one from 0% to 10,000%, such as 10%")


def _baseline(against: PathLike | BenchResult, trains: bool) -> Recording:
    if isinstance(against, BenchResult):
        label, baseline = "the earlier result", against.recording
    else:
        label, baseline = str(against), read_recording(Path(against))
    if (baseline.task == "training") != trains:
        raise InputError(f"{label}: it holds the times of {baseline.task}; {'drop' if trains else 'add'} --train")
    if not any(each.runtime == workloads.ENGINE for each in baseline.series):
        raise InputError(f"{label}: it has no times for edgewise's engine; save a new one")
    if min(len(each.ms) for each in baseline.series) < BATCHES:
        raise InputError(f"{label}: it holds under {BATCHES} runs, too few to compare; save a new one without --runs")
    return baseline


def _model_facts(model: Model, source: Source) -> Facts:
    return {
        "SHA-256": hashlib.sha256(source.content).hexdigest()[:12],
        "format": source.format,
        "inputs": ", ".join(str(value.type) for value in model.graph.inputs),
        "operators": f"{len(model.graph.nodes):,}",
        "multiply-accumulates": f"{sum(graph_macs(model.graph)):,}",
        "parameter bytes": f"{model.parameter_bytes:,}",
    }


def _layers(graph: Graph) -> list[Layer]:
    return [
        Layer(index, node.kind, attribution.output_of(node), macs)
        for index, (node, macs) in enumerate(zip(graph.nodes, graph_macs(graph), strict=True))
    ]


def _series(graph: Graph, workload: Workload, bursts: Sequence[Burst]) -> Series:
    ms = [median_ms([burst]) for burst in bursts]
    by_operator = attribution.round_times(graph, bursts).round(6).tolist() if workload.contender.profile else []
    software = environment.software_facts(workload.package)
    return Series(workload.runtime, software, ms, [burst.pace for burst in bursts], by_operator)


def _timing(workload: Workload, bursts: Sequence[Burst], samples: int) -> Timing:
    ms = np.array([run.seconds * 1e3 for burst in bursts for run in burst.runs])
    least, p10, median, p90, p99 = np.percentile(ms, [0, 10, 50, 90, 99]).tolist()
    return Timing(
        runtime=workload.runtime,
        runtime_version=environment.version_of(workload.package),
        is_converted=workload.is_converted,
        runs=len(ms),
        median_ms=median,
        min_ms=least,
        p10_ms=p10,
        p90_ms=p90,
        p99_ms=p99,
        per_second=samples * 1e3 / float(ms.mean()),
        compile_ms=workload.ready_seconds * 1e3,
        bursts=tuple(bursts),
    )


def _profile_table(graph: Graph, operators: Sequence[OperatorTime]) -> bytes:
    """Numbers only, so that no name from a model can act as a formula in a spreadsheet."""
    rows = (f"{index},{ms:.6f}\n" for index, ms in enumerate(attribution.apportioned(graph, operators)))
    return "".join(["index,ms\n", *rows]).encode()
