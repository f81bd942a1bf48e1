"""The preprocessing is recorded in a model's file, and goes wherever the model does."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import edgewise
from edgewise import Builder, EdgewiseError, ops
from edgewise.data.preprocessing import Preprocessing
from edgewise.formats.preprocessing import KEY, recorded
from edgewise.graph import Value

FLAGS = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25), "bgr": True}
RECORD = Preprocessing((0, 1), **FLAGS)


@pytest.fixture(autouse=True)
def _with_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for split, count in (("train", 12), ("val", 3), ("test", 2)):
        for name, low in (("dark", 0), ("light", 120)):
            Path("data", split, name).mkdir(parents=True)
            for i in range(count):
                Image.fromarray(rng.integers(low, low + 130, (9, 9, 3), np.uint8)).save(f"data/{split}/{name}/{i}.png")


def classifier(path, size=4):
    net = Builder()
    x = net.apply(ops.Mean(), net.input((1, size, size, 3)), Value.constant(np.array([1, 2], np.int32)))
    weights, bias = np.array([[-1, -2, -1], [2, 1, 1]], np.float32), np.zeros(2, np.float32)
    edgewise.save(net.model(net.apply(ops.Dense(), x, Value.constant(weights), Value.constant(bias))), path)
    return path


def test_it_survives_training_conversion_quantizing_and_fitting():
    ready = edgewise.train(classifier("m.tflite"), "data", "t.tflite", epochs=1, **FLAGS).preparation
    assert (ready.samples, ready.validation_samples, ready.classes) == (24, 6, ("dark", "light"))
    edgewise.convert("t.tflite", "t.onnx")
    edgewise.train("t.onnx", "data", "u.onnx", epochs=1)
    assert not any("records" in each for each in edgewise.quantize("u.onnx", "data", "q.tflite").warnings)
    edgewise.quantize("u.onnx", "data", "flags.tflite", **FLAGS)
    assert Path("q.tflite").read_bytes() == Path("flags.tflite").read_bytes()
    edgewise.fit("q.tflite", "rp2040", "f.tflite", smallest=True, io="uint8")
    assert {recorded(edgewise.load(path)) for path in ("t.tflite", "t.onnx", "u.onnx", "f.tflite")} == {RECORD}
    assert edgewise.compare("m.tflite", "t.tflite", "data", tolerance=1).warnings == ()


def test_run_follows_the_record_and_warns_of_flags_that_contradict_it():
    edgewise.convert(classifier("m.tflite"), "r.tflite", **FLAGS)
    Image.new("RGB", (4, 4), (255, 51, 0)).save("a.png")
    expected = edgewise.run("m.tflite", [np.broadcast_to([-2.0, -1, 1.6], (1, 4, 4, 3))]).outputs[0].array
    np.testing.assert_allclose(edgewise.run("r.tflite", "a.png").outputs[0].array, expected, atol=1e-5)
    assert "--bgr, but --pixels=-1,1" in edgewise.run("r.tflite", "a.png", pixels=(-1, 1)).warnings[0]
    respelled = {name: np.multiply(FLAGS[name], 255) for name in ("mean", "std")}
    assert not edgewise.run("r.tflite", "a.png", pixels=(0, 255), bgr=True, **respelled).warnings


def test_nothing_is_recorded_where_nothing_is_known():
    edgewise.quantize(classifier("m.tflite"), np.random.default_rng(0).normal(size=(9, 4, 4, 3)), "q.tflite")
    assert KEY.encode() not in Path("q.tflite").read_bytes()


@pytest.mark.parametrize(("entry", "message"), [('{"version":2}', "newer"), ("[", "damaged")])
def test_a_record_that_cannot_be_read_needs_flags(entry, message):
    edgewise.convert(classifier("m.tflite"), "m.onnx")
    onnx.helper.set_model_props(proto := onnx.load("m.onnx"), {KEY: entry})
    onnx.save(proto, "m.onnx")
    with pytest.raises(EdgewiseError, match=message):
        edgewise.evaluate("m.onnx", "data")
    assert edgewise.evaluate("m.onnx", "data", pixels=(-1, 1)).accuracy == 1


def test_a_teacher_has_its_own_size_and_preprocessing():
    edgewise.convert(classifier("big.tflite", 8), "teacher.onnx", pixels=(-1, 1))
    student = classifier("m.tflite")
    same = edgewise.train(student, "data", "a.tflite", teacher="teacher.onnx", epochs=1, pixels=(-1, 1))
    other = edgewise.train(student, "data", "b.tflite", teacher="teacher.onnx", epochs=1)
    assert same.before.error < 0.05 and other.before.error > 1
    np.save("x.npy", np.ones((4, 4, 4, 3), np.float32))
    assert edgewise.train(student, "x.npy", "c.tflite", teacher="big.tflite", epochs=1).before.error < 1e-4
