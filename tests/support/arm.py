"""The engine as it would run on an Arm processor, with no cross compiler.

Python stays on this machine, and everything that is generated runs under qemu-user: the kernels, the scheduler and
its threads. The two processes share one stretch of memory at the same address, from which `jit.allocate` is served.
"""

import contextlib
import ctypes
import functools
import mmap
import resource
import select
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from edgewise import jit
from edgewise.jit import I32, I64, Pointer, pool, scheduler
from edgewise.jit.library import object_code
from edgewise.jit.routine import Routine

from support.linking import executable, link

QEMU = sys.platform == "linux" and (shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static"))
needs_qemu = pytest.mark.skipif(not QEMU, reason="qemu-aarch64 is not on the PATH; Debian has it in qemu-user")

# qemu is told the same name, and stops at any instruction that the processor lacks.
CORTEX_A72 = jit.Machine.named("aarch64-unknown-linux-gnu", "cortex-a72", ["+neon"])
CORTEX_A76 = jit.Machine.named("aarch64-unknown-linux-gnu", "cortex-a76", ["+neon", "+dotprod", "+lse"])

ORIGIN = 0x20_0000_0000
"""Of the emulated program. The shared memory follows it: first the kernels, within a call's reach, and then data."""
SHARED, DATA, END = ORIGIN + 2**20, ORIGIN + 2**26, ORIGIN + 2**30
GUARD, GUARD_BYTES = 0xFF, 128
PATIENCE_SECONDS = 120

_BY_HAND = {
    "nothing": [0xD65F03C0],  # ret
    # syscall(six arguments, number): mov x8, x6; svc 0; ret
    "syscall": [0xAA0603E8, 0xD4000001, 0xD65F03C0],
    # spawn(flags, stack, -, -, -, function, argument): clone; the parent returns, and the child calls and then exits
    "spawn": [0xD2801B88, 0xD4000001, 0xB4000040, 0xD65F03C0, 0xAA0603E0, 0xD63F00A0, 0xD2800BA8, 0xD4000001],
}
_THREAD_FLAGS, _MAP_FIXED = 0x50F00, 0x10
_READ, _WRITE, _EXIT, _FUTEX, _CLOCK, _YIELD, _MMAP = 63, 64, 94, 98, 113, 124, 222


def _system_call(f, number, *arguments):
    return f.call("syscall", I64, *map(f.index, [*arguments, *[0] * (6 - len(arguments)), number]))


def _main(f, descriptor):
    """Map the shared file. Then for each request, a function and seven words, call it and answer with a byte."""
    _system_call(f, _MMAP, SHARED, END - SHARED, 7, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0)
    request = f.local(I64.vector(8))
    with f.as_long_as(lambda: _system_call(f, _READ, 0, request.address, 64).equals(64)):
        f.invoke(Pointer.at(request[0]), *(request[i] for i in range(1, 8)))
        _system_call(f, _WRITE, 1, request.address, 1)
    _system_call(f, _EXIT, 0)


def _memset(f, to, byte, count):
    """LLVM counts on these to return their first argument, which `_Written` sees to."""
    for i in f.count(count):
        Pointer.at(to)[i] = byte.to(jit.I8)


def _memmove(f, to, source, count):
    for step in f.count(count):
        i = jit.select(to < source, step, count - 1 - step)
        Pointer.at(to)[i] = Pointer.at(source)[i]


def _lock(f, mutex, *_):
    with f.as_long_as(lambda: ~Pointer.at(mutex, I64).compare_and_swap(f.index(0), f.index(1))):
        _system_call(f, _YIELD)


def _wait(f, condition, mutex, _):
    seen = Pointer.at(condition, I64).atomic_load()
    f.invoke("pthread_mutex_unlock", mutex)
    _system_call(f, _FUTEX, condition, 0, seen)
    f.invoke("pthread_mutex_lock", mutex)


def _broadcast(f, condition, *_):
    Pointer.at(condition, I64).atomic_add(1)
    _system_call(f, _FUTEX, condition, 1, 2**30)


_C_LIBRARY = {
    "clock_gettime": lambda f, clock, time, _: _system_call(f, _CLOCK, clock.to(I32).to(I64), time),
    "sched_yield": lambda f, *_: _system_call(f, _YIELD),
    "memset": _memset,
    "memcpy": _memmove,
    "memmove": _memmove,
    "pthread_mutex_lock": _lock,
    "pthread_mutex_unlock": lambda f, mutex, *_: Pointer.at(mutex, I64).atomic_store(0),
    "pthread_cond_wait": _wait,
    "pthread_cond_broadcast": _broadcast,
}


@dataclass(frozen=True)
class _Written(Routine):
    write: object
    parameters = 3

    def generate(self, f):
        self.write(f, *f.parameters)
        f.invoke("nothing", f.parameters[0])  # it is then in the register of the result


class Emulator:
    """It stands in for the pool's `_Scheduler` too."""

    def __init__(self, machine, folder):
        self.machine, self.routines, self.threads_started = machine, {}, 0
        self._names, self._guards = {}, []
        image = b""
        for name, words in _BY_HAND.items():
            self._names[name] = ORIGIN + len(image)
            image += struct.pack(f"<{len(words)}I", *words)
        with (folder / "memory").open("w+b") as file:
            file.truncate(END - SHARED)
            self._memory = _map_shared(file)
            main = {"main": lambda f, *_: _main(f, file.fileno())}
            for name, write in (_C_LIBRARY | main).items():
                linked, defined = link(object_code(_Written(machine, write), name), ORIGIN + len(image), self._names)
                image, self._names[name] = image + linked, defined[name]
            (folder / "program").write_bytes(executable(image, ORIGIN, self._names["main"]))
            (folder / "program").chmod(0o700)
            self._process = subprocess.Popen(
                [QEMU, "-cpu", machine.cpu, folder / "program"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[file.fileno()],
            )
        resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
        self._code_end, self._data_end = SHARED, DATA

    def library(self, routines):
        """Nothing is ever unloaded, or qemu would run its translation of what lay there before."""
        for routine in routines:
            if routine not in self.routines:
                image, defined = link(object_code(routine, "routine"), self._code_end, self._names)
                self._memory[self._code_end - SHARED :][: len(image)] = np.frombuffer(image, np.uint8)
                self.routines[routine], self._code_end = defined["routine"], self._code_end + len(image)
        return self.routines

    def allocate(self, size):
        start = self._data_end - SHARED
        self._data_end += -(-(size + GUARD_BYTES) // jit.ALIGNMENT) * jit.ALIGNMENT
        assert self._data_end <= END
        self._guards.append(self._memory[start + size : self._data_end - SHARED])
        self._guards[-1][:] = GUARD
        return self._memory[start : start + size]

    def guards_are_intact(self):
        return bool((np.concatenate(self._guards) == GUARD).all())

    def run(self, *words):
        self._call(self._address(scheduler.Run), *words)

    def start(self, worker):
        stack = self.allocate(2**18)
        top = stack.ctypes.data + len(stack)
        self._call(self._names["spawn"], _THREAD_FLAGS, top, 0, 0, 0, self._address(scheduler.Serve), worker)
        self.threads_started += 1
        return top

    def stop(self, state, _threads):
        """No memory is used twice, so there is no need to wait for them."""
        if self._process.poll() is None:
            self._call(self._address(scheduler.Stop), state)

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _address(self, kind):
        return self.library([kind(self.machine)])[kind(self.machine)]

    def _call(self, *words):
        assert self._process.poll() is None, f"the emulated program ended with status {self._process.returncode}"
        self._process.stdin.write(struct.pack("<8q", *words, *[0] * (8 - len(words))))
        if not select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0]:
            self._process.kill()
        assert self._process.stdout.read(1), f"the emulated program ended with status {self._process.wait()}"


_mmap = ctypes.CFUNCTYPE(*[ctypes.c_long] * 7)(("mmap", ctypes.CDLL(None)))


@functools.cache
def _reserve():
    """Once and for good, so that each emulator may map over the last one's memory, and over nothing else."""
    assert _mmap(SHARED, END - SHARED, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0) == SHARED


def _map_shared(file):
    _reserve()
    assert _mmap(SHARED, END - SHARED, 3, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), 0) == SHARED
    return np.ctypeslib.as_array((ctypes.c_uint8 * (END - SHARED)).from_address(SHARED))


@contextlib.contextmanager
def emulating(machine):
    """Whatever is compiled in this block is for `machine`, and can be used only within it."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        emulator = Emulator(machine, Path(folder))
        patch.setattr(jit, "host", lambda: machine)
        patch.setattr(jit, "Library", emulator.library)
        patch.setattr(jit, "allocate", emulator.allocate)
        patch.setattr(pool, "allocate", emulator.allocate)
        patch.setattr(pool, "_scheduler", lambda: emulator)
        patch.setattr("edgewise.engine.direct.BORROWED_BYTES", END)  # the emulator sees only the shared memory
        patch.setattr(pool, "usable_cores", lambda: 8)
        try:
            yield emulator
            assert emulator.guards_are_intact()
        finally:
            emulator.close()
