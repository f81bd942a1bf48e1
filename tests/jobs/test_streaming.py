"""Models with state, and recurrent layers, against ONNX Runtime and TFLite Micro."""

import json

import numpy as np
import pytest

import edgewise
from edgewise import Builder, Quantization, ops

from support import firmware
from support.onnx_models import noise
from support.streaming import as_real, as_stored, denoiser, error, in_micro, in_onnx_runtime, recurrent

STATE = {"cache_in": "cache_out", "hidden_in": "hidden_out"}
FLAGS = "--state cache_in=cache_out --state hidden_in=hidden_out"
FRAMES = noise(200, 1, 8, 1)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "net.onnx").write_bytes(denoiser())
    np.save(tmp_path / "frames.npy", FRAMES[:150, 0])
    return tmp_path / "net.onnx"


def expected(frames):
    return in_onnx_runtime(denoiser(), frames, [np.zeros(shape, np.float32) for shape in ((1, 8, 3), (1, 1, 12))])


@pytest.mark.parametrize("options", [{}, {"io": "float32"}, {"activations": "int16"}, {"max_error": "2%"}], ids=str)
def test_a_state_has_one_type_at_both_ends_and_the_error_is_that_of_the_stream(source, options):
    result = edgewise.fit(
        source, "stm32h743", source.with_name("net.tflite"), data=FRAMES[:150, 0], state=STATE, **options
    )
    done = result.prepared.quantization
    assert result.fits and done.state == STATE and [each.name for each in done.agreement] == ["gains"]
    for x, y in zip(done.inputs[1:], done.outputs[1:], strict=True):
        assert (x.dtype, x.shape, x.axes, x.scale, x.zero_point) == (y.dtype, y.shape, y.axes, y.scale, y.zero_point)
    actual, wanted = in_micro(result.output, done, FRAMES[:150])[0], expected(FRAMES[:150])[0]
    assert error(actual[120:], wanted[120:]) == pytest.approx(done.quality.error, rel=0.05)
    assert result.after.ram_limit < edgewise.targets("stm32h743")[0].ram_limit


def test_a_state_that_drifts_is_judged_by_where_it_ends_up(tmp_path):
    """Each frame adds less than a step of the sum, so one run alone is nearly right, and the stream is not."""
    net = Builder()
    total = net.apply(ops.Add(), net.input((1, 4), name="x"), net.input((1, 4), name="sum"), name="new_sum")
    model = net.model(net.apply(ops.Neg(), total, name="y"), total)
    rows = np.abs(noise(2000, 4))
    assert not edgewise.quantize(model, rows, tmp_path / "q.tflite", state={"sum": "new_sum"}).passes


def test_check_suggests_the_flags_and_later_commands_need_none(source, command):
    report = json.loads(command("check net.onnx -t ethos-u55-128 --json").out)
    assert report["hints"]["state"] == STATE and "--state=cache_in=cache_out" in report["targets"][0]["next_command"]
    assert command(f"quantize net.onnx --data frames.npy {FLAGS} -o net.tflite").status == 0
    assert "Hint" not in command("check net.tflite -t ethos-u55-128").out
    compared = json.loads(command("compare net.onnx net.tflite --data frames.npy --json").out)
    assert compared["agrees"] and [each["name"] for each in compared["outputs"]] == ["gains"]
    np.savez("labeled.npz", x=FRAMES[:, 0], y=expected(FRAMES)[0].reshape(-1, 4).argmax(1))
    assert edgewise.evaluate("net.onnx", "labeled.npz", state=STATE).accuracy == 1
    assert edgewise.evaluate("net.tflite", "labeled.npz").accuracy > 0.9


def test_run_feeds_the_state_back(source, command):
    assert command(f"run net.onnx --input frames.npy {FLAGS} -o out.npz").status == 0
    for actual, wanted in zip(np.load("out.npz").values(), expected(FRAMES[:150]), strict=True):
        np.testing.assert_allclose(actual, wanted[:, 0], atol=1e-5)
    for name in ("int8.tflite", "int8.onnx"):
        done = edgewise.quantize(source, FRAMES[:, 0], name, state=STATE)
        frames = np.stack([as_stored(each, done.inputs[0]) for each in FRAMES])
        gains = np.stack([as_real(each, done.outputs[0]) for each in edgewise.run(name, [frames]).outputs[0].array])
        assert error(gains, expected(FRAMES)[0]) < 0.08


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--state cache_in=hidden_out", "pairs float32 1x8x3 with float32 1x1x12"),
        ("--state cache=cache_out", "the input 'cache', which it does not have; choose from 'frame'"),
        ("--state cache_in", "write it as INPUT=OUTPUT"),
        ("--state cache_in=cache_out --state cache_in=gains", "names an input twice"),
    ],
)
def test_a_bad_pair_gets_its_cause(source, command, flags, cause):
    done = command(f"fit net.onnx -t rp2040 --data frames.npy {flags} -o net.tflite")
    assert done.status == 2 and cause in done.err and not source.with_name("net.tflite").exists()


def test_an_integer_file_gets_one_scale_for_its_state(tmp_path):
    net = Builder()
    x, state = (net.input((1, 4), "int8", Quantization.of(scale), name=n) for n, scale in (("x", 0.1), ("old", 0.2)))
    new = net.apply(ops.Add(), x, state, quantization=Quantization.of(0.3, 5), name="new")
    model = net.model(net.apply(ops.Logistic(), new), new)
    with pytest.raises(edgewise.EdgewiseError, match="another scale"):
        edgewise.export(model, "rp2040", tmp_path / "c", state={"old": "new"})
    graph = edgewise.load(edgewise.fit(model, "rp2040", tmp_path / "net.tflite", state={"old": "new"}).output).graph
    assert graph.inputs[1].type == graph.outputs[1].type
    assert edgewise.export(tmp_path / "net.tflite", "rp2040", tmp_path / "c").state == {"old": "new"}


