"""Each operator's gradient against float64 finite differences, and its batching rule against one sample at a time."""

import importlib
import inspect
import pkgutil
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from edgewise import Builder, ops
from edgewise.graph import DType, Operator
from edgewise.ops import special
from edgewise.ops.algebra import Term
from edgewise.ops.batch_norm import batch_moments
from edgewise.passes.batching import batched
from edgewise.passes.differentiate import NoGradientError, differentiate
from edgewise.passes.unroll import unroll

STEP = 1e-6
RELU, RELU6 = ops.Activation.RELU, ops.Activation.RELU6


class Real(NamedTuple):
    """An operand that is drawn at random, and differentiated for."""

    shape: tuple
    low: float = -2
    high: float = 2


class Fixed(NamedTuple):
    """A constant of the inputs' type."""

    numbers: list


def x(*shape, low=-2, high=2):
    return Real(shape, low, high)


def positive(*shape):
    return Real(shape, 0.5, 2)


IMAGE = x(1, 5, 6, 4)
WIDE = (ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.Elu, ops.Gelu, ops.HardSwish, ops.Logistic, ops.Tanh)
WIDE += (ops.Abs, ops.Neg, ops.Square, ops.Exp, ops.Sin, ops.Cos, special.Erf)
ROWS = (ops.Softmax(), ops.Softmax(beta=0.4), ops.LogSoftmax(), ops.L2Normalize())
PAIRED = (ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum, ops.SquaredDifference, ops.Prelu, ops.Atan2)
REDUCING = (ops.Sum, ops.Mean, ops.ReduceMax, ops.ReduceMin, ops.Product)
MASK = np.array([[True, False, True], [False, False, True]])
CASES = [
    *((kind(), x(3, 9, low=-7, high=7)) for kind in WIDE),
    *((kind(), positive(2, 3)) for kind in (ops.Sqrt, ops.Rsqrt, ops.Log)),
    *((special.Transcendental(f), x(2, 3, low=-0.8, high=0.8)) for f in special.TRANSCENDENTALS if f != "acosh"),
    (special.Transcendental("acosh"), x(2, 3, low=1.2, high=3)),
    (ops.Gelu(approximate=True), x(2, 9)),
    (ops.LeakyRelu(alpha=0.3), x(2, 9)),
    (ops.Cast(dtype=DType.FLOAT64), x(3)),
    *((op, x(2, 3, 5)) for op in ROWS),
    (ops.LocalResponseNorm(radius=1, bias=2, alpha=0.5, beta=0.75), IMAGE),
    *((kind(), x(2, 1, 4), x(3, 1)) for kind in PAIRED),
    *((kind(activation=RELU), x(2, 4), x(4)) for kind in (ops.Add, ops.Sub, ops.Mul)),
    *((op, x(2, 4, low=-5, high=5), positive(4)) for op in (ops.Div(activation=RELU), ops.FloorMod())),
    (special.TruncatedMod(), x(2, 4, low=-5, high=5), positive(4)),
    (ops.Pow(), positive(2, 4), x(4)),
    (ops.Pow(), x(2, 4), 3.0),
    (ops.AddN(), x(2, 3), x(2, 3), x(2, 3)),
    (ops.Select(), MASK, x(2, 3), x(3)),
    (ops.Select(by_rows=True), MASK[:, 0], x(2, 3), x(2, 3)),
    (ops.Conv(activation=RELU6), IMAGE, x(3, 3, 3, 4), x(3)),
    (ops.Conv(stride=(2, 3), padding="valid"), IMAGE, x(6, 1, 3, 2)),
    (ops.Conv(dilation=(2, 1), stride=(1, 2)), IMAGE, x(2, 2, 5, 4), x(2)),
    (ops.DepthwiseConv(stride=(2, 2), activation=RELU), IMAGE, x(1, 3, 3, 4), x(4)),
    (ops.DepthwiseConv(dilation=(1, 2), padding="valid"), IMAGE, x(1, 2, 2, 8), x(8)),
    (ops.Dense(activation=RELU), x(2, 3, 4), x(5, 12), x(5)),
    (ops.Dense(keep_dims=True), x(2, 3, 4), x(5, 4)),
    (ops.TransposeConv(stride=(2, 2), activation=RELU), [1, 9, 12, 3], x(3, 3, 3, 4), IMAGE, x(3)),
    (ops.TransposeConv(stride=(2, 1), padding="valid"), [1, 10, 8, 2], x(2, 2, 3, 4), IMAGE),
    (ops.MatMul(), x(2, 1, 3, 4), x(3, 4, 5)),
    (ops.MatMul(transpose_a=True), x(2, 4, 3), x(4, 5)),
    (ops.MatMul(transpose_b=True), x(3, 4), x(2, 5, 4)),
    (ops.MatMul(transpose_a=True, transpose_b=True), x(4, 3), x(5, 4)),
    *(
        (kind(size=size, stride=stride, padding=padding, activation=activation), IMAGE)
        for kind in (ops.MaxPool, ops.AveragePool, ops.L2Pool)
        for size, stride, padding, activation in [((3, 2), (2, 1), "same", RELU), ((5, 6), (1, 1), "valid", RELU6)]
    ),
    (ops.BatchNorm(epsilon=0.1, activation=RELU), IMAGE, x(4), x(4), Fixed([0, 0.5, -1, 0.2]), Fixed([1, 2, 0.5, 4])),
    *(
        (kind(keep_dims=keeps), x(2, 3, 4), axes)
        for kind in REDUCING
        for keeps, axes in [(True, [1]), (False, [0, -1])]
    ),
    (ops.CumSum(exclusive=True), x(2, 4), [1]),
    (ops.CumSum(reverse=True), x(3, 2), [0]),
    (ops.Reshape(), x(1, 6), [3, 2]),
    (ops.Squeeze(), x(1, 3, 1)),
    (ops.ExpandDims(), x(2, 3), [1]),
    (ops.Densify(), x(2, 3)),
    (ops.Reinterpret(), x(2, 3)),
    (ops.Transpose(), x(2, 3, 4), [2, 0, 1]),
    (ops.Reverse(), x(2, 3), [0]),
    (ops.ReverseSequence(), x(2, 4, 2), [3, 2]),
    (ops.Slice(), x(3, 5), [1, 2], [-1, 2]),
    (ops.StridedSlice(shrink_axis_mask=1, end_mask=2), x(3, 7), [1, 5], [2, 0], [1, -2]),
    (ops.Pad(), x(2, 3), [[1, 0], [2, 1]], x()),
    (ops.MirrorPad(), x(3, 4), [[1, 2], [3, 0]]),
    (ops.Tile(), x(2, 3), [2, 3]),
    (ops.BroadcastTo(), x(3, 1), [2, 3, 4]),
    (ops.Fill(), [2, 3], x()),
    (ops.Concat(axis=0), x(1, 3), x(2, 3)),
    (ops.Concat(axis=-1), x(2, 1), x(2, 3), x(2, 2)),
    (ops.Stack(axis=1), x(2, 3), x(2, 3)),
    (ops.Split(count=3), [-1], x(2, 6)),
    (ops.SplitBySizes(), x(5, 2), [1, -1, 2], [0]),
    (ops.Unstack(axis=1), x(2, 3, 2)),
    (ops.DepthToSpace(block=2), IMAGE),
    (ops.SpaceToDepth(block=2), x(1, 4, 2, 3)),
    (ops.SpaceToBatch(), IMAGE, [2, 2], [[1, 0], [1, 1]]),
    (ops.BatchToSpace(), x(4, 2, 3, 2), [2, 2], [[1, 0], [0, 1]]),
    (ops.Gather(axis=1), x(2, 4, 3), [[3, 0], [3, 1]]),
    (ops.GatherNd(), x(3, 4, 2), [[2, 1], [0, 3], [2, 1]]),
    (ops.EmbeddingLookup(), [2, 0, 2], x(4, 3)),
    (ops.ScatterNd(), [[2], [0], [2]], x(3, 2), [4, 2]),
    (ops.SegmentSum(), x(4, 2), [0, 0, 2, 2]),
    (ops.UpdateSlice(), x(4, 5), x(2, 3), [1, 4]),
    (ops.TopK(), x(2, 3, 5), [2]),
    (ops.ResizeNearest(half_pixel_centers=True), IMAGE, [7, 4]),
    (ops.ResizeBilinear(align_corners=True), IMAGE, [8, 3]),
    (ops.ResizeBilinear(half_pixel_centers=True), IMAGE, [3, 11]),
]
HARD = ops.Squash("hard_sigmoid", 0.2, 0.5)
RECURRENT = [
    (ops.Rnn(candidate=ops.Squash("relu"), reverse=True), x(3, 2, 4), x(3, 4), x(3, 3)),
    (ops.Rnn(candidate=ops.Squash("affine", 0.5, 0.1), clip=1.5), x(3, 1, 4), x(3, 4), x(3, 3), x(3), [3], x(1, 3)),
    (ops.Gru(gate=HARD), x(3, 2, 4), x(9, 4), x(9, 3), x(9), None, x(2, 3), x(3)),
    (ops.Gru(resets_product=True, reverse=True), x(3, 2, 4), x(9, 4), x(9, 3), None, None, None, x(3)),
    (ops.Lstm(clip=2, cell_clip=0.8), x(3, 2, 4), x(12, 4), x(12, 3), x(12), None, x(2, 3), x(2, 3), x(9)),
    (ops.Lstm(couples_gates=True, output=ops.Squash("scaled_tanh", 2, 0.5)), x(3, 1, 4), x(12, 4), x(12, 3)),
]
WITHOUT_GRADIENTS = {
    "its gradient is an estimator, which differences cannot check": "StraightRound",
    "piecewise constant, or not of real numbers": """
        Sign Floor Ceil FloorDiv ZerosLike Range ShapeOf RankOf BroadcastShapes ArgMax ArgMin OneHot Where Unique
        Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot Bitwise ReduceAny ReduceAll
        PackSigns UnpackSigns BinaryConv BinaryMaxPool DetectionPostProcess BestBoxes SuppressOverlaps""",
    "replaced by other operators first": "Quantize Dequantize ChannelsFirst UpsamplingConv Rnn Gru Lstm FusedLstm",
    "only in gradients": "Gate InputGradient WeightGradient PoolGradient Unmove ChannelSums Assign",
    "listed in the manual as limits": """
        If While CallOnce VariableHandle AssignVariable ReadVariable CircularBuffer Svdf RealFourier ComplexPart
        SampleGrid Scatter MaxPoolWithPlaces MaxUnpool Unknown""",
}


