"""The most that this machine can do: arithmetic, and reading from each level of its memory."""

import hashlib
import platform
from dataclasses import dataclass

import msgspec
import numpy as np

from edgewise import jit
from edgewise.jit.cache import CodeCache
from edgewise.measure.probes import Course, FloatPeak, IntegerPeak, Reading, Track

VERSION = 1
CACHED_SIZES = (2**14, 2**17, 2**20, 2**23)
"""Bytes for each thread. Between them they fall in every level of cache."""
MEMORY_BYTES = 2**26
"""For all threads together, and at least 16 MiB for each: more than most last caches hold."""
ATTEMPTS = 3


@dataclass(frozen=True)
class Limits:
    """Measured, for all the threads together. Each is the best of a few attempts, since a limit is what can be had."""

    threads: int
    flops: float
    """Float32 operations a second. A multiply-accumulate is two."""
    integer_ops: float
    """The same for int8, by widening multiplies."""
    bandwidth: float
    """Bytes a second from main memory."""
    cache_bandwidths: tuple[tuple[int, float], ...]
    """Bytes a second, for data of each size in bytes."""

    def bandwidth_for(self, size: int) -> float:
        """The best that data of this size could get, if the caches held all that they can of it."""
        levels = [*self.cache_bandwidths, (MEMORY_BYTES, self.bandwidth)]
        return next((rate for least, rate in reversed(levels) if least <= size), levels[0][1])


def host_limits(threads: int | None = None, *, fresh: bool = False) -> Limits:
    """On so many threads, or on every usable core. They are measured once, and then kept beside the compiled code."""
    threads = min(threads or jit.usable_cores(), jit.usable_cores())
    cache, subject = CodeCache(), (VERSION, platform.node(), jit.host(), threads)
    key = "limits-" + hashlib.sha256(repr(subject).encode()).hexdigest()[:40]
    if not fresh and (stored := cache.get(key)):
        return msgspec.json.decode(stored, type=Limits)
    limits = _measure(threads)
    cache.put(key, msgspec.json.encode(limits))
    return limits


def _measure(threads: int) -> Limits:
    machine, least = jit.host(), CACHED_SIZES[0]
    sizes = *CACHED_SIZES, max(MEMORY_BYTES >> (threads.bit_length() - 1), 2**24)
    courses = [Course(FloatPeak(machine), least), Course(IntegerPeak(machine), least)]
    courses += [Course(Reading(machine), size) for size in sizes]
    with Track(courses, threads) as track:
        laps_a_second = np.max([(1 / np.median(track.run(), axis=2)).sum(axis=1) for _ in range(ATTEMPTS)], axis=0)
    floats, integers, *cached, memory = (laps_a_second * [course.probe.work for course in courses]).tolist()
    by_size = tuple((size * threads, rate) for size, rate in zip(CACHED_SIZES, cached, strict=True))
    return Limits(threads, 2 * floats, 2 * integers, memory, by_size)
