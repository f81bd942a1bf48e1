"""A graph bound to machine code and to memory."""

import ctypes
import itertools
import os
import time
from collections.abc import Container, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from edgewise import jit, kernels, ops
from edgewise.engine.layout import Layout
from edgewise.engine.lowering import Argument, Launch, Place, Scratch, Setting, lower
from edgewise.engine.lowering.launch import Packed, with_packing
from edgewise.errors import ModelError, located
from edgewise.graph import MAX_MEMORY, Array, Graph, Node, Value, suits
from edgewise.ops.common import require
from edgewise.ops.semantics import needs_run
from edgewise.units import align, format_shape

_LARGE_MODEL = 2**27
"""Bytes of weights, from which memory counts for more than speed."""
_LARGE_CONSTANT = 2**21
"""Bytes, from which a constant fills a huge page by itself."""


@dataclass(frozen=True)
class Stage:
    """Neighboring nodes that run in one native call; or, with no program, one node that runs in NumPy."""

    nodes: list[Node]
    program: jit.Program | None = None
    launches: Sequence[int] = ()
    """How many of the program's calls each node has."""
    tensors: Sequence[Sequence[Value | None]] = ()
    """For each argument of each call, the tensor that it points into."""

    def words_of(self, values: Container[Value]) -> Iterator[ctypes.c_int64]:
        for call, tensors in enumerate(self.tensors):
            for position in (i for i, tensor in enumerate(tensors) if tensor in values):
                yield cast(jit.Program, self.program).argument(call, position)


