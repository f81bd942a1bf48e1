"""Writing a simplified graph as a new file, with what its source says around it: metadata, labels and signatures."""

import functools
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgewise import formats, ops, passes
from edgewise.errors import InputError, UnsupportedError
from edgewise.formats import preprocessing
from edgewise.formats.front_end import KEY as FRONT_END_KEY, front_end_of, with_front_end
from edgewise.formats.labels import labels_of
from edgewise.formats.metadata import entry_of
from edgewise.formats.tflite.legalize import inexpressible, legalize_graph, with_narrow_positions
from edgewise.formats.tflite.records import PLAN_METADATA, SCHEMA_VERSION, ModelRecord, text
from edgewise.formats.usage import KEY as USAGE_KEY, Usage, usage_of, with_usage
from edgewise.graph import DType, Graph, Model, Node, Signature, Value
from edgewise.passes.cancel_transposes import Order
from edgewise.passes.recurrence import Form, lower_recurrent
from edgewise.passes.relayout import Channels, relayout, with_output_names
from edgewise.passes.simplify import simplify

_LABELS_FILE = "labels.txt"


class Written(NamedTuple):
    content: bytes
    graph: Graph
    """For its inputs and outputs, which have scales even where the file gives them none."""
    inputs: list[Order]
    """Each new input is the old one transposed by its order, and so is each output."""
    outputs: list[Order]
    usage: Usage


def format_named_by(path: Path) -> str:
    if (suffix := path.suffix.lower()) in (".tflite", ".onnx"):
        return suffix[1:]
    if suffix in (".c", ".cc", ".cpp", ".h"):
        raise InputError(
            f"{path}: this command does not write C; write a .tflite file, and pass it to `edgewise export`"
        )
    raise InputError(f"{path}: edgewise converts only to TFLite and ONNX; end the name with .tflite or .onnx")


def simplified(model: Model, format: str | None = None) -> Graph:
    """Its main graph, ready to be rewritten and then written. A classifier gives its class's number, not its name."""
    graph = simplify(model.graph, absorb=model.format != "tflite")
    if format == model.format == "onnx":
        from edgewise.formats.onnx.exporting import planar, refusals, with_opaque

        if kept := {node.origin.index for node, _ in refusals(planar(graph)) if node.origin}:
            graph = simplify(with_opaque(model.graph, model.native, kept))
    if not (lookups := _label_lookups(graph)):
        return graph
    outputs = [lookups[value].operands[1] if value in lookups else value for value in graph.outputs]
    return with_output_names(passes.prune(replace(graph, outputs=outputs)), [value.name for value in graph.outputs])


def recording(source: Model, record: preprocessing.Preprocessing | None) -> Model:
    """As the source of `written`, it gives the new file that record."""
    return replace(preprocessing.with_record(source, record), source=source.source)


def written(source: Model, graph: Graph, format: str, *, keep_layout: bool, usage: Usage | None = None) -> Written:
    """`graph` stands for the source's main one. Inputs and outputs take the format's axis order if it is another.

    The file records `usage`, by default the source's.
    """
    usage, names = usage or usage_of(source), [value.name for value in graph.outputs]
    has_other_order = (source.format == "tflite") != (format == "tflite")
    channels: Channels | None = (
        None if keep_layout or not has_other_order else "last" if format == "tflite" else "first"
    )
    tied = {i: names.index(usage.state[x.name]) for i, x in enumerate(graph.inputs) if x.name in usage.state}
    pieces = [names.index(name) for each in usage.divided for name in each.pieces]
    if format == "tflite":
        graph, inputs, outputs = relayout(with_narrow_positions(graph), channels, tied, pieces)
    else:
        from edgewise.formats.onnx.exporting import export, planar

        graph, inputs, outputs = relayout(planar(lower_recurrent(graph, ["unrolled"])), channels, tied, pieces)
    usage = replace(usage.transposed(dict(zip(names, outputs, strict=True))), resets=needs_resets(source, graph))
    if front := front_end_of(source):
        at = next(i for i in range(len(inputs)) if i not in tied)
        long = [axis for axis, size in zip(inputs[at], graph.inputs[at].shape, strict=True) if size > 1]
        source = with_front_end(source, replace(front, is_transposed=front.is_transposed != (long != sorted(long))))
    source = with_usage(source, usage)
    if format == "tflite":
        return Written(formats.encode(_as_tflite(source, graph)), graph, inputs, outputs, usage)
    content, refused = export(graph, _properties(source))
    _refuse(refused, format)
    return Written(content, graph, inputs, outputs, usage)


def needs_resets(source: Model, graph: Graph) -> bool:
    """The graph keeps state from run to run, where its source did not."""
    had, has = (any(value.is_state for value in each.mentioned()) for each in (source.graph, graph))
    return has and (not had or usage_of(source).resets)


def usable_forms(source: Model, format: str, forms: Collection[Form]) -> list[Form]:
    """A streaming model's firmware does not reset the runtime between runs, as a fused LSTM needs."""
    return [each for each in forms if format == "tflite" and not (each == "fused" and usage_of(source).state)]


