"""From the engine's steps to the operators of the file.

One operator may have become several steps, and one step may do the work of several operators. A step's time goes to
its main operator, and the others are named with it: nothing finer can be measured.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgewise import ops
from edgewise.benchmark.drift import Numbers
from edgewise.benchmark.roofline import Roofline
from edgewise.benchmark.timing import Burst
from edgewise.engine import NodeTime
from edgewise.engine.lowering.groups import Fused
from edgewise.graph import Graph, Node
from edgewise.ops.semantics import graph_macs
from edgewise.passes.differentiate import Backward


@dataclass(frozen=True)
class OperatorTime:
    index: int
    name: str
    output: str
    ms: float
    """Of the steps in which it is the main operator. It is 0 if there are none."""
    backward_ms: float | None
    """In training, the part of that time in the backward pass."""
    macs: int
    """Of the same steps."""
    limit_share: float | None
    """The time that those steps would take at the roofline, as a fraction of what they took."""
    limited_by: Literal["compute", "memory"] | None
    is_compiled: bool
    """False if it ran on its NumPy reference."""
    includes: tuple[int, ...]
    """The other operators whose work is in its steps."""
    fused_into: int | None
    """The operator whose steps hold its work, if it has none of its own."""


def output_of(node: Node) -> str:
    return ", ".join(str(value.type) for value in node.outputs)


def members(step: Node) -> Iterator[Node]:
    if isinstance(step.op, Fused):
        for node in step.op.nodes:
            yield from members(node)
    else:
        yield step


def round_times(graph: Graph, bursts: Sequence[Burst], *, backward_only: bool = False) -> Numbers:
    """Milliseconds by operator and round."""

    def by_operator(steps: Sequence[NodeTime]) -> list[float]:
        ms = [0.0] * len(graph.nodes)
        for node, seconds, _ in steps:
            if node.origin and node.origin.index >= 0 and (_is_backward(node) or not backward_only):
                ms[node.origin.index] += seconds * 1e3
        return ms

    return np.array([np.median([by_operator(each.steps) for each in burst.profiles], axis=0) for burst in bursts]).T


def operator_times(graph: Graph, bursts: Sequence[Burst], roofline: Roofline) -> tuple[OperatorTime, ...]:
    """A row for every operator."""
    steps, own, hosts = bursts[-1].profiles[-1].steps, defaultdict(list), dict[int, int]()
    for step in steps:
        if step.node.origin and step.node.origin.index >= 0:  # a loss belongs to no operator
            own[step.node.origin.index].append(step)
            hosts |= dict.fromkeys(_origins(step.node), step.node.origin.index)
    total, backward = np.median(round_times(graph, bursts), axis=1), None
    if any(_is_backward(step.node) for step in steps):
        backward = np.median(round_times(graph, bursts, backward_only=True), axis=1)
    rows = []
    for index, node in enumerate(graph.nodes):
        ms, nodes = float(total[index]), [step.node for step in own[index]]
        least = np.array([_least_seconds(each, roofline) for each in nodes]).reshape(-1, 2)
        compute, memory = least.sum(axis=0)
        rows.append(
            OperatorTime(
                index=index,
                name=node.kind,
                output=output_of(node),
                ms=ms,
                backward_ms=None if backward is None else float(backward[index]),
                macs=sum(map(ops.macs, nodes)),
                limit_share=float(least.max(axis=1).sum()) * 1e3 / ms if ms and memory else None,
                limited_by=("compute" if compute > memory else "memory") if ms and memory else None,
                is_compiled=all(step.is_compiled for step in own[index]),
                includes=tuple(sorted({other for each in nodes for other in _origins(each)} - {index})),
                fused_into=None if nodes else hosts.get(index),
            )
        )
    return tuple(rows)


def apportioned(graph: Graph, operators: Sequence[OperatorTime]) -> list[float]:
    """A time for every operator, for `split`. A fused step's time is divided by multiply-accumulates, or equally."""
    macs, ms, groups = graph_macs(graph), [0.0] * len(operators), defaultdict(list)
    for row in operators:
        groups[row.index if row.fused_into is None else row.fused_into].append(row.index)
    for main, group in groups.items():
        work = sum(macs[index] for index in group)
        for index in group:
            ms[index] = operators[main].ms * (macs[index] / work if work else 1 / len(group))
    return ms


def _origins(step: Node) -> list[int]:
    return [node.origin.index for node in members(step) if node.origin and node.origin.index >= 0]


def _is_backward(step: Node) -> bool:
    return isinstance(step.origin, Backward)


def _least_seconds(step: Node, roofline: Roofline) -> tuple[float, float]:
    """The roofline bounds: for its arithmetic, and for touching each byte of its tensors once.

    Both are 0 for a view, and for dynamic shapes or control flow.
    """
    if isinstance(step.op, ops.Reshaping) or step.is_open or step.subgraphs:
        return 0.0, 0.0
    is_integer = any(value.type.is_quantized for value in step.outputs)
    rate = max(roofline.integer_ops, roofline.flops) if is_integer else roofline.flops
    written = sum(value.type.nbytes for value in step.outputs)
    read = sum(value.type.nbytes for value in set(step.operands))
    size = written + (min(read, written) if step.op.moves_data else read)  # a slice reads only what it takes
    return 2 * ops.macs(step) / rate, size / roofline.bandwidth_for(size)
