"""The engine beside LiteRT (XNNPACK), taking turns in one process so that the machine's drift falls on both.

With no files named, it builds MobileNetV2 224 in float32 and int8. Exits 1 if any ratio is under the floor.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter
from networks import mobilenet_v2

import edgewise
from edgewise import data, jit

FLOOR = 0.7
ROUNDS, BURST = 8, 10


def litert_runner(path, inputs, threads):
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    sources = [detail["index"] for detail in interpreter.get_input_details()]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def run():
        for index, array in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def race(runners):
    """The median milliseconds of each."""
    times = [[] for _ in runners]
    for _ in range(ROUNDS):
        for run, seconds in zip(runners, times, strict=True):
            time.sleep(0.1)  # the other's threads stop spinning
            run()
            for _ in range(BURST):
                start = time.perf_counter()
                run()
                seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) * 1e3 for seconds in times]


def compare(path, threads):
    model = edgewise.load(path)
    inputs = [data.random_array(value.type) for value in model.graph.inputs]
    engine = edgewise.compile(model, threads)
    ours, theirs = race([lambda: engine.run(inputs), litert_runner(path, inputs, threads)])
    print(f"{path.name:42}{threads:7}{ours:12.3f}{theirs:12.3f}{theirs / ours:8.2f}x", flush=True)
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not args.models:
            for dtype in ("float32", "int8"):
                args.models.append(Path(folder, f"mobilenet_v2_224_{dtype}.tflite"))
                edgewise.save(mobilenet_v2(dtype), args.models[-1])
        print(f"{'on ' + jit.host().cpu:42}threads edgewise ms   LiteRT ms    speed")
        ratios = [compare(path, threads) for path in args.models for threads in args.threads]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x (floor {FLOOR})")
    return min(ratios) < FLOOR


if __name__ == "__main__":
    sys.exit(main())
