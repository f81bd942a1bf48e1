"""`quantize`, judged by the formats' own runtimes."""

import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import edgewise
from edgewise import Builder, formats, ops
from edgewise.conversion.writer import simplified, written
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.samples import open_samples
from edgewise.errors import InputError
from edgewise.graph import DType, OutputScale
from edgewise.quantization import quantizer
from edgewise.quantization.calibration import Distribution
from edgewise.quantization.canonicalize import canonicalize
from edgewise.quantization.precision import choose_precision
from edgewise.verify.metrics import real, stored

from support.cases import CASES, build
from support.networks import random_network
from support.onnx_models import runtime_outputs
from support.runtimes import assert_agree, inputs_for, litert, micro, packed, unpacked
from support.shipping import SHAPE, chain, conv, detector, samples

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "int8.tflite"


@pytest.fixture
def interpreted(monkeypatch):
    """Calibration on the references, for tests of many shapes, each of which the engine would have to compile."""

    def watcher(graph, values, threads, resets=False):
        return lambda inputs: ops.interpret(type(graph)(graph.inputs, list(values), graph.nodes), inputs)

    monkeypatch.setattr(quantizer, "watcher", watcher)


def rounded(model, data, dtype):
    graph = canonicalize(simplified(model))
    calibrated = quantizer.Quantizer(graph, choose_precision(graph, dtype, None, (), ()), 1)
    calibrated.calibrate(open_samples(data, graph.inputs, PixelFormat(), 100), lambda _: None)
    return written(model, calibrated.quantized(per_tensor_dense=False), "tflite", keep_layout=True).content


def real_outputs(content, inputs, runtime=micro):
    graph = formats.decode(content).graph
    steps = [stored(array, value.type) for value, array in zip(graph.inputs, inputs, strict=True)]
    results = micro(content, steps, len(graph.outputs)) if runtime is micro else runtime(content, steps)
    return [real(array, value.type) for value, array in zip(graph.outputs, results, strict=True)]


def error(actual, expected):
    return np.linalg.norm(np.subtract(actual, expected)) / (np.linalg.norm(expected) or 1)


def error_of(path, model, data):
    content = path.read_bytes()
    actual = [real_outputs(content, [x[None]])[0] for x in data]
    return error(actual, [ops.interpret(model.graph, [x[None]])[0] for x in data])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize("seed", range(5))
def test_a_random_network_meets_the_specification(seed, dtype, interpreted):
    model = random_network(seed, "float32")
    data = samples(6, model.graph.inputs[0].shape, seed)
    content = rounded(model, data, dtype)
    for node in formats.decode(content).graph.nodes:
        assert node.output.dtype is dtype
        assert dtype is DType.INT8 or node.output.type.zero_point == 0
        if isinstance(node.op, ops.Linear):
            x, weights, bias = node.operands
            grid = weights.type.quantization
            assert (weights.dtype, len(grid.scales), any(grid.zero_points)) == ("int8", node.output.shape[3], False)
            assert weights.array.min() >= -127
            assert bias.dtype == ("int32" if dtype is DType.INT8 else "int64")
            np.testing.assert_allclose(bias.type.quantization.scales, x.type.scale * np.array(grid.scales), rtol=1e-6)
        elif node.op.output_scale is OutputScale.SHARED:
            assert len({v.type.quantization for v in (*node.operands, node.output) if v.type.is_quantized}) == 1
        elif isinstance(node.op, ops.Logistic):
            assert node.output.type.scale == (1 / 256 if dtype is DType.INT8 else 2**-15)
    expected = ops.interpret(model.graph, [data[:1]])
    for runtime in (micro, litert):
        assert max(map(error, real_outputs(content, [data[:1]], runtime), expected)) < 0.06


def is_plain(name):
    model = build(name, 0)
    has_floats = all(v.dtype is DType.FLOAT32 for v in model.graph.inputs) and model.graph.inputs
    return has_floats and len(model.graphs) == 1 and not any(v.is_state for v in model.graph.values())


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
def test_whatever_tflite_micro_runs_in_float_it_runs_quantized(dtype, interpreted):
    names = [name for name in CASES if name.endswith("float32") and is_plain(name)]
    assert len(names) > 50
    for name in names:
        model = build(name, 0)
        inputs = [np.abs(x) + 0.5 if name.startswith(("Log-", "Sqrt", "Rsqrt")) else x for x in inputs_for(model)]
        content = rounded(model, [x[None] for x in inputs], dtype)
        graph = formats.decode(content).graph
        steps = [stored(x, value.type) for value, x in zip(graph.inputs, inputs, strict=True)]
        ours = ops.interpret(graph, steps)
        assert_agree(micro(content, steps, len(ours)), ours, steps=1)


