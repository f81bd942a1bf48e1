"""The shortcuts and the float functions, on all the inputs where they could go wrong."""

import numpy as np
import pytest
from hypothesis import given, settings

from edgewise import Builder, Quantization, ops
from edgewise.aot.code import Isa
from edgewise.aot.lowering.fitting import fitted_sum
from edgewise.aot.proof import Device
from edgewise.ops.interpreter import interpret

from support.cases import Maker, seeds
from support.standalone import CORES, compiled


def on_all(isa, op, arrays, scales, out=None):
    net = Builder()
    inputs = [net.input(x.shape, x.dtype.name, each) for x, each in zip(arrays, scales, strict=True)]
    model = net.model(net.apply(op, *inputs, quantization=out))
    return Device(compiled(model, isa)).run(arrays)[0], interpret(model.graph, arrays)[0]


@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_a_sum_is_exact_for_every_pair(seed):
    m, every = Maker(seed, "int8"), np.arange(-128, 128, dtype=np.int8)
    op = m.pick(ops.Add, ops.Sub)(activation=m.activation())
    np.testing.assert_array_equal(*on_all(m.pick(*Isa), op, [every[:, None], every], [m.range(), m.range()], m.range()))


def test_most_sums_get_the_short_form():
    net, rng, found = Builder(), np.random.default_rng(0), []
    for scales in rng.uniform(0.03, 0.1, (20, 3)):
        shapes = (1,), (256, 1), (256,)
        types = (net.input(shape, "int8", Quantization.of(s, 5)).type for shape, s in zip(shapes, scales, strict=True))
        found.append(fitted_sum(ops.Add(), *types))
    assert sum(map(bool, found)) >= 15


@pytest.mark.parametrize("isa", CORES)
@pytest.mark.parametrize("ties_to_even", [False, True])
@pytest.mark.parametrize("scale", [1 / 255, 0.25, 3e-7, 1234.5])
def test_floats_are_quantized_exactly_beside_every_threshold(isa, ties_to_even, scale):
    ties = (np.arange(-600, 601) / 2 * np.float32(scale)).astype(np.float32)
    near = (ties[ties != 0].view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32).ravel()
    x = np.append(near, np.float32([0, -0.0, 1e-45, np.inf, -np.inf, 3e38]))
    op = ops.Quantize(ties_to_even=ties_to_even)
    np.testing.assert_array_equal(*on_all(isa, op, [x], [None], Quantization.of(scale, -7)))


@pytest.mark.parametrize("isa", [Isa.V6M, Isa.HELIUM])
@pytest.mark.parametrize("op", [ops.Logistic(), ops.Tanh(), ops.Rsqrt(), ops.LeakyRelu(alpha=-0.3), ops.Abs()], ids=str)
@pytest.mark.parametrize("scale", [2**-12, 0.0007])
def test_an_int16_function_is_exact_for_every_input(isa, op, scale):
    every, out = np.arange(-(2**15), 2**15).astype(np.int16), Quantization.of(2**-15 if "h" in op.name else 0.001)
    out = Quantization.of(2**-15) if isinstance(op, ops.Logistic) else out
    np.testing.assert_array_equal(*on_all(isa, op, [every], [Quantization.of(scale)], out))


@pytest.mark.parametrize(
    "op", ["Exp", "Log", "Sqrt", "Rsqrt", "Sin", "Cos", "Tanh", "Logistic", "Elu", "Floor", "Ceil", "Round"]
)
def test_a_float_function_is_within_two_millionths(op):
    sizes = np.concatenate([np.geomspace(1e-20, 1e4 if op in ("Sin", "Cos") else 1e30, 4000), np.arange(0, 90, 0.25)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    actual, expected = on_all(Isa.PORTABLE, getattr(ops, op)(), [x], [None])
    np.testing.assert_allclose(actual, expected, 2e-6, 1e-6 if op in ("Sin", "Cos") else 1e-37)
