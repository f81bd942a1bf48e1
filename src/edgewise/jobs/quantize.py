"""Make a float model int8."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from edgewise import formats, ops
from edgewise.data.pictures import Pixels
from edgewise.data.samples import Data, PixelFormat, Samples, open_samples
from edgewise.engine.engine import Engine, checked_threads
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, write_file
from edgewise.formats.colours import colours_of
from edgewise.formats.converting import format_named_by, written
from edgewise.graph import DType, Graph, Model, Node
from edgewise.jobs.convert import Conversion, compared, converted, described, on_interface, prepared_graph
from edgewise.jobs.load import ModelLike, as_model
from edgewise.measure.agreement import stored
from edgewise.measure.input_scale import misfit
from edgewise.passes.respell import respell
from edgewise.search.precision import Precision, choose_precision
from edgewise.search.quantizing import Quantizer
from edgewise.units import plural

Progress = Callable[[str, float], None]
MAX_SAMPLES = 500
FEW_SAMPLES = 20
_MEASURED, _MEASURED_WIDE = 64, 16
"""Samples on which the error is measured. The engine has no machine code for int16."""
_ACTIVATIONS = (DType.INT8, DType.INT16)
_INTERFACES = (DType.INT8, DType.UINT8, DType.INT16, DType.FLOAT32)


@dataclass(frozen=True)
class WideLayer:
    """An operator, by its position in the source, that does not have the model's number format."""

    index: int
    kind: str
    dtype: DType
    is_chosen: bool
    """If not, it has no integer kernel."""


@dataclass(frozen=True)
class QuantizeResult(Conversion):
    """`agreement` is the error that quantising caused, on some of the calibration samples."""

    activations: DType
    calibration_samples: int
    pixels: tuple[float, float] | None
    """The real range that pictures were scaled to."""
    wide_layers: tuple[WideLayer, ...]


@dataclass(frozen=True)
class Prepared:
    """A model as TFLite, and what was done to make it so: one of the two, or neither."""

    model: Model = field(repr=False)
    conversion: Conversion | None = None
    quantization: QuantizeResult | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Wishes:
    activations: DType = DType.INT8
    io: DType | None = None
    keep_int16: Sequence[str] = ()
    keep_float: Sequence[str] = ()
    per_tensor_dense: bool = False
    keep_layout: bool = False
    samples: int = MAX_SAMPLES
    threads: int | None = None


def quantize(
    model: ModelLike,
    data: Data,
    output: PathLike,
    *,
    activations: str = "int8",
    io: str | None = None,
    keep_int16: Sequence[str | int] = (),
    keep_float: Sequence[str | int] = (),
    per_tensor_dense: bool = False,
    keep_layout: bool = False,
    samples: int = MAX_SAMPLES,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    threads: int | None = None,
    progress: Progress = lambda *_: None,
) -> QuantizeResult:
    """Calibrate on at most `samples` of the data, and write TFLite or ONNX, whichever `output`'s suffix names.

    Weights are int8, and `activations` int8 or int16. `io` is the type of the inputs and outputs, by default the same.
    A layer to keep wider is named by its position in the file, a range such as "3-7", its kind, or its result's name.
    """
    source, path = as_model(model), Path(output)
    format = format_named_by(path)
    check_output(path, source.path, Path(data) if isinstance(data, str | os.PathLike) else None)
    wishes = _Wishes(
        _one_of(activations, _ACTIVATIONS, "activations"),
        None if io is None else _one_of(io, _INTERFACES, "inputs and outputs"),
        _words(keep_int16),
        _words(keep_float),
        per_tensor_dense,
        keep_layout,
        samples,
        threads,
    )
    graph = prepared_graph(source)
    if _is_quantized(graph):
        raise InputError(f"{source.label}: it is quantised already; name the float model that it was made from")
    given = PixelFormat(pixels, mean, std, bgr, colours_of(source))
    content, result = _quantized(source, graph, data, given, format, wishes, progress)
    write_file(path, content)
    return replace(result, output=path)


def prepare(
    model: Model,
    data: Data | None,
    *,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    per_tensor_dense: bool = False,
    progress: Progress = lambda *_: None,
) -> Prepared:
    """The model as TFLite, and with `data` in int8, for a job that goes on from there. Nothing is written."""
    given, warnings = PixelFormat(pixels, mean, std, bgr, colours_of(model)), tuple[str, ...]()
    if data is None and given.is_given:
        raise InputError("--pixels, --mean, --std and --bgr describe the data; give --data too, or drop them")
    if data is not None:
        if not _is_quantized(graph := prepared_graph(model)):
            wishes = _Wishes(per_tensor_dense=per_tensor_dense)
            content, result = _quantized(model, graph, data, given, "tflite", wishes, progress)
            return Prepared(formats.decode(content), quantization=result)
        warnings = ("the model is quantised already, so the data was not used",)
    if model.format == "tflite":
        return Prepared(model, warnings=warnings)
    progress("Converting", 0)
    content, conversion = converted(model, "tflite", None, keep_layout=False)
    return Prepared(formats.decode(content), conversion, warnings=warnings)