def test_the_reported_error_is_what_tflite_micro_gives(out):
    model, data = chain(), samples()
    result = edgewise.quantize(model, data, out)
    held_out = open_samples(data, model.graph.inputs, PixelFormat(), len(data)).divided(result.quality.samples)[1]
    data = np.concatenate([x for (x,) in held_out])
    assert result.agreement[0].error == pytest.approx(error_of(out, model, data), rel=1e-3)
    assert result.agreement[0].error < 0.03
    assert (result.inputs[0].dtype, result.outputs[0].dtype, result.warnings) == ("int8", "int8", ())


def test_onnx_gets_the_qdq_form(tmp_path):
    model, data = chain(), samples()
    edgewise.convert(model, tmp_path / "float.onnx")
    edgewise.quantize(tmp_path / "float.onnx", data, tmp_path / "qdq.onnx", io="float32")
    graph = edgewise.load(tmp_path / "qdq.onnx").graph
    makers = graph.producers()
    assert {makers[x].kind for node in graph.nodes if node.kind == "Conv" for x in node.operands} == {
        "DequantizeLinear"
    }
    actual, expected = (runtime_outputs((tmp_path / f).read_bytes(), [data[:1]]) for f in ("qdq.onnx", "float.onnx"))
    assert 0 < error(actual, expected) < 0.03


def test_one_outlier_does_not_set_the_ranges(out):
    data = samples(40)
    data[0, 3, 3, 0] = 5000
    result = edgewise.quantize(chain(), data, out)
    assert error_of(out, chain(), samples(4, seed=1)) < 0.04
    assert "outliers in 1 sample" in result.warnings[0]


def test_loud_samples_that_are_common_are_no_outliers(out):
    data = samples(40)
    data[1::8] *= 8
    assert edgewise.quantize(chain(), data, out).warnings == ()
    assert error_of(out, chain(), samples(4, seed=1) * 8) < 0.15


@pytest.mark.parametrize("kind", ["normal", "laplace", "exponential", "uniform"])
def test_the_chosen_range_is_as_good_as_brute_force_finds(kind):
    values = getattr(np.random.default_rng(0), kind)(size=20_000).astype(np.float32)
    (seen := Distribution("x", np.inf, keeps_mean=False)).add(values)

    def cost(low, high):
        step = (high - low) / 15
        return np.mean((np.round((np.clip(values, low, high) - low) / step) * step + low - values) ** 2)

    shares = np.linspace(0.2, 1, 17)
    best = min(cost(min(values.min(), 0) * a, values.max() * b) for a in shares for b in shares)
    assert cost(*seen.best_range(4)) < 1.1 * best


def test_biases_take_up_what_rounding_the_weights_shifts(out):
    net, weights = Builder(), np.full((8, 3, 3, 8), 0.4 / 127)
    weights[:, 1, 1, 0] = 1  # so that every other weight rounds to zero
    model = net.model(net.layer(ops.Conv(padding="valid"), net.input(SHAPE), weights))
    data = samples() / 4 + 1
    edgewise.quantize(model, data, out)
    assert 71 * 0.4 / 127 > 0.2  # the shift that would be left
    assert error_of(out, model, data) < 0.02


def test_a_layer_kept_wide_keeps_its_result_wide(out):
    result = edgewise.quantize(chain(5), samples(), out, keep_int16=["layer_0"], keep_float=[3])
    layers = [node for node in edgewise.load(out).graph.nodes if node.kind == "CONV_2D"]
    assert [node.output.dtype for node in layers] == ["int16", "int16", "int8", "float32", "float32"]
    assert [each.index for each in result.wide_layers] == [0, 1, 3, 4]
    assert error_of(out, chain(5), samples(2)) < 0.03
    with pytest.raises(InputError, match="no layer '9'"):
        edgewise.quantize(chain(5), samples(), out, keep_float=[9])


def test_scores_lost_beside_boxes_count_in_the_error(out):
    assert edgewise.quantize(detector(), samples(), out).agreement[0].error > 0.5
    assert edgewise.quantize(detector(), samples(), out, keep_float=["Concat"]).agreement[0].error < 0.03


