"""Detectors: recognizing and cutting the head, its decoding in C, and mean average precision."""

import contextlib
import io
import json
import shlex
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import edgewise
from edgewise import Builder, EdgewiseError, ops
from edgewise.data.boxes import Labeled
from edgewise.detection.decoding import Detections
from edgewise.detection.precision import AveragePrecision

from support import runtimes
from support.detectors import CLASSES, objects, picture, suppressed, write_project, yolo
from support.firmware import needs_compiler
from support.onnx_models import noise, runtime_outputs

MAIN = """#include <stdio.h>
#include "net_detect.h"
static double bytes[8][4096];
int main(int count, char **files) {
  const void *outputs[8];
  net_detection found[400];
  for (int i = 1; i < count; ++i) {
    if (!fread(bytes[i - 1], 1, sizeof bytes[0], fopen(files[i], "rb"))) return 1;
    outputs[i - 1] = bytes[i - 1];
  }
  for (net_detection *box = found, *end = found + net_decode(outputs, 0.3f, 0.45f, found, 400); box < end; ++box)
    printf("%f %f %f %f %f %d\\n", box->left, box->top, box->right, box->bottom, box->score, box->label);
  return 0;
}
"""


def decoded_in_c(path, x):
    """Rows of left, top, right, bottom, score and class, from TFLite Micro's outputs."""
    folder, model = path.with_name("c"), edgewise.load(path)
    edgewise.export(path, "stm32h743", folder, name="net")
    (folder / "main.c").write_text(MAIN)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow"]
    subprocess.run(["cc", *strict, "main.c", "net_detect.c", "-lm", "-o", "detect"], cwd=folder, check=True)
    outputs = runtimes.micro(path.read_bytes(), [np.ascontiguousarray(x)], len(model.graph.outputs))
    for i, array in enumerate(outputs):
        array.tofile(folder / str(i))
    done = subprocess.run(["./detect", *map(str, range(len(outputs)))], cwd=folder, check=True, capture_output=True)
    return np.array(done.stdout.split(), float).reshape(-1, 6)


@pytest.fixture
def project(tmp_path):
    write_project(tmp_path)
    return tmp_path


def test_check_recognizes_the_head_and_prints_corals_cut_list(project, command):
    found = edgewise.check("yolo.onnx", "edgetpu").hints.detector
    assert (found.family, found.classes, found.boxes, found.raw_outputs) == (
        "YOLOv8",
        3,
        80,
        ("fine_raw", "coarse_raw"),
    )
    assert command("quantize yolo.onnx --data pets --remedies all -o int8.tflite").status == 0
    text = command("check int8.tflite -t edgetpu").out
    assert "--cut-head" in text
    names = shlex.split(text[text.index("where to cut:") :].splitlines()[0])[-1].partition("=")[2].split(",")
    (cut,) = edgewise.check(edgewise.load("int8.tflite", outputs=names), "edgetpu").targets
    assert len(names) == 4 and not cut.fallback and edgewise.check("int8.tflite", "edgetpu").targets[0].fallback


@needs_compiler
@pytest.mark.parametrize("flags", ["", "--cut-head", "--cut-head --keep-layout"])
def test_the_c_finds_what_the_model_does(project, command, flags):
    assert command(f"convert yolo.onnx {flags} -o net.tflite").status == 0
    x, expected = (picture(3)[None] / 255).astype(np.float32), objects(yolo(), picture(3), most_overlap=0.45)
    assert len(expected) > 3
    actual = decoded_in_c(project / "net.tflite", x.transpose(0, 3, 1, 2) if "layout" in flags else x)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@needs_compiler
@pytest.mark.parametrize("flags", ["", "--cut-head"])
def test_the_c_decodes_int8_outputs(project, command, flags):
    assert command(f"fit yolo.onnx -t ethos-u55-128 --data pets {flags} -o net.tflite").status == 0
    actual = decoded_in_c(project / "net.tflite", (picture(3)[None].astype(int) - 128).astype(np.int8))
    for row in objects(yolo(), picture(3), 0.4, 0.45)[:2]:
        assert np.abs(actual - row).max(1).min() < 0.05


