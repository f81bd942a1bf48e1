"""Training a network that has been cut, by the clock, from labels and from the original's outputs."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgewise import ops
from edgewise.compression.lessons import Lessons
from edgewise.compression.moments import Moments, moments_of
from edgewise.compression.network import Network
from edgewise.graph import Array, Model
from edgewise.training.frozen_split import Parameter
from edgewise.training.learner import Learner, Method
from edgewise.training.predicting import Score

RATE, WEIGHT_DECAY, BATCH = 0.006, 0.05, 64
"""A step moves a filter by up to so much of its size, and its bias by as much of the filter's response."""
OPTIMIZER = "muon"
_MOST_EPOCHS, _LEAST_STEPS = 200, 4000
"""Training ends early once it has had both."""
_MOMENT_SAMPLES = 192
PRELOADED = 8000
"""Samples that are read before the clock starts, so that a short trial at a new size is a fair one."""
_WARM_UP = 0.03


class Student:
    def __init__(self, network: Network, lessons: Lessons, quantized: Model | None = None) -> None:
        """With `quantized`, that form of the network is trained, with its rounding."""
        self.lessons, self._network, self.label = lessons, network, lessons.label
        self._moments: Mapping[str, Moments] | None = None
        self.arrays: dict[str, Array] = {}
        """The weights and biases, which may be changed in place."""
        scales = _rate_scales(network, self.moments())
        batch = BATCH if len(lessons.examples.training) >= 64 * BATCH else BATCH // 2
        method = Method(
            loss=lessons.loss,
            optimizer=OPTIMIZER,
            batch_size=batch,
            weight_decay=WEIGHT_DECAY,
            quantization_aware=quantized is not None,
        )

        def scale(parameter: Parameter) -> Array:
            size = np.sqrt(np.mean(np.square(parameter.initial)))
            return scales.get(parameter.stored.name, np.asarray(size))

        self.learner = Learner(quantized or Model((network.graph,)), method, lessons.threads, None, scale, self.label)
        self.arrays = {
            each.stored.name: self.learner.state[f"parameter/{i}"]
            for i, each in enumerate(self.learner.split.parameters)
        }

    def network(self) -> Network:
        return self._network.holding({name: array.copy() for name, array in self.arrays.items()})

    def moments(self) -> Mapping[str, Moments]:
        if self._moments is None:
            network, examples = self.network(), self.lessons.examples
            samples = examples.each(network.graph.inputs, examples.training[:_MOMENT_SAMPLES])
            self._moments = moments_of(network, samples, self.lessons.threads)
        return self._moments

    def train(
        self,
        seconds: float,
        rate: float = 1,
        done: float = 0,
        rows: Array | None = None,
        each_step: Callable[[float], None] = lambda _: None,
    ) -> None:
        """The rate falls in a straight line to nothing. It starts with the share `done`, and reports that share."""
        if seconds <= 0:
            return
        learner, inputs, size = self.learner, self._network.graph.inputs, self.learner.method.batch_size
        rows = self.lessons.examples.training if rows is None else rows
        self.lessons.examples.load(inputs, rows[:PRELOADED])
        start, most = time.monotonic() - done * seconds, max(_MOST_EPOCHS * len(rows) / size, _LEAST_STEPS)
        for step, (batch, targets) in enumerate(self.lessons.batches(inputs, size, rows), round(done * most)):
            if (done := max((time.monotonic() - start) / seconds, step / most)) >= 1:
                return
            share = min((done + 1e-3) / _WARM_UP, (learner.steps + 1) / 20, (1 - done) / (1 - _WARM_UP), 1)
            learner.learn(learner.features(batch), targets, RATE * rate * share)
            self._moments = None
            each_step(done)

    def scores(self, inputs: Sequence[Array]) -> list[Array]:
        return self.learner.scores(self.learner.features(inputs))

    def score(self) -> Score:
        """On the validation samples."""
        loss, rows = self.learner.losses[0], self.lessons.examples.validation
        return self.lessons.score(
            self._network.graph.inputs, lambda inputs: loss.expected(self.scores(inputs)[0]), rows
        )

    def seconds_a_sample(self) -> float:
        """Without learning."""
        examples = self.lessons.examples
        inputs, start = (
            examples.inputs(self._network.graph.inputs, examples.training[: BATCH // 2]),
            time.perf_counter(),
        )
        self.scores(inputs)
        return (time.perf_counter() - start) / len(inputs[0])


def _rate_scales(network: Network, moments: Mapping[str, Moments]) -> dict[str, Array]:
    """As if each channel had been normalized, which a folded batch norm no longer does."""
    scales = {}
    for name, node in network.layers.items():
        assert isinstance(node.op, ops.Linear)
        weights, axis = node.operands[1].array, node.op.channel_axis
        inputs = np.resize(_floored(np.sqrt(np.maximum(moments[name].squares, 0)), 0.3), weights.shape[-1])
        others = tuple(each for each in range(weights.ndim) if each != axis)
        responses = _floored(np.sqrt(np.square(weights * inputs).sum(others, keepdims=True)), 0.3)
        scales[name] = responses / inputs / math.sqrt(weights.size / weights.shape[axis])
        scales[node.operands[2].name] = responses.ravel()
    return scales


def _floored(sizes: Array, share: float) -> Array:
    return np.asarray(np.maximum(sizes, share * np.median(sizes[sizes > 0]) if sizes.any() else 1))
