"""How long a user waits: for `--help`, for `check`, for a first and a cached compile, and for `fit`.

Each is a new process. With no files named, it builds MobileNetV2 224 in float32 and int8.
Exits 1 if a median is over its budget.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from networks import mobilenet_v2

import edgewise

REPEATS = 5
FITS = ("-t tflm-host --ram 512KiB", "-t tflm-host --smallest", "-t xcore-ai --smallest")
COMPILE = """
import sys, time, edgewise
model = edgewise.load(sys.argv[1])
start = time.perf_counter()
edgewise.compile(model)
print(time.perf_counter() - start)
"""


def command_seconds(*words):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "edgewise", *map(str, words)], capture_output=True, text=True)
    if done.stderr:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def compile_seconds(path, cache):
    """With the import of LLVM, and without reading the file."""
    environment = os.environ | {"EDGEWISE_CACHE_DIR": str(cache)}
    return float(subprocess.check_output([sys.executable, "-c", COMPILE, path], env=environment))


def within(budget, label, seconds):
    median = statistics.median(seconds)
    print(f"{label:70}{median:6.2f} s  (budget {budget} s)", flush=True)
    return median < budget


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    models = parser.parse_args().models
    held = [within(0.3, "--help", [command_seconds("--help") for _ in range(REPEATS)])]
    with tempfile.TemporaryDirectory() as folder:
        if not models:
            for dtype in ("float32", "int8"):
                models.append(Path(folder, f"mobilenet_v2_224_{dtype}.tflite"))
                edgewise.save(mobilenet_v2(dtype), models[-1])
        for path in models:
            caches = [tempfile.mkdtemp(dir=folder) for _ in range(REPEATS)]
            checks = [command_seconds("check", path, "-t", "tflm-host", "--ram", "512KiB") for _ in caches]
            held.append(within(1, f"{path.name}: check", checks))
            held.append(within(3, f"{path.name}: check, all targets", [command_seconds("check", path) for _ in caches]))
            held.append(within(5, f"{path.name}: first compile", [compile_seconds(path, each) for each in caches]))
            held.append(within(0.5, f"{path.name}: cached compile", [compile_seconds(path, each) for each in caches]))
            if edgewise.load(path).graph.inputs[0].type.is_quantized:
                for flags in FITS:
                    seconds = command_seconds("fit", path, *flags.split(), "-o", Path(folder, "fitted.tflite"))
                    held.append(within(30, f"{path.name}: fit {flags}", [seconds]))
    print(f"{sum(held)} of {len(held)} within budget")
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
