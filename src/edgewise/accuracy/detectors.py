"""Evaluating a detector on pictures with labeled boxes."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.accuracy.scoring import MAX_MISTAKES, ClassScore, Evaluation, Mistake
from edgewise.accuracy.tasks import plain_name
from edgewise.data.boxes import BoxSet, Labeled
from edgewise.data.pictures import decode_picture, upright_sizes
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.sources import MAX_PICTURE_BYTES
from edgewise.detection.decoding import Detections, detected, listed
from edgewise.detection.precision import AveragePrecision
from edgewise.detection.recognition import recognize
from edgewise.errors import InputError, located
from edgewise.files import read_file
from edgewise.formats.labels import labels_of
from edgewise.formats.usage import Head
from edgewise.graph import Array, Model
from edgewise.progress import Progress
from edgewise.training.predicting import Predictor

_LEAST_SCORE, _MOST_OVERLAP, _MOST = 0.001, 0.7, 100
"""As Ultralytics validates, and as many detections as COCO counts."""


class DetectorTrial:
    def __init__(
        self,
        model: Model,
        data: BoxSet,
        label: str,
        format: PixelFormat,
        names: Sequence[str] | None,
        threads: int | None,
    ) -> None:
        self.model, self.data, self.format = model, data, format
        with located(model.label):
            self.head, self.decode = _decoder(model)
        classes = self.head.classes
        if names is not None and len(names) != classes:
            raise InputError(
                f"--labels names {len(names)} classes, but {model.label} has {classes}; give a line for each"
            )
        self.names = dict(enumerate(names or labels_of(model, classes) or (labels_of(model, classes + 1) or [])[1:]))
        self.notes = [*data.notes, *format.contradictions(model.graph.inputs[0].type)]
        with located(label):
            self.numbers = self._class_numbers(classes)
        self.predictor = Predictor(model, threads)

    def _class_numbers(self, count: int) -> dict[int, int]:
        """The model's number for each of the data's."""
        used, theirs = {int(kind) for each in self.data.pictures for kind in each.classes}, self.data.names
        if not used:
            raise InputError("its labels hold no box; give a data set with objects in it")
        if theirs is None:
            if max(used) >= count:
                file = next(each.path for each in self.data.pictures if max(used) in each.classes)
                raise InputError(
                    f"the labels of {file.name} have class {max(used)}, but the model has {count} classes; "
                    "number them from 0"
                )
            return {kind: kind for kind in used}
        ours = {plain_name(name): i for i, name in self.names.items()}
        if all(plain_name(theirs[kind]) in ours for kind in used):
            return {kind: ours[plain_name(theirs[kind])] for kind in used}
        # Roboflow lists a category that it never uses, and TensorFlow's SSDs keep the gaps in COCO's numbers.
        ordered = next(
            (each for each in (sorted(theirs), sorted(used), range(1, max(theirs) + 1)) if len(each) == count), None
        )
        if ordered is None or not used.issubset(ordered):
            raise InputError(
                f"it has {len(theirs)} categories, and the model has {count} classes that they do not match by name; "
                "give --labels, a file with a line for each of the model's classes"
            )
        if self.names:
            self.notes.append("the categories are not the model's labels, so their numbers' order counts")
        self.names = {i: theirs[kind] for i, kind in enumerate(ordered) if kind in theirs}
        return {kind: i for i, kind in enumerate(ordered)}

    def run(self, progress: Progress) -> Evaluation:
        is_grid, misses = self.head.coding == "cell", list[tuple[int, str]]()
        scorer, pictures = AveragePrecision(by_centers=is_grid), self.data.pictures
        for done, each in enumerate(pictures):
            progress("Evaluating", done / len(pictures))
            classes = np.array([self.numbers[kind] for kind in each.classes], np.int64)
            if missed := scorer.add(replace(each, classes=classes), self.decode(self._outputs(each))):
                misses.append((missed, each.path.name))
        found = scorer.by_class()
        table, preprocessing = np.array([*found.values()]), self.format.resolve(self.model.graph.inputs[0].type)
        scores = [
            ClassScore(i, self.names.get(i) or str(i), scorer.objects[i], None, None, None, float(each.mean()))
            for i, each in found.items()
        ]
        return Evaluation(
            self.model.label,
            "detection",
            len(pictures),
            accuracy=float(table.mean()),
            map50=None if is_grid else float(table[:, 0].mean()),
            classes=tuple(scores),
            mistakes=tuple(Mistake(name, None, None, count) for count, name in heapq.nlargest(MAX_MISTAKES, misses)),
            preprocessing=preprocessing,
        )

    def _outputs(self, labeled: Labeled) -> list[Array]:
        content = read_file(labeled.path, MAX_PICTURE_BYTES)
        with located(labeled.path):
            picture = decode_picture(content, self.predictor.graph.inputs[0].type, self.format)
            if labeled.size and labeled.size not in (sizes := upright_sizes(content)):
                stated, real = ("{}x{}".format(*size) for size in (labeled.size, min(sizes)))
                raise InputError(f"it is {real}, but its labels are for {stated}; use the pictures that were labeled")
        return [each[0] for each in self.predictor([picture])]


def _decoder(model: Model) -> tuple[Head, Callable[[Sequence[Array]], Detections]]:
    names, detector = [value.name for value in model.graph.outputs], recognize(model)
    if detector is None:
        raise InputError(
            "the data has boxes, but its head is not that of YOLOv5, YOLOv8, YOLO11, SSD or FOMO; evaluate the file "
            "that has the decoding, or one that --cut-head made from it"
        )
    if head := detector.decoded:
        return head, lambda outputs: detected(
            head, dict(zip(names, outputs, strict=True)), _LEAST_SCORE, _MOST_OVERLAP, _MOST
        )
    last = model.graph.producers().get(model.graph.outputs[0])
    if last and isinstance(last.op, ops.DetectionPostProcess) and set(last.outputs) == set(model.graph.outputs):
        return detector.head, lambda outputs: listed([outputs[model.graph.outputs.index(y)] for y in last.outputs])
    raise InputError("its own non-maximum suppression gives outputs that edgewise cannot read; add --cut-head")
