"""Getting models from files, and back."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from edgewise import passes
from edgewise.errors import InputError, UnsupportedError, located
from edgewise.files import PathLike, check_output
from edgewise.formats import as_written
from edgewise.formats.objects import ModelLike as ModelLike, as_model as as_model
from edgewise.formats.segments import ending_at
from edgewise.formats.state import links_of
from edgewise.formats.usage import noting, resized_head, usage_of, with_usage
from edgewise.graph import Array, Model
from edgewise.passes.cut import cut, tensors_named
from edgewise.verify import save_verified

if TYPE_CHECKING:
    from edgewise.data.datasets import Data

Shapes = Mapping[str, Sequence[int]]


def load(
    path: "ModelLike | Any",
    shapes: Shapes | None = None,
    *,
    signature: str | None = None,
    outputs: Sequence[str] = (),
    cut_head: bool = False,
    example_inputs: Any = None,
) -> Model:
    """Read a TFLite, ONNX or Core ML model, a C array of a TFLite one, or a PyTorch module.

    Args:
        path: A path; a file's bytes; a file open in binary mode; an `onnx.ModelProto`; a `Model`; or a PyTorch module,
            which goes through PyTorch's ONNX exporter in evaluation mode.
        shapes: For inputs by name, the sizes of their dynamic axes; or another size, if the model is fully
            convolutional.
        signature: The entry point, in a TFLite file that has several.
        outputs: The tensors at which the model is to end instead.
        cut_head: End a detector before its decoding, and record what `export` needs to do that in C.
        example_inputs: For a PyTorch module: a tensor or an array, a tuple of them, or a dict of keyword arguments.
    """
    model = as_model(path, example_inputs)
    file = model.path
    if signature is not None:
        model, _ = as_written(model.entering(signature), file)
    if outputs and cut_head:
        raise InputError(f"{model.label}: --outputs and --cut-head each say where it ends; give one of them")
    # A dynamic model needs its sizes before its head shows, and a fixed one's decoding holds for its own size only.
    is_dynamic = any(any(value.type.free_axes) or value.type.is_open for value in model.graph.inputs)
    if shapes and is_dynamic:
        model = _resized(model, shapes, file)
    if outputs or cut_head:
        model = _cut(model, [outputs] if isinstance(outputs, str) else outputs, file)
    return _resized(model, shapes, file) if shapes and not is_dynamic else model


def _resized(model: Model, shapes: Shapes, path: Path | None) -> Model:
    inputs = model.graph.inputs
    by_name = {name: inputs[i] for name, i in model.input_aliases.items()} | {value.name: value for value in inputs}
    with located(model.label):
        for name in shapes.keys() - by_name.keys():
            raise InputError(f"there is no input '{name}'; name one of {[value.name for value in inputs]}")
        graph = passes.fix_shapes(model.graph, {by_name[name]: tuple(shape) for name, shape in shapes.items()})
        if model.format == "tflite" and (lost := next((node for node in graph.nodes if node.is_open), None)):
            raise UnsupportedError(f"the new size cannot be carried past {lost}; export the model at that size")
        if (usage := usage_of(model)).head and graph is not model.graph:
            model = noting(model, replace(usage, head=resized_head(usage.head, model.graph, graph)))
    if model.format == "tflite" and graph is not model.graph:  # its arena and flash follow from its bytes
        model, source = as_written(model.with_graph(graph), path)
    else:
        source, model = as_written(model)[1], replace(model, graphs=(graph, *model.graphs[1:]))
    return replace(model, source=replace(source, is_resized=True))


def _cut(model: Model, names: Sequence[str], path: Path | None) -> Model:
    """At the named tensors, or with none before a detector's decoding."""
    from edgewise.detection.recognition import recognize

    (model, source), head = as_written(model), None
    with located(model.label):
        if names:
            ends = tensors_named(model.graph, names)
        elif detector := recognize(model):
            ends, head = [*detector.raw] or model.graph.outputs, detector.head
        else:
            raise InputError(
                "its head is not that of YOLOv5, YOLOv8, YOLO11, SSD or FOMO; name the tensors to end at with --outputs"
            )
        shorter = ending_at(model, cut(model.graph, ends))
        shorter = with_usage(shorter, replace(usage_of(model), head=head))
    new, written = as_written(shorter, path)
    flags = ("--cut-head",) if head else tuple(f"--outputs={name}" for name in names)
    return replace(new, source=replace(written, path=path, is_resized=source.is_resized, cut_by=flags))


def save(model: Model, path: PathLike) -> None:
    """Write a model in the format that it came from, whole or not at all.

    Args:
        model: A `Model`. One from the builder is TFLite, with its batch norms and other composites folded or
            decomposed.
        path: The file to write.
    """
    check_output(Path(path), model.path)
    save_verified(model, Path(path))


@overload
def as_data(data: None, model: Model, *, samples: int | None = None) -> None: ...
@overload
def as_data(data: "Data", model: Model, *, samples: int | None = None) -> "PathLike | dict[str, Array]": ...
def as_data(data: "Data | None", model: Model, *, samples: int | None = None) -> "PathLike | dict[str, Array] | None":
    """In a form that can be read again and again. An iterable gives only enough to choose so many `samples` from."""
    if data is None or isinstance(data, str | os.PathLike):
        return data
    from edgewise.data.batches import named_arrays

    links = links_of(model)
    inputs = [value for i, value in enumerate(model.graph.inputs) if i not in links]
    with located("the data"):
        return named_arrays(data, inputs, model.graph.outputs, None if links or not samples else 2 * samples)
