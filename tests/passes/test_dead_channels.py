"""Removing channels that cannot change an output."""

import numpy as np
import pytest
from hypothesis import given

from edgewise import Builder, Quantization, formats, ops
from edgewise.graph import Value
from edgewise.ops.interpreter import interpret
from edgewise.passes.dead_channels import without_dead_channels

from support.cases import seeds
from support.graphs import random_graph
from support.runtimes import assert_agree, inputs_for, micro
from support.standalone import inverted_residuals


def silenced(model, seed):
    """Most of each layer's filters, or of the channels that it reads, get weights of zero."""
    rng, changed = np.random.default_rng(seed), {}
    for node in (node for node in model.graph.nodes if isinstance(node.op, ops.Linear)):
        weights, axis = node.operands[1], rng.choice([node.op.channel_axis, -1])
        elements = weights.array.copy()
        np.moveaxis(elements, axis, 0)[rng.random(weights.shape[axis]) < 0.7] = 0
        changed[weights] = Value(weights.type, weights.name, elements)
    return model.with_graph(model.graph.substituted(changed))


def channels(graph):
    return [node.output.shape[-1] for node in graph.nodes if isinstance(node.op, ops.Linear)]


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@given(seed=seeds)
def test_a_branchy_graph_keeps_its_outputs(dtype, seed):
    model = silenced(random_graph(seed, dtype) if seed % 2 else inverted_residuals(seed, dtype), seed)
    narrow = formats.decode(formats.encode(model.with_graph(without_dead_channels(model.graph))))
    assert sum(channels(narrow.graph)) <= sum(channels(model.graph))
    for feed in (inputs_for(model, run) for run in range(2)):
        assert_agree(interpret(narrow.graph, feed), interpret(model.graph, feed))


def test_tflite_micro_agrees_and_much_is_removed():
    removed = 0
    for seed in range(8):
        model = silenced(inverted_residuals(seed), seed)
        narrow, feed = model.with_graph(without_dead_channels(model.graph)), inputs_for(model)
        assert_agree(micro(formats.encode(narrow), feed), micro(formats.encode(model), feed))
        removed += sum(channels(model.graph)) - sum(channels(narrow.graph))
    assert removed > 100


@pytest.mark.parametrize(("padding", "left"), [("valid", 4), ("same", 8)])
def test_a_constant_channel_folds_into_the_bias_only_where_no_padding_meets_it(padding, left):
    """The first layer's last seven filters are too weak to move their output by a step."""
    net, rng = Builder(), np.random.default_rng(0)
    x = net.input((1, 6, 6, 3), "int8", Quantization.of(0.02))
    weights = rng.normal(size=(8, 1, 1, 3)) * np.array([1, *[1e-5] * 7])[:, None, None, None]
    y = net.layer(ops.Conv(), x, weights, np.full(8, 1.0), quantization=Quantization.of(0.05))
    model = net.model(
        net.layer(
            ops.Conv(padding=padding), y, rng.normal(size=(2, 3, 3, 8)), np.zeros(2), quantization=Quantization.of(0.3)
        )
    )
    narrow, feed = without_dead_channels(model.graph), inputs_for(model)
    assert channels(narrow) == [left, 2]
    assert_agree(interpret(narrow, feed), interpret(model.graph, feed))
