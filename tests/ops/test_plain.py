"""The forms that only ONNX and Core ML use: other types, negative positions, empty tensors and high ranks."""

import math

import numpy as np
import pytest

from edgewise import Builder, Quantization, ops
from edgewise.errors import ModelError
from edgewise.graph import DType


def result(op, x, *constants, **options):
    net = Builder()
    model = net.model(net.apply(op, net.input(x.shape, x.dtype.name), *constants, **options))
    (array,) = ops.interpret(model.graph, [x])
    assert (array.dtype, array.shape) == (model.graph.outputs[0].dtype.numpy, model.graph.outputs[0].shape)
    return array


BIG = 2**62 + 1


@pytest.mark.parametrize(
    ("op", "dtype", "x", "operands", "expected"),
    [
        (ops.Add(), "int8", [100, -100], [100], [-56, 0]),
        (ops.Add(), "int64", [BIG], [2], [BIG + 2]),
        (ops.Div(), "int64", [7, -7, BIG], [-2], [-3, 3, -(2**61)]),
        (ops.Div(), "uint8", [7], [0], [0]),
        (ops.FloorDiv(), "int32", [7, -7], [2], [3, -4]),
        (ops.Pow(), "int32", [2, 1, -1], [-3], [0, 1, -1]),
        (ops.Round(), "float16", [0.5, 1.5, -2.5], [], [0, 2, -2]),
        (ops.Abs(), "int64", [-BIG], [], [BIG]),
        (ops.Relu(), "int8", [-3, 3], [], [0, 3]),
        (ops.Sum(), "uint8", [200, 100], [[0]], 44),
        (ops.Sum(), "float64", [1, 2], [[]], [1, 2]),
        (ops.ReduceMax(), "float32", [], [[0]], -math.inf),
        (ops.ReduceMin(), "bool", [], [[0]], True),
        (ops.Product(), "int32", [], [[-1]], 1),
        (ops.Gather(), "bool", [True, False], [np.array([-1, -2], np.int64)], [False, True]),
        (ops.GatherNd(), "int16", [[1, 2], [3, 4]], [[[-1, 0]]], [3]),
        (ops.MirrorPad(), "int32", [1, 2], [[[3, 0]]], [2, 1, 2, 1, 2]),
        (ops.MatMul(), "int64", [[BIG, 1]], [np.ones((2, 1), np.int64)], [[BIG + 1]]),
        (ops.Cast(dtype=DType.BOOL), "float64", [0, -0.5], [], [False, True]),
        (ops.Softmax(), "float64", [], [], []),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_known_result(op, dtype, x, operands, expected):
    assert result(op, np.array(x, dtype), *operands).tolist() == expected


@pytest.mark.parametrize(
    ("op", "operands", "shape"),
    [
        (ops.Conv(), [np.ones((5, 3, 3, 4), np.float32)], (0, 2, 2, 5)),
        (ops.Dense(keep_dims=True), [np.ones((5, 4), np.float32)], (0, 2, 2, 5)),
        (ops.MaxPool(size=(2, 2)), [], (0, 1, 1, 4)),
        (ops.ResizeBilinear(), [[3, 5]], (0, 3, 5, 4)),
        (ops.DepthToSpace(), [], (0, 4, 4, 1)),
        (ops.Tile(), [[2, 2, 0, 1]], (0, 4, 0, 4)),
        (ops.CumSum(exclusive=True), [[0]], (0, 2, 2, 4)),
        (ops.LogSoftmax(), [], (0, 2, 2, 4)),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_an_empty_batch(op, operands, shape):
    assert result(op, np.zeros((0, 2, 2, 4), np.float32), *operands).shape == shape


@pytest.mark.parametrize("position", [3, -4])
def test_a_position_out_of_range_is_named(position):
    with pytest.raises(ModelError, match=f"position {position} is outside an axis of 3"):
        result(ops.Gather(), np.zeros(3, np.float32), [0, position])


def test_ties_go_to_even_only_when_asked():
    x, halves = np.array([0.25, 0.75, -1.25], np.float32), Quantization.of(0.5)
    assert result(ops.Quantize(ties_to_even=True), x, quantization=halves).tolist() == [0, 2, -2]
    assert result(ops.Quantize(), x, quantization=halves).tolist() == [1, 2, -3]


def test_gelu_is_exact_in_float64_far_into_its_tail():
    x = np.linspace(-20, 20, 401)
    np.testing.assert_allclose(result(ops.Gelu(), x), [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x], rtol=1e-11)


def test_an_lstm_clips_its_cell_before_the_output_sees_it():
    net = Builder()
    x, weights = net.input((3, 1, 1)), np.full((4, 1), 100, np.float32)  # every gate is open: the cell counts steps
    model = net.model(*net.apply_all(ops.Lstm(cell_clip=1.5), x, weights, 0 * weights))
    sequence, _, cell = ops.interpret(model.graph, [np.ones(x.shape, np.float32)])
    assert cell.item() == 1.5
    np.testing.assert_allclose(sequence.ravel(), np.tanh([1, 1.5, 1.5]), rtol=1e-6)


def test_a_vast_window_needs_no_vast_padding():
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1)
    assert result(ops.MaxPool(size=(2**16, 2**16), padding="same"), x).ravel().tolist() == [5] * 6
    weights = np.ones((1, 3, 3, 1), np.float32)
    assert np.array_equal(result(ops.Conv(dilation=(30_000, 30_000)), x, weights), x)
