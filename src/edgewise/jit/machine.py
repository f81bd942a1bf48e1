"""The processor that code is generated for, and how much of it this process may use."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from edgewise import system
from edgewise.system import allowed_cores as allowed_cores


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: tuple[str, ...]
    lanes: int
    """32-bit elements in a vector. Any width is correct on any processor, since LLVM splits wider ones."""
    registers: int
    first_cache: int = 2**15
    second_cache: int = 2**19
    """A core's, in bytes."""

    @classmethod
    def named(cls, triple: str, cpu: str, features: Iterable[str] = ()) -> "Machine":
        """In LLVM's terms, as in `named("aarch64-unknown-linux-gnu", "cortex-a76", ["+dotprod"])`."""
        features = tuple(features)
        lanes = 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4
        return cls(triple, cpu, features, lanes, 32 if lanes == 16 or not triple.startswith("x86_64") else 16)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        """Only listed features count, not what the processor's name implies."""
        return f"+{feature}" in self.features


@functools.cache
def host() -> Machine:
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot ask on some systems, such as macOS on Arm
        features = []
    triple = system.loadable_triple(llvm.get_process_triple())
    if triple.startswith(("aarch64", "arm64")):
        features = [*filter(None, features), "+neon", "+dotprod" if system.has_arm_dot_products() else "-dotprod"]
    usual, (first, second) = Machine.named(triple, llvm.get_host_cpu_name(), features), system.cache_bytes()
    # A larger second level is shared by a cluster of cores.
    return replace(usual, first_cache=first or usual.first_cache, second_cache=min(second or usual.second_cache, 2**21))


def usable_cores() -> int:
    """The cores that this process may run on, and no more than its container's CPU quota allows."""
    quota = cpu_quota()
    return allowed_cores() if quota is None else min(allowed_cores(), math.ceil(quota))


@functools.cache
def cpu_quota(root: Path = Path("/")) -> float | None:
    """In cores: the tightest limit on this process's control group or on any above it, under cgroup 1 or 2."""
    quotas = []
    for group in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
                quota, period = (int(word) for name in names for word in (group / name).read_bytes().split())
                if quota > 0 and period > 0:
                    quotas.append(quota / period)
    return min(quotas, default=None)


def _control_groups(root: Path) -> Iterator[Path]:
    """Some may not exist: a container sees its own group at the top, whatever path the kernel gives it."""
    top = root / "sys/fs/cgroup"
    yield top
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (top / ("cpu" if controllers else "") / each for each in (group, *group.parents))
