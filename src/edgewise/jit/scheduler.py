"""The thread pool's native side, generated like any kernel.

A program is a list of steps, and a step is a kernel's tasks. Each thread takes its own share of a step's tasks, so
that it meets the same rows in step after step, and then takes what is left of the others'. A step ends when its
tasks are done, not when every thread has arrived, so a thread that the system has put aside holds nobody up.

Counters only grow: in run r, a share of n tasks is claimed by counting from (r - 1) * n to r * n. Nothing is reset
between runs, and a thread that arrives late from an earlier run finds nothing to claim.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from edgewise.jit.expr import I32, I64, Expr, Index
from edgewise.jit.function import Function
from edgewise.jit.pointer import Pointer
from edgewise.jit.routine import Routine

LINE = 16
"""Words between counters, so that no two share a cache line or its neighbour."""
SPINS_BEFORE_YIELDING = 2000
IDLE_NANOSECONDS = 300_000
"""How long a worker stays awake between runs: enough for a caller's loop to come round."""

PoolWord = IntEnum(
    "PoolWord", {"SIGNAL": 0, "PROGRAM": 1, "STOP": 2, "SLEEPERS": 3, "MUTEX": 16, "WAKE": 32, "SIZE": 48}
)
WorkerWord = IntEnum("WorkerWord", ["POOL", "INDEX", "SCRATCH", "SIZE"], start=0)
ProgramWord = IntEnum("ProgramWord", ["RUNS", "THREADS", "STEPS", "TABLE", "TIMED", "SIZE"], start=0)
StepWord = IntEnum("StepWord", ["KERNEL", "ARGUMENTS", "TASKS", "COUNTERS", "NANOSECONDS", "SIZE"], start=0)
"""A step's counters are the tasks finished, and then the tasks claimed from each thread's share."""


@dataclass(frozen=True)
class Run(Routine):
    """run(worker 0, program): wake the pool, and work until the program is done."""

    parameters = 2

    def generate(self, f: Function) -> None:
        worker, program = (Pointer.at(word, I64) for word in f.parameters)
        (program + ProgramWord.RUNS).atomic_add(1)
        with f.when(program[ProgramWord.THREADS] > 1):
            pool = Pointer.at(worker[WorkerWord.POOL], I64)
            (pool + PoolWord.PROGRAM).atomic_store(program.address)
            _signal(f, pool)
        with _denormals_flushed(f):
            _work(f, worker, program)


@dataclass(frozen=True)
class Serve(Routine):
    """serve(worker): the life of a pool's thread."""

    parameters = 1

    def generate(self, f: Function) -> None:
        worker = Pointer.at(f.parameters[0], I64)
        pool, seen = Pointer.at(worker[WorkerWord.POOL], I64), f.variable(0)

        def is_idle() -> Expr:
            return (pool + PoolWord.SIGNAL).atomic_load().equals(seen)

        def is_wanted() -> Expr:
            deadline, spins = _now(f) + IDLE_NANOSECONDS, f.variable(0)
            with f.as_long_as(lambda: is_idle() & (_now(f) < deadline)):
                _back_off(f, spins)
                spins.set(spins + 20)  # reading the clock takes about as long as that many spins
            with f.when(is_idle()), _locked(f, pool):
                (pool + PoolWord.SLEEPERS).atomic_add(1)
                with f.as_long_as(is_idle):
                    f.call("pthread_cond_wait", I32, pool + PoolWord.WAKE, pool + PoolWord.MUTEX)
                (pool + PoolWord.SLEEPERS).atomic_add(-1)
            seen.set((pool + PoolWord.SIGNAL).atomic_load())
            return (pool + PoolWord.STOP).atomic_load().equals(0)

        with _denormals_flushed(f), f.as_long_as(is_wanted):
            _work(f, worker, Pointer.at((pool + PoolWord.PROGRAM).atomic_load(), I64))


@dataclass(frozen=True)
class Stop(Routine):
    """stop(pool): tell every worker to return."""

    parameters = 1

    def generate(self, f: Function) -> None:
        pool = Pointer.at(f.parameters[0], I64)
        (pool + PoolWord.STOP).atomic_store(1)
        _signal(f, pool)


