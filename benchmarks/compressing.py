"""`compress` on a classifier: accuracy against MACs, drawn as an SVG, and what each ingredient adds.

Accuracy is of the written int8 file, on `--test`, which `compress` never sees. Each ingredient is taken away in turn
at the budget `--ablate`. Two run at a time, each on one thread in a process of its own.
Exits 1 if the memory of one is over 2 GB.
"""

import argparse
import contextlib
import itertools
import math
import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import edgewise
from edgewise.compression import cuts, examples, lessons, search, student

TARGET, MOST_BYTES = "stm32l4r5", 2e9


def one_ratio(_, cutter, gauge, *__):
    return search.cut_evenly(cutter, gauge)


def independent(covariance, whole=cuts._inverse):
    """Then no channel can stand in for another."""
    return whole(np.diag(covariance) if covariance.ndim == 2 else covariance)


def few(self, _, *rest, read=examples.Examples.read):
    return read(self, len(self.data) // 4, *rest)


WITHOUT = {
    "A smaller input": ({"methods": ["channels,blocks,rank,int4"]}, None),
    "Spending by measured loss": ({}, (search, "cut_down", one_ratio)),
    "Refitting the next layer": ({}, (cuts, "_inverse", independent)),
    "Muon, in place of Adam": ({}, (student, "OPTIMIZER", "adamw")),
    "Distillation": ({}, (lessons, "DISTILLATION", 0)),
    "Augmentation": ({"augment": ["none"]}, None),
    "Dropping blocks": ({"methods": ["channels,input,rank,int4"]}, None),
    "Three quarters of the data": ({}, (examples.Examples, "read", few)),
}


def run(args, share, lacking=None):
    flags, patch = WITHOUT.get(lacking, ({}, None))
    macs = int(share * edgewise.check(args.model, TARGET).model.macs)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(*patch) if patch else contextlib.nullcontext():
        path, given = Path(folder, "small.tflite"), {"max_macs": macs, "time": args.time, "pixels": args.pixels}
        given["threads"] = 1
        after = edgewise.compress(args.model, TARGET, args.data, path, **given, **flags).after
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return after.cost.macs, edgewise.evaluate(path, args.test, threads=1).accuracy, after.input_shape, peak


def drawn(points):
    """The last is the original."""
    (left, right), scores = (math.log(points[i][0]) for i in (0, -1)), [each[1] for each in points]
    low, high = min(scores) - 0.01, max(scores) + 0.01
    places = [
        (50 + 500 * (math.log(x) - left) / (right - left), 220 - 190 * (y - low) / (high - low)) for x, y in points
    ]
    line = " ".join(f"{x:.0f},{y:.0f}" for x, y in places[:-1])
    marks = (
        f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="{color}"/><text x="{x:.0f}" y="{y - 10:.0f}">{score:.1%}</text>'
        f'<text x="{x:.0f}" y="246">{macs / 1e6:.2g}M</text>\n'
        for (x, y), (macs, score), color in zip(
            places, points, [*["#3274c8"] * (len(points) - 1), "#e08a1e"], strict=True
        )
    )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 275" width="600" font-family="sans-serif" '
        'font-size="13" text-anchor="middle" fill="#667085">\n<path d="M20 230H580" stroke="#98a2b3"/>\n'
        f'<polyline points="{line}" fill="none" stroke="#3274c8"/>\n{"".join(marks)}'
        '<text x="300" y="268">MACs, on a log scale. Blue is compressed, and orange the original.</text>\n</svg>\n'
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--pixels", type=lambda text: tuple(map(float, text.split(","))))
    parser.add_argument("--time", default="80s")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.03, 0.08, 0.22, 0.485], help="of the MACs")
    parser.add_argument("--ablate", type=float, default=0.22)
    parser.add_argument("--svg", type=Path, default=Path("compressing.svg"))
    args = parser.parse_args()
    shares = sorted({*args.shares, args.ablate})
    cases = [*((share, None) for share in shares), *zip(itertools.repeat(args.ablate), WITHOUT)]
    print("| Without | MACs | Input | Accuracy | Peak memory |\n" + "|---" * 5 + "|")
    found = {}
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        for case, started in [(case, pool.apply_async(run, (args, *case))) for case in cases]:
            macs, accuracy, shape, peak = found[case] = started.get()
            change = f" ({(accuracy - found[case[0], None][1]) * 100:+.1f})" if case[1] else ""
            size = "x".join(map(str, shape[1:3]))
            print(f"| {case[1] or ''} | {macs:,} | {size} | {accuracy:.1%}{change} | {peak / 1e6:.0f} MB |", flush=True)
    original = (
        edgewise.check(args.model, TARGET).model.macs,
        edgewise.evaluate(args.model, args.test, pixels=args.pixels).accuracy,
    )
    args.svg.write_text(drawn([*(found[share, None][:2] for share in shares), original]))
    print(f"\nThe original has {original[0]:,} MACs, and is {original[1]:.1%} accurate. Wrote {args.svg}.")
    return max(each[3] for each in found.values()) > MOST_BYTES


if __name__ == "__main__":
    sys.exit(main())
