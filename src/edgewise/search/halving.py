"""The ways to compute the front of a model as a left and a right half, side by side."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from edgewise.errors import UnsupportedError
from edgewise.graph import Graph, Value
from edgewise.passes.rows import works_by_rows
from edgewise.passes.segments import cut_into_segments, with_unique_names
from edgewise.passes.strips import cut_into_halves

_MAX_WAYS = 16


def halvings(graph: Graph) -> Iterator[list[Graph]]:
    """The left half, the right half, and the join with all that follows it: for each good place to join.

    A later join shares out more of the work, but widens the halo that both halves compute.
    """
    front = sum(1 for _ in takewhile(works_by_rows, graph.nodes))
    sizes = [sum(value.type.nbytes for value in _crossing(graph, depth)) for depth in range(1, front + 1)]
    narrow = [depth for depth, size in enumerate(sizes, 1) if size <= min(sizes[max(depth - 2, 0) : depth + 1])]
    for depth in narrow[:_MAX_WAYS]:
        try:
            left, right, joins = cut_into_halves(Graph(graph.inputs, _crossing(graph, depth), graph.nodes[:depth]))
        except UnsupportedError:
            continue
        whole = with_unique_names(replace(graph, nodes=[*left, *right, *joins, *graph.nodes[depth:]], declared=[]))
        nodes, middle = whole.nodes, len(left) + len(right)
        if joins:
            yield cut_into_segments(whole, [nodes[: len(left)], nodes[len(left) : middle], nodes[middle:]])


def _crossing(graph: Graph, depth: int) -> list[Value]:
    wanted = {*graph.outputs, *(value for node in graph.nodes[depth:] for value in node.operands)}
    return [node.output for node in graph.nodes[:depth] if node.output in wanted]
