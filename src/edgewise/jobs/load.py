"""Getting models from files, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgewise import formats, passes
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, write_file
from edgewise.graph import Model, Source

ModelLike = Model | PathLike
Shapes = Mapping[str, Sequence[int]]


def load(path: PathLike, shapes: Shapes | None = None) -> Model:
    """Read a model. `shapes` gives inputs, by name, other sizes along their free axes."""
    model = formats.read(Path(path))
    if not shapes:
        return model
    inputs = model.graph.inputs
    by_name = {name: inputs[i] for name, i in model.input_aliases.items()} | {value.name: value for value in inputs}
    with located(model.label):
        for name in shapes.keys() - by_name.keys():
            raise InputError(f"there is no input '{name}'; name one of {[value.name for value in inputs]}")
        graph = passes.fix_shapes(model.graph, {by_name[name]: tuple(shape) for name, shape in shapes.items()})
    if graph is model.graph:
        return model
    resized, source = as_written(model.with_graph(graph), Path(path))
    return replace(resized, source=replace(source, is_resized=True))


def save(model: Model, path: PathLike) -> None:
    """Write a model as a .tflite file, whole or not at all."""
    check_output(Path(path), model.path)
    write_file(Path(path), formats.encode(model))


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def as_written(model: Model, path: Path | None = None) -> tuple[Model, Source]:
    """The model as a runtime would meet it: read from bytes."""
    while model.source is None:
        model = formats.decode(formats.encode(model), path)
    return model, model.source
