"""Elementwise operators on bytes: tables, and the cheapest exact form of a sum or a product."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewise import kernels, ops
from edgewise.engine.lowering.groups import Tabulated
from edgewise.engine.lowering.launch import BYTES, number_format, reach_of
from edgewise.graph import Array, DType, Node, Value
from edgewise.jit import Machine
from edgewise.kernels import bytewise

_EVERY_BYTE = np.arange(256, dtype=np.uint8)
_NEAR = sorted(itertools.product((0, -1, 1), repeat=2), key=np.count_nonzero)
"""What is tried with the two factors of a sum, after rounding them."""


def has_one_scale(value: Value) -> bool:
    return not (value.type.quantization and value.type.quantization.per_channel)


def is_bytewise(node: Node) -> bool:
    if isinstance(node.op, ops.Additive | ops.Mul):
        return number_format(*node.operands, node.output) in BYTES
    if isinstance(node.op, ops.Pointwise):
        return all(value.dtype in BYTES and has_one_scale(value) for value in (node.operands[0], node.output))
    return isinstance(node.op, Tabulated)


def byte_formula(node: Node, machine: Machine) -> tuple[bytewise.ByteFormula, Array]:
    """For a bytewise node: with its constants."""
    if isinstance(node.op, ops.Additive | ops.Mul):
        return _linear_sum(node.op, node) or _arithmetic(node.op, node, machine)
    table = node.op.table if isinstance(node.op, Tabulated) else table_of([node], node.operands[0])
    return bytewise.Table() if np.ptp(table - _EVERY_BYTE) else bytewise.Offset(), table


def table_of(nodes: Sequence[Node], source: Value) -> Array:
    """The last node's result for each byte of the source, by the references. Any other input is a single constant."""
    known = {source: Value(source.type.reshaped([256]), data=_EVERY_BYTE.view(source.dtype.numpy))}
    for node in nodes:
        inputs = [x and (known.get(x) or Value(x.type.reshaped([1]), data=x.array.reshape(1))) for x in node.inputs]
        result = Value(node.output.type.reshaped([256]))
        known[node.output] = Value(result.type, data=ops.evaluate(Node(node.op, tuple(inputs), (result,)))[0])
    return known[nodes[-1].output].array.view(np.uint8)


def _limits(op: ops.Additive | ops.Mul, out: Value) -> list[int]:
    """The zero point and the bounds, as int8."""
    return [
        int(each) - 128 * (out.dtype is DType.UINT8) for each in (out.type.zero_point, *op.activation.bounds(out.type))
    ]


def _arithmetic(op: ops.Additive | ops.Mul, node: Node, machine: Machine) -> tuple[bytewise.ByteFormula, Array]:
    (a, b), out = node.operands, node.output
    multipliers, headroom = op.multipliers(out.type, a, b), ops.Additive.HEADROOM * isinstance(op, ops.Additive)
    reach = max(reach_of(a), reach_of(b)) << headroom if headroom else reach_of(a) * reach_of(b)
    sides = (kernels.Rescale.for_multiplier(each, reach) for each in multipliers[:-1])
    rescales = *sides, kernels.Rescale.for_multiplier(multipliers[-1], reach, to_bytes_on=machine)
    records = [each.pack_uniform(m, machine.lanes).ravel() for each, m in zip(rescales, multipliers, strict=True)]
    numbers = np.array([a.type.zero_point, b.type.zero_point, *_limits(op, out)], np.int32)
    name: Any = op.function.__name__
    return bytewise.Arithmetic(name, rescales, headroom, out.dtype is DType.UINT8), np.concatenate([*records, numbers])


def _linear_sum(op: ops.Additive | ops.Mul, node: Node) -> tuple[bytewise.ByteFormula, Array] | None:
    """One rounding in place of the reference's three, if some constants give its result on all 65,536 pairs."""
    (a, b), out = node.operands, node.output
    if isinstance(op, ops.Mul):
        return None
    levels, (zero_point, low, high) = np.arange(out.dtype.limits[0], out.dtype.limits[1] + 1), _limits(op, out)
    x, y = levels[:, None], levels[None]
    sides = (Value(v.type.reshaped(each.shape), data=each.astype(v.dtype.numpy)) for v, each in ((a, x), (b, y)))
    exact = op.quantized(out.type, *sides) + zero_point
    shift = min(31 - int(np.abs(exact).max() + 1).bit_length(), 24)
    if shift < 16:
        return None
    # Beyond a bound of the clamp, any result on that side will do.
    least = np.where(exact > low, np.minimum(exact, high) << shift, -(2**40))
    most = np.where(exact < high, (np.maximum(exact, low) + 1 << shift) - 1, 2**40)
    gains = a.type.scale, op.function(0, b.type.scale)
    for changes in _NEAR:
        p, q = (round(gain / out.type.scale * 2**shift) + change for gain, change in zip(gains, changes, strict=True))
        sums = x * p + y * q
        r = int((least - sums).max())
        if r <= (most - sums).min() and np.abs(sums + r).max() < 2**31:  # its parts may wrap
            return bytewise.LinearSum(out.dtype is DType.UINT8), np.array([p, q, r, shift, low, high]).astype(np.int32)
    return None
