"""Synthetic features of the old classes, replayed to prevent catastrophic forgetting when classes are added."""

import numpy as np

from edgewise.graph import Array, Value
from edgewise.ops.common import real_elements, store
from edgewise.training.learner import Learner
from edgewise.units import ceil_div

ASCENT_STEPS = 30
CONFIDENCE = 0.999
PROBES_AT_ONCE = 256


def replay_features(
    learner: Learner, features: Array, classes: Array, old_count: int, seed: int
) -> tuple[Array, Array]:
    """About as many synthetic features as there are real ones, with their labels, spread over `classes`.

    Each starts as the mean of two real ones, and follows the gradient until the old head is confident of its class.
    """
    (feature,), rng = learner.split.features, np.random.default_rng(seed)
    real = real_elements(Value(feature.type.reshaped(features.shape), data=features)).reshape(len(features), -1)
    weights, bias = _old_head(learner, feature, real.shape[1], old_count)
    labels = np.resize(classes, max(len(features), 4 * len(classes)))
    made = (real[rng.integers(len(real), size=len(labels))] + real[rng.integers(len(real), size=len(labels))]) / 2
    spread, wanted = real.std(0), labels[:, None] == np.arange(old_count)
    low, high, stride = real.min(), real.max(), np.linalg.norm(spread) / 8
    for _ in range(ASCENT_STEPS):
        logits = made @ weights + bias
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
        gradient = (wanted - probabilities) @ weights.T * spread**2
        is_unsure = probabilities[wanted] < CONFIDENCE
        made = np.clip(
            made + gradient * (stride * is_unsure / (np.linalg.norm(gradient, axis=1) + 1e-30))[:, None], low, high
        )
    return store(made.reshape(-1, *feature.shape), feature.type.reshaped((len(made), *feature.shape))), labels


def _old_head(learner: Learner, feature: Value, size: int, classes: int) -> tuple[Array, Array]:
    """As a matrix and a bias, recovered by running it on unit vectors, whatever form the file gives it."""
    step = feature.type.scale if feature.type.is_quantized else 1

    def scores(units: Array) -> Array:
        probes = ((units[:, None] == np.arange(size)) * np.float32(step)).reshape(-1, *feature.shape)
        return learner.scores([store(probes, feature.type.reshaped(probes.shape))])[0][:, 0, :classes]

    units = np.arange(-1, size)  # -1 is the zero vector, which gives the bias
    found = np.concatenate([*map(scores, np.array_split(units, ceil_div(len(units), PROBES_AT_ONCE)))])
    return (found[1:] - found[0]) / step, found[0]
