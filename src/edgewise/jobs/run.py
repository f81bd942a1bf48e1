"""What does it compute?"""

import os
from dataclasses import dataclass
from pathlib import Path

from edgewise import data
from edgewise.engine import Engine, Feed, arrange
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, read_file, write_file
from edgewise.graph import MAX_MEMORY, Array, DType, Model, TensorType
from edgewise.jobs.load import ModelLike, as_model


@dataclass(frozen=True)
class Output:
    name: str
    type: TensorType
    array: Array


@dataclass(frozen=True)
class RunResult:
    outputs: tuple[Output, ...]
    """In the file's order."""
    path: Path | None


def compile(model: ModelLike, threads: int | None = None) -> Engine:
    """Generate machine code for a model. By default it runs on every core that the process may use."""
    return Engine(as_model(model), threads)


def run(
    model: ModelLike,
    inputs: Feed | PathLike,
    output: PathLike | None = None,
    *,
    threads: int | None = None,
    pixels: tuple[float, float] | None = None,
) -> RunResult:
    """Run once, on arrays or on an .npz, .npy or picture file; `pixels` is a picture's real black and white."""
    model, path = as_model(model), None if output is None else Path(output)
    model.require_weights()
    source = Path(inputs) if isinstance(inputs, str | os.PathLike) else None
    if path:
        check_output(path, model.path, source)
    content = read_file(source, MAX_MEMORY) if source else b""
    with located(source or model.label):
        feed = _decode(content, model, pixels) if isinstance(inputs, str | os.PathLike) else inputs
        arrays = arrange(model.graph.inputs, feed, model.input_aliases)
    values, results = model.graph.outputs, Engine(model, threads).run(arrays)
    if path:
        write_file(path, data.encode_arrays([value.name for value in values], results))
    outputs = (
        Output(v.name, TensorType(DType.of(a), a.shape, v.type.quantization), a)
        for v, a in zip(values, results, strict=True)
    )
    return RunResult(tuple(outputs), path)


def _decode(content: bytes, model: Model, pixels: tuple[float, float] | None) -> Feed:
    if data.holds_arrays(content):
        if pixels:
            raise InputError("these are arrays, which are taken as they are; drop --pixels")
        return data.decode_arrays(content)
    if len(inputs := model.graph.inputs) != 1:
        raise InputError(f"this is not an .npz, and the model takes {len(inputs)} inputs; save them with numpy.savez")
    return [data.decode_picture(content, inputs[0].type, pixels)]
