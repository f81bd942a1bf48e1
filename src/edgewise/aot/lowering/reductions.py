"""Pools, reductions, softmax and resizing."""

import math
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder, Kind, Var
from edgewise.aot.kernels import moves, pooling, reals, softmax
from edgewise.aot.kernels.elementwise import Fold, Formula, arg_extreme, fold, scan, width
from edgewise.aot.kernels.fixedpoint import Factor, table
from edgewise.aot.kernels.patches import Patch
from edgewise.aot.lowering import formulas
from edgewise.aot.lowering.context import Lowering, each_row, height_of, lowers, refusal, temporary
from edgewise.aot.lowering.elementwise import apply
from edgewise.aot.scheduling.steps import Form, Port, Site
from edgewise.graph import DType, Node, Value
from edgewise.kernels import Walk, strides_of
from edgewise.ops.common import integer, resolve_axis
from edgewise.ops.fixedpoint import Multiplier, ratio
from edgewise.ops.normalizing import to_q5
from edgewise.ops.pooling import Pooling
from edgewise.ops.reductions import ArgExtreme, Extreme

_SUM = Formula(lambda f, total, x: total + x, lanes=4)
_SQUARES = Formula(lambda f, total, x: total + x * x)
_ALL_BITS = Formula(lambda f, total, x: total & x, lanes=4)
_GREATEST, _LEAST = (Formula(each, lanes=4) for each in (Builder.maximum, Builder.minimum))
_SAME = Formula(formulas.clamp, (formulas.UNBOUNDED,), 4)
_MOST_SUMMED = 2**29


def _ends(dtype: DType) -> tuple[float, float]:
    return (-math.inf, math.inf) if dtype.is_float else dtype.limits if dtype.is_integer else (0, 1)


def _reduce(
    lowering: Lowering, x: Value, axes: tuple[int, ...], out: Value, combine: Formula, start: float, finish: Formula
) -> None:
    """Over an image's rows it goes a row at a time, so that the image need never be whole."""
    kind, strides = Kind.FLOAT if x.dtype.is_float else Kind.INT, strides_of(x.shape)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape, height = [x.shape[axis] for axis in kept], height_of(x.type) if 1 in axes else 1
    totals = temporary(x.dtype if x.dtype.is_float else DType.INT32, *out.shape)
    streams = height > 1 and 4 * totals.type.nbytes <= x.type.nbytes
    axes = tuple(axis for axis in axes if not (streams and axis == 1))
    over = Walk.over(shape, strides_of(shape), [strides[axis] for axis in kept], *[strides_of(shape)] * streams)
    folded = Walk.over([x.shape[axis] for axis in axes], [strides[axis] for axis in axes])
    spec = Fold(combine, finish, start, (out.dtype, x.dtype), over, folded, kind)
    if not streams:
        lowering.add_whole([x], [out], lambda f, site: fold(f, *site.writes, *site.reads, spec=spec))
        return
    spec = replace(spec, finish=_SAME, start=None, dtypes=(totals.dtype, x.dtype, totals.dtype))

    def emit(f: Builder, site: Site) -> None:
        with f.when(site.row, "==", 0, 1 / height):
            word = moves.pattern(np.array(start, totals.dtype.numpy))
            moves.fill(f, *site.writes, word=word, count=totals.type.nbytes, unit=4)
        fold(f, *site.writes, *site.reads, *site.writes, spec=spec)

    lowering.add([lowering.port(x, each_row(height))], [lowering.port(totals)], None, Form(emit), height)
    apply(lowering, finish, out, [totals])


def _mean(f: Builder, total: Var, divisor: tuple[int, int, int], bounds: formulas.Bounds) -> Var:
    return f.clamp(pooling.divide(f, total, *divisor), *bounds)


def _root(f: Builder, x: Var, bounds: formulas.Bounds) -> Var:
    return f.clamp(reals.sqrt(f, x), *bounds)