def named(cases):
    return [pytest.param(op, operands, id=f"{op.name}-{i}") for i, (op, *operands) in enumerate(cases)]


def built(op, operands, dtype="float64"):
    net = Builder()
    given = [np.array(each.numbers, dtype) if isinstance(each, Fixed) else each for each in operands]
    values = [net.input(each.shape, dtype) if isinstance(each, Real) else each for each in given]
    return net.model(*(value for value in net.apply_all(op, *values) if value.dtype.is_float)).graph


def drawn(operands, rng):
    return [np.asarray(rng.uniform(each.low, each.high, each.shape)) for each in operands if isinstance(each, Real)]


def assert_matches_differences(graph, arrays, rng, differentiated=None):
    """For each input, along a random direction. The loss is a random weighting of the outputs."""
    weights = [np.asarray(rng.normal(size=value.shape)) for value in graph.outputs]
    net, other = Builder(), differentiated or graph
    net.nodes.extend(other.nodes)
    seeds = {value: Term(net, value).constant(weight) for value, weight in zip(other.outputs, weights, strict=True)}
    gradients = differentiate(net, other.nodes, seeds, other.inputs)
    backward = replace(other, outputs=[gradients[value].value for value in other.inputs], nodes=net.nodes)

    def loss(position, change):
        outputs = ops.interpret(graph, [np.asarray(a + change) if i == position else a for i, a in enumerate(arrays)])
        return sum((output * weight).sum() for output, weight in zip(outputs, weights, strict=True))

    for position, gradient in enumerate(ops.interpret(backward, arrays)):
        assert (gradient.dtype, gradient.shape) == (np.float64, arrays[position].shape)
        direction = rng.normal(size=gradient.shape)
        slope = (loss(position, STEP * direction) - loss(position, -STEP * direction)) / (2 * STEP)
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("op", "operands"), named(CASES))
def test_a_gradient_matches_finite_differences(op, operands):
    rng = np.random.default_rng(0)
    assert_matches_differences(built(op, operands), drawn(operands, rng), rng)


