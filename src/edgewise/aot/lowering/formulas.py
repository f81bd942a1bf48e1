"""Each elementwise operator as a formula. The integer ones follow the references in `ops`, step for step."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder, Constant, Kind, Var
from edgewise.aot.code.builder import Relation
from edgewise.aot.kernels import fixedpoint, reals
from edgewise.aot.kernels.elementwise import Formula
from edgewise.aot.kernels.fixedpoint import Factor
from edgewise.aot.lowering.context import refusal
from edgewise.aot.lowering.fitting import fitted_sum, quantizing_tables
from edgewise.graph import DType, Node, Operator, TensorType, Value
from edgewise.ops import fixedpoint as fp, tables
from edgewise.ops.activations import Nonlinearity, table_steps
from edgewise.ops.arithmetic import common_scale
from edgewise.ops.common import activation_of

Bounds = tuple[float, float]
Side = tuple[int, Factor]
"""An operand's zero point, and what it is rescaled by."""
UNBOUNDED = (-math.inf, math.inf)

_RELATIONS: dict[type[Operator], Relation] = {
    ops.Equal: "==",
    ops.NotEqual: "!=",
    ops.Less: "<",
    ops.LessEqual: "<=",
    ops.Greater: ">",
    ops.GreaterEqual: ">=",
}
_ANY: dict[type[Operator], Callable[..., Var]] = {
    ops.Add: lambda f, a, b: a + b,
    ops.Sub: lambda f, a, b: a - b,
    ops.Mul: lambda f, a, b: a * b,
    ops.AddN: lambda f, *xs: functools.reduce(operator.add, xs),
    ops.SquaredDifference: lambda f, a, b: (a - b) * (a - b),
    ops.Neg: lambda f, x: -x,
    ops.Square: lambda f, x: x * x,
    ops.Abs: Builder.absolute,
}
"""For floats and for plain integers."""
_INTEGER: dict[type[Operator], Callable[..., Var]] = {
    **_ANY,
    ops.Div: lambda f, a, b: f.select(b, "==", 0, 0, a / (b + f.test(b, "==", 0))),
}
_STORED: dict[type[Operator], Callable[..., Var]] = {
    ops.Maximum: Builder.maximum,
    ops.Minimum: Builder.minimum,
    ops.LogicalAnd: lambda f, a, b: a & b,
    ops.LogicalOr: lambda f, a, b: a | b,
    ops.LogicalNot: lambda f, x: x ^ 1,
}
"""Of the elements as they are stored."""
_FLOAT: dict[type[Operator], Callable[..., Var]] = {
    **_ANY,
    ops.Div: lambda f, a, b: a / b,
    ops.FloorDiv: lambda f, a, b: reals.floor(f, a / b),
    ops.FloorMod: lambda f, a, b: a - reals.floor(f, a / b) * b,
    ops.Prelu: lambda f, a, b: f.select(a, ">=", 0.0, a, a * b),
    ops.Relu: lambda f, x: f.maximum(x, 0.0),
    ops.Relu6: lambda f, x: f.clamp(x, 0.0, 6.0),
    ops.Relu0To1: lambda f, x: f.clamp(x, 0.0, 1.0),
    ops.ReluN1To1: lambda f, x: f.clamp(x, -1.0, 1.0),
    ops.HardSwish: lambda f, x: x * f.clamp(x + 3.0, 0.0, 6.0) * (1 / 6),
    ops.Elu: lambda f, x: f.select(x, "<", 0.0, reals.exp_less_one(f, x), x),
    ops.Floor: reals.floor,
    ops.Ceil: reals.ceil,
    ops.Round: reals.round_half_even,
    ops.Exp: reals.exp,
    ops.Log: reals.log,
    ops.Sin: reals.sin,
    ops.Cos: reals.cos,
    ops.Sqrt: reals.sqrt,
    ops.Rsqrt: reals.rsqrt,
    ops.Logistic: reals.logistic,
    ops.Tanh: reals.tanh,
}


