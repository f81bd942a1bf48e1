"""`edgewise train`, as a user meets it."""

import json
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from training.tiny import class_folders, classifier, constants, linear, noise, pictures, with_constants

import edgewise
from edgewise import Builder, cli, formats, ops
from edgewise.training import checkpoints, defaults
from edgewise.training.feature_cache import split_rows

from support.runtimes import litert

QUICK = {"batch_size": 6, "threads": 1}
CHECKPOINT = "out.tflite.checkpoint.safetensors"


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Runs the command beside float.tflite, int8.tflite and the folder `colors`; gives its status and both streams."""
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "colors")
    for name, dtype in (("float", "float32"), ("int8", "int8")):
        edgewise.save(classifier(dtype), f"{name}.tflite")

    def run(line):
        given = f"train -o out.tflite --batch-size 6 --threads 1 --epochs 20 {line}"
        monkeypatch.setattr(sys, "argv", ["edgewise", *shlex.split(given)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    return run


def choices(path, colors):
    """LiteRT's, for a new picture of each color."""
    x, model = pictures(len(colors), colors, seed=9)[0], edgewise.load(path)
    x = np.round(x * 255 - 128).astype(np.int8) if model.graph.inputs[0].type.is_quantized else x
    return [int(litert(model.source.content, [sample[None]])[0].argmax()) for sample in x]


def test_an_int8_file_gets_a_new_head_from_folders_with_strays_in_them(train, tmp_path):
    folder = class_folders(tmp_path / "two", ("blue", "red"))
    (folder / "notes").mkdir()
    for stray in ("README", "blue/Thumbs.db", "notes/plan.txt"):
        (folder / stray).write_text("not a picture")
    status, out, err = train("int8.tflite --data two --new-head --layers last:1")
    assert status == 0 and out.startswith("Wrote out.tflite, which is 100.0% accurate on 2 held-out samples.")
    assert "Classes: 0=blue, 1=red" in out and all(part in out for part in ("forward", "backward", "update"))
    assert "Training 18 parameters in 1 layer on 18 samples" in err and " B of RAM" in err and "Skipped 3 files" in err
    assert choices("out.tflite", ("blue", "red")) == [0, 1] and not Path(CHECKPOINT).exists()
    assert all(v.dtype.is_integer for v in edgewise.load("out.tflite").graph.mentioned())


def test_a_new_head_learns_from_faint_features_too(train):
    labels = np.arange(60) % 2
    np.savez("faint.npz", x=(noise(60, 4) / 8 + labels[:, None] - 0.5) / 50, y=labels)
    edgewise.save(linear(ops.Softmax()), "linear.tflite")
    result = json.loads(train("linear.tflite --data faint.npz --new-head --json")[1])
    assert result["accuracy"] == 1 and result["epochs"][-1]["loss"] < 0.4


def test_two_folders_train_a_single_score(train, tmp_path):
    (class_folders(tmp_path / "two", ("blue", "red")) / "README").write_text("not a picture")
    graph = classifier(classes=1).graph
    edgewise.save(
        edgewise.Model((replace(graph, nodes=graph.nodes[:-1], outputs=graph.nodes[-1].operands),)), "one.tflite"
    )
    result = json.loads(train("one.tflite --data two --layers last:1 --validation 0 --epochs 200 --json")[1])
    assert result["preparation"]["loss"] == "binary_cross_entropy" and result["accuracy"] == 1


def test_the_accuracy_is_that_of_the_saved_file(train):
    x, labels = pictures(30)
    np.savez("noisy.npz", x=x, y=(labels := np.where(np.arange(30) < 7, 0, labels)))
    status, out, _ = train("int8.tflite --data noisy.npz --validation 0 --json")
    result, samples = json.loads(out), np.round(x * 255 - 128).astype(np.int8)
    for name, accuracy in (("out", result["accuracy"]), ("int8", result["before"]["accuracy"])):
        content = edgewise.load(f"{name}.tflite").source.content
        assert accuracy == np.mean([litert(content, [each[None]])[0].argmax() for each in samples] == labels)
    assert status == 0 and 0.6 < result["accuracy"] < 1 and len(result["epochs"]) == result["best_epoch"] == 20


