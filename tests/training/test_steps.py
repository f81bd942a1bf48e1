"""One step at a time: optimizers and losses against their formulas in float64."""

import numpy as np
import pytest
from training.tiny import constants, linear, noise

from edgewise import Builder, EdgewiseError, Trainer, ops
from edgewise.training import step as stepping
from edgewise.training.optimizers import OPTIMIZERS, SCHEDULES

X, Y, LABELS = noise(6, 4), noise(6, 3, seed=1), np.array([0, 2, 1, 1, 2, 0])
ONE_HOT, RATE = np.eye(3)[LABELS], 0.05


def gradients_of_mse(weights, bias):
    error = (X @ weights.T + bias - Y) * 2 / Y.size
    return [error.T @ X, error.sum(0)]


def sgd(w, g, state, t, momentum=0.0, weight_decay=0.0):
    state["v"] = momentum * state.get("v", 0) + g + weight_decay * w
    return w - RATE * state["v"]


def adam(w, g, state, t, momentum=0.9, weight_decay=0.0):
    g = g + weight_decay * w
    state["m"] = momentum * state.get("m", 0) + (1 - momentum) * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g**2
    return w - RATE * state["m"] / (1 - momentum**t) / (np.sqrt(state["v"] / (1 - 0.999**t)) + 1e-8)


def adamw(w, g, state, t, weight_decay=0.01):
    return adam(w, g, state, t) - RATE * weight_decay * w


def muon(w, g, state, t):
    """On the singular values, which the Newton-Schulz iteration leaves the vectors of."""
    if g.ndim < 2:
        return adam(w, g, state, t)
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    u, sizes, v = np.linalg.svd(0.9 * state["m"] + 0.1 * g, full_matrices=False)
    sizes = sizes / np.linalg.norm(sizes)
    for _ in range(5):
        sizes = 3.4445 * sizes - 4.7750 * sizes**3 + 2.0315 * sizes**5
    return w - RATE * (u * sizes) @ v * np.sqrt(max(g.shape))


def rmsprop(w, g, state, t, momentum=0.0):
    state["square"] = 0.9 * state.get("square", 0) + 0.1 * g**2
    return sgd(w, g / (np.sqrt(state["square"]) + 1e-8), state, t, momentum)


def adagrad(w, g, state, t):
    state["sum"] = state.get("sum", 0) + g**2
    return w - RATE * g / (np.sqrt(state["sum"]) + 1e-10)


def adadelta(w, g, state, t):
    state["g"] = 0.95 * state.get("g", 0) + 0.05 * g**2
    change = -np.sqrt(state.get("dx", 0) + 1e-6) / np.sqrt(state["g"] + 1e-6) * g
    state["dx"] = 0.95 * state.get("dx", 0) + 0.05 * change**2
    return w + RATE * change


PUBLISHED = {each.__name__: each for each in (sgd, adam, adamw, muon, rmsprop, adagrad, adadelta)}
VARIANTS = [
    ("sgd", {"momentum": 0.8, "weight_decay": 0.1}),
    ("adam", {"momentum": 0.5, "weight_decay": 0.3}),
    ("adamw", {"weight_decay": 0.3}),
    ("rmsprop", {"momentum": 0.7}),
]


def assert_moved_alike(trainer, start, expected, rtol=2e-4):
    for found, first, last in zip(constants(trainer.model()), start, expected, strict=True):
        np.testing.assert_allclose(found - first, last - first, rtol=rtol, atol=1e-6)


@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in OPTIMIZERS), *VARIANTS])
def test_an_optimizer_follows_its_published_update(name, settings):
    trainer = Trainer(linear(), "mse", name, RATE, 6, 1, **settings)
    start = expected = [array.astype(np.float64) for array in constants(linear())]
    states = [{}, {}]
    for t in range(1, 8):
        trainer.step([X], [Y])
        triples = zip(expected, gradients_of_mse(*expected), states, strict=True)
        expected = [PUBLISHED[name](*each, t, **settings) for each in triples]
    assert_moved_alike(trainer, start, expected)


@pytest.mark.parametrize("limits", [{"clip_norm": 0.5}, {"clip_norm": 100}, {"clip_value": 0.2}])
def test_gradients_are_clipped(limits):
    trainer, start = Trainer(linear(), "mse", "sgd", 1, 6, 1, **limits), constants(linear())
    trainer.step([X], [Y])
    gradients, bound = gradients_of_mse(*start), limits.get("clip_value", np.inf)
    share = min(limits.get("clip_norm", np.inf) / np.sqrt(sum(np.sum(g**2) for g in gradients)), 1)
    assert_moved_alike(
        trainer, start, [w - np.clip(g * share, -bound, bound) for w, g in zip(start, gradients, strict=True)]
    )


