"""Write an assignment to a fixed block, such as a streaming model's cache update, with slices and joins.

cache[:, a:b] = new, which exports as ScatterND    becomes    Concat(cache[:, :a], new, cache[:, b:])
"""

import math

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Value
from edgewise.passes.editing import rebuilt, reshaped


def scatter_as_joins(graph: Graph) -> Graph:
    return rebuilt(graph, _joined) if any(isinstance(node.op, ops.Scatter) for node in graph.nodes) else graph


def _joined(net: ops.Builder, node: Node) -> Value | None:
    if node.op != ops.Scatter() or node.is_open or node.operands[1].data is None or not node.operands[2].type.size:
        return None
    x, indices, updates = node.operands
    numbers = np.arange(updates.type.size).reshape(updates.shape)
    blank = Value.constant(np.full(x.shape, -1))
    sources = ops.Scatter().reference(blank.type, blank, indices, Value.constant(numbers))
    block = [slice(int(axis.min()), int(axis.max()) + 1) for axis in np.nonzero(sources >= 0)]
    if not np.array_equal(sources[tuple(block)].ravel(), numbers.ravel()):
        return None
    result = reshaped(net, updates, [each.stop - each.start for each in block])
    for axis in reversed(range(x.rank)):  # the block grows to the whole of one axis after another
        before, after = (
            [*block[:axis], margin, *(slice(0, size) for size in x.shape[axis + 1 :])]
            for margin in (slice(0, block[axis].start), slice(block[axis].stop, x.shape[axis]))
        )
        if len(parts := [*_part(net, x, before), result, *_part(net, x, after)]) > 1:
            result = net.apply(ops.Concat(axis=axis), *parts)
    return result


def _part(net: ops.Builder, x: Value, block: list[slice]) -> list[Value]:
    sizes = [each.stop - each.start for each in block]
    if not math.prod(sizes):
        return []
    if x.data is not None:
        return [Value(x.type.reshaped(sizes), x.name, x.data[tuple(block)])]
    return [net.apply(ops.Slice(), x, [each.start for each in block], sizes)]