STREAM = """#include <stdio.h>
#include <string.h>
#include "NAME_run.h"
static uint8_t arena[UPPER_ARENA_BYTES];
int main(void) {
  if (NAME_init(arena, sizeof arena)) return 1;
  for (int run = 0; run < 3; ++run) {
    if (run == 2) NAME_reset();
    memset(NAME_input_0_frame_data(), 40, UPPER_INPUT_0_FRAME_COUNT);
    if (NAME_invoke()) return 2;
  }
  return 0;
}
"""


@firmware.needs_compiler
def test_exported_firmware_carries_the_state_over(source, tmp_path):
    done = edgewise.quantize(source, FRAMES[:, 0], tmp_path / "net.tflite", state=STATE)
    folder = tmp_path / "c"
    assert edgewise.export(done.output, "stm32h743", folder).state_bytes == 24 + 12
    firmware.build(folder, "net", STREAM, ["run.cc"])
    assert firmware.answer(folder, "net", runs=3).returncode == 0
    for i, port in enumerate(done.inputs[1:], 1):
        first, second, third = (np.fromfile(folder / f"input_{i}_{run}", "i1", np.prod(port.shape)) for run in "123")
        assert (first == port.zero_point).all() and (third == first).all() and (second != first).any()
        assert (second == np.fromfile(folder / f"output_{i}_1", "i1")).all()


LAYERS = [("LSTM", "forward", 1), ("LSTM", "bidirectional", 2), ("GRU", "reverse", 1), ("RNN", "bidirectional", 2)]


@pytest.mark.parametrize(("kind", "direction", "batch"), LAYERS)
@pytest.mark.parametrize("form", ["fused", "loop", "unrolled"])
def test_each_form_of_a_recurrent_layer_in_float_and_in_int8(tmp_path, kind, direction, batch, form):
    content, rows = recurrent(kind, 6, direction, batch), noise(24, 6, batch, 3)
    (source := tmp_path / "net.onnx").write_bytes(content)
    wanted, is_fused = in_onnx_runtime(content, rows[-3:]), (form, kind) == ("fused", "LSTM")
    converted = edgewise.convert(source, tmp_path / "float.tflite", recurrent=form)
    quantized = edgewise.quantize(source, rows[:-3], tmp_path / "int8.tflite", recurrent=form)
    for result, limit in ((converted, 1e-4), (quantized, 0.06)):
        kinds = {node.kind for node in edgewise.load(result.output).graph.nodes}
        assert ("UNIDIRECTIONAL_SEQUENCE_LSTM" in kinds, "WHILE" in kinds) == (
            is_fused,
            not is_fused and form != "unrolled",
        )
        assert any("Reset()" in each for each in result.warnings) == is_fused
        assert max(map(error, in_micro(result.output, result, rows[-3:], resets=is_fused), wanted)) < limit
    assert edgewise.compare(source, quantized.output, rows).agrees


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_300_steps_cost_kilobytes(tmp_path, kind):
    (source := tmp_path / "net.onnx").write_bytes(recurrent(kind, 300))
    predicted = edgewise.check(source, "stm32h743").targets[0].if_converted.arena_bytes
    result = edgewise.fit(source, "stm32h743", tmp_path / "net.tflite", data=noise(24, 300, 1, 3))
    assert (
        result.fits and result.after.arena_bytes < 20_000 and predicted == pytest.approx(result.after.arena_bytes, 0.1)
    )


@firmware.needs_compiler
def test_exported_firmware_resets_a_fused_lstm(tmp_path):
    (source := tmp_path / "net.onnx").write_bytes(recurrent("LSTM", 6))
    result = edgewise.fit(source, "stm32h743", tmp_path / "net.tflite", data=noise(24, 6, 1, 3))
    exported = edgewise.export(result.output, "stm32h743", folder := tmp_path / "c")
    assert not exported.warnings and "_again" not in (folder / "net_self_test.cc").read_text()
    firmware.build(
        folder,
        "net",
        STREAM.replace("if (run == 2) NAME_reset();", "").replace("_0_frame", "").replace("_0_FRAME", ""),
        ["run.cc"],
    )
    assert firmware.answer(folder, "net", runs=3).stdout.split().count("reset") == 3


def test_a_float_fused_lstm_is_quantized_whole(tmp_path):
    content, rows = recurrent("LSTM", 6), noise(24, 6, 1, 3)
    (source := tmp_path / "net.onnx").write_bytes(content)
    done = edgewise.quantize(
        edgewise.convert(source, tmp_path / "f.tflite", recurrent="fused").output, rows, tmp_path / "q.tflite"
    )
    assert done.passes and not done.wide_layers
    assert error(in_micro(done.output, done, rows, resets=True)[0], in_onnx_runtime(content, rows)[0]) < 0.05


def test_compare_does_not_blame_a_state_that_starts_at_zero(tmp_path):
    source, path, frames = tmp_path / "net.onnx", tmp_path / "net.tflite", noise(100, 8, 1)
    source.write_bytes(denoiser())
    edgewise.quantize(source, frames, path, state={"cache_in": "cache_out", "hidden_in": "hidden_out"})
    worst = edgewise.compare(source, path, frames).layers[0]
    assert worst.cause == "rounding"
    assert worst.added < 0.05
