import numpy as np
import pytest
from formats.coreml import formulas, layers, operations
from formats.coreml.building import assert_close, converted, decoded, network, noise, program, read, run
from formats.coreml.operations import PROGRAMS, model_of

from edgewise import ops
from edgewise.formats import coreml


def inferred_by_coremltools(case):
    """It works out the value of an operation on constants."""
    (function,) = program(lambda: case.build(*(each.copy() for each in case.arrays)), []).functions.values()
    return [output.val for output in function.outputs]


@pytest.mark.parametrize(("number", "target"), PROGRAMS, ids=[f"{operations.CASES[n].name}-{t}" for n, t in PROGRAMS])
def test_operation(number, target):
    case, model = operations.CASES[number], model_of(number, target)
    expected = case.expect(*case.arrays) if case.expect else inferred_by_coremltools(case)
    assert_close(run(model, *case.arrays), expected)


@pytest.mark.parametrize(("build", "arrays", "expect"), [pytest.param(*c[1:], id=c[0]) for c in layers.CASES])
def test_layer(build, arrays, expect):
    assert_close(run(decoded(build()), *arrays), expect(*arrays))


def test_split_layer():
    builder, x = network({"x": (4, 2, 3)}, ["a", "b"], rank5=True), noise(4, 2, 3)
    builder.add_split("it", "x", ["a", "b"])
    assert_close(run(decoded(builder.spec), x), [x[:2], x[2:]])


def test_lstm_layer_with_a_sequence_and_no_first_state():
    weights, xs = list(operations.cell(4).values()), noise(5, 4)
    w, r, b = (np.split(each, 4) for each in weights)
    ones, zeros = np.repeat([0, 1, 0, 0], 3), np.zeros(3)
    for options, bias, coupled in [
        ({"forget_bias": True}, ones, False),
        ({"coupled_input_forget_gate": True}, 0, True),
    ]:
        builder = network({"x": (4,)}, {"y": (3,)}, rank5=True)
        builder.add_unilstm("it", r, w, b, 3, 4, ["x"], ["y"], output_all=True, **options)
        expected = formulas.lstm(xs, zeros, zeros, *weights[:2], weights[2] + bias, coupled=coupled)[0]
        assert_close(run(decoded(builder.spec), xs), expected)


def test_loop_layer_stops_at_its_count():
    from coremltools.models.neural_network import NeuralNetworkBuilder

    builder = network({"x": (2,)})
    builder.add_copy("start", "x", "y")
    body = NeuralNetworkBuilder(nn_spec=builder.add_loop("loop", max_iterations=4).loop.bodyNetwork)
    body.add_add_broadcastable("step", ["y", "x"], "sum")
    body.add_copy("keep", "sum", "y")
    assert_close(run(decoded(builder.spec), noise(2)), noise(2) * 5)


def test_every_rule_has_a_case():
    models = [model_of(*each) for each in PROGRAMS] + [decoded(case[1]()) for case in layers.CASES]
    exercised = {node.kind for model in models for graph in model.graphs for node in graph.nodes}
    tested_apart = {"split", "classify", "read_state", "write_state", "const"}
    names = {name for listed in coreml.operator_names().values() for name in listed}
    assert {name for name in names - exercised - tested_apart if not name.startswith("constexpr_")} == set()


def test_macs_count_the_weights_at_every_position():
    w = noise(6, 2, 3, 3)
    for target in operations.BOTH:
        model = read(converted(lambda x: operations.mb.conv(x=x, weight=w, groups=2), [noise(1, 4, 7, 7)], target))
        assert sum(map(ops.macs, model.graph.nodes)) == w.size * 5 * 5
