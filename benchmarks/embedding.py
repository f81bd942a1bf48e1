"""What the engine loses with four times more threads than cores. Exits 1 if any case loses more than the bar.

The cases take turns, and each is held against one thread a core in the same round, so that drift cancels.
With no files named, it builds MobileNetV2 224 in float32 and int8.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from networks import mobilenet_v2

import edgewise
from edgewise import data, jit

MOST_LOSS = 0.30
EXCESS = 4
BURST_SECONDS = 0.2


def cases(model, cores):
    """The engines that run at once in each."""
    with mock.patch("edgewise.jit.pool.usable_cores", lambda: EXCESS * cores):
        deceived = edgewise.compile(model, EXCESS * cores)
    return {
        "one thread a core": [edgewise.compile(model, cores)],
        f"threads={EXCESS * cores}": [edgewise.compile(model, EXCESS * cores)],
        f"{EXCESS * cores} threads, the cores being miscounted": [deceived],
        f"{EXCESS} engines at once, each with {cores}": [edgewise.compile(model, cores) for _ in range(EXCESS)],
    }


def runs_a_second(engines, inputs, callers):
    start = time.perf_counter()

    def keep_running(engine):
        runs = 0
        while time.perf_counter() < start + BURST_SECONDS:
            engine.run(inputs)
            runs += 1
        return runs

    return sum(callers.map(keep_running, engines)) / (time.perf_counter() - start)


def losses(model, rounds):
    inputs, named = [data.random_array(value.type) for value in model.graph.inputs], cases(model, jit.usable_cores())
    with ThreadPoolExecutor(EXCESS) as callers:
        rates = [[runs_a_second(each, inputs, callers) for each in named.values()] for _ in range(1 + rounds)][1:]
    return {name: 1 - statistics.median(row[i] / row[0] for row in rates) for i, name in enumerate(named) if i}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    models = {path.name: edgewise.load(path) for path in args.models}
    worst = 0
    for title, model in (models or {f"MobileNetV2 {kind}": mobilenet_v2(kind) for kind in ("float32", "int8")}).items():
        for name, loss in losses(model, args.rounds).items():
            print(f"{title:36}{name:44}loses {loss:4.0%}", flush=True)
            worst = max(worst, loss)
    print(f"the worst loses {worst:.0%} (bar {MOST_LOSS:.0%})")
    return worst >= MOST_LOSS


if __name__ == "__main__":
    sys.exit(main())