def test_added_classes_keep_the_old_ones_without_a_sample_of_them(train, tmp_path):
    train("float.tflite --data colors --epochs 60 -o three.tflite")
    class_folders(tmp_path / "more", ("yellow",))
    status, out, _ = train("three.tflite --data more --add-classes --epochs 200")
    assert status == 0 and "3=yellow" in out
    assert choices("out.tflite", ("blue", "green", "red", "yellow")) == [0, 1, 2, 3]
    for old, new in zip(*(constants(edgewise.load(name)) for name in ("three.tflite", "out.tflite")), strict=True):
        np.testing.assert_array_equal(new[: len(old)], old)


@pytest.mark.parametrize("loss", ["", "--loss cross_entropy"])
def test_a_teacher_mends_a_changed_model_from_unlabelled_data(train, loss):
    weights, bias = constants(linear())
    edgewise.save(linear(), "teacher.tflite")
    edgewise.save(with_constants(linear(), [weights + noise(3, 4, seed=1) / 4, bias]), "changed.tflite")
    np.save("unlabelled.npy", noise(60, 4))
    result = json.loads(
        train(f"changed.tflite --data unlabelled.npy --teacher teacher.tflite --epochs 80 --json {loss}")[1]
    )
    assert result["is_against_teacher"] and result["error"] < result["before"]["error"] / 4 and not result["warnings"]


def test_a_teacher_may_have_its_channels_first(train):
    net, inner = Builder(), classifier().graph
    x = net.apply(ops.Transpose(), net.input((1, 3, 8, 8)), [0, 2, 3, 1])
    net.nodes.extend(node.reading({inner.inputs[0]: x}) for node in inner.nodes)
    edgewise.save(net.model(*inner.outputs), "planar.tflite")
    result = json.loads(train("float.tflite --data colors --teacher planar.tflite --epochs 1 --json")[1])
    assert result["before"]["accuracy"] == 1 and result["before"]["error"] < 1e-6


def test_raw_files_an_npz_and_a_compressed_one_give_the_same_model(train):
    x, labels = pictures(20)
    np.savez("plain.npz", x, rows := np.eye(3, dtype=np.float32)[labels])
    np.savez_compressed("packed.npz", y_train=labels, x_train=x, x_test=x[:2], y_test=labels[:2])
    x.tofile("x.bin"), rows.tofile("y.bin")
    files = set()
    for data in ("--data plain.npz", "--data packed.npz", "--load_input:raw x.bin --load_expected:raw y.bin"):
        assert train(f"float.tflite {data} --epochs 2 --validation 0")[0] == 0
        files.add(edgewise.load("out.tflite").source.content)
    assert len(files) == 1 and formats.encode(classifier()) not in files


def test_a_short_last_batch_is_used(train):
    """Each sample moves a weight of its own."""
    np.savez("four.npz", x=np.eye(4), y=np.zeros((4, 3)))
    edgewise.save(linear(), "linear.tflite")
    train("linear.tflite --data four.npz --batch-size 3 --epochs 1 --validation 0 --optimizer sgd --schedule constant")
    assert np.all(constants(edgewise.load("out.tflite"))[0] != constants(linear())[0])


def test_it_stops_early_and_saves_its_best_epoch(train):
    np.savez("random.npz", x=noise(12, 4), y=noise(12, 3, seed=1))
    edgewise.save(linear(), "linear.tflite")
    line = "linear.tflite --data random.npz --validation 0.5 --schedule constant --learning-rate 0.2 --json"
    result = json.loads(train(f"{line} --epochs 200 --patience 3")[1])
    losses = [epoch["validation_loss"] for epoch in result["epochs"]]
    assert len(losses) == result["best_epoch"] + 3 == np.argmin(losses) + 4 < 200
    assert result["error"] ** 2 == pytest.approx(min(losses), rel=1e-4)


def test_a_loss_that_does_not_move_is_warned_of(train):
    assert "Warning: the loss did not fall" in train("float.tflite --data colors --learning-rate 1e-9 --epochs 3")[1]


