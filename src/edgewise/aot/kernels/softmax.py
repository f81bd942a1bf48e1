"""Operators that scale each row by a sum over it, as in `ops.normalizing`."""

from collections.abc import Iterator

from edgewise.aot.code import Builder, Constant, Kind, Var, kernel
from edgewise.aot.kernels import fixedpoint, reals
from edgewise.aot.kernels.elementwise import in_lanes, width
from edgewise.aot.kernels.fixedpoint import INT16, Factor
from edgewise.graph import DType
from edgewise.ops import Softmax, tables

Shape = tuple[int, int]


def _rows(f: Builder, x: Var, dtype: DType, shape: Shape) -> Iterator[Var]:
    """It gives each row's greatest element."""
    for _ in f.repeat(shape[0]):
        greatest = f.load(dtype, x)
        for element in _elements(f, x, dtype, shape):
            greatest.set(f.maximum(greatest, element))
        yield greatest
        x.advance(shape[1] * width(dtype))


def _elements(f: Builder, x: Var, dtype: DType, shape: Shape) -> Iterator[Var]:
    source = f.copy(x)
    for _ in f.repeat(shape[1]):
        yield f.take(dtype, source)


def _sum_of_powers(f: Builder, x: Var, greatest: Var, powers: Constant, dtype: DType, shape: Shape) -> Var:
    total = f.copy(0)
    for element in _elements(f, x, dtype, shape):
        power = f.look_up(DType.INT32, f.held(powers), greatest - element)
        total.advance(fixedpoint.shift_right(f, power, Softmax.SUM_BITS, has_negatives=False))
    return total


@kernel
def softmax_of_bytes(
    f: Builder, out: Var, x: Var, *, dtypes: tuple[DType, DType], shape: Shape, powers: Constant
) -> None:
    (result, dtype), (low, high) = dtypes, dtypes[0].limits
    for greatest in _rows(f, x, dtype, shape):
        total = _sum_of_powers(f, x, greatest, powers, dtype, shape)
        length = f.bit_length(total)
        inverse, shift = (
            fixedpoint.reciprocal(f, total, length),
            f.minimum(length + (Softmax.SUM_BITS - 1 - result.bits), 32),
        )
        source = f.copy(x)
        for (lanes,) in in_lanes(f, shape[1], f.core.lanes):
            power = f.look_up(DType.INT32, f.held(powers), f.binary("sub", greatest, f.take(dtype, source, lanes)))
            share = fixedpoint.shift_right(f, fixedpoint.multiply(f, power, inverse), shift, low, has_negatives=False)
            f.put(result, out, f.clamp(share, low, high), lanes)


@kernel
def softmax_of_int16(f: Builder, out: Var, x: Var, *, shape: Shape, to_table: Factor) -> None:
    dtype = DType.INT16
    exp, one_over_one_plus = (fixedpoint.table(each.knots, dtype, "softmax") for each in tables.softmax_tables())
    for greatest in _rows(f, x, dtype, shape):
        total, target = f.copy(0), f.copy(out)
        for element in _elements(f, x, dtype, shape):
            power = fixedpoint.interpolate(f, f.clamp(to_table.apply(f, element - greatest, INT16[1]), *INT16), exp)
            f.put(dtype, target, power)
            total.advance(power)
        length = f.bit_length(total := f.maximum(total, 2))
        mantissa = ((total << 31 - length) >> 13) + 1 >> 1
        inverse = fixedpoint.interpolate(f, f.clamp(mantissa - 3 * 2**15, *INT16), one_over_one_plus)
        for power in _elements(f, out, dtype, shape):
            share = fixedpoint.shift_right(f, f.maximum(power * inverse, 0), length - 1, has_negatives=False)
            f.put(dtype, out, f.clamp(share, *INT16))


@kernel
def log_softmax_of_bytes(
    f: Builder, out: Var, x: Var, *, dtype: DType, shape: Shape, powers: Constant, to_q5: Factor, radius: int
) -> None:
    for greatest in _rows(f, x, dtype, shape):
        log = fixedpoint.log(f, _sum_of_powers(f, x, greatest, powers, dtype, shape), Softmax.SUM_BITS, 5)
        for element in _elements(f, x, dtype, shape):
            steps = element - greatest
            logs = (
                f.maximum(to_q5.apply(f, f.maximum(steps, -radius)), -(2**30)) - log
            )  # below that, it saturates anyway
            exact = f.select(steps, ">=", -radius, fixedpoint.shift_right(f, logs, 22), -255)
            f.put(dtype, out, f.clamp(exact + dtype.limits[1], *dtype.limits))


@kernel
def softmax_of_floats(f: Builder, out: Var, x: Var, *, shape: Shape, beta: float, is_log: bool) -> None:
    dtype = DType.FLOAT32
    for greatest in _rows(f, x, dtype, shape):
        total, target = f.copy(0, Kind.FLOAT), f.copy(out)
        for element in _elements(f, x, dtype, shape):
            power = reals.exp(f, lowered := (element - greatest) * beta)
            f.put(dtype, target, lowered if is_log else power)
            total.advance(power)
        scale = reals.log(f, total) if is_log else 1.0 / total
        for element in _elements(f, out, dtype, shape):
            f.put(dtype, out, element - scale if is_log else element * scale)


@kernel
def l2_normalize(f: Builder, out: Var, x: Var, *, dtype: DType, shape: Shape, zero_point: int) -> None:
    for _ in f.repeat(shape[0]):
        total = f.copy(0, Kind.FLOAT if dtype.is_float else Kind.INT)
        for element in _elements(f, x, dtype, shape):
            f.accumulate(total, steps := element - zero_point, steps)
        if dtype.is_float:
            scale = reals.rsqrt(f, f.maximum(total, 1e-12))
        else:
            scale, shift = fixedpoint.inverse_sqrt(f, total)
        for _ in f.repeat(shape[1]):
            steps = f.take(dtype, x) - zero_point
            f.put(
                dtype,
                out,
                steps * scale
                if dtype.is_float
                else f.clamp(fixedpoint.rescale(f, steps, scale, 7 - shift), *dtype.limits),
            )
