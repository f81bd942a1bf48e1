"""The pool as a guest in someone else's process."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from edgewise import jit
from edgewise.jit import F32, I32, I64, Pointer, library, machine, pool, scheduler

from support.systems import C_LIBRARY, IS_WINDOWS, linux_only, needs_fork

TASKS = Path("/proc/self/task")


@dataclass(frozen=True)
class Count(jit.Kernel):
    """Each task adds one to its own word."""

    count: int

    @property
    def tasks(self):
        return self.count

    def emit(self, f, arguments, task, scratch):
        (Pointer.at(arguments[0], I64) + task).atomic_add(1)


@dataclass(frozen=True)
class Linger(jit.Kernel):
    """Raises the signal in the word at its argument, if there is one, and outlasts the time between pauses."""

    def emit(self, f, arguments, task, scratch):
        number, function = (Pointer.at(arguments[0], I64)[i] for i in range(2))
        with f.when(number > 0):
            f.invoke(Pointer.at(function), number.to(I32))
        end = scheduler.now(f) + (scheduler.PAUSE_NANOSECONDS + 40_000_000)
        with f.as_long_as(lambda: scheduler.now(f) < end):
            pass


def raising(number):
    return np.array([number, ctypes.cast(C_LIBRARY["raise"], ctypes.c_void_p).value], np.int64)


@dataclass(frozen=True)
class Third(jit.Kernel):
    tasks = 64

    def emit(self, f, arguments, task, scratch):
        numbers = Pointer.at(arguments[0], F32)
        numbers[task] = numbers[task] / 3


def prepared(calls, threads):
    linked = [jit.Call(kernel, [array.ctypes.data]) for kernel, array in calls]
    program = jit.Program(linked, jit.Library(call.kernel for call in linked), threads)
    return jit.Pool(threads, 0, keeps=(program, calls)), program


@pytest.fixture
def many_cores(monkeypatch):
    """So that the pool starts every thread that is asked for, however few cores there really are."""
    monkeypatch.setattr(pool, "usable_cores", lambda: 64)


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_every_task_runs_once_however_many_threads_share_the_cores(many_cores, threads):
    counts = np.zeros((4, 37), np.int64)
    workers, program = prepared(
        [(Count(jit.host(), n), row) for n, row in zip((37, 1, 2, 5), counts, strict=True)], threads
    )
    for _ in range(300):
        workers.run(program)
    assert counts.tolist() == [[300] * n + [0] * (37 - n) for n in (37, 1, 2, 5)]


def test_pools_on_several_threads_are_made_and_run_side_by_side(many_cores):
    def work(tasks):
        counts = np.zeros(tasks, np.int64)
        workers, program = prepared([(Count(jit.host(), tasks), counts)] * 3, 2)
        for _ in range(100):
            workers.run(program)
        return set(counts.tolist())

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(work, [6, 7, 8, 9])) == [{300}] * 4


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_long_run_and_the_next_is_whole(many_cores, threads):
    number, counts = raising(signal.SIGINT), np.zeros((3, 37), np.int64)
    lone, shared = Count(jit.host(), 1), Count(jit.host(), 37)
    calls = [(shared, counts[0]), (Linger(jit.host()), number), (lone, counts[1]), (shared, counts[2])]
    workers, program = prepared(calls, threads)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            workers.run(program)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert counts.sum(axis=1).tolist() == [37, 0, 0]
    number[0] = 0
    workers.run(program)
    assert counts.sum(axis=1).tolist() == [74, 1, 37]


def test_a_handler_that_returns_runs_in_mid_run_and_costs_nothing():
    number, counts, seen = raising(signal.SIGTERM), np.zeros(1, np.int64), []
    workers, program = prepared([(Linger(jit.host()), number), (Count(jit.host(), 1), counts)], 1)
    previous = signal.signal(signal.SIGTERM, lambda *_: seen.append(int(counts[0])))
    try:
        workers.run(program)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (seen, counts[0]) == ([0], 1)


@linux_only
def test_workers_take_none_of_the_applications_signals(many_cores):
    before, mask = set(TASKS.iterdir()), signal.pthread_sigmask(signal.SIG_BLOCK, ())
    workers, program = prepared([(Count(jit.host(), 37), counts := np.zeros(37, np.int64))], 2)
    (worker,) = set(TASKS.iterdir()) - before

    def blocks(number):
        return bool(int((worker / "status").read_text().partition("SigBlk:")[2].split()[0], 16) >> (number - 1) & 1)

    assert any(time.sleep(0.01) or not blocks(signal.SIGSEGV) for _ in range(2000))  # a thread is born blocking all
    assert blocks(signal.SIGINT) and blocks(signal.SIGTERM)
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == mask
    workers.run(program)
    assert counts.sum() == 37


@linux_only
def test_no_thread_is_started_that_affinity_leaves_no_core_for():
    cores, before = os.sched_getaffinity(0), set(TASKS.iterdir())
    os.sched_setaffinity(0, [min(cores)])
    try:
        workers, program = prepared([(Count(jit.host(), 37), counts := np.zeros(37, np.int64))], 8)
        workers.run(program)
    finally:
        os.sched_setaffinity(0, cores)
    assert set(TASKS.iterdir()) <= before
    assert counts.sum() == 37


def test_the_callers_rounding_mode_changes_no_result_and_is_restored(many_cores):
    maths, numbers = C_LIBRARY, np.ones(64, np.float32)
    towards_zero, nearest = (
        0x300 if IS_WINDOWS else 0xC00 if jit.host().is_x86 else 0xC00000,
        np.float32(1) / np.float32(3),
    )
    calls = [jit.Call(Third(jit.host()), [numbers.ctypes.data])]
    program = jit.Program(calls, jit.Library([calls[0].kernel]), 3)
    jit.Pool(1, 0, keeps=None)  # compile the scheduler in the usual mode
    assert maths.fesetround(towards_zero) == 0
    try:
        jit.Pool(3, 0, keeps=program).run(program)
        own = np.ones(1, np.float32) / np.full(1, 3, np.float32)
    finally:
        maths.fesetround(0)
    assert own[0] < nearest
    assert set(numbers) == {nearest}


@needs_fork
def test_a_child_forked_while_another_thread_is_in_llvm_can_compile():
    entered = threading.Event()

    def compile_slowly():
        with library._llvm_lock:
            entered.set()
            time.sleep(0.1)

    busy = threading.Thread(target=compile_slowly)
    busy.start()
    entered.wait()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if jit.Library([Count(jit.host(), 101)]).compiled else 1)
        finally:
            os._exit(1)
    busy.join()
    assert os.waitpid(child, 0)[1] == 0


EXITING = """
import sys, threading
import numpy as np
import edgewise
from edgewise import ops