def _as_tflite(source: Model, graph: Graph) -> Model:
    @functools.cache
    def legal(other: Graph) -> Graph:
        return legalize_graph(
            graph if other is source.graph else simplify(other, absorb=source.format != "tflite"), legal
        )

    entries = [legal(source.graph), *(legal(source.graphs[each.graph]) for each in source.signatures)]
    graphs = tuple(dict.fromkeys(callee for entry in entries for callee in entry.with_callees()))
    _refuse([each for entry in dict.fromkeys(entries) for each in inexpressible(entry)], "tflite")
    if isinstance(source.native, ModelRecord):
        kept = (
            replace(_with_outputs(old, source.graph, graph), graph=graphs.index(new))
            for old, new in zip(source.signatures, entries[1:], strict=True)
        )
        return Model(graphs, tuple(kept), native=replace(source.native, stray_signatures=[]))
    signature = Signature("serving_default", 0, _positions(graph.inputs), _positions(graph.outputs))
    return Model(graphs, () if source.format == "tflite" else (signature,), native=_record(source))


def _with_outputs(signature: Signature, old: Graph, new: Graph) -> Signature:
    """The pieces of a divided output go by their own names."""
    if signature.graph or len(old.outputs) == len(new.outputs):
        return signature
    aliases = {old.outputs[i].name: name for name, i in signature.outputs.items()}
    return replace(signature, outputs={aliases.get(name, name): i for name, i in _positions(new.outputs).items()})


def _positions(values: Sequence[Value]) -> dict[str, int]:
    names = [value.name for value in values]
    return {name if name and names.index(name) == i else f"{name}_{i}": i for i, name in enumerate(names)}


def _refuse(refused: Sequence[tuple[Node, str]], format: str) -> None:
    places: defaultdict[str, defaultdict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for node, reason in refused:
        places[reason][node.kind][str(node.origin.index) if node.origin else "?"] = None
    if places:
        named = (f"{', '.join(starmap(_at, kinds.items()))} ({reason})" for reason, kinds in places.items())
        raise UnsupportedError(
            f"it cannot be written as {formats.TITLES[format]} because of {' and '.join(named)}; "
            "export the model without that part, and do it in your own code"
        )


def _at(kind: str, positions: Collection[str]) -> str:
    first, *others = positions
    return f"{kind} at operator {first}" + (f" and {len(others)} more" if others else "")


def _label_lookups(graph: Graph) -> dict[Value, Node]:
    """The outputs that only name a class, as Core ML's classifiers have."""
    found = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Gather) and node.output in graph.outputs and node.operands[0].rank == 1:
            table, number = node.operands
            is_numbering = table.dtype is number.dtype and table.data is not None and _counts_up(table.data.tolist())
            if is_numbering or (table.is_constant and table.dtype is DType.STRING):
                found[node.output] = node
    return found


def _counts_up(numbers: list[int]) -> bool:
    return numbers == list(range(len(numbers)))


def labels_in(model: Model) -> list[str] | None:
    """The names of the classes of its first output that has any."""
    if model.format == "coreml":
        tables = (node.operands[0] for node in _label_lookups(passes.normalize(model.graph)).values())
        return next((table.array.tolist() for table in tables if table.dtype is DType.STRING), None)
    sizes = [size for value in model.graph.outputs for size in reversed(value.shape) if size > 1]
    # A YOLO's rows start with a box, or with a box and its objectness.
    counts = [head.classes] if (head := usage_of(model).head) else [size - n for n in (0, 4, 5) for size in sizes]
    return next(filter(None, (labels_of(model, count) for count in dict.fromkeys(counts))), None)


def _listed(labels: Sequence[str]) -> str:
    return "".join(" ".join(label.splitlines()) + "\n" for label in labels)


def _properties(model: Model) -> Mapping[str, str]:
    """Its metadata as ONNX holds it, so as far as it is text."""
    if isinstance(record := model.native, ModelRecord):
        entries = [(text(each.name), record.table.buffers[each.buffer].data) for each in record.table.metadata or ()]
        files = [(name, data.tobytes()) for name, data in entries if data is not None]
        files += [(entry.filename, content) for entry, content in record.attachments]
        found = {
            name: text(content) for name, content in files if b"\0" not in content and "\ufffd" not in text(content)
        }
    else:
        found = {each.key: each.value for each in getattr(record, "metadata_props", ())}
    if model.format != "onnx" and (labels := labels_in(model)):
        found.setdefault("labels", _listed(labels))
    if entry := preprocessing.carried(model):
        found[preprocessing.KEY] = entry
    return found | {key: entry for key in (USAGE_KEY, FRONT_END_KEY) if (entry := entry_of(model, key))}


def _record(model: Model) -> ModelRecord:
    table = schema.ModelT(version=SCHEMA_VERSION, description="edgewise", metadata=[], buffers=[])
    for name, value in _properties(model).items():
        if name.encode() not in (PLAN_METADATA, b"TFLITE_METADATA"):  # the runtimes would take these for their own
            table.metadata.append(schema.MetadataT(name.encode(), len(table.buffers)))
            table.buffers.append(schema.BufferT(data=np.frombuffer(value.encode(), np.uint8)))
    labels = labels_in(model)
    return ModelRecord(table, [(zipfile.ZipInfo(_LABELS_FILE), _listed(labels).encode())] if labels else [])
