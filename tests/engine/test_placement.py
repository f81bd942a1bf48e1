"""Tensors that are never stored whole, that lie inside another, or that stay where the caller has them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import edgewise
from edgewise import jit, ops
from edgewise.engine import layout
from edgewise.engine.bands import in_bands
from edgewise.engine.fusion import fuse
from edgewise.engine.lowering.groups import InBands
from edgewise.kernels import banded

from support.cases import Maker, seeds
from support.guarded import check_kernels, machine_with
from support.runtimes import assert_agree, inputs_for


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@settings(max_examples=settings().max_examples // 3)
@given(seed=seeds)
def test_layers_in_bands_equal_the_layers_one_by_one(dtype, seed):
    m = Maker(seed, dtype)
    x = y = m.input((1, m.between(48, 60), m.between(48, 56), 3))
    strides = m.rng.permutation([1, 1, m.between(1, 3)]).tolist()
    for stride in strides:
        taps, channels = m.pick(1, 3, 5), y.shape[3]
        if m.pick(True, False):
            op = ops.DepthwiseConv(stride=(stride, stride), dilation=(m.between(1, 2), 1), activation=m.activation())
            y = m.layer(op, y, (1, taps, 3, channels))
        else:
            y = m.layer(ops.Conv(stride=(stride, stride)), y, (m.pick(3, 8, 19), taps, 1, channels))
            y = m.net.apply(ops.HardSwish(), y)
    y = m.net.apply(ops.Add(), y, x if x.shape == y.shape else m.input(y.shape))
    machine = machine_with([4, 8, 16][seed % 3])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgewise.engine.bands.WEIGHT_SHARE", 100)
        graph = in_bands(fuse(m.net.model(y).graph), replace(machine, second_cache=500))
    assert isinstance(graph.nodes[0].op, InBands) and len(graph.nodes[0].op.nodes) == 3
    room = m.pick(1, 5, 20) * max(each.output.type.nbytes // each.output.shape[1] for each in graph.nodes[0].op.nodes)
    assert not check_kernels(
        graph, replace(machine, second_cache=int(room / banded.WINDOW_SHARE)), threads=1 + seed % 3
    )


def test_bands_are_for_tensors_that_would_leave_this_processors_cache():
    m = Maker(0, "float32")
    wide = m.layer(ops.Conv(), m.input((1, 64, 64, 8)), (48, 1, 1, 8))
    graph = m.net.model(m.layer(ops.Conv(), m.layer(ops.DepthwiseConv(), wide, (1, 3, 3, 48)), (8, 1, 1, 48))).graph
    assert [len(in_bands(graph, replace(jit.host(), second_cache=size)).nodes) for size in (2**19, 2**20)] == [1, 3]


def test_the_caches_are_this_processors():
    assert 2**14 <= jit.host().first_cache <= 2**18 < 2 * jit.host().second_cache


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("images", [1, 2])
def test_convolutions_write_their_channels_of_a_concatenation(dtype, images):
    m = Maker(0, dtype)
    x = m.input((images, 12, 12, 32))

    def conv(channels, taps):
        weights = m.rng.normal(0, 0.1, (channels, taps, taps, 32))
        return m.net.layer(ops.Conv(activation=ops.Activation.RELU), x, weights, quantization=x.type.quantization)

    direct, read_twice = [conv(5, 1), conv(35, 3)], conv(8, 1)
    joined = m.net.apply(ops.Concat(), direct[0], x, read_twice, direct[1], read_twice)
    model = m.net.model(joined, m.net.apply(ops.Relu6(), read_twice))
    assert layout.compact(model.graph).wholes == dict.fromkeys(direct, joined)
    assert_agree(edgewise.compile(model, 2).run(inputs_for(model)), ops.interpret(model.graph, inputs_for(model)))


def test_any_result_lies_in_its_run_of_a_concatenation_even_through_a_reshape():
    m = Maker(0, "float32")
    x = m.input((1, 3, 5, 4))
    rows = [
        m.net.apply(ops.Reshape(), y, [1, 15, 4]) for y in (x, m.net.apply(ops.Tanh(), x), m.net.apply(ops.Sin(), x))
    ]
    inner = m.net.apply(ops.Concat(axis=1), *rows, rows[1])
    model = m.net.model(m.net.apply(ops.Concat(axis=1), inner, rows[2]), m.net.apply(ops.Neg(), rows[1]))
    assert layout.compact(model.graph).wholes == dict.fromkeys(rows[1:], inner)
    assert_agree(edgewise.compile(model).run(inputs_for(model)), ops.interpret(model.graph, inputs_for(model)))


def test_a_large_input_is_read_where_it_lies_and_only_during_its_run():
    m = Maker(0, "float32")
    x = m.net.apply(ops.Reshape(), m.input((4, 2**12)), [1, 32, 32, 16])
    halves = m.net.apply_all(ops.Split(count=2), np.int32(1), x)
    model = m.net.model(m.net.apply(ops.Add(), m.layer(ops.Conv(), x, (16, 1, 1, 16)), x), halves[1])
    engine, (first,), (second,) = edgewise.compile(model, 2), inputs_for(model, 1), inputs_for(model, 2)
    first.flags.writeable = False
    for feed in ([first], {"arr_0": second}, [np.asfortranarray(first)], [second]):
        assert_agree(engine.run(feed), ops.interpret(model.graph, feed if isinstance(feed, list) else [second]))


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_softmax_takes_short_rows_a_vector_of_them_at_a_time(length):
    for lanes in (4, 16):
        m = Maker(length, "float32")
        assert not check_kernels(
            m.net.model(m.net.apply(ops.Softmax(), m.input((101, length)))).graph, lanes, threads=3
        )
