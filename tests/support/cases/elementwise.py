"""Functions of one element, arithmetic, comparisons and changes of number format."""

import numpy as np

from edgewise import Quantization, ops
from edgewise.graph import DType

from support.cases.maker import case


def _sides(m):
    shape = m.pick(m.shape(), [m.between(1, 3), m.pick(2047, 2048, 2049, 4100)])
    shrunk = [m.pick(size, size, 1) for size in shape][m.between(0, len(shape) - 1) :]
    return m.pick((shape, shape), (shape, shrunk), (shrunk, shape))


def _arithmetic(kind):
    @case("float32 int8 int16 int32", "uint8 int64", name=kind.__name__)
    def arithmetic(m):
        a, b = map(m.input, _sides(m))
        return m.net.apply(kind(activation=m.activation()), a, b, quantization=m.range(-6, -2))


def _binary(kind, micro, litert=""):
    @case(micro, litert, name=kind.__name__)
    def binary(m):
        shared = m.range() if kind in (ops.Maximum, ops.Minimum) else None
        a, b = (m.input(shape, shared) for shape in _sides(m))
        return m.net.apply(kind(), a, b, quantization=m.range(-4, 0) if kind is ops.SquaredDifference else None)


def _comparison(kind):
    on_micro = "bool" if kind in (ops.Equal, ops.NotEqual) else ""
    on_litert = "int16" if kind in (ops.Less, ops.GreaterEqual) else ""

    @case(f"float32 int8 int32 int64 {on_micro}", f"uint8 {on_litert}", name=kind.__name__)
    def comparison(m):
        x = m.input([3, m.between(1, 200)])
        return m.net.apply(kind(), x, m.pick(x, m.input(x.shape[1:]), m.input(x.shape, x.type.quantization)))


def _division(kind, micro, litert=""):
    @case(micro, litert, name=kind.__name__)
    def division(m):
        shape, other = _sides(m)
        divisors = m.rng.choice([-1, 1], other) * m.rng.uniform(1, 3.9, other)
        b = m.constant(divisors, Quantization.of(2**-5, 3) if m.dtype == "int8" else None)
        op = kind(activation=m.activation()) if kind is ops.Div else kind()
        # For a coarser output the runtime shifts small quotients by over 31 bits, which C leaves undefined.
        return m.net.apply(op, m.input(shape, m.range(-5, -4)), b, quantization=m.range(-6, -5))


def _unary(kind, micro, litert="", *, rescales=True, positive=False, steps=0):
    @case(micro, litert, name=kind.__name__, steps=steps)
    def unary(m):
        options = {ops.LeakyRelu: {"alpha": m.pick(0.01, 0.2, 1.5)}, ops.Gelu: {"approximate": m.pick(True, False)}}
        x = m.input([*m.shape(1, 3), 17], m.range(-7, -2))
        if positive:
            x = m.net.apply(ops.Maximum(), x, m.constant(0.1, x.type.quantization))
        return m.net.apply(kind(**options.get(kind, {})), x, quantization=m.range() if rescales else None)


for each in (ops.Add, ops.Sub, ops.Mul):
    _arithmetic(each)
for each in (ops.Maximum, ops.Minimum):
    _binary(each, "float32 int8 int16 int32 int64", "uint8")
for each in (ops.LogicalAnd, ops.LogicalOr):
    _binary(each, "bool")
_binary(ops.SquaredDifference, "float32 int8 int16 int32")
for each in (ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual):
    _comparison(each)
_division(ops.Div, "float32 int8 int32")
for each in (ops.FloorDiv, ops.FloorMod):
    _division(each, "float32", "int32")

for each in (ops.Relu, ops.LeakyRelu):
    _unary(each, "float32 int8 int16", "uint8")
_unary(ops.HardSwish, "float32 int8", "uint8")
for each in (ops.Relu6, ops.Logistic, ops.Tanh):
    _unary(each, "float32 int8 int16", "uint8", rescales=False)
for each in (ops.ReluN1To1, ops.Relu0To1, ops.Gelu):
    _unary(each, "", "float32 int8 uint8")
for each in (ops.Neg, ops.Square, ops.Sin, ops.Cos, ops.Floor, ops.Ceil, ops.Round):
    _unary(each, "float32")
