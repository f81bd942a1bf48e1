import numpy as np
import pytest
from hypothesis import given

import edgewise
from edgewise import Builder, formats, ops, passes
from edgewise.errors import InputError
from edgewise.graph import validate
from edgewise.passes.unroll import unroll

from support import runtimes
from support.cases import seeds
from support.networks import random_network
from support.runtimes import assert_agree, inputs_for


def kinds(graph):
    return [node.op.name for node in graph.nodes]


@given(seed=seeds)
def test_normalizing_keeps_the_outputs_and_leaves_its_input_alone(seed):
    model = random_network(seed)
    before, inputs = formats.encode(model), inputs_for(model)
    graph = passes.normalize(model.graph)
    validate(graph)
    assert_agree(ops.interpret(graph, inputs), ops.interpret(model.graph, inputs))
    assert formats.encode(model) == before


@pytest.mark.parametrize(
    ("channels", "fill", "consumer", "expected"),
    [
        (0, [], ops.Conv(padding="valid"), ["Conv"]),
        (1, [], ops.Conv(), ["Pad", "Conv"]),
        (0, [np.float32([1])], ops.Conv(), ["Pad", "Conv"]),
        (0, [], ops.MaxPool(size=(2, 2)), ["Pad", "MaxPool"]),
    ],
)
def test_only_a_spatial_pad_of_zeros_folds_and_only_into_a_convolution(channels, fill, consumer, expected):
    net = Builder()
    x = net.apply(ops.Pad(), net.input((1, 4, 4, 2)), [[0, 0], [1, 2], [0, 1], [0, channels]], *fill)
    weights = [np.ones((3, 3, 3, 2 + channels), np.float32)] if isinstance(consumer, ops.Conv) else []
    assert kinds(passes.normalize(net.model(net.apply(consumer, x, *weights)).graph)) == expected


def test_half_precision_weights_fold_and_dead_nodes_go():
    net = Builder()
    x, weights = net.input((1, 3)), net.apply(ops.Dequantize(), np.float16([[0.5, 1, 2]]))
    net.apply(ops.Tanh(), x)
    graph = passes.normalize(net.model(net.apply(ops.Dense(), x, weights)).graph)
    assert kinds(graph) == ["Dense"]
    assert ops.interpret(graph, [np.float32([[2, 3, 4]])])[0] == 12


def test_only_free_axes_can_be_fixed():
    net = Builder()
    x = net.input((1, 8, 8, 2), name="x", free_axes=(1, 2))
    graph = net.model(net.apply(ops.MaxPool(size=(2, 2), stride=(2, 2)), x)).graph
    assert passes.fix_shapes(graph, {x: (1, 20, 6, 2)}).outputs[0].shape == (1, 10, 3, 2)
    assert graph.outputs[0].shape == (1, 4, 4, 2)
    with pytest.raises(InputError, match=r"'x' is 1x\?x\?x2, so it cannot be 2x8x8x2"):
        passes.fix_shapes(graph, {x: (2, 8, 8, 2)})


@pytest.mark.parametrize(
    "op",
    [
        ops.Lstm(gate=ops.GateActivation("hard_sigmoid", 0.2, 0.5)),
        ops.Lstm(clip=0.7, cell_clip=0.4, couples_gates=True, reverse=True),
        ops.Gru(gate=ops.GateActivation("hard_sigmoid", 0.2, 0.5), resets_product=True),
        ops.Rnn(candidate=ops.GateActivation("scaled_tanh", 1.5, 0.5)),
    ],
    ids=repr,
)
def test_whatever_cell_training_unrolls_converts_too(op, tmp_path):
    net, rng = edgewise.Builder(), np.random.default_rng(0)
    shapes = [(op.GATES * 3, 4), (op.GATES * 3, 3), (op.GATES * 3,), *[(op.EXTRA * 3,)] * bool(op.EXTRA)]
    weights, recurrent, bias, *extra = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    model = net.model(
        *net.apply_all(op, net.input((12, 2, 4)), weights, recurrent, bias, *[None] * (1 + op.STATES), *extra)
    )
    edgewise.convert(model, tmp_path / "cell.tflite")
    inputs = inputs_for(model)
    expected = ops.interpret(model.graph, inputs)
    assert_agree(runtimes.micro((tmp_path / "cell.tflite").read_bytes(), inputs, len(expected)), expected)
    assert_agree(ops.interpret(unroll(model.graph), inputs), expected)
