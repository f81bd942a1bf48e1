"""The state of a training run, and its step. `Trainer` and the loop over a data set both drive this."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgewise import jit
from edgewise.data.batches import as_array
from edgewise.engine import Feed
from edgewise.engine.engine import checked_threads
from edgewise.engine.lowering import Setting
from edgewise.engine.session import Session
from edgewise.errors import InputError, UnsupportedError, located
from edgewise.graph import Array, Model, Value
from edgewise.passes.differentiate import NoGradientError
from edgewise.training import memory_budget
from edgewise.training.dropout import Dropout
from edgewise.training.feeding import as_samples
from edgewise.training.frozen_split import FrozenSplit, Parameter, require_gradients
from edgewise.training.graphs import Clipping, Forward, Update, scalar
from edgewise.training.losses import LOSSES
from edgewise.training.optimizers import OPTIMIZERS
from edgewise.training.step import Batch, Step, Times, zeros_like
from edgewise.training.writing import trained_model
from edgewise.units import parse_size

CALIBRATION_SAMPLES = 128
"""A quantized model is calibrated again on this many samples."""
RateScale = Callable[[Parameter], Array | None]
"""Gives what a parameter's rate is multiplied by, in a shape that broadcasts against it."""


class DivergenceError(InputError):
    """A loss or a weight that is no longer finite."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """How a step is taken. `Trainer` describes the fields."""

    loss: str = "cross_entropy"
    optimizer: str = "adam"
    batch_size: int = 32
    layers: str = "all"
    reduction: Literal["mean", "sum"] = "mean"
    label_smoothing: float = 0.0
    momentum: float | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None
    clip_value: float | None = None
    batch_norm: Literal["frozen", "live"] = "frozen"
    imitates: bool = False
    """Distillation: the targets are a teacher's outputs."""
    dropout: float = 0.0
    quantization_aware: bool = False
    class_weights: Sequence[float] = ()

    def __post_init__(self) -> None:
        require_choice(LOSSES, self.loss, "loss")
        require_choice(OPTIMIZERS, self.optimizer, "optimizer")
        require_choice(("mean", "sum"), self.reduction, "reduction")
        require_choice(("frozen", "live"), self.batch_norm, "mode of batch norm")
        require_within("batch size", self.batch_size, 1, 2**24)
        require_within("label smoothing", self.label_smoothing, 0, 1)
        require_within("dropout", self.dropout, 0, 0.9)
        for weight in self.class_weights:
            require_within("weight of a class", weight, 0)
        require_within("momentum", self.momentum, 0, 0.9999)
        if self.momentum is not None and not OPTIMIZERS[self.optimizer].takes_momentum:
            raise InputError(f"the optimizer {self.optimizer} has no momentum; leave it out, or choose another")
        require_within("weight decay", self.weight_decay, 0)
        require_within("clipping norm", self.clip_norm, 0)
        require_within("clipping value", self.clip_value, 0)


def require_choice(choices: Collection[str], name: str, noun: str) -> None:
    if name not in choices:
        raise InputError(f"there is no {noun} '{name}'; choose from {', '.join(choices)}")


def require_within(noun: str, number: float | None, low: float, high: float = math.inf) -> None:
    if number is not None and not (low <= number <= high and math.isfinite(number)):
        raise InputError(
            f"the {noun} cannot be {number}; give at least {low}" + f" and at most {high}" * (high < math.inf)
        )


