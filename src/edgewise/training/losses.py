"""Losses. Each finds the tensor that it should read, and gives its value in NumPy and its gradient as a formula."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from edgewise import ops
from edgewise.data.arrays import squeezed
from edgewise.errors import InputError
from edgewise.graph import Array, Node, Operator, Value
from edgewise.ops.algebra import Term
from edgewise.ops.common import integers
from edgewise.units import format_shape

_MARGIN = 1e-7
"""Keeps a probability away from 0 and 1."""
_OUTPUT_ACTIVATIONS = (ops.Softmax, ops.LogSoftmax, ops.Logistic)


class Loss(ABC):
    """Of one output. It reads `scores` as rows of classes, a row for each position in a sample."""

    absorbs: ClassVar[tuple[type[Operator], ...]] = ()
    """A last operator of these kinds is fused into the loss, which then reads logits."""

    def __init__(
        self, output: Value, producers: Mapping[Value, Node], smoothing: float = 0.0, *, imitates: bool = False
    ) -> None:
        """If it `imitates`, its targets are another model's outputs, of the same kind as this one's."""
        self.output, self.smoothing, self.imitates = output, smoothing, imitates
        self._movements: list[Node] = []
        value = output
        while (last := producers.get(value)) and last.op.is_layout_change:
            value = last.operands[0]
            self._movements.append(last)
        self.last = last and last.op
        if not isinstance(self.last, _OUTPUT_ACTIVATIONS):  # then a reshape that regroups axes defines the rows
            self._movements = list(itertools.takewhile(_keeps_axes, self._movements))
            value = self._movements[-1].operands[0] if self._movements else output
        self.is_fused = isinstance(self.last, self.absorbs)
        self.scores = last.operands[0] if last and self.is_fused else value
        self.classes = next((size for size in reversed(self.scores.shape) if size > 1), 1)
        self.rows = self.scores.type.size // self.classes
        self.class_weights: Array | None = None

    def weigh(self, weights: Sequence[float]) -> None:
        """One output that says yes or no has two classes."""
        if weights and len(weights) != (count := max(self.classes, 2)):
            raise InputError(f"it has {count} classes, and --class-weights has {len(weights)}; give one for each")
        self.class_weights = np.array(weights, np.float32) if weights else None

    @property
    def terms(self) -> int:
        """How many numbers of each sample a mean is taken over."""
        return self.rows * self.classes

    @property
    def warning(self) -> str | None:
        return None

    @abstractmethod
    def total(self, scores: Array, targets: Array) -> float: ...

    @abstractmethod
    def gradient(self, scores: Term, targets: Term) -> Term:
        """Of the total."""

    def targets(self, given: Array) -> Array:
        """As `total` and `gradient` take them."""
        return self.wanted(given)

    def wanted(self, given: Array) -> Array:
        """Before any smoothing."""
        return self.found(given) if self.imitates else self.dense(given)

    def found(self, outputs: Array) -> Array:
        """A model's outputs, in the shape and on the scale of the targets. Some models give only class numbers."""
        return self.dense(outputs) if self._are_labels(outputs) else self.as_targets(self.dense(outputs))

    def as_targets(self, outputs: Array) -> Array:
        return outputs

    def expected(self, scores: Array) -> Array:
        """The targets for which these scores have the least loss."""
        return scores

    def dense(self, given: Array) -> Array:
        """As float32 [samples, rows, classes], from numbers in the output's shape or from class numbers."""
        samples, each = len(given), math.prod(given.shape[1:])
        if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
            raise InputError("the targets are not all finite numbers; check how they were made")
        if self._are_labels(given):
            dense = self._one_hot(given.reshape(samples, each))
        elif squeezed(given.shape[1:]) in (squeezed(self.output.shape), (self.output.type.size,)):
            dense = self._moved_back(given.reshape(samples, *self.output.shape))
        else:
            each_is, wanted = format_shape(given.shape[1:]), format_shape(self.output.shape)
            raise InputError(f"each target is {each_is}, but the output is {wanted}; give that shape, or class numbers")
        return dense.reshape(samples, self.rows, self.classes).astype(np.float32)

    def _are_labels(self, given: Array) -> bool:
        return math.prod(given.shape[1:]) == self.rows and self.classes > 1

    def _one_hot(self, labels: Array) -> Array:
        if len(wrong := labels[(labels < 0) | (labels >= self.classes) | (labels % 1 != 0)]):
            remedy = "number the classes from 0, or use --new-head"
            raise InputError(f"label {wrong[0]} is not one of the model's classes, 0 to {self.classes - 1}; {remedy}")
        return np.asarray(labels[..., None] == np.arange(self.classes))

    def _moved_back(self, targets: Array) -> Array:
        for node in self._movements:
            if isinstance(node.op, ops.Transpose):
                targets = targets.transpose(0, *np.argsort(np.mod(integers(node.operands[1]), targets.ndim - 1)) + 1)
            targets = targets.reshape(len(targets), *node.operands[0].shape)
        return targets


