"""Let a product take up the transpose before it. Flattening a channels-first tensor leaves one, as does attention.

Transpose -> Reshape -> Dense(w)    becomes    Reshape -> Dense(w with its columns reordered)
MatMul(a, Transpose(b))             becomes    MatMul(a, b, transpose_b)
"""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Value
from edgewise.passes.editing import Editor
from edgewise.passes.prune import prune


def fold_transposes(graph: Graph) -> Graph:
    if not all(any(isinstance(n.op, kind) for n in graph.nodes) for kind in (ops.Transpose, ops.Dense | ops.MatMul)):
        return graph
    editor, producers = Editor(graph), graph.producers()
    for node in graph.nodes:
        if isinstance(node.op, ops.MatMul) and not node.is_open and (b := _swapped_from(node.operands[1], producers)):
            node = replace(node, op=replace(node.op, transpose_b=not node.op.transpose_b), inputs=(node.inputs[0], b))
        editor.keep(_absorb(editor, node, producers) if isinstance(node.op, ops.Dense) and not node.is_open else node)
    return prune(editor.finished())


def _swapped_from(x: Value, producers: dict[Value, Node]) -> Value | None:
    """The tensor that is x with its last two axes swapped."""
    if not (source := producers.get(x)) or not isinstance(source.op, ops.Transpose) or source.is_open:
        return None
    before, order = source.operands
    is_swap = order.data is not None and order.data.tolist() == [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return before if is_swap and before.type.quantization == x.type.quantization else None


def _absorb(editor: Editor, node: Node, producers: dict[Value, Node]) -> Node:
    x, weights = node.operands[:2]
    source = producers.get(x)
    while source and isinstance(source.op, ops.Reshaping):
        source = producers.get(source.operands[0])
    if not source or not isinstance(source.op, ops.Transpose) or source.is_open or weights.data is None:
        return node
    before, order = source.operands
    if order.data is None or not x.type.size or before.type.quantization != x.type.quantization:
        return node
    rows = source.op.view(np.arange(x.type.size).reshape(before.shape), order).reshape(-1, weights.shape[1])
    if not np.array_equal(rows, rows[0] + np.arange(len(rows))[:, None] * rows.shape[1]):  # it mixes the rows
        return node
    reordered = Value(weights.type, weights.name, np.ascontiguousarray(weights.data[:, np.argsort(rows[0])]))
    return replace(node, inputs=(editor.reshape(source, before, x.shape), reordered, *node.inputs[2:]))
