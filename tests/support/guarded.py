"""Running kernels with every buffer between guard bytes and unmapped pages."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np

from edgewise import jit
from edgewise.engine.lowering import Place, Setting, lower
from edgewise.graph import Value

GUARD = 0xFF
"""As float32 it is a NaN, so a stray read of it shows in the result."""
_libc = ctypes.CDLL(None)


class Guarded:
    """Flush against an unreadable page at one end, where any stray access crashes; guard bytes lie at the other."""

    def __init__(self, content, at_end):
        size, page = len(content), mmap.PAGESIZE
        room = (size // page + 2) * page
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for fence in (0, page + room):
            assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
        usable = pages[page : page + room]
        usable[:] = GUARD
        self.bytes, self.guards = (
            (usable[room - size :], usable[: room - size]) if at_end else (usable[:size], usable[size:])
        )
        self.bytes[:] = np.frombuffer(content, np.uint8)
        self.address = pages.ctypes.data + page + (room - size) * at_end


def machine_with(lanes):
    return replace(jit.host(), lanes=lanes, registers=16 if lanes == 8 else 32)


def run_guarded(node, inputs, lanes, threads):
    """The node's result, once with its buffers against each fence. None if it has no kernel."""
    if (launches := lower(node, Setting(machine_with(lanes), threads))) is None:
        return None
    library = jit.Library(launch.kernel for launch in launches)
    return [_run(node, inputs, launches, library, at_end) for at_end in (True, False)]


def _run(node, inputs, launches, library, at_end):
    out = Guarded(bytes([GUARD]) * node.output.type.nbytes, at_end)
    read_only = {}

    def word(argument):
        if isinstance(argument, Place):
            return word(argument.value) + argument.offset
        if argument is node.output:
            return out.address
        if isinstance(argument, Value | np.ndarray):
            content = (argument.array_in(inputs) if isinstance(argument, Value) else argument).tobytes()
            return read_only.setdefault(content, Guarded(content, at_end)).address
        return argument

    for kernel, arguments in launches:
        words = np.array([*map(word, arguments)], np.int64)
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(library[kernel])
        for task in reversed(range(kernel.tasks)):  # no task may rely on another, or on what scratch held
            scratch = Guarded(bytes([GUARD]) * kernel.scratch_bytes, at_end)
            call(words.ctypes.data, task, scratch.address)
            assert (scratch.guards == GUARD).all()
    assert all(buffer.bytes.tobytes() == content for content, buffer in read_only.items())
    assert all((buffer.guards == GUARD).all() for buffer in (out, *read_only.values()))
    return out.bytes.view(node.output.dtype.numpy).reshape(node.output.shape).copy()