def _keeps_axes(node: Node) -> bool:
    return isinstance(node.op, ops.Transpose) or squeezed(node.operands[0].shape) == squeezed(node.output.shape)


def _probabilities(targets: Array) -> Array:
    if targets.min() < 0 or targets.max() > 1:
        found = f"{targets.min():g} to {targets.max():g}"
        raise InputError(f"cross-entropy needs targets from 0 to 1, not {found}; scale them, or use the loss mse")
    return targets


class MeanSquaredError(Loss):
    def weigh(self, weights: Sequence[float]) -> None:
        if weights:
            raise InputError("the loss mse has no classes; leave out --class-weights, or choose a cross-entropy")

    def total(self, scores: Array, targets: Array) -> float:
        return float(np.square(scores - targets).sum())

    def gradient(self, scores: Term, targets: Term) -> Term:
        return (scores - targets) * 2


class CrossEntropy(Loss):
    """The output is treated as logits, unless a softmax made it."""

    absorbs = (ops.Softmax, ops.LogSoftmax)

    @property
    def terms(self) -> int:
        return self.rows

    @property
    def beta(self) -> float:
        return self.last.beta if isinstance(self.last, ops.Softmax) else 1.0

    @property
    def warning(self) -> str | None:
        if isinstance(self.last, ops.Logistic):
            return "the output is a sigmoid, so its classes are independent; use the loss binary_cross_entropy"
        return "the output has one class, so cross_entropy is always 0" if self.classes == 1 else None

    def targets(self, given: Array) -> Array:
        targets = _probabilities(self.wanted(given)) * (1 - self.smoothing) + self.smoothing / self.classes
        return targets if self.class_weights is None else targets * self.class_weights

    def as_targets(self, outputs: Array) -> Array:
        is_probability = isinstance(self.last, ops.Softmax)
        return outputs if is_probability else np.exp(outputs - np.logaddexp.reduce(outputs, -1, keepdims=True))

    def expected(self, scores: Array) -> Array:
        return np.asarray(np.exp(scores * self.beta - np.logaddexp.reduce(scores * self.beta, -1, keepdims=True)))

    def total(self, scores: Array, targets: Array) -> float:
        lowered = (scores - scores.max(-1, keepdims=True)) * self.beta
        return float((targets * (np.log(np.exp(lowered).sum(-1, keepdims=True)) - lowered)).sum())

    def gradient(self, scores: Term, targets: Term) -> Term:
        return (scores.apply(ops.Softmax(beta=self.beta)) * targets.sum(-1) - targets) * self.beta


class BinaryCrossEntropy(Loss):
    """The output is treated as logits, unless a logistic or a softmax made it. Only the logistic cancels."""

    absorbs = (ops.Logistic,)

    def targets(self, given: Array) -> Array:
        return _probabilities(self.wanted(given)) * (1 - self.smoothing) + self.smoothing / 2

    def as_targets(self, outputs: Array) -> Array:
        return outputs if isinstance(self.last, ops.Logistic | ops.Softmax) else np.exp(-np.logaddexp(0, -outputs))

    def expected(self, scores: Array) -> Array:
        return scores if isinstance(self.last, ops.Softmax) else np.exp(-np.logaddexp(0, -scores))

    def total(self, scores: Array, targets: Array) -> float:
        if isinstance(self.last, ops.Softmax):
            scores = np.log(np.maximum(scores, _MARGIN)) - np.log(np.maximum(1 - scores, _MARGIN))
        no, gain = self._weighing()
        return float(((np.logaddexp(0, scores) - targets * scores) * (no + gain * targets)).sum())

    def gradient(self, scores: Term, targets: Term) -> Term:
        if isinstance(self.last, ops.Softmax):
            plain = (1 - targets) / (1 - scores).at_least(_MARGIN) - targets / scores.at_least(_MARGIN)
        else:
            plain = scores.apply(ops.Logistic()) - targets
        no, gain = map(targets.constant, self._weighing())
        return plain if self.class_weights is None else plain * (no + gain * targets)

    def _weighing(self) -> tuple[float, Array | float]:
        """The weight of a no, and what a yes adds to it. Among several classes, only a yes has its class's weight."""
        if (weights := self.class_weights) is None:
            return 1, 0
        return (weights[0], weights[1] - weights[0]) if self.classes == 1 else (1, weights - 1)


LOSSES: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropy,
    "binary_cross_entropy": BinaryCrossEntropy,
    "mse": MeanSquaredError,
}
