"""Timing a model on the engine."""

import statistics
import time
from collections.abc import Callable, Sequence

from edgewise.engine import Engine, NodeTime, profile
from edgewise.graph import Array

WARM_UP_SECONDS = 0.1
DEFAULT_SECONDS = 1.0
MIN_RUNS, MAX_RUNS = 5, 10_000
PROFILED_RUNS = 25


def time_runs(run: Callable[[], object], runs: int | None) -> list[float]:
    """The seconds of each run, after a warm-up. By default there are as many as fill about a second."""
    warm_up = [_seconds(run)]
    while sum(warm_up) < WARM_UP_SECONDS and len(warm_up) < (runs or MAX_RUNS):
        warm_up.append(_seconds(run))
    runs = runs or min(max(round(DEFAULT_SECONDS / statistics.median(warm_up)), MIN_RUNS), MAX_RUNS)
    return [_seconds(run) for _ in range(runs)]


def time_nodes(engine: Engine, inputs: Sequence[Array], runs: int) -> list[NodeTime]:
    """Each node's median, from runs of their own, since reading the clock between nodes takes time."""
    profiles = [profile(engine, inputs) for _ in range(min(runs, PROFILED_RUNS))]
    by_node = zip(*profiles, strict=True)
    return [times[0]._replace(seconds=statistics.median(each.seconds for each in times)) for times in by_node]


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
