"""Layers with state: the fused LSTM and SVDF. Their products are dense layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder, Kind, Var
from edgewise.aot.kernels import moves, recurrent
from edgewise.aot.kernels.conv import Convolution
from edgewise.aot.kernels.elementwise import Fold, Formula, elementwise, fold, width
from edgewise.aot.kernels.epilogue import Layer, Tail
from edgewise.aot.kernels.fixedpoint import Factor
from edgewise.aot.lowering import formulas
from edgewise.aot.lowering.context import Lowering, each_row, lowers, refusal
from edgewise.aot.lowering.linear import layer_of, multiply_add, pointwise
from edgewise.aot.scheduling.steps import Site
from edgewise.graph import DType, Node, Quantization, TensorType, Value
from edgewise.kernels import Walk
from edgewise.ops.fixedpoint import Multiplier, ratio
from edgewise.ops.lstm import SUM_SCALE, Operands


def _sum(f: Builder, a: Var, b: Var, bounds: formulas.Bounds) -> Var:
    return f.clamp(a + b, *bounds)


def _gates(x: Value, weights: Sequence[Value], biases: Sequence[Value | None]) -> Layer:
    """All four as one layer."""
    sums = TensorType(DType.INT16, (), Quantization.of(SUM_SCALE)) if x.type.is_quantized else x.type
    if x.type.is_quantized and any(each.type.zero_point for each in weights):
        raise refusal(why=" with weights that have a zero point")
    multipliers = (
        ratio(x.type.scale * each.type.scale, SUM_SCALE) if x.type.is_quantized else None for each in weights
    )
    layers = [
        layer_of(x, matrix, bias, sums, ops.Activation.NONE.bounds(sums), multiplier, is_wide=x.dtype is DType.INT16)
        for matrix, bias, multiplier in zip(weights, biases, multipliers, strict=True)
    ]
    factors = [each.multiplier for each in layers if each.multiplier]
    return replace(
        layers[0],
        weights=np.concatenate([each.weights for each in layers]),
        bias=np.concatenate([each.bias for each in layers]),
        multiplier=Multiplier(*np.concatenate(factors, 1)) if factors else None,
    )


@lowers(ops.FusedLstm)
def lstm(op: ops.FusedLstm, node: Node, lowering: Lowering) -> None:
    x, out = node.operands[0], node.output
    if not (operands := Operands.of(x, node.inputs[1:])).is_plain:
        raise refusal(why=" with peepholes, a projection, coupled gates or layer normalization")
    gates, hidden, cell, cells = operands.gates, operands.hidden, operands.cell, out.shape[-1]
    first = _gates(x, [gate.weights for gate in gates], [gate.bias for gate in gates])
    tail = Tail(Formula(_sum, (first.bounds,), 4), first.out.dtype, first.out.dtype)
    second = replace(_gates(hidden, [gate.recurrent for gate in gates], [None] * 4), tail=tail)
    from_input, from_hidden = (Convolution(lowering.core, each, each_row(1)) for each in (first, second))
    batch, summed = hidden.type.size // cells, 4 * cells * width(first.out.dtype)
    moments = x.type.size // x.shape[-1] // batch

    def step(f: Builder, *pointers: Var) -> None:
        if not x.type.is_quantized:
            recurrent.float_cell(
                f, *pointers, cells=cells, clip=float(op.cell_clip), squash=op.activation and op.activation.value
            )
            return
        power, bounds, *multipliers = op.cell_scaling(hidden, cell)
        factors = tuple(map(Factor.of, multipliers))
        recurrent.integer_cell(
            f,
            *pointers,
            cells=cells,
            dtype=x.dtype,
            zero_point=hidden.type.zero_point,
            power=power,
            bounds=bounds,
            factors=factors,
        )

    def emit(f: Builder, site: Site) -> None:
        (source,), (target, *states), sums = site.reads, site.writes, site.scratch
        for sample in f.count(batch, "sample") if batch > 1 else [0]:
            own = [at + sample * (each.type.nbytes // batch) for at, each in zip(states, (hidden, cell), strict=True)]
            for moment in f.count(moments, "moment"):
                frame = moment * batch + sample if op.time_major else moment + sample * moments
                from_input(f, [sums], [source + frame * (x.shape[-1] * width(x.dtype))], sums + summed)
                from_hidden(f, [sums, sums], own[:1], sums + summed)
                step(f, target + frame * (cells * width(out.dtype)), *own, sums)

    lowering.add_whole([x], [out, hidden, cell], emit, summed + max(from_input.scratch, from_hidden.scratch))


def _offset(f: Builder, x: Var, zero_point: int) -> Var:
    return x + zero_point


@lowers(ops.Svdf)
def svdf(op: ops.Svdf, node: Node, lowering: Lowering) -> None:
    (x, by_feature, by_time), bias, state, out = node.operands[:3], node.inputs[3], node.operands[-1], node.output
    (batch, units), (filters, length), size = out.shape, by_time.shape, width(state.dtype)
    is_float = x.dtype.is_float
    if by_time.dtype.is_float is not is_float or (not is_float and by_feature.type.zero_point):
        raise refusal(x, by_time)
    latest = Value(TensorType(state.dtype, (batch, filters), None if is_float else Quantization.of(state.type.scale)))
    to_state = None if is_float else ratio(x.type.scale * by_feature.type.scale, state.type.scale)
    layer = layer_of(x, by_feature, None, latest.type, ops.Activation.NONE.bounds(latest.type), to_state)
    pointwise(lowering, layer, x, latest)
    zero_points, finish = (0, 0), Formula(formulas.clamp, (op.activation.value,))
    if not is_float:
        zero_points = state.type.zero_point, by_time.type.zero_point
        finish = formulas.rescaling(ratio(state.type.scale * by_time.type.scale, out.type.scale), out.type)
    bias, span = bias or Value.constant(np.zeros(units, np.float32 if is_float else np.int32)), op.rank * length
    kept = Walk.over(out.shape, (units, 1), (units * span, span), (0, span), (0, 1))
    dtypes, kind = (out.dtype, state.dtype, by_time.dtype, bias.dtype), Kind.FLOAT if is_float else Kind.INT
    spec = Fold(Formula(multiply_add, (zero_points,)), finish, None, dtypes, kept, Walk.over([span], [1], [1]), kind)

    def emit(f: Builder, site: Site) -> None:
        (newest, *constants), (target, history) = site.reads, site.writes
        moves.copy_bytes(f, history, history + size, state.type.nbytes - size, size)
        over, formula = Walk.over([batch * filters], [length], [1]), Formula(_offset, zero_points[:1])
        elementwise(f, history + (length - 1) * size, newest, formula=formula, dtypes=(state.dtype,) * 2, over=over)
        fold(f, target, history, *constants, spec=spec)

    lowering.add_whole([latest, by_time, bias], [out, state], emit)
