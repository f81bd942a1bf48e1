"""The number format of each operator: the narrowest that was asked for and that the runtimes have a kernel for."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from edgewise import ops
from edgewise.errors import InputError
from edgewise.graph import DType, Graph, Node, OutputScale, Value
from edgewise.quantization.recurrent import integer_forms

_MASK = 1e30
"""A constant as large as that stands for infinity, as in an attention mask, and would take the whole range."""


class Precision(NamedTuple):
    formats: dict[Node, DType]
    """Of each operator that works on floats."""
    chosen: set[Node]
    """Those that are wider on request. Any other float one has no integer kernel."""
    interface: dict[Value, DType]
    tied: Mapping[int, int]
    """For each input that is state, the output that must have its scale."""
    weights: DType
    int4: frozenset[str] = frozenset()
    """The names of weights that are int4, whatever the others are. A dense layer's have one scale, for TFLite Micro."""


def choose_precision(
    graph: Graph,
    dtype: DType,
    io: DType | None,
    keep_int16: Sequence[str],
    keep_float: Sequence[str],
    *,
    widened: Mapping[Node, DType] | None = None,
    tied: Mapping[int, int] | None = None,
    weights: DType = DType.INT8,
) -> Precision:
    """Without `io`, inputs and outputs have `dtype`, or the format of the wider layer that they belong to.

    State always has that of its layers, since nothing else reads it.
    """
    requested = {node: DType.INT16 for word in keep_int16 for node in _with_readers(graph, named(graph, word))}
    requested |= {node: DType.FLOAT32 for word in keep_float for node in _with_readers(graph, named(graph, word))}
    wanted = requested | {node: _widest(each, requested.get(node, each)) for node, each in (widened or {}).items()}
    formats = {
        node: own if has_kernel(node, own := wanted.get(node, dtype)) else DType.FLOAT32
        for node in graph.nodes
        if any(value.dtype is DType.FLOAT32 for value in (*node.operands, *node.outputs))
    }
    producers, readers, inner = graph.producers(), graph.readers(), {}
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype is DType.FLOAT32 and not (value.is_constant or value.type.is_open):
            nodes = [producers[value]] if value in producers else readers[value]
            inner[value] = _widest(dtype, *(wanted.get(node, dtype) for node in nodes))
    interface = {value: io or own for value, own in inner.items()}
    for ends in ((graph.inputs[i], graph.outputs[j]) for i, j in (tied or {}).items()):
        if ends[0] in inner:
            interface |= dict.fromkeys(
                ends, _widest(*(inner[end] for end in ends)) if ends[1] in inner else DType.FLOAT32
            )
    return Precision(formats, requested.keys() & formats.keys(), interface, tied or {}, weights)


def _widest(*dtypes: DType) -> DType:
    return max(dtypes, key=lambda each: each.bits)


def has_kernel(node: Node, dtype: DType) -> bool:
    if isinstance(node.op, ops.Recurrent | ops.FusedLstm):
        return dtype in integer_forms(node)
    if dtype not in node.op.integer_types or node.is_open:
        return False
    if any(value.is_state or value.type.is_quantized for value in (*node.operands, *node.outputs)):
        return False
    if isinstance(node.op, ops.Weighted):
        x, *constants = node.layer_operands
        return not x.is_constant and all(value.data is not None for value in constants)
    floats = [value.data for value in node.operands if value.data is not None and value.dtype.is_float]
    return all(abs(data).max(initial=0) < _MASK for data in floats)


def named(graph: Graph, word: str) -> list[Node]:
    """By position in the file, by kind, or by the name of a result, in which * stands for anything."""
    if span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word):
        first, last = int(span[1]), int(span[2] or span[1])
        found = [
            node for i, node in enumerate(graph.nodes) if first <= (node.origin.index if node.origin else i) <= last
        ]
    else:
        found = [
            node
            for node in graph.nodes
            if node.kind.lower() == word.lower()
            or any(word == value.name or fnmatch.fnmatchcase(value.name, word) for value in node.outputs)
        ]
    if not found:
        raise InputError(
            f"there is no layer '{word}', or it is folded into the one before it; "
            "give an operator index that `edgewise compare` shows, an operator type, or a tensor name"
        )
    return found


def _with_readers(graph: Graph, nodes: Sequence[Node]) -> Iterator[Node]:
    """A result is no finer than the layers that read it. So they are widened too, and what only moves it to them."""
    chosen, wide = set(nodes), {value for node in nodes for value in node.outputs}
    for node in graph.nodes:
        if node in chosen or not wide.isdisjoint(node.operands):
            wide.update(node.outputs if node.op.output_scale is OutputScale.SHARED else ())
            yield node


def is_quantized_graph(graph: Graph) -> bool:
    """Weights alone do not count, nor a quantized input that is at once made float."""
    return any(isinstance(node.op, ops.Quantize) or _computes_in_steps(node) for node in graph.nodes)


def _computes_in_steps(node: Node) -> bool:
    return not node.op.moves_data and any(value.type.is_quantized for value in node.outputs)


def cell_precision(cell: Graph, dtype: DType) -> Precision:
    return choose_precision(cell, dtype, None, (), (), tied={1 + i: i for i in range(len(cell.outputs))})