@pytest.mark.oracle
@needs_compiler
@pytest.mark.parametrize("cut_head", [False, True])
@pytest.mark.parametrize("family", ["yolov5", "yolov8", "ssd"])
def test_each_family_as_pytorch_exports_it(tmp_path, family, cut_head):
    torch = pytest.importorskip("torch")
    from support.torch_detectors import Small

    torch.manual_seed(0)
    module, x = Small(family).eval(), noise(1, 3, 64, 64) * 40
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.from_numpy(x),), tmp_path / "net.onnx", dynamo=False, opset_version=17)
    outputs = runtime_outputs((tmp_path / "net.onnx").read_bytes(), [x])
    if family == "ssd":
        corners, scores = outputs[1][0], outputs[0][0, :, 1:]
    else:
        rows = outputs[0][0] if family == "yolov5" else outputs[0][0].T
        corners = np.concatenate([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1) / 64
        scores = rows[:, 5:] * rows[:, 4:5] if family == "yolov5" else rows[:, 4:]
    path = edgewise.convert(edgewise.load(tmp_path / "net.onnx", cut_head=cut_head), tmp_path / "net.tflite").output
    expected = suppressed(corners, scores, 0.3, 0.45)
    assert len(expected) > 3
    np.testing.assert_allclose(decoded_in_c(path, x.transpose(0, 2, 3, 1)), expected, atol=2e-4)


@needs_compiler
def test_tflites_own_ssd_operator_is_cut_off(tmp_path):
    net, anchors = Builder(), np.abs(noise(32, 4)) / 4 + 0.1
    x = net.input((1, 16, 16, 3))
    offsets, scores = (
        net.apply(ops.Reshape(), net.layer(ops.Conv(stride=(4, 4)), x, noise(2 * n, 4, 4, 3) / 7), [1, 32, n])
        for n in (4, 2)
    )
    op = ops.DetectionPostProcess(classes=1, max_detections=32, score_threshold=0.3, overlap_threshold=0.45)
    edgewise.save(
        net.model(*net.apply_all(op, offsets, net.apply(ops.Logistic(), scores), anchors)), tmp_path / "ssd.tflite"
    )
    boxes, classes, scores, (count,) = runtimes.micro((tmp_path / "ssd.tflite").read_bytes(), [noise(1, 16, 16, 3)], 4)
    expected = np.column_stack([boxes[0][:, [1, 0, 3, 2]], scores[0], classes[0]])[: int(count)]
    edgewise.save(edgewise.load(tmp_path / "ssd.tflite", cut_head=True), tmp_path / "cut.tflite")
    assert count > 3
    np.testing.assert_allclose(decoded_in_c(tmp_path / "cut.tflite", noise(1, 16, 16, 3)), expected, atol=1e-4)


@needs_compiler
def test_fomo_gives_one_cell_for_each_blob(tmp_path):
    net, weights = Builder(), np.zeros((3, 8, 8, 3), np.float32)
    weights[1, ..., 0] = weights[2, ..., 1] = 1 / 8
    logits = net.layer(ops.Conv(stride=(8, 8)), net.input((1, 32, 48, 3)), weights, np.array([4, 0, 0]))
    edgewise.save(net.model(net.apply(ops.Softmax(), logits)), tmp_path / "fomo.tflite")
    x = np.zeros((1, 32, 48, 3), np.float32)
    x[0, :8, :8, 0], x[0, 8:16, 8:16, 0], x[0, 24:, 40:, 1] = 0.9, 1, 0.8
    found = decoded_in_c(tmp_path / "fomo.tflite", x)
    np.testing.assert_allclose(
        found[:, [0, 1, 2, 3, 5]], [[1 / 6, 1 / 4, 2 / 6, 2 / 4, 0], [5 / 6, 3 / 4, 1, 1, 1]], atol=1e-5
    )


def test_a_head_that_computes_something_else_is_not_taken_for_one(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(
        yolo().replace(np.float32([8] * 64).tobytes(), np.float32([9] * 64).tobytes())
    )
    with pytest.raises(EdgewiseError, match="name the tensors to end at with --outputs"):
        edgewise.load(path, cut_head=True)


def test_an_empty_file_of_labels_is_a_picture_without_objects(project, command):
    (labels := Path("pets/labels/val/0.txt")).write_text("")
    empty = edgewise.evaluate("yolo.onnx", "pets", pixels=(0, 1))
    labels.unlink()
    assert empty.accuracy == edgewise.evaluate("yolo.onnx", "pets", pixels=(0, 1)).accuracy < 1


def test_map_from_either_kind_of_labels(project, command):
    assert command("fit yolo.onnx -t stm32h743 --data pets --cut-head -o net.tflite").status == 0
    by_yolo, by_coco = (edgewise.evaluate(["yolo.onnx", "net.tflite"], data) for data in ("pets", "boxes.json"))
    assert (
        by_yolo.accuracy == pytest.approx(1, abs=0.01) and 0.9 < by_yolo.models[1].map50 <= 1 and by_yolo.split == "val"
    )
    assert [each.accuracy for each in by_coco.models] == pytest.approx(
        [each.accuracy for each in by_yolo.models], abs=1e-3
    )
    assert {each.name for each in by_yolo.models[1].classes} <= set(CLASSES)
    for path in Path("pets/labels/val").glob("1*.txt"):
        path.write_text("0 0.02 0.02 0.01 0.01")
    done = command("evaluate yolo.onnx --data pets --min-accuracy 90% --html page.html")
    assert done.status == 1 and done.out.startswith("No: yolo.onnx has a mAP of") and "missed objects" in done.out


def rewritten(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("data", "damage", "cause"),
    [
        (
            "pets",
            lambda: Path("pets/labels/val/0.txt").write_text("0 32 32 8 8"),
            "0.txt, line 1: its box is not within 0 to 1",
        ),
        ("pets", lambda: Path("pets/labels/val/0.txt").write_text("cat .5 .5 .1 .1"), "not a class number and a box"),
        (
            "pets",
            lambda: Path("pets/labels/val/0.txt").write_text("3 .5 .5 .1 .1"),
            "class 3, but the model has 3 classes",
        ),
        (
            "pets",
            lambda: [p.rename(p.with_stem(f"a{p.stem}")) for p in [*Path("pets").rglob("*.txt")]],
            "match no picture",
        ),
        ("boxes.json", lambda: Path("pets/images/val/5.png").unlink(), "its picture 5.png is not under"),
        (
            "boxes.json",
            lambda: rewritten("boxes.json", '"width": 64', '"width": 640'),
            "it is 64x64, but its labels are for 640x64",
        ),
        ("boxes.json", lambda: rewritten("boxes.json", '"bbox"', '"box"'), "not COCO's JSON"),
    ],
)
def test_labels_that_do_not_match_get_their_cause(project, command, data, damage, cause):
    damage()
    done = command(f"evaluate yolo.onnx --data {data}")
    assert done.status == 2 and cause in done.err


@pytest.mark.oracle
@pytest.mark.parametrize("seed", range(3))
def test_average_precision_is_cocos(seed):
    coco, judge = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    rng, ours, labels, results = np.random.default_rng(seed), AveragePrecision(by_centers=False), [], []
    for image in range(30):
        boxes, classes, crowds = rng.uniform(0.1, 0.5, (6, 4)), rng.integers(4, size=6), rng.random(6) < 0.15
        near, scores = rng.integers(6, size=12), -np.sort(-rng.random(12))
        guesses, kinds = boxes[near] + rng.normal(0, 0.02, (12, 4)), np.where(rng.random(12) < 0.8, classes[near], 4)
        theirs, found = (np.concatenate([x[:, :2], x[:, :2] + x[:, 2:]], 1) for x in (boxes, guesses))
        ours.add(Labeled(Path(), theirs, classes, crowds), Detections(found, scores, kinds))
        for box, kind, crowd in zip(boxes.tolist(), classes.tolist(), crowds.tolist(), strict=True):
            labels.append(
                {
                    "id": len(labels) + 1,
                    "image_id": image,
                    "category_id": kind,
                    "bbox": box,
                    "area": 1,
                    "iscrowd": crowd,
                }
            )
        for box, kind, score in zip(guesses.tolist(), kinds.tolist(), scores, strict=True):
            results.append({"image_id": image, "category_id": kind, "bbox": box, "score": score})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = coco.COCO()
        images, categories = ([{"id": i} for i in range(count)] for count in (30, 5))
        truth.dataset = {"info": {}, "images": images, "annotations": labels, "categories": categories}
        truth.createIndex()
        run = judge.COCOeval(truth, truth.loadRes(results), "bbox")
        run.evaluate(), run.accumulate(), run.summarize()
    table = np.array([*ours.by_class().values()])
    assert [table.mean(), table[:, 0].mean()] == pytest.approx(run.stats[:2], abs=1e-6) and 0.1 < table.mean() < 0.9


def test_a_cut_head_takes_another_size(project, command):
    done = command("check yolo.onnx --shape picture=1x3x96x128")
    assert done.status == 2 and "--cut-head" in done.err
    report = json.loads(command("check yolo.onnx --cut-head --shape picture=1x3x96x128 -t edgetpu --json").out)
    assert report["hints"]["detector"]["boxes"] == 12 * 16 + 6 * 8
    assert "--shape=picture=1x3x96x128 --cut-head" in report["targets"][0]["next_command"]
