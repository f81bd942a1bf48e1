"""The thread pool's Python side: it lays out programs and starts threads, and `scheduler` does the rest."""

import ctypes
import functools
import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from edgewise.jit.library import Library
from edgewise.jit.machine import host
from edgewise.jit.routine import Kernel
from edgewise.jit.scheduler import LINE, PoolWord, ProgramWord, Run, Serve, StepWord, Stop, WorkerWord

ALIGNMENT = 128
_WORD = ctypes.c_void_p
_libc = ctypes.CDLL(None)


class Call(NamedTuple):
    kernel: Kernel
    arguments: Sequence[int]


def allocate(size: int) -> npt.NDArray[np.uint8]:
    """Zeroed bytes that start on a cache line."""
    block = np.zeros(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


class Program:
    """Calls laid out for the scheduler, to be run in order by one native call."""

    def __init__(self, calls: Sequence[Call], library: Library, threads: int) -> None:
        self.threads = threads = threads if any(call.kernel.tasks > 1 for call in calls) else 1
        self._library = library
        self._arguments = [np.array(call.arguments, np.int64) for call in calls]
        self._counters = _words(len(calls), (threads + 1) * LINE)
        self._table = _words(len(calls), StepWord.SIZE)
        for step, call, arguments, counters in zip(self._table, calls, self._arguments, self._counters, strict=True):
            step[StepWord.KERNEL], step[StepWord.TASKS] = library[call.kernel], call.kernel.tasks
            step[StepWord.ARGUMENTS], step[StepWord.COUNTERS] = arguments.ctypes.data, counters.ctypes.data
        self._header = _words(ProgramWord.SIZE)
        self._header[[ProgramWord.THREADS, ProgramWord.STEPS]] = threads, len(calls)
        self._header[ProgramWord.TABLE] = self._table.ctypes.data
        self.address = self._header.ctypes.data

    def set_timed(self, timed: bool) -> None:
        self._header[ProgramWord.TIMED] = timed

    def seconds(self) -> list[float]:
        """What each call took in the last timed run."""
        return list((self._table[:, StepWord.NANOSECONDS] / 1e9).tolist())

    def rewind(self) -> None:
        """For a forked child, whose copy may have been taken in the middle of a run."""
        self._counters[:] = self._header[ProgramWord.RUNS] = 0


class Pool:
    """Native threads, of which the caller is the first. It runs one program at a time."""

    def __init__(self, threads: int, scratch_bytes: int, keeps: object) -> None:
        """`keeps` holds all the memory that programs will touch: a worker may still be reading after `run`."""
        library = _scheduler()
        self._run = ctypes.CFUNCTYPE(None, _WORD, _WORD)(library[Run(host())])
        state, workers = _words(PoolWord.SIZE), _words(threads, WorkerWord.SIZE)
        scratch = [allocate(scratch_bytes) for _ in range(threads)]
        workers[:, WorkerWord.POOL], workers[:, WorkerWord.INDEX] = state.ctypes.data, range(threads)
        workers[:, WorkerWord.SCRATCH] = [block.ctypes.data for block in scratch]
        self._caller = workers.ctypes.data
        _libc.pthread_mutex_init(_WORD(state[PoolWord.MUTEX :].ctypes.data), None)
        _libc.pthread_cond_init(_WORD(state[PoolWord.WAKE :].ctypes.data), None)
        started: list[_WORD] = []
        finaliser = weakref.finalize(self, _stop, os.getpid(), state, started, (workers, scratch, keeps))
        finaliser.atexit = False  # a daemon thread may be in mid-run; sleeping workers end with the process
        for worker in workers[1:]:
            handle, entry = _WORD(), _WORD(library[Serve(host())])
            # If the system refuses a thread, the others take its share.
            if _libc.pthread_create(ctypes.byref(handle), None, entry, _WORD(worker.ctypes.data)) == 0:
                started.append(handle)

    def run(self, program: Program) -> None:
        self._run(self._caller, program.address)


def _stop(owner: int, state: npt.NDArray[Any], threads: list[_WORD], _kept: object) -> None:
    if os.getpid() == owner:  # a forked child has none of the threads
        ctypes.CFUNCTYPE(None, _WORD)(_scheduler()[Stop(host())])(state.ctypes.data)
        for handle in threads:
            _libc.pthread_join(handle, None)


@functools.cache
def _scheduler() -> Library:
    library = Library(kind(host()) for kind in (Run, Serve, Stop))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # never unloaded: workers may be in it while Python exits
    return library


def _words(*shape: int) -> npt.NDArray[np.int64]:
    return allocate(8 * int(np.prod(shape))).view(np.int64).reshape(shape)
