"""Converting a model, and describing the result."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgewise import formats, ops, passes
from edgewise.conversion.writer import Written, recording, simplified, usable_forms, written
from edgewise.data.pictures import channel_axis, picture_type
from edgewise.data.preprocessing import PixelFormat, Preprocessing
from edgewise.errors import InputError, UnsupportedError, located
from edgewise.formats.preprocessing import with_record
from edgewise.formats.usage import RESET_WARNING, usage_of
from edgewise.graph import DType, Graph, Model, Shape, Value
from edgewise.passes.approximate import on_approximations
from edgewise.passes.cancel_transposes import Order
from edgewise.passes.fix_shapes import require_sizes
from edgewise.passes.recurrence import Form, lower_recurrent
from edgewise.passes.relayout import relayout
from edgewise.results import Result
from edgewise.verify import Axes, verify
from edgewise.verify.metrics import Agreement


@dataclass(frozen=True)
class Port:
    """An input or an output of the new file. real = scale * (stored - zero_point)."""

    name: str
    dtype: DType
    shape: Shape
    axes: Order | None
    """It is the source's tensor transposed by these. None if the axes kept their order."""
    scale: float | None
    zero_point: int | None
    piece_of: str | None = None
    """The source's output that was divided, if this is one of its pieces."""


@dataclass(frozen=True)
class Conversion(Result):
    """What was written, and how it compares with its source."""

    output: Path | None
    source_format: str
    format: str
    source_bytes: int | None
    bytes: int
    source_operators: int
    operators: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    samples: int
    """That the two were compared on."""
    agreement: tuple[Agreement, ...]
    warnings: tuple[str, ...]
    state: dict[str, str] = field(default_factory=dict, kw_only=True)
    """For each input that is the last run's output: that output."""

    @property
    def axes(self) -> Axes:
        return Axes(*([x.axes or tuple(range(len(x.shape))) for x in side] for side in (self.inputs, self.outputs)))


def converted(
    source: Model,
    format: str,
    path: Path | None,
    *,
    keep_layout: bool,
    tolerance: float | None = None,
    given: PixelFormat | None = None,
    forms: Collection[Form] = (),
) -> tuple[bytes, Conversion]:
    graph, (record, notes) = prepared_graph(source, format), stated(source, given or PixelFormat())
    with located(source.label):
        if source.format == format and source.source and not (source.source.side_bytes or source.source.is_resized):
            content = formats.as_written(with_record(source, record))[1].content
            new = Written(content, *relayout(graph, None), usage_of(source))
            return new.content, described(source, new, formats.decode(new.content), path, (), 0, notes)
        lowered = lower_recurrent(graph, usable_forms(source, format, forms))
        new = written(recording(source, record), lowered, format, keep_layout=keep_layout)
        read_back, approximated = formats.decode(new.content), (ops.Erf,) * (format == "tflite")
        warnings = [*notes, *on_interface(source, format), *on_approximations(graph, approximated)]
        try:
            proof, _, outputs = verify(source, read_back, tolerance, axes=Axes(new.inputs, new.outputs))
        except UnsupportedError as error:
            warnings.append(f"the new file is not verified, because edgewise cannot run {error}")
            return new.content, described(source, new, read_back, path, (), 0, warnings)
        return new.content, described(source, new, read_back, path, outputs, proof.runs, warnings)


def stated(source: Model, given: PixelFormat) -> tuple[Preprocessing | None, list[str]]:
    """The record that flags ask for where there is no data to preprocess, and any warning about it."""
    if not given.is_given:
        return None, []
    with located(source.label):
        if len(inputs := source.graph.inputs) != 1 or not inputs[0].rank:
            raise InputError("only a model with one input has a preprocessing; drop --pixels, --mean, --std and --bgr")
        record, picture = given.resolve(inputs[0].type), picture_type(inputs[0].type)
        record.affine(picture.shape[channel_axis(picture, given.declared)])  # refuses a wrong number of channels
    return record, [*given.contradictions(inputs[0].type)]


