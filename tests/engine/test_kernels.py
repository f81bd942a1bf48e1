"""Each kernel against its operator's reference, at every vector width, with guards around each buffer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from edgewise import Builder, Quantization, jit, ops
from edgewise.engine.lowering import Setting, lower
from edgewise.errors import ModelError
from edgewise.graph import Value
from edgewise.jit import scheduler

from support.cases import CASES, Maker, build, seeds
from support.guarded import run_guarded
from support.runtimes import assert_agree, inputs_for

WIDTHS = [4, 8, 16]
LEFT_TO_NUMPY = ("shape_of", "softmax_to_int16", "mean")
"""The last only where a kept axis lies among the reduced ones."""


def check_kernel(model, lanes, threads=1, inputs=None):
    inputs = inputs or inputs_for(model)
    results = run_guarded(model.graph.nodes[-1], dict(zip(model.graph.inputs, inputs, strict=True)), lanes, threads)
    if results is not None:
        assert_agree(results, ops.interpret(model.graph, inputs) * 2)
    return results is not None


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 4)
@given(seed=seeds)
def test_a_kernel_equals_its_reference(name, lanes, seed):
    has_kernel = check_kernel(build(name, seed + lanes), lanes, threads=1 + seed % 3)
    assert has_kernel or name.startswith(LEFT_TO_NUMPY)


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


@pytest.mark.parametrize("op", [ops.Logistic(), ops.Tanh()])
def test_transcendentals_keep_their_relative_precision(op):
    magnitudes = np.geomspace(1e-20, 80, 2000, dtype=np.float32)
    x, net = np.concatenate([magnitudes, -magnitudes, np.float32([0, np.inf, -np.inf, np.nan])]), Builder()
    model = net.model(net.apply(op, net.input(x.shape)))
    actual, _ = run_guarded(model.graph.nodes[0], {model.graph.inputs[0]: x}, 8, 1)
    np.testing.assert_allclose(actual, ops.interpret(model.graph, [x])[0], rtol=6e-7, atol=1e-37)


def test_quantising_rounds_ties_away_and_saturates():
    x, net = np.float32([0.25, -0.25, 0.75, 0.24999999, 1e30, -np.inf, np.nan]), Builder()
    model = net.model(net.apply(ops.Quantize(), net.input(x.shape), quantization=Quantization.of(0.5, 3)))
    assert ops.interpret(model.graph, [x])[0].tolist() == [4, 2, 5, 3, 127, -128, 3]
    assert check_kernel(model, 8, inputs=[x])


@pytest.mark.parametrize(
    ("machine", "instruction"),
    [
        (jit.Machine("aarch64-unknown-linux-gnu", "cortex-a72", (), 4, 32), "fmla"),
        (jit.Machine("x86_64-unknown-linux-gnu", "skylake-avx512", ("+avx512bw",), 16, 32), "zmm"),
        (jit.Machine("x86_64-unknown-linux-gnu", "x86-64", ("+sse2",), 4, 16), "pmaddwd"),
    ],
)
def test_code_is_generated_for_other_processors(machine, instruction):
    nodes = [build(name, 3).graph.nodes[0] for name in ("wide_conv-float32", "wide_conv-int8", "depthwise-int8")]
    routines = [launch.kernel for node in nodes for launch in lower(node, Setting(machine, 2))]
    assert instruction in "".join(map(jit.assembly, [*routines, scheduler.Run(machine), scheduler.Serve(machine)]))


def test_an_unconfirmed_shape_never_reaches_a_kernel():
    node = build("conv-float32", 0).graph.nodes[0]
    node.output.type = replace(node.output.type, shape=(1, 1, 1, 1000))
    with pytest.raises(ModelError, match="do not suit"):
        lower(node, Setting(jit.host(), 1))