def test_the_bar_shows_the_loss_and_the_time_of_a_step(train, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, out, err = train("float.tflite --data colors --epochs 1 --json")
    assert "Measuring the saved file" in err and json.loads(out)["best_epoch"] == 1
    titles = []
    edgewise.train("float.tflite", "colors", "out.tflite", epochs=1, progress=lambda t, _: titles.append(t), **QUICK)
    assert sum(title.startswith("Epoch 1: loss ") and title.endswith(" ms a step") for title in titles) == 5


def stopping_at(step, stop):
    """A progress callback."""
    steps = []

    def progress(title, _):
        steps.extend([title] * title.startswith("Epoch"))
        if len(steps) == step:
            stop()

    return progress


def interrupted(step, **settings):
    progress = stopping_at(step, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match=f"--resume to go on from {CHECKPOINT}"):
        edgewise.train("int8.tflite", "colors", "out.tflite", epochs=20, progress=progress, **QUICK, **settings)


@pytest.mark.parametrize("steps", [(7,), (10, 1, 89)], ids=["within an epoch", "at the ends of epochs"])
def test_resuming_after_ctrl_c_ends_with_the_same_bits(train, tmp_path, steps):
    whole = json.loads(train("int8.tflite --data colors --json -o whole.tflite")[1])
    for step in steps:
        interrupted(step, resume=True)
    assert not Path("out.tflite").exists() and "add --resume" in train("int8.tflite --data colors")[2]
    _, out, err = train("int8.tflite --data colors --resume --json --threads 2")
    assert f"after step {sum(steps)}." in err and json.loads(out)["epochs"] == whole["epochs"]
    assert (tmp_path / "out.tflite").read_bytes() == (tmp_path / "whole.tflite").read_bytes()


KILLED = """
import edgewise, os, signal
def progress(title, done):
    if title.startswith("Epoch") and done > 0.325:
        os._exit(9)
edgewise.train("int8.tflite", "colors", "out.tflite", epochs=20, batch_size=6, checkpoint_every=0, progress=progress)
"""


def test_resuming_after_a_kill_ends_with_the_same_bits(train, tmp_path):
    assert "starts from the beginning" in train("int8.tflite --data colors -o whole.tflite --resume")[2]
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == 9
    assert "after step 32." in train("int8.tflite --data colors --resume")[2]
    assert (tmp_path / "out.tflite").read_bytes() == (tmp_path / "whole.tflite").read_bytes()


def test_ctrl_c_says_how_to_go_on(train, monkeypatch):
    save = checkpoints.save
    monkeypatch.setattr(checkpoints, "save", lambda *given: (save(*given), signal.raise_signal(signal.SIGINT)))
    status, out, err = train("float.tflite --data colors --checkpoint-every 0")
    assert (status, out) == (130, "") and err.endswith(f"repeat the command with --resume to go on from {CHECKPOINT}\n")


def test_a_checkpoint_is_safetensors_and_belongs_to_one_run(train, tmp_path, monkeypatch):
    safetensors = pytest.importorskip("safetensors", exc_type=ImportError)
    interrupted(3)
    with safetensors.safe_open(CHECKPOINT, "numpy") as file:
        record, names = json.loads(file.metadata()["edgewise"]), set(file.keys())
        with checkpoints.opened(tmp_path / CHECKPOINT, {}) as (tensor, _):
            assert all(np.array_equal(tensor(name), file.get_tensor(name)) for name in names)
    assert (record["version"], record["progress"]["steps"]) == (1, 3)
    assert names == {f"{kind}/{i}" for kind in ("parameter", "mean", "square", "best") for i in range(4)}
    saved = (tmp_path / CHECKPOINT).read_bytes()
    for line, noun in [
        ("int8.tflite --seed 1", "seed"),
        ("float.tflite", "model"),
        ("int8.tflite --pixels=0,2", "data"),
    ]:
        assert f"a run with another {noun}" in train(f"{line} --data colors --resume")[2]
    monkeypatch.setattr(checkpoints, "VERSION", 0)
    assert "upgrade edgewise" in train("int8.tflite --data colors --resume")[2]
    assert (tmp_path / CHECKPOINT).read_bytes() == saved
    (tmp_path / CHECKPOINT).write_bytes(saved[:-9])
    assert "not a complete edgewise checkpoint" in train("int8.tflite --data colors --resume")[2]


def test_a_checkpoint_that_cannot_be_finished_leaves_the_last_one(train, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("no space")

    interrupted(3)
    saved, files = (tmp_path / CHECKPOINT).read_bytes(), set(tmp_path.iterdir())
    monkeypatch.setattr("os.fsync", fail)
    status, _, err = train("int8.tflite --data colors --resume")
    assert status == 2 and "cannot write it (no space)" in err
    assert (tmp_path / CHECKPOINT).read_bytes() == saved and set(tmp_path.iterdir()) == files


def test_a_loss_that_runs_away_leaves_a_checkpoint_that_can_go_on(train):
    np.savez("line.npz", x=noise(12, 4), y=noise(12, 3, seed=1))
    edgewise.save(linear(), "linear.tflite")
    line = "linear.tflite --data line.npz --optimizer sgd --schedule constant --checkpoint-every 0 --validation 0"
    status, _, err = train(f"{line} --learning-rate 1e6")
    assert status == 2 and "the loss is " in err and f"the last good checkpoint, {CHECKPOINT}" in err
    assert not Path("out.tflite").exists() and train(f"{line} --learning-rate 1e-3 --resume")[0] == 0


X, LABELS = pictures(8)
BAD_ARRAYS = {
    "small": {"x": X[:, :4], "y": LABELS},
    "uneven": {"x": X, "y": LABELS[:7]},
    "beyond": {"x": X, "y": np.where(np.arange(8) == 5, 3, LABELS)},
    "nan": {"x": np.where(np.arange(8).reshape(8, 1, 1, 1) == 6, np.nan, X), "y": LABELS},
    "bare": {"x": X},
    "none": {"x": X[:0], "y": LABELS[:0]},
}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--data absent", "absent: no such file or folder"),
        ("--data float.tflite", "not a folder, or a complete .npz"),
        ("--data small.npz", "small.npz: its samples are 4x8x3, but input 'picture'"),
        ("--data uneven.npz", "have [8, 7] samples"),
        ("--data beyond.npz", "sample 5: label 3 is not one of the model's classes, 0 to 2"),
        ("--data nan.npz", "sample 6 holds a NaN"),
        ("--data bare.npz", "has no labels"),
        ("--data none.npz", "holds no sample"),
        ("--data none.npz --new-head", "no labels that are numbers"),
        ("--data empty", "has no labels"),
        ("--data colors/red", "has no labels"),
        ("--data one", "it has 3 classes, and the data has 1; use --new-head"),
        ("--data one --new-head", "a classifier needs two"),
        ("--data parts --new-head", "the data has one class"),
        ("--data small.npz --expected bare.npz", "is not a multiple of a sample's 768 B"),
        ("--data colors --new-head --add-classes", "only one of --new-head, --add-classes"),
        ("--data colors --teacher linear.tflite", "the teacher linear.tflite: input 'input_0' takes Nx4"),
        ("--data colors --ram 1kB", "needs at least"),
        ("--data colors --validation 1", "validation share cannot be 1.0"),
        ("--data colors --epochs 0", "number of epochs cannot be 0"),
        ("--data colors -o float.tflite", "would replace an input"),
        ("--data colors -o colors/out.tflite", "would change an input"),
        ("--data colors -o out.onnx", "end the name with .tflite"),
        ("--data colors --checkpoint out.tflite", "are one file"),
    ],
)
def test_bad_input_stops_with_its_cause_and_writes_nothing(train, tmp_path, line, cause):
    for name, arrays in BAD_ARRAYS.items():
        np.savez(name, **arrays)
    for name in ("one", "parts/train", "parts/test"):
        class_folders(tmp_path / name, ("red",), each=1)
    edgewise.save(linear(), "linear.tflite")
    (tmp_path / "empty").mkdir()
    before = sorted(tmp_path.rglob("*"))
    status, out, err = train(f"float.tflite {line}")
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert sorted(tmp_path.rglob("*")) == before


def test_each_class_gives_its_share_to_validation_and_a_rare_one_gives_none():
    labels = np.repeat([0, 1, 2], [40, 10, 1])
    for seed in range(5):
        training, held = split_rows(labels, 0.2, seed)
        assert np.bincount(labels[held], minlength=3).tolist() == [8, 2, 0] and sorted([*training, *held]) == [
            *range(51)
        ]


@pytest.mark.parametrize(
    ("model", "targets", "loss"),
    [
        (linear(ops.Softmax()), None, "cross_entropy"),
        (linear(ops.Logistic()), np.array([0, 2]), "binary_cross_entropy"),
        (linear(), np.array([0, 2]), "cross_entropy"),
        (linear(), np.eye(3), "cross_entropy"),
        (linear(), np.array([[1, 1, 0]]), "binary_cross_entropy"),
        (linear(outputs=1), np.array([0, 1]), "binary_cross_entropy"),
        (linear(outputs=1), np.array([0.5, 1]), "mse"),
        (linear(), None, "mse"),
    ],
)
def test_the_usual_loss_suits_the_model_and_the_targets(model, targets, loss):
    assert defaults.usual_loss(model, [] if targets is None else [targets]) == loss
