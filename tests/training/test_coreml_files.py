"""Core ML's networks and programs train, and take new heads and labels. coremltools reads what comes back."""

import numpy as np
import pytest
from formats.coreml.building import converted, ct, mb, network, read
from training.tiny import class_folders, noise, pictures

import edgewise
from edgewise import formats
from edgewise.data.preprocessing import Preprocessing
from edgewise.formats.labels import labels_of
from edgewise.formats.preprocessing import KEY, recorded, with_record
from edgewise.training.heads import with_head

OLD = ["cat", "dog", "fox"]


def layers(*, halves=False):
    """A classifier of BGR images."""
    builder = network({"x": (3, 8, 8)}, {"y": (3,)}, rank5=True, mode="classifier")
    filters = noise(3, 3, 3, 8) / 4
    builder.add_convolution("c", 3, 8, 3, 3, 2, 2, "same", 1, filters, None, False, input_name="x", output_name="c")
    builder.add_batchnorm("n", 8, np.ones(8), np.zeros(8), np.zeros(8), np.ones(8), "c", "n")
    builder.add_activation("r", "RELU", "n", "r")
    builder.add_pooling("p", 4, 4, 1, 1, "AVERAGE", "VALID", "r", "p")
    builder.add_inner_product("z", noise(3, 8), noise(3), 8, 3, True, "p", "z")
    builder.add_softmax("y", "z", "y")
    builder.set_pre_processing_parameters(["x"], is_bgr=True, image_scale=1 / 255)
    builder.set_class_labels(OLD, predicted_feature_name="label")
    spec = (
        ct.models.neural_network.quantization_utils._quantize_spec_weights(builder.spec, 16, "_linear_quantization")
        if halves
        else builder.spec
    )
    return formats.decode(spec.SerializeToString())


def program(*, classifies=True):
    def function(x):
        dtype = np.float16
        x = mb.conv(
            x=mb.cast(x=x, dtype="fp16"), weight=(noise(8, 3, 3, 3) / 4).astype(dtype), strides=[2, 2], pad_type="same"
        )
        x = mb.reduce_mean(x=mb.relu(x=x), axes=[2, 3], keep_dims=True)
        x = mb.reshape(
            x=mb.conv(x=x, weight=noise(3, 8, 1, 1).astype(dtype), bias=noise(3).astype(dtype)), shape=[1, 3]
        )
        return mb.cast(x=mb.softmax(x=x), dtype="fp32")

    options = {"classifier_config": ct.ClassifierConfig(OLD)} if classifies else {}
    model = read(converted(function, [noise(1, 3, 8, 8)], "iOS16", **options))
    return edgewise.Model(model.graphs, native=model.native, format="coreml")


def scores_of(model, sample):
    return next(each for each in edgewise.ops.interpret(model.graph, [sample]) if each.dtype.kind == "f").ravel()


@pytest.mark.parametrize("make", [layers, lambda: layers(halves=True), program], ids=["network", "halves", "program"])
def test_a_classifier_takes_more_classes_and_keeps_the_old(make, tmp_path):
    model, sample = make(), noise(1, 3, 8, 8)
    assert labels_of(model, 3) == OLD
    edgewise.save(with_head(model, [*OLD, "owl"], keeps_old=True), path := tmp_path / f"out{formats.suffix_of(model)}")
    wider = edgewise.load(path)
    assert labels_of(wider, 4) == [*OLD, "owl"]
    old, new = scores_of(model, sample), scores_of(wider, sample)
    np.testing.assert_allclose(new[:3] / new[:3].sum(), old, atol=1e-5)


def test_coremltools_infers_the_types_that_a_new_head_declares(tmp_path):
    from coremltools.converters.mil.frontend.milproto.load import load

    edgewise.save(with_head(program(classifies=False), ["a", "b"], keeps_old=False), tmp_path / "out.mlpackage")
    saved = ct.models.MLModel(str(tmp_path / "out.mlpackage"), skip_model_load=True)
    spec = saved.get_spec()
    inferred = load(spec, spec.specificationVersion, saved.weights_dir).functions["main"]
    shapes = {value.name: list(value.shape) for op in inferred.operations for value in op.outputs}
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    for output in (each for op in block.operations for each in op.outputs):
        assert [each.constant.size for each in output.type.tensorType.dimensions] == shapes[output.name]
    assert list(spec.description.output[0].type.multiArrayType.shape) == [1, 2] == list(inferred.outputs[0].shape)


@pytest.mark.parametrize("batch_norm", ["frozen", "live"])
def test_an_image_classifier_learns_from_pictures_in_its_own_color_order(batch_norm, tmp_path):
    data, settings = class_folders(tmp_path / "data", ("blue", "red")), {"batch_size": 6, "threads": 1, "epochs": 20}
    result = edgewise.train(layers(), data, tmp_path / "out.mlmodel", new_head=True, batch_norm=batch_norm, **settings)
    saved, (x, _) = edgewise.load(result.output), pictures(2, ("blue", "red"), seed=1)
    planes = (x[..., ::-1].transpose(0, 3, 1, 2) * 255).copy()
    assert [edgewise.ops.interpret(saved.graph, [each[None]])[1].item() for each in planes] == ["blue", "red"]
    assert (
        result.accuracy == 1
        and ct.utils.load_spec(str(result.output)).neuralNetworkClassifier.layers[4].innerProduct.outputChannels == 2
    )


def test_a_half_precision_program_trains(tmp_path):
    (x, labels), model = pictures(6), program()
    trainer, x = edgewise.Trainer(model, learning_rate=0.05, batch_size=6, threads=1), x.transpose(0, 3, 1, 2)
    for _ in range(40):
        trainer.step([x], [labels])
    trainer.save(tmp_path / "out.mlpackage")
    saved = edgewise.load(tmp_path / "out.mlpackage")
    assert saved.parameter_bytes == model.parameter_bytes
    assert all(scores_of(saved, sample[None])[label] > 0.9 for sample, label in zip(x, labels, strict=True))


def test_the_preprocessing_is_kept_in_user_metadata_and_a_declared_image_becomes_a_record(tmp_path):
    edgewise.convert(layers(), tmp_path / "net.tflite")
    assert recorded(edgewise.load(tmp_path / "net.tflite")) == Preprocessing((0, 255), bgr=True)
    edgewise.save(with_record(layers(), record := Preprocessing((-1, 1))), tmp_path / "net.mlmodel")
    assert KEY in ct.utils.load_spec(str(tmp_path / "net.mlmodel")).description.metadata.userDefined
    assert recorded(edgewise.load(tmp_path / "net.mlmodel")) == record
