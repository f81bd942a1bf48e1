"""The time and memory that `quantize` takes for MobileNetV2 224, on a folder of pictures. Each run is a new process.

Exits 1 if 200 pictures take over 30 s or 1 GB, or if they take over 5% more memory than a quarter as many do.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from networks import mobilenet_v2
from PIL import Image

import edgewise

BUDGET_SECONDS, BUDGET_BYTES, MAX_GROWTH = 30, 10**9, 1.05
PICTURE = (500, 375)
"""The usual size in ImageNet."""


def write_pictures(folder, count):
    folder.mkdir()
    for seed in range(count):
        coarse = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)
        Image.fromarray(coarse).resize(PICTURE, Image.Resampling.BICUBIC).save(folder / f"{seed}.jpg", quality=90)


def measured(model, pictures, count, scratch):
    """Seconds, and the peak of resident bytes. The code cache starts empty, as on a user's first run."""
    flags = ["--data", pictures, "--samples", str(count), "-o", scratch / "int8.tflite"]
    environment = os.environ | {"EDGEWISE_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "edgewise", "quantize", model, *flags], stdout=subprocess.DEVNULL, env=environment
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(child.returncode)
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="by default, one with random weights")
    parser.add_argument("--data", type=Path, help="a folder of pictures; by default, made-up ones")
    parser.add_argument("--count", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model, pictures = options.model or scratch / "mobilenet_v2.tflite", options.data or scratch / "pictures"
        if not options.model:
            edgewise.save(mobilenet_v2("float32"), model)
        if not options.data:
            write_pictures(pictures, options.count)
        results = {count: measured(model, pictures, count, scratch) for count in (options.count // 4, options.count)}
    for count, (seconds, peak) in results.items():
        print(f"{count:5} pictures{seconds:7.1f} s{peak / 1e6:7.0f} MB")
    (_, smaller), (seconds, peak) = results.values()
    return int(seconds > BUDGET_SECONDS or peak > min(BUDGET_BYTES, MAX_GROWTH * smaller))


if __name__ == "__main__":
    sys.exit(main())
