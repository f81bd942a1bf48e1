"""How many instructions a kernel executes on a Cortex-M, and how deep its stack goes.

Each is linear in a few counts of the operator's work, with the coefficients in instructions.toml.
"""

import functools
import math
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from edgewise import ops
from edgewise.devices.latency import Work, scalar_work
from edgewise.devices.micro.support import kind
from edgewise.devices.target import MicroRuntime
from edgewise.graph import DType, Graph, Node
from edgewise.ops.semantics import repeats
from edgewise.units import align

TABLE = Path(__file__).with_name("instructions.toml")
_UNMEASURED = {"call": 500.0, "mac": 40.0, "input": 40.0, "output": 40.0, "stack": 1700}
"""Assumed, for a kernel that was not run: about what a reference kernel takes for each element."""
_COPY = {"call": 200.0, "input": 1.0, "output": 1.0, "stack": 600}
"""Assumed, for reading or writing a variable."""
_CALL_STACK = 512
"""Allowed for the caller's frames, or for those of a call to a subgraph."""
_MARGIN = 1.15
"""The counts of the rarer kernels fit less well, and a time must not be under the true count."""
_TIMED = {
    *(f"CONV_2D int8{path}" for path in ("", " pointwise")),
    *(f"DEPTHWISE_CONV_2D int8{path}" for path in ("", " 3x3")),
    *(f"{name} int8" for name in ("FULLY_CONNECTED", "ADD", "AVERAGE_POOL_2D", "RESHAPE", "SOFTMAX")),
}


def work(node: Node, runtime: MicroRuntime) -> Work:
    """With CMSIS-NN, its instructions. They are `untimed` in a kernel that no published timing depends on."""
    if node.subgraphs:
        sides = [sum((Counter(work(each, runtime)) for each in graph.nodes), Counter()) for graph in node.subgraphs]
        once = sum(sides, Counter()) if isinstance(node.op, ops.While) else max(sides, key=Counter.total)
        count = repeats(node)
        return {unit: amount * count for unit, amount in once.items()}
    if runtime.kernels != "cmsis-nn":
        return scalar_work(node, is_optimized=runtime.kernels != "reference")
    if kernel(node, runtime.simd) in _TIMED:
        return {"instruction": instructions(node, runtime.simd)}
    return {"untimed_instruction": _MARGIN * instructions(node, runtime.simd)}


def instructions(node: Node, simd: str) -> float:
    costs = _costs(node, simd)
    return sum(costs.get(unit, 0) * count for unit, count in counts(node).items())


def stack_bytes(graph: Graph, runtime: MicroRuntime) -> int:
    """The deepest, in loading the model and running it."""

    def depth(node: Node) -> int:
        inner = max((stack_bytes(each, runtime) + _CALL_STACK for each in node.subgraphs), default=0)
        return inner or int(_costs(node, runtime.simd)["stack"])

    return max(map(depth, graph.nodes), default=0) + _CALL_STACK


def kernel(node: Node, simd: str) -> str:
    """Such as `CONV_2D int8 pointwise`: an operator, a number format, and the path that CMSIS-NN takes."""
    data = [value for value in node.data_inputs if value.dtype is not DType.RESOURCE] or node.outputs
    path = _path(node, simd) if node.op.is_defined and not node.is_open else ""
    return f"{kind(node)} {data[0].dtype if data else ''} {path}".strip()


def counts(node: Node) -> dict[str, int]:
    inputs = sum(value.type.size for value in node.operands if not value.is_constant)
    outputs = sum(value.type.size for value in node.outputs)
    found = {"call": 1, "input": inputs, "output": outputs, "mac": (macs := ops.macs(node))}
    if node.is_open or not (outputs and node.operands and node.op.is_defined):
        return found
    out = node.outputs[0]
    found |= {"row": math.prod(out.shape[:-1]), "index": max(inputs, outputs) * node.operands[0].rank}
    if isinstance(node.op, ops.Windowed):
        taps, depth = node.op.window(*node.operands).taps, node.operands[0].shape[3]
        found |= {"tap": found["row"] * taps, "gathered": found["row"] * taps * depth}
    if isinstance(node.op, ops.FusedLstm):  # CMSIS-NN skips the recurrent products of the first step
        steps = out.shape[not node.op.time_major] if out.rank == 3 else 1
        found["mac"] -= 4 * out.shape[-1] * outputs // steps
    if macs and isinstance(node.op, ops.Conv | ops.Dense):  # dot products, in whole vectors of 16
        found["vector"] = outputs * align(macs // outputs, 16) // 16
    return found


def _path(node: Node, simd: str) -> str:
    op, x = node.op, node.operands[0] if node.operands else None
    if isinstance(op, ops.Weighted) and node.operands[1].dtype is DType.INT4:
        return "int4"
    if x and isinstance(op, ops.Convolution) and x.dtype.is_integer:
        window, weights = op.window(*node.operands), node.operands[1]
        if isinstance(op, ops.Conv):
            return "pointwise" if window.taps == max(op.dilation) == 1 and weights.shape[3] == x.shape[3] else ""
        if simd == "helium" and x.dtype is DType.INT8 and x.shape[3] == 1 < weights.shape[3]:
            return "as convolution"
        if x.shape[3] != weights.shape[3] or x.shape[0] > 1 or max(op.dilation) > 1:
            return "plain"
        return "3x3" if weights.shape[1:3] == (3, 3) else ""
    is_broadcast = op.is_elementwise and any(value.shape != node.outputs[0].shape for value in node.data_inputs)
    return "broadcast" if is_broadcast else ""


def _costs(node: Node, simd: str) -> Mapping[str, float]:
    return _table()[simd].get(kernel(node, simd), _COPY if node.op.uses_variables else _UNMEASURED)


@functools.cache
def _table() -> dict[str, dict[str, dict[str, float]]]:
    return tomllib.loads(TABLE.read_text("utf-8"))
