"""Where each computed value lies in the engine's arena."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from edgewise import memory, ops
from edgewise.engine.lowering.groups import first_of, reads_beside
from edgewise.errors import ModelError
from edgewise.graph import MAX_MEMORY, Graph, Node, Value
from edgewise.ops.semantics import needs_run
from edgewise.passes.editing import sole_readers
from edgewise.units import align

LINE = 64
_EFFORT = 20_000  # a short search, since a workstation has memory to spare


class Layout(NamedTuple):
    offsets: Mapping[Value, int]
    size: int
    wholes: Mapping[Value, Value]
    """For each value that is written straight into its place in a concatenation: that concatenation."""

    def pitch_of(self, value: Value) -> int | None:
        """Elements between its pixels, if other channels lie between them."""
        whole = self.wholes.get(value)
        is_strided = whole and whole.shape[-1] != value.shape[-1] and math.prod(value.shape[:-1]) > 1
        return whole.shape[-1] if whole and is_strided else None


def compact(graph: Graph, shared: Container[Value] = ()) -> Layout:
    """Memory is reused after a last read, a reshape aliases its input, and a concatenation its parts where it can.

    `shared` values lie elsewhere.
    """
    lifetimes = memory.Lifetimes.of(graph.with_nodes([replace(node, subgraphs=()) for node in graph.nodes])).values
    owners = {value: value for value in _computed(graph) if value not in shared}
    for node in graph.nodes:
        if isinstance(node.op, ops.Reshaping) and not needs_run(node):
            x, y = node.operands[0], node.output
            if x in owners and y in owners and not x.is_state and not y.is_state:
                owners[y] = owners[x]
    wholes, starts = dict[Value, Value](), dict[Value, int]()
    for part, whole, start in _parts_in_place(graph, owners):
        wholes[part], starts[owners[part]] = whole, start
    starts = {value: starts.get(owner, 0) for value, owner in owners.items()}
    hosts = {owners[part]: whole for part, whole in wholes.items()}
    owners = {value: hosts.get(owner, owner) for value, owner in owners.items()}
    buffers: dict[Value, memory.Buffer] = {}
    for value, owner in owners.items():
        first, last = (-1, len(graph.nodes) + 1) if value.is_state else lifetimes[value]
        if known := buffers.get(owner):
            first, last = min(first, known.first), max(last, known.last)
        buffers[owner] = memory.Buffer(align(owner.type.nbytes, LINE), first, last)
    placed = dict(zip(buffers, memory.place_tightly(list(buffers.values()), _EFFORT), strict=True))
    return _layout({value: placed[owner] + starts[value] for value, owner in owners.items()}, wholes)


def _parts_in_place(graph: Graph, owners: Mapping[Value, Value]) -> Iterator[tuple[Value, Value, int]]:
    """Each with its concatenation, and its first byte there.

    A part that is one run may be any node's result. Any other must be a convolution's, with no other reader.
    """
    producers, readers, taken = graph.producers(), sole_readers(graph), set[Value]()
    for node in graph.nodes:
        if not isinstance(node.op, ops.Concat) or node.output not in owners or needs_run(node):
            continue
        whole, axis, start = node.output, node.op.axis % node.output.rank, 0
        is_run = math.prod(whole.shape[:axis]) == 1
        taken.add(whole)
        for part in node.operands:
            owner = owners.get(part)
            if owner in producers and owner not in taken and not (owner.is_state or whole.is_state):
                has_pitch = axis == 3 and part in readers and owner is part and _has_pitch(producers[part])
                if (is_run or has_pitch) and part.type.quantization == whole.type.quantization:
                    taken.add(owner)
                    yield part, whole, start
            start += math.prod(part.shape[axis:]) * part.dtype.numpy.itemsize


def _has_pitch(node: Node) -> bool:
    return isinstance(first_of(node).op, ops.Conv) and not reads_beside(node)


def _computed(graph: Graph) -> list[Value]:
    """Values with a dynamic shape, or a type that NumPy lacks, stay outside the arena."""
    inputs = set(graph.inputs)
    values = (v for v in dict.fromkeys(graph.mentioned()) if v in inputs or v.is_state or not v.is_constant)
    return [value for value in values if value.dtype.has_numpy and not value.type.is_open]


def _layout(offsets: Mapping[Value, int], wholes: Mapping[Value, Value]) -> Layout:
    size = max((offset + value.type.nbytes for value, offset in offsets.items()), default=0)
    if size > MAX_MEMORY:
        raise ModelError(f"running it takes {size:,} B, over the limit of {MAX_MEMORY:,} B; use a smaller input")
    return Layout(offsets, size, wholes)
