"""Let a dense layer's weights take up the transpose before it, which flattening a channels-first tensor leaves.

Transpose -> Reshape -> Dense(w)    becomes    Reshape -> Dense(w with its columns reordered)
"""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Value
from edgewise.passes.editing import Editor
from edgewise.passes.prune import prune


def fold_transposes(graph: Graph) -> Graph:
    if not all(any(isinstance(node.op, kind) for node in graph.nodes) for kind in (ops.Transpose, ops.Dense)):
        return graph
    editor, producers = Editor(graph), graph.producers()
    for node in graph.nodes:
        editor.keep(_absorb(editor, node, producers) if isinstance(node.op, ops.Dense) and not node.is_open else node)
    return prune(editor.finished())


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