class Executable:
    """Not for concurrent use: there is one arena."""

    def __init__(
        self, graph: Graph, layout: Layout, setting: Setting, *, shared: Mapping[Value, Array] | None = None
    ) -> None:
        """`shared` values lie in the caller's arrays. After one that is a layer's weights changes, call `repack`."""
        self.graph, self.threads, shared = graph, setting.threads, shared or {}
        self._packing: list[Launch] = []
        read_only = shared.keys() - graph.producers().keys()
        if sum(value.type.nbytes for value in set(graph.mentioned()) if value.is_constant) > _LARGE_MODEL:
            setting = replace(setting, expands_weights=False)
        lowered = {node: self._lower(node, layout, setting, read_only) for node in graph.nodes}
        launches = [*(launch for each in lowered.values() for launch in each or ()), *self._packing]
        self.library = jit.Library(launch.kernel for launch in launches)
        self.arena = jit.allocate(layout.size)
        self.arrays = {value: self._view(value, layout) for value in layout.offsets} | dict(shared)
        self._constants = _Constants([self._constant(a) for launch in launches for a in launch.arguments])
        self._scratch_block = _ScratchBlock([each or [] for each in lowered.values()])
        self._repacking, self._packing = self._link([], [self._packing]), []
        self.stages: list[Stage] = []
        for is_native, run in itertools.groupby(graph.nodes, lambda node: lowered[node] is not None):
            if is_native:
                nodes = list(run)
                self.stages.append(self._link(nodes, [lowered[node] or [] for node in nodes]))
            else:
                self.stages += [Stage([node]) for node in run]
        self._scratch_bytes = max((launch.kernel.scratch_bytes for launch in launches), default=0)
        if self.scratch_nbytes > MAX_MEMORY:
            raise ModelError(
                f"running it needs more scratch memory than the limit of {MAX_MEMORY:,} B; use a smaller input"
            )
        self._placed = set(self.arrays)
        self._confirmed = {node for node in graph.nodes if lowered[node] is None and not needs_run(node)}
        self.reset()
        self._start_pool()

    def reset(self) -> None:
        for value in self._placed:
            if value.is_state:
                self.arrays[value][...] = ops.initial_state(value)

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes + self._constants.nbytes + self._scratch_block.nbytes + self.scratch_nbytes

    @property
    def scratch_nbytes(self) -> int:
        """Of all the threads."""
        return self._scratch_bytes * self.threads

    def repack(self) -> None:
        self.run_stage(self._repacking)

    def write(self, value: Value, array: Array) -> None:
        if value not in self._placed:
            self.arrays[value] = array.copy()
        elif suits(array, value.type):
            self.arrays[value][...] = array
        else:
            found = f"{array.dtype} {format_shape(array.shape)}"
            raise ModelError(f"tensor '{value.name}' is {value.type}, but its value at run time is {found}")

    def read(self, value: Value) -> Array:
        return value.array_in(self.arrays).copy()

    def run(self, runtime: ops.Runtime | None = None) -> None:
        """From the inputs in `arrays` to the outputs there."""
        for stage in self.stages:
            self.run_stage(stage, runtime)

    def run_stage(self, stage: Stage, runtime: ops.Runtime | None = None) -> None:
        if stage.program is None:
            (node,) = stage.nodes
            with located(node):
                results = ops.evaluate(node, self.arrays, runtime, infer=node not in self._confirmed)
                require(len(results) == len(node.outputs), f"it has {len(node.outputs)} outputs, not {len(results)}")
                for value, result in zip(node.outputs, results, strict=True):
                    # A single element may come as [] for [1], or the reverse.
                    is_one = result.size == value.type.size == 1 and not value.type.is_open
                    self.write(value, result.reshape(value.shape) if is_one else result)
        else:
            if self._process != os.getpid():
                self._start_pool()
            self._pool.run(stage.program)

    def run_timed(self, runtime: ops.Runtime | None = None) -> Iterator[tuple[Node, float, bool]]:
        """Run, and give each node with its seconds and whether it ran as machine code."""
        for stage in self.stages:
            if stage.program is None:
                start = time.perf_counter()
                self.run_stage(stage, runtime)
                yield stage.nodes[0], time.perf_counter() - start, False
            else:
                stage.program.set_timed(True)
                self.run_stage(stage)
                stage.program.set_timed(False)
                seconds = iter(stage.program.seconds())
                for node, count in zip(stage.nodes, stage.launches, strict=True):
                    yield node, sum(itertools.islice(seconds, count)), True

    def _start_pool(self) -> None:
        """Again in a forked child, which inherits none of the threads."""
        programs = [stage.program for stage in (*self.stages, self._repacking) if stage.program]
        for program in programs:
            program.rewind()
        is_threaded = any(program.threads > 1 for program in programs)
        self._pool = jit.Pool(
            self.threads if is_threaded else 1,
            self._scratch_bytes,
            keeps=(programs, self.arrays, self._constants, self._scratch_block),
        )
        self._process = os.getpid()

    def _lower(self, node: Node, layout: Layout, setting: Setting, read_only: Set[Value]) -> list[Launch] | None:
        with located(node):
            launches = lower(node, setting)
        if launches is None:
            return None
        offsets = layout.offsets
        if isinstance(node.op, ops.Reshaping) and offsets.get(node.operands[0], -1) == offsets.get(node.output):
            return []
        ready: list[Launch] = []
        for launch in _in_place(node, launches, layout):
            is_fixed = all(each.value in read_only for each in launch.arguments if isinstance(each, Packed))
            packing, launch = with_packing(launch, setting)
            (self._packing if is_fixed else ready).extend(packing)
            ready.append(Launch(launch.kernel, tuple(map(_settled, launch.arguments))) if not packing else launch)
        return ready

    def _view(self, value: Value, layout: Layout) -> Array:
        dtype, pitch = value.dtype.numpy, layout.pitch_of(value)
        strides = pitch and [dtype.itemsize * step for step in kernels.strides_of((*value.shape[:-1], pitch))]
        return np.ndarray(value.shape, dtype, self.arena.data, layout.offsets[value], strides or None)

    def _constant(self, argument: Argument) -> Array | None:
        if tensor := _tensor_of(argument):
            return None if tensor in self.arrays else tensor.array
        return argument if isinstance(argument, np.ndarray) else None

    def _argument_word(self, argument: Argument) -> int:
        if isinstance(argument, Place):
            return self._argument_word(argument.value) + argument.offset
        if isinstance(argument, Scratch):
            return self._scratch_block.address(argument)
        if (constant := self._constant(argument)) is not None:
            return self._constants.address(constant)
        return self.arrays[argument].ctypes.data if isinstance(argument, Value) else cast(int, argument)

    def _link(self, nodes: list[Node], launches: list[list[Launch]]) -> Stage:
        calls = [
            jit.Call(each.kernel, [*map(self._argument_word, each.arguments)]) for each in itertools.chain(*launches)
        ]
        tensors = [[*map(_tensor_of, each.arguments)] for each in itertools.chain(*launches)]
        return Stage(nodes, jit.Program(calls, self.library, self.threads), [*map(len, launches)], tensors)


