"""Fit the latency constants to published timings, and print each family's leave-one-model-out error.

    python tools/fit_latency.py TABLE.csv MODELS [--write]

The table has the columns device, runtime, model and latency_ms. MODELS is a folder with the files that `FILES` names.
A time is a sum of counted work times cycles, so the fit is least squares on the relative error, within physical bounds.
"""

import argparse
import csv
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import edgewise
from edgewise.devices import latency
from edgewise.devices.latency.costs import CONSTANTS, MIN_MODELS
from edgewise.devices.xcore import lowering
from edgewise.files import write_file
from edgewise.graph import Graph
from edgewise.ops import DepthwiseConv

FILES = {
    "ad01_int8.tflite": "anomaly_autoencoder_int8.tflite",
    "pretrainedResnet_quant.tflite": "resnet8_int8.tflite",
    "vww_96_int8.tflite": "vww_96_int8.tflite",
    "vww_quant.tflite": "vww_96_int8.tflite",  # the same network, with other weights
    "TFLM person_detection example": "person_detect_int8.tflite",
    "mcunet-5fps_vww.tflite": "mcunet_vww_int8.tflite",
}


class Setup(NamedTuple):
    """Which rows count, by how their device and runtime begin. Vendors' own compilers are up to 4x faster."""

    device: str
    runtime: str
    family: str
    mhz: float
    is_own_runtime: bool = True
    threads: int = 1
    reference_depthwise: int = 0
    """How many of the first depthwise layers fell to the reference kernel. Which they were is not published."""


SETUPS = [
    Setup("STM32G0B1", "Bosch HALE", "cortex-m0", 64, is_own_runtime=False),  # the only M0+ with these models
    Setup("RA6M4", "TFLM + CMSIS-NN", "cortex-m4", 200),
    Setup("STM32L4R5", "microTVM + CMSIS-NN", "cortex-m4", 120),
    Setup("nRF5340", "microTVM + CMSIS-NN", "cortex-m4", 128),
    Setup("STM32H743", "CMSIS-NN", "cortex-m7", 400),
    Setup("STM32H743", "TFLM reference", "cortex-m7", 400),
    Setup("RA8D1", "TFLM + CMSIS-NN", "cortex-m85", 480),
    Setup("ESP32-S3", "TFLM + ESP-NN", "xtensa-lx7", 240),
    Setup("ESP32-S3", "TFLM reference", "xtensa-lx7", 240),
    Setup("xcore.ai", "xcore-opt 1 thread; 2 depthwise", "xcore", 600, reference_depthwise=2),
    Setup("xcore.ai", "xcore-opt 1 thread; conv", "xcore", 600),
    Setup("xcore.ai", "xcore-opt 5 threads", "xcore", 600, threads=5),
]

SCALAR_KINDS = ("mac", "reference_mac", "output", "weight", "copy")
XCORE_KINDS = ("vector", "operator", "reference_mac", "output", "copy")
# No published timing tells these apart from the rest. A copy is a load, a store and a branch for each word, and so
# is the fetch of a weight. An xcore thread gets one cycle in five, and takes 20 instructions for an element.
ASSUMED = {"copy": 0.75, "weight": 0.75, "xcore copy": 3.75, "xcore output": 100.0}
LEAST = {"cortex-m85 mac": 0.125}
"""Helium's peak is eight int8 products a cycle."""


def constant(family: str, kind: str) -> str:
    """Rescaling an output is the same C on every core; only the inner loops differ."""
    if family in ("xcore", "cortex-m0") and kind == "output":  # an M0+ has no 64-bit product
        return f"{family} {kind}"
    if family == "xcore" or kind == "mac" or (kind == "reference_mac" and family == "xtensa-lx7"):
        return f"{family} {kind}"
    return kind


class Timing(NamedTuple):
    setup: Setup
    model: str
    cycles: float
    work: Counter[str]
    """By the name of its constant."""