_unary(ops.Abs, "float32 int8 int16")
_unary(ops.Elu, "float32 int8")
_unary(ops.Exp, "float32", "int8 int16")
_unary(ops.Log, "float32", "int8", positive=True)
_unary(ops.Rsqrt, "float32 int8 int16", positive=True)
_unary(ops.Sqrt, "float32", positive=True)
_unary(ops.Sign, "", "float32 int32")
_unary(ops.LogicalNot, "bool")


@case("int8")
def quotient_of_zero(m):
    zeros = m.constant(np.zeros(9), Quantization.of(2**-5, 3))
    return m.net.apply(
        ops.Div(), zeros, m.constant(m.rng.uniform(1, 3, 9), Quantization.of(2**-5)), quantization=m.range()
    )


@case("", "int32 uint8")
def bitwise(m):
    x = m.plain(m.shape(), m.dtype)
    other = m.rng.integers(0, 8, x.shape[-1], m.dtype)
    return tuple(m.net.apply(ops.Bitwise(operation), x, other) for operation in ("xor", "right"))


@case("", "float32")
def atan2(m):
    shape = m.shape()
    return m.net.apply(ops.Atan2(), m.input(shape), m.input(shape))


@case("", "float32")
def power(m):
    x = m.input(m.shape())
    return m.net.apply(ops.Pow(), m.net.apply(ops.Abs(), x), m.constant(m.rng.uniform(0, 2, x.shape[-1])))


@case("float32 int8", "uint8")
def prelu(m):
    x = m.input(m.shape(4))
    return m.net.apply(ops.Prelu(), x, m.constant(m.rng.normal(0, 0.5, (1, 1, x.shape[3]))), quantization=m.range())


@case("float32 int8 int16")
def select(m):
    shape, shared = m.shape(), m.range()
    condition = m.plain([m.pick(size, 1) for size in shape], "bool")
    return m.net.apply(ops.Select(), condition, m.input(shape, shared), m.input(shape[-1:], shared))


@case("", "float32")
def select_rows(m):
    shape = m.shape()
    return m.net.apply(
        ops.Select(by_rows=True), m.plain(m.pick(shape, shape[:1]), "bool"), m.input(shape), m.input(shape)
    )


@case("float32 int8")
def add_n(m):
    shape, shared = m.shape(), m.range()
    count = m.pick(2, 3, 40)  # so many overflow 32 bits
    return m.net.apply(
        ops.AddN(), *[m.input(shape, shared)] * (count - 1), m.input(shape, shared), quantization=m.range(-5, 0)
    )


@case("float32 int8 int16 int32 uint32 bool")
def cast(m):
    targets = {"float32": ["int16", "int32"], "bool": ["float32", "int32"]}.get(m.dtype, ["float32", "int8", "int32"])
    return m.net.apply(ops.Cast(dtype=DType(m.pick(*targets))), m.plain(m.shape(), m.dtype))


@case("float32 int8 uint8 int16")
def quantize(m):
    targets = {"float32": "int8 int16", "int8": "int8 uint8 int16", "uint8": "int8", "int16": "int8 int16"}
    to = DType(m.pick(*targets[m.dtype].split()))
    return m.net.apply(ops.Quantize(dtype=to), m.input(m.shape()), quantization=m.range(dtype=to))


@case("", "float32")
def quantize_by_axis(m):
    x = m.input([*m.pair(2, 5), 7])
    axis = m.between(0, 2)
    scales, zero_points = m.rng.uniform(0.05, 0.2, x.shape[axis]), m.rng.integers(-9, 9, x.shape[axis])
    steps = m.net.apply(ops.Quantize(), x, quantization=Quantization.of(scales, zero_points, axis))
    return m.net.apply(ops.Dequantize(), steps)


@case("int8 int16 int32")
def quantize_with_int32(m):
    to = m.pick(DType.INT8, DType.INT16) if m.dtype == "int32" else DType.INT32
    wide = Quantization.of(m.rng.uniform(1e-4, 1e-3), m.between(-9, 9))
    x = m.input(m.shape(), m.range() or wide)
    return m.net.apply(ops.Quantize(dtype=to), x, quantization=m.range(dtype=to) or wide)


@case("uint8")
def quantize_by_offset(m):
    x = m.input(m.shape(), Quantization.of(0.1, 128))
    return m.net.apply(ops.Quantize(), x, quantization=Quantization.of(0.1, 0))


@case("int8 uint8 int16", "float16")
def dequantize(m):
    return m.net.apply(ops.Dequantize(), m.input(m.shape()))