def formula_of(node: Node) -> Formula:
    op, (x, *others), out = node.op, node.operands, node.output.type
    kind, bounds = type(op), activation_of(op).bounds(out) if hasattr(op, "activation") else UNBOUNDED
    if kind in _STORED:
        return Formula(_STORED[kind], lanes=4)
    if kind in _RELATIONS:
        is_real = all(each.type.is_quantized for each in node.operands) and x.dtype.bits == 8
        sides = tuple(_side(each, fp.Multiplier.of(each.type.scale)) for each in node.operands if is_real)
        return Formula(_compare, (_RELATIONS[kind], sides))
    if isinstance(op, ops.Select):
        return Formula(_select)
    if isinstance(op, ops.Cast | ops.Quantize | ops.Dequantize):
        return _conversion(op, x, out)
    if isinstance(op, ops.LeakyRelu) and x.dtype.is_float:
        return Formula(_leaky, (float(op.alpha),))
    if out.is_quantized and out.dtype.bits <= 16:
        found = _of_several(op, out, x, *others) if others else _of_int16(op, out, x)
    else:
        function = (_FLOAT if x.dtype.is_float else _INTEGER).get(kind)
        bounds = UNBOUNDED if bounds == (x.dtype.is_integer and x.dtype.limits) else bounds
        found = (
            Formula(_clamped, (function, bounds), 1 if kind is ops.Div else 4)
            if function and x.dtype.bits <= 32
            else None
        )
    if not found:
        raise refusal(*node.operands)
    return found


def _clamped(f: Builder, *arguments: Any) -> Var:
    *operands, function, bounds = arguments
    return f.clamp(function(f, *operands), *bounds)


def clamp(f: Builder, x: Var, bounds: Bounds) -> Var:
    return f.clamp(x, *bounds)


def _select(f: Builder, condition: Var, a: Var, b: Var) -> Var:
    return f.select(condition, "!=", 0, a, b)


def _leaky(f: Builder, x: Var, slope: float) -> Var:
    return f.select(x, ">", 0.0, x, x * slope)


def look_up(f: Builder, x: Var, table: Constant, dtype: DType, lanes: int) -> Var:
    return f.look_up(dtype, f.held(table), x, lanes)


def _side(x: Value, multiplier: fp.Multiplier) -> Side:
    return x.type.zero_point, Factor.of(multiplier)


def _scaled(f: Builder, x: Var, side: Side, headroom: int = 0) -> Var:
    return side[1].apply(f, x - side[0] << headroom)


def _compare(f: Builder, a: Var, b: Var, relation: Relation, sides: tuple[Side, ...]) -> Var:
    if sides:
        a, b = _scaled(f, a, sides[0], 8), _scaled(f, b, sides[1], 8)
    return f.test(a, relation, b)


def rescaling(multiplier: fp.Multiplier, out: TensorType, before: int = 0, bounds: Bounds | None = None) -> Formula:
    """The multiplier times x less `before`, in the output's numbers."""
    return Formula(_rescaled, (before, Factor.of(multiplier), out.zero_point, bounds or out.dtype.limits), 4)


def _rescaled(f: Builder, x: Var, before: int, factor: Factor, zero_point: int, bounds: Bounds) -> Var:
    result = factor.apply(f, x - before, zero_point, has_negatives=bounds[0] < zero_point)
    return result if bounds == DType.INT32.limits else f.clamp(result, *bounds)


def total_rescaling(x: Value, out: TensorType, count: int) -> Formula:
    """`Additive.rescale_total` of a sum from which `count` zero points have yet to be taken."""
    headroom = ops.Additive.headroom(x)
    finish = rescaling(fp.ratio(2 * x.type.scale, out.scale * 2**headroom), out)
    return Formula(_total, ((count + 1) * x.type.zero_point, headroom - 1, finish), 4, False)


def _total(f: Builder, *arguments: Any) -> Var:
    *operands, before, headroom, finish = arguments
    result: Var = finish(f, functools.reduce(operator.add, operands) - before << headroom)
    return result


def _conversion(op: ops.Cast | ops.Quantize | ops.Dequantize, x: Value, out: TensorType) -> Formula:
    if isinstance(op, ops.Cast):
        return Formula(_cast, (out.dtype,))
    if isinstance(op, ops.Dequantize):
        return Formula(_dequantized, (x.type.scale, x.type.zero_point))
    if not x.dtype.is_float:
        return rescaling(fp.ratio(x.type.scale, out.scale), out, x.type.zero_point)
    if out.dtype.bits == 8:
        return Formula(
            _to_byte, (*quantizing_tables(out.scale, op.ties_to_even), out.zero_point, out.dtype.limits), 4, False
        )
    if out.dtype.bits > 16:
        raise refusal(Value(out))
    return Formula(_quantized, (out.scale, out.zero_point, out.dtype.limits, op.ties_to_even))


