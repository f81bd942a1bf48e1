"""From a graph of any format to one that TFLite can express."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgewise import ops
from edgewise.formats.tflite.operators import why_unwritable
from edgewise.formats.tflite.records import OperatorRecord
from edgewise.graph import INDEX_ROLES, DType, Graph, Model, Node, Quantization, Role, TensorType, Value
from edgewise.ops.window import Window
from edgewise.passes.approximate import approximate
from edgewise.passes.editing import Editor, integers
from edgewise.passes.fewer_axes import fewer_axes
from edgewise.passes.merge_reshapes import merge_reshapes
from edgewise.passes.plain_pads import plain_pads
from edgewise.passes.prune import prune
from edgewise.passes.recurrence import lower_recurrent
from edgewise.passes.relayout import with_output_names
from edgewise.passes.simplify import simplify

_UNWRITTEN = (DType.STRING, DType.UINT4, DType.UINT16, DType.UINT64)


def legalize(model: Model) -> Model:
    """With the same inputs and outputs. Operators that TFLite lacks stay as they are, for the caller to name."""
    graph = simplify(model.graph, absorb=model.format != "tflite")
    return Model(legalize_graph(with_narrow_positions(graph)).with_callees())


def with_narrow_positions(graph: Graph) -> Graph:
    """TFLite Micro's ARG_MAX gives only int32, where ONNX's gives only int64."""
    found = [node for node in graph.nodes if isinstance(node.op, ops.ArgMax | ops.ArgMin)]
    if not found:
        return graph
    readers, narrow = graph.readers(), dict[Value, Value]()
    for node in found:
        carriers, fits = [node.output], node.output.dtype is DType.INT64
        for value in carriers:
            for reader in readers[value]:
                if reader.op.moves_data and reader.operands_as(Role.DATA, Role.FILL) == [value]:
                    carriers += reader.outputs
                else:
                    fits &= value not in reader.operands_as(Role.DATA, Role.FILL) or isinstance(reader.op, ops.Cast)
        narrow |= {v: Value(replace(v.type, dtype=DType.INT32), v.name) for v in carriers if fits}
    nodes = [
        replace(node, op=replace(node.op, dtype=DType.INT32))
        if isinstance(node.op, ops.ArgMax | ops.ArgMin) and node.output in narrow
        else node
        for node in graph.nodes
    ]
    return graph.with_nodes(nodes).substituted(narrow)


def legalize_graph(graph: Graph, callee: Callable[[Graph], Graph] | None = None) -> Graph:
    """A simplified graph with the paddings, biases and indices that TFLite's kernels want.

    `callee` gives the graph to call in the place of each subgraph; by default, its own legal form.
    """
    graph = _with_own_operators(graph)
    editor, callee = Editor(graph), callee or (lambda inner: legalize_graph(simplify(inner)))
    for node in graph.nodes:
        callees, native = tuple(map(callee, node.subgraphs)), None if node.op.is_defined else node.native
        node = Node(node.op, node.inputs, node.outputs, callees, node.origin, native)
        if isinstance(node.op, ops.Windowed) and not node.is_open:
            node = _with_named_padding(editor, _with_bias(node))
        elif isinstance(node.op, ops.TransposeConv) and not node.is_open:
            node = _with_named_cropping(editor, _without_idle_activation(node.op, node.output.type), node)
        elif isinstance(node.op, ops.Gather | ops.GatherNd | ops.OneHot) and not node.is_open:
            node = _with_positive_positions(node)
        editor.keep(node)
    legal = plain_pads(editor.finished())
    indices = _index_constants(legal)
    return replace(
        legal.substituted({value: _legal_value(value, value in indices) for value in legal.values()}), native=None
    )


def _with_own_operators(graph: Graph) -> Graph:
    restated = fewer_axes(approximate(lower_recurrent(graph, ()), (ops.Erf,)))
    if restated is graph:
        return graph
    return with_output_names(prune(merge_reshapes(restated)), [value.name for value in graph.outputs])


def inexpressible(graph: Graph) -> list[tuple[Node, str]]:
    """The operators of a legalized graph that TFLite cannot hold, each with the reason."""
    nodes = (
        node for each in graph.with_callees() for node in each.nodes if not isinstance(node.native, OperatorRecord)
    )
    return [(node, reason) for node in nodes if (reason := _why_inexpressible(node))]


def _why_inexpressible(node: Node) -> str | None:
    if not node.op.is_defined:
        return "edgewise does not know it"
    if any(value.type.is_open for value in node.operands):  # whatever made that operand is named
        return None
    if node.is_open:
        return "its output shape is known only at run time"
    if reason := why_unwritable(node):
        return reason
    for tensor in (value.type for value in (*node.operands, *node.outputs)):
        if tensor.dtype in _UNWRITTEN:
            return f"edgewise writes no {tensor.dtype} tensors to TFLite"
        is_plain = tensor.dtype.is_integer and tensor.dtype.bits <= 16 and not tensor.is_quantized
        if is_plain and isinstance(node.op, ops.Arithmetic | ops.Div | ops.Comparison):
            return f"TFLite would take its {tensor.dtype} for quantized"
        if tensor.dtype is DType.INT16 and tensor.quantization and any(tensor.quantization.zero_points):
            return "TFLite's int16 has no zero point"
    return None


def _with_positive_positions(node: Node) -> Node:
    """TFLite's gathers do not count from the end."""
    if isinstance(node.op, ops.OneHot):
        return replace(node, op=replace(node.op, axis=node.op.axis % node.output.rank))
    x, indices = node.operands
    if indices.data is None or indices.data.min(initial=0) >= 0:
        return node
    sizes = x.shape[node.op.axis] if isinstance(node.op, ops.Gather) else x.shape[: indices.shape[-1]]
    counted = np.where(indices.data < 0, indices.data + sizes, indices.data).astype(indices.data.dtype)
    return replace(node, inputs=(x, Value.constant(counted, indices.name)))


