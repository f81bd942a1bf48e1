"""Coral's compiler rejects a file for one new operator version, and has no PADV2. LiteRT judges the rewrites."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import edgewise
from edgewise import Builder, Quantization, formats, ops
from edgewise.graph import Value

from support.runtimes import assert_agree, inputs_for, litert, packed, reference_files, unpacked

GRID, RELU = Quantization.of(0.02, 5), ops.Activation.RELU
NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
BORDER = [[0, 0], [1, 1], [2, 0], [0, 0]]


def versions(path):
    codes = unpacked(path.read_bytes()).operatorCodes
    return {NAMES[code.builtinCode]: code.version for code in sorted(codes, key=lambda code: code.version)}


def noise(*shape):
    return np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32)


def transposed(net, x, activation):
    weights = noise(4, 2, 2, x.shape[3])
    if x.type.is_quantized:
        weights = Value.constant((weights * 99).astype(np.int8), "weights", Quantization.of([0.01] * 4))
    op = ops.TransposeConv(stride=(2, 2), activation=activation)
    return net.apply(op, [1, 2 * x.shape[1], 2 * x.shape[2], 4], weights, x, quantization=x.type.quantization)


def pooled(net, x):
    least = np.array([-128], np.int8) if x.type.is_quantized else np.array([np.finfo(np.float32).min])
    padded = net.apply(ops.Pad(), x, BORDER, Value.constant(least, "least", x.type.quantization))
    return net.apply(ops.MaxPool(size=(3, 3), stride=(2, 2)), padded)


def saved(tmp_path, make, dtype="int8"):
    net = Builder()
    y = make(net, net.input((1, 8, 8, 24), dtype, GRID if dtype == "int8" else None))
    edgewise.save(net.model(y), path := tmp_path / "given.tflite")
    return path


def fitted(path, steps=0):
    result = edgewise.fit(path, "edgetpu", path.with_name("fitted.tflite"))
    inputs = inputs_for(edgewise.load(path))
    assert result.fits
    assert_agree(litert(result.output.read_bytes(), inputs), litert(path.read_bytes(), inputs), steps)
    return result


TOO_NEW = {
    "ReLU": (lambda n, x: transposed(n, x, RELU), "TRANSPOSE_CONV", 3),
    "clamp": (lambda n, x: transposed(n, x, ops.Activation.RELU_N1_TO_1), "TRANSPOSE_CONV", 3),
    "2 groups": (lambda n, x: n.layer(ops.Conv(), x, noise(8, 3, 3, 12), noise(8), quantization=GRID), "CONV_2D", 5),
    "12 groups": (lambda n, x: n.layer(ops.Conv(), x, noise(24, 1, 1, 2), quantization=GRID), "CONV_2D", 5),
    "0 to 1": (lambda n, x: n.apply(ops.Relu0To1(), x, quantization=Quantization.of(0.01, -9)), "RELU_0_TO_1", 0),
    "exp": (lambda n, x: n.apply(ops.Exp(), x, quantization=Quantization.of(0.05, -128)), "EXP", 1),
}


@pytest.mark.parametrize("name", TOO_NEW)
def test_a_new_version_is_a_no_and_fit_rewrites_it(tmp_path, name):
    make, kind, newest = TOO_NEW[name]
    (found,) = edgewise.check(path := saved(tmp_path, make), "edgetpu").targets
    assert not found.fits and "rejects the whole file" in found.obstacles[0].reason
    assert found.next_command.startswith("edgewise fit") and "16.0" in found.revision
    result = fitted(path, steps=name == "exp")
    assert versions(result.output).get(kind, 0) <= newest < versions(path)[kind]
    assert name == "exp" or not result.after.fallback


def test_a_version_that_is_higher_than_needed_is_lowered(tmp_path):
    path = saved(tmp_path, lambda n, x: n.layer(ops.Conv(), x, noise(8, 1, 1, 24), quantization=GRID))
    table = unpacked(path.read_bytes())
    table.operatorCodes[0].version = 6
    path.write_bytes(packed(table))
    assert not edgewise.check(path, "edgetpu").fits
    assert versions(fitted(path).output) == {"CONV_2D": 3}


def test_an_operator_without_an_old_form_stays_a_no(tmp_path):
    path = saved(tmp_path, lambda n, x: n.apply(ops.Sign(), n.apply(ops.Dequantize(), x)))
    assert not edgewise.fit(path, "edgetpu", tmp_path / "fitted.tflite").fits
    assert edgewise.check(path, "raspberry-pi-4").fits


@pytest.mark.parametrize("target", ["edgetpu", "stm32h743"])
def test_gelu_is_approximated_where_it_is_missing(tmp_path, target):
    path = saved(tmp_path, lambda n, x: n.apply(ops.Gelu(), x, quantization=GRID))
    result = edgewise.fit(path, target, tmp_path / "fitted.tflite")
    assert result.fits and not result.before.fits and "GELU" in result.rewrite.repairs[0].summary
    assert set(versions(result.output)) == {"MUL", "LOGISTIC"} and result.rewrite.deviation.relative < 0.02


@pytest.mark.parametrize(("is_rectified", "kind"), [(True, "PAD"), (False, "CONCATENATION")])
def test_a_max_pools_border_takes_no_padv2(tmp_path, is_rectified, kind):
    path = saved(tmp_path, lambda n, x: pooled(n, n.apply(ops.Relu(), x, quantization=GRID) if is_rectified else x))
    result = fitted(path)
    assert "PADV2" in versions(path) and "PADV2" not in versions(result.output)
    assert kind in versions(result.output) and not result.after.fallback


def test_quantizing_leaves_no_float_pad_and_no_new_version(tmp_path):
    def make(net, x):
        return transposed(net, pooled(net, net.layer(ops.Conv(activation=RELU), x, noise(8, 1, 1, 24))), RELU)

    path = saved(tmp_path, make, "float32")
    assert edgewise.check(path, "edgetpu").targets[0].if_converted.fits
    edgewise.quantize(path, noise(40, 8, 8, 24), output := tmp_path / "int8.tflite")
    assert versions(output) == {"CONV_2D": 3, "PAD": 2, "MAX_POOL_2D": 2, "TRANSPOSE_CONV": 3}


@pytest.mark.parametrize("path", reference_files("m*_edgetpu.tflite"))
def test_what_coral_compiled_is_not_refused(path):
    source = formats.read(path.with_name(path.name.replace("_edgetpu", "")))
    assert not edgewise.check(source, "edgetpu").targets[0].obstacles
