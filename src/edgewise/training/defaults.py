"""What `train` chooses when it is not told, so that the plain command works on a deployed model."""

from collections.abc import Sequence

import numpy as np

from edgewise import ops
from edgewise.graph import Array, Model, Node, Value
from edgewise.passes.inline import inline
from edgewise.training.frozen_split import Parameter
from edgewise.training.learner import RateScale
from edgewise.training.outputs import is_score, last_operation
from edgewise.training.predicting import as_real
from edgewise.units import ceil_div

RATE = 0.01
"""The relative learning rate: a step moves a filter by about this fraction of its RMS."""
HEAD = BIAS = 0.3
"""The RMS that is assumed for a new head and for a bias."""
DISTILLATION_RATE = 0.002
"""Lower, since the student starts close to its teacher."""
SPREAD = 120
"""The sum of the standard deviations of the features for which `HEAD` is right, as in a small MobileNet."""
STEPS, HEAD_STEPS = 1000, 5000
ADAPTIVE = ("adam", "adamw", "muon", "rmsprop")
"""The optimizers whose steps are about as long as the rate, whatever the gradient."""
EPOCHS = (5, 200)


def usual_loss(model: Model, targets: Sequence[Array]) -> str:
    """By the last operator, and else by whether the targets look like classes. Outputs that differ get mse."""
    graph = inline(model.graph)
    producers = graph.producers()
    lasts = [last_operation(value, producers) for value in graph.outputs]
    scored = [i for i, value in enumerate(graph.outputs) if is_score(value, lasts[i])]
    given = [targets[i] for i in scored] if len(targets) == len(lasts) else [*targets, *[None] * len(scored)]
    losses = {_loss_for(graph.outputs[i], lasts[i], each) for i, each in zip(scored, given, strict=False)}
    return "mse" if len(losses) > 1 else next(iter(losses), "cross_entropy")


def _loss_for(output: Value, last: Node | None, targets: Array | None) -> str:
    op, rows = last and last.op, np.zeros(0) if targets is None else np.asarray(targets[:256])
    if rows.dtype.kind not in "biuf":
        return "cross_entropy"
    is_unit, is_whole = bool(np.all((rows >= 0) & (rows <= 1))), rows.size > 0 and bool(np.all(np.round(rows) == rows))
    is_numbered = is_whole and rows[0].size < output.type.size
    if isinstance(op, ops.Logistic) and (is_unit or is_numbered):
        return "binary_cross_entropy"
    is_one_hot = is_unit and rows.ndim > 1 and rows.shape[-1] > 1 and np.allclose(rows.sum(-1), 1)
    if is_numbered or is_one_hot or (isinstance(op, ops.Softmax | ops.LogSoftmax) and is_unit):
        return "cross_entropy"
    return "binary_cross_entropy" if is_unit and rows.dtype.kind in "biu" else "mse"


def head_rate(feature: Value, samples: Array) -> float:
    """For a new head that trains alone. Features that vary less need larger weights, and so longer steps."""
    spread = as_real(feature, samples[:: max(len(samples) // 128, 1)]).std(0, dtype=np.float64).sum()
    return RATE * float(np.clip(SPREAD / (spread or SPREAD), 1, 100))


def usual_epochs(samples: int, batch_size: int, *, is_head_only: bool) -> int:
    """A head alone takes more steps, and each is far quicker."""
    return int(np.clip(ceil_div((HEAD_STEPS if is_head_only else STEPS) * batch_size, samples), *EPOCHS))


def usual_patience(epochs: int) -> int:
    """Long, since a schedule's last epochs are often its best."""
    return max(epochs // 2, 5)


def rate_scale(head: Sequence[Value], kept_classes: int, *, is_relative: bool) -> RateScale:
    """Relative steps follow each filter's size, since a folded batch norm leaves filters of very different sizes.

    A new head has no size yet. Its first `kept_classes` do not move at all.
    """

    def of(parameter: Parameter) -> Array | None:
        weights, axis = parameter.initial, parameter.channel_axis
        if any(parameter.stored.data is value.data for value in head):
            classes = _class_axis(weights, kept_classes) if kept_classes else 0
            is_new = np.arange(weights.shape[classes]) >= kept_classes
            return (is_new * (HEAD if is_relative else 1)).reshape(
                [-1 if each == classes else 1 for each in range(weights.ndim)]
            )
        if not (is_relative and parameter.is_weight):
            return np.asarray(BIAS) if is_relative else None
        overall = np.sqrt(np.mean(np.square(weights, dtype=np.float64))) or HEAD
        others = tuple(each for each in range(weights.ndim) if each != axis)
        own = np.sqrt(np.mean(np.square(weights, dtype=np.float64), others, keepdims=True))
        return np.where(own > 0, own, overall)

    return of


def _class_axis(weights: Array, kept: int) -> int:
    """That along which the new classes have been added, as zeros."""
    longer = [axis for axis, size in enumerate(weights.shape) if size > kept]
    return next((axis for axis in longer if not np.moveaxis(weights, axis, 0)[kept:].any()), 0)
