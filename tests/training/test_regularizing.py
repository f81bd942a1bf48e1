"""Augmentation, dropout, class weights, quantization-aware training and a separate validation set."""

import shutil

import numpy as np
import pytest
from training.tiny import class_folders, classifier, constants, linear, noise, pictures

import edgewise
from edgewise import Builder, EdgewiseError, ops
from edgewise.ops.common import real_elements
from edgewise.training.augmentation import Augmentation
from edgewise.training.classes import Classes, weights_of
from edgewise.training.learner import Learner, Method
from edgewise.training.step import Batch

from support.runtimes import litert

X, LABELS = noise(6, 4), np.array([0, 2, 1, 1, 2, 0])
QUICK = {"batch_size": 6, "threads": 1, "epochs": 10}


def step_of(model, targets, **method):
    """What one step of plain gradient descent at a rate of 1 takes from each constant, and the learner."""
    learner = Learner(model, Method(optimizer="sgd", batch_size=6, **method), 1, None)
    loss = learner.learn(learner.features([X]), [targets], 1.0)
    return [old - new for old, new in zip(constants(model), constants(learner.trained([])), strict=True)], loss, learner


def assert_is_gradient(found, loss, model):
    """By central differences."""
    arrays = [each.astype(np.float64) for each in constants(model)]
    for array, gradient in zip(arrays, found, strict=True):
        for at in np.ndindex(array.shape):
            ends = []
            for nudge in (1e-5, -2e-5, 1e-5):
                array[at] += nudge
                ends.append(loss(*arrays))
            assert gradient[at] == pytest.approx((ends[0] - ends[1]) / 2e-5, abs=2e-5)


def test_a_class_weight_multiplies_its_samples_cross_entropy():
    weights = np.array([0.5, 1, 4])

    def loss(w, b):
        scores = X @ w.T + b
        return np.mean(weights[LABELS] * (np.log(np.exp(scores).sum(1)) - scores[np.arange(6), LABELS]))

    found, reported, _ = step_of(linear(), LABELS, class_weights=[*weights])
    assert reported == pytest.approx(loss(*constants(linear())), 1e-5)
    assert_is_gradient(found, loss, linear())


def test_one_output_has_a_weight_for_no_and_one_for_yes():
    model, is_yes = linear(ops.Logistic(), outputs=1), LABELS == 1

    def loss(w, b):
        chance = 1 / (1 + np.exp(-(X @ w.T + b)[:, 0]))
        return -np.mean(np.where(is_yes, 3 * np.log(chance), 0.5 * np.log(1 - chance)))

    found, reported, _ = step_of(model, is_yes[:, None] * 1.0, loss="binary_cross_entropy", class_weights=[0.5, 3])
    assert reported == pytest.approx(loss(*constants(model)), 1e-5)
    assert_is_gradient(found, loss, model)


def test_balanced_weights_give_each_class_the_same_total():
    labels = np.array([0] * 6 + [1] * 2 + [2])
    for given in (labels, np.eye(3)[labels]):
        assert weights_of("balanced", Classes(linear(), [given])) == pytest.approx([0.5, 1.5, 3])


def test_dropout_masks_the_last_layers_input_in_training_alone(monkeypatch):
    mask = 2.0 * (noise(6, 1, 4, seed=3) > 0).astype(np.float32)
    monkeypatch.setattr("edgewise.training.dropout.Dropout.drawn", lambda *_: mask)
    targets = noise(6, 3, seed=1)
    found, _, learner = step_of(linear(), targets, loss="mse", dropout=0.5)
    assert_is_gradient(found, lambda w, b: np.mean(((X * mask[:, 0]) @ w.T + b - targets) ** 2), linear())
    w, b = constants(learner.trained([]))
    whole = learner.loss(Batch(learner.features([X]), [targets], np.arange(6)))
    assert whole == pytest.approx(np.mean((X @ w.T + b - targets) ** 2), 1e-5)


def test_a_dropout_mask_drops_its_share_and_keeps_the_mean():
    learner = Learner(linear(), Method(dropout=0.25, batch_size=6), 1, None)
    mask = learner._dropout.drawn(5000, np.random.default_rng(0))
    assert (np.mean(mask == 0), mask.mean()) == pytest.approx((0.25, 1), abs=0.02)


