"""Accuracy on labeled data, by models whose answers the tests choose."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgewise
from edgewise import Builder, EdgewiseError, ops
from edgewise.accuracy.scoring import wilson_interval
from edgewise.accuracy.tasks import class_numbers
from edgewise.errors import InputError
from edgewise.graph import Value

from support.systems import posix_only

RNG = np.random.default_rng(0)
COLORS = {"red": (250, 9, 9), "green": (9, 250, 9), "blue": (9, 9, 250)}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(*shape, op=ops.Abs):
    net = Builder()
    return net.model(net.apply(op(), net.input((1, *shape))))


def color_namer(path, size):
    net = Builder()
    y = net.apply(ops.Mean(), net.input((1, size, size, 3)), Value.constant(np.array([1, 2], np.int32)))
    edgewise.save(net.model(y), path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "Red\rGreen\rBlue\r \r")


def paint(path, color):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (6, 5), COLORS[color]).save(path)


def test_the_figures_of_a_classifier_are_those_counted_by_hand():
    scores, labels = RNG.random((200, 8), np.float32), RNG.integers(8, size=200)
    given = scores.argmax(1)
    for y in (labels, labels[:, None], np.eye(8)[labels], np.array([*"abcdefgh"])[labels]):
        (found,) = edgewise.evaluate(echo(8), {"x": scores, "y": y}).models
        assert found.accuracy == np.mean(given == labels)
    assert found.top5 == np.mean([label in row.argsort()[-5:] for row, label in zip(scores, labels, strict=True)])
    assert np.array_equal(found.confusion_matrix, np.histogram2d(labels, given, 8)[0])
    assert (found.classes[3].precision, found.classes[3].recall) == (
        np.mean(labels[given == 3] == 3),
        np.mean(given[labels == 3] == 3),
    )
    assert found.mistakes[0].sample == f"sample {(scores.max(1) - scores[range(200), labels]).argmax()}"


@pytest.mark.parametrize(("hits", "count"), [(81, 263), (0, 20), (29, 29)])
def test_the_interval_ends_where_the_score_test_rejects(hits, count):
    ends = [p for p in wilson_interval(hits, count) if 1e-6 < p < 1 - 1e-6]
    assert ends and [abs(hits / count - p) / np.sqrt(p * (1 - p) / count) for p in ends] == pytest.approx(
        [1.96] * len(ends), abs=1e-3
    )


@posix_only
def test_models_stand_side_by_side_on_the_test_folder_and_mistakes_are_named(command):
    color_namer("a.tflite", 4)
    color_namer("b.tflite", 2)
    for path, color in {"red/1": "red", "red/2": "red", "blue/1": "blue", "blue/<b>": "green"}.items():
        paint(f"data/test/{path}.png", color)
    paint("data/train/green/1.png", "red")
    line = "evaluate a.tflite b.tflite --data data"
    done = command(f"{line} --min-accuracy 75% --json --html r.html")
    assert done.status == 0
    said = json.loads(done.out)
    assert (said["accuracy"], said["samples"], said["split"], len(said["models"])) == (0.75, 4, "test", 2)
    assert "blue/&lt;b&gt;.png" in Path("r.html").read_text()
    done = command(f"{line} --min-accuracy 76%")
    assert done.status == 1
    text = done.out
    assert text.startswith("No: a.tflite is 75.0% accurate") and "test/blue/<b>.png  blue      green" in text


def test_classes_that_cannot_be_matched_need_a_file_of_labels():
    color_namer("a.tflite", 4)
    paint("data/sky/1.png", "blue")
    paint("data/grass/1.png", "green")
    with pytest.raises(EdgewiseError, match="--labels"):
        edgewise.evaluate("a.tflite", "data")
    Path("labels.txt").write_text("fire\r\ngrass\r\nsky\r\n", "utf-16")
    assert edgewise.evaluate("a.tflite", "data", labels="labels.txt").accuracy == 1


@pytest.mark.parametrize("is_planar", [False, True])
def test_segmentation_gives_iou_without_the_void_pixels(is_planar):
    scores, masks = RNG.random((5, 6, 7, 3), np.float32), RNG.choice([0, 1, 2, 255], (5, 6, 7))
    given, x = scores.argmax(-1), scores.transpose(0, 3, 1, 2) if is_planar else scores
    (found,) = edgewise.evaluate(echo(*x.shape[1:]), {"images": x, "masks": masks}).models
    ious = [np.sum((given == i) & (masks == i)) / np.sum(((given == i) | (masks == i)) & (masks < 3)) for i in range(3)]
    assert [each.iou for each in found.classes] == ious and found.mean_iou == pytest.approx(np.mean(ious))


def test_values_have_an_error_and_one_score_has_a_threshold():
    x, y = RNG.normal(size=(2, 40, 1)).astype(np.float32)
    (found,) = edgewise.evaluate(echo(1), [x, y]).models
    assert found.accuracy is None and found.rms_error == pytest.approx(np.sqrt(np.mean((abs(x) - y) ** 2)))
    assert edgewise.evaluate(echo(1, op=ops.Logistic), [x, y > 0]).accuracy == np.mean((x > 0) == (y > 0))
    with pytest.raises(EdgewiseError, match="no accuracy"):
        edgewise.evaluate(echo(1), [x, y], min_accuracy=0.5)
    with pytest.raises(EdgewiseError, match="sample 0: its label 4"):
        edgewise.evaluate(echo(4), [np.ones((1, 4)), np.array([4])])


def test_run_takes_a_folder():
    color_namer("a.tflite", 4)
    paint("in/b/2.png", "blue")
    paint("in/1.png", "green")
    Path("in/notes.txt").write_text("none")
    result = edgewise.run("a.tflite", "in", pixels=(0, 255))
    assert result.files == ("1.png", "b/2.png") and "skipped 1 file" in result.warnings[0]
    np.testing.assert_allclose(result.outputs[0].array, [COLORS["green"], COLORS["blue"]], rtol=1e-5)


def test_names_match_in_any_unicode_form_and_a_partial_match_is_not_overruled():
    labels = ["r\u00f6t", "green", "blue"]
    assert class_numbers(["blue", "green", "ro\u0308t"], labels, 3) == ([2, 1, 0], None)
    with pytest.raises(InputError, match="'red' is not exactly one of the model's labels"):
        class_numbers(["blue", "green", "red"], labels, 3)
