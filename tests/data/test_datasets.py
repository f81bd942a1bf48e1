"""Samples from folders and arrays, as people save them."""

import io
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

from edgewise import EdgewiseError, Quantization
from edgewise.data import decode_picture
from edgewise.data.datasets import open_data
from edgewise.data.dumps import read_dump
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.spool import spooled
from edgewise.graph import DType, TensorType, Value

from support.systems import posix_only

COLOR = (200, 100, 50)
IMAGE = TensorType(DType.FLOAT32, (1, 4, 6, 3))
PLANES = TensorType(DType.FLOAT32, (1, 3, 4, 6))
BYTES = TensorType(DType.INT8, IMAGE.shape, Quantization.of(1 / 128))
SCORES = [Value(TensorType(DType.FLOAT32, (1, 2)), "scores")]


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def plain(size=(9, 7)):
    return Image.new("RGB", size, COLOR)


@pytest.mark.parametrize(
    ("content", "levels"),
    [
        (encoded(plain((300, 1))), COLOR),
        (encoded(plain().convert("RGBA")), COLOR),
        (encoded(plain().quantize(2), transparency=b"\x80\xff"), COLOR),
        (encoded(plain().convert("CMYK"), "JPEG", quality=100), COLOR),
        (encoded(plain(), "WEBP", lossless=True), COLOR),
        (encoded(Image.new("L", (2, 2), 77)), (77, 77, 77)),
        (encoded(Image.new("LA", (2, 2), (77, 255))), (77, 77, 77)),
        (encoded(Image.new("1", (2, 2), 1)), (255, 255, 255)),
        (encoded(Image.new("I;16", (2, 2), 77 * 257)), (77, 77, 77)),
    ],
    ids=["a strip", "alpha", "palette", "CMYK", "WebP", "grey", "grey and alpha", "one bit", "16 bits"],
)
def test_any_kind_of_picture_gives_its_color(content, levels, recwarn):
    found = decode_picture(content, IMAGE)
    assert (found.shape, found.dtype, len(recwarn)) == (IMAGE.shape, np.float32, 0)
    np.testing.assert_allclose(found * 255, np.broadcast_to(levels, IMAGE.shape), atol=1.01)


def test_a_picture_is_turned_upright():
    levels, exif = np.arange(72, dtype=np.uint8).reshape(4, 6, 3), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    np.testing.assert_allclose(
        decode_picture(encoded(Image.fromarray(np.rot90(levels)), exif=exif), IMAGE)[0], levels / 255
    )


@pytest.mark.parametrize(
    ("tensor", "pixels", "colors", "expected"),
    [
        (BYTES, None, None, (72, -28, -78)),
        (BYTES, (0, 255 / 256), None, (100, 50, 25)),
        (IMAGE, (-255, 255), None, (145, -55, -155)),
        (PLANES, None, "rgb", COLOR),
        (PLANES, None, "bgr", COLOR[::-1]),
        (PLANES, (0, 510), "bgr", (100, 200, 400)),
        (TensorType(DType.FLOAT32, (1, 1, 4, 3)), None, "gray", (124,)),
    ],
)
def test_pixels_are_scaled_and_ordered_for_the_input(tensor, pixels, colors, expected):
    found = decode_picture(encoded(plain()), tensor, PixelFormat(pixels, declared=colors))
    assert found.shape == tensor.shape and found.dtype == tensor.dtype.numpy
    np.testing.assert_allclose(found[0, :, 0, 0] if colors else found[0, 0, 0], expected, rtol=1e-6)


@posix_only
def test_folders_are_classes_in_sorted_order_and_strays_are_no_samples(tmp_path):
    picture = encoded(plain())
    files = {"b/1.png": picture, "b/deep/2": picture, "a/1.jpg": picture, "loose.png": picture, "a/empty.png": b""}
    files |= {"a/cut.png": picture[:45], "notes/1.txt": b"text", ".git/1.png": picture, "b/.cache/1.png": picture}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "notes" / "0.png")
    (tmp_path / "a" / "gone.png").symlink_to("nowhere")
    data = open_data(tmp_path, [Value(IMAGE)], SCORES)
    assert data.classes == ["a", "b"] and len(data) == 9
    assert [data.targets[0][i] for i in range(len(data)) if data.inputs(i)] == [0, 1, 1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "names", [("picture", "scores"), ("x_train", "y_train"), ("arr_0", "arr_1"), ("mine", "labels")]
)
def test_arrays_are_found_by_name_or_by_position(tmp_path, save, names):
    x, y = np.asfortranarray(np.arange(3 * 72.0).reshape(3, 4, 6, 3)), np.array([1, 0, 1], ">i4")
    arrays = dict(zip(names, (x, y), strict=True))
    save(tmp_path / "data.npz", **(arrays if names[0] == "arr_0" else dict(reversed(arrays.items()))))
    data = open_data(tmp_path / "data.npz", [Value(IMAGE, "picture")], SCORES)
    assert len(data) == 3 and data.targets[0].tolist() == [1, 0, 1] and np.array_equal(data.inputs(2)[0], x[2:])


@pytest.mark.parametrize(("tensor", "expected"), [(IMAGE, 0.2), (BYTES, -77), (TensorType(DType.FLOAT32, (1, 72)), 51)])
def test_bytes_are_pixels_where_the_model_takes_pictures(tmp_path, tensor, expected):
    np.save(tmp_path / "x.npy", np.full((2, *tensor.shape[1:]), 51, np.uint8))
    assert open_data(tmp_path / "x.npy", [Value(tensor)], SCORES).inputs(1)[0].mean() == pytest.approx(expected)


