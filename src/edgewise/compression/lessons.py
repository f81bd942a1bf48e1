"""What a student is shown: augmented samples, with their labels and the original model's outputs as targets."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgewise.compression.examples import Examples
from edgewise.compression.network import Network
from edgewise.errors import located
from edgewise.graph import Array, Model, Value
from edgewise.progress import Progress
from edgewise.training import defaults
from edgewise.training.augmentation import Augmentation, augmentation_for, is_one_picture
from edgewise.training.losses import LOSSES, Loss
from edgewise.training.outputs import trainable_outputs
from edgewise.training.predicting import Predictor, Score, share_right
from edgewise.training.sound_augmentation import SoundAugmentation
from edgewise.verify.metrics import stored

DISTILLATION = 0.5
"""The original's share in the targets, where there are labels."""
_CHUNK = 64
_MIRRORED = 1000


class Lessons:
    def __init__(
        self, original: Network, examples: Examples, labels: Sequence[Array], label: str, seed: int, threads: int
    ) -> None:
        """`labels` are the data set's targets, numbered as the model's outputs are. There may be none."""
        self.examples, self.label, self.threads, self.rng = examples, label, threads, np.random.default_rng(seed)
        self._labels, self._inputs, graph = labels, original.graph.inputs, original.graph
        self._teacher = Predictor(Model((graph,)), threads)
        self.loss = defaults.usual_loss(
            self._teacher.model, [each[examples.places] for each in labels] if examples.data.classes else labels
        )
        scores = trainable_outputs(graph, graph.producers())[0]
        if (
            not labels
            and self.loss == "cross_entropy"
            and not LOSSES[self.loss](graph.outputs[0], graph.producers()).is_fused
        ):
            self.loss = "mse"  # nothing says that its outputs are classes
        self.positions, self.losses = list(scores), [LOSSES[self.loss](y, graph.producers()) for y in scores.values()]
        is_one_row = (
            bool(examples.data.preprocessing or examples.data.has_recordings)
            and self.losses[0].rows == 1 < self.losses[0].classes
        )
        self.has_classes = self.loss != "mse" or (not labels and is_one_row)
        self.augmentation: Sequence[str] = ()
        self._augment: Augmentation | SoundAugmentation | None = None
        self._taught = [examples.new_rows() for _ in self.losses]

    @property
    def has_labels(self) -> bool:
        return bool(self._labels)

    def prepare(self, file: Model, augment: Sequence[str] | None, noise: Path | None, report: Progress) -> None:
        """Runs the original on every sample. Without `augment`, it gets shifts, and flips if they change no class.

        It teaches in float, which is finer. The test samples get what its `file` really gives.
        """
        tested, count = len(self.examples.test), len(self.examples.places)
        rest = ((self._teacher, part) for part in _chunks(np.arange(tested, count)))
        own = Predictor(file, self.threads)
        for teacher, part in (*((own, part) for part in _chunks(self.examples.test)), *rest):
            report("Running the original", part[0] / count)
            if self.has_labels:
                self.wanted(part)  # so that a wrong label stops the run before it starts
            for kept, outputs in zip(
                self._taught, self.found(teacher, self.examples.inputs(self._inputs, part)), strict=True
            ):
                for row, output in zip(part.tolist(), outputs, strict=True):
                    kept.put(row, output)
        has_positions = any(loss.rows > 1 for loss in self.losses)
        if (
            augment is None
            and self.examples.data.preprocessing
            and is_one_picture(self._inputs)
            and self.has_classes
            and not has_positions
        ):
            augment = ("shift", *["flip"] * self._ignores_flips())
        if augment is None and self.examples.data.has_recordings and self.has_classes and not has_positions:
            augment = ("shift",)
        with located(self.label):
            self._augment = augmentation_for(
                augment or (), self.examples.data, self._inputs, has_positions=has_positions, noise=noise
            )
        self.augmentation = tuple(dict.fromkeys(self._augment.kinds)) if self._augment else ()

    def found(self, model: Predictor, inputs: Sequence[Array]) -> list[Array]:
        """Its outputs, as targets."""
        outputs = model(
            [stored(x, value.type.reshaped(x.shape)) for value, x in zip(model.graph.inputs, inputs, strict=True)]
        )
        return [loss.found(outputs[i]) for loss, i in zip(self.losses, self.positions, strict=True)]

    def wanted(self, rows: Array) -> list[Array]:
        """The labels, or else the original's outputs, as [samples, rows, classes]."""
        if not self.has_labels:
            return [each[rows] for each in self._taught]
        places, is_for_each = [self.examples.places[row] for row in rows], len(self._labels) > len(self.losses)
        with located(self.examples.data.label):
            labels = [self._labels[i] for i in self.positions] if is_for_each else self._labels
            return [loss.dense(each[places]) for loss, each in zip(self.losses, labels, strict=True)]

    def score(self, inputs: Sequence[Value], found: Callable[[list[Array]], Array], rows: Array) -> Score:
        """`found` gives a model's first output, as targets, for a batch of those inputs."""
        right, squares = [], []
        for part in _chunks(rows):
            outputs, wanted = found(self.examples.inputs(inputs, part)), self.wanted(part)[0]
            right.append(share_right(self.losses[0], outputs, wanted))
            squares.append(np.square(outputs - wanted, dtype=np.float64).mean((1, 2)))
        accuracy = float(np.concatenate(right).mean()) if self.has_classes else None
        return Score(accuracy, float(np.sqrt(np.concatenate(squares).mean())))

    def score_of(self, model: Model, rows: Array) -> Score:
        predictor = Predictor(model, self.threads)
        return self.score(predictor.graph.inputs, lambda inputs: self.found(predictor, inputs)[0], rows)

    def batches(self, inputs: Sequence[Value], size: int, among: Array) -> Iterator[tuple[list[Array], list[Array]]]:
        """Without end. The targets are in the outputs' shapes."""
        augment = self._augment and replace(self._augment, input=inputs[0])
        orders = [_order(loss) for loss in self.losses]
        endless = itertools.chain.from_iterable(self.rng.permutation(among) for _ in itertools.count())
        while True:
            rows = np.fromiter(endless, int, size)
            is_heard = isinstance(augment, SoundAugmentation)
            batch = [self.examples.recordings[rows]] if is_heard else self.examples.inputs(inputs, rows)
            targets = [
                wanted + (taught[rows] - wanted) * DISTILLATION
                for wanted, taught in zip(self.wanted(rows), self._taught, strict=True)
            ]
            arranged = [each.reshape(size, -1)[:, order] for each, order in zip(targets, orders, strict=True)]
            yield (
                [augment(batch[0], self.rng)] if augment else batch,
                [np.clip(each, 0, 1) if self.loss != "mse" else each for each in arranged],
            )

    def _ignores_flips(self) -> bool:
        """Whether the original is nearly as often right on mirrored samples, for every class."""
        rows, mirror, plain, mirrored = self.examples.training[:_MIRRORED], Augmentation((), self._inputs[0]), [], []
        for part in _chunks(rows):
            (pictures,), wanted = self.examples.inputs(self._inputs, part), self.wanted(part)[0]
            plain.append(share_right(self.losses[0], self._taught[0][part], wanted))
            mirrored.append(
                share_right(
                    self.losses[0],
                    self.found(self._teacher, [mirror.moved(pictures, np.ones(len(part), bool))])[0],
                    wanted,
                )
            )
        classes = self.wanted(rows)[0].argmax(-1).ravel()
        before, after = (np.bincount(classes, np.concatenate(each)) for each in (plain, mirrored))
        return bool(
            after.sum() >= (0.95 if self.has_labels else 0.75) * before.sum()
            and (after >= before / 2)[before >= 4].all()
        )


def _chunks(rows: Array) -> list[Array]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def _order(loss: Loss) -> Array:
    """For each element of the output, its place among the loss's targets."""
    numbered = np.arange(loss.output.type.size, dtype=np.float32).reshape(1, *loss.output.shape)
    return np.argsort(loss.dense(numbered).ravel())
