"""Kernels that make each output element from the input elements at its place.

Arguments: the outputs, the inputs, and then the formula's own.
"""

import math
from dataclasses import dataclass

from edgewise.jit import F32, Expr, Function, Kernel, Pointer
from edgewise.kernels.formulas import Formula
from edgewise.kernels.partition import blocks
from edgewise.kernels.prefetch import LINE
from edgewise.kernels.strided import Walk
from edgewise.units import align

STREAMED_BYTES = 8 * 2**20
"""An output of this size will have left the caches before anything reads it."""


@dataclass(frozen=True)
class Elementwise(Kernel):
    """Along the innermost axis, the output is contiguous, and each input is contiguous or broadcast."""

    walk: Walk
    formula: Formula
    threads: int = 1

    @property
    def tasks(self) -> int:
        return self.walk.tasks(self.machine.lanes / self.formula.operations, self.threads)

    @property
    def may_stream(self) -> bool:
        is_whole = self.walk.shape[-1] % self.machine.lanes == 0 and self.formula.element(0) == F32
        return is_whole and self.formula.outputs == 1 and math.prod(self.walk.shape) * F32.size >= STREAMED_BYTES

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        if not self.may_stream:
            self._walk(f, arguments, task, streams=False)
            return
        is_aligned = (arguments[0] % LINE).equals(0)
        with f.when(is_aligned):
            self._walk(f, arguments, task, streams=True)
            f.fence()
        with f.when(~is_aligned):
            self._walk(f, arguments, task, streams=False)

    def _walk(self, f: Function, arguments: Pointer, task: Expr, *, streams: bool) -> None:
        lanes, arrays = self.machine.lanes, len(self.walk.strides)
        pointers = [Pointer.at(arguments[i], self.formula.element(i)) for i in range(arrays)]
        outputs, inputs = pointers[: self.formula.outputs], pointers[self.formula.outputs :]
        compute, strides = self.formula.bind(arguments + arrays, lanes), self.walk.inner_strides[len(outputs) :]
        for starts, length in self.walk.runs(f, task, self.tasks):
            sources = [x + start for x, start in zip(inputs, starts[len(outputs) :], strict=True)]
            repeated = [None if stride else x[0] for x, stride in zip(sources, strides, strict=True)]
            for offset, count in blocks(f, length, lanes * self.formula.vectors):
                pairs, width = zip(sources, repeated, strict=True), align(count, lanes)
                results = compute(
                    *((x + offset).load(width, count) if one is None else one.splat(width) for x, one in pairs)
                )
                for out, result in zip(outputs, results if isinstance(results, list) else [results], strict=True):
                    place = out + starts[0] + offset
                    place.stream(result) if streams else place.store(result, count)