@pytest.mark.parametrize(("op", "operands"), named(RECURRENT))
def test_an_unrolled_layer_has_the_gradient_of_the_whole_one(op, operands):
    graph, rng = built(op, operands), np.random.default_rng(0)
    assert_matches_differences(graph, drawn(operands, rng), rng, unroll(graph))


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_convolution_of_any_geometry_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (tuple(rng.integers(1, most + 1, 2).tolist()) for most in (4, 3, 2))
    groups, inputs, outputs = rng.integers(1, 4, 3).tolist()
    geometry = {"stride": stride, "dilation": dilation, "padding": ("same", "valid")[seed % 2]}
    image = x(2, *rng.integers(7, 10, 2).tolist(), groups * inputs)
    for op, weights in [
        (ops.Conv(**geometry), x(groups * outputs, *size, inputs)),
        (ops.DepthwiseConv(**geometry), x(1, *size, groups * inputs * outputs)),
    ]:
        operands = [image, weights, x(weights.shape[op.channel_axis])]
        assert_matches_differences(built(op, operands), drawn(operands, rng), rng)


def test_live_batch_norm_allows_for_its_own_statistics():
    net, rng, operands = Builder(), np.random.default_rng(0), [x(3, 2, 2, 4, low=1, high=3), x(4), x(4)]
    image, scale, shift = (net.input(each.shape, "float64") for each in operands)
    moments = [each.value for each in batch_moments(Term(net, image))]
    graph = net.model(net.apply(ops.BatchNorm(is_live=True, activation=RELU), image, scale, shift, *moments)).graph
    assert_matches_differences(graph, drawn(operands, rng), rng)