def test_a_schedule_scales_each_step():
    trainer, start = Trainer(linear(), "mse", "sgd", 1, 6, 1, schedule=lambda t: [0, 0.25][t]), constants(linear())
    assert trainer.step([X], [Y]) == trainer.step([X], [Y])
    assert_moved_alike(trainer, start, [w - g / 4 for w, g in zip(start, gradients_of_mse(*start), strict=True)])


def test_the_named_schedules():
    shares = {name: [schedule(done) for done in (0, 0.5, 0.9)] for name, schedule in SCHEDULES.items()}
    assert shares == {
        "constant": [1, 1, 1],
        "cosine": pytest.approx([1, 0.5, 0.024472], abs=1e-6),
        "linear": pytest.approx([1, 0.5, 0.1]),
        "exponential": pytest.approx([1, 0.1, 0.015849], abs=1e-6),
        "step": pytest.approx([1, 0.1, 0.01]),
    }


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def logistic(z):
    return 1 / (1 + np.exp(-z))


def categorical(p, targets=ONE_HOT):
    return -(targets * np.log(p)).sum(-1).mean()


def binary(p, targets=ONE_HOT):
    return -(targets * np.log(p) + (1 - targets) * np.log(1 - p)).mean()


SOFT = np.abs(np.tanh(Y))
LOSSES = {
    "logits": ((), "cross_entropy", {}, LABELS, lambda z: categorical(softmax(z))),
    "one-hot rows": ((ops.Softmax(),), "cross_entropy", {}, ONE_HOT, lambda z: categorical(softmax(z))),
    "beta": ((ops.Softmax(beta=0.5),), "cross_entropy", {}, LABELS, lambda z: categorical(softmax(z / 2))),
    "log softmax": ((ops.LogSoftmax(),), "cross_entropy", {}, LABELS[:, None], lambda z: categorical(softmax(z))),
    "rows that do not add up to 1": ((), "cross_entropy", {}, SOFT, lambda z: categorical(softmax(z), SOFT)),
    "smoothed": (
        (),
        "cross_entropy",
        {"label_smoothing": 0.3},
        LABELS,
        lambda z: categorical(softmax(z), ONE_HOT * 0.7 + 0.1),
    ),
    "summed": ((), "cross_entropy", {"reduction": "sum"}, LABELS, lambda z: 6 * categorical(softmax(z))),
    "binary logits": ((), "binary_cross_entropy", {}, SOFT, lambda z: binary(logistic(z), SOFT)),
    "binary logistic": ((ops.Logistic(),), "binary_cross_entropy", {}, LABELS, lambda z: binary(logistic(z))),
    "binary smoothed": (
        (),
        "binary_cross_entropy",
        {"label_smoothing": 0.2},
        LABELS,
        lambda z: binary(logistic(z), ONE_HOT * 0.8 + 0.1),
    ),
    "binary softmax": ((ops.Softmax(),), "binary_cross_entropy", {}, LABELS, lambda z: binary(softmax(z))),
    "mse softmax": ((ops.Softmax(),), "mse", {}, LABELS, lambda z: np.mean((softmax(z) - ONE_HOT) ** 2)),
    "mse logistic": ((ops.Logistic(),), "mse", {"reduction": "sum"}, Y, lambda z: np.sum((logistic(z) - Y) ** 2)),
}


def assert_descends(trainer, start, targets, formula):
    """A step of plain SGD at rate 1 gives the formula's value, and moves by its finite differences."""
    weights, bias = (array.astype(np.float64) for array in start)
    logits, nudges = X @ weights.T + bias, np.eye(len(X) * len(bias)).reshape(-1, len(X), len(bias)) * 1e-6
    slopes = np.reshape([formula(logits + nudge) - formula(logits - nudge) for nudge in nudges], logits.shape) / 2e-6
    assert trainer.step([X], [targets]) == pytest.approx(formula(logits), rel=1e-4)
    assert_moved_alike(trainer, start, [weights - slopes.T @ X, bias - slopes.sum(0)], rtol=2e-3)


@pytest.mark.parametrize("case", LOSSES)
def test_a_loss_has_its_value_and_its_gradient(case):
    last, loss, settings, targets, formula = LOSSES[case]
    assert_descends(Trainer(linear(*last), loss, "sgd", 1, 6, 1, **settings), constants(linear()), targets, formula)


