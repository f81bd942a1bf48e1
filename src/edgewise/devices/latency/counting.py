"""The work of an operator, in the kinds that a family of cores has costs for.

mac, float_mac:  multiply-accumulates in optimized kernels; `reference_mac` in a microcontroller's plain ones.
instruction:     of CMSIS-NN on a Cortex-M; `untimed_instruction` in a kernel that no published timing depends on.
array:           cycles of an accelerator's MAC array, if it were kept full.
output:          elements that are rescaled, clamped or otherwise computed one by one.
byte:            the same in bytes, for a processor that is bound by its memory.
weight:          bytes of weights, which come from flash or main memory each time that an operator runs.
copy:            bytes that are only moved.
operator:        starting one.
call, transfer:  starting an accelerator, and each byte that crosses to or from it.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from edgewise import ops
from edgewise.devices.latency.costs import Work
from edgewise.graph import Node, Value

_BYTES_FOR_AN_ELEMENT = 16
"""A slice or a transposition works out each element's address, which is taken to cost as much as copying these."""


def scalar_work(node: Node, *, is_optimized: bool) -> Work:
    """On a core that runs C kernels one element, or one vector, at a time."""
    return {"operator": 1, **_kernel_work(node, is_optimized)}


def _kernel_work(node: Node, is_optimized: bool) -> Work:
    if node.op.moves_data and not isinstance(node.op, ops.View):
        return {"copy": sum(value.type.nbytes for value in node.outputs)}
    outputs = sum(value.type.size for value in node.outputs)
    if macs := ops.macs(node):
        weights = sum(value.type.nbytes for value in node.operands if value.is_constant)
        kind = "mac" if is_optimized and not node.outputs[0].dtype.is_float else "reference_mac"
        return {kind: macs, "output": outputs, "weight": weights}
    if isinstance(node.op, ops.View):
        return {"copy": _BYTES_FOR_AN_ELEMENT * outputs}
    # A pool or a reduction does its work on the way in.
    return {"output": max([outputs, *(value.type.size for value in node.operands if not value.is_constant)])}


def bulk_work(pieces: Iterable[Node], size: Callable[[Value], int], *, is_float: bool = False) -> Work:
    """On a CPU with caches and wide vectors, or on a GPU."""
    work: Counter[str] = Counter()
    for piece in _working(pieces):
        largest = _largest(piece)
        work.update(operator=1, output=largest.type.size, byte=size(largest))
        if macs := ops.macs(piece):
            work["float_mac" if is_float or not _multiplies_bytes(piece) else "mac"] += macs
            work["weight"] += sum(size(value) for value in piece.operands if value.is_constant)
    return work


def _multiplies_bytes(piece: Node) -> bool:
    """In a dynamic-range layer XNNPACK quantizes the input at each run, for its integer kernels (qd8-f32-qc8w)."""
    is_dynamic_range = isinstance(piece.op, ops.Dense) and piece.output.dtype.is_float
    return (piece.operands[1] if is_dynamic_range else piece.outputs[0]).dtype.bits <= 8


def array_work(pieces: Iterable[Node], macs_per_cycle: int) -> Work:
    """On an accelerator whose inner workings are not published."""
    working = _working(pieces)
    outputs = sum(_largest(piece).type.size for piece in working)
    return {"array": sum(map(ops.macs, working)) / macs_per_cycle, "output": outputs, "operator": len(working)}


def _working(pieces: Iterable[Node]) -> list[Node]:
    """Leaving out those that only rename a tensor, or that unpack weights once."""
    moving = (piece for piece in pieces if piece.outputs and not isinstance(piece.op, ops.Reshaping))
    return [piece for piece in moving if not all(value.is_constant for value in piece.operands)]


def _largest(piece: Node) -> Value:
    """A layer with weights is counted by its result. A pool or a reduction does its work on the way in."""
    inputs = [] if isinstance(piece.op, ops.Linear | ops.View) else [v for v in piece.operands if not v.is_constant]
    return max([*piece.outputs, *inputs], key=lambda value: value.type.size)
