"""Standalone firmware, built by Arm's GCC and counted under QEMU, as a Markdown table.

With no file it builds MobileNetV2. `--baselines` is a CSV of what TFLite Micro took, with the columns file, core,
instructions, min_arena_bytes and firmware_flash_bytes; its files, which lie beside it, are then the default.
Exits 1 if an export takes over a minute.
"""

import argparse
import csv
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from judges import timed_command
from networks import mobilenet_v2

import edgewise

TARGETS = {"cortex-m4": "stm32l4r5", "cortex-m55": "ra8d1", "cortex-m0plus": "rp2040"}
BUDGET_SECONDS = 60


def built(scratch):
    pictures = np.random.default_rng(0).uniform(-1, 1, (8, 224, 224, 3)).astype(np.float32)
    np.save(scratch / "pictures.npy", pictures)
    return edgewise.quantize(mobilenet_v2(), scratch / "pictures.npy", scratch / "mobilenet_v2.tflite").output


def row(path, baselines, scratch, ratios):
    """It gives the seconds of the slowest export."""
    macs, cells, slowest = edgewise.check(path, "cortex-m4").model.macs, [path.stem], 0

    def beside(figure, core, key, text):
        if not (theirs := baselines.get((path.name, core), {}).get(key)):
            return text
        ratios[core, key].append(int(theirs) / figure if key == "instructions" else figure / int(theirs))
        return f"{text} ({ratios[core, key][-1]:.2f}x)"

    export = ("export", path, "--standalone", "-o", scratch / "net", "--name", "net", "--flash", "16MiB", "-t")
    for core, target in TARGETS.items():
        flags = (*export, target, "--ram", baselines.get((path.name, core), {}).get("min_arena_bytes", "3MiB"))
        slowest = max(slowest, timed_command(*flags)[0])
        compiled = timed_command(*flags, "--verify")[1]["standalone"]["compiled"]
        run = compiled["measured"]
        cells += [
            beside(run["instructions"], core, "instructions", f"{run['instructions'] / macs:.2f}"),
            f"{compiled['cycles'] / macs:.2f}",
        ]
        if core == "cortex-m4":
            flash = beside(run["flash_bytes"], core, "firmware_flash_bytes", f"{run['flash_bytes']:,}")
    small = timed_command(*export, TARGETS["cortex-m4"], "--ram", "3MiB", "--smallest", "--verify")[1]
    ram = small["arena_bytes"] + small["standalone"]["compiled"]["measured"]["stack_bytes"]
    print(f"| {' | '.join([*cells, beside(ram, 'cortex-m4', 'min_arena_bytes', f'{ram:,}'), flash])} |", flush=True)
    return slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--baselines", type=Path)
    args = parser.parse_args()
    rows = csv.DictReader(args.baselines.read_text().splitlines()) if args.baselines else ()
    baselines, ratios = {(each["file"], each["core"]): each for each in rows}, defaultdict(list)
    print("| Model | M4 | cycles | M55 | cycles | M0+ | cycles | RAM, B | Flash, B |\n" + "|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as name:
        listed = [args.baselines.with_name(file) for file in dict.fromkeys(file for file, _ in baselines)]
        slowest = max(row(path, baselines, Path(name), ratios) for path in args.files or listed or [built(Path(name))])
    if ratios:
        means = {key: f"{statistics.geometric_mean(each):.2f}x" for key, each in ratios.items()}
        speeds = " | ".join(f"{means[core, 'instructions']} |" for core in TARGETS)
        sizes = (means.get(("cortex-m4", key), "") for key in ("min_arena_bytes", "firmware_flash_bytes"))
        print(f"| Geometric mean | {speeds} | {' | '.join(sizes)} |")
    print(f"\nThe slowest export took {slowest:.1f} s.")
    return slowest > BUDGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