def test_a_product_with_zeros_among_its_factors():
    graph, rng = built(ops.Product(), [x(3, 3), [1]]), np.random.default_rng(0)
    assert_matches_differences(graph, [np.array([[0, 2, 3], [0, 0, 3], [1, 2, 3]], float)], rng)


def test_a_value_that_is_read_twice_gets_both_shares():
    net, rng = Builder(), np.random.default_rng(0)
    a = net.input((2, 3), "float64")
    b = net.apply(ops.Tanh(), net.apply(ops.Mul(), a, a))
    assert_matches_differences(net.model(net.apply(ops.Add(), b, a), b).graph, drawn([x(2, 3)], rng), rng)


def test_every_operator_has_a_case_or_a_reason_to_have_none():
    modules = (importlib.import_module(f"edgewise.ops.{each.name}") for each in pkgutil.iter_modules(ops.__path__))
    kinds = {k for m in modules for k in vars(m).values() if inspect.isclass(k) and issubclass(k, Operator)}
    leaves = {kind for kind in kinds if not inspect.isabstract(kind) and kinds.isdisjoint(kind.__subclasses__())}
    tested = {type(op) for op, *_ in CASES}
    excused = {name for names in WITHOUT_GRADIENTS.values() for name in names.split()}
    assert {kind.__name__ for kind in leaves - tested} == excused


def test_every_operator_without_a_gradient_is_named_at_once():
    net = Builder()
    a = net.input((2, 3))
    y = net.apply(ops.Floor(), net.apply(ops.Tanh(), net.apply(ops.Round(), a)))
    with pytest.raises(NoGradientError, match=r"no gradient for Round, Floor$"):
        differentiate(net, list(net.nodes), {y: Term(net, y)}, [a])


@pytest.mark.parametrize(("op", "operands"), named(CASES))
def test_a_batch_gives_what_each_sample_does_alone(op, operands):
    graph, rng = built(op, operands, "float32"), np.random.default_rng(0)
    count = len(graph.inputs)
    for varying in {(0,), (count - 1,), tuple(range(count))}:
        draws = [[a.astype(np.float32) for a in drawn(operands, rng)] for _ in range(3)]
        samples = [[draw[i] if i in varying else draws[0][i] for i in range(count)] for draw in draws]
        batch = batched(graph, [graph.inputs[i] for i in varying], len(samples))
        joined = [np.stack([s[i] for s in samples]) if i in varying else samples[0][i] for i in range(count)]
        together = ops.interpret(batch, [a.reshape(v.shape) for a, v in zip(joined, batch.inputs, strict=True)])
        alone = zip(*(ops.interpret(graph, sample) for sample in samples), strict=True)
        for found, expected in zip(together, map(np.stack, alone), strict=True):
            np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=1e-5, atol=1e-5)
