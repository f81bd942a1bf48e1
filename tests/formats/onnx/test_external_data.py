import os

import numpy as np
import onnx
import pytest

from edgewise import ops
from edgewise.errors import ModelError
from edgewise.formats.onnx import decode, encode

from support.onnx_models import assert_close, noise, parsed, runtime_outputs, single
from support.systems import posix_only

X, WEIGHTS = noise(1, 3), noise(3, 5)
TEXT = "g (float[1, 3] x) => (float[1, 5] y) { y = MatMul(x, w) }"


def pointing_at(location, **entries):
    proto = parsed(TEXT, w=WEIGHTS)
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": location} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    return proto.SerializeToString()


@pytest.fixture
def path(tmp_path):
    """Of a model that has good weights beside it, and also just outside its folder."""
    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    return tmp_path / "model" / "net.onnx"


def test_what_onnx_saves_is_read_counted_and_embedded(path):
    onnx.save(parsed(TEXT, w=WEIGHTS), path, save_as_external_data=True, location="net.data", size_threshold=0)
    model = decode(path.read_bytes(), path)
    assert (model.source.side_bytes, model.source.missing) == (60, None)
    assert_close(ops.interpret(model.graph, [X]), [X @ WEIGHTS])
    assert_close(runtime_outputs(encode(model), [X]), [X @ WEIGHTS])


def test_an_offset_in_a_subfolder(path):
    (path.parent / "data").mkdir()
    (path.parent / "data" / "all").write_bytes(b"odd" + WEIGHTS.tobytes() + b"more")
    assert_close(ops.interpret(decode(pointing_at("data/all", offset=3), path).graph, [X]), [X @ WEIGHTS])


def test_a_missing_file_leaves_shapes_and_costs(path):
    model = decode(pointing_at("gone.data"), path)
    assert "'gone.data' is missing; put it in the model's folder" in model.source.missing
    assert (model.graph.outputs[0].shape, ops.macs(model.graph.nodes[0]), model.parameter_bytes) == ((1, 5), 15, 60)
    assert model.graph.nodes[0].inputs[1].data.strides == (0, 0)
    for each in (model, model.with_graph(model.graph)):
        with pytest.raises(ModelError, match="missing"):
            encode(each)


def without_side_file(proto, path):
    onnx.save(proto, path, save_as_external_data=True, location="net.data", size_threshold=0)
    (path.parent / "net.data").unlink()
    return decode(path.read_bytes(), path)


def test_missing_sizes_are_not_taken_for_zeros(path):
    assert without_side_file(single("Reshape", X, np.int64([3, 1])), path).graph.outputs[0].type.is_open


def test_missing_scales_are_blamed_on_the_missing_file(path):
    with pytest.raises(ModelError, match=r"'net\.data' is missing"):
        without_side_file(single("Resize", X, None, np.float32([1, 2])), path)


@pytest.mark.parametrize(
    "location", ["../w.bin", "..\\w.bin", "a/../../w.bin", "{outside}", "C:w.bin", "link", "up/w.bin"]
)
@posix_only
def test_nothing_outside_the_folder_is_read(path, location):
    outside = path.parent.parent / "w.bin"
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(outside.parent)
    with pytest.raises(ModelError, match="outside the model's folder"):
        decode(pointing_at(location.format(outside=outside)), path)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda side: side.hardlink_to(side.parent.parent / "w.bin"), "hard link"),
        (lambda side: os.mkfifo(side), "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda side: side.symlink_to(side), "cannot be read|not a regular file"),
    ],
)
@posix_only
def test_only_a_plain_file_is_read(path, make, fault):
    make(path.parent / "side")
    with pytest.raises(ModelError, match=fault):
        decode(pointing_at("side"), path)


@pytest.mark.parametrize(
    ("entries", "fault"),
    [
        ({"offset": 4}, "truncated"),
        ({"offset": 10**18}, "truncated"),
        ({"offset": -4}, "offset or length"),
        ({"length": "all"}, "offset or length"),
        ({"length": 2**40}, "60 bytes are needed"),
    ],
)
def test_the_span_lies_within_the_file(path, entries, fault):
    with pytest.raises(ModelError, match=fault):
        decode(pointing_at("w.bin", **entries), path)


def test_a_model_without_a_path_has_no_side_files(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(ModelError, match="no folder"):
        decode(pointing_at("w.bin"))
