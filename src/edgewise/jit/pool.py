"""The thread pool's Python side: it lays out programs and starts threads, and `scheduler` does the rest."""

import ctypes
import functools
import math
import os
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from edgewise import system
from edgewise.jit.library import Library
from edgewise.jit.machine import host, usable_cores
from edgewise.jit.routine import Kernel
from edgewise.jit.scheduler import LINE, PoolWord, ProgramWord, Run, Serve, StepWord, Stop, WorkerWord

ALIGNMENT = 128
HUGE_BYTES = 2**18
"""From this size, small pages would miss the TLB and lie unevenly in the second-level cache."""
_WORD = ctypes.c_void_p


class Call(NamedTuple):
    kernel: Kernel
    arguments: Sequence[int]


def allocate(size: int) -> npt.NDArray[np.uint8]:
    """Zeroed bytes that start on a cache line."""
    if size >= HUGE_BYTES and (pages := system.huge_pages(size)):
        return np.frombuffer(pages, np.uint8)
    block = np.zeros(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


class Program:
    """Calls laid out for the scheduler, to be run in order by one native call."""

    def __init__(self, calls: Sequence[Call], library: Library, threads: int) -> None:
        self.threads = threads = _usable_threads(threads) if any(call.kernel.tasks > 1 for call in calls) else 1
        self._library = library
        self._arguments = _words(len(calls), max((len(call.arguments) for call in calls), default=0))
        self._counters = _words(len(calls), (threads + 1) * LINE)
        self._table = _words(len(calls), StepWord.SIZE)
        for step, call, arguments, counters in zip(self._table, calls, self._arguments, self._counters, strict=True):
            arguments[: len(call.arguments)] = call.arguments
            step[StepWord.KERNEL], step[StepWord.TASKS] = library[call.kernel], call.kernel.tasks
            step[StepWord.ARGUMENTS], step[StepWord.COUNTERS] = arguments.ctypes.data, counters.ctypes.data
        self._header = _words(ProgramWord.SIZE)
        self._header[[ProgramWord.THREADS, ProgramWord.STEPS]] = threads, len(calls)
        self._header[ProgramWord.TABLE] = self._table.ctypes.data
        self.address = self._header.ctypes.data
        self.next_step = ctypes.c_int64.from_buffer(self._header.data, 8 * ProgramWord.NEXT)
        """Where a paused run will resume, or 0."""

    def argument(self, call: int, position: int) -> ctypes.c_int64:
        """It may be set between runs."""
        return ctypes.c_int64.from_buffer(self._arguments[call].data, 8 * position)

    def set_timed(self, timed: bool) -> None:
        self._header[ProgramWord.TIMED] = timed

    def seconds(self) -> list[float]:
        """What each call took in the last timed run."""
        return list((self._table[:, StepWord.NANOSECONDS] / 1e9).tolist())

    def rewind(self) -> None:
        """For a forked child, whose copy may have been taken in the middle of a run."""
        self._counters[:] = self._header[[ProgramWord.RUNS, ProgramWord.NEXT, ProgramWord.DROPPED]] = 0


class Pool:
    """Native threads, of which the caller is the first. It runs one program at a time."""

    def __init__(self, threads: int, scratch_bytes: int, keeps: object) -> None:
        """`keeps` holds all the memory that programs will touch: a worker may still be reading after `run`."""
        threads, scheduler = _usable_threads(threads), _scheduler()
        state, workers = _words(PoolWord.SIZE), _words(threads, WorkerWord.SIZE)
        scratch = [allocate(scratch_bytes) for _ in range(threads)]
        workers[:, WorkerWord.POOL], workers[:, WorkerWord.INDEX] = state.ctypes.data, range(threads)
        workers[:, WorkerWord.SCRATCH] = [block.ctypes.data for block in scratch]
        self._run, self._caller = scheduler.run, workers.ctypes.data
        system.initialize_locks(state[PoolWord.MUTEX :].ctypes.data, state[PoolWord.WAKE :].ctypes.data)
        started: list[int] = []
        memory = ctypes.py_object((state, workers, scratch, keeps))
        ctypes.pythonapi.Py_IncRef(memory)  # or Python, as it exits, would free it under the workers
        finalizer = weakref.finalize(self, _stop, scheduler, os.getpid(), state.ctypes.data, started, memory)
        finalizer.atexit = False  # a daemon thread may be in mid-run; sleeping workers end with the process
        # If the system refuses a thread, the others take its share.
        started.extend(filter(None, (scheduler.start(worker.ctypes.data) for worker in workers[1:])))

    def run(self, program: Program) -> None:
        """If a signal's handler raises, as Ctrl-C's does, the rest of the run is dropped."""
        try:
            self._run(self._caller, program.address, 0)
            while program.next_step.value:
                self._run(self._caller, program.address, 0)
        except BaseException:
            self._run(self._caller, program.address, 1)  # one call, so that a second Ctrl-C cannot come before it
            raise


class _Scheduler:
    """The scheduler's code, and threads to run it on."""

    def __init__(self) -> None:
        library = Library(kind(host()) for kind in (Run, Serve, Stop))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # never unloaded: workers may be in it at exit
        self.run = ctypes.CFUNCTYPE(None, _WORD, _WORD, _WORD)(library[Run(host())])
        self._serve, self._stop = library[Serve(host())], ctypes.CFUNCTYPE(None, _WORD)(library[Stop(host())])

    def start(self, worker: int) -> int | None:
        return system.start_thread(self._serve, worker)

    def stop(self, state: int, threads: Sequence[int]) -> None:
        self._stop(state)
        for handle in threads:
            system.join_thread(handle)


_scheduler = functools.cache(_Scheduler)


def _stop(scheduler: _Scheduler, owner: int, state: int, threads: Sequence[int], memory: object) -> None:
    if os.getpid() == owner:  # a forked child has none of the threads
        scheduler.stop(state, threads)
    ctypes.pythonapi.Py_DecRef(memory)


def _usable_threads(threads: int) -> int:
    """A thread without a core of its own only takes time from the others, or wastes the container's CPU quota."""
    return min(threads, usable_cores()) if threads > 1 else 1


def _words(*shape: int) -> npt.NDArray[np.int64]:
    return allocate(8 * math.prod(shape)).view(np.int64).reshape(shape)