def test_a_join_does_not_coarsen_a_part_that_is_read_elsewhere(out):
    net = Builder()
    small = conv(net, net.input(SHAPE), 0)
    model = net.model(conv(net, small, 1), net.apply(ops.Concat(), small, conv(net, small, 2, gain=100)))
    assert edgewise.quantize(model, samples(), out).agreement[0].error < 0.03


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_inputs_and_outputs_take_the_type_that_is_asked(dtype, out):
    edgewise.quantize(chain(), samples(), out, io=dtype)
    graph = edgewise.load(out).graph
    assert (graph.inputs[0].dtype, graph.outputs[0].dtype) == (dtype, dtype)
    assert error_of(out, chain(), samples(2)) < 0.03


def test_metadata_labels_and_signatures_are_kept(tmp_path, out):
    table = unpacked(formats.encode(chain()))
    table.metadata = [schema.MetadataT(b"author", len(table.buffers))]
    table.buffers.append(schema.BufferT(data=np.frombuffer(b"someone", np.uint8)))
    ends = (
        [schema.TensorMapT(name, side[0])]
        for name, side in ((b"in", table.subgraphs[0].inputs), (b"out", table.subgraphs[0].outputs))
    )
    table.signatureDefs = [schema.SignatureDefT(*ends, b"predict", 0)]
    file = io.BytesIO(packed(table))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    (tmp_path / "float.tflite").write_bytes(file.getvalue())
    edgewise.quantize(tmp_path / "float.tflite", samples(), out)
    new = unpacked(out.read_bytes())
    assert {each.name: bytes(new.buffers[each.buffer].data) for each in new.metadata} == {b"author": b"someone"}
    assert zipfile.ZipFile(out).read("labels.txt") == b"cat\ndog\n"
    assert (new.signatureDefs[0].signatureKey, new.signatureDefs[0].inputs[0].name) == (b"predict", b"in")


def with_nan():
    data = samples()
    data[5, 0, 0, 0] = np.nan
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_nan(), "sample 5 holds a NaN"),
        (samples(0), "no sample"),
        (np.zeros((30, 9, 8, 8)), "samples are 9x8x8, but input 'x' is 1x8x8x8"),
        (np.full((3, 8, 8, 8), "a"), "numbers are needed"),
        (samples().clip(-3, 3) * 1e38, "not finite"),
    ],
)
def test_unusable_data_is_refused_and_nothing_is_written(data, message, out):
    with pytest.raises(InputError, match=message):
        edgewise.quantize(chain(), data, out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (samples(3), "too few samples (3)"),
        (samples(1).repeat(30, 0), "all the same"),
        (samples() * 255, "a much smaller scale"),
        (samples() / 255, "a much larger scale"),
    ],
)
def test_doubtful_data_gets_a_warning(data, message, out):
    (warning,) = edgewise.quantize(chain(), data, out).warnings
    assert message in warning


def test_a_quantized_model_is_not_quantized_again(tmp_path, out):
    edgewise.quantize(chain(), samples(), out)
    with pytest.raises(InputError, match="quantized already"):
        edgewise.quantize(out, samples(), tmp_path / "again.tflite")


@pytest.mark.parametrize(("shape", "moved"), [((1, 6, 5, 3), (0, 3, 1, 2)), ((1, 3, 6, 5), (0, 2, 3, 1))])
def test_samples_in_the_other_channel_order_are_turned(shape, moved):
    data = samples(2, shape)
    taken = open_samples(data.transpose(moved), [Builder().input(shape)], PixelFormat(), 10)
    np.testing.assert_array_equal(taken[1][0], data[1:])
    assert "transposed" in taken.notes[0]


def test_pictures_are_normalized_by_channel_and_strays_are_counted(tmp_path):
    Image.new("RGB", (9, 9), (255, 0, 51)).save(tmp_path / "a.png")
    (tmp_path / "notes.txt").write_text("no picture")
    format = PixelFormat(mean=(0.1, 0.2, 0.3), std=(0.5, 0.25, 0.1), bgr=True)
    taken = open_samples(tmp_path, [Builder().input((1, 3, 4, 4))], format, 10)
    np.testing.assert_allclose(taken[0][0][0, :, 0, 0], [0.2, -0.8, 7], rtol=1e-5)
    assert (len(taken), taken.notes) == (1, ["skipped 1 file that could not be read as a picture"])
    assert taken.pixels == pytest.approx((-3, 7))
