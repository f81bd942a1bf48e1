"""Kernels that make each output element from the input elements at its place.

Arguments: output, the inputs, and then the formula's own.
"""

from dataclasses import dataclass

from edgewise.jit import I8, I64, Expr, Function, Kernel, Pointer, Type
from edgewise.kernels.formulas import Formula
from edgewise.kernels.partition import blocks
from edgewise.kernels.strided import Walk


@dataclass(frozen=True)
class Elementwise(Kernel):
    """Along the innermost axis, the output is contiguous, and each input is contiguous or broadcast."""

    walk: Walk
    formula: Formula
    threads: int = 1

    @property
    def tasks(self) -> int:
        return self.walk.tasks(self.machine.lanes / self.formula.operations, self.threads)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        lanes, arrays = self.machine.lanes, len(self.walk.strides)
        out = Pointer.at(arguments[0], self.formula.result)
        inputs = [Pointer.at(arguments[i], self.formula.operand) for i in range(1, arrays)]
        compute = self.formula.bind(arguments + arrays, lanes)
        for (out_start, *starts), length in self.walk.runs(f, task, self.tasks):
            for offset, count in blocks(f, length, lanes):
                vectors = [
                    (x + start + offset).load(lanes, count) if stride else x[start].splat(lanes)
                    for x, start, stride in zip(inputs, starts, self.walk.inner_strides[1:], strict=True)
                ]
                (out + out_start + offset).store(compute(*vectors), count)


@dataclass(frozen=True)
class Lookup(Kernel):
    """Any function from bytes to bytes. The last argument is its table of 256."""

    walk: Walk
    threads: int = 1

    @property
    def tasks(self) -> int:
        return self.walk.tasks(1, self.threads)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        out, x, table = (Pointer.at(arguments[i], I8) for i in range(3))
        for (start, _), length in self.walk.runs(f, task, self.tasks):
            for offset, count in blocks(f, length, 8):
                source, place = x + start + offset, out + start + offset
                for i, result in enumerate([table[source[i].to(I64, unsigned=True)] for i in range(count)]):
                    place[i] = result


@dataclass(frozen=True)
class Copy(Kernel):
    """From one strided view to another: a transpose, a slice, a part of a join, or with zero strides a fill."""

    walk: Walk
    element: Type
    threads: int = 1

    @property
    def tasks(self) -> int:
        is_dense = self.walk.inner_strides[0] == 1 and self.walk.inner_strides[1] in (0, 1)
        return self.walk.tasks(self._lanes if is_dense else 1, self.threads)

    @property
    def _lanes(self) -> int:
        return self.machine.lanes * 4 // self.element.size

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        out, x = (Pointer.at(arguments[i], self.element) for i in (0, 1))
        out_stride, stride = self.walk.inner_strides
        for (out_start, start), length in self.walk.runs(f, task, self.tasks):
            place, source = out + out_start, x + start
            if out_stride == 1 and stride in (0, 1):
                for offset, count in blocks(f, length, self._lanes):
                    (place + offset).store((source + offset).load(count) if stride else source[0].splat(count))
            else:
                for i in f.count(length):
                    place[i * out_stride] = source[i * stride]
