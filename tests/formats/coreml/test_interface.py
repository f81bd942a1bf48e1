import subprocess
import sys

import numpy as np
import pytest
from formats.coreml import formulas
from formats.coreml.building import assert_close, converted, ct, decoded, ints, mb, network, noise, read, run, types

from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats import coreml

from support.runtimes import reference_files

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 3, 4, 5)).astype(np.float32)


def two_layers(**options):
    builder = network({"x": (3, 4, 5)}, {"y": (3, 4, 5), "hidden": (3, 4, 5)}, rank5=True, **options)
    builder.add_activation("first", "LEAKYRELU", "x", "hidden", [0.5])
    builder.add_activation("second", "TANH", "hidden", "y")
    return builder


@pytest.mark.parametrize("mode", [None, "regressor"])
def test_nodes_are_the_layers_and_outputs_are_as_declared(mode):
    model, x = decoded(two_layers(mode=mode).spec), noise(3, 4, 5)
    assert [(node.origin.index, node.kind) for node in model.graph.nodes] == [(0, "activation"), (1, "activation")]
    assert model.graph.nodes[0].origin.options == {"leakyReLU": {"alpha": 0.5}}
    assert_close(run(model, x), [np.tanh(np.maximum(x, x / 2)), np.maximum(x, x / 2)])


@pytest.mark.parametrize(("is_bgr", "biases"), [(False, [1, 2, 3]), (True, [3, 2, 1])])
def test_an_image_is_scaled_in_its_own_order_of_channels(is_bgr, biases):
    builder = two_layers()
    builder.set_pre_processing_parameters(["x"], is_bgr, red_bias=1, green_bias=2, blue_bias=3, image_scale=0.5)
    model = decoded(builder.spec)
    assert coreml.color_space(model.graph.inputs[0]) == ("bgr" if is_bgr else "rgb")
    assert_close(run(model, PIXELS)[1:], PIXELS[0] / 2 + np.reshape(biases, (3, 1, 1)))


def test_a_mean_image_is_subtracted():
    builder, mean = two_layers(), -np.abs(noise(3, 4, 5))
    builder.set_pre_processing_parameters(["x"])
    builder.nn_spec.preprocessing[0].meanImage.meanImage.extend(mean.ravel())
    assert_close(run(decoded(builder.spec), PIXELS)[1:], PIXELS[0] - mean)


@pytest.mark.parametrize("target", ["iOS14", "iOS15"])
@pytest.mark.parametrize("labels", [["cat", "dog", "eel"], [7, 8, 9]])
def test_a_classifier_of_images(target, labels):
    def classify(x):
        return mb.softmax(x=mb.reduce_mean(x=x, axes=[2, 3]))

    image = ct.ImageType("x0", PIXELS.shape, scale=0.01, bias=[0, 5, 0], color_layout="BGR")
    model = read(converted(classify, [PIXELS], target, inputs=[image], classifier_config=ct.ClassifierConfig(labels),
                           pass_pipeline=ct.PassPipeline.DEFAULT))  # fmt: skip
    probabilities, label = sorted(run(model, PIXELS), key=np.size, reverse=True)
    assert coreml.color_space(model.graph.inputs[0]) == "bgr"
    assert label.tolist() == labels[1:2]
    assert_close([probabilities], formulas.softmax(PIXELS.mean((0, 2, 3)) / 100 + [0, 5, 0]))


@pytest.mark.parametrize("target", ["iOS14", "iOS16"])
@pytest.mark.parametrize("is_enumerated", [False, True])
def test_flexible_shapes_have_their_default_and_take_others(target, is_enumerated):
    from coremltools.converters.mil.mil import get_new_symbol

    def flatten(x):
        return mb.reshape(x=x, shape=mb.concat(values=[mb.gather(x=mb.shape(x=x), indices=[1]), ints(-1)], axis=0))

    shape = ct.EnumeratedShapes([(2, 4, 3), (2, 9, 3)]) if is_enumerated else (2, ct.RangeDim(1, 9, 4), 3)
    free = mb.placeholder((2, get_new_symbol(), 3))
    model = read(converted(flatten, [free], target, inputs=[ct.TensorType("x0", shape)]))
    assert (model.graph.inputs[0].type.free_axes, model.graph.outputs[0].shape) == ((1,), (4, 6))
    assert_close(run(model, noise(2, 9, 3)), noise(2, 9, 3).reshape(9, 6))


def test_a_mapped_output_follows_a_larger_input():
    assert [each.shape for each in run(decoded(two_layers().spec), noise(3, 5, 4))] == [(3, 5, 4)] * 2


def test_integers_come_in_and_go_out_as_declared():
    builder = network({"x": (2,)}, {"y": (2,), "twice": (2,)})
    builder.add_elementwise("half", ["x"], "y", "MULTIPLY", 0.5)
    builder.add_elementwise("double", ["y"], "twice", "MULTIPLY", 4.0)
    for feature in (*builder.spec.description.input, *builder.spec.description.output):
        feature.type.multiArrayType.dataType = feature.type.multiArrayType.INT32
    results = ops.interpret(decoded(builder.spec).graph, [ints(3, 8)])
    assert [(each.dtype, each.tolist()) for each in results] == [(np.int32, [1, 4]), (np.int32, [6, 16])]


