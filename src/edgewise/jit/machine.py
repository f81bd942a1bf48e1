"""The processor that code is generated for."""

import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: tuple[str, ...]
    lanes: int
    """32-bit elements in a vector. Any width is correct on any processor, since LLVM splits wider ones."""
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features


@functools.cache
def host() -> Machine:
    triple = llvm.get_process_triple()
    try:
        features = tuple(llvm.get_host_cpu_features().flatten().split(","))
    except RuntimeError:  # LLVM cannot ask on some systems; the processor's name then implies them
        features = ()
    lanes = 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4
    registers = 32 if lanes == 16 or not triple.startswith("x86_64") else 16
    return Machine(triple, llvm.get_host_cpu_name(), features, lanes, registers)


def usable_cores() -> int:
    """The cores that this process may run on, and no more than its container's quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        return cores
