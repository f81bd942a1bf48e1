"""The kernels of training against their references, with guards around each buffer."""

from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given, settings

from edgewise import jit, kernels, ops
from edgewise.engine.fusion import fuse
from edgewise.engine.lowering import Setting, lower
from edgewise.kernels.winograd_transforms import Squares
from edgewise.ops import backward

from support.cases import Maker, build, seeds
from support.cases.maker import CHANNELS
from support.guarded import check_kernels, machine_with

WIDTHS = [4, 8, 16]
few = settings(max_examples=settings().max_examples // 8)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("name", ["conv", "wide_conv", "depthwise", "dense"])
@few
@given(seed=seeds)
def test_the_gradients_of_a_layer(name, lanes, seed):
    layer, m = build(f"{name}-float32", seed + lanes).graph.nodes[-1], Maker(seed, "float32")
    x, weights, dy = (m.input(value.shape) for value in (*layer.operands[:2], layer.output))
    dx = m.net.apply(backward.InputGradient(layer=layer.op, shape=x.shape), dy, weights)
    shares = m.net.apply_all(
        backward.WeightGradient(layer=layer.op, shape=weights.shape, shares=m.between(1, 3)), x, dy
    )
    graph = m.net.model(m.net.apply(replace(layer.op, activation=ops.Activation.NONE), x, weights), dx, *shares).graph
    left = check_kernels(graph, lanes, threads=1 + seed % 3)
    assert not left or weights.shape[3] > x.shape[3]  # a depth multiplier is differentiated as a grouped convolution


@pytest.mark.parametrize("lanes", WIDTHS)
@few
@given(seed=seeds)
def test_the_input_gradient_of_small_unpadded_images(lanes, seed):
    m = Maker(seed + lanes, "float32")
    (height, width), size, channels = m.pair(1, 6), m.pair(3, 5), (m.pick(*CHANNELS), m.pick(*CHANNELS[:12]))
    shape = 5, height + size[0] - 1, width + size[1] - 1, channels[1]
    dy, weights = m.input((5, height, width, channels[0])), m.input((channels[0], *size, channels[1]))
    dx = m.net.apply(backward.InputGradient(layer=ops.Conv(padding="valid"), shape=shape), dy, weights)
    graph = fuse(m.net.model(m.pick(dx, m.net.apply(backward.Gate(low=0), dx, m.input(shape)))).graph)
    assert isinstance(lower(graph.nodes[0], Setting(jit.host(), 1))[0].kernel, kernels.Scatter)
    assert not check_kernels(graph, lanes, threads=1 + seed % 3)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@few
@given(seed=seeds)
def test_the_gradient_of_a_pool(name, lanes, seed):
    pool, m = build(f"{name}-float32", seed + lanes).graph.nodes[-1], Maker(seed, "float32")
    dx = m.net.apply(backward.PoolGradient(pool=pool.op), m.input(pool.output.shape), m.input(pool.operands[0].shape))
    assert not check_kernels(m.net.model(dx).graph, lanes, threads=1 + seed % 3)


@pytest.mark.parametrize("lanes", WIDTHS)
@few
@given(seed=seeds)
def test_the_sums_of_batch_normalization(lanes, seed):
    m = Maker(seed + lanes, "float32")
    shape = m.between(1, 70), m.pick(*CHANNELS)
    operands = [m.input(each) for each in (shape, shape[1:]) * 2]
    assert not check_kernels(
        m.net.model(m.net.apply(backward.ChannelSums(shares=m.between(1, 3)), *operands)).graph, lanes
    )


@pytest.mark.parametrize(("side", "taps"), [(2, 3), (4, 3), (2, 5)])
@settings(max_examples=settings().max_examples // 5)
@given(seed=seeds)
def test_a_trained_layer_and_both_its_gradients_by_winograd(side, taps, seed):
    m, lanes, threads = Maker(seed, "float32"), WIDTHS[seed % 3], 1 + seed // 3 % 4
    layer = ops.Conv(padding=m.pick("same", "valid", (m.pair(0, 2), m.pair(0, 2))))
    x = m.input((3, m.between(14, 19), m.between(14, 19), m.pick(*CHANNELS)))
    y = m.net.apply(layer, x, weights := m.input((m.pick(*CHANNELS), taps, taps, x.shape[3])))
    dx = m.net.apply(backward.InputGradient(layer=layer, shape=x.shape), dy := m.input(y.shape), weights)
    shares = m.net.apply_all(backward.WeightGradient(layer=layer, shape=weights.shape, shares=m.between(1, 2)), x, dy)
    graph, machine = m.net.model(y, dx, *shares).graph, replace(machine_with(lanes), second_cache=2**14)
    with (
        mock.patch.object(Squares, "best_side", return_value=side),
        mock.patch("edgewise.kernels.winograd_gradient.MIN_SQUARES", 4),
        mock.patch("edgewise.engine.lowering.linear.MAX_TRAINED_EXPANSION", 9),
    ):
        assert all(isinstance(lower(node, Setting(machine, threads))[-1].kernel, Squares) for node in graph.nodes)
        assert not check_kernels(graph, machine, threads)
