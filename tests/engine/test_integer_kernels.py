"""The quick forms of integer arithmetic, against the references on every input that could tell them apart."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

import edgewise
from edgewise import Builder, Quantization, formats, jit, kernels, ops
from edgewise.engine.fusion import fuse
from edgewise.engine.lowering import Setting, lower
from edgewise.graph import Value
from edgewise.kernels import bytewise
from edgewise.ops.fixedpoint import Multiplier

from support.cases import Maker, seeds
from support.guarded import check_kernels, machine_with
from support.runtimes import assert_agree, inputs_for, micro

WIDTHS = [4, 8, 16]
few = settings(max_examples=settings().max_examples // 5)


def kernel_of(graph, lanes):
    ((kernel, _),) = lower(graph.nodes[-1], Setting(machine_with(lanes), 1))
    return kernel


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("activation", [ops.Activation.NONE, ops.Activation.RELU])
@pytest.mark.parametrize("shifts", [(0, 3), (1, 14), (14, 17), (17, 24), (-3, 2)], ids=str)
def test_rescaling_is_exact_on_both_sides_of_each_step(shifts, activation, lanes):
    """Each channel's bias lies at a step of its output, and the inputs walk across it. Short factors make ties."""
    rng, net, count = np.random.default_rng([lanes, shifts[1]]), Builder(), 4096
    fractions = np.where(np.arange(count) % 4, rng.uniform(0.5, 1, count), rng.integers(8, 16, count) / 16)
    scales = np.float32(fractions * 2.0 ** -rng.integers(*shifts, count, endpoint=True))
    most = np.minimum(150, scales * 2**22.5) if shifts[1] <= 17 else np.minimum(150, scales * 2**30)
    bias = np.round((np.round(rng.uniform(-most, most)) + 0.5) / scales).astype(np.int32)
    x = net.input((256, 1), "int8", Quantization.of(1 if lanes == 8 else 0.987654))
    weights = Value.constant(np.ones((count, 1), np.int8), "w", Quantization.of(scales, np.zeros(count, int)))
    y = net.apply(
        ops.Dense(activation=activation),
        x,
        weights,
        bias,
        quantization=Quantization.of(x.type.scale * (1 if lanes == 8 else 1.0000123), -7),
    )
    assert not check_kernels(net.model(y).graph, lanes, inputs=[np.arange(256).astype(np.int8)[:, None]])


@pytest.mark.parametrize(
    ("factor", "reach", "form", "in_floats"),
    [
        (0.01, 2**20, "signed", True),
        (0.7, 2**20, "plain", True),
        (2**-16.5, 2**22, "signed", True),
        (2**-16.5, 2**24, "signed", False),
        (2**-20.5, 2**20, "signed", False),
        (0.49999999999, 2**31, "plain", False),
        (1.5, 2**8, "amplifying", False),
    ],
)
def test_a_quick_rescaling_is_chosen_only_within_its_bounds(factor, reach, form, in_floats):
    wide, multiplier = jit.Machine.named("x86_64-unknown-linux-gnu", "znver4", ["+avx512bw"]), Multiplier.of(factor)
    assert kernels.Rescale.for_multiplier(multiplier, reach).form == form
    assert kernels.Rescale.for_multiplier(multiplier, reach, to_bytes_on=wide).in_floats == in_floats


def every_pair(op, dtype, scales, zeros):
    net, offset = Builder(), 128 * (dtype == "uint8")
    a, b, out = (Quantization.of(scale, zero + offset) for scale, zero in zip(scales, zeros, strict=True))
    y = net.apply(op, net.input((256, 256), dtype, a), net.input((256, 256), dtype, b), quantization=out)
    return net.model(y).graph, [each.astype(dtype) for each in np.indices((256, 256))]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", [ops.Add, ops.Sub, ops.Mul])
@few
@given(seed=seeds)
def test_arithmetic_is_exact_on_every_pair(kind, dtype, seed):
    m = Maker(seed, dtype)
    scales = m.pick(2 ** m.rng.uniform(-7, -3, 3), 2.0 ** m.rng.integers(-7, -3, 3), 2 ** m.rng.uniform(-12, 0, 3))
    graph, inputs = every_pair(kind(activation=m.activation()), dtype, scales, m.rng.integers(-128, 128, 3))
    assert not check_kernels(graph, WIDTHS[seed % 3], inputs=inputs)


@pytest.mark.parametrize(
    ("scales", "formula"), [((0.031, 0.047, 0.059), bytewise.LinearSum), ((0.5, 0.3, 2**-10), bytewise.Arithmetic)]
)
def test_a_sum_is_rounded_once_if_32_bits_can_hold_it(scales, formula):
    graph, inputs = every_pair(ops.Add(), "int8", scales, (3, -9, 5))
    assert type(kernel_of(graph, 8).formula.steps[0][0]) is formula
    assert not check_kernels(graph, 8, inputs=inputs)


