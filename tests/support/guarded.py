"""Running kernels with every buffer between guard bytes and unmapped pages."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np

from edgewise import data, jit, ops
from edgewise.engine.lowering import Place, Scratch, Setting, lower
from edgewise.engine.lowering.launch import with_packing
from edgewise.graph import Model, Value

from support.runtimes import assert_agree, inputs_for
from support.systems import forbid_access

GUARD = 0xFF
"""As float32 it is a NaN, so a stray read of it shows in the result."""


class Guarded:
    """Flush against an unreadable page at one end, where any stray access crashes; guard bytes lie at the other."""

    def __init__(self, content, at_end):
        size, page = len(content), mmap.PAGESIZE
        room = (size // page + 2) * page
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for fence in (0, page + room):
            forbid_access(pages.ctypes.data + fence, page)
        usable = pages[page : page + room]
        usable[:] = GUARD
        self.bytes, self.guards = (
            (usable[room - size :], usable[: room - size]) if at_end else (usable[:size], usable[size:])
        )
        self.bytes[:] = np.frombuffer(content, np.uint8)
        self.address = pages.ctypes.data + page + (room - size) * at_end


def machine_with(lanes):
    """A processor with AVX-512 also runs the very code of one with only AVX2."""
    if isinstance(lanes, jit.Machine):
        return lanes
    if lanes == 8 and jit.host().has("avx512f"):
        return jit.Machine.named(jit.host().triple, "haswell", ["+sse2", "+ssse3", "+avx2", "+fma"])
    return replace(jit.host(), lanes=lanes, registers=16 if lanes == 8 else 32)


def run_guarded(node, arrays, lanes, threads):
    """What the node's kernels write, once with its buffers against each fence. None if it has none.

    `arrays` holds the operands that are not constants. A result is a list, in the order of `written_by`.
    """
    setting = Setting(machine_with(lanes), threads)
    if (launches := lower(node, setting)) is None:
        return None
    packed = [with_packing(launch, setting) for launch in launches]
    copies = {id(each.arguments[0]) for packing, _ in packed for each in packing}
    launches = [each for packing, launch in packed for each in (*packing, launch)]
    library = jit.Library(launch.kernel for launch in launches)
    return [_run(node, arrays, launches, copies, library, at_end) for at_end in (True, False)]


def written_by(node):
    changed = node.operands[2:] if isinstance(node.op, ops.backward.WeightGradient) else ()
    return [*node.outputs, *changed, *(value for value in node.operands if value.is_state)]


def _run(node, arrays, launches, copies, library, at_end):
    def poison(size):
        return bytes([GUARD]) * size

    written = {
        v: Guarded(arrays[v].tobytes() if v in node.operands else poison(v.type.nbytes), at_end)
        for v in written_by(node)
    }
    temporary, read_only = {}, {}

    def word(argument):
        if isinstance(argument, Place):
            return word(argument.value) + argument.offset
        if isinstance(argument, Scratch) or id(argument) in copies:
            return temporary.setdefault(id(argument), Guarded(poison(argument.nbytes), at_end)).address
        if isinstance(argument, Value) and argument in written:
            return written[argument].address
        if isinstance(argument, Value | np.ndarray):
            content = (argument.array_in(arrays) if isinstance(argument, Value) else argument).tobytes()
            return read_only.setdefault(content, Guarded(content, at_end)).address
        return argument

    for kernel, arguments in launches:
        words = np.array([*map(word, arguments)], np.int64)
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(library[kernel])
        for task in reversed(range(kernel.tasks)):  # no task may rely on another, or on what scratch held
            scratch = Guarded(poison(kernel.scratch_bytes), at_end)
            call(words.ctypes.data, task, scratch.address)
            assert (scratch.guards == GUARD).all()
    assert all(buffer.bytes.tobytes() == content for content, buffer in read_only.items())
    assert all((each.guards == GUARD).all() for kind in (written, temporary, read_only) for each in kind.values())
    return [buffer.bytes.view(value.dtype.numpy).reshape(value.shape).copy() for value, buffer in written.items()]


def check_kernels(graph, lanes, threads=1, inputs=None):
    """Hold each node's kernels against its reference, from a random state. Gives the nodes that have none."""
    inputs = inputs or inputs_for(Model((graph,)))
    arrays, left = dict(zip(graph.inputs, inputs, strict=True)), []
    arrays |= {value: data.random_array(value.type, 1) for value in graph.mentioned() if value.is_state}
    for node in graph.nodes:
        results = run_guarded(node, arrays, lanes, threads)
        arrays |= zip(node.outputs, ops.evaluate(node, arrays), strict=True)
        for result in results or ():
            assert_agree(_whole(node, result), _whole(node, [arrays[value] for value in written_by(node)]))
        left += [node] * (results is None)
    return left


def _whole(node, results):
    """How a sum is divided into shares is left to the kernel."""
    axis = {ops.backward.WeightGradient: 0, ops.backward.ChannelSums: 1}.get(type(node.op))
    return results if axis is None else [each.sum(axis) for each in results]
