"""Operators with state, variables or subgraphs."""

import numpy as np

from edgewise import Builder, Quantization, ops
from edgewise.graph import DType, TensorType

from support.cases.maker import case


def _lstm(m, dtype, *, variant=False, rank=3):
    """`dtype` is the weights'. A `variant` may have coupled gates, peepholes, a projection and layer norms."""
    coupled, peeps, projects, norms = (variant and m.pick(True, False) for _ in range(4))
    (batch, time), depth, cells = m.pair(1, 3), m.between(1, 9), m.between(4, 9)
    width, time_major = m.between(2, 5) if projects else cells, rank == 3 and m.pick(True, False)
    if peeps and m.dtype == "int8":  # LiteRT's integer peepholes go by the projection's width, not the cells'
        width = cells
    x = m.input((*((time, batch) if time_major else (batch, time))[: rank - 1], depth))
    is_integer = x.type.is_quantized
    unit_range = {"int8": Quantization.of(0.008, m.between(-9, 9)), "int16": Quantization.of(2**-15)}
    hidden = m.state((batch, width), m.dtype, unit_range.get(m.dtype))
    cell = m.state(
        (batch, cells), *(("int16", Quantization.of(2.0 ** m.between(-14, -10))) if is_integer else ["float32"])
    )

    def by_gate(make):
        return [None if coupled else make(0), make(1), make(2), make(3)]

    forward, back = (by_gate(lambda _, n=n: m.weights((cells, n), dtype=dtype)) for n in (depth, width))
    vector = "int16" if is_integer else dtype
    peepholes = by_gate(lambda _: m.weights((cells,), dtype=vector, reach=0.5) if peeps else None)
    biases = by_gate(lambda gate: m.bias(cells, x, forward[gate]))
    projection = m.weights((width, cells), dtype=dtype) if projects else None
    scales = by_gate(lambda _: m.weights((cells,), dtype="float32", reach=1) if norms and not is_integer else None)
    inner = TensorType(DType.INT16, (0,), Quantization.of(2**-12))
    unprojected = TensorType(DType.INT8, (0,), hidden.type.quantization)
    op = ops.FusedLstm(
        activation=m.pick(None, ops.Activation.RELU6) if variant and not is_integer else None,
        cell_clip=m.pick(0.0, 0.75, 10.0),
        projection_clip=m.pick(0.0, 0.5) if projects and not is_integer else 0,
        time_major=time_major,
        asymmetric_inputs=dtype != m.dtype and not is_integer and m.pick(True, False),
        intermediates=(*[inner] * 4, unprojected) if is_integer else (),
    )
    operands = [*forward, *back, *peepholes[:2], peepholes[3], *biases, projection, None, hidden, cell, *scales]
    return m.net.apply(op, x, *operands)


@case("float32 int8 int16")
def lstm(m):
    return _lstm(m, "float32" if m.dtype == "float32" else "int8")


@case("", "float32")
def lstm_variant(m):
    return _lstm(m, "float32", variant=True, rank=m.pick(2, 3))


@case("", "int8", steps=8)  # most seeds are within 1, but the state can amplify a rounding: to 7 in 300 seeds
def rounded_lstm_variant(m):
    return _lstm(m, "int8", variant=True)


@case("", "float32")
def hybrid_lstm(m):
    return _lstm(m, "int8", variant=True)


def _svdf(m, by_feature, by_time):
    (batch, rank), units, depth, memory = m.pair(1, 3), m.between(1, 5), m.between(1, 9), m.between(1, 4)
    x, filters = m.input((batch, depth)), rank * units
    weights = m.weights((filters, depth), dtype=by_feature), m.weights((filters, memory), dtype=by_time)
    shape = batch, filters * memory
    state = m.state(shape, by_time, m.range(-4, -3, by_time)) if x.type.is_quantized else m.state(shape, "float32")
    asymmetric = by_feature != m.dtype and m.pick(True, False)
    op = ops.Svdf(rank=rank, activation=m.activation(), asymmetric_inputs=asymmetric)
    return m.net.apply(op, x, *weights, m.bias(units, state, weights[1], np.int32), state, quantization=m.range(-5, -3))


@case("float32 int8")
def svdf(m):
    return _svdf(m, m.dtype, m.pick("int8", "int16") if m.dtype == "int8" else m.dtype)


@case("", "float32")
def hybrid_svdf(m):
    return _svdf(m, "int8", "int8")


@case("int8")
def circular_buffer(m):
    frames = m.net.apply(ops.CircularBuffer(slots=m.between(1, 5), period=1), m.input((1, 1, *m.pair(1, 5))))
    frames.is_state = True
    return frames


def _subgraph(types, make):
    net = Builder("inner")
    return net.model(*make(net, *(net.input(each.shape, each.dtype, each.quantization) for each in types))).graph


@case("float32")
def branch(m):
    x = m.input(m.shape())
    sides = [_subgraph([x.type], lambda net, y, op=op: [net.apply(op, y)]) for op in (ops.Tanh(), ops.Neg())]
    return m.net.apply_all(ops.If(), m.plain([1], "bool"), x, subgraphs=sides)


@case("float32")
def loop(m):
    turn, x, turns = m.net.apply(ops.ZerosLike(), m.plain([1], "int32")), m.input(m.shape()), m.between(0, 4)
    types = [turn.type, x.type]
    condition = _subgraph(types, lambda net, i, _: [net.apply(ops.Less(), i, [turns])])
    body = _subgraph(types, lambda net, i, y: [net.apply(ops.Add(), i, [1]), net.apply(ops.Sin(), y)])
    return m.net.apply_all(ops.While(), turn, x, subgraphs=[condition, body])


@case("float32")
def running_total(m):
    x, handle = m.input(m.shape()), ops.VariableHandle(container=b"", shared_name=b"total")

    def start(net):
        return net.apply_all(ops.AssignVariable(), net.apply(handle), m.constant(m.rng.normal(0, 1, x.shape)))

    m.net.apply_all(ops.CallOnce(), subgraphs=[_subgraph([], start)])
    variable = m.net.apply(handle)
    before = m.net.apply(ops.ReadVariable(), variable)
    before.type = x.type
    total = m.net.apply(ops.Add(), before, x)
    m.net.apply_all(ops.AssignVariable(), variable, total)
    return total
