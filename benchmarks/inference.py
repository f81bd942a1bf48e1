"""The engine beside a file's own runtime, LiteRT or ONNX Runtime, and beside OpenVINO if that is installed.

With no files named, it builds seven families of networks in float32 and int8. Exits 1 if any ratio is under the floor.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import shapes
from racing import race

import edgewise
from edgewise import data, jit
from edgewise.benchmark.other_runtimes import RUNTIMES
from edgewise.benchmark.roofline import host_roofline
from edgewise.ops.semantics import graph_macs

FLOOR = 0.95
ROUNDS, BURST = 8, 15
HAS_OPENVINO = find_spec("openvino") and not find_spec("openvino_telemetry")
"""Install it with --no-deps. With its telemetry package, it would report over the network."""


def openvino_runner(path, inputs, threads):
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    settings["INFERENCE_PRECISION_HINT"] = "f32"  # left alone, it computes in bfloat16 where the processor can
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs)


def is_integer(model):
    return any(value.type.is_quantized for node in model.graph.nodes for value in node.outputs)


def compare(model, threads):
    """Its speed against the fastest of the others."""
    path = model.path
    inputs = [data.random_array(value.type) for value in model.graph.inputs]
    engine = edgewise.compile(model, threads)
    openers = [each.start for each in RUNTIMES.values() if each.format == model.format]
    openers += [openvino_runner] if HAS_OPENVINO else []
    ours, *theirs = race(
        [lambda: engine.run(inputs), *(each(path, inputs, threads) for each in openers)], ROUNDS, BURST
    )
    times = "".join(f"{ms:12.3f}" for ms in (ours, *theirs))
    limits = host_roofline(threads)
    peak = limits.integer_ops if is_integer(model) else limits.flops
    share = 2 * sum(graph_macs(model.graph)) / (ours / 1e3) / peak
    print(f"{path.name:42}{threads:7}{times}{min(theirs) / ours:8.2f}x{share:9.0%}", flush=True)
    return min(theirs) / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        models, ratios = map(edgewise.load, args.models or [*shapes.write_all(Path(folder))]), defaultdict(list)
        columns = "".join(f"{title:>12}" for title in ("edgewise", "its runtime", *["OpenVINO"] * bool(HAS_OPENVINO)))
        print(f"{'ms on ' + jit.host().cpu:42}threads{columns}    speed  of peak")
        for model in models:
            ratios["int8" if is_integer(model) else "float32"] += [compare(model, threads) for threads in args.threads]
    for kind, own in ratios.items():
        print(f"{kind}: geometric mean {statistics.geometric_mean(own):.2f}x, least {min(own):.2f}x (floor {FLOOR})")
    return min(map(min, ratios.values())) < FLOOR


if __name__ == "__main__":
    sys.exit(main())