@pytest.mark.parametrize("last", [(), (ops.Softmax(),)])
def test_a_reshape_of_the_logits_says_what_a_row_is(last):
    net, labels = Builder(), np.arange(18).reshape(6, 3) % 4 // 2
    y = net.apply(ops.Reshape(), net.layer(ops.Dense(), net.input((1, 4)), noise(6, 4), noise(6)), [1, 3, 2])
    model = net.model(net.apply(*last, y) if last else y)
    trainer = Trainer(model, "cross_entropy", "sgd", 1, 6, 1)
    assert_descends(
        trainer, constants(model), labels, lambda z: categorical(softmax(z.reshape(6, 3, 2)), np.eye(2)[labels])
    )


def test_a_model_that_gives_only_its_choice_trains_the_scores_behind_it():
    net = Builder()
    model = net.model(net.apply(ops.ArgMax(), net.layer(ops.Dense(), net.input((1, 4)), noise(3, 4), noise(3)), [1]))
    trainer = Trainer(model, "cross_entropy", "sgd", 1, 6, 1)
    assert_descends(trainer, constants(model), LABELS, lambda z: categorical(softmax(z)))


def test_a_batch_of_another_size_is_taken_in_parts(monkeypatch):
    monkeypatch.setattr(stepping, "TARGETS_AT_ONCE", 1)
    trainer = Trainer(linear(), "cross_entropy", "sgd", 1, 4, 1)
    assert_descends(trainer, constants(linear()), LABELS, lambda z: categorical(softmax(z)))


def test_several_outputs_add_their_losses():
    net = Builder()
    y = net.layer(ops.Dense(), net.input((1, 4), name="x"), noise(3, 4), noise(3))
    trainer = Trainer(net.model(y, net.apply(ops.Logistic(), y)), "mse", "sgd", 1, 6, 1)
    logits = X @ noise(3, 4).T + noise(3)
    expected = np.mean((logits - Y) ** 2) + np.mean((logistic(logits) - SOFT) ** 2)
    assert trainer.step({"x": X}, [Y, SOFT]) == pytest.approx(expected, rel=1e-5)


def test_a_logistic_under_a_loss_of_many_classes_is_warned_of():
    with pytest.warns(UserWarning, match="sigmoid, so its classes are independent"):
        Trainer(linear(ops.Logistic()), "cross_entropy", batch_size=6, threads=1)


@pytest.mark.parametrize(
    ("inputs", "targets", "cause"),
    [
        ([X, X], [LABELS], "takes 1 input, not 2"),
        ([X[:, :3]], [LABELS], "takes Nx4 for N samples, but the array is 6x3"),
        ([X[:0]], [LABELS[:0]], "at least 1"),
        ([X], [LABELS, LABELS], "must be a list of 1"),
        ([X], [LABELS[:5]], "6 samples but 5 targets"),
        ([X], [LABELS + 1], "label 3 is not one of the model's classes, 0 to 2"),
        ([X], [LABELS - 1], "label -1 is not"),
        ([X], [LABELS + 0.5], "label 0.5 is not"),
        ([X], [LABELS.astype(str)], "not all finite numbers"),
        ([X], [np.ones((6, 4))], "each target is 4, but the output is 1x3"),
        ([X], [Y], "needs targets from 0 to 1"),
        ([X * np.float32("nan")], [LABELS], "the loss is nan at step 1; a sample holds NaN"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(inputs, targets, cause):
    trainer = Trainer(linear(), "cross_entropy", "sgd", 1, 6, 1)
    with pytest.raises(EdgewiseError, match=cause):
        trainer.step(inputs, targets)
    assert_descends(trainer, constants(linear()), LABELS, lambda z: categorical(softmax(z)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loss": "hinge"}, "no loss 'hinge'; choose from cross_entropy"),
        ({"optimizer": "lion"}, "no optimizer 'lion'"),
        ({"optimizer": "adagrad", "momentum": 0.9}, "adagrad has no momentum"),
        ({"learning_rate": float("nan")}, "learning rate cannot be nan"),
        ({"batch_size": 0}, "batch size cannot be 0"),
        ({"layers": "first:1"}, "not a valid choice of layers"),
        ({"layers": "last:2"}, "only 1 layer with weights"),
        ({"batch_norm": "live"}, "no batch norm"),
        ({"ram": "100"}, r"needs at least [\d,]+ B, not 100 B"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(EdgewiseError, match=cause):
        Trainer(linear(), **{"batch_size": 6, "threads": 1} | settings)


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    trainer = Trainer(linear(), "mse", "sgd", 1e38, 6, 1)
    trainer.step([X * 100], [Y])
    with pytest.raises(EdgewiseError, match="lower the learning rate"):
        trainer.save(tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())
