"""How often `bench --against` cries wolf, and how often it catches and names a planted slow operator.

Every measurement is a process of its own, as in use. The model is MobileNetV2 224, and the planted operator is a
pooling whose window is sized until it adds a quarter to the time. Exits 1 if either rate misses its bar.
"""

import argparse
import collections
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from networks import mobilenet_v2

import edgewise
from edgewise import ops
from edgewise.graph import Node, Value

MOST_FALSE_ALARMS, LEAST_CAUGHT = 1 / 20, 18 / 20
ADDED, CLOSE_ENOUGH = 0.25, 0.015
SIZING_TRIES = 6
TRIALS_A_BASELINE = 5
PLANTED_SHAPE = (1, 56, 56, 144)


def planted(model, taps):
    """The model with a pooling of about so many taps, and its position."""
    nodes = model.graph.nodes
    position = 1 + next(i for i, node in enumerate(nodes) if node.output.shape == PLANTED_SHAPE)
    x, side = nodes[position - 1].output, math.isqrt(taps)
    size = min(((h, round(taps / h)) for h in range(max(side - 3, 1), side + 1)), key=lambda s: abs(s[0] * s[1] - taps))
    pool = Node(ops.MaxPool(size=size, stride=(1, 1), padding="same"), (x,), (Value(x.type, "planted"),))
    rest = [node.reading({x: pool.output}) for node in nodes[position:]]
    return model.with_graph(model.graph.with_nodes([*nodes[:position], pool, *rest])), position


def sized(model, threads):
    """By the operator's time against the others' in the same runs, which the machine's drift leaves alone."""
    taps, tried = 100, []
    for _ in range(SIZING_TRIES):
        slow, position = planted(model, taps)
        result = edgewise.bench(slow, runs=24, threads=threads)
        own = result.operators[position].ms
        added = own / (sum(each.ms for each in result.operators) + result.outside_ms - own)
        tried.append((slow, position, added))
        if abs(added - ADDED) < CLOSE_ENOUGH:
            break
        taps = max(round(taps * ADDED / added), 2)
    return min(tried, key=lambda each: abs(each[2] - ADDED))


def bench(path, threads, *flags):
    command = [sys.executable, "-m", "edgewise", "bench", path, "--json", *flags]
    done = subprocess.run(command + ["--threads", str(threads)] * bool(threads), stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["is_slower"])
    return report


def described(comparison):
    ratio, clock = comparison["ratio"], comparison["after_ms"] / comparison["before_ms"]
    interval = f"{ratio['estimate']:.2f} ({ratio['low']:.2f} to {ratio['high']:.2f})"
    paces = " ".join(f"{pace:.2f}" for pace in comparison["yardsticks"].values())
    return f"{comparison['verdict']:8}{interval}, clock {clock:.2f}, yardsticks {paces}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--dtype", choices=("float32", "int8"), default="float32")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for every report, to try other thresholds on")
    args = parser.parse_args()
    model, verdicts, caught = mobilenet_v2(args.dtype), collections.Counter(), 0
    slow, position, added = sized(model, args.threads)
    print(f"operator {position} is planted, and adds {added:.0%}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        paths = {"unchanged": Path(scratch, "unchanged.tflite"), "planted": Path(scratch, "planted.tflite")}
        edgewise.save(model, paths["unchanged"])
        edgewise.save(slow, paths["planted"])
        for trial in range(args.trials):
            base = folder / f"base-{trial // TRIALS_A_BASELINE}.json"
            if trial % TRIALS_A_BASELINE == 0:
                bench(paths["unchanged"], args.threads, "--save", base)
            found = {}
            for name, path in paths.items():
                report = bench(path, args.threads, "--against", base)
                (folder / f"{name}-{trial}.json").write_text(json.dumps(report))
                (found[name],) = report["comparisons"]
                print(f"{trial:3} {name:10}{described(found[name])}", flush=True)
            verdicts[found["unchanged"]["verdict"]] += 1
            blamed = [each["index"] for each in found["planted"]["culprits"]]
            caught += found["planted"]["verdict"] == "slower" and blamed[:1] == [position]
    print(f"unchanged: {verdicts['slower']} of {args.trials} called slower, {verdicts['unclear']} unclear")
    print(f"planted: {caught} of {args.trials} caught and named first")
    return verdicts["slower"] / args.trials > MOST_FALSE_ALARMS or caught / args.trials < LEAST_CAUGHT


if __name__ == "__main__":
    sys.exit(main())
