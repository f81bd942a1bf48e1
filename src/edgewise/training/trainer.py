"""The trainer as its callers see it."""

import collections
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from edgewise.arguments import explaining_types
from edgewise.engine import Feed
from edgewise.errors import system_errors
from edgewise.files import PathLike, check_output
from edgewise.formats.objects import ModelLike, as_model
from edgewise.graph import Array, Model
from edgewise.training.learner import CALIBRATION_SAMPLES, Learner, Method, require_within
from edgewise.training.optimizers import OPTIMIZERS
from edgewise.verify import save_verified


class Trainer:
    """Trains a model of any format in float32, and gives it back in the format and precision that it came in.

    The same calls give the same bits, whatever the number of threads. It is not for concurrent use.
    """

    @system_errors()
    @explaining_types
    def __init__(
        self,
        model: ModelLike,
        loss: str = "cross_entropy",
        optimizer: str = "adam",
        learning_rate: float | None = None,
        batch_size: int = 32,
        threads: int | None = None,
        *,
        layers: str = "all",
        reduction: Literal["mean", "sum"] = "mean",
        label_smoothing: float = 0.0,
        momentum: float | None = None,
        weight_decay: float | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        schedule: Callable[[int], float] | None = None,
        batch_norm: Literal["frozen", "live"] = "frozen",
        ram: int | str | None = None,
    ) -> None:
        """Compile the training step.

        Args:
            model: A path, or anything else that `load` takes.
            loss: cross_entropy, binary_cross_entropy or mse.
            reduction: Of the loss over a batch.
            label_smoothing: The share of each label that is spread over all classes.
            optimizer: adam, adamw, muon, sgd, rmsprop, adagrad or adadelta.
            momentum, weight_decay: For the optimizer.
            clip_norm, clip_value: Limits on the gradient's global norm, and on its elements.
            batch_size: The samples in a step.
            batch_norm: "live" takes the statistics from each batch.
            learning_rate: By default, the optimizer's usual one.
            threads: By default, one for each usable core.
            layers: "all", or "last:N" of those that have weights.
            schedule: Gives the share of the rate to use after so many steps.
            ram: A bound on `memory_bytes`: bytes, or as "200MB".
        """
        model = as_model(model)
        method = Method(
            loss=loss,
            optimizer=optimizer,
            batch_size=batch_size,
            layers=layers,
            reduction=reduction,
            label_smoothing=label_smoothing,
            momentum=momentum,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            clip_value=clip_value,
            batch_norm=batch_norm,
        )
        require_within("learning rate", learning_rate, 0)
        self.learning_rate = OPTIMIZERS[optimizer].usual_rate if learning_rate is None else learning_rate
        self._learner, self._schedule = Learner(model, method, threads, ram), schedule
        self._latest: collections.deque[list[Array]] = collections.deque(maxlen=CALIBRATION_SAMPLES)
        for warning in self._learner.warnings():
            warnings.warn(f"{model.label}: {warning}", stacklevel=2)

    @property
    def memory_bytes(self) -> int:
        """The size of the parameters, their gradients and packed copies, the optimizer's slots, and the activations."""
        return self._learner.step.nbytes

    @system_errors()
    def step(self, inputs: Feed, targets: Array | Sequence[Array]) -> float:
        """Learn from one batch of any size, and give its loss before the update.

        Args:
            inputs: Arrays or tensors with the samples along their first axis: one, a list in the file's order, or a
                dict.
            targets: One, or a list with one for each output.
        """
        learner = self._learner
        features = learner.features(inputs)
        rate = self.learning_rate * (self._schedule(learner.steps) if self._schedule else 1)
        loss = learner.learn(features, learner.targets(targets, len(features[0])), rate)
        if learner.split.twins:
            self._latest.extend([array.copy() for array in sample] for sample in zip(*features, strict=True))
        return loss

    def model(self) -> Model:
        """The model as trained so far. A quantized one takes its ranges from the latest samples."""
        return self._learner.trained(self._latest)

    @system_errors()
    @explaining_types
    def save(self, path: PathLike) -> None:
        """Write the model as trained so far, with the operators, batch size and metadata that it came with.

        Args:
            path: The file to write.
        """
        check_output(Path(path), self._learner.model.path)
        save_verified(self.model(), Path(path))
