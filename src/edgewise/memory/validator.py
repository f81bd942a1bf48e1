"""Checking a plan by acting it out. It shares no code with the planners, not even their lifetimes."""

from collections.abc import Iterable, Mapping

from edgewise.graph import Graph, Value


def plan_fault(graph: Graph, plan: Mapping[Value, int], alignment: int) -> str | None:
    """What is wrong with the offsets, or None. A value is intact until a write lands on any of its bytes."""
    for value, offset in plan.items():
        if offset < 0 or offset % alignment:
            return f"tensor '{value.name}' is at offset {offset:,}, which is not a multiple of {alignment} from 0 up"
    try:
        arena = _Arena(plan)
        state = [value for value in plan if value.is_state]
        arena.write(state, "the model's state")
        arena.write(graph.inputs, "the caller")
        arena.run(graph)
        arena.read([*graph.outputs, *state], "the caller")
    except _Clobbered as fault:
        return str(fault)
    return None


class _Clobbered(Exception):
    pass


class _Arena:
    def __init__(self, plan: Mapping[Value, int]) -> None:
        self.spans = {v: (at, at + v.type.nbytes) for v, at in plan.items() if v.type.nbytes and not v.is_constant}
        self.intact: set[Value] = set()
        self.spoilt_by: dict[Value, tuple[Value, object]] = {}

    def run(self, graph: Graph) -> None:
        for node in graph.nodes:
            # A kernel may read any input after writing any output, so both must be whole when it ends.
            self.write(node.outputs, node)
            for subgraph in node.subgraphs:
                self.write(subgraph.inputs, node)
                self.run(subgraph)
                self.read(subgraph.outputs, node)
            self.read([*node.operands, *node.outputs], node)

    def write(self, values: Iterable[Value], writer: object) -> None:
        for value in filter(self.spans.__contains__, values):
            start, end = self.spans[value]
            hit = {other for other in self.intact if self.spans[other][0] < end and start < self.spans[other][1]}
            self.spoilt_by.update(dict.fromkeys(hit, (value, writer)))
            self.spoilt_by.pop(value, None)
            self.intact = self.intact - hit | {value}

    def read(self, values: Iterable[Value], reader: object) -> None:
        for value in values:
            if value in self.spoilt_by:
                culprit, writer = self.spoilt_by[value]
                raise _Clobbered(f"{writer} writes '{culprit.name}' over '{value.name}', which {reader} still needs")
