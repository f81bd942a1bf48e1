"""The work of an operator on a core that runs C kernels one element, or one vector, at a time.

mac, reference_mac: multiply-accumulates in an optimised integer kernel, and in any other.
output:             elements that are rescaled, clamped or otherwise computed one by one.
weight:             bytes of weights, which come from flash once each time that an operator runs.
copy:               bytes that are only moved.
"""

from edgewise import ops
from edgewise.devices.latency.costs import Work
from edgewise.graph import Node

_COPYING = (ops.Reshaping, ops.Concat, ops.Stack, ops.Cutting, ops.Pad)
_BYTES_FOR_AN_ELEMENT = 16
"""A slice or a transposition works out each element's address, which is taken to cost as much as copying these."""


def scalar_work(node: Node, *, is_optimised: bool) -> Work:
    if isinstance(node.op, _COPYING):
        return {"copy": sum(value.type.nbytes for value in node.outputs)}
    outputs = sum(value.type.size for value in node.outputs)
    if macs := ops.macs(node):
        weights = sum(value.type.nbytes for value in node.operands if value.is_constant)
        kind = "mac" if is_optimised and not node.outputs[0].dtype.is_float else "reference_mac"
        return {kind: macs, "output": outputs, "weight": weights}
    if isinstance(node.op, ops.View):
        return {"copy": _BYTES_FOR_AN_ELEMENT * outputs}
    # A pool or a reduction does its work on the way in.
    return {"output": max([outputs, *(value.type.size for value in node.operands if not value.is_constant)])}
