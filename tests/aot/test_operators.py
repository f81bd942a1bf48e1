"""Each operator that TFLite Micro has, compiled for each instruction set and run in the simulator."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings

from edgewise import Builder, Quantization, ops
from edgewise.aot.code import Isa
from edgewise.aot.proof import Device
from edgewise.errors import UnsupportedError
from edgewise.graph import Value
from edgewise.ops.interpreter import interpret

from support.cases import ALL_CASES, CASES, Maker, build, seeds
from support.runtimes import assert_agree
from support.standalone import compiled, feeds_for
from support.sweep import OddMaker

BEYOND_MICRO = [name for name in ALL_CASES if name.startswith(("binary_", "pack", "unpack", "circular"))]
TILED = [f"{name}-{dtype}" for name in ("conv", "depthwise", "dense", "transpose_conv") for dtype in ("int8", "int16")]


def check(model, isa, **options):
    device, reference = Device(compiled(model, isa, **options)), ops.Interpreter()
    for feed in feeds_for(model):
        assert_agree(device.run(feed), reference.run(model.graph, feed))


@pytest.mark.parametrize("name", sorted({*CASES, *BEYOND_MICRO} - {"wide_conv-float32"}))
@settings(max_examples=settings().max_examples // 25)
@given(seed=seeds)
def test_an_operator_equals_its_reference(name, seed):
    for i, isa in enumerate([Isa.PORTABLE] if name.endswith("float32") and seed % 2 else Isa):
        check(build(name, [zlib.crc32(name.encode()), seed, i]), isa)


@pytest.mark.parametrize("isa", Isa)
@pytest.mark.parametrize("name", TILED)
@settings(max_examples=settings().max_examples // 6)
@given(seed=seeds)
def test_a_layer_with_int4_weights_no_bias_or_compact_code(name, isa, seed):
    maker = OddMaker([zlib.crc32(f"{name}{isa}".encode()), seed], ALL_CASES[name].dtype)
    check(maker.net.model(ALL_CASES[name].make(maker)), isa, is_compact=seed % 2 == 1)


@pytest.mark.parametrize("isa", Isa)
@pytest.mark.parametrize("activation", [ops.Activation.NONE, ops.Activation.RELU])
@pytest.mark.parametrize("powers", [(-40, -2), (-9, -1), (-9, 0), (-3, 4), (-1, 22)], ids=str)
def test_every_way_of_rescaling_rounds_ties_as_the_reference(isa, activation, powers):
    """Multipliers that are powers of two, or near them, make ties common."""
    scales = 2.0 ** np.linspace(*powers, 21).round() * np.resize([1, 0.75, 0.999999], 21)
    scales[3] *= -1 if powers == (-3, 4) else 1
    weights = Value.constant(np.resize(np.int8([1, -128, 3, -1]), (21, 1)), "w", Quantization.of(scales))
    net = Builder()
    x = net.input((256, 1), "int8", Quantization.of(1, 3))
    model = net.model(net.apply(ops.Dense(activation=activation), x, weights, quantization=Quantization.of(1, -5)))
    every = [np.arange(-128, 128, dtype=np.int8)[:, None]]
    assert_agree(Device(compiled(model, isa)).run(every), interpret(model.graph, every))


@pytest.mark.parametrize("isa", Isa)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("weight", [127, -127, -128])
def test_the_largest_sums_do_not_overflow_a_shortcut(isa, dtype, weight):
    net, depth = Builder(), 1200
    x = net.input((4, depth), dtype, Quantization.of(1))
    weights = Value.constant(np.full((3, depth), weight, np.int8), "w", Quantization.of(1))
    model = net.model(net.apply(ops.Dense(), x, weights, quantization=Quantization.of(depth * 150)))
    ends = [np.resize(x.dtype.limits, 4).astype(dtype)[:, None].repeat(depth, 1)]
    assert_agree(Device(compiled(model, isa)).run(ends), interpret(model.graph, ends))


@pytest.mark.parametrize("isa", Isa)
@pytest.mark.parametrize("op", [ops.Conv, ops.DepthwiseConv])
@pytest.mark.parametrize(("image", "size", "dilation"), [((3, 40), (2, 5), (1, 7)), ((19, 1), (7, 1), (2, 1))])
def test_windows_with_wide_padding_or_one_column(isa, op, image, size, dilation):
    m = Maker(0, "int8")
    shape = (5, *size, 6) if op is ops.Conv else (1, *size, 6)
    check(m.net.model(m.layer(op(dilation=dilation), m.input((1, *image, 6)), shape)), isa)


def test_an_operator_without_a_kernel_is_named():
    with pytest.raises(UnsupportedError, match=r"LocalResponseNorm.*no kernel"):
        compiled(build("local_response_norm-float32", 0), Isa.DSP)
