"""--shape on a model of a fixed size, --outputs, and the files that are not models."""

import re
import subprocess
import warnings

import numpy as np
import onnx
import pytest

import edgewise
from edgewise import EdgewiseError

from support import runtimes
from support.onnx_models import assert_close, noise, parsed, runtime_outputs
from support.systems import posix_only

HOURGLASS = """g (float[1, 4, H, W] x) => (float[1, 2, P] y, float[1, 4] pooled) {
    fine = Conv <pads = [1, 1, 1, 1]> (x, w)
    groups = Reshape(fine, grouped) turned = Transpose <perm = [0, 2, 1, 3, 4]> (groups) mixed = Reshape(turned, whole)
    coarse = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (mixed, w)
    resized = Resize(coarse, , , whole) spread = ConvTranspose <strides = [2, 2]> (coarse, up)
    mean = GlobalAveragePool(coarse) everywhere = Resize(mean, , , whole)
    total = Sum(resized, spread, everywhere, fine) half = Slice(total, zero, two, one)
    y = Reshape(half, flat) pooled = Flatten(mean)
}"""


def hourglass(height, width):
    """Its constants state every size, as an exporter writes them for a fixed input."""
    sizes = {"grouped": [1, 2, 2, height, width], "whole": [1, 4, height, width], "flat": [1, 2, height * width]}
    constants = {name: np.array(each) for name, each in (sizes | {"zero": [0], "one": [1], "two": [2]}).items()}
    text = HOURGLASS.replace("H, W", f"{height}, {width}").replace("P]", f"{height * width}]")
    return parsed(text, w=noise(4, 4, 3, 3) / 6, up=noise(4, 4, 2, 2), **constants).SerializeToString()


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("size", [(12, 20), (4, 6)])
def test_a_fully_convolutional_model_takes_another_size(tmp_path, suffix, size):
    (path := tmp_path / "net.onnx").write_bytes(hourglass(8, 8))
    x = noise(1, 4, *size)
    expected = runtime_outputs(hourglass(*size), [x])
    if suffix == "tflite":
        path = edgewise.convert(path, tmp_path / "net.tflite", keep_layout=True).output
    model = edgewise.load(path, {"x": x.shape})
    assert_close(edgewise.compile(model).run([x]), expected, atol=1e-4)
    edgewise.save(model, saved := tmp_path / f"resized.{suffix}")
    assert_close(
        (runtime_outputs if suffix == "onnx" else runtimes.litert)(saved.read_bytes(), [x]), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    "tail",
    [
        "f = Flatten(c) y = MatMul(f, dense)",
        "y = Add(c, positions)",
        "y = AveragePool <kernel_shape = [8, 8]> (c)",
        "y = Slice(c, start, stop, axis)",
    ],
)
def test_what_depends_on_the_old_size_is_refused(tmp_path, tail):
    text = f"g (float[1, 4, 8, 8] x) => (y) {{ c = Conv(x, w) {tail} }}"
    bounds = {"start": np.array([1]), "stop": np.array([7]), "axis": np.array([3])}
    proto = parsed(text, w=noise(4, 4, 1, 1), dense=noise(256, 2), positions=noise(1, 4, 8, 8), **bounds)
    (path := tmp_path / "net.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(EdgewiseError, match=r"net.onnx: operator \d .* does not work for an input of 1x4x16x16"):
        edgewise.load(path, {"x": (1, 4, 16, 16)})


@pytest.mark.parametrize("name", runtimes.reference_files("mobilenet_v[12]_*128_[fi]*"))
def test_a_published_classifier_takes_another_size(name):
    (x,) = edgewise.load(name).graph.inputs
    model = edgewise.load(name, {x.name: [192 if size == 128 else size for size in x.shape]})
    before, after = (edgewise.check(each, "host").model.macs for each in (name, model))
    assert 2.1 < after / before < 2.26 and model.graph.outputs[0].shape == edgewise.load(name).graph.outputs[0].shape


def test_outputs_ends_a_model_at_named_tensors(tmp_path, command):
    (tmp_path / "net.onnx").write_bytes(hourglass(8, 8))
    x, proto = noise(1, 4, 8, 8), onnx.load_from_string(hourglass(8, 8))
    proto.graph.output[0].name, proto.graph.output[1].name = "coarse", "fine"
    for each in proto.graph.output:
        each.ClearField("type")
    expected = runtime_outputs(proto.SerializeToString(), [x])
    assert command("convert net.onnx --outputs coarse fine -o cut.onnx").status == 0
    assert command("convert cut.onnx --keep-layout -o cut.tflite").status == 0
    assert_close(runtime_outputs((tmp_path / "cut.onnx").read_bytes(), [x]), expected)
    assert command("convert cut.tflite --outputs fine -o less.tflite").status == 0
    assert_close(runtimes.litert((tmp_path / "less.tflite").read_bytes(), [x]), expected[1:], atol=1e-4)
    assert edgewise.load("less.tflite").parameter_bytes < edgewise.load("cut.tflite").parameter_bytes
    done = command("check net.onnx --outputs corse")
    assert done.status == 2 and "no operator gives a tensor 'corse'; did you mean 'coarse'" in done.err


def refusal(path):
    with pytest.raises(EdgewiseError) as caught:
        edgewise.load(path)
    return str(caught.value)


@posix_only
def test_executorch_and_keras_files_are_named(tmp_path):
    (tmp_path / "a.pte").write_bytes(b"\x20\0\0\0ET12" + bytes(99))
    (tmp_path / "$(b).h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    assert "an ExecuTorch program" in refusal(tmp_path / "a.pte")
    echoed = subprocess.run(
        "echo " + refusal(tmp_path / "$(b).h5").partition("python -c ")[2], shell=True, capture_output=True, check=True
    )
    assert f"keras.saving.load_model('{tmp_path}/$(b).h5').export(" in echoed.stdout.decode()


@pytest.mark.oracle
def test_pytorchs_files_are_named_and_the_printed_line_exports_torchscript(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    module, x = torch.nn.Conv2d(3, 2, 3), torch.zeros(1, 3, 224, 224)
    with warnings.catch_warnings(action="ignore"):
        torch.save(module.state_dict(), "weights.pt")
        torch.export.save(torch.export.export(module, (x,)), "net.pt2")
        torch.jit.trace(module, x).save("net.pt")
        assert "PyTorch checkpoint" in refusal("weights.pt") and "torch.export.load('net.pt2')" in refusal("net.pt2")
        exec(re.fullmatch(r'.*TorchScript.*python -c "(.*)"', refusal("net.pt"))[1])
    assert edgewise.load("model.onnx").graph.outputs[0].shape == (1, 2, 222, 222)
