"""The fewest sources of error that must get a wider format, by simulation."""

import bisect
import heapq
import itertools
from collections.abc import Mapping, Sequence

from edgewise import ops
from edgewise.graph import DType, Node
from edgewise.quantization.precision import has_kernel
from edgewise.quantization.simulation import Noise, Simulation

_NEGLIGIBLE = 1 / 8
"""Of the limit. Errors add as squares, so sixteen such make half of it."""


def ranked_groups(simulation: Simulation, free: Sequence[Noise], limit: float, runs: int) -> list[Sequence[Noise]]:
    """Runs of neighboring sources, from the most squared error for the work that they would widen.

    The run with the most error is halved again and again, so that a few bad sources among many are found in few trials.
    """
    order = itertools.count()
    waiting, settled = [(-simulation.error_of(free), next(order), free)], []
    while waiting and runs > 0 and -waiting[0][0] > limit * _NEGLIGIBLE:
        _, _, group = entry = heapq.heappop(waiting)
        if len(group) == 1:
            settled.append(entry)
            continue
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            heapq.heappush(waiting, (-simulation.error_of(half), next(order), half))
        runs -= 2
    ranked = sorted((*settled, *waiting), key=lambda entry: -(entry[0] ** 2) / _work(entry[2]))
    return [group for _, _, group in ranked]


def fewest(
    simulation: Simulation, groups: Sequence[Sequence[Noise]], goal: float, runs: int, widest: DType
) -> dict[Noise, DType]:
    """Formats with which the simulated error is within the goal; none if no choice is enough."""

    def meets(formats: Mapping[Noise, DType]) -> bool:
        return simulation.error(formats) <= goal

    def widened(chosen: Sequence[Sequence[Noise]]) -> dict[Noise, DType]:
        return {noise: widest for group in chosen for noise in group if widest.is_float or _stays_integer(noise)}

    groups = [group for group in groups if widened([group])]
    if not meets(widened(groups)):
        return {}
    chosen = [*groups[: bisect.bisect_left(range(len(groups)), True, key=lambda n: meets(widened(groups[:n])))]]
    for group in sorted(chosen[:-1], key=_work, reverse=True)[:runs]:
        if meets(widened(rest := [each for each in chosen if each is not group])):
            chosen = rest
    formats = widened(chosen)
    narrower = [{noise: DType.INT16 for noise in group if noise in formats and _takes_int16(noise)} for group in chosen]
    if meets(every := formats | {noise: dtype for each in narrower for noise, dtype in each.items()}):
        return every
    for each in filter(None, narrower[:runs]):
        formats |= each if meets(formats | each) else {}
    return formats


def by_node(formats: Mapping[Noise, DType]) -> dict[Node, DType]:
    """Each gets the widest format of the sources that it touches."""
    ordered = sorted(formats.items(), key=lambda each: each[1].bits)
    return {node: dtype for noise, dtype in ordered for node in noise.nodes}


def _takes_int16(noise: Noise) -> bool:
    return not noise.is_weights and any(has_kernel(node, DType.INT16) for node in noise.nodes)


def _stays_integer(noise: Noise) -> bool:
    return not noise.is_weights and all(map(is_usually_int16, noise.nodes))


def is_usually_int16(node: Node) -> bool:
    """Also on an accelerator. An Ethos-U55 multiplies two computed matrices only in int8."""
    return has_kernel(node, DType.INT16) and not isinstance(node.op, ops.MatMul)


def work_of(node: Node) -> int:
    return ops.macs(node) + sum(value.type.size for value in node.outputs)


def _work(group: Sequence[Noise]) -> int:
    return 1 + sum(map(work_of, {node for noise in group for node in noise.nodes}))