def works(graph: Graph, setup: Setup) -> Iterator[latency.Work]:
    if setup.family != "xcore":
        yield from (latency.scalar_work(node, is_optimised="reference" not in setup.runtime) for node in graph.nodes)
        return
    slow = [node for node in graph.nodes if isinstance(node.op, DepthwiseConv)][: setup.reference_depthwise]
    for step in lowering.lower(graph, setup.threads):
        is_slow = step.node in slow and step.is_threaded
        yield (replace(step, work=lowering.reference_work(step.node)) if is_slow else step).timed(setup.threads)


def timings(table: Path, models: Path) -> Iterator[Timing]:
    with table.open(newline="") as file:
        for row in csv.DictReader(file):
            for setup in SETUPS:
                is_meant = row["device"].startswith(setup.device) and row["runtime"].startswith(setup.runtime)
                if is_meant and row["model"] in FILES:
                    total: Counter[str] = Counter()
                    for work in works(edgewise.load(models / FILES[row["model"]]).graph, setup):
                        total.update({constant(setup.family, kind): amount for kind, amount in work.items()})
                    yield Timing(setup, FILES[row["model"]], float(row["latency_ms"]) * setup.mhz * 1000, total)


def fitted(rows: Sequence[Timing]) -> dict[str, float]:
    names = sorted({name for row in rows for name in row.work} - ASSUMED.keys())
    held = dict(ASSUMED)
    while True:
        wanted = [1 - predicted(row, held) / row.cycles for row in rows]
        shares = np.array([[row.work[name] / row.cycles for name in names] for row in rows])
        scales = shares.max(axis=0)
        solution = np.linalg.lstsq(shares / scales, wanted)[0] / scales
        margins = (solution - [LEAST.get(name, 0) for name in names]) * scales
        if margins.min() >= 0:
            return held | dict(zip(names, solution.tolist(), strict=True))
        name = names.pop(int(margins.argmin()))
        held[name] = LEAST.get(name, 0)


def predicted(row: Timing, cycles: dict[str, float]) -> float:
    return sum(amount * cycles.get(name, 0) for name, amount in row.work.items())


def left_out_errors(rows: Sequence[Timing], family: str) -> list[float]:
    """A model is left out on every device at once. Nothing, if too few were timed."""
    own = [row for row in rows if row.setup.family == family]
    if len({row.model for row in own}) < MIN_MODELS:
        return []
    fits = {model: fitted([row for row in rows if row.model != model]) for model in {row.model for row in own}}
    return [abs(predicted(row, fits[row.model]) / row.cycles - 1) for row in own]


def constants_file(rows: Sequence[Timing]) -> str:
    cycles, lines = fitted(rows), ["# Cycles for each kind of work. Written by tools/fit_latency.py.", "version = 1"]
    for family in dict.fromkeys(setup.family for setup in SETUPS):
        own = [row for row in rows if row.setup.family == family]
        kinds = XCORE_KINDS if family == "xcore" else SCALAR_KINDS
        listed = ", ".join(f"{kind} = {float(f'{cycles[constant(family, kind)]:.3g}')}" for kind in kinds)
        lines += ["", f"[families.{family}]", f"cycles = {{ {listed} }}", f"models = {len({r.model for r in own})}"]
        if (errors := left_out_errors(rows, family)) and all(row.setup.is_own_runtime for row in own):
            lines.append(f"error = {statistics.median(errors):.2f}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the package's constants")
    args = parser.parse_args()
    rows = list(timings(args.table, args.models))
    cycles, everything = fitted(rows), []
    print(f"{'family':12}{'rows':>5}{'fitted':>9}{'left out':>10}{'worst':>7}")
    for family in dict.fromkeys(setup.family for setup in SETUPS):
        own = [abs(predicted(row, cycles) / row.cycles - 1) for row in rows if row.setup.family == family]
        everything += (errors := left_out_errors(rows, family))
        left_out = f"{statistics.median(errors):10.0%}{max(errors):7.0%}" if errors else "  uncalibrated"
        print(f"{family:12}{len(own):5}{statistics.median(own):9.0%}{left_out}")
    print(f"median of all {len(everything)} left out: {statistics.median(everything):.0%}")
    if args.write:
        write_file(CONSTANTS, constants_file(rows).encode())


if __name__ == "__main__":
    main()
