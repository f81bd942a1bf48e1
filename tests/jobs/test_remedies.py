"""`fit` finds the cheapest way to meet the error limit, and TFLite Micro agrees with what it says."""

import numpy as np
import pytest
from PIL import Image

import edgewise
from edgewise import EdgewiseError

from support import runtimes
from support.detectors import picture, yolo
from support.onnx_models import noise, parsed, runtime_outputs
from support.streaming import as_real, as_stored, error, in_micro, in_onnx_runtime


def fitted(tmp_path, content, rows, target="stm32h743", **options):
    """The result, and the outputs of TFLite Micro and of ONNX Runtime for the last quarter, which it has not seen."""
    (tmp_path / "net.onnx").write_bytes(content)
    cut = len(rows) * 3 // 4
    result = edgewise.fit(tmp_path / "net.onnx", target, tmp_path / "net.tflite", data=rows[:cut, 0], **options)
    done = result.prepared.quantization
    return result, done, in_micro(result.output, done, rows[cut:]), in_onnx_runtime(content, rows[cut:])[0]


def kinds(done):
    return [step.kind for step in done.steps]


def test_boxes_and_scores_are_divided_and_other_commands_join_them(tmp_path):
    rows = np.stack([picture(seed).transpose(2, 0, 1)[None] for seed in range(32)]).astype(np.float32) / 255
    result, done, (boxes, scores), expected = fitted(tmp_path, yolo(), rows, "ethos-u55-128")
    assert result.fits and kinds(done) == ["divide"] and not result.after.fallback and not done.wide_layers
    assert [port.piece_of for port in done.outputs] == ["found"] * 2 and done.steps[0].error_before > 0.5
    assert max(error(boxes, expected[:, :, :4]), error(scores, expected[:, :, 4:])) < 0.05
    assert "TRANSPOSE" not in {node.kind for node in edgewise.load(result.output).graph.nodes}
    edgewise.convert(result.output, tmp_path / "again.onnx")
    for other in (result.output, tmp_path / "again.onnx"):
        compared = edgewise.compare(tmp_path / "net.onnx", other, rows[:, 0])
        assert compared.agrees and [each.name for each in compared.outputs] == ["found"]
    regression = edgewise.evaluate(result.output, {"x": rows[24:, 0], "y": expected[:, 0]}, task="regression")
    assert regression.models[0].rms_error < 1


def test_an_input_in_its_own_units_keeps_its_normalization_in_float(tmp_path):
    text = """g (float[1, 4] x) => (float[1, 64] y) {
        c = Sub(x, mean) n = Div(c, spread) h = MatMul(n, w) r = Relu(h) y = MatMul(r, v)
    }"""
    mean, spread = np.float32([0, 1, 20, 1e5]), np.float32([0.1, 1, 5, 500])
    content = parsed(text, mean=mean, spread=spread, w=noise(4, 64), v=noise(64, 64)).SerializeToString()
    rows = noise(800, 1, 4) * spread + mean
    result, done, (actual,), expected = fitted(tmp_path, content, rows)
    assert result.fits and "normalization of input 'x' in float32" in done.steps[-1].summary
    assert [each.kind for each in done.wide_layers] == ["Sub", "Div"] and error(actual, expected) < 0.1
    refused = fitted(tmp_path, content, rows, io="int8")[0]
    assert not refused.fits and refused.quality.remedy.io is None


@pytest.mark.parametrize("activation", ["Relu(@)", "Clip(@, zero, six)"])
def test_uneven_channels_are_equalized_and_stay_int8(tmp_path, activation):
    text = f"""g (float[1, 3, 8, 8] x) => (float[1, 4, 4, 4] y) {{
        a = Conv(x, w0) r = {activation.replace("@", "a")} b = Conv <group = 8> (r, w1) s = Relu(b) y = Conv(s, w2)
    }}"""
    gains = np.geomspace(1e-3, 1, 8, dtype=np.float32)[:, None, None, None]
    weights = {"w0": noise(8, 3, 3, 3) / 5 * gains, "w1": noise(8, 1, 3, 3) / gains, "w2": noise(4, 8, 1, 1)}
    content = parsed(text, **weights, zero=np.float32(0), six=np.float32(6)).SerializeToString()
    result, done, (actual,), expected = fitted(tmp_path, content, noise(80, 1, 3, 8, 8), "edgetpu")
    assert result.fits and kinds(done) == ["equalize"] and not result.after.fallback
    assert done.steps[0].error_before > 0.3 and error(actual, expected) < 0.06