def _index_constants(graph: Graph) -> set[Value]:
    """The 64-bit constants that only give shapes, axes or positions, which TFLite's kernels want in 32 bits."""
    uses = [(x, node.op.role(i) in INDEX_ROLES) for node in graph.nodes for i, x in enumerate(node.inputs) if x]
    wide = {x for x, _ in uses if x.dtype is DType.INT64 and x.data is not None and np.all(np.abs(x.data) < 2**31)}
    return wide - {x for x, is_index in uses if not is_index} - set(graph.outputs)


def _legal_value(value: Value, is_index: bool) -> Value:
    name = value.name
    if is_index:
        return Value.constant(value.array.astype(np.int32), name)
    quantization = value.type.quantization if value.dtype.is_integer else None
    tensor = TensorType(value.dtype, value.shape, quantization, (), value.type.is_open)
    if value.data is not None and not value.dtype.has_numpy:
        is_text = value.dtype is DType.STRING
        return Value(
            tensor,
            name,
            encoded=np.frombuffer("".join(value.data.flat).encode(), np.uint8) if is_text else value.stored,
        )
    return Value(tensor, name, value.data, None if value.data is not None else value.encoded, value.is_state)


def _with_bias(node: Node) -> Node:
    """LiteRT's convolutions require one."""
    if isinstance(node.op, ops.Pool) or len(node.operands) == 3:
        return node
    dtype = np.int32 if node.output.type.is_quantized else node.output.dtype.numpy
    zeros = Value.constant(np.zeros(node.output.shape[3], dtype), f"{node.output.name}/bias")
    return replace(node, inputs=(*node.operands, zeros))


def _with_named_padding(editor: Editor, node: Node) -> Node:
    """TFLite has only `same` and `valid`, so any other padding takes an operator of its own."""
    op: Any = node.op
    x, *others = node.operands
    window: Window = op.window(*node.operands)
    if not (window.rows.is_padded or window.columns.is_padded):
        return replace(node, op=replace(op, padding="valid"))
    if replace(op, padding="same").window(*node.operands) == window:
        return replace(node, op=replace(op, padding="same"))
    amounts, fill = [(0, 0), *window.padding, (0, 0)], []
    if isinstance(op, ops.MaxPool):
        least = x.dtype.limits[0] if x.dtype.is_integer else np.finfo(x.dtype.numpy).min
        fill = [Value.constant(np.array([least], x.dtype.numpy), quantization=x.type.quantization)]
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    inputs = [editor.current(x), integers(amounts), *fill]
    padded = editor.emit(node, ops.Pad(), inputs, x.type.reshaped(shape), f"{node.output.name}/padded")
    if not isinstance(op, ops.AveragePool):
        return replace(node, op=replace(op, padding="valid"), inputs=(padded, *others))
    # The zeros have counted in the mean, so each window is scaled by its share of real cells.
    plain = replace(op, padding="valid", activation=ops.Activation.NONE)
    diluted = editor.emit(node, plain, [padded], node.output.type, f"{node.output.name}/diluted")
    cells = sum(seen for _, _, seen in window.views(np.ones((1, *x.shape[1:3], 1)), 0))
    factors = np.asarray(window.taps / cells, np.float32)
    constant = Value.constant(factors)
    if x.type.is_quantized:
        scale = factors.max() / 127
        constant = Value.constant(np.round(factors / scale).astype(np.int8), quantization=Quantization.of(scale))
    return replace(node, op=ops.Mul(activation=op.activation), inputs=(diluted, constant))


def _without_idle_activation(op: ops.TransposeConv, out: TensorType) -> ops.TransposeConv:
    """Fusing one takes version 4, and a calibrated range mostly clamps by itself."""
    is_idle = out.is_quantized and op.activation.bounds(out) == out.dtype.limits
    return replace(op, activation=ops.Activation.NONE) if is_idle else op


def _with_named_cropping(editor: Editor, op: ops.TransposeConv, node: Node) -> Node:
    """A transposed convolution's padding crops its result, so any that has no name takes a slice."""
    if isinstance(op.padding, str):
        return replace(node, op=op)
    out, (_, weights, *others) = node.output, node.operands
    image = out.shape[1], out.shape[2]
    if replace(op, padding="same").window(image, weights) == op.window(image, weights):
        return replace(node, op=replace(op, padding="same"))
    amounts = [(0, 0), *op.padding, (0, 0)]
    if not np.any(amounts):
        return replace(node, op=replace(op, padding="valid"))
    shape = [size + sum(pair) for size, pair in zip(out.shape, amounts, strict=True)]
    inputs = [integers(shape), weights, *others]
    whole = editor.emit(node, replace(op, padding="valid"), inputs, out.type.reshaped(shape), f"{out.name}/uncropped")
    return replace(node, op=ops.Slice(), inputs=(whole, integers([pair[0] for pair in amounts]), integers(out.shape)))
