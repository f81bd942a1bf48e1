"""The error that quantizing causes is part of the verdict, and a remedy works when it is pasted."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edgewise
from edgewise import Builder, EdgewiseError, ops
from edgewise.graph import Value
from edgewise.quantization.parts import joined_parts

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def constant(values, dtype=np.float32):
    return Value.constant(np.array(values, dtype))


def dense(net, x, size, gain=1.0):
    weights = np.random.default_rng(size).normal(size=(size, x.shape[-1])) * gain
    return net.apply(ops.Dense(), x, constant(weights), constant(np.zeros(size)))


def detector(form):
    """Its output has 8 large numbers and then 4 scores."""
    net = Builder()
    x = net.input((1, 6))
    boxes, scores = dense(net, x, 4, 1 if form == "scaled" else 300), net.apply(ops.Logistic(), dense(net, x, 4))
    others = net.apply(ops.Neg(), boxes)
    if form == "nested":
        y = net.apply(ops.Concat(axis=1), others, net.apply(ops.Concat(axis=1), boxes, scores))
    else:
        y = net.apply(ops.Concat(axis=1), others, boxes, scores)
        y = net.apply(ops.Mul(), y, constant([300] * 8 + [1] * 4 if form == "scaled" else [2] * 12))
    y = net.apply(ops.Reshape(), y, constant([1, 3, 4], np.int32))
    edgewise.save(net.model(y), "m.tflite")


def in_litert(path, rows):
    runtime = Interpreter(str(path))
    runtime.allocate_tensors()
    (x,), outputs = runtime.get_input_details(), []
    for row in rows:
        if (grid := x["quantization"])[0]:
            row = np.clip(np.round(row / grid[0]) + grid[1], np.iinfo(x["dtype"]).min, np.iinfo(x["dtype"]).max)
        runtime.set_tensor(x["index"], row[None].astype(x["dtype"]))
        runtime.invoke()
        pieces = ((runtime.get_tensor(y["index"]), *y["quantization"]) for y in runtime.get_output_details())
        outputs.append(
            np.concatenate([(y.ravel().astype(np.float64) - zero) * (scale or 1) for y, scale, zero in pieces])
        )
    return np.array(outputs)


def error(rows, part=slice(None)):
    expected, actual = (in_litert(path, rows)[:, part] for path in ("m.tflite", "q.tflite"))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def pasted(text):
    return re.search(r"^ *edgewise (.*)", text, re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("form", "verb"),
    [
        ("nested", "quantize"),
        ("doubled", "fit -t tflm-host --io int8 --remedies widen"),
        ("scaled", "fit -t rp2040 --remedies none"),
    ],
)
def test_lost_scores_are_a_no_and_the_remedy_brings_them_back(form, verb, command):
    detector(form)
    np.save("my data.npy", X[:100])
    done = command(f"{verb} m.tflite --data 'my data.npy' -o q.tflite")
    assert done.status == 1
    text = done.out
    assert text.startswith("No: the error in part [:, 2:3, :] of") and "Cause:" in text
    assert error(X[100:], slice(8, None)) > 0.5 > 0.1 > error(X[100:])
    assert command(pasted(text)).status == 0
    assert error(X[100:], slice(8, None)) < 0.12


def test_python_says_the_same_and_the_limit_can_be_raised():
    detector("nested")
    result = edgewise.quantize("m.tflite", X, "q.tflite")
    assert not result.passes and result.quality.fault.kind == "CONCATENATION" and Path("q.tflite").exists()
    fitted = edgewise.fit("m.tflite", "tflm-host", "f.tflite", data=X, remedies=())
    assert fitted.after.fits and not fitted.fits
    assert edgewise.fit("m.tflite", "tflm-host", "f.tflite", data=X, max_error="500%").fits


def test_an_input_in_mixed_units_gets_a_remedy(command):
    net, mean, spread = Builder(), np.array([0, 1, 2, 3, 20, 1e5]), np.array([1, 1, 1, 1, 5, 500])
    x = net.apply(ops.Mul(), net.apply(ops.Sub(), net.input((1, 6)), constant(mean)), constant(1 / spread))
    edgewise.save(net.model(dense(net, dense(net, x, 8), 3)), "m.tflite")
    np.save("d.npy", (X * spread + mean)[:100])
    done = command("quantize m.tflite --data d.npy -o q.tflite --json")
    assert done.status == 1
    assert command(pasted(json.loads(done.out)["quality"]["remedy"]["command"])).status == 0
    assert error((X * spread + mean)[100:]) < 0.1


def test_the_judged_samples_are_kept_out_of_calibration():
    """Each sample is four times the last, so one that calibration has not seen is clipped or lost."""
    net = Builder()
    edgewise.save(net.model(dense(net, net.input((1, 6)), 3)), "m.tflite")
    rows = X[:1] * [[1], [4]]
    results = [edgewise.quantize("m.tflite", each, "q.tflite") for each in (rows, rows[::-1])]
    assert [(each.calibration_samples, each.quality.samples) for each in results] == [(1, 1)] * 2
    assert sorted(each.passes for each in results) == [False, True]
    alone = edgewise.quantize("m.tflite", X[:1], "q.tflite")
    assert alone.quality.samples == 0 and any("none could be kept out" in each for each in alone.warnings)


def test_a_constant_state_and_a_dead_output_are_warnings_and_a_missing_state_is_an_error():
    net = Builder()
    x, state = net.input((1, 6), name="x"), net.input((1, 6), name="state")
    y = dense(net, net.apply(ops.Add(), x, state), 3)
    edgewise.save(net.model(y, dense(net, x, 2, 0)), "m.tflite")
    result = edgewise.quantize("m.tflite", {"state": X * 0, "x": X}, "q.tflite")
    assert result.passes and "input 'state' is constant" in result.warnings[0] and "is zero" in result.warnings[1]
    assert not edgewise.quantize("m.tflite", {"state": X * 0, "x": X * 0}, "q.tflite").passes
    with pytest.raises(EdgewiseError, match="'state'"):
        edgewise.quantize("m.tflite", {"x": X}, "q.tflite")


def test_parts_are_followed_through_a_transpose_and_a_slice():
    net = Builder()
    a, b = net.input((2, 3)), net.input((1, 3))
    y = net.apply(ops.Transpose(), net.apply(ops.Concat(axis=0), a, b), constant([1, 0], np.int32))
    y = net.apply(ops.Slice(), net.apply(ops.Tanh(), y), constant([0, 1], np.int32), constant([2, 2], np.int32))
    parts, none = joined_parts(net.model(y).graph, [y, a])
    assert parts.tolist() == [[0, 1], [0, 1]] and none is None


def test_the_ends_of_an_integer_file_take_any_type_and_check_advises_it(command):
    net, rows = Builder(), RNG.normal(size=(30, 4096)).astype(np.float32)
    edgewise.save(net.model(dense(net, net.input((1, 4096), name="wave"), 2)), "float.tflite")
    edgewise.quantize("float.tflite", rows, "m.tflite", io="float32")
    done = command("check m.tflite -t rp2040 --ram 10KiB --json")
    assert done.status == 1
    advised = json.loads(done.out)["targets"][0]["next_command"]
    assert "--io int8" in advised and command(pasted(advised)).status == 0
    assert [node.kind for node in edgewise.load("m.fitted.tflite").graph.nodes] == ["FULLY_CONNECTED"]
    source = "m.fitted.tflite"
    for dtype in ("uint8", "int16", "float32", "int8"):
        source = edgewise.fit(source, "tflm-host", f"{dtype}.tflite", io=dtype).output
        graph = edgewise.load(source).graph
        assert (graph.inputs[0].dtype, graph.outputs[0].dtype, graph.inputs[0].name) == (dtype, dtype, "wave")
        np.testing.assert_allclose(in_litert(source, rows[:3]), in_litert("m.tflite", rows[:3]), rtol=1e-5)
    with pytest.raises(EdgewiseError, match="--data"):
        edgewise.fit("float.tflite", "tflm-host", "f.tflite", io="int8")


def test_a_partial_dump_blames_only_a_layer_whose_inputs_it_holds():
    net = Builder()
    model = net.model(net.apply(ops.Neg(), net.apply(ops.Abs(), net.input((1, 6)))))
    wrong = abs(X[:1]) + 1  # the first operator is at fault
    np.savez("partial.npz", input_0=X[:1], op_1=-wrong)
    np.savez("whole.npz", input_0=X[:1], op_0=wrong, op_1=-wrong)
    (only,) = edgewise.compare(model, dump="partial.npz").layers
    assert only.cause == "unknown inputs" and "operator 0" in only.remedy
    assert [each.cause for each in edgewise.compare(model, dump="whole.npz").layers] == ["kernel", "none"]
