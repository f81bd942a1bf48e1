"""Each kind of cut, against least squares and LiteRT."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from training.tiny import RELU, noise

from edgewise import Builder, formats, ops
from edgewise.compression.cuts import METHODS, Cutter, least_form
from edgewise.compression.moments import moments_of
from edgewise.compression.network import Network
from edgewise.graph import Model

from support.runtimes import litert_runs


def layer(net, op, x, shape, seed=0):
    channels = shape[op.channel_axis]
    return net.layer(op, x, ops.initial_weights(op, shape, seed=seed), noise(channels, seed=seed) / 4)


def run(network, samples):
    return np.array([each[0] for each in litert_runs(formats.encode(Model((network.graph,))), [[x] for x in samples])])


def cutter_for(network, samples, multiple=1):
    return Cutter(network, moments_of(network, ([x] for x in samples), 1), frozenset(METHODS), multiple, frozenset())


def widths(network):
    return [node.output.shape[-1] for node in network.layers.values()]


def blocks(*kinds):
    net, conv = Builder(), ops.Conv(activation=RELU)
    x = layer(net, conv, net.input((1, 24, 24, 3)), (8, 3, 3, 3))
    for seed, kind in enumerate(kinds):
        width = x.shape[-1]
        if kind == "residual":
            inner = layer(net, conv, x, (12, 1, 1, width), seed)
            x = net.apply(ops.Add(activation=RELU), x, layer(net, ops.Conv(), inner, (width, 1, 1, 12), seed))
        elif kind == "depthwise":
            x = layer(net, ops.DepthwiseConv(activation=RELU), x, (1, 3, 3, width), seed)
        elif kind == "join":
            x = net.apply(ops.Concat(axis=3), x, layer(net, conv, x, (8, 1, 1, width), seed))
        else:
            inner = layer(net, conv, net.apply(ops.Mean(keep_dims=True), x, [1, 2]), (8, 1, 1, width), seed)
            x = net.apply(
                ops.Mul(), x, net.apply(ops.Logistic(), layer(net, ops.Conv(), inner, (width, 1, 1, 8), seed))
            )
    x = net.apply(ops.Reshape(), net.apply(ops.AveragePool(size=(24, 24), padding="valid"), x), [1, x.shape[-1]])
    return Network.of(net.model(layer(net, ops.Dense(), x, (3, x.shape[-1]))).graph)


def test_the_next_layer_is_refitted_by_least_squares():
    net, samples = Builder(), noise(400, 1, 6)
    hidden = layer(net, ops.Dense(activation=RELU), net.input((1, 6)), (16, 6))
    network = Network.of(net.model(layer(net, ops.Dense(), hidden, (3, 16), 1)).graph)
    cutter = cutter_for(network, samples, 4)
    cut = cutter.applied(cutter.after(cutter.start(), ("channels", 0), 0.5))
    assert widths(cut) == [8, 3]
    weights, bias = (x.array for x in cut.layers["w0"].operands[1:])
    kept, wanted = np.c_[np.maximum(samples[:, 0] @ weights.T + bias, 0), np.ones(400)], run(network, samples)[:, 0]
    least = np.square(kept @ np.linalg.lstsq(kept, wanted)[0] - wanted).mean()
    assert np.square(run(cut, samples)[:, 0] - wanted).mean() == pytest.approx(least, 0.03)


@given(st.lists(st.sampled_from(["residual", "depthwise", "join", "gate"]), min_size=1, max_size=3), st.randoms())
def test_a_cut_network_computes_what_its_masked_weights_did(kinds, rng):
    """The search scores the masked weights, so the two must agree."""
    network, samples = blocks(*kinds), noise(4, 1, 24, 24, 3)
    cutter = cutter_for(network, samples, 4)
    cuts = cutter.start()
    for move in rng.choices([each for each in cutter.moves() if each[0] != "rank"], k=4):
        cuts = cutter.after(cuts, move, 0.4) or cuts
    cut = cutter.applied(cuts)
    assert cut.macs < network.macs and all(width % 4 == 0 for width in widths(cut)[:-1])
    np.testing.assert_allclose(run(cut, samples), run(network.holding(cuts.arrays), samples), rtol=1e-3, atol=1e-4)


def test_a_dense_layer_of_low_rank_loses_nothing_as_two():
    net, samples = Builder(), noise(50, 1, 32)
    network = Network.of(net.model(net.layer(ops.Dense(), net.input((1, 32)), noise(32, 6) @ noise(6, 32))).graph)
    cutter = cutter_for(network, samples, 4)
    cut = cutter.applied(cutter.after(cutter.start(), ("rank", "w0"), 0))
    assert (widths(cut), cut.macs) == ([8, 32], network.macs // 2)
    np.testing.assert_allclose(run(cut, samples), run(network, samples), atol=1e-3)


def test_a_smaller_input_keeps_a_global_pool_global():
    network = blocks("gate")
    small = network.resized(16, 16)
    assert small.input_shape == (1, 16, 16, 3)
    weights = {
        x.name: np.zeros_like(x.array) for x in [network.layers["w0"].operands[1]]
    }  # so that the size cannot matter
    flat = [run(each.holding(weights), noise(1, *each.input_shape)) for each in (network, small)]
    np.testing.assert_allclose(*flat, rtol=1e-4)


def test_the_least_form_has_every_cut():
    least = least_form(blocks("residual", "depthwise", "residual"), frozenset(METHODS), 4)
    assert (least.input_shape, widths(least)) == ((1, 16, 16, 3), [4, 4, 3])
    assert run(least, noise(1, 1, 16, 16, 3)).shape == (1, 1, 3)
