"""Kernels that make each output element from the input elements at its place.

Arguments: the outputs, the inputs, and then the formula's own.
"""

from dataclasses import dataclass

from edgewise.jit import F32, I8, I32, I64, Expr, Function, Kernel, Pointer, Type, look_up, maximum, select
from edgewise.kernels.formulas import Formula
from edgewise.kernels.partition import blocks, share, task_count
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
        pointers = [Pointer.at(arguments[i], self.formula.element(i)) for i in range(arrays)]
        outputs, inputs = pointers[: self.formula.outputs], pointers[self.formula.outputs :]
        compute, strides = self.formula.bind(arguments + arrays, lanes), self.walk.inner_strides[len(outputs) :]
        for starts, length in self.walk.runs(f, task, self.tasks):
            sources = [x + start for x, start in zip(inputs, starts[len(outputs) :], strict=True)]
            repeated = [None if stride else x[0].splat(lanes) for x, stride in zip(sources, strides, strict=True)]
            for offset, count in blocks(f, length, lanes):
                pairs = zip(sources, repeated, strict=True)
                results = compute(*((x + offset).load(lanes, count) if same is None else same for x, same in pairs))
                for out, result in zip(outputs, results if isinstance(results, list) else [results], strict=True):
                    (out + starts[0] + offset).store(result, count)


@dataclass(frozen=True)
class Lookup(Kernel):
    """Any function from bytes to bytes. The last argument is its table of 256."""

    walk: Walk
    threads: int = 1

    @property
    def tasks(self) -> int:
        return self.walk.tasks(1, self.threads)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (out, x, table), lanes = (Pointer.at(arguments[i], I8) for i in range(3)), 4 * self.machine.lanes
        for (start, _), length in self.walk.runs(f, task, self.tasks):
            for offset, count in blocks(f, length, lanes):
                (out + start + offset).store(look_up(table, (x + start + offset).load(lanes, count)), count)


@dataclass(frozen=True)
class Gather(Kernel):
    """Packs weights that are not constants. The last argument gives each element's place, from 1; 0 gives zero."""

    walk: Walk
    threads: int = 1

    @property
    def tasks(self) -> int:
        return self.walk.tasks(1, self.threads)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        out, x, places = Pointer.at(arguments[0], F32), Pointer.at(arguments[1], F32), Pointer.at(arguments[2], I32)
        for (start,), length in self.walk.runs(f, task, self.tasks):
            for offset, count in blocks(f, length, self.machine.lanes):
                wanted = (places + start + offset).load(count)
                indices = maximum(wanted - 1, 0)
                (out + start + offset).store(select(wanted > 0, x.gather(indices), 0))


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


@dataclass(frozen=True)
class Take(Kernel):
    """Runs of elements from anywhere in the input. The last argument gives where each starts, in int32."""

    runs: int
    length: int
    element: Type
    threads: int = 1

    @property
    def tasks(self) -> int:
        return min(task_count(self.runs * (2 + self.length // self.machine.lanes), self.threads), self.runs)

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        (out, x), starts = (Pointer.at(arguments[i], self.element) for i in (0, 1)), Pointer.at(arguments[2], I32)
        for run in f.range(*share(task, self.tasks, self.runs)):
            source = x + starts[run].to(I64)
            for offset, count in blocks(f, self.length, self.machine.lanes * 4 // self.element.size):
                (out + run * self.length + offset).store((source + offset).load(count))
