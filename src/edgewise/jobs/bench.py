"""Where does the time go on this machine?"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewise import data, jit, measure, ops
from edgewise.engine import Engine, NodeTime
from edgewise.errors import InputError, located
from edgewise.graph import Model
from edgewise.jobs.load import ModelLike, as_model, as_written, require_sizes


@dataclass(frozen=True)
class OperatorTime:
    index: int
    name: str
    output: str
    ms: float
    macs: int
    is_compiled: bool
    """False if it ran on its NumPy reference."""


@dataclass(frozen=True)
class BenchResult:
    file: str
    cpu: str
    threads: int
    runs: int
    median_ms: float
    p10_ms: float
    p90_ms: float
    compile_ms: float
    operators: tuple[OperatorTime, ...]
    """In the file's order, less those that were folded away."""


def bench(model: ModelLike, *, runs: int | None = None, threads: int | None = None) -> BenchResult:
    """Time the engine on made-up inputs: `runs` times, or for about a second."""
    if runs is not None and runs < 1:
        raise InputError(f"cannot time {runs} runs; ask for at least 1")
    model, _ = as_written(as_model(model))
    require_sizes(model)
    with located(model.label):
        inputs = [data.random_array(value.type, i) for i, value in enumerate(model.graph.inputs)]
    start = time.perf_counter()
    engine = Engine(model, threads)
    engine.run(inputs)  # free shapes and branches are compiled when first met
    compile_seconds = time.perf_counter() - start
    seconds = measure.time_runs(lambda: engine.run(inputs), runs)
    p10, median, p90 = (np.percentile(seconds, [10, 50, 90]) * 1e3).tolist()
    operators = _by_operator(model, measure.time_nodes(engine, inputs, len(seconds)))
    return BenchResult(
        model.label, jit.host().cpu, engine.threads, len(seconds), median, p10, p90, compile_seconds * 1e3, operators
    )


def _by_operator(model: Model, times: Sequence[NodeTime]) -> tuple[OperatorTime, ...]:
    """One operator of the file may have become several nodes."""
    parts = defaultdict(list)
    for each in times:
        parts[each.node.origin].append(each)
    return tuple(
        OperatorTime(
            index=index,
            name=node.kind,
            output=", ".join(str(value.type) for value in node.outputs),
            ms=sum(each.seconds for each in own) * 1e3,
            macs=sum(ops.macs(each.node) for each in own),
            is_compiled=all(each.is_compiled for each in own),
        )
        for index, node in enumerate(model.graph.nodes)
        if (own := parts[node.origin])
    )
