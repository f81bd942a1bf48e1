"""The thread pool's native side, generated like any kernel.

A program is a list of steps, and a step is a kernel's tasks. Each thread takes its own share of a step's tasks, so
that it meets the same rows in step after step, and then takes what is left of the others'. A step ends when its
tasks are done, not when every thread has arrived, so a preempted thread does not block the others.

Counters only grow: in run r, a share of n tasks is claimed by counting from (r - 1) * n to r * n. Nothing is reset
between runs, and a thread that arrives late from an earlier run finds nothing to claim.

Python handles a signal only when it has control, so in a long run the caller comes back now and then, between two
steps, while the workers go on. A run that is then abandoned has its tasks claimed but not done, so the counts hold.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from edgewise.jit.expr import F64, I32, I64, Expr, Index, Variable
from edgewise.jit.function import Function
from edgewise.jit.pointer import Pointer
from edgewise.jit.routine import Routine
from edgewise.jit.vectors import select
from edgewise.system import native_calls

LINE = 16
"""Words between counters, so that no two share a cache line or its neighbor."""
SPINS_BEFORE_YIELDING = 2000
IDLE_NANOSECONDS = 300_000
"""How long a worker stays awake between runs: long enough for a caller's loop to start the next run."""
PAUSE_NANOSECONDS = 100_000_000

PoolWord = IntEnum(
    "PoolWord", {"SIGNAL": 0, "PROGRAM": 1, "STOP": 2, "SLEEPERS": 3, "MUTEX": 16, "WAKE": 32, "SIZE": 48}
)
WorkerWord = IntEnum("WorkerWord", ["POOL", "INDEX", "SCRATCH", "SIZE"], start=0)
ProgramWord = IntEnum("ProgramWord", ["RUNS", "THREADS", "STEPS", "TABLE", "TIMED", "NEXT", "DROPPED", "SIZE"], start=0)
"""NEXT is the step at which the caller will resume, or 0 between runs. DROPPED is the last run that was abandoned."""
StepWord = IntEnum("StepWord", ["KERNEL", "ARGUMENTS", "TASKS", "COUNTERS", "NANOSECONDS", "SIZE"], start=0)
"""A step's counters are the tasks finished, and then the tasks claimed from each thread's share."""


@dataclass(frozen=True)
class Run(Routine):
    """run(worker 0, program, abandons): start or resume a run, and work until it is done or a pause is due."""

    parameters = 3

    def generate(self, f: Function) -> None:
        worker, program = (Pointer.at(word, I64) for word in f.parameters[:2])
        abandons, step = f.parameters[2] > 0, f.variable(program[ProgramWord.NEXT])
        is_new = step.equals(0) & ~abandons
        with f.when(abandons):
            (program + ProgramWord.DROPPED).atomic_store(program[ProgramWord.RUNS])
        with f.when(is_new):
            (program + ProgramWord.RUNS).atomic_add(1)
            with f.when(program[ProgramWord.THREADS] > 1):
                pool = Pointer.at(worker[WorkerWord.POOL], I64)
                (pool + PoolWord.PROGRAM).atomic_store(program.address)
                _signal(f, pool)
        with f.when(is_new | (step > 0)), _standard_arithmetic(f):
            self._lead(f, worker, program, step, abandons)

    def _lead(self, f: Function, worker: Pointer, program: Pointer, index: Variable, abandons: Expr) -> None:
        run, steps, is_timed = program[ProgramWord.RUNS], program[ProgramWord.STEPS], program[ProgramWord.TIMED] > 0
        pause, continues = now(f, is_coarse=True) + PAUSE_NANOSECONDS, f.variable(index < steps)
        clock = f.variable(0)
        with f.when(is_timed):
            clock.set(now(f))
        with f.as_long_as(continues.get):
            step = _step(program, index)
            _work(f, worker, program, step, run)
            with f.when(is_timed):
                end = now(f)
                step[StepWord.NANOSECONDS] = end - clock
                clock.set(end)
            index.set(index + 1)
            continues.set((index < steps) & (abandons | (now(f, is_coarse=True) < pause)))
        program[ProgramWord.NEXT] = select(index < steps, index.get(), 0)


@dataclass(frozen=True)
class Serve(Routine):
    """serve(worker): the main loop of a worker thread."""

    parameters = 1

    def generate(self, f: Function) -> None:
        worker = Pointer.at(f.parameters[0], I64)
        pool, seen = Pointer.at(worker[WorkerWord.POOL], I64), f.variable(0)

        def is_idle() -> Expr:
            return (pool + PoolWord.SIGNAL).atomic_load().equals(seen)

        def is_wanted() -> Expr:
            deadline, spins = now(f) + IDLE_NANOSECONDS, f.variable(0)
            with f.as_long_as(lambda: is_idle() & (now(f) < deadline)):
                _back_off(f, spins)
                spins.set(spins + 20)  # reading the clock takes about as long as that many spins
            with f.when(is_idle()), _locked(f, pool):
                (pool + PoolWord.SLEEPERS).atomic_add(1)
                with f.as_long_as(is_idle):
                    no_timeout = f.constant(I32, -1), f.constant(I32, 0)  # which POSIX's function ignores
                    f.invoke(
                        native_calls(f.machine.triple).wait, pool + PoolWord.WAKE, pool + PoolWord.MUTEX, *no_timeout
                    )
                (pool + PoolWord.SLEEPERS).atomic_add(-1)
            seen.set((pool + PoolWord.SIGNAL).atomic_load())
            return (pool + PoolWord.STOP).atomic_load().equals(0)

        with _standard_arithmetic(f), f.as_long_as(is_wanted):
            program = Pointer.at((pool + PoolWord.PROGRAM).atomic_load(), I64)
            run = (program + ProgramWord.RUNS).atomic_load()
            for index in f.count(program[ProgramWord.STEPS]):
                _work(f, worker, program, _step(program, index), run)


