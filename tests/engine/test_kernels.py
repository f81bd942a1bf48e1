"""Each kernel against its operator's reference, at every vector width, with guards around each buffer."""

import math
import zlib
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

from edgewise import Builder, Quantization, jit, kernels, ops, passes
from edgewise.engine.lowering import Setting, lower
from edgewise.errors import ModelError
from edgewise.graph import Value
from edgewise.jit import scheduler
from edgewise.ops import Squash

from support.cases import ALL_CASES, Maker, build, seeds
from support.cases.maker import CHANNELS
from support.guarded import check_kernels, machine_with, run_guarded

WIDTHS = [4, 8, 16]
TILED = [
    f"{name}-{dtype}" for name in ("conv", "wide_conv", "depthwise", "dense", "matmul") for dtype in ("float32", "int8")
]
OTHER_KERNELS = {
    "float32": """Add Sub Mul Div Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual Greater
        GreaterEqual select Relu Relu6 ReluN1To1 Relu0To1 LeakyRelu HardSwish Logistic Tanh Gelu Elu Exp Log Neg
        Square Abs Sqrt Rsqrt Floor Ceil Round prelu transpose_conv hybrid_Conv hybrid_Conv_by_channel
        hybrid_DepthwiseConv_by_channel hybrid_Dense hybrid_Dense_by_channel pad pad_with_fill concat stack
        transpose block_slice strided_slice reverse reshape split split_by_sizes unstack mirror_pad tile
        broadcast_to depth_to_space space_to_depth batch_to_space ResizeBilinear ResizeNearest MaxPool AveragePool
        ArgMax ArgMin softmax lstm""",
    "int8": """Add Sub Mul HardSwish Logistic dequantize dense_with_one_scale conv_with_extreme_channels pad concat
        transpose mirror_pad ResizeBilinear MaxPool AveragePool ArgMax softmax lstm svdf""",
    "uint8": "Add Mul Tanh dequantize conv depthwise dense ResizeBilinear MaxPool AveragePool ArgMin softmax",
    "int16": "conv depthwise dense dense_without_bias MaxPool AveragePool concat",
    "int32": "ArgMax",
}
SOMETIMES = [
    name for name in ALL_CASES if name.startswith(("mean", "Sum", "ReduceM", "gather", "cast", "power", "quantize-"))
]
"""Which have a kernel depends on their axes, types or constants."""


def varied(name, *seed):
    """Hypothesis starts every test from the same seeds."""
    return build(name, [zlib.crc32(name.encode()), *seed])


def check_kernel(model, lanes, threads=1, inputs=None):
    return not check_kernels(model.graph, lanes, threads, inputs)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("name", TILED)
