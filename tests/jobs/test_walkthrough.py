"""Each walk-through's commands print what it shows, and its C++ compiles."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgewise

from support.detectors import write_project
from support.effort import short_search  # noqa: F401
from support.firmware import needs_compiler, self_test
from support.onnx_models import noise, parsed
from support.shipping import chain, samples
from support.streaming import denoiser

NETWORK = """net (float[N, 3, 48, 48] picture) => (float[N, 4] scores) {
    first = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (picture, w1)
    normal = BatchNormalization(first, scale, shift, shift, scale)
    rectified = Relu(normal)
    second = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (rectified, w2)
    features = Relu(second)
    pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    scores = Gemm(flat, w3)
}"""


@pytest.fixture
def project(tmp_path):
    weights = {"w1": noise(8, 3, 3, 3) / 5, "w2": noise(8, 8, 3, 3) / 8, "w3": noise(8, 4)}
    proto = parsed(NETWORK, **weights, scale=np.abs(noise(8)) + 1, shift=noise(8) / 4)
    (tmp_path / "net.onnx").write_bytes(proto.SerializeToString())
    (tmp_path / "pictures").mkdir()
    for seed in range(24):
        Image.fromarray(noise(6, 8, 3, seed=seed, dtype=np.uint8)).save(tmp_path / f"pictures/{seed}.png")
    return tmp_path


def follow(name, verbs, folder, command):
    page = (Path(__file__).parents[2] / f"docs/{name}.md").read_text()
    steps = re.findall(r"```console\n\$ edgewise (.*?)\n(.*?)```", page, re.DOTALL)
    assert [line.split()[0] for line, _ in steps] == verbs.split()
    for line, shown in steps:
        done = command(line)
        assert done.status == shown.startswith("No"), done.err
        for expected in shown.splitlines():
            assert re.search(".*".join(map(re.escape, expected.split("..."))), " ".join(done.out.split())), done.out
    (folder / "firmware/use.cc").write_text(re.search(r"```cpp\n(.*?)```", page, re.DOTALL)[1])
    mock = Path(__file__).parents[1] / "support/micro_mock"
    subprocess.run(["c++", "-Wall", "-Werror", f"-I{mock}", "-fsyntax-only", folder / "firmware/use.cc"], check=True)
    (folder / "firmware/use.cc").unlink()


@needs_compiler
def test_the_walk_through(project, command):
    follow("walkthrough", "check fit compare export", project, command)
    assert self_test(project / "firmware", "net").returncode == 0


@needs_compiler
def test_the_walk_through_for_a_detector(tmp_path, command):
    write_project(tmp_path)
    follow("detectors", "check fit evaluate export", tmp_path, command)


@needs_compiler
def test_the_walk_through_for_a_streaming_model(tmp_path, command):
    (tmp_path / "denoiser.onnx").write_bytes(denoiser())
    np.save(tmp_path / "frames.npy", noise(200, 8, 1))
    follow("streaming", "check fit compare export", tmp_path, command)


def test_each_command_gives_json_and_quantize_names_a_command_that_works(tmp_path, command):
    edgewise.save(chain(), tmp_path / "my net.tflite")
    np.save(tmp_path / "x.npy", samples())
    done = command("quantize 'my net.tflite' --data x.npy -o int8.tflite --keep-int16 2")
    assert "In int16, as asked: operator 2 (CONV_2D)." in done.out
    compared = json.loads(command(f"{done.out.splitlines()[-1].strip().removeprefix('edgewise ')} --json").out)
    assert compared["agrees"]
    assert json.loads(command("convert int8.tflite -o qdq.onnx --json").out)["inputs"][0]["axes"] == [0, 3, 1, 2]
    assert json.loads(command("export int8.tflite -t rp2040 -o c --json").out)["operators"] == ["CONV_2D", "QUANTIZE"]
    assert command("compare 'my net.tflite' int8.tflite --data x.npy --tolerance 0.01%").status == 1
    for line in (
        "compare int8.tflite",
        "quantize 'my net.tflite' --data x.npy -o x.npy",
        "export qdq.onnx -t rp2040 -o c",
    ):
        assert command(line).status == 2
