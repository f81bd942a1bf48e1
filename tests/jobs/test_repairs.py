"""Files that TFLite Micro refuses load after `fit`, and compute what LiteRT computed from the originals."""

import numpy as np
import pytest

import edgewise
from edgewise import Builder, Quantization, devices, formats, ops
from edgewise.graph import Value
from edgewise.repairs.loading import repair

from support import tables
from support.runtimes import inputs_for, litert, micro, micro_accepts, packed, reference_files, unpacked


def repaired(content, tmp_path):
    model = formats.decode(content)
    assert not micro_accepts(content, invoke=True)
    assert "`fit` repairs" in " ".join(edgewise.check(model, "tflm-host").targets[0].advice)
    result, inputs = edgewise.fit(model, "tflm-host", tmp_path / "out.tflite"), inputs_for(model)
    actual = micro(result.output.read_bytes(), inputs, len(model.graph.outputs), result.after.arena_bytes)
    return result.rewrite, actual[0].astype(float), litert(content, inputs)[0].astype(float)


def normal(*shape):
    return np.random.default_rng(0).normal(0, 0.2, shape)


def test_half_precision_weights_are_folded_exactly(tmp_path):
    net = Builder()
    weights = net.apply(ops.Dequantize(), normal(4, 3, 3, 2).astype(np.float16))
    y = net.apply(ops.Conv(), net.input((1, 6, 6, 2)), weights, np.zeros(4, np.float32))
    rewrite, actual, expected = repaired(formats.encode(net.model(y)), tmp_path)
    assert (rewrite.fidelity, rewrite.deviation) == ("identical", None) and "float16" in rewrite.repairs[0].summary
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_constant_output_does_not_stop_the_folding(tmp_path):
    net = Builder()
    weights, anchors = (net.apply(ops.Dequantize(), normal(*shape).astype(np.float16)) for shape in [(4, 6), (8,)])
    model = net.model(net.apply(ops.Reshape(), anchors, [2, 4]), net.apply(ops.Dense(), net.input((1, 6)), weights))
    _, actual, expected = repaired(formats.encode(model), tmp_path)
    assert np.array_equal(actual, expected) and expected.any()


def test_dynamic_range_weights_are_expanded_and_the_change_is_measured(tmp_path):
    net, steps = Builder(), np.round(normal(8, 64) * 100).astype(np.int8)
    y = net.apply(ops.Dense(), net.input((1, 64)), Value.constant(steps, "w", Quantization.of(0.01)))
    rewrite, actual, expected = repaired(formats.encode(net.model(y)), tmp_path)
    assert rewrite.fidelity == "rounding" and 0 < rewrite.deviation.relative < 0.02
    assert 0 < np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(("zero_point", "spread", "steps"), [(120, 100, 0), (90, 400, 2)])
def test_legacy_uint8_becomes_int8_behind_the_same_interface(tmp_path, zero_point, spread, steps):
    net, stored = Builder(), np.clip(np.round(normal(8, 3, 3, 4) * spread) + zero_point, 0, 255).astype(np.uint8)
    x = net.input((1, 6, 6, 4), "uint8", Quantization.of(1 / 32, 100))
    weights = Value.constant(stored, "w", Quantization.of(2.0**-9, zero_point))
    bias = Value.constant(np.arange(8, dtype=np.int32) * 999, "b", Quantization.of(2.0**-14))
    y = net.apply(ops.Conv(), x, weights, bias, quantization=Quantization.of(1 / 16, 130))
    rewrite, actual, expected = repaired(formats.encode(net.model(y)), tmp_path)
    assert rewrite.fidelity == "rounding" and (rewrite.deviation.largest > 0) == (steps > 0)
    assert np.abs(actual - expected).max() <= steps and expected.std() > 5


@pytest.mark.parametrize("path", reference_files("*_sparse_*.tflite"))
def test_sparse_weights_are_folded(path):
    model = edgewise.load(path)
    toolchain = devices.toolchain_for(edgewise.targets("tflm-host")[0])
    folded, (done,) = repair(model, toolchain)
    assert "sparse weights" in done.summary and micro_accepts(formats.encode(folded))


def test_shape_arithmetic_is_folded_and_free_axes_are_fixed(tmp_path):
    net = Builder()
    x = net.input((1, 4, 8), free_axes=[0])
    y = net.apply(ops.Reshape(), net.apply(ops.Relu(), x), net.apply(ops.ShapeOf(), x))
    result = edgewise.fit(net.model(y), "tflm-host", tmp_path / "out.tflite")
    graph = edgewise.load(result.output).graph
    assert [node.kind for node in graph.nodes] == ["RELU", "RESHAPE"] and not graph.inputs[0].type.free_axes


def test_a_free_size_is_fixed_even_where_that_saves_nothing(tmp_path):
    net = Builder()
    edgewise.save(
        net.model(net.apply(ops.Softmax(), net.input((1, 4), name="x", free_axes=[1]))), tmp_path / "in.tflite"
    )
    result = edgewise.fit(edgewise.load(tmp_path / "in.tflite", {"x": (1, 9)}), "xcore-ai", tmp_path / "out.tflite")
    (x,) = edgewise.load(result.output).graph.inputs
    assert (x.shape, x.type.free_axes) == ((1, 9), ()) and result.after.next_command


def test_a_dead_tensor_no_longer_takes_room(demo_file):
    table = unpacked(demo_file.read_bytes())
    table.subgraphs[0].tensors.append(tables.tensor("forgotten", (500_000,)))
    result = edgewise.fit(formats.decode(packed(table)), "tflm-host", demo_file.with_name("out.tflite"))
    assert result.before.arena_bytes > 2_000_000 and micro_accepts(result.output.read_bytes(), 70_000)
    assert "dropped 1 tensor" in result.rewrite.repairs[0].summary
