"""The short way through a graph that is all machine code. It saves a small model a tenth of its time."""

import ctypes
from collections.abc import Sequence
from typing import Self, TypeGuard

import numpy as np

from edgewise import ops
from edgewise.engine.executable import Executable
from edgewise.graph import Array, Value

BORROWED_BYTES = 2**15
"""An input of this size is read where the caller has it. A smaller one is copied sooner than its address is found."""


class DirectRun:
    def __init__(self, executable: Executable) -> None:
        graph, self._executable = executable.graph, executable
        self._rooms, self._outputs = ([executable.arrays[v] for v in side] for side in (graph.inputs, graph.outputs))
        self._types = [(room.shape, room.dtype) for room in self._rooms]
        self._readers = [self._words_for(value) for value in graph.inputs]

    @classmethod
    def of(cls, executable: Executable) -> Self | None:
        graph, is_native = executable.graph, [bool(stage.program) for stage in executable.stages] == [True]
        return cls(executable) if is_native and executable.arrays.keys() >= {*graph.inputs, *graph.outputs} else None

    def takes(self, inputs: object) -> TypeGuard[list[Array]]:
        """Whether they are a list of arrays of just the right types."""
        return type(inputs) is list and self._types == [type(x) is np.ndarray and (x.shape, x.dtype) for x in inputs]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            for i, array in enumerate(inputs):
                if self._readers[i] and array.flags.c_contiguous:
                    address = array.ctypes.data
                    for word, _, offset in self._readers[i]:
                        word.value = address + offset
                else:
                    self._rooms[i][...] = array
            self._executable.run_stage(self._executable.stages[0])
        finally:
            self.restore()
        return [array.copy() for array in self._outputs]

    def restore(self) -> None:
        """Point the kernels at the arena again."""
        for readers in self._readers:
            for word, own, _ in readers:
                word.value = own

    def _words_for(self, value: Value) -> list[tuple[ctypes.c_int64, int, int]]:
        """The arguments that point into an input, each with its own address and its offset. None for one to copy."""
        graph, arrays, aliases = self._executable.graph, self._executable.arrays, {value}
        start = arrays[value].ctypes.data
        for node in graph.nodes:
            if (
                isinstance(node.op, ops.Reshaping)
                and node.operands[0] in aliases
                and arrays[node.output].ctypes.data == start
            ):
                aliases.add(node.output)
        if value.type.nbytes < BORROWED_BYTES or not aliases.isdisjoint(graph.outputs) or graph.inputs.count(value) > 1:
            return []
        return [(word, word.value, word.value - start) for word in self._executable.stages[0].words_of(aliases)]