def _cast(f: Builder, x: Var, dtype: DType) -> Var:
    return f.test(x, "!=", 0) if dtype is DType.BOOL else f.convert(x, dtype if dtype.bits >= 32 else DType.INT32)


def _dequantized(f: Builder, x: Var, scale: float, zero_point: int) -> Var:
    return f.convert(x - zero_point, DType.FLOAT32) * scale


def _quantized(f: Builder, x: Var, scale: float, zero_point: int, limits: Bounds, ties_to_even: bool) -> Var:
    steps = f.clamp(x / scale, float(limits[0] - zero_point), float(limits[1] - zero_point))
    return (
        f.convert((reals.round_half_even if ties_to_even else reals.round_half_away)(f, steps), DType.INT32)
        + zero_point
    )


def _to_byte(
    f: Builder, bits: Var, thresholds: Constant, limit: int, inverse: int, power: int, zero_point: int, limits: Bounds
) -> Var:
    """From a float's bits, with no floating point: an estimate that is the result or one less, and one comparison."""
    size, sign = f.minimum(bits & fp.INT32_MAX, limit), bits >> 31
    estimate = ((size << 9).shift_in_zeros(18) + 2**14) * inverse >> f.minimum(power - (size >> 23), 31)
    steps = estimate - (f.look_up(DType.INT32, f.held(thresholds), estimate) - size >> 31)
    return f.clamp((steps ^ sign) - sign + zero_point, *limits)


def takes_bits(formula: Formula) -> bool:
    return formula.function is _to_byte


def _of_several(op: Operator, out: TensorType, a: Value, b: Value, *others: Value) -> Formula | None:
    bounds, zero_points = activation_of(op).bounds(out), (a.type.zero_point, b.type.zero_point)
    if isinstance(op, ops.AddN):
        return total_rescaling(a, out, 2 + len(others))
    if isinstance(op, ops.Additive):
        if a.dtype.bits == 8 and (fit := fitted_sum(op, out, a.type.reshaped([256, 1]), b.type.reshaped([256]))):
            return Formula(_linear, (*fit, bounds), 4)
        left, right, result = op.multipliers(out, a, b)
        constants = _ANY[type(op)], _side(a, left), _side(b, right), op.headroom(a), rescaling(result, out, 0, bounds)
        return Formula(_at_common_scale, constants, 4, False)
    if isinstance(op, ops.SquaredDifference):
        headroom, common = 7 if a.dtype.bits == 8 else 0, common_scale(a, b)
        sides = (_side(x, fp.ratio(x.type.scale, common)) for x in (a, b))
        finish = rescaling(fp.ratio(common**2, out.scale * 4**headroom), out)
        return Formula(_at_common_scale, (_ANY[type(op)], *sides, headroom, finish), 4, False)
    if isinstance(op, ops.Mul):
        return Formula(_product, (zero_points, rescaling(op.multipliers(out, a, b)[0], out, 0, bounds)), 4)
    if isinstance(op, ops.Prelu):
        above, below = (rescaling(fp.ratio(a.type.scale * slope, out.scale), out) for slope in (1, b.type.scale))
        return Formula(_prelu, (zero_points, above, below), is_short=False)
    if isinstance(op, ops.Div):
        factor = Factor.of(fp.ratio(a.type.scale, b.type.scale * out.scale))
        return Formula(_quotient, (zero_points, factor, out.zero_point, bounds), is_short=False)
    return None


def _linear(f: Builder, a: Var, b: Var, left: int, right: int, offset: int, shift: int, bounds: Bounds) -> Var:
    return f.clamp(f.multiply_add(b, right, f.multiply_add(a, left, offset)), *bounds, shift)


def _at_common_scale(
    f: Builder, a: Var, b: Var, function: Callable[..., Var], left: Side, right: Side, headroom: int, finish: Formula
) -> Var:
    return finish(f, function(f, _scaled(f, a, left, headroom), _scaled(f, b, right, headroom)))


