"""The order of operators in which the fewest bytes are live at once."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from edgewise.graph import Graph, Node

EFFORT = 300_000
"""In operators tried."""


class Order(NamedTuple):
    nodes: list[Node]
    is_optimal: bool


class _State(NamedTuple):
    """The best way found to have run some set of nodes."""

    peak: int
    live: int
    ready: tuple[int, ...]
    last: int = -1
    before: "_State | None" = None


def best_order(graph: Graph, has_effects: Callable[[Node], bool], effort: int = EFFORT) -> Order:
    """Dynamic programming over the sets of nodes that have run, which decide what is live.

    Where there are more sets of one size than the effort allows, only the most promising go on. Nodes with effects
    keep their order among themselves.
    """
    problem, is_optimal = _Problem(graph, has_effects), True
    states = {0: _State(0, 0, tuple(i for i, needs in enumerate(problem.needs) if not needs))}
    for remaining in range(len(graph.nodes), 0, -1):
        if len(states) == 1:  # every order passes through here, so the next stretch has a peak of its own
            states = {done: state._replace(peak=0) for done, state in states.items()}
        following: dict[int, _State] = {}
        allowance = effort // min(remaining, 50)
        for rank, (done, state) in enumerate(sorted(states.items(), key=lambda item: item[1][:2])):
            if rank and allowance <= 0:
                is_optimal = False
                break
            allowance, effort = allowance - len(state.ready), effort - len(state.ready)
            for key, step in problem.steps(done, state):
                if key not in following or step.peak < following[key].peak:
                    following[key] = step
        states = following
    (state,), order = states.values(), []
    while state.before is not None:
        order.append(graph.nodes[state.last])
        state = state.before
    return Order(order[::-1], is_optimal)


class _Problem:
    """Sets of nodes are bit masks. Live bytes are counted from those of the inputs, which every order shares."""

    def __init__(self, graph: Graph, has_effects: Callable[[Node], bool]) -> None:
        numbers = {node: i for i, node in enumerate(graph.nodes)}
        producers, readers, kept = graph.producers(), graph.readers(), set(graph.outputs)
        self.needs = [{numbers[producers[v]] for v in node.operands if v in producers} for node in graph.nodes]
        for earlier, later in pairwise(numbers[node] for node in graph.nodes if has_effects(node)):
            self.needs[later].add(earlier)
        self.enables: list[list[int]] = [[] for _ in graph.nodes]
        for i, needs in enumerate(self.needs):
            for earlier in needs:
                self.enables[earlier].append(i)
        self.made = [sum(value.type.nbytes for value in node.outputs) for node in graph.nodes]
        self.freeable = [
            [
                (value.type.nbytes, [numbers[reader] for reader in readers[value]])
                for value in dict.fromkeys((*node.operands, *node.outputs))
                if not (value.is_constant or value.is_state or value in kept)
            ]
            for node in graph.nodes
        ]
        self.inputs = sum(value.type.nbytes for value in graph.inputs)

    def steps(self, done: int, state: _State) -> Iterator[tuple[int, _State]]:
        for i in state.ready:
            after = done | 1 << i
            freed = sum(size for size, readers in self.freeable[i] if all(after >> j & 1 for j in readers))
            enabled = [j for j in self.enables[i] if all(after >> k & 1 for k in self.needs[j])]
            ready = tuple(sorted([*(j for j in state.ready if j != i), *enabled]))
            during = state.live + self.made[i]
            yield after, _State(max(state.peak, self.inputs + during), during - freed, ready, i, state)
