"""What a model's front end adds on a target, for live input: a stream, its stack, and one window's worth of frames."""

import math

from edgewise.devices import Target, latency
from edgewise.devices.findings import FrontEndCost
from edgewise.formats.firmware import FeatureCode

_CODE = {"micro": 2900, "float": 3300, "plain": 1000}
_SOFT_FLOAT_CODE, _SOFT_FLOAT_SLOWDOWN = 4400, {"micro": 2.4, "float": 40, "plain": 16}
_INSTRUCTIONS = {"micro": (36, 27, 9, 550), "float": (17, 21, 6, 120), "plain": (0, 0, 0, 23)}
"""For each point of each radix-4 stage, each sample of the FFT, each weight, and each band. They are fitted to
`benchmarks/front_ends.py` on an emulated Cortex-M4 with its FPU, and the slowdowns on a Cortex-M0+."""


def instructions_of(code: FeatureCode) -> int:
    """For a whole window."""
    front = code.front
    stage, sample, weight, band = _INSTRUCTIONS[_family(code)]
    # An odd radix takes a product for each pair of its points.
    stages = sum(1 if each.radix in (2, 4) else 1.3 * each.radix for each in code.stages)
    weights = sum(code.tables[name].size for name in ("weights", "cosines") if name in code.tables)
    frame = (
        stage * stages * front.fft / 2 + sample * front.fft + weight * weights + band * (front.mels or front.features)
    )
    return round(frame * front.frames)


def cost_of(code: FeatureCode, target: Target) -> FrontEndCost:
    """Its time is left out where the processor is not a microcontroller's, since it is then slight."""
    family, processor, time = _family(code), target.processor, None
    is_soft = processor is not None and processor.family == "cortex-m0"
    instructions = round(instructions_of(code) * (_SOFT_FLOAT_SLOWDOWN[family] if is_soft else 1))
    if processor and (costs := latency.costs(processor.family)).kind == "microcontroller":
        time = instructions * costs.cycles["instruction"] / processor.clock_mhz / 1000
    flash = (
        sum(4 * math.ceil(each.nbytes / 4) for each in code.tables.values())
        + _CODE[family]
        + _SOFT_FLOAT_CODE * is_soft
    )
    return FrontEndCost(code.front.summary, code.stream_bytes + code.stack_bytes, flash, instructions, time)


def _family(code: FeatureCode) -> str:
    return "micro" if code.front.kind == "micro" else "float" if code.front.is_spectral else "plain"
