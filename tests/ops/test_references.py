"""Each reference, and its mapping to and from TFLite, against TFLite Micro itself."""

import inspect
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewise import Builder, formats, ops
from edgewise.errors import ModelError
from edgewise.graph import Operator
from edgewise.ops.fixedpoint import Multiplier

from support.cases import CASES, build, seeds
from support.runtimes import assert_agree, inputs_for, litert, micro


@pytest.mark.parametrize("name", CASES)
@given(seed=seeds)
def test_the_reference_equals_tflite_micro(name, seed):
    model = build(name, seed)
    content, inputs = formats.encode(model), inputs_for(model, seed)
    expected = micro(content, inputs)
    assert_agree(ops.interpret(model.graph, inputs), expected)
    assert_agree(ops.interpret(formats.decode(content).graph, inputs), expected)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("float32")])
def test_written_files_run_in_litert(name):
    model = build(name, 1)
    inputs = inputs_for(model)
    assert_agree(litert(formats.encode(model), inputs), ops.interpret(model.graph, inputs))


def test_every_operator_has_a_case():
    defined = {kind for kind in vars(ops).values() if inspect.isclass(kind) and issubclass(kind, Operator)}
    leaves = {
        kind for kind in defined if kind.is_defined and not kind.__subclasses__() and not inspect.isabstract(kind)
    }
    leaves = {kind for kind in leaves if not issubclass(kind, ops.Procedure)}
    assert leaves == {type(build(name, 0).graph.nodes[-1].op) for name in CASES}


@given(x=st.integers(-(2**31), 2**31 - 1), factor=st.floats(2**-31, 0.999))
def test_a_multiplier_rounds_twice(x, factor):
    mantissa, exponent = map(int, Multiplier.of(factor))
    assert math.isclose(mantissa * 2.0 ** (exponent - 31), factor, rel_tol=2**-31)
    product = math.floor(Fraction(x * mantissa, 2**31) + Fraction(1, 2))
    magnitude = math.floor(Fraction(abs(product), 2**-exponent) + Fraction(1, 2))
    assert Multiplier.of(factor).apply(np.array(x)) == math.copysign(magnitude, product)


def test_macs_count_each_weight_at_each_position():
    net = Builder()
    x = net.layer(ops.Conv(stride=(2, 2)), net.input((1, 8, 6, 4)), np.ones((10, 3, 2, 2)))
    x = net.layer(ops.DepthwiseConv(padding="valid"), x, np.ones((1, 2, 2, 20)))
    model = net.model(net.layer(ops.Dense(), x, np.ones((7, 120))))
    assert [ops.macs(node) for node in model.graph.nodes] == [4 * 3 * 10 * 12, 3 * 2 * 20 * 4, 7 * 120]


@pytest.mark.parametrize(
    ("op", "operands", "fault"),
    [
        (ops.Conv(), [np.ones((4, 3, 3, 2), np.float32)], "do not suit"),
        (ops.Conv(padding="valid"), [np.ones((4, 9, 9, 3), np.float32)], "window of 9 does not fit"),
        (ops.Conv(stride=(0, 1)), [np.ones((4, 1, 1, 3), np.float32)], "must be positive"),
        (ops.Conv(), [np.ones((4, 1, 1, 3), np.float32), np.ones(5, np.float32)], "4 channels"),
        (ops.Conv(), [], "cannot take 1 inputs"),
        (ops.Conv(), [None], "lacks an input"),
        (ops.Add(), [np.ones(2, np.float32)], "cannot broadcast"),
        (ops.Add(), [np.ones(3, np.int8)], "mixes float32 with int8"),
        (ops.Reshape(), [[7, -1]], "reshapes"),
        (ops.Transpose(), [[0, 1, 1, 2]], "not an order"),
        (ops.Slice(), [[0, 0, 0, 2], [1, 1, 1, 2]], "2:4 from an axis of 3"),
        (ops.Pad(), [[[0, 0], [-1, 0], [0, 0], [0, 0]]], "cannot pad"),
        (ops.Mean(), [[4]], "axis 4 is outside"),
    ],
)
def test_nonsense_is_refused_with_its_numbers(op, operands, fault):
    net = Builder()
    with pytest.raises(ModelError, match=fault):
        net.apply(op, net.input((1, 5, 5, 3)), *operands)