def prepared_graph(source: Model, format: str | None = None) -> Graph:
    source.require_weights()
    require_sizes(source)
    with located(source.label):
        return simplified(source, format)


def described(
    source: Model,
    new: Written,
    read_back: Model,
    path: Path | None,
    agreement: tuple[Agreement, ...],
    samples: int,
    warnings: Sequence[str],
) -> Conversion:
    wholes = {name: each.name for each in new.usage.divided for name in each.pieces}
    return Conversion(
        output=path,
        source_format=source.format,
        format=read_back.format,
        source_bytes=len(source.source.content) + source.source.side_bytes if source.source else None,
        bytes=len(new.content),
        source_operators=len(source.graph.nodes),
        operators=len(read_back.graph.nodes),
        inputs=tuple(map(port, new.graph.inputs, new.inputs)),
        outputs=tuple(
            replace(each, piece_of=wholes.get(each.name)) for each in map(port, new.graph.outputs, new.outputs)
        ),
        samples=samples,
        agreement=agreement,
        warnings=(*warnings, *_on_widening(source, read_back), *[RESET_WARNING] * new.usage.resets),
        state=new.usage.state,
    )


def port(value: Value, order: Order = ()) -> Port:
    qparams = value.type.quantization if value.type.is_quantized else None
    scale, zero_point = (qparams.scales[0], qparams.zero_points[0]) if qparams else (None, None)
    return Port(value.name, value.dtype, value.shape, None if [*order] == sorted(order) else order, scale, zero_point)


def _on_widening(source: Model, new: Model) -> Iterator[str]:
    """Of the weights that take at least a tenth of the source, the narrowest kind that the new file mostly lacks."""
    before, after = _weight_counts(source), _weight_counts(new)
    for bits in sorted({dtype.bits for dtype in before if dtype.bits < 32}):
        had, has = (sum(count for dtype, count in each.items() if dtype.bits <= bits) for each in (before, after))
        if after and has < had / 2 and had > before.total() / 10:
            narrow, wide = (
                max(kinds, key=kinds.__getitem__)
                for kinds in ({d: n for d, n in before.items() if d.bits == bits}, after)
            )
            yield (
                f"its {narrow} weights are now {wide}, so they take {new.parameter_bytes:,} B instead of "
                f"{source.parameter_bytes:,} B; `quantize --weights int{max(min(bits, 8), 4)}` writes narrow ones"
            )
            return


def _weight_counts(model: Model) -> Counter[DType]:
    """The elements of its matrices and filters, by type."""
    counts = Counter[DType]()
    for value in {value for graph in model.graphs for value in graph.mentioned()}:
        if value.is_constant and value.rank > 1 and value.dtype is not DType.BOOL:
            counts[value.dtype] += value.type.size
    return counts


def on_interface(source: Model, format: str) -> Iterator[str]:
    is_resized = source.source and source.source.is_resized
    for value in source.graph.inputs:
        if any(value.type.free_axes) and not is_resized:
            free = passes.describe_shape(value.type)
            yield f"input '{value.name}' was {free}, and is now fixed at the size shown; --shape sets another"
    for value in source.graph.outputs:
        if value.dtype is DType.STRING:
            yield f"output '{value.name}' now gives the class's number, and the names are stored as labels"
    if any(each.graph for each in source.signatures) and format != "tflite":
        yield "only the main graph was written; --signature chooses another entry point"


def with_scaled_ends(model: Model) -> Model:
    """For running on real numbers. ONNX's quantized inputs and outputs show their scales only once it is simplified."""
    ends = (*model.graph.inputs, *model.graph.outputs)
    if model.format != "onnx" or not any(value.dtype in (DType.INT8, DType.UINT8, DType.INT16) for value in ends):
        return model
    graph = prepared_graph(model)
    is_scaled = any(value.type.is_quantized for value in (*graph.inputs, *graph.outputs))
    return replace(model, graphs=graph.with_callees()) if is_scaled else model