def _in_place(node: Node, launches: list[Launch], layout: Layout) -> list[Launch]:
    """A concatenation, which has a launch for each part, skips those that their own kernels put in place."""
    if isinstance(node.op, ops.Concat):
        done = {node.operands.index(x) for x in node.operands if layout.wholes.get(x) is node.output}
        return [launch for i, launch in enumerate(launches) if i not in done]
    if node.outputs and (pitch := layout.pitch_of(node.outputs[0])):
        kernel = cast(kernels.Convolution | kernels.Winograd, launches[-1].kernel)
        return [*launches[:-1], launches[-1]._replace(kernel=replace(kernel, out_pitch=pitch))]
    return launches


def _tensor_of(argument: Argument) -> Value | None:
    return argument.value if isinstance(argument, Place) else argument if isinstance(argument, Value) else None


def _stays(array: Array) -> bool:
    return array.nbytes >= _LARGE_CONSTANT and array.flags.c_contiguous and array.ctypes.data % jit.ALIGNMENT == 0


def _settled(argument: Argument) -> Argument:
    """Large packed weights are aligned at once, so that only one layer's are ever held twice."""
    if not isinstance(argument, np.ndarray) or argument.nbytes < _LARGE_CONSTANT or _stays(argument):
        return argument
    aligned = jit.allocate(argument.nbytes).view(argument.dtype).reshape(argument.shape)
    aligned[...] = argument
    return aligned


class _Constants:
    """The small constants in one aligned block, in the order of use, which helps prefetching and huge pages."""

    def __init__(self, arrays: Sequence[Array | None]) -> None:
        distinct = {id(array): array for array in arrays if array is not None}
        self._large = [array for array in distinct.values() if _stays(array)]
        small = [array for array in distinct.values() if not _stays(array)]
        ends = list(itertools.accumulate((align(array.nbytes, jit.ALIGNMENT) for array in small), initial=0))
        self._block = jit.allocate(ends[-1])
        self.nbytes = ends[-1] + sum(array.nbytes for array in self._large)
        self._addresses = {id(array): array.ctypes.data for array in self._large}
        for start, array in zip(ends, small, strict=False):
            self._block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
            self._addresses[id(array)] = self._block.ctypes.data + start

    def address(self, array: Array) -> int:
        return self._addresses[id(array)]


class _ScratchBlock:
    """One block, which every node reuses for its temporaries."""

    def __init__(self, nodes: Sequence[Sequence[Launch]]) -> None:
        self.nbytes, self._offsets = 0, dict[Scratch, int]()
        for launches in nodes:
            end = 0
            for scratch in dict.fromkeys(a for launch in launches for a in launch.arguments if isinstance(a, Scratch)):
                self._offsets[scratch], end = end, end + align(scratch.nbytes, jit.ALIGNMENT)
            self.nbytes = max(self.nbytes, end)
        if self.nbytes > MAX_MEMORY:
            raise ModelError(
                f"running it needs more temporary memory than the limit of {MAX_MEMORY:,} B; use a smaller input"
            )
        self._block = jit.allocate(self.nbytes)

    def address(self, scratch: Scratch) -> int:
        return self._block.ctypes.data + self._offsets[scratch]
