"""Is this machine set up well?"""

import contextlib
import math
import os
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import threadpoolctl

from edgewise import jit
from edgewise.benchmark import environment
from edgewise.benchmark.reference_loops import CROWDED, reference_loops
from edgewise.benchmark.roofline import Roofline, measure_roofline
from edgewise.jit import machine
from edgewise.jit.cache import CodeCache
from edgewise.jit.library import llvm_version
from edgewise.results import Result
from edgewise.units import plural

OPTIONAL = {
    "onnxruntime": "`bench --runtime onnxruntime`",
    "tflite-micro": "trying models in TFLite Micro itself",
    "coremltools": "Core ML files",
    "ray": "pipelines over a cluster",
}
"""Packages, each with what it is for."""
POOR_SCALING = 0.7
"""Under this share of one core's arithmetic for each thread, the threads share physical cores."""
_SELF_SCALING_DRIVERS = ("intel_pstate", "amd-pstate-epp")
"""Under these, powersave is the usual governor, and the clock still rises with the load."""


@dataclass(frozen=True)
class Finding:
    topic: str
    status: Literal["ok", "note", "problem"]
    """A note is about something optional or temporary. Only a problem makes the answer no."""
    text: str
    remedy: str | None = None


@dataclass(frozen=True)
class DoctorResult(Result):
    is_well: bool
    findings: tuple[Finding, ...]
    cpu: str
    vector_instructions: tuple[str, ...]
    usable_cores: int
    cpu_quota: float | None
    packages: dict[str, str | None]
    limits: Roofline


def doctor() -> DoctorResult:
    """Check what decides how fast edgewise runs here. The roofline is measured again, and cached for `bench`."""
    roofline = measure_roofline()
    packages = {name: environment.version_of(name) for name in ("edgewise", "numpy", "ai-edge-litert", *OPTIONAL)}
    findings = (
        _processor(),
        _cores(),
        *_blas(),
        *_variables(),
        _cache(),
        *_packages(packages),
        *_speed(roofline, measure_roofline(1) if roofline.threads > 1 else roofline),
    )
    return DoctorResult(
        is_well=all(each.status != "problem" for each in findings),
        findings=findings,
        cpu=jit.host().cpu,
        vector_instructions=environment.vector_instructions(),
        usable_cores=jit.usable_cores(),
        cpu_quota=machine.cpu_quota(),
        packages=packages,
        limits=roofline,
    )


def _processor() -> Finding:
    host, instructions = jit.host(), ", ".join(environment.vector_instructions()) or "none reported"
    text = f"{host.cpu}, {32 * host.lanes}-bit vectors ({instructions}); code by LLVM {llvm_version()}"
    if host.is_x86 and not (host.has("avx2") and host.has("fma")):
        remedy = "in a virtual machine or an emulator, pass the real processor through, as with QEMU's `-cpu host`"
        return Finding("Processor", "problem", f"{text}; without AVX2 and FMA, layers are several times slower", remedy)
    return Finding("Processor", "ok", text)


def _cores() -> Finding:
    present, allowed, usable = os.cpu_count() or 1, machine.allowed_cores(), jit.usable_cores()
    quota = machine.cpu_quota()
    limit = "no CPU quota" if quota is None else f"a quota of {quota:.3g}"
    text = f"{usable} usable: {present} present, {allowed} allowed by affinity, {limit}"
    if quota is not None and quota < usable:
        fewer = f", or pass --threads {math.floor(quota)}" if quota > 1 else ""
        remedy = f"raise the quota to {usable}, as with `docker run --cpus {usable}`{fewer}"
        return Finding("Cores", "problem", f"{text}; a busy process is throttled", remedy)
    if allowed < present and allowed == usable:
        return Finding(
            "Cores",
            "note",
            text,
            "if that is not intended, start it without an affinity, such as `taskset` or `start /affinity` sets",
        )
    return Finding("Cores", "ok", text)