net = edgewise.Builder()
model = net.model(net.layer(ops.Conv(), net.input((1, 64, 64, 8)), np.ones((8, 1, 3, 8))))
inputs, running = [np.ones((1, 64, 64, 8), np.float32)], threading.Event()
asleep, busy, spinning = (edgewise.compile(model, 2) for _ in range(3))
asleep.run(inputs)

def run_for_ever():
    while busy.run(inputs):
        running.set()

threading.Thread(target=run_for_ever, daemon=True).start()
running.wait()
spinning.run(inputs)
sys.exit(7)
"""


def test_a_process_exits_cleanly_with_workers_asleep_spinning_and_in_mid_run():
    environment = os.environ | {"MALLOC_PERTURB_": "165", "PYTHONMALLOC": "debug"}  # freed memory is spoilt at once
    done = subprocess.run([sys.executable, "-c", EXITING], capture_output=True, input=b"", timeout=120, env=environment)
    assert (done.returncode, done.stderr) == (7, b"")


V1 = "4:memory:/other\n3:cpu,cpuacct:/docker/abc\n"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000", "cpu.max": "400000 100000"}, 2),
        ("0::/a/b\n", {"a/b/cpu.max": "50000 100000", "a/c/cpu.max": "1000 100000"}, 0.5),
        (V1, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (V1, {"cpu/docker/abc/cpu.cfs_quota_us": "100000", "cpu/docker/abc/cpu.cfs_period_us": "50000"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ("nonsense", {"cpu.max": "1 0"}, None),
    ],
)
def test_the_quota_is_found_under_either_kind_of_cgroup(tmp_path, groups, files, quota):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "usable"), [(None, 8), (0.5, 1), (2.0, 2), (2.5, 3), (64.0, 8)])
def test_usable_cores_respect_the_quota(monkeypatch, quota, usable):
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    monkeypatch.setattr(machine, "allowed_cores", lambda: 8)
    assert jit.usable_cores() == usable
