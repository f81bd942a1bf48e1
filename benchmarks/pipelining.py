"""A pipeline on this machine, which must be idle and have two cores. Exits 1 if a figure misses its bar.

Inception V3 is split in two by `--measure`, and its one-thread stages are raced against the whole on one thread.
Then 10,000 inputs are streamed through a small model, to see that memory stays flat.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inception import inception_v3

import edgewise
from edgewise import data, jit
from edgewise.jobs.demo import demo_network

MAX_IMBALANCE, MIN_GAIN, MAX_GROWTH = 0.05, 1.8, 2**20
INPUTS, SAMPLES = 10_000, 10


def feed_for(model):
    return [data.random_array(value.type) for value in model.graph.inputs]


def per_second(results):
    """From the first result to the last, so that filling a pipeline is left out."""
    arrivals = [time.perf_counter() for _ in results]
    return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


def two_stages(model, folder, rounds, burst):
    result = edgewise.split(model, "host", 2, folder, measure=True, threads=1)
    print(f"timed in turn by split: {' and '.join(f'{each.latency_ms:.2f}' for each in result.segments)} ms")
    engines, feed, rates = [edgewise.compile(model, threads=1) for _ in range(2)], feed_for(model), []

    def whole(engine):
        return per_second(engine.run(feed) for _ in range(burst // 2))

    with edgewise.Pipeline(result.manifest, threads=1) as pipeline, ThreadPoolExecutor(2) as threads:
        for _ in range(rounds):  # in turns, so that the machine's drift falls on all
            alone, split = whole(engines[0]), per_second(pipeline.stream(itertools.repeat(feed, burst)))
            rates.append((alone, split, sum(threads.map(whole, engines))))
        busy = [stage.busy_ms / stage.inputs for stage in pipeline.stages]
    imbalance, gain = max(busy) / min(busy) - 1, statistics.median(split / alone for alone, split, _ in rates)
    ceiling = statistics.median(both / alone for alone, _, both in rates)
    alone, split, _ = map(statistics.median, zip(*rates, strict=True))
    print(f"busy in the pipeline: {busy[0]:.2f} and {busy[1]:.2f} ms, {imbalance:.1%} apart (bar {MAX_IMBALANCE:.0%})")
    print(f"inputs a second: {alone:.2f} whole and {split:.2f} split, {gain:.2f}x (bar {MIN_GAIN}x)")
    print(f"two copies of the whole, side by side, which is all that the second core gives: {ceiling:.2f}x")
    return imbalance <= MAX_IMBALANCE and gain >= MIN_GAIN


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def flat_memory(folder):
    model = demo_network()
    with edgewise.Pipeline(edgewise.split(model, "host", 2, folder).manifest, threads=1) as pipeline:
        results = enumerate(pipeline.stream(itertools.repeat(feed_for(model), INPUTS)), 1)
        sizes = [resident_bytes() for count, _ in results if count % (INPUTS // SAMPLES) == 0]
    growth = max(sizes) - sizes[0]
    print(
        f"resident: {sizes[0]:,} B after {INPUTS // SAMPLES:,} inputs, and at most {growth:,} B more up to {INPUTS:,}"
    )
    return growth <= MAX_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="by default, an Inception V3 is built")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--burst", type=int, default=16, help="inputs in a round")
    args = parser.parse_args()
    print(f"on {jit.host().cpu}, with {jit.usable_cores()} cores")
    with tempfile.TemporaryDirectory() as folder:
        is_flat = flat_memory(Path(folder, "small"))  # first, before there is freed memory for a leak to hide in
        model = edgewise.load(args.model) if args.model else inception_v3()
        is_even = two_stages(model, Path(folder, "large"), args.rounds, args.burst)
    return not (is_flat and is_even)


if __name__ == "__main__":
    sys.exit(main())
