"""All that differs between Linux, macOS and Windows. No other module asks which of them it runs on."""

import contextlib
import ctypes
import functools
import glob
import mmap
import os
import re
import shlex
import signal
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import byref, c_size_t, c_uint32, c_void_p, c_wchar_p
from pathlib import Path
from typing import NamedTuple

EDGE_TPU_LIBRARY = {"win32": "edgetpu.dll", "darwin": "libedgetpu.1.dylib"}.get(sys.platform, "libedgetpu.so.1")
ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_HUGE_PAGE = 2**21


@functools.cache
def _library(name: str = "kernel32") -> ctypes.CDLL:
    """A DLL of Windows, or elsewhere the C library."""
    return ctypes.CDLL(name if sys.platform == "win32" else None)


# Generated code


class NativeCalls(NamedTuple):
    """The system's functions that the scheduler calls. By default they are POSIX's."""

    clocks: tuple[int, int] | None
    """For `clock_gettime`: a precise clock, and one that is cheap to read. None for Windows' counters."""
    lock: str = "pthread_mutex_lock"
    unlock: str = "pthread_mutex_unlock"
    wait: str = "pthread_cond_wait"
    wake_all: str = "pthread_cond_broadcast"
    give_way: str = "sched_yield"


def native_calls(triple: str) -> NativeCalls:
    """For the system that an LLVM triple names, which need not be this one."""
    if "windows" in triple:
        locks = "AcquireSRWLockExclusive", "ReleaseSRWLockExclusive"
        return NativeCalls(None, *locks, "SleepConditionVariableSRW", "WakeAllConditionVariable", "SwitchToThread")
    # macOS: CLOCK_UPTIME_RAW, as its CLOCK_MONOTONIC counts microseconds. Linux: CLOCK_MONOTONIC, and its coarse form.
    return NativeCalls((8, 8) if "apple" in triple else (1, 6))


def loadable_triple(triple: str) -> str:
    """LLVM's loader for COFF cannot call a DLL that is over 2 GiB away. This keeps Windows' ABI, in ELF objects."""
    return f"{triple}-elf" if "windows" in triple else triple


def pinned_symbols() -> dict[str, int]:
    """What LLVM calls by itself, where a search of the loaded libraries may find another. __chkstk probes the stack."""
    homes = {"__chkstk": "ntdll", **dict.fromkeys(("memset", "memcpy", "memmove"), "ucrtbase")}
    found = {name: _library(home)[name] for name, home in homes.items()} if sys.platform == "win32" else {}
    return {name: ctypes.cast(function, c_void_p).value or 0 for name, function in found.items()}


# Threads and processes


def initialize_locks(mutex: int, condition: int) -> None:
    """At those addresses, each with 128 zeroed bytes, which is all that Windows needs."""
    if sys.platform != "win32":
        _library().pthread_mutex_init(c_void_p(mutex), None)
        _library().pthread_cond_init(c_void_p(condition), None)


def start_thread(function: int, argument: int) -> int | None:
    """A native thread's handle, or None if the system refuses one. It takes none of the application's signals."""
    if sys.platform == "win32":
        create = _library().CreateThread
        create.restype = c_void_p
        return create(None, c_size_t(0), c_void_p(function), c_void_p(argument), 0, None) or None
    handle, mask = c_void_p(), signal.pthread_sigmask(signal.SIG_BLOCK, ())
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)  # the thread inherits the mask
        failed = _library().pthread_create(byref(handle), None, c_void_p(function), c_void_p(argument))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return None if failed else handle.value


def join_thread(handle: int) -> None:
    if sys.platform == "win32":
        _library().WaitForSingleObject(c_void_p(handle), -1)
        _library().CloseHandle(c_void_p(handle))
    else:
        _library().pthread_join(c_void_p(handle), None)


def around_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there are forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def huge_pages(size: int) -> memoryview | None:
    """Zeroed memory on 2 MiB pages, where the system gives those for the asking."""
    if sys.platform != "linux":
        return None
    block = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel that was built without them
        block.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(block)[-ctypes.addressof(ctypes.c_char.from_buffer(block)) % _HUGE_PAGE :][:size]


