"""Each reference, and its mapping to and from TFLite, against TFLite Micro itself, or else LiteRT."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from edgewise import Builder, Quantization, formats, ops
from edgewise.errors import ModelError
from edgewise.graph import DType, TensorType, Value
from edgewise.ops.common import quantize
from edgewise.ops.fixedpoint import Multiplier

from support.cases import ALL_CASES, CASES, build, seeds
from support.runtimes import assert_agree, inputs_for, litert, litert_runs, micro, micro_runs
from support.systems import IS_WINDOWS

JUDGED = [name for name, case in ALL_CASES.items() if case.judge]
HOT = [name for name in CASES if name.startswith(("conv", "depthwise", "dense", "Add", "Mul", "mean", "softmax"))]


def is_stateful(model):
    return any(v.is_state for v in model.graph.values()) or len(model.graphs) > 1


def check_case(name, seed):
    model, case = build(name, seed), ALL_CASES[name]
    content = formats.encode(model)
    feeds = [inputs_for(model, seed + run) for run in range(5 if is_stateful(model) else 1)]
    count = len(model.graph.outputs)
    expected = micro_runs(content, feeds, count, 2**22) if case.judge == "micro" else litert_runs(content, feeds)
    for graph in (model.graph, formats.decode(content).graph):
        interpreter = ops.Interpreter()
        for inputs, outputs in zip(feeds, expected, strict=True):
            assert_agree(interpreter.run(graph, inputs), outputs, case.steps)


@pytest.mark.parametrize("name", HOT)
@settings(max_examples=settings().max_examples // 3)
@given(seed=seeds)
def test_a_common_reference_equals_tflite_micro(name, seed):
    check_case(name, seed)


@pytest.mark.parametrize("name", [name for name in JUDGED if name not in HOT])
@settings(max_examples=settings().max_examples // 6)
@given(seed=seeds)
def test_any_other_reference_equals_its_runtime(name, seed):
    if IS_WINDOWS and name == "Exp-int8":
        pytest.skip("LiteRT for Windows wraps where its table should saturate")
    check_case(name, seed)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("float32")])
def test_written_files_run_in_litert(name):
    model = build(name, 1)
    inputs = inputs_for(model)
    assert_agree(litert(formats.encode(model), inputs), ops.interpret(model.graph, inputs))


@pytest.mark.parametrize("seed", range(4))
def test_local_response_norm_equals_litert(seed):
    """Its reference kernel leaves out the window's last channel; the one that devices run does not."""
    model = build("local_response_norm-float32", seed)
    inputs = inputs_for(model)
    (expected,) = litert_runs(formats.encode(model), [inputs], "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    assert_agree(ops.interpret(model.graph, inputs), expected)


@pytest.mark.parametrize("op", [ops.Dense(), ops.MatMul(transpose_b=True)], ids=lambda op: op.name)
def test_scales_are_multiplied_in_float64(op):
    """On a sum whose result would be a step away if they were multiplied in float32."""
    rng, sums = np.random.default_rng(0), np.arange(127 * 127 * 8)
    while True:
        first, second = (Quantization.of(scale) for scale in rng.uniform(0.02, 0.03, 2))
        product = first.scales[0] * second.scales[0]
        if (differ := Multiplier.of(product).apply(sums) != Multiplier.of(np.float32(product)).apply(sums)).any():
            break
    whole, rest = divmod(int(differ.argmax()), 127)
    row = np.array([[*np.clip(whole - 127 * np.arange(8), 0, 127), rest]], np.int8)
    net, weights = Builder(), Value.constant(np.array([[127] * 8 + [1]], np.int8), "weights", second)
    model = net.model(net.apply(op, net.input(row.shape, "int8", first), weights, quantization=Quantization.of(1)))
    assert_agree(ops.interpret(model.graph, [row]), micro(formats.encode(model), [row]))


@pytest.mark.parametrize(
    "op", [ops.Logistic(), ops.Tanh(), ops.Relu(), ops.LeakyRelu(), ops.Abs()], ids=lambda op: op.name
)
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 3.3e-4, 1.7e-5])
def test_every_int16_input(op, scale):
    net, elements = Builder(), np.arange(-(2**15), 2**15, dtype=np.int16)
    rescaled = None if isinstance(op, ops.Logistic | ops.Tanh) else Quantization.of(scale * 1.2345)
    model = net.model(net.apply(op, net.input(elements.shape, "int16", Quantization.of(scale)), quantization=rescaled))
    assert_agree(ops.interpret(model.graph, [elements]), micro(formats.encode(model), [elements]))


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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["lstm", "svdf"])
def test_macs_of_a_stateful_layer_count_each_weight_at_each_step(name, seed):
    (node,) = build(f"{name}-float32", seed).graph.nodes
    weights = sum(value.type.size for value in node.operands if value.is_constant and value.rank == 2)
    assert ops.macs(node) == weights * math.prod(node.operands[0].shape[:-1])


def test_macs_of_products_and_transposed_convolutions():
    net = Builder()
    x = net.apply(
        ops.TransposeConv(stride=(2, 2)), [1, 8, 6, 5], np.ones((5, 3, 2, 7), np.float32), net.input((1, 4, 3, 7))
    )
    model = net.model(net.apply(ops.MatMul(transpose_a=True), x, np.ones((6, 11), np.float32)))
    assert [ops.macs(node) for node in model.graph.nodes] == [4 * 3 * 5 * 3 * 2 * 7, 8 * 5 * 6 * 11]


@pytest.mark.parametrize(
    ("op", "operands", "fault"),
    [
        (ops.Conv(), [np.ones((4, 3, 3, 2), np.float32)], "do not match"),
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
        (ops.MatMul(), [np.ones((4, 2), np.float32)], "cannot multiply"),
        (ops.Gather(batch_dims=1), [[[0]]], "batch axes"),
        (ops.GatherNd(), [[[0] * 5]], "cannot point into"),
        (ops.Tile(), [[1, 2]], "cannot repeat"),
        (ops.Tile(), [[2**20] * 4], "over the limit"),
        (ops.BroadcastTo(), [[5, 3]], "cannot broadcast"),
        (ops.DepthToSpace(block=2), [], "blocks of 2"),
        (ops.SpaceToBatch(), [[2, 2], [[0, 0], [0, 0]]], "do not divide"),
        (ops.ResizeBilinear(), [[0, 4]], "cannot resize"),
        (ops.SplitBySizes(), [[1, 1], [3]], r"into \[1, 1\]"),
        (ops.TopK(), [[4]], "cannot take 4"),
        (ops.FusedLstm(), [None] * 23, "lacks input"),
        (ops.LogicalNot(), [], "needs bool"),
    ],
)
def test_nonsense_is_refused_with_its_numbers(op, operands, fault):
    net = Builder()
    with pytest.raises(ModelError, match=fault):
        net.apply(op, net.input((1, 5, 5, 3)), *operands)


def test_quantizing_rounds_every_float_near_a_tie_as_exact_arithmetic_does():
    ties = np.concatenate([np.arange(-300, 300), 2 ** np.arange(9, 24)]).astype(np.float32) + np.float32(0.5)
    x = np.concatenate([ties, *(np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf))])
    exact = np.trunc(x.astype(np.float64) + np.copysign(0.5, x))
    np.testing.assert_array_equal(quantize(x, TensorType(DType.INT32, x.shape, Quantization.of(1, 3))), exact + 3)