def test_rounding_is_chosen_where_the_inputs_are_correlated(tmp_path):
    content = parsed("g (float[1, 48] x) => (float[1, 32] y) { y = MatMul(x, w) }", w=noise(48, 32)).SerializeToString()
    rows = noise(400, 1, 4) @ noise(4, 48)
    options = {"weights": "int4", "per_tensor_dense": True, "target": "tflm-host"}
    _, _, (nearest,), expected = fitted(tmp_path, content, rows, remedies=(), **options)
    result, done, (chosen,), _ = fitted(tmp_path, content, rows, **options)
    assert result.fits and kinds(done) == ["round"] and error(chosen, expected) < error(nearest, expected) / 3
    assert edgewise.load(result.output).graph.nodes[0].operands[1].dtype == "int4"


def test_only_the_layers_at_fault_are_widened_and_stay_on_the_npu(tmp_path):
    """A large offset is added and taken away again."""
    text = """g (float[1, 64, 16, 16] x) => (float[1, 64, 8, 8] y) {
        a = Conv(x, w) b = Conv(a, w) up = Add(b, offset) t = Abs(up) down = Sub(t, offset)
        c = Conv(down, w) y = Conv(c, w)
    }"""
    content = parsed(text, w=noise(64, 64, 3, 3) / 24, offset=np.float32(200)).SerializeToString()
    result, done, (actual,), expected = fitted(tmp_path, content, noise(40, 1, 64, 16, 16), "ethos-u55-128")
    assert result.fits and kinds(done) == ["widen"] and not result.after.fallback and error(actual, expected) < 0.1
    assert [(each.kind, each.dtype) for each in done.wide_layers] == [(k, "int16") for k in ("Conv", "Abs", "Sub")]


def test_a_pictures_normalization_moves_into_the_preprocessing(tmp_path):
    text = """g (float[1, 3, 16, 16] x) => (float[1, 4, 14, 14] y) {
        s = Add(x, far) c = Sub(s, mean) n = Div(c, std) y = Conv(n, w)
    }"""
    far, std = np.float32([0, 100, -50]).reshape(3, 1, 1), np.float32([0.2, 0.3, 0.25]).reshape(3, 1, 1)
    content = parsed(text, far=far, mean=far + 0.5, std=std, w=noise(4, 3, 3, 3)).SerializeToString()
    (source := tmp_path / "net.onnx").write_bytes(content)
    (folder := tmp_path / "pictures").mkdir()
    for seed in range(24):
        Image.fromarray(noise(16, 16, 3, seed=seed, dtype=np.uint8)).save(folder / f"{seed}.png")
    result = edgewise.fit(source, "edgetpu", tmp_path / "net.tflite", data=folder)
    done = result.prepared.quantization
    assert result.fits and kinds(done) == ["preprocess"] and len(edgewise.load(result.output).graph.nodes) == 1
    np.testing.assert_allclose([done.preprocessing.mean, done.preprocessing.std], [[0.5] * 3, std.ravel()], atol=1e-4)
    (ours,), (theirs,) = (edgewise.run(each, folder / "3.png").outputs for each in (result.output, source))
    assert error(as_real(ours.array, done.outputs[0]), theirs.array) < 0.03
    assert edgewise.compare(source, result.output, folder).error < 0.03


MASKS = {
    "added": "m = Add(s, additive)",
    "selected": "m = Where(allowed, s, never)",
    "with a bias": "m = Add(s, biased)",
    "computed": "open = Greater(s, low) both = And(open, allowed) either = Or(both, own) m = Where(either, s, never)",
}


@pytest.mark.parametrize("masking", MASKS)
def test_attention_with_a_mask_of_minus_infinity_and_gelu(tmp_path, masking):
    text = f"""g (float[1, 10, 8] x) => (float[1, 10, 8] y) {{
        q = MatMul(x, w) k = Transpose <perm = [0, 2, 1]> (x) s = MatMul(q, k) {MASKS[masking]}
        p = Softmax(m) v = MatMul(p, x) d = Div(v, root) e = Erf(d) a = Add(e, one) y = Mul(v, a)
    }}""".replace("y = Mul(v, a)", "g = Mul(v, a) y = Mul(g, half)")
    allowed, numbers = np.tri(10, dtype=bool), {"never": -np.inf, "low": -50, "root": 2**0.5, "one": 1, "half": 0.5}
    additive = np.where(allowed, 0, -np.inf).astype(np.float32)
    masks = {
        "allowed": allowed,
        "own": np.eye(10, dtype=bool),
        "additive": additive,
        "biased": additive + noise(10, 10),
    }
    content = parsed(
        text, w=noise(8, 8) / 8, **masks, **{n: np.float32(x) for n, x in numbers.items()}
    ).SerializeToString()
    result, done, (actual,), expected = fitted(tmp_path, content, noise(80, 1, 10, 8))
    assert result.fits and not done.steps and error(actual, expected) < 0.07
    assert "1 GELU became x * sigmoid" in done.approximations[0]
    assert masking == "computed" or not done.wide_layers
    assert not edgewise.fit(
        tmp_path / "net.onnx", "raspberry-pi-4", tmp_path / "pi.tflite", data=noise(40, 10, 8)
    ).prepared.quantization.approximations


