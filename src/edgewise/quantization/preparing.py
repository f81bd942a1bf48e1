"""What `fit` does first: quantizing, converting to TFLite, or changing the type of the inputs and outputs."""

from dataclasses import replace

import numpy as np

from edgewise import formats, ops
from edgewise.conversion.converter import converted, port, prepared_graph, stated
from edgewise.data.datasets import Data
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.samples import made_up
from edgewise.data.streams import Links
from edgewise.engine import Engine
from edgewise.errors import InputError, ProofError, located
from edgewise.formats.preprocessing import with_record
from edgewise.formats.state import links_of
from edgewise.graph import DType, Model, Node, Value
from edgewise.passes.integer_io import integer_ends, with_io
from edgewise.progress import Progress
from edgewise.quantization.model import Interface, Prepared, quantize_model
from edgewise.quantization.options import QuantizeOptions
from edgewise.quantization.precision import is_quantized_graph
from edgewise.quantization.search import Cost
from edgewise.verify.metrics import in_reals


def prepare(
    model: Model,
    data: Data | None,
    given: PixelFormat,
    options: QuantizeOptions,
    progress: Progress,
    cost: Cost,
    *,
    converts: bool,
) -> Prepared:
    """Quantized if that is asked for; and then, or with `converts`, TFLite. Nothing is written."""
    warnings: list[str] = []
    if data is not None or options.activations.is_float:
        if not is_quantized_graph(graph := prepared_graph(model)):
            result, trials, best = quantize_model(model, graph, data, given, "tflite", options, progress, cost)
            return Prepared(best.model, quantization=result, trials=(trials, best))
        warnings.append(
            f"the model is quantized already, so {'the data was' if data is not None else '--weights was'} not used"
        )
    if options.keep_int16 or options.keep_float or options.activations is DType.INT16:
        raise InputError(
            f"{model.label}: --activations, --keep-int16 and --keep-float are for quantizing; "
            "give a float model and --data, or drop them"
        )
    conversion = None
    if model.format != "tflite" and converts:
        progress("Converting", 0)
        content, conversion = converted(
            model,
            "tflite",
            None,
            keep_layout=options.keep_layout,
            tolerance=options.tolerance,
            given=given,
            forms=options.forms,
        )
        ready = formats.decode(content)
    else:
        record, contradictions = stated(model, given)
        # A state that a flag named is not in the file's bytes yet.
        unsaved = replace(model, source=None) if links_of(model) and model.format == "tflite" else model
        ready = formats.as_written(with_record(unsaved, record), model.path)[0]
        warnings += contradictions
    prepared = Prepared(ready, conversion, warnings=tuple(warnings))
    with located(model.label):
        return _with_one_state_scale(_with_io(prepared, options.io) if options.io else prepared, links_of(model))


def _with_one_state_scale(prepared: Prepared, links: Links) -> Prepared:
    """Firmware copies a state's bytes, so its output is requantized to its input's scale."""
    model, graph = prepared.model, prepared.model.graph
    if model.format != "tflite":
        return prepared
    outputs, nodes = [*graph.outputs], [*graph.nodes]
    for i, j in links.items():
        if (x := graph.inputs[i]).type.quantization != (y := outputs[j]).type.quantization and y.type.is_quantized:
            outputs[j] = Value(x.type, y.name)
            nodes.append(Node(ops.Quantize(dtype=x.dtype), (y,), (outputs[j],)))
    if outputs == graph.outputs:
        return prepared
    renamed = {y: replace(y, name=f"{y.name}/unscaled") for y in graph.outputs if y not in outputs}
    new = formats.as_written(model.with_graph(replace(graph, outputs=outputs, nodes=nodes).substituted(renamed)))[0]
    note = "the state's outputs were requantized to their inputs' scales, which clips what lies beyond those"
    return replace(prepared, model=new, interface=_interface(new), warnings=(*prepared.warnings, note))


def _interface(model: Model) -> Interface:
    return Interface(*(tuple(map(port, side)) for side in (model.graph.inputs, model.graph.outputs)))


def _with_io(prepared: Prepared, dtype: DType) -> Prepared:
    model, old = prepared.model, prepared.model.graph
    ends = integer_ends(old)
    left = [v.name for v in (*old.inputs, *old.outputs) if v not in ends and v.dtype.is_float and v.dtype is not dtype]
    if left and not ends:
        remedy = "quantize the float model with --data" if not is_quantized_graph(old) else "quantize all of its layers"
        raise InputError(f"its first and last layers compute in float, so its ends cannot be {dtype}; {remedy}")
    notes = [f"'{name}' stays float, because the layer beside it computes in float" for name in left]
    prepared = replace(prepared, warnings=(*prepared.warnings, *notes))
    if (graph := with_io(old, dtype)) is old:
        return prepared
    new = formats.as_written(model.with_graph(graph))[0]
    _require_same(model, new)
    return replace(prepared, model=new, interface=_interface(new))


def _require_same(old: Model, new: Model) -> None:
    """The same real inputs must give the same real outputs."""
    before, after = (in_reals(Engine(model, 1).run, model.graph) for model in (old, new))
    ends = integer_ends(old.graph)
    for sample in made_up([ends[value][0] if value in ends else value for value in old.graph.inputs], 2):
        if not all(
            np.allclose(a, b, 1e-6, 0, equal_nan=True) for a, b in zip(after(sample), before(sample), strict=True)
        ):
            raise ProofError("the model with the new inputs and outputs differs from the original")