LAYERS = {
    "conv": (ops.Conv(), (35, 3, 3, 35)),
    "pointwise": (ops.Conv(activation=ops.Activation.RELU6), (35, 1, 1, 35)),
    "depthwise": (ops.DepthwiseConv(), (1, 3, 3, 35)),
}


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("other", [ops.Add(), ops.Mul()], ids=["residual", "gate"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_takes_in_silu_another_tensor_and_hard_swish(layer, other, lanes):
    m, (op, shape) = Maker(lanes, "int8"), LAYERS[layer]
    y = m.layer(op, x := m.input((1, 5, 19, 35)), shape)
    y = m.net.apply(ops.Mul(), y, m.net.apply(ops.Logistic(), y), quantization=y.type.quantization)
    model = m.net.model(m.net.apply(ops.HardSwish(), m.net.apply(other, x, y, quantization=x.type.quantization)))
    graph, inputs = fuse(model.graph), inputs_for(model)
    assert len(graph.nodes) == 1 and len(kernel_of(graph, lanes).epilogue.then.steps) == 3
    assert not check_kernels(graph, lanes, threads=2)
    assert_agree(edgewise.compile(model).run(inputs), micro(formats.encode(model), inputs))


def test_silu_is_a_table_before_a_float_output_too():
    m = Maker(0, "int8")
    y = m.layer(ops.Conv(), m.input((1, 3, 3, 8)), (8, 1, 1, 8))
    y = m.net.apply(ops.Mul(), y, m.net.apply(ops.Logistic(), y), quantization=y.type.quantization)
    graph = fuse(m.net.model(m.net.apply(ops.Dequantize(), y)).graph)
    assert len(graph.nodes) == 2 and not check_kernels(graph, 8)


def test_a_table_starts_from_a_tensor_that_is_stored_anyway_and_may_pass_through_floats():
    m = Maker(0, "int8")
    stored = m.net.apply(ops.Tanh(), m.input((3, 70)))
    real = m.net.apply(ops.Add(), m.net.apply(ops.Exp(), m.net.apply(ops.Dequantize(), stored)), np.float32(0.5))
    model = m.net.model(stored, m.net.apply(ops.Quantize(), real, quantization=Quantization.of(1 / 64, -100)))
    (chain,) = fuse(model.graph).nodes
    assert [each.op.source for each in chain.op.nodes] == [model.graph.inputs[0], stored]
    assert_agree(edgewise.compile(model).run(inputs_for(model)), ops.interpret(model.graph, inputs_for(model)))


@pytest.mark.parametrize("lanes", WIDTHS)
def test_a_gate_for_each_channel_and_its_residual_are_one_pass(lanes):
    m = Maker(lanes, "int8")
    x, gate, skip = m.input((1, 5, 5, 72)), m.input((1, 1, 1, 72)), m.input((1, 5, 5, 72))
    gated = m.net.apply(ops.Mul(), x, gate, quantization=x.type.quantization)
    graph = fuse(m.net.model(m.net.apply(ops.Relu(), m.net.apply(ops.Add(), gated, skip))).graph)
    assert len(graph.nodes) == 1 and not check_kernels(graph, lanes, threads=2)


@pytest.mark.parametrize("dots", [None, "signed", "unsigned"])
@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_depthwise_in_blocks_of_channels_at_any_stride_and_dilation(dots, seed):
    m, lanes = Maker(seed, "int8"), WIDTHS[seed % 3]
    taps, dilation = (m.between(1, 7), m.pick(1, 3, 5, 13)), m.pick((1, 1), (1, 1), m.pair(1, 3))
    op = ops.DepthwiseConv(stride=m.pair(1, 4), dilation=dilation, activation=m.activation())
    x = m.input((m.between(1, 2), m.between(1, 12), m.pick(1, 4, 8, 19, 36), m.pick(1, 2, lanes // 2, 9 * lanes + 3)))
    graph = m.net.model(m.layer(op, x, (1, *taps, x.shape[3]))).graph
    with mock.patch.object(jit, "byte_dots", return_value=dots):
        assert not check_kernels(graph, replace(machine_with(lanes), first_cache=2**10), threads=1 + seed % 3)


def test_a_table_needs_no_byte_permutes():
    m, wide = Maker(0, "int8"), machine_with(16)
    older = replace(wide, features=tuple(each for each in wide.features if "vbmi" not in each))
    assert not check_kernels(m.net.model(m.net.apply(ops.Tanh(), m.input((7, 99)))).graph, older)


@pytest.mark.parametrize(
    ("feature", "instruction"), [("avx512vnni", "vpdpbusd"), ("avx512vbmi", "2b\t"), ("avx512bw", "rd-sae")]
)
def test_the_tests_run_this_processors_own_instructions(feature, instruction):
    if not jit.host().has(feature):
        pytest.skip(f"this processor has no {feature}")
    m = Maker(0, "int8")
    y = m.net.apply(ops.Tanh(), m.layer(ops.DepthwiseConv(), m.input((1, 4, 4, 64)), (1, 3, 3, 64)))
    assert instruction in jit.assembly(kernel_of(fuse(m.net.model(y).graph), 16))