ENCODER = """g (int64[1, 6] tokens) => (float[1, 6, 48] y) {
    e = Gather(table, tokens) h = MatMul(e, w) r = Tanh(h) y = MatMul(r, v)
}"""


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize(("weights", "limit", "share"), [("int8", 0.03, 0.36), ("int4", 0.25, 0.28)])
def test_weights_alone_need_no_data_and_are_never_widened_in_silence(tmp_path, suffix, weights, limit, share):
    content = parsed(ENCODER, table=noise(100, 64), w=noise(64, 96) / 16, v=noise(96, 48)).SerializeToString()
    (source := tmp_path / "net.onnx").write_bytes(content)
    result = edgewise.quantize(source, None, tmp_path / f"small.{suffix}", weights=weights, max_error=limit)
    assert result.passes and result.bytes < share * len(content) and "random inputs" in result.warnings[0]
    tokens, run = [np.array([[5, 99, 0, 42, 7, 7]])], runtimes.litert if suffix == "tflite" else runtime_outputs
    assert error(run(result.output.read_bytes(), tokens)[0], runtime_outputs(content, tokens)[0]) < limit
    other = edgewise.convert(result.output, tmp_path / f"other.{'onnx' if suffix == 'tflite' else 'tflite'}")
    is_widened = other.bytes > 1.5 * result.bytes
    assert is_widened == any("weights are now float32" in each for each in other.warnings) == (suffix == "onnx")


def test_quantize_needs_data_or_weights(tmp_path):
    (source := tmp_path / "net.onnx").write_bytes(yolo())
    for options, cause in (({}, "give --data, or --weights"), ({"weights": "int2"}, "weights cannot be int2")):
        with pytest.raises(EdgewiseError, match=cause):
            edgewise.quantize(source, None, tmp_path / "net.tflite", **options)


OTHERS = {
    "Erf": "z = Erf(h)",
    "Atan": "z = Atan(h)",
    "LSTM": "seen, last = LSTM <hidden_size = 8> (h, gates, gates) z = Squeeze(seen, second)",
    "ScatterElements": "z = ScatterElements <axis = 2> (h, places, h)",
    "If": """total = ReduceSum <keepdims = 0> (h) is_up = Greater(total, zero)
        z = If (is_up) <then_branch = t () => (float[5, 1, 8] a) { a = Tanh(h) },
                        else_branch = e () => (float[5, 1, 8] b) { b = Abs(h) }>""",
    "NonZero": """at = NonZero(places) rows = Transpose(at) picked = GatherND(h, rows)
        mean = ReduceMean <keepdims = 0> (picked) z = Add(h, mean)""",
}


@pytest.mark.parametrize("kind", OTHERS)
def test_onnx_to_onnx_keeps_what_tflite_lacks(tmp_path, kind):
    body = OTHERS[kind].replace("NonZero(places)", "NonZero(r)").replace("at =", "r = Relu(h) at =")
    text = f"g (float[5, 1, 8] x) => (float[5, 1, 8] y) {{ h = MatMul(x, w) {body} y = MatMul(z, w) }}"
    places = np.tile(np.random.default_rng(0).permutation(8), (5, 1, 1))
    constants = {"w": noise(8, 8) / 3, "gates": noise(1, 32, 8) / 3, "second": np.array([1]), "zero": np.float32(-99)}
    content, rows = parsed(text, places=places, **constants).SerializeToString(), noise(300, 5, 1, 8)
    (tmp_path / "net.onnx").write_bytes(content)
    done = edgewise.quantize(tmp_path / "net.onnx", rows[:-1], tmp_path / "int8.onnx")
    (actual,) = runtime_outputs(done.output.read_bytes(), [as_stored(rows[-1], done.inputs[0])])
    assert done.passes and kind in {node.kind for node in edgewise.load(done.output).graph.nodes}
    assert error(as_real(actual, done.outputs[0]), runtime_outputs(content, [rows[-1]])[0]) < 0.1