def _quantized(
    source: Model, graph: Graph, data: Data, given: PixelFormat, format: str, wishes: _Wishes, progress: Progress
) -> tuple[bytes, QuantizeResult]:
    threads = checked_threads(wishes.threads)
    with located(source.label):
        graph = respell(graph)
        written(source, graph, format, keep_layout=True)  # so that what cannot be written is named before the work
        precision = choose_precision(graph, wishes.activations, wishes.io, wishes.keep_int16, wishes.keep_float)
        if not precision.formats:
            raise InputError("it computes nothing in floating point; name a float model")
    progress("Reading the samples", 0)
    typed = [
        replace(new, type=replace(new.type, free_axes=old.type.free_axes))
        for new, old in zip(graph.inputs, source.graph.inputs, strict=True)
    ]
    samples = open_samples(data, typed, given, wishes.samples)
    with located(source.label):
        quantizer = Quantizer(graph, precision, threads)
        quantizer.calibrate(samples, lambda done: progress("Calibrating", done))
        progress("Rounding", 0)
        quantized = quantizer.quantized(per_tensor_dense=wishes.per_tensor_dense)
        new = written(source, quantized, format, keep_layout=wishes.keep_layout)
        progress("Measuring the error", 0)
        read_back = formats.decode(new.content)
        measured = samples.spread(_MEASURED_WIDE if wishes.activations is DType.INT16 else _MEASURED)
        found = compared(graph, quantizer.reference, new, Engine(read_back, threads).run, measured)
        warnings = [] if given.declared and samples.pixels == (0, 255) else [*_on_scale(graph, samples)]
        warnings += [*_on_samples(graph, samples, quantizer), *samples.notes, *on_interface(source, format)]
    if format == "tflite" and any(each.graph for each in source.signatures):
        warnings.append("only the main graph was quantised; the other signatures are still float")
    base = described(source, new, read_back, None, found, len(measured), warnings)
    return new.content, QuantizeResult(
        **{each.name: getattr(base, each.name) for each in fields(base)},
        activations=wishes.activations,
        calibration_samples=len(samples),
        pixels=samples.pixels,
        wide_layers=tuple(dict.fromkeys(_wide_layers(graph, precision, wishes.activations))),
    )


def _one_of(name: str, choices: Sequence[DType], subject: str) -> DType:
    if name not in choices:
        raise InputError(f"{subject} cannot be {name}; choose from {', '.join(choices)}")
    return DType(name)


def _words(layers: Sequence[str | int]) -> list[str]:
    return [layers] if isinstance(layers, str) else [*map(str, layers)]


def _is_quantized(graph: Graph) -> bool:
    """Weights alone do not count, nor a quantised input that is at once made float."""
    return any(isinstance(node.op, ops.Quantize) or _computes_in_steps(node) for node in graph.nodes)


def _computes_in_steps(node: Node) -> bool:
    return not isinstance(node.op, ops.Reshaping | ops.View) and any(value.type.is_quantized for value in node.outputs)


def _wide_layers(graph: Graph, precision: Precision, usual: DType) -> Iterator[WideLayer]:
    for i, node in enumerate(graph.nodes):
        if (dtype := precision.formats.get(node, usual)) is not usual:
            yield WideLayer(node.origin.index if node.origin else i, node.kind, dtype, node in precision.chosen)


def _on_samples(graph: Graph, samples: Samples, quantizer: Quantizer) -> Iterator[str]:
    if len(samples) < FEW_SAMPLES:
        yield f"too few samples ({len(samples)}) to show the ranges, so other inputs may be clipped; give 100 or more"
    if len(samples) > 1 and not samples.varies:
        yield "the samples are constant, all the same, so other inputs may be clipped; give a variety of real ones"
    for value in graph.inputs:
        if value in quantizer.seen and (count := quantizer.seen[value].outliers) and not samples.pixels:
            yield f"'{value.name}' has outliers in {plural(count, 'sample')}, which set no range; check the data"


def _on_scale(graph: Graph, samples: Samples) -> Iterator[str]:
    inputs = [[stored(a, v.type) for v, a in zip(graph.inputs, each, strict=True)] for each in samples.spread(8)]
    if verdict := misfit(graph, inputs):
        low, high = min(each[0].min() for each in inputs), max(each[0].max() for each in inputs)
        wanted, likely = ("larger", "0,255") if verdict == "small" else ("smaller", "0,1 or --pixels=-1,1")
        remedy = f"try --pixels={likely}" if samples.pixels else "scale them as they were scaled in training"
        yield f"the samples span {low:.3g} to {high:.3g}, but the model seems to expect a much {wanted} scale; {remedy}"
