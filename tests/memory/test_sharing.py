"""Offsets with overlaps, against trying every one in the validator."""

import itertools
import random

import pytest

from edgewise import memory, ops
from edgewise.graph import DType, Graph, Node, TensorType, Value
from edgewise.memory import Overlap
from edgewise.units import align


def tensor(size):
    return Value(TensorType(DType.INT8, (size,)))


def random_problem(seed, count, kinds):
    rng, offered = random.Random(seed), {}
    values = [tensor(rng.randint(1, 4))]
    for _ in range(count):
        x, other, kind = rng.choice([values[-1], *values]), rng.choice(values), rng.choice(kinds)
        size = x.type.size
        if kind == "join":
            made, overlaps = size + other.type.size, [Overlap(x, "view"), Overlap(other, "view", -size)]
        elif kind == "view":
            made = rng.randint(1, size)
            overlaps = [Overlap(x, "view", rng.randint(0, size - made))]
        elif kind == "replace":
            made, overlaps = size, [Overlap(x, "replace")]
        else:
            made = rng.randint(1, 4)
            overlaps = [Overlap(x, "trail", -rng.randint(1, made))] * (kind == "trail")
        values.append(tensor(made))
        offered[Node(ops.Unknown(), (x, other) if kind in ("join", "none") else (x,), (values[-1],))] = overlaps
    return Graph(values[:1], values[-1:], list(offered)), values, offered.__getitem__


def planned(graph, values, overlaps, alignment=1):
    lives = memory.Lifetimes.of(graph).values
    sharing = memory.Sharing([memory.Buffer(align(value.type.size, alignment), *lives[value]) for value in values])
    sharing.allow(graph.nodes, {value: i for i, value in enumerate(values)}, overlaps, alignment)
    offsets = memory.place_tightly(sharing.buffers, 3_000, sharing)
    return dict(zip(values, offsets, strict=True)), memory.extent(sharing.buffers, offsets), sharing.lower_bound()


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("alignment", [1, 4])
def test_the_validator_accepts_every_plan(seed, alignment):
    graph, values, overlaps = random_problem(seed, 12, ["join", "view", "replace", "trail", "none"])
    plan, height, bound = planned(graph, values, overlaps, alignment)
    assert memory.plan_fault(graph, plan, alignment, overlaps) is None
    assert height >= bound


@pytest.mark.parametrize("seed", range(25))
def test_no_lower_plan_of_trailing_outputs_is_valid(seed):
    graph, values, overlaps = random_problem(seed, 3, ["trail", "trail", "none"])
    _, height, _ = planned(graph, values, overlaps)
    for offsets in itertools.product(*(range(height - value.type.size) for value in values)):
        assert memory.plan_fault(graph, dict(zip(values, offsets, strict=True)), 1, overlaps)


def test_writing_in_place_over_a_view_destroys_what_it_is_a_view_of():
    whole, part, changed, result = tensor(4), tensor(2), tensor(2), tensor(1)
    nodes = [Node(ops.Unknown(), *each) for each in (((whole,), (part,)), ((part,), (changed,)))]
    offered = {nodes[0]: [Overlap(whole, "view", 2)], nodes[1]: [Overlap(part, "replace")]}
    plan = {whole: 0, part: 2, changed: 2, result: 4}

    def fault(*last_reads):
        graph = Graph([whole], [result], [*nodes, Node(ops.Unknown(), last_reads, (result,))])
        return memory.plan_fault(graph, plan, 1, lambda node: offered.get(node, ()))

    assert fault(changed) is None
    assert "still needs" in fault(changed, whole)
