"""Segments of Core ML models, as coremltools reads them."""

import numpy as np
import pytest
from formats.coreml.building import converted, ct, mb, network, noise
from PIL import Image

import edgewise
from edgewise import ops

from support.splits import assert_identical, files_of


def assert_chains(result, whole, x):
    tensors = {whole.graph.inputs[0].name: x}
    for graph in (edgewise.load(file).graph for file in files_of(result)):
        outputs = ops.interpret(graph, [tensors[value.name] for value in graph.inputs])
        tensors |= dict(zip((value.name for value in graph.outputs), outputs, strict=True))
    assert_identical(outputs, ops.interpret(whole.graph, [x]))


@pytest.mark.parametrize("rank5", [True, False])
def test_only_the_first_takes_the_image_and_only_the_last_is_a_classifier(tmp_path, rank5):
    net = network({"x": (3, 6, 6) if rank5 else (1, 3, 6, 6)}, {"y": (2,)}, rank5=rank5, mode="classifier")
    net.add_convolution("conv", 3, 4, 3, 3, 1, 1, "valid", 1, noise(3, 3, 3, 4), None, False, False, None, "x", "a")
    net.add_activation("relu", "RELU", "a", "b")
    net.add_flatten("flatten", 0, "b", "c")
    net.add_inner_product("dense", noise(2, 64), None, 64, 2, False, "c", "y")
    net.set_pre_processing_parameters(["x"], red_bias=-1, image_scale=1 / 255)
    net.set_class_labels(["cat", "dog"])
    (path := tmp_path / "net.mlmodel").write_bytes(net.spec.SerializeToString())
    result = edgewise.split(path, "ane-a14", 4, tmp_path / "parts")
    specs = [ct.utils.load_spec(str(file)) for file in files_of(result)]
    assert [spec.WhichOneof("Type") for spec in specs] == ["neuralNetwork"] * 3 + ["neuralNetworkClassifier"]
    assert [len(spec.neuralNetwork.preprocessing) for spec in specs[:3]] == [1, 0, 0]
    assert list(specs[1].description.input[0].type.multiArrayType.shape) == [1] * (not rank5) + [4, 4, 4]
    assert_chains(result, edgewise.load(path), np.abs(noise(1, 3, 6, 6)) * 80)
    Image.new("RGB", (6, 6), (255, 40, 0)).save(tmp_path / "red.png")
    levels = np.broadcast_to(np.float32([255, 40, 0]).reshape(1, 3, 1, 1), (1, 3, 6, 6))
    for model in (path, result.manifest):
        given = edgewise.run(model, tmp_path / "red.png").outputs[0].array
        np.testing.assert_allclose(given, ops.interpret(edgewise.load(path).graph, [levels])[0], rtol=1e-4)


def test_a_program_keeps_only_its_own_blobs_and_coremltools_loads_each_part(tmp_path):
    from coremltools.converters.mil.frontend.milproto.load import load

    first, second = noise(40, 30), noise(20, 40)
    converted(lambda x: mb.linear(x=mb.relu(x=mb.linear(x=x, weight=first)), weight=second), [noise(1, 30)]).save(
        path := str(tmp_path / "net.mlpackage")
    )
    for _ in range(2):  # the second time over the first's folders
        result = edgewise.split(path, "ane-a14", 3, tmp_path / "parts")
    held = []
    for file in files_of(result):
        spec, folder = ct.utils.load_spec(str(file)), file / "Data/com.apple.CoreML/weights"
        operations = load(spec, spec.specificationVersion, str(folder)).functions["main"].operations
        blobs = b"".join(each.read_bytes() for each in folder.glob("*"))
        kinds = [each.op_type for each in operations if each.op_type != "const"]
        held.append((kinds, first.tobytes() in blobs, second.tobytes() in blobs))
    assert held == [(["linear"], True, False), (["relu"], False, False), (["linear"], False, True)]
    assert_chains(result, edgewise.load(path), noise(1, 30))