def _work(f: Function, worker: Pointer, program: Pointer) -> None:
    me, threads = worker[WorkerWord.INDEX], program[ProgramWord.THREADS]
    run = (program + ProgramWord.RUNS).atomic_load()
    is_timed, clock = me.equals(0) & (program[ProgramWord.TIMED] > 0), f.variable(0)
    with f.when(is_timed):
        clock.set(_now(f))
    for index in f.count(program[ProgramWord.STEPS]):
        step = Pointer.at(program[ProgramWord.TABLE], I64) + index * StepWord.SIZE
        tasks, finished = step[StepWord.TASKS], Pointer.at(step[StepWord.COUNTERS], I64)
        with f.when(me.equals(0) | (tasks > 1)):  # a lone task stays with the caller, whose cache is warm
            mine = f.variable(0)
            for turn in f.count(threads):
                mine.set(mine + _take_share(f, worker, step, run, (me + turn) % threads, threads))
            with f.when(mine > 0):
                finished.atomic_add(mine)
        _await(f, finished, run * tasks)
        with f.when(is_timed):
            now = _now(f)
            step[StepWord.NANOSECONDS] = now - clock
            clock.set(now)


def _take_share(f: Function, worker: Pointer, step: Pointer, run: Expr, owner: Expr, threads: Expr) -> Expr:
    """Run what is left of one thread's share of the step, and say how many tasks that was."""
    first, stop = ((step[StepWord.TASKS] * (owner + edge) + threads - 1) // threads for edge in (0, 1))
    counter = Pointer.at(step[StepWord.COUNTERS], I64) + (owner + 1) * LINE
    limit, claimed, taken = run * (stop - first), f.variable(counter.atomic_load()), f.variable(0)
    with f.as_long_as(lambda: claimed < limit):
        with f.when(counter.compare_and_swap(claimed, claimed + 1)):
            task = stop - (limit - claimed)
            f.invoke(Pointer.at(step[StepWord.KERNEL]), step[StepWord.ARGUMENTS], task, worker[WorkerWord.SCRATCH])
            taken.set(taken + 1)
        claimed.set(counter.atomic_load())
    return taken


def _await(f: Function, counter: Pointer, goal: Expr) -> None:
    spins = f.variable(0)
    with f.as_long_as(lambda: counter.atomic_load() < goal):
        _back_off(f, spins)
        spins.set(spins + 1)


def _back_off(f: Function, spins: Index) -> None:
    """Spin at first; then give way, in case the awaited thread needs this core."""
    if f.machine.is_x86:
        f.invoke("llvm.x86.sse2.pause")
    else:
        f.invoke("llvm.aarch64.hint", f.constant(I32, 1))
    with f.when(f.index(spins) > SPINS_BEFORE_YIELDING):
        f.call("sched_yield", I32)


def _signal(f: Function, pool: Pointer) -> None:
    (pool + PoolWord.SIGNAL).atomic_add(1)
    with f.when((pool + PoolWord.SLEEPERS).atomic_load() > 0), _locked(f, pool):
        f.call("pthread_cond_broadcast", I32, pool + PoolWord.WAKE)


@contextlib.contextmanager
def _locked(f: Function, pool: Pointer) -> Iterator[None]:
    f.call("pthread_mutex_lock", I32, pool + PoolWord.MUTEX)
    yield
    f.call("pthread_mutex_unlock", I32, pool + PoolWord.MUTEX)


def _now(f: Function) -> Expr:
    timespec = f.local(I64.vector(2))
    f.call("clock_gettime", I32, f.constant(I32, time.CLOCK_MONOTONIC), timespec)
    return timespec[0] * 10**9 + timespec[1]


@contextlib.contextmanager
def _denormals_flushed(f: Function) -> Iterator[None]:
    """Arithmetic on denormals can be a hundred times slower. The mode is per thread, and is put back."""
    if f.machine.is_x86:
        saved, flushing = f.local(I32), f.local(I32)
        f.invoke("llvm.x86.sse.stmxcsr", saved)
        flushing[0] = saved[0] | 0x8040  # flush to zero, and denormals are zero
        f.invoke("llvm.x86.sse.ldmxcsr", flushing)
        yield
        f.invoke("llvm.x86.sse.ldmxcsr", saved)
    else:
        mode = f.call("llvm.aarch64.get.fpcr", I64)
        f.invoke("llvm.aarch64.set.fpcr", mode | 1 << 24)
        yield
        f.invoke("llvm.aarch64.set.fpcr", mode)