def _blas() -> Iterator[Finding]:
    """The engine has its own kernels. BLAS runs only the operators that are left to NumPy."""
    usable, numpy = jit.usable_cores(), f"NumPy {np.__version__}"
    libraries = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
    for each in libraries:
        text = f"{numpy} with {each['internal_api']} {each['version']}, on {plural(each['num_threads'], 'thread')}"
        if each["num_threads"] > usable:
            variable = f"{each['internal_api'].upper()}_NUM_THREADS"
            yield Finding("BLAS", "problem", f"{text}, for only {plural(usable, 'core')}", f"set {variable}={usable}")
        else:
            yield Finding("BLAS", "ok", text)
    if not libraries:
        built_with = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {}).get("name", "")
        if "accelerate" in built_with.lower():  # Apple's, which has no threads to ask about
            yield Finding("BLAS", "ok", f"{numpy} with Accelerate")
        else:
            text = f"{numpy} has no optimized BLAS, so operators that fall back to NumPy are slow"
            yield Finding("BLAS", "problem", text, "run `pip install --force-reinstall --only-binary :all: numpy`")


def _variables() -> Iterator[Finding]:
    usable, variables = jit.usable_cores(), environment.thread_variables()
    if not variables:
        yield Finding("Variables", "ok", "no thread-count variable is set")
    for name, value in variables.items():
        setting, count = f"{name}={value}", value.partition(",")[0].strip()  # OpenMP takes one for each level
        if not name.endswith(("_THREADS", "_LIMIT")):
            is_idle = name == "OMP_WAIT_POLICY" and value.lower() == "passive"
            text = f"{setting} may make OpenMP's threads pin the process, or spin beside the engine's"
            yield (
                Finding("Variables", "ok", setting) if is_idle else Finding("Variables", "note", text, f"unset {name}")
            )
        elif not (count.isascii() and count.isdecimal() and len(count) < 10 and int(count)):
            yield Finding("Variables", "problem", f"{setting} is not a number of threads", f"unset {name}")
        elif int(count) > usable and name.endswith("_THREADS"):
            text = f"{setting} asks for more threads than the {plural(usable, 'usable core')}"
            yield Finding("Variables", "problem", text, f"set {name}={usable}")
        else:
            yield Finding("Variables", "ok", f"{setting}, which the engine ignores: it takes --threads")


def _cache() -> Finding:
    cache, elsewhere = CodeCache(), "set EDGEWISE_CACHE_DIR to a folder that only you can write"
    if problem := cache.problem or (None if cache.put("trial", b"") else "it cannot be written, or the disk is full"):
        return Finding("Cache", "problem", f"{cache.folder}: {problem}, so every run compiles again", elsewhere)
    sizes = []
    with contextlib.suppress(OSError):  # another process may be trimming it
        (cache.folder / "trial").unlink()
        sizes = [entry.stat().st_size for entry in cache.folder.iterdir()]
    return Finding("Cache", "ok", f"{cache.folder}: {plural(len(sizes), 'file')}, {sum(sizes) / 1e3:,.0f} kB")


def _packages(versions: dict[str, str | None]) -> Iterator[Finding]:
    present = [f"{name} {versions[name]}" for name in ("ai-edge-litert", *OPTIONAL) if versions[name]]
    yield Finding("Runtimes", "ok", ", ".join(present) or "none")
    for name, use in OPTIONAL.items():
        if not versions[name]:
            yield Finding(
                "Runtimes", "note", f"{name} is not installed; it is needed for {use}", f"run `pip install {name}`"
            )


def _speed(roofline: Roofline, single: Roofline) -> Iterator[Finding]:
    for each in dict.fromkeys([single, roofline]):
        arithmetic = f"{each.flops / 1e9:,.0f} GFLOP/s in float32, {each.integer_ops / 1e9:,.0f} GOP/s in int8"
        text = f"{plural(each.threads, 'thread')}: {arithmetic}, {each.bandwidth / 1e9:,.1f} GB/s from memory"
        yield Finding("Measured", "ok", text)
    if (gain := roofline.flops / single.flops) < POOR_SCALING * roofline.threads:
        text = (
            f"{roofline.threads} threads do only {gain:.1f} times the work of one, so some share a core or are slower"
        )
        yield Finding("Measured", "note", text, f"try --threads {max(round(gain), 1)} as well")
    with reference_loops(roofline.threads) as measure_host:
        crowding = statistics.median(measure_host().crowding for _ in range(9))
    if crowding >= CROWDED:
        text = f"other processes are taking {1 - 1 / crowding:.0%} of the cores' time"
        yield Finding("Measured", "note", text, "stop them before you time anything")
    if environment.governor() == "powersave" and environment.cpufreq("scaling_driver") not in _SELF_SCALING_DRIVERS:
        text = "the governor is powersave, which holds the clock at its lowest"
        yield Finding("Clock", "problem", text, "run `sudo cpupower frequency-set -g performance`")
