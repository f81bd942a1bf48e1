"""What a time depends on besides the model: the host, and the software that runs it."""

import contextlib
import hashlib
import importlib.metadata
import os
import platform
from pathlib import Path

import threadpoolctl

from edgewise import jit
from edgewise.benchmark.recording import Facts
from edgewise.jit.library import llvm_version
from edgewise.jit.machine import cpu_quota
from edgewise.system import allowed_cores

VECTOR_INSTRUCTIONS = (
    *("sse4.2", "avx", "avx2", "fma", "avxvnni", "avx512f", "avx512bw", "avx512vnni"),
    *("neon", "dotprod", "i8mm", "sve"),
)
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OMP_WAIT_POLICY", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"),
    *("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)
_RUNNING_CODE = ("engine", "jit", "kernels", "ops", "passes")


def vector_instructions() -> tuple[str, ...]:
    return tuple(filter(jit.host().has, VECTOR_INSTRUCTIONS))


def thread_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}


def cpufreq(setting: str) -> str | None:
    """One of Linux's frequency scaling settings, where there are any."""
    with contextlib.suppress(OSError):
        return Path("/sys/devices/system/cpu/cpu0/cpufreq", setting).read_text("utf-8").strip()
    return None


def governor() -> str | None:
    return cpufreq("scaling_governor")


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def host_facts(threads: int) -> Facts:
    facts = {
        "processor": jit.host().cpu,
        "vector instructions": " ".join(vector_instructions()),
        "threads": threads,
        "cores": allowed_cores(),
        "CPU quota": cpu_quota(),
        "governor": governor(),
        "system": f"{platform.system()} {platform.release()}",
        **thread_variables(),
    }
    return {what: str(fact) for what, fact in facts.items() if fact is not None}


def software_facts(package: str) -> Facts:
    """Of edgewise itself, or of the package that holds another runtime."""
    facts = {package: version_of(package), "Python": platform.python_version(), "NumPy": version_of("numpy")}
    if package == "edgewise":
        libraries = (each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas")
        blas = next((f"{each['internal_api']} {each['version']}" for each in libraries), None)
        facts |= {"engine's source": _source_digest(), "LLVM": llvm_version(), "BLAS": blas}
    return {what: fact for what, fact in facts.items() if fact}


def _source_digest() -> str:
    """Tells two checkouts apart, whose version numbers are the same."""
    top = Path(__file__).parent.parent
    paths = sorted(path for package in _RUNNING_CODE for path in (top / package).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:12]