def test_the_default_function_is_the_one_that_is_read(tmp_path):
    functions = ct.utils.MultiFunctionDescriptor()
    parts = {n: converted(lambda x, n=n: mb.add(x=x, y=noise(20, seed=n)), [noise(20)]) for n in (1, 2)}
    for n, part in parts.items():
        functions.add_function(part.package_path, "main", f"plus_{n}")
    functions.default_function_name = "plus_2"
    ct.utils.save_multifunction(functions, str(tmp_path / "both.mlpackage"))
    assert_close(run(coreml.read_package(tmp_path / "both.mlpackage"), noise(20)), noise(20) + noise(20, seed=2))


def test_state_lasts_from_run_to_run():
    def accumulate(x, total):
        return mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))

    x = np.float16([1, 2])
    model, interpreter = (
        read(converted(accumulate, [x, mb.state_tensor_placeholder((2,), types.fp16)])),
        ops.Interpreter(),
    )
    assert [interpreter.run(model.graph, [np.float32(x)])[0].tolist() for _ in range(2)] == [[1, 2], [2, 4]]


def test_a_custom_layer_is_kept_and_named():
    builder = network({"x": (3,)}, {"y": (5,)}, rank5=True)
    custom = builder.add_custom("it", ["x"], ["y"], ct.proto.NeuralNetwork_pb2.CustomLayerParams(className="Swish"))
    custom.custom.weights.add().rawValue = b"1234567"
    model = decoded(builder.spec)
    assert (model.graph.outputs[0].shape, model.parameter_bytes) == ((5,), 7)
    assert coreml.encode(model) == builder.spec.SerializeToString()
    with pytest.raises(UnsupportedError, match=r"operator 0 \(custom\).*Swish"):
        run(model, noise(3))


def test_an_unknown_operation_keeps_its_declared_type():
    def noisy(x):
        return mb.relu(x=mb.random_normal(shape=mb.shape(x=x)))

    nodes = read(converted(noisy, [noise(2, 3)])).graph.nodes
    assert [(node.kind, node.op.is_defined) for node in nodes[1:]] == [("random_normal", False), ("relu", True)]
    assert nodes[-1].output.shape == (2, 3)


def test_a_pipeline_around_a_network():
    inner, whole = two_layers().spec, ct.proto.Model_pb2.Model(specificationVersion=1)
    whole.description.CopyFrom(inner.description)
    whole.pipeline.models.append(inner)
    assert_close(run(decoded(whole), noise(3, 4, 5)), run(decoded(inner), noise(3, 4, 5)), 0)
    last = whole.pipeline.models.add()
    last.scaler.scaleValue.append(2)
    last.description.input.append(inner.description.output[0])
    last.description.output.append(inner.description.output[0])
    model = decoded(whole)
    assert (model.graph.nodes[-1].kind, model.graph.nodes[-1].op.is_defined) == ("scaler", False)
    assert coreml.encode(model) == whole.SerializeToString()


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_coremltools_is_not_imported_and_can_still_be(tmp_path, is_imported_first):
    (tmp_path / "model").write_bytes(two_layers().spec.SerializeToString())
    script = f"""
import sys
sys.modules["torch"] = None  # coremltools is much faster to import without it
{"import coremltools" * is_imported_first}
from edgewise.formats import coreml
model = coreml.decode(open("model", "rb").read())
assert ("coremltools" in sys.modules) == {is_imported_first}
import coremltools
layer = coremltools.utils.load_spec("model").neuralNetwork.layers[0]
assert isinstance(layer, coremltools.proto.NeuralNetwork_pb2.NeuralNetworkLayer)
assert coreml.encode(model) == open("model", "rb").read()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_without_coremltools_the_error_names_the_extra():
    script = "import sys; sys.modules['coremltools'] = None; from edgewise.formats import coreml; coreml.decode(b'')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "UnsupportedError" in done.stderr
    assert "pip install coremltools" in done.stderr


@pytest.mark.parametrize("path", reference_files("*.mlmodel") + reference_files("*.mlpackage"))
def test_reference_models_are_known_whole_and_written_back(path):
    model = coreml.read_package(path) if path.is_dir() else coreml.decode(path.read_bytes(), path)
    assert all(node.op.is_defined and not node.is_open for node in model.graph.nodes)
    if path.is_dir():
        files = {each.relative_to(path).as_posix(): each.read_bytes() for each in path.rglob("*") if each.is_file()}
        assert coreml.encode_package(model) == files
    else:
        assert coreml.encode(model) == path.read_bytes()
    if (answers := path.with_name(path.name + ".expected.npz")).exists():
        with np.load(answers) as saved:
            error = np.abs(run(model, saved["input"])[0] - saved["output"]).max() / np.abs(saved["output"]).max()
        assert error < (5e-3 if path.is_dir() else 1e-5)  # the packages hold float16