class Learner:
    def __init__(
        self,
        model: Model,
        method: Method,
        threads: int | None,
        ram: int | str | None,
        rate_scale: RateScale = lambda _: None,
        label: str = "",
        *,
        keeps_best: bool = False,
    ) -> None:
        """If it `keeps_best`, it has room within `ram` for a second copy of the parameters."""
        model.require_weights()
        self.model, self.method, self.label, self.steps = model, method, label or model.label, 0
        self._setting, self._is_live = Setting(jit.host(), checked_threads(threads)), method.batch_norm == "live"
        kind = OPTIMIZERS[method.optimizer]
        self._optimizer = kind(
            kind.weight_decay if method.weight_decay is None else method.weight_decay, method.momentum
        )
        with located(self.label):
            self.split = FrozenSplit(model, method.layers, live_norms=self._is_live, rounds=method.quantization_aware)
            self._tail = self.split.tail()
            self._dropout = Dropout(self._tail, len(self.split.features), method.dropout) if method.dropout else None
            self._tail = self._dropout.graph if self._dropout else self._tail
            producers = self._tail.producers()
            loss = LOSSES[method.loss]
            self.losses = [
                loss(v, producers, method.label_smoothing, imitates=method.imitates) for v in self._tail.outputs
            ]
            if not self.losses:
                raise UnsupportedError("none of its outputs is differentiable; export it with its scores as an output")
            self.losses[0].weigh(method.class_weights)
            self._update = self._update_rule(rate_scale)
            variables = [each.variable for each in self.split.parameters]
            named = {f"parameter/{i}": value for i, value in enumerate(variables)}
            named |= {f"{s.name}/{i}": s for i, v in enumerate(variables) for s in self._update.slots.get(v, ())}
            named |= {f"best/{i}": Value(value.type) for i, value in enumerate(variables) if keeps_best}
            self._state = zeros_like([*named.values(), *self._update.scalars])
            self._ram = parse_size(ram) if isinstance(ram, str) else ram
            self._steps: dict[int, Step] = {}
            self.step = self._fitted(method.batch_size)
        self._frozen = Session(self._setting)
        self.state = {name: self._state[value] for name, value in named.items()}
        """Every array that a later step depends on."""
        for each in self.split.parameters:
            self._state[each.variable][...] = each.initial

    def warnings(self) -> Iterator[str]:
        """Those that need no data."""
        yield from dict.fromkeys(filter(None, (loss.warning for loss in self.losses)))
        if names := ", ".join({node.kind: str(node) for node in reversed(self.split.left_out)}.values()):
            yield f"edgewise cannot train the weights of {names}, so they stay as they are"

    def copy(self, source: Literal["parameter", "best"], target: Literal["parameter", "best"]) -> None:
        for i in range(len(self.split.parameters)):
            self.state[f"{target}/{i}"][...] = self.state[f"{source}/{i}"]

    def features(self, inputs: Feed) -> list[Array]:
        """What the frozen part makes of each sample."""
        frozen, results = self.split.frozen, []
        samples = as_samples(frozen.inputs, inputs, self.model.input_aliases)
        if not frozen.nodes:
            return [samples[frozen.inputs.index(value)] for value in frozen.outputs]
        with located(self.label):
            for sample in zip(*samples, strict=True):
                self._frozen.reset()
                results.append(self._frozen.run(frozen, sample))
        return [np.stack(each) for each in zip(*results, strict=True)]

    def targets(self, given: Array | Sequence[Array], samples: int) -> list[Array]:
        """One for each loss: from an array for each output, or for each that training can change."""
        positions, outputs = self.split.positions, len(self.model.graph.outputs)
        given = [*map(as_array, given if isinstance(given, Sequence) else [given])]
        if len(given) not in (len(positions), outputs):
            raise InputError(f"the targets must be a list of {len(positions)}, an array for each output")
        arrays = [np.atleast_1d(given[i]) for i in (positions if len(given) == outputs else range(len(given)))]
        if wrong := [len(array) for array in arrays if len(array) != samples]:
            raise InputError(f"there are {samples} samples but {wrong[0]} targets; give one for each")
        return arrays

    def learn(
        self,
        features: Sequence[Array],
        targets: Sequence[Array],
        rate: float,
        times: Times | None = None,
        rows: Array | None = None,
        seed: int = 0,
    ) -> float:
        """From those rows, or all. Gives the loss before the update; if that is not finite, nothing has changed."""
        batch = Batch(features, targets, np.arange(len(features[0])) if rows is None else rows)
        if self._dropout:
            mask, batch = self._dropout.drawn(len(batch), np.random.default_rng([seed, self.steps, 1])), batch.taken()
            batch = replace(batch, features=[*batch.features, mask])
        if self._is_live and len(batch) != self.step.samples:  # padding would count in the statistics
            with located(self.label):
                self.step = self._fitted(len(batch))
        statistics = {p.variable: self._state[p.variable].copy() for p in self.split.parameters if p.is_statistic}
        loss = self.step.gradients(batch, self._weights(len(batch)), times)
        if not math.isfinite(loss):
            for value, array in statistics.items():
                self._state[value][...] = array
            is_data = any(a.dtype.kind == "f" and not np.isfinite(a[batch.rows]).all() for a in batch.features)
            remedy = "lower the learning rate" if self.steps else "check the scale of the inputs"
            remedy = "a sample holds NaN or infinity, so fix the data" if is_data else remedy
            raise DivergenceError(f"{self.label}: the loss is {loss} at step {self.steps + 1}; {remedy}")
        self.steps += 1
        for value, number in zip(self._update.scalars, (rate, *self._optimizer.scalars(self.steps)), strict=True):
            self._state[value][...] = number
        self.step.update(times)
        return loss

    def loss(self, batch: Batch) -> float:
        """Its scale is that of a step's, however many samples there are."""
        share = 1 if self.method.reduction == "mean" else min(self.method.batch_size / len(batch), 1)
        return (
            self.step.loss(replace(batch, features=self._undropped(batch.features)), self._weights(len(batch))) * share
        )

    def scores(self, features: Sequence[Array]) -> list[Array]:
        """What each loss reads, as [samples, rows, classes]."""
        return self.step.predict(self._undropped(features))

    def trained(self, calibration: Sequence[Sequence[Array]]) -> Model:
        """`calibration` holds the features of some samples."""
        arrays = {each: self._state[each.variable].copy() for each in self.split.parameters}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise DivergenceError(f"{self.label}: step {self.steps} left NaN in the weights; lower the learning rate")
        with located(self.label):
            return trained_model(self.split, arrays, calibration, self._setting.threads) if self.steps else self.model

    def _undropped(self, features: Sequence[Array]) -> Sequence[Array]:
        return [*features, self._dropout.none] if self._dropout else features

    def _weights(self, samples: int) -> list[float]:
        return [1 / (samples * loss.terms) if self.method.reduction == "mean" else 1.0 for loss in self.losses]

    def _update_rule(self, rate_scale: RateScale) -> Update:
        learning = [each for each in self.split.parameters if not each.is_statistic]
        slots = {p.variable: [Value(p.variable.type, name) for name in self._optimizer.slots] for p in learning}
        factors = {p.variable: [f for f in (rate_scale(p), p.mask) if f is not None] for p in learning}
        rate_scales = {value: Value.constant(np.asarray(math.prod(f), np.float32)) for value, f in factors.items() if f}
        scalars = [scalar("rate"), *(scalar("correction") for _ in self._optimizer.scalars(1))]
        return Update(
            self._optimizer, Clipping(self.method.clip_norm, self.method.clip_value), scalars, slots, rate_scales
        )

    def _fitted(self, batch: int) -> Step:
        """Live batch norm needs one for each size of batch. A full one's is kept too, unless memory is bounded."""
        step = self._steps.get(batch)
        step = step or memory_budget.fitted(self._new_step, self._tail, batch, self._ram, mixes_samples=self._is_live)
        full = self.method.batch_size
        self._steps = {size: s for size, s in self._steps.items() if size == full and self._ram is None} | {batch: step}
        return step

    def _new_step(self, samples: int, segments: int, expands_weights: bool) -> Step:
        try:
            require_gradients(self._tail)
            forward = Forward(
                self._tail,
                len(self.split.features) + bool(self._dropout),
                [loss.scores for loss in self.losses],
                samples,
            )
            setting = replace(self._setting, expands_weights=expands_weights)
            return Step(forward, self.losses, self._update, self._state, setting, segments)
        except NoGradientError as error:
            after = sum(bool(o and o.index > error.last) for o in (layer.node.origin for layer in self.split.layers))
            remedy = f"train only what follows, with --layers last:{after}" if after else "export the model without it"
            raise UnsupportedError(f"{error}; {remedy}") from None