@dataclass(frozen=True)
class Stop(Routine):
    """stop(pool): tell every worker to return."""

    parameters = 1

    def generate(self, f: Function) -> None:
        pool = Pointer.at(f.parameters[0], I64)
        (pool + PoolWord.STOP).atomic_store(1)
        _signal(f, pool)


def _step(program: Pointer, index: Index) -> Pointer:
    return Pointer.at(program[ProgramWord.TABLE], I64) + index * StepWord.SIZE


def _work(f: Function, worker: Pointer, program: Pointer, step: Pointer, run: Expr) -> None:
    """Help with a step until it is done."""
    me, threads = worker[WorkerWord.INDEX], program[ProgramWord.THREADS]
    tasks, finished = step[StepWord.TASKS], Pointer.at(step[StepWord.COUNTERS], I64)
    with f.when(me.equals(0) | (tasks > 1)):  # a lone task stays with the caller, whose cache is warm
        mine = f.variable(0)
        for turn in f.count(threads):
            mine.set(mine + _take_share(f, worker, program, step, run, (me + turn) % threads))
        with f.when(mine > 0):
            finished.atomic_add(mine)
    _await(f, finished, run * tasks)


def _take_share(f: Function, worker: Pointer, program: Pointer, step: Pointer, run: Expr, owner: Expr) -> Expr:
    """Run what is left of one thread's share of the step, and say how many tasks that was."""
    threads = program[ProgramWord.THREADS]
    first, stop = ((step[StepWord.TASKS] * (owner + edge) + threads - 1) // threads for edge in (0, 1))
    counter = Pointer.at(step[StepWord.COUNTERS], I64) + (owner + 1) * LINE
    limit, claimed, taken = run * (stop - first), f.variable(counter.atomic_load()), f.variable(0)
    with f.as_long_as(lambda: claimed < limit):
        with f.when(counter.compare_and_swap(claimed, claimed + 1)):
            with f.when((program + ProgramWord.DROPPED).atomic_load() < run):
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
        f.invoke(native_calls(f.machine.triple).give_way)


def _signal(f: Function, pool: Pointer) -> None:
    (pool + PoolWord.SIGNAL).atomic_add(1)
    with f.when((pool + PoolWord.SLEEPERS).atomic_load() > 0), _locked(f, pool):
        f.invoke(native_calls(f.machine.triple).wake_all, pool + PoolWord.WAKE)


@contextlib.contextmanager
def _locked(f: Function, pool: Pointer) -> Iterator[None]:
    f.invoke(native_calls(f.machine.triple).lock, pool + PoolWord.MUTEX)
    yield
    f.invoke(native_calls(f.machine.triple).unlock, pool + PoolWord.MUTEX)


def now(f: Function, *, is_coarse: bool = False) -> Expr:
    """In nanoseconds. The coarse clock is a read of memory, so it can be asked after every step."""
    words = f.local(I64.vector(2))
    if clocks := native_calls(f.machine.triple).clocks:
        f.invoke("clock_gettime", f.constant(I32, clocks[is_coarse]), words)
        return words[0] * 10**9 + words[1]
    if is_coarse:
        return f.call("GetTickCount64", I64) * 10**6
    f.invoke("QueryPerformanceCounter", words)
    f.invoke("QueryPerformanceFrequency", words + 1)
    return (words[0].to(F64) * (1e9 / words[1].to(F64))).to(I64)


@contextlib.contextmanager
def _standard_arithmetic(f: Function) -> Iterator[None]:
    """Round to nearest, trap nothing, and flush denormals, which can be a hundred times slower.

    The mode is per thread. Whatever the caller's is, it changes no result, and it is put back.
    """
    if f.machine.is_x86:
        saved, ours = f.local(I32), f.local(I32)
        f.invoke("llvm.x86.sse.stmxcsr", saved)
        ours[0] = 0x1F80 | 0x8040  # every exception masked; flush to zero, and denormals are zero
        f.invoke("llvm.x86.sse.ldmxcsr", ours)
        yield
        f.invoke("llvm.x86.sse.ldmxcsr", saved)
    else:
        mode = f.call("llvm.aarch64.get.fpcr", I64)
        f.invoke("llvm.aarch64.set.fpcr", f.index(1 << 24))
        yield
        f.invoke("llvm.aarch64.set.fpcr", mode)