@lowers(ops.Sum, ops.Mean, Extreme)
def reduction(op: ops.Reduction, node: Node, lowering: Lowering) -> None:
    x, out, axes = node.operands[0], node.output, op.resolve(*node.operands)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count or x.dtype.bits > 32 or (isinstance(op, ops.Mean) and x.dtype.is_integer and not x.type.is_quantized):
        raise refusal(x)
    if isinstance(op, Extreme):
        is_least = op.function is np.minimum
        _reduce(lowering, x, axes, out, _LEAST if is_least else _GREATEST, _ends(x.dtype)[is_least], _SAME)
    elif x.type.is_quantized:
        multiplier = (
            op.multiplier(out.type, x, count) if isinstance(op, ops.Mean) else ratio(x.type.scale, out.type.scale)
        )
        _reduce(lowering, x, axes, out, _SUM, -count * x.type.zero_point, formulas.rescaling(multiplier, out.type))
    else:
        mean = Formula(_mean, (pooling.divisor(count, x.dtype), formulas.UNBOUNDED))
        _reduce(lowering, x, axes, out, _SUM, 0, mean if isinstance(op, ops.Mean) else _SAME)


@lowers(ops.Pool, ops.L2Pool, ops.BinaryMaxPool)
def pool(op: Pooling, node: Node, lowering: Lowering) -> None:
    (x,), out, window = node.operands, node.output, op.window(*node.operands)
    bounds = formulas.UNBOUNDED if op.activation is ops.Activation.NONE else op.activation.bounds(out.type)
    combine, start, finish = _SUM, 0.0, Formula(formulas.clamp, (bounds,), 4)
    if isinstance(op, ops.MaxPool | ops.BinaryMaxPool):
        combine, start = (_GREATEST, _ends(x.dtype)[0]) if isinstance(op, ops.MaxPool) else (_ALL_BITS, -1)
    elif isinstance(op, ops.L2Pool):
        combine, finish = _SQUARES, Formula(_root, (bounds,))
    divides = combine in (_SUM, _SQUARES)
    if divides and x.dtype.is_integer and (combine is _SQUARES or window.taps << x.dtype.bits > _MOST_SUMMED):
        raise refusal(x)
    if (
        out.shape[1:3] == (1, 1)
        and min(axis.taps - axis.before - axis.inputs for axis in (window.rows, window.columns)) >= 0
        and combine is not _SQUARES
    ):
        mean = Formula(_mean, (pooling.divisor(x.shape[1] * x.shape[2], x.dtype), bounds), 4)
        _reduce(lowering, x, (1, 2), out, combine, start, mean if divides else finish)
        return
    patch, (divisors, stride) = (
        Patch(window.rows.taps, window.columns, x.shape[3], x.shape[3], x.dtype, 0),
        pooling.divisors(window, x.dtype),
    )

    def emit(f: Builder, site: Site) -> None:
        counts = [f.address(divisors) + (site.row * stride if stride else 0)] if divides else []
        pooling.pool(f, *site.writes, *site.reads, *counts, patch=patch, combine=combine, finish=finish, start=start)

    read = Port(lowering.buffer(x), window.rows, np.array(start, x.dtype.numpy).tobytes())
    lowering.add_rows([read], out, Form(emit), x.shape[0], window.rows.outputs)


def _around(x: Value, axis: Value) -> tuple[int, int, int]:
    at = resolve_axis(integer(axis), x.rank)
    return math.prod(x.shape[:at]), x.shape[at], math.prod(x.shape[at + 1 :])


@lowers(ArgExtreme)
def position(op: ArgExtreme, node: Node, lowering: Lowering) -> None:
    x, shape, is_greatest = node.operands[0], _around(*node.operands), isinstance(op, ops.ArgMax)
    if x.dtype.bits > 32:
        raise refusal(x)

    def emit(f: Builder, site: Site) -> None:
        arg_extreme(f, *site.writes, *site.reads, dtypes=(op.dtype, x.dtype), shape=shape, is_greatest=is_greatest)

    lowering.add_whole([x], node.outputs, emit)


