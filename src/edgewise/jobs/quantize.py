"""Make a float model int8."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgewise.accuracy.remedies import diagnosed
from edgewise.conversion.converter import prepared_graph
from edgewise.conversion.writer import format_named_by
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import Pixels
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, path_of, write_file
from edgewise.formats.preprocessing import pixel_format
from edgewise.formats.state import State, with_state
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model
from edgewise.passes.recurrence import forms_named
from edgewise.progress import Progress
from edgewise.quantization.model import QuantizeResult, quantize_model
from edgewise.quantization.options import INVISIBLE_REMEDIES, MAX_SAMPLES, QuantizeOptions
from edgewise.quantization.precision import is_quantized_graph
from edgewise.system import command_line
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
    """Quantize a float model after training. The file is written even if its error is over the limit.

    Args:
        model: A path, or anything else that `load` takes.
        data: Typical inputs: a path, arrays or tensors, or an iterable of batches.
        output: A .tflite file, or an .onnx one for QDQ.
        activations: int8, int16, or float32 to quantize only the weights.
        weights: int8 or int4. With this and no data, the activations stay float32.
        io: The type of the inputs and outputs. By default, that of the activations.
        keep_int16, keep_float: Layers to compute in that type: positions in the file, ranges such as "3-7", kinds of
            operator, or names of results.
        max_error: The most that any output's relative error may be, as 0.1 or "10%", which is the default.
        remedies: What to try if the error is over that: any of divide, preprocess, equalize, round and widen; or "all".
            By default, those that change no number format, input or output.
        state: Maps each input that is the last run's output to that output. The data is then in order of time.
        recurrent, keep_layout: As in `convert`.
        per_tensor_dense: One scale for each dense layer, for older runtimes.
        samples: The most samples to calibrate on. An iterable is read only as far as twice that, so shuffle it.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        threads: By default, one for each usable core.
        tolerance: As in `convert`. It bounds what writing the quantized model changes.
        progress: Called with a title and the share that is done.

    Returns:
        `passes`, and the measured error in `quality`.
    """
    source, path = listening(with_state(as_model(model), state), features, data), Path(output)
    format, data = format_named_by(path), as_data(data, source, samples=samples)
    check_output(path, source.path, path_of(data))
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
    samples_flag = [f"--data={path_of(data) or 'DATA'}"] * (data is not None)
    compare = command_line(["edgewise", "compare", source.path or "MODEL", path, *samples_flag])
    return replace(result, output=path, quality=quality, compare_command=compare)
