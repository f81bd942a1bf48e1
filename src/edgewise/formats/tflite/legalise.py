"""From a graph of any format to one that TFLite can spell."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgewise import ops, passes
from edgewise.graph import DType, Graph, Model, Node, Quantization, Value
from edgewise.ops.window import Window
from edgewise.passes.editing import Editor, integers


def legalise(model: Model) -> Model:
    """Channels-last inside, with the same inputs and outputs. Each node keeps the origin that it had in its file.

    Operators that TFLite lacks stay as they are, for the caller to name.
    """
    return Model(_legalise_graph(model.graph).with_callees())


def _legalise_graph(graph: Graph) -> Graph:
    normal = passes.normalise(graph)
    if any(isinstance(node.op, ops.Dequantize) for node in normal.nodes):
        normal = passes.prune(passes.absorb_quantization(normal))
    editor = Editor(normal)
    for node in normal.nodes:
        node = replace(node, native=None, subgraphs=tuple(map(_legalise_graph, node.subgraphs)))
        if isinstance(node.op, ops.Convolution | ops.Pool) and not node.is_open:
            node = _with_named_padding(editor, _with_bias(node))
        editor.keep(node)
    legal = editor.finished()
    names = {value: original.name for value, original in zip(legal.outputs, graph.outputs, strict=True)}
    indices = _index_constants(legal)
    spelt = {value: _spelt(value, names.get(value, value.name), value in indices) for value in legal.values()}
    return replace(legal.substituted(spelt), native=None)


def _index_constants(graph: Graph) -> set[Value]:
    """The 64-bit constants that only give shapes, axes or positions, which TFLite's kernels want in 32 bits."""
    taking_indices = (ops.Reshaping, ops.View, ops.Pad, ops.Mean, ops.Gather, ops.GatherNd, ops.Tile, ops.BroadcastTo)
    uses = [
        (x, i > 0 and isinstance(node.op, taking_indices)) for node in graph.nodes for i, x in enumerate(node.operands)
    ]
    wide = {x for x, _ in uses if x.dtype is DType.INT64 and x.data is not None and np.all(np.abs(x.data) < 2**31)}
    return wide - {x for x, is_index in uses if not is_index} - set(graph.outputs)


def _spelt(value: Value, name: str, is_index: bool) -> Value:
    if is_index:
        return Value.constant(value.array.astype(np.int32), name)
    quantization = value.type.quantization if value.dtype.is_integer else None
    tensor = replace(value.type, quantization=quantization, free_axes=())
    if value.data is not None and not value.dtype.has_numpy:
        is_text = value.dtype is DType.STRING
        return Value(
            tensor,
            name,
            encoded=np.frombuffer("".join(value.data.flat).encode(), np.uint8) if is_text else value.stored,
        )
    return Value(tensor, name, value.data, None if value.data is not None else value.encoded, value.is_state)


def _with_bias(node: Node) -> Node:
    """LiteRT's convolutions insist on one."""
    if isinstance(node.op, ops.Pool) or len(node.operands) == 3:
        return node
    dtype = np.int32 if node.output.type.is_quantized else node.output.dtype.numpy
    zeros = Value.constant(np.zeros(node.output.shape[3], dtype), f"{node.output.name}/bias")
    return replace(node, inputs=(*node.operands, zeros))


def _with_named_padding(editor: Editor, node: Node) -> Node:
    """TFLite has only `same` and `valid`, so any other padding takes an operator of its own."""
    op: Any = node.op
    x, *others = node.operands
    operands = node.operands[: 1 if isinstance(op, ops.Pool) else 2]
    window: Window = op.window(*operands)
    if not (window.rows.is_padded or window.columns.is_padded):
        return replace(node, op=replace(op, padding="valid"))
    if replace(op, padding="same").window(*operands) == window:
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
