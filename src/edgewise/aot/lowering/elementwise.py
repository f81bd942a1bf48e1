"""Arithmetic, activations and changes of number format."""

from collections.abc import Sequence

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder, Isa
from edgewise.aot.kernels.elementwise import Formula, elementwise
from edgewise.aot.kernels.epilogue import Tail
from edgewise.aot.kernels.fixedpoint import table
from edgewise.aot.lowering import formulas
from edgewise.aot.lowering.context import Lowering, each_row, height_of, lowers, refusal
from edgewise.aot.lowering.tables import Lookup
from edgewise.aot.scheduling.steps import Emit, Form, Site
from edgewise.graph import Array, DType, Node, Operator, Value
from edgewise.kernels import Walk, strides_of

_AS_BITS = {8: DType.UINT8, 16: DType.UINT16, 32: DType.INT32}


def apply(
    lowering: Lowering, formula: Formula, out: Value, operands: Sequence[Value], dtypes: Sequence[DType] = ()
) -> None:
    """`dtypes` are those in which the output and the operands are stored and loaded, if not their own."""
    values, height = (out, *operands), height_of(out.type)
    types = tuple(dtypes or (value.dtype for value in values))
    strides = [strides_of(value.shape, out.shape) for value in values]

    def emitter(first_axis: int) -> Emit:
        def emit(f: Builder, site: Site) -> None:
            over = Walk.over(out.shape[first_axis:], *(each[first_axis:] for each in strides))
            elementwise(f, *site.writes, *site.reads, formula=formula, dtypes=types, over=over)

        return emit

    ports = [lowering.port(value, each_row(height) if value.type.size == out.type.size else None) for value in values]
    has_rows = height > 1 and all(port.rows or not each[1] for port, each in zip(ports, strides, strict=True))
    lowering.add(ports[1:], ports[:1], Form(emitter(0), lag=0), Form(emitter(2)) if has_rows else None, height)


@lowers(ops.Additive, ops.Mul, ops.Binary, ops.AddN, ops.Pointwise, ops.Select)
def by_formula(op: Operator, node: Node, lowering: Lowering) -> None:
    if not op.is_elementwise and node.operands[0].rank == 1 < node.output.rank:
        raise refusal(why=" with a condition for each row")
    formula = formulas.formula_of(node)
    dtypes = (node.output.dtype, DType.INT32) if formulas.takes_bits(formula) else ()
    apply(lowering, formula, node.output, node.operands, dtypes)


def _entries(node: Node) -> Array:
    """As the output is stored, from the least input up."""
    entries = node.operands[1]
    return entries.array if entries.dtype is node.output.dtype else entries.array.view(np.uint8) ^ 128


@lowers(Lookup)
def look_up(op: Lookup, node: Node, lowering: Lowering) -> None:
    x, dtype = node.operands[0], _AS_BITS[node.output.dtype.bits]
    by_bits = np.roll(_entries(node), x.dtype.limits[0]).view(dtype.numpy)
    if by_bits.tobytes() == bytes(range(256)):
        lowering.buffers[node.output] = lowering.buffer(x)
        return
    lanes = 16 if dtype.bits == 8 else 4
    formula = Formula(formulas.look_up, (table(by_bits, dtype), dtype, lanes), lanes)
    apply(lowering, formula, node.output, [x], (dtype, DType.UINT8))


def tail_after(value: Value, lowering: Lowering) -> tuple[Tail, Node, list[Value]] | None:
    """The operator that can follow a layer within its kernel, with its other operand. A table takes a uint8."""
    if (node := lowering.readers.get(value)) is None or not value.type.is_quantized or value.dtype.bits != 8:
        return None
    if isinstance(node.op, Lookup) and node.output.dtype.bits == 8 and lowering.core.isa is not Isa.HELIUM:
        entries = table(_entries(node).view(np.uint8), DType.UINT8)  # Helium's own pass takes 16 at once
        return Tail(Formula(formulas.look_up, (entries, DType.UINT8, 1)), DType.UINT8), node, []
    others = [x for x in node.operands if x is not value]
    if isinstance(node.op, ops.Add) and others[0] in lowering.buffers and others[0].shape == value.shape:
        formula = formulas.formula_of(Node(node.op, (value, *others), node.outputs))
        return (Tail(formula, node.output.dtype, others[0].dtype), node, others) if formula.is_short else None
    return None
