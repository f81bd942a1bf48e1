"""Make a float model int8."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgewise.accuracy.remedies import diagnosed
from edgewise.conversion.converter import prepared_graph
from edgewise.conversion.writer import format_named_by
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import Pixels
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, write_file
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, with_state
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_model
from edgewise.passes.recurrence import forms_named
from edgewise.progress import Progress
from edgewise.quantization.model import QuantizeResult, quantize_model
from edgewise.quantization.options import INVISIBLE_REMEDIES, MAX_SAMPLES, QuantizeOptions
from edgewise.quantization.precision import is_quantized_graph
from edgewise.units import parse_tolerance


def quantize(
    model: ModelLike,
    data: Data | None,
    output: PathLike,
    *,
    activations: str = "int8",
    weights: str | None = None,
    io: str | None = None,
    keep_int16: Sequence[str | int] = (),
    keep_float: Sequence[str | int] = (),
    max_error: float | str | None = None,
    remedies: Sequence[str] | None = None,
    state: State = None,
    recurrent: str | None = None,
    per_tensor_dense: bool = False,
    keep_layout: bool = False,
    samples: int = MAX_SAMPLES,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    threads: int | None = None,
    tolerance: float | str | None = None,
    progress: Progress = lambda *_: None,
) -> QuantizeResult:
    """Calibrate on at most `samples` of the data, and write TFLite or ONNX, whichever `output`'s suffix names.

    `weights` are int8 or int4, and `activations` int8, int16 or float32. With `weights` and no data, they are float32.
    `io` is the type of the inputs and outputs, by default that of the activations.
    A layer to keep wider is named by its position in the file, a range such as "3-7", its kind, or its result's name.
    `state` maps each input that is the last run's output to that output, and the data is then in order of time.
    `recurrent` and `tolerance` are as in `convert`; the latter bounds what writing the quantized model changes.
    If an output's error is over `max_error`, 10% by default, the `remedies` are tried: by default those that change no
    number format, input or output. If it is still over, the file is written and the result's `passes` is false.
    """
    source, path = listening(with_state(as_model(model), state), features, data), Path(output)
    format = format_named_by(path)
    check_output(path, source.path, Path(data) if isinstance(data, str | os.PathLike) else None)
    if data is None and weights is None:
        raise InputError(
            f"{source.label}: calibrating needs samples; give --data, or --weights int8 for the weights alone"
        )
    allowed = INVISIBLE_REMEDIES if remedies is None else remedies
    options = replace(
        QuantizeOptions.parsed(
            activations, weights, io, keep_int16, keep_float, max_error, allowed, has_data=data is not None
        ),
        forms=forms_named(recurrent),
        per_tensor_dense=per_tensor_dense,
        keep_layout=keep_layout,
        samples=samples,
        threads=threads,
        tolerance=parse_tolerance(tolerance),
    )
    graph = prepared_graph(source, format)
    if is_quantized_graph(graph):
        raise InputError(f"{source.label}: it is quantized already; name the float model that it was made from")
    given = pixel_format(source, pixels, mean, std, bgr, features)
    result, trials, best = quantize_model(source, graph, data, given, format, options, progress)
    with located(source.label):
        quality = diagnosed(best, trials)
    write_file(path, best.written.content)
    return replace(result, output=path, quality=quality)