def _product(f: Builder, a: Var, b: Var, zero_points: tuple[int, int], finish: Formula) -> Var:
    return finish(f, (a - zero_points[0]) * (b - zero_points[1]))


def _prelu(f: Builder, a: Var, b: Var, zero_points: tuple[int, int], above: Formula, below: Formula) -> Var:
    steps = a - zero_points[0]
    return f.select(steps, ">=", 0, above(f, steps), below(f, steps * (b - zero_points[1])))


def _quotient(
    f: Builder, a: Var, b: Var, zero_points: tuple[int, int], factor: Factor, zero_point: int, bounds: Bounds
) -> Var:
    divisor = b - zero_points[1]
    top, bottom = (a - zero_points[0]) * f.clamp(divisor, -1, 1), f.maximum(f.absolute(divisor), 1)
    headroom, length = 31 - f.bit_length(top ^ (top >> 31)), f.bit_length(bottom)
    quotient = fixedpoint.multiply(f, top << headroom, fixedpoint.reciprocal(f, bottom, length))
    exponent = (factor.exponent + 1) - length - headroom
    result = fixedpoint.rescale(f, quotient, f.held(factor.mantissa), f.maximum(exponent, -31))
    return f.clamp(f.select(exponent, "<", -31, top >> 31 | 1, result) + zero_point, *bounds)


def _of_int16(op: Operator, out: TensorType, x: Value) -> Formula | None:
    """Functions of one byte have become tables."""
    limits, zero_point = out.dtype.limits, x.type.zero_point
    same = rescaling(fp.ratio(x.type.scale, out.scale), out)
    if isinstance(op, ops.Relu6):
        return Formula(clamp, (ops.Activation.RELU6.bounds(x.type),), 4)
    if isinstance(op, ops.Relu | ops.Relu0To1 | ops.ReluN1To1):
        ends = np.array(getattr(op, "limits", ops.Activation.RELU.value))
        return rescaling(
            fp.ratio(x.type.scale, out.scale), out, zero_point, tuple(ops.common.store(ends, out).tolist())
        )
    if isinstance(op, ops.Abs):
        return Formula(_size, (zero_point, same), 4)
    if isinstance(op, ops.LeakyRelu):
        below = rescaling(fp.ratio(x.type.scale * float(np.float32(op.alpha)), out.scale), out)
        return Formula(_two_slopes, (zero_point, same, below), is_short=False)
    if isinstance(op, ops.Logistic | ops.Tanh):
        function = fixedpoint.tanh if isinstance(op, ops.Tanh) else fixedpoint.logistic
        return Formula(_sigmoid, (function, *table_steps(x.type, op.EXACT_POWERS)), 4, False)
    if isinstance(op, ops.Rsqrt):
        finish = rescaling(fp.Multiplier.of(1 / (math.sqrt(x.type.scale) * out.scale)).shifted(-op.HEADROOM), out)
        return Formula(_inverse_root, (zero_point, finish, limits[1]), is_short=False)
    if isinstance(op, Nonlinearity):
        knots = tables.interpolated(op.real, x.type.scale, zero_point, out.scale).knots
        return Formula(fixedpoint.interpolate, (fixedpoint.table(knots, DType.INT16),), 4, False)
    return None


def _size(f: Builder, x: Var, zero_point: int, finish: Formula) -> Var:
    return finish(f, f.absolute(x - zero_point))


def _two_slopes(f: Builder, x: Var, zero_point: int, above: Formula, below: Formula) -> Var:
    return f.select(steps := x - zero_point, ">=", 0, above(f, steps), below(f, steps))


def _sigmoid(f: Builder, x: Var, function: Callable[[Builder, Var], Var], factor: int, power: int) -> Var:
    return function(f, fixedpoint.scaled_by_power(x * factor, power))


def _inverse_root(f: Builder, x: Var, zero_point: int, finish: Formula, greatest: int) -> Var:
    mantissa, shift = fixedpoint.inverse_sqrt(f, steps := x - zero_point)
    root = fixedpoint.rescale(f, f.copy(1, Kind.INT), mantissa, ops.Rsqrt.HEADROOM - shift)
    return f.select(steps, ">", 0, finish(f, root), greatest)