@settings(max_examples=settings().max_examples // 6)
@given(seed=seeds)
def test_a_tiled_kernel_equals_its_reference(name, lanes, seed):
    assert check_kernel(varied(name, seed, lanes), lanes, threads=1 + seed % 3)


@pytest.mark.parametrize(
    "name", [f"{name}-{dtype}" for dtype, names in OTHER_KERNELS.items() for name in names.split()]
)
@settings(max_examples=settings().max_examples // 25)
@given(seed=seeds)
def test_a_kernel_equals_its_reference(name, seed):
    for lanes in WIDTHS:
        assert check_kernel(varied(name, seed, lanes), lanes, threads=1 + (seed + lanes) % 3)


@settings(max_examples=settings().max_examples // 25)
@given(seed=seeds)
def test_kernels_for_some_operands_equal_their_references(seed):
    cases = [(name, lanes) for name in SOMETIMES for lanes in WIDTHS]
    has_kernel = [check_kernel(varied(name, seed, lanes), lanes) for name, lanes in cases]
    assert sum(has_kernel) > len(cases) / 4


@pytest.mark.parametrize("kind", ["signed", "unsigned"])
@settings(max_examples=settings().max_examples // 5)
@given(seed=seeds)
def test_int8_by_four_way_dot_products_is_exact(kind, seed):
    """Where the processor lacks the instruction, plain arithmetic stands in for it."""
    with mock.patch.object(jit, "byte_dots", return_value=kind):
        model = build(("conv-int8", "wide_conv-int8", "dense-int8")[seed % 3], seed)
        assert lower(model.graph.nodes[-1], Setting(jit.host(), 1))[0].kernel.dots == kind
        assert check_kernel(model, WIDTHS[seed // 3 % 3])


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize(("side", "taps"), [(2, 3), (4, 3), (2, 5)])
@settings(max_examples=settings().max_examples // 8)
@given(seed=seeds)
def test_winograd_equals_the_reference(side, taps, lanes, seed):
    m = Maker(seed + lanes, "float32")
    padding = m.pick("same", "valid", (m.pair(0, 3), m.pair(0, 3)))
    x = m.image((taps, taps), (1, 1), "valid", m.pick(*CHANNELS))
    y = m.layer(ops.Conv(padding=padding, activation=m.activation()), x, (m.pick(*CHANNELS), taps, taps, x.shape[3]))
    with mock.patch.object(kernels.Winograd, "best_side", return_value=side):
        assert check_kernel(m.net.model(y), lanes, threads=1 + seed % 3)


@pytest.mark.parametrize("kind", [ops.Rnn, ops.Gru, ops.Lstm])
@settings(max_examples=settings().max_examples // 5)
@given(seed=seeds)
def test_a_recurrent_cell_equals_its_reference(kind, seed):
    m = Maker(seed, "float32")
    (steps, batch), features, units = m.pair(1, 3), m.pick(*CHANNELS), m.pick(*CHANNELS)
    choices = {
        "reverse": [False, True],
        "clip": [math.inf, 1.5],
        "candidate": [Squash("tanh"), Squash("relu")],
        "gate": [Squash("sigmoid"), Squash("hard_sigmoid", 0.2, 0.5)],
        "resets_product": [False, True],
        "couples_gates": [False, True],
        "cell_clip": [math.inf, 0.7],
    }
    op = kind(**{name: m.pick(*among) for name, among in choices.items() if hasattr(kind, name)})
    matrices = [m.weights((kind.GATES * units, depth), dtype="float32") for depth in (features, units)]
    bias, *rest = (
        m.pick(None, m.constant(m.rng.normal(size=shape))) if shape else None
        for shape in [kind.GATES * units, *[(batch, units)] * kind.STATES, kind.EXTRA * units]
    )
    outputs = m.net.apply_all(op, m.input((steps, batch, features)), *matrices, bias, None, *rest)
    assert check_kernel(m.net.model(*outputs), WIDTHS[seed % 3], threads=1 + seed % 2)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int32"])
@settings(max_examples=settings().max_examples // 4)
@given(seed=seeds)
def test_a_binarized_convolution_equals_its_reference(dtype, seed):
    graph = passes.normalize(varied(f"binary_conv-{dtype}", seed).graph)
    for node in check_kernels(graph, WIDTHS[seed % 3], threads=2):
        is_grouped = isinstance(node.op, ops.BinaryConv) and node.inputs[0].shape[3] != node.inputs[1].shape[3]
        assert is_grouped or not isinstance(node.op, ops.BinaryConv | ops.PackSigns)


def test_counts_of_differing_signs_do_not_overflow():
    net, words = Builder(), 70
    x = net.input((1, 1, 1, words), "int32")
    y = net.apply(
        ops.BinaryConv(channels=32 * words - 3), x, np.zeros((2, 1, 1, words), np.int32), *np.float32([[1, 1], [0, 0]])
    )
    inputs = [np.full(x.shape, -1, np.int32)]
    assert ops.interpret(net.model(y).graph, inputs)[0].flat[0] == 3 - 32 * words
    assert check_kernel(net.model(y), 8, inputs=inputs)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_matrices_are_transposed_by_blocks(dtype, lanes):
    for shape in [(1, 3, 2 * lanes + 1), (2, 4, lanes), (2, 2 * lanes - 1, 2), (3, lanes + 1, 3 * lanes + 2)]:
        m = Maker(lanes, dtype)
        model = m.net.model(m.net.apply(ops.Transpose(), m.input(shape), [0, 2, 1]))
        assert isinstance(lower(model.graph.nodes[0], Setting(jit.host(), 1))[0].kernel, kernels.Transpose)
        assert check_kernel(model, lanes)


@pytest.mark.parametrize("lanes", WIDTHS)
def test_a_large_output_is_streamed_where_it_is_aligned(lanes):
    """Against the fence at its end, a buffer of this size does not start on a cache line, unless lanes fill one."""
    m = Maker(0, "float32")
    model = m.net.model(m.net.apply(ops.Mul(), m.input((2**21 // lanes + 1, lanes)), m.input((lanes,))))
    assert lower(model.graph.nodes[0], Setting(machine_with(lanes), 2))[0].kernel.may_stream
    assert check_kernel(model, lanes, threads=2)


@pytest.mark.parametrize("lanes", WIDTHS)
def test_every_byte_is_looked_up(lanes):
    net = Builder()
    x = net.input((261,), "int8", Quantization.of(0.03, 5))
    model = net.model(net.apply(ops.Sin(), x, quantization=Quantization.of(1 / 128)))
    assert check_kernel(model, lanes, inputs=[np.arange(261).astype(np.int8)])


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_convolution_on_both_sides_of_every_tile_edge(dtype, lanes):
    """From one pixel to two tiles and one, and within one channel of each vector up to two panels."""
    channels = [vectors * lanes + off for vectors in (1, 2, 3, 4, 8) for off in (-1, 0, 1)]
    for pixels, count in zip(range(1, 18), [*channels, 1, 2 * lanes], strict=True):
        m = Maker(pixels, dtype)
        y = m.layer(ops.Conv(), m.input((1, 1, pixels, 1 + pixels % 4)), (count, 1, 1 + pixels % 3, 1 + pixels % 4))
        assert check_kernel(m.net.model(y), lanes)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_depthwise_on_both_sides_of_every_tile_edge(dtype, lanes):
    for index, width in enumerate([1, 2, 7, 8, 9, 15, 16, 17, 24, 25, 33]):
        m, stride = Maker(width, dtype), 1 + index % 2
        channels = (1 + index // 3 % 2) * lanes + index % 3 - 1
        x = m.input((1, 3, width * stride, channels))
        assert check_kernel(m.net.model(m.layer(ops.DepthwiseConv(stride=(1, stride)), x, (1, 3, 3, channels))), lanes)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize(("op", "shape"), [(ops.Conv, (3, 32, 32, 1)), (ops.DepthwiseConv, (1, 32, 32, 1))])
def test_the_largest_products_do_not_saturate(op, shape, lanes):
    """Every weight is -128 and every input 255 steps from its zero point: 8-bit multiply-adds would clip."""
    net = Builder()
    x = net.input((1, 32, 32, 1), "int8", Quantization.of(1, 127))
    weights = Value.constant(np.full(shape, -128, np.int8), "w", Quantization.of(1))
    bias = np.full(shape[op.channel_axis], 5 - 1024 * 128 * 255, np.int32)
    model = net.model(net.apply(op(padding="valid"), x, weights, bias, quantization=Quantization.of(1)))
    inputs = [np.full(x.shape, -128, np.int8)]
    assert ops.interpret(model.graph, inputs)[0].flat[0] == 5
    assert check_kernel(model, lanes, inputs=inputs)


@pytest.mark.parametrize("op", [ops.Logistic(), ops.Tanh(), ops.Exp(), ops.Log(), ops.Elu(), ops.Erf()])
def test_transcendentals_keep_their_relative_precision(op):
    magnitudes = np.geomspace(1e-20, 80, 2000, dtype=np.float32)
    x, net = np.concatenate([magnitudes, -magnitudes, np.float32([0, 88.7, 89, np.inf, -np.inf, np.nan])]), Builder()
    model = net.model(net.apply(op, net.input(x.shape)))
    (actual,), _ = run_guarded(model.graph.nodes[0], {model.graph.inputs[0]: x}, 8, 1)
    np.testing.assert_allclose(actual, ops.interpret(model.graph, [x])[0], rtol=6e-7, atol=1e-37)


def test_quantizing_rounds_ties_away_and_saturates():
    x, net = np.float32([0.25, -0.25, 0.75, 0.24999999, 1e30, -np.inf, np.nan]), Builder()
    model = net.model(net.apply(ops.Quantize(), net.input(x.shape), quantization=Quantization.of(0.5, 3)))
    assert ops.interpret(model.graph, [x])[0].tolist() == [4, 2, 5, 3, 127, -128, 3]
    assert check_kernel(model, 8, inputs=[x])


@pytest.mark.parametrize(
    ("machine", "instruction"),
    [
        (jit.Machine("aarch64-unknown-linux-gnu", "cortex-a72", (), 4, 32), "fmla"),
        (jit.Machine("x86_64-unknown-linux-gnu", "skylake-avx512", ("+avx512bw",), 16, 32), "zmm"),
        (jit.Machine("aarch64-unknown-linux-gnu", "cortex-a76", ("+dotprod",), 4, 32), "sdot"),
        (jit.Machine("x86_64-unknown-linux-gnu", "alderlake", ("+avx2", "+avxvnni"), 8, 16), "vpdpbusd"),
        (jit.Machine("x86_64-unknown-linux-gnu", "znver4", ("+avx512bw", "+avx512vnni"), 16, 32), "vpdpbusd"),
        (jit.Machine("x86_64-unknown-linux-gnu", "x86-64", ("+sse2",), 4, 16), "pmaddwd"),
    ],
)
def test_code_is_generated_for_other_processors(machine, instruction):
    nodes = [
        build(name, 3).graph.nodes[0] for name in ("wide_conv-float32", "wide_conv-int8", "depthwise-int8", "Tanh-int8")
    ]
    routines = [launch.kernel for node in nodes for launch in lower(node, Setting(machine, 2))]
    assert instruction in "".join(map(jit.assembly, [*routines, scheduler.Run(machine), scheduler.Serve(machine)]))


def test_an_unconfirmed_shape_never_reaches_a_kernel():
    node = build("conv-float32", 0).graph.nodes[0]
    node.output.type = replace(node.output.type, shape=(1, 1, 1, 1000))
    with pytest.raises(ModelError, match="do not match"):
        lower(node, Setting(jit.host(), 1))