@lowers(ops.CumSum)
def cumulative(op: ops.CumSum, node: Node, lowering: Lowering) -> None:
    x, shape, step = node.operands[0], _around(*node.operands), -1 if op.reverse else 1
    if x.dtype.bits > 32:
        raise refusal(x)
    zero_point, finish = (
        (x.type.zero_point, formulas.total_rescaling(x, node.output.type, 0)) if x.type.is_quantized else (0, _SAME)
    )

    def emit(f: Builder, site: Site) -> None:
        scan(
            f,
            *site.writes,
            *site.reads,
            dtype=x.dtype,
            shape=shape,
            is_exclusive=op.exclusive,
            step=step,
            zero_point=zero_point,
            finish=finish,
        )

    lowering.add_whole([x], node.outputs, emit)


@lowers(ops.Softmax, ops.LogSoftmax, ops.L2Normalize)
def normalizing(op: ops.Softmax | ops.LogSoftmax | ops.L2Normalize, node: Node, lowering: Lowering) -> None:
    (x,), out, beta = node.operands, node.output, getattr(op, "beta", 1.0)
    shape, is_softmax = (x.type.size // x.shape[-1], x.shape[-1]), isinstance(op, ops.Softmax)
    if not (
        x.dtype.is_float or (x.type.is_quantized and (x.dtype is DType.INT8 or (is_softmax and x.dtype.bits <= 16)))
    ):
        raise refusal(x)
    is_tabled = x.dtype.bits == 8 and not isinstance(op, ops.L2Normalize)
    powers = table(ops.Softmax(beta=beta).exponentials(x) if is_tabled else np.zeros(0), DType.INT32, "exponentials")

    def emit(f: Builder, site: Site) -> None:
        pointers = *site.writes, *site.reads
        if isinstance(op, ops.L2Normalize):
            softmax.l2_normalize(
                f, *pointers, dtype=x.dtype, shape=shape, zero_point=0 if x.dtype.is_float else x.type.zero_point
            )
        elif x.dtype.is_float:
            softmax.softmax_of_floats(f, *pointers, shape=shape, beta=float(beta), is_log=not is_softmax)
        elif not is_softmax:
            multiplier, radius = to_q5(x, 1)
            softmax.log_softmax_of_bytes(
                f, *pointers, dtype=x.dtype, shape=shape, powers=powers, to_q5=Factor.of(multiplier), radius=radius
            )
        elif is_tabled:
            softmax.softmax_of_bytes(f, *pointers, dtypes=(out.dtype, x.dtype), shape=shape, powers=powers)
        else:
            to_table = Factor.of(Multiplier.of(x.type.scale * float(np.float32(beta)) / (10 / 65535)))
            softmax.softmax_of_int16(f, *pointers, shape=shape, to_table=to_table)

    # An element is last read just before its result is written, so the output may lie on the input.
    reads, writes = ([lowering.port(each, each_row(1))] for each in (x, out))
    lowering.add(reads, writes, Form(emit, lag=0 if out.dtype is x.dtype else 1))


@lowers(ops.ResizeBilinear)
def bilinear(op: ops.ResizeBilinear, node: Node, lowering: Lowering) -> None:
    x, out = node.operands[0], node.output
    if x.dtype not in (DType.INT8, DType.FLOAT32):
        raise refusal(x)
    taps, pixel = op.taps if x.dtype.is_float else op.fixed_taps, x.shape[3] * width(x.dtype)
    tables = [
        pooling.taps_table(taps(x.shape[i], out.shape[i]), pixel * (x.shape[2] if i == 1 else 1), x.dtype)
        for i in (1, 2)
    ]

    def emit(f: Builder, site: Site) -> None:
        for sample in f.count(x.shape[0], "sample"):
            target, source = (
                at[0] + sample * (each.type.nbytes // x.shape[0]) for at, each in ((site.writes, out), (site.reads, x))
            )
            pooling.bilinear(
                f,
                target,
                source,
                *map(f.address, tables),
                dtype=x.dtype,
                shape=(out.shape[1], out.shape[2], out.shape[3]),
            )

    lowering.add_whole([x], [out], emit)