def test_quantization_aware_training_computes_what_the_file_does(tmp_path):
    """With steps so coarse that the float twin is far from it."""
    net, grid = Builder(), edgewise.Quantization.of
    x = net.input((1, 4), "int8", grid(1 / 32, 0))
    x = net.layer(ops.Dense(), x, noise(5, 4), quantization=grid(1.0, 125))
    edgewise.save(net.model(net.layer(ops.Dense(), x, noise(3, 5), quantization=grid(1 / 8, 0))), tmp_path / "m.tflite")
    model, stored = edgewise.load(tmp_path / "m.tflite"), np.round(X * 32).astype(np.int8)
    real = np.array([litert(model.source.content, [row[None]])[0] for row in stored]) / 8
    plain, aware = (Learner(model, Method(batch_size=6, quantization_aware=each), 1, None) for each in (False, True))
    errors = [np.abs(each.scores(each.features([stored]))[0] - real).max() for each in (plain, aware)]
    assert errors[1] <= 1 / 16 + 1e-4 < errors[0] / 4

    losses = [aware.learn(aware.features([stored]), [LABELS], 0.03) for _ in range(60)]
    new = aware.trained([[row] for row in aware.features([stored])[0]])
    assert losses[-1] < losses[0] / 2
    old_hidden, new_hidden = (each.graph.nodes[0] for each in (model, new))
    assert new_hidden.output.type == old_hidden.output.type
    assert not np.allclose(real_elements(new_hidden.operands[1]), real_elements(old_hidden.operands[1]), atol=0.05)
    chosen = [litert(edgewise.formats.encode(new), [row[None]])[0].argmax() for row in stored]
    assert chosen == [*aware.scores(aware.features([stored]))[0].argmax(-1).ravel()]


@pytest.mark.parametrize("is_planar", [False, True])
def test_a_shift_and_a_flip_move_the_picture_and_repeat_its_edge(is_planar):
    picture = np.arange(24 * 12 * 3, dtype=np.float32).reshape(24, 12, 3)
    padded = np.pad(picture, ((2, 2), (1, 1), (0, 0)), "edge")
    moves = [
        padded[top : top + 24, left : left + 12][:, ::way] for top in range(5) for left in range(3) for way in (1, -1)
    ]
    order = (2, 0, 1) if is_planar else (0, 1, 2)
    batch = np.repeat(picture.transpose(order)[None, None], 400, 0)
    augment = Augmentation(("shift", "flip"), Builder().input(batch.shape[1:]))
    found = {each.tobytes() for each in augment(batch, np.random.default_rng(0))}
    assert found == {each.transpose(order).tobytes() for each in moves}


def test_color_changes_each_channel_by_a_gain_and_an_offset():
    batch = pictures(4)[0][:, None]
    changed = Augmentation(("color",), Builder().input((1, 8, 8, 3)))(batch, np.random.default_rng(0))
    for old, new in zip(*(np.moveaxis(each, -1, 1).reshape(12, -1) for each in (batch, changed)), strict=True):
        assert np.corrcoef(old, new)[0, 1] > 0.9999 and 1e-3 < np.abs(new - old).max() < 0.3


@pytest.fixture
def colors(tmp_path):
    edgewise.save(classifier("int8"), tmp_path / "m.tflite")
    return tmp_path / "m.tflite", class_folders(tmp_path / "colors"), tmp_path / "out.tflite"


def test_all_of_them_together_learn_and_resume_to_the_same_bits(colors, tmp_path):
    flags = {
        "augment": ["shift,flip", "colour"],
        "dropout": 0.1,
        "quantization_aware": True,
        "class_weights": "balanced",
    }
    flags |= QUICK | {"new_head": True, "checkpoint_every": 0}
    assert edgewise.train(*colors, **flags).accuracy == 1
    whole = colors[2].read_bytes()

    def stop(title, done):
        if title.startswith("Epoch 3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        edgewise.train(*colors, progress=stop, **flags)
    with pytest.raises(EdgewiseError, match="another augmentation"):
        edgewise.train(*colors, resume=True, **flags | {"augment": []})
    edgewise.train(*colors, resume=True, **flags)
    assert colors[2].read_bytes() == whole
    edgewise.train(*colors, **flags | {"augment": []})
    assert colors[2].read_bytes() != whole


def test_a_separate_validation_set_is_matched_by_class_name(colors, tmp_path):
    held = class_folders(tmp_path / "held", ("green", "red"), each=4)
    result = edgewise.train(*colors, validation_data=held, new_head=True, **QUICK)
    assert (result.preparation.samples, result.preparation.validation_samples, result.accuracy) == (30, 8, 1)
    shutil.move(held / "red", held / "blue")
    assert edgewise.train(*colors, validation_data=held, new_head=True, **QUICK).accuracy <= 0.5
    shutil.move(held / "blue", held / "pink")
    with pytest.raises(EdgewiseError, match="held: the training data has no class 'pink'"):
        edgewise.train(*colors, validation_data=held, new_head=True, **QUICK)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"augment": ["rotate"]}, "no augmentation 'rotate'"),
        ({"dropout": 1}, "dropout cannot be 1"),
        ({"class_weights": "1,2"}, "3 classes, and --class-weights has 2"),
        ({"class_weights": "heavy"}, "is not a list"),
        ({"class_weights": [1, 1, 1], "loss": "mse"}, "mse has no classes"),
        ({"quantization_aware": True}, "these layers are float"),
    ],
)
def test_a_bad_flag_names_its_cause(colors, flags, cause):
    with pytest.raises(EdgewiseError, match=cause):
        edgewise.train(classifier(), *colors[1:], **QUICK, **flags)