def test_raw_files_hold_every_sample_of_one_tensor_and_then_the_next(tmp_path):
    first, second = np.arange(6, dtype=np.float32).reshape(3, 1, 2), np.arange(3, dtype=np.int8).reshape(3, 1, 1)
    (tmp_path / "x").write_bytes(first.tobytes() + second.tobytes())
    (tmp_path / "y").write_bytes((-first).tobytes())
    inputs = [*SCORES, Value(TensorType(DType.INT8, (1, 1)))]
    data = open_data(tmp_path / "x", inputs, SCORES, expected=tmp_path / "y")
    assert [each.tolist() for each in data.inputs(2)] == [[[4, 5]], [[2]]] and np.array_equal(data.targets[0], -first)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_data_streams_through_far_less_memory_than_it_takes(tmp_path, save):
    save(tmp_path / "data.npz", x=np.ones((64, 2**16), np.float32))
    tracemalloc.start()
    try:
        data = open_data(tmp_path / "data.npz", [Value(TensorType(DType.FLOAT32, (1, 2**16)))], SCORES)
        (rows,) = spooled(map(data.inputs, range(len(data))), tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows.sum() == 2**22 and peak < rows.nbytes / 4
    del rows  # until then, Windows lists the file
    assert len(list(tmp_path.iterdir())) == 1


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.array([{}, {}]))
    with pytest.raises(EdgewiseError, match="plain arrays"):
        open_data(tmp_path / "data.npz", [Value(IMAGE)], SCORES)


@given(st.integers(0, 2**32))
def test_a_damaged_file_is_read_or_refused_in_a_sentence(tmp_path, seed):
    rng, file = np.random.default_rng(seed), io.BytesIO()
    (np.savez, np.savez_compressed)[seed % 2](file, x=np.ones((2, 4, 6, 3), np.float32), y=np.arange(2))
    for number in range(4):
        content = np.frombuffer(file.getvalue(), np.uint8).copy()
        content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        path = tmp_path / f"{seed}-{number}.npz"  # Windows cannot overwrite one that is still mapped
        path.write_bytes(content[: rng.choice([len(content), rng.integers(len(content))])])
        try:
            data = open_data(path, [Value(IMAGE)], SCORES)
            assert all(len(data.inputs(i)[0]) == 1 for i in range(len(data)))
        except EdgewiseError as error:
            assert str(error).startswith(f"{path}: ")


@pytest.mark.parametrize(
    "keys",
    [
        ("X_test", "Y_TEST", "y_train", "x_train"),
        ("testImages", "test_labels", "train labels", "TrainImages"),
        ("valid_x", "valid_y", "y", "x"),
    ],
)
def test_arrays_are_paired_within_their_split_in_any_case_and_order(tmp_path, keys):
    arrays = np.full((2, 3, 4, 6), 7.0), np.array([b"cow", b"ant"]), np.array([b"bee"] * 2), np.zeros((2, 3, 4, 6))
    np.savez(tmp_path / "d.npz", paths=np.array([{}]), **dict(zip(keys, arrays, strict=True)))
    train, test = (open_data(tmp_path / "d.npz", [Value(IMAGE)], SCORES, use=use) for use in ("train", "evaluate"))
    assert train.classes == test.classes == ["ant", "bee", "cow"] and test.inputs(0)[0].shape == IMAGE.shape
    assert (train.inputs(0)[0].max(), train.targets[0][:2].tolist()) == (0, [1, 1])
    assert (test.inputs(0)[0].max(), test.targets[0].tolist()) == (7, [2, 0])


@pytest.mark.parametrize("keys", [("a", "b"), ("x", "images", "y"), ("x", "y", "labels"), ("arr_0", "arr_1", "arr_2")])
def test_arrays_are_never_paired_by_guess(keys):
    with pytest.raises(EdgewiseError, match=keys[1]):
        open_data(dict.fromkeys(keys, np.zeros(3)), [Value(IMAGE)], SCORES)


@pytest.mark.parametrize("keys", [("x_train", "y_test"), ("x", "weights")])
def test_an_array_of_another_split_or_meaning_is_no_target(keys):
    assert not open_data(dict.fromkeys(keys, np.zeros(3)), [Value(IMAGE)], SCORES).targets


@pytest.mark.parametrize(("kind", "dtype"), [("PPM", "u2"), ("PNG", "u2"), ("TIFF", ">u2"), ("TIFF", "f4")])
def test_deep_pictures_keep_steps_finer_than_a_byte(kind, dtype):
    shades = np.linspace(0.5, 0.503, 24).reshape(4, 6)
    image = Image.fromarray((shades if dtype == "f4" else np.round(shades * 65535)).astype(dtype))
    np.testing.assert_allclose(decode_picture(encoded(image, kind), IMAGE)[0, ..., 1], shades, atol=1e-5)


@pytest.mark.parametrize("text", ["-1.5,2\n0.25,4\n", "op 3\r\na;b\r\n-1,5;2\r\n\r\n0,25;4;\r\n", '"-1,5",2,"0,25",4'])
def test_a_dumped_table_is_read_in_any_locale(tmp_path, text):
    (tmp_path / "op_3.csv").write_text(text, "utf-8-sig")
    assert read_dump(tmp_path)["op_3"].tolist() == [-1.5, 2, 0.25, 4]
