"""End a graph at other tensors, and drop what only the old outputs needed."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from edgewise.errors import InputError
from edgewise.graph import Graph, Value
from edgewise.passes.prune import prune


def cut(graph: Graph, outputs: Sequence[Value]) -> Graph:
    """An operator that edgewise does not know goes too, unless it has no output or keeps state."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or not node.outputs or node.op.uses_variables:
            needed.update(node.operands)
            nodes.append(node)
    ended = replace(graph, outputs=list(outputs), inputs=[value for value in graph.inputs if value in needed])
    ended = prune(ended.with_nodes(nodes[::-1]))
    kept = {*ended.mentioned(), *(v for node in nodes for v in getattr(node.native, "intermediates", ()))}
    return replace(ended, declared=[value for value in ended.declared if value in kept])


def tensors_named(graph: Graph, names: Sequence[str]) -> list[Value]:
    """Converters join the names of fused layers with `;`, and any one of those will do."""
    computed, found = list(graph.producers()), []
    for name in dict.fromkeys(names):
        matches = [v for v in computed if v.name == name] or [v for v in computed if name in v.name.split(";")]
        if not matches:
            near = difflib.get_close_matches(name, [value.name for value in computed], 3)
            remedy = f"did you mean {' or '.join(map(repr, near))}?" if near else "`check --operators` lists the names"
            raise InputError(f"no operator gives a tensor '{name}'; {remedy}")
        if len(matches) > 1:
            raise InputError(f"{len(matches)} tensors have the name '{name}'; give the whole name of one, or another's")
        found += matches
    return found