def peak_resident_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        counters = (c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is PeakWorkingSetSize
        _library().K32GetProcessMemoryInfo(c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[1])
    import resource

    with contextlib.suppress(OSError):  # Linux's `getrusage` would count that of the process which started this one
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


# The processor


def allowed_cores() -> int:
    """By the process's affinity."""
    if sys.platform == "win32":
        own, every = c_size_t(), c_size_t()
        _library().GetProcessAffinityMask(c_void_p(-1), byref(own), byref(every))
        return own.value.bit_count() or os.cpu_count() or 1  # there is no mask for over 64 cores
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def has_arm_dot_products() -> bool:
    """Ask only on 64-bit Arm. LLVM lists this feature on none of the three systems."""
    if sys.platform == "win32":
        return bool(_library().IsProcessorFeaturePresent(43))  # PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
    if sys.platform == "darwin":
        return _sysctl("hw.optional.arm.FEAT_DotProd") != 0
    return bool(_library().getauxval(16) >> 20 & 1)  # HWCAP_ASIMDDP in AT_HWCAP


def cache_bytes() -> tuple[int | None, int | None]:
    """A core's first-level data cache, and its second-level cache, where the system tells."""
    if sys.platform == "darwin":  # of the performance cores, several of which share the second
        first, second, cores = (
            _sysctl(f"hw.perflevel0.{name}") for name in ("l1dcachesize", "l2cachesize", "cpusperl2")
        )
        return first, second and second // (cores or 1)
    sizes: dict[int, int] = {}
    if sys.platform == "win32":
        table, length = ctypes.create_string_buffer(2**16), c_uint32(2**16)
        if _library().GetLogicalProcessorInformation(table, byref(length)):
            records = struct.iter_unpack("<8xI4xB3xII4x", table[: length.value])
            sizes = {
                level: size for kind, level, size, use in reversed([*records]) if kind == 2 and use != 1
            }  # caches, not of code
    else:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            with contextlib.suppress(OSError, ValueError):
                level, size, use = ((folder / name).read_bytes().strip() for name in ("level", "size", "type"))
                sizes |= {} if use == b"Instruction" else {int(level): int(size.removesuffix(b"K")) * 1024}
    return sizes.get(1), sizes.get(2)


def _sysctl(name: str) -> int | None:
    """None for a name that this macOS lacks. Before macOS 12 that is every FEAT_, and every such Mac is an M1."""
    number, size = ctypes.c_int64(), c_size_t(8)
    return (
        None if _library().sysctlbyname(name.encode(), byref(number), byref(size), None, c_size_t(0)) else number.value
    )


# Files


def move(source: Path, target: Path) -> None:
    """Rename, over any file. On Windows a virus scanner or an indexer holds a new file open for a moment."""
    for pause in (0.01, 0.05, 0.2, 0.5, 1.0) if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def others_can_write(folder: Path) -> bool:
    if sys.platform != "win32":
        status = folder.stat()
        return status.st_uid != os.geteuid() or bool(status.st_mode & 0o022)
    security, descriptor, text = _library("advapi32"), c_void_p(), c_wchar_p()
    security.GetNamedSecurityInfoW(str(folder), 1, 4, None, None, None, None, byref(descriptor))  # a file's DACL
    security.ConvertSecurityDescriptorToStringSecurityDescriptorW(descriptor, 1, 4, byref(text), None)
    rules = text.value or "NO_ACCESS_CONTROL"
    _library().LocalFree(descriptor), _library().LocalFree(text)
    # In SDDL: what is granted to everyone, or to authenticated, built-in, interactive or domain users, or guests.
    grants = re.findall(r"\(A;\w*;(\w+);;;(?:WD|AU|BU|IU|DU|BG)\)", rules)
    writes = (int(g, 16) & 0x500C0046 if g[0] == "0" else re.match("(..)*(FA|FW|GA|GW|DC|LC|WD|WO)", g) for g in grants)
    return "NO_ACCESS_CONTROL" in rules or any(writes)


# The command line


def command_line(words: Iterable[object]) -> str:
    """To paste into this system's shells."""
    return (windows_command_line if sys.platform == "win32" else shlex.join)(map(str, words))


def quoted(word: object) -> str:
    return command_line([word])


def windows_command_line(words: Iterable[str]) -> str:
    """For both cmd and PowerShell.

    They share no way to write $NAME, %NAME%, a backtick or a curly quote. Those get PowerShell's escape, a backtick,
    which in cmd misspells the word but runs nothing.
    """

    def quote(word: str) -> str:
        if re.fullmatch(r"(--)?[\w./\\][\w./\\:=+-]*%?|-\w", word):
            return word
        word = re.sub(r"[`\u201c-\u201e]|\$(?=[\w{(?^$:])", r"`\g<0>", word)
        word = re.sub(r"%[^%:]+(?=[%:])", r"\g<0>`", word)
        return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'

    return " ".join(map(quote, words))


def split_command(command: str) -> list[str]:
    """As the system's shell would. On Windows a backslash is part of a path."""
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)


def expanded(arguments: Sequence[str]) -> Iterator[str]:
    """With * and ~ expanded, which Windows' shells leave to the program."""
    for word in arguments:
        if sys.platform == "win32":
            word = str(Path.home()) + word[1:] if word.startswith(("~/", "~\\")) else word
            names = glob.glob(word.replace("[", "[[]")) if re.search("[*?]", word) else []  # noqa: PTH207
            yield from sorted(names) or [word]
        else:
            yield word


def stream_encoding() -> str | None:
    """For standard output, or None for Python's choice. On Windows, that is a code page once it is redirected."""
    return "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
