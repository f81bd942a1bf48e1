"""Choosing offsets, so that buffers which are live together lie apart."""

import random
from collections.abc import Iterable, Mapping, Sequence

from edgewise.memory.buffers import Buffer, extent, lower_bound, neighbours

EFFORT = 1_000_000
"""The search's budget, in buffers placed and neighbours looked at. It is no clock, so the result is repeatable."""


def place_greedily(buffers: Sequence[Buffer], fixed: Mapping[int, int] | None = None) -> list[int]:
    """TFLite Micro's planner: around the `fixed` offsets, largest first, and the later buffer first on a tie."""
    order = sorted(range(len(buffers)), key=lambda i: (-buffers[i].size, -i))
    return _first_fit(buffers, neighbours(buffers), order, fixed or {})


def place_tightly(buffers: Sequence[Buffer], effort: int = EFFORT) -> list[int]:
    """Never worse than the greedy planner; it stops early on reaching the lower bound.

    Any placement can be matched by first fit in the order of its offsets, so the search is over orders. It starts
    from a few rules of thumb, and then keeps moving a buffer that sticks out ahead of one that is in its way.
    """
    adjacent, bound = neighbours(buffers), lower_bound(buffers)

    def attempt(order: list[int]) -> tuple[tuple[int, int], list[int], list[int]]:
        offsets = _first_fit(buffers, adjacent, order, {})
        excess = sum(max(offset + buffer.size - bound, 0) for buffer, offset in zip(buffers, offsets, strict=True))
        return (extent(buffers, offsets), excess), offsets, order

    best = current = min(map(attempt, _starting_orders(buffers, adjacent)))
    rng = random.Random(0)
    for _ in range(min(effort // (len(buffers) + sum(map(len, adjacent)) + 1), 200 * len(buffers))):
        if best[0][0] == bound:
            break
        (height, excess), offsets, order = current
        candidate = attempt(_shaken(order, _sticking_out(buffers, offsets, bound), adjacent, rng))
        # Excess, unlike height, shows progress where a graph has several tight places.
        if candidate[0][1] <= excess or candidate[0][0] < height or rng.random() < 0.02:
            current = candidate
        best = min(best, candidate)
    return best[1]


def _starting_orders(buffers: Sequence[Buffer], adjacent: list[list[int]]) -> Iterable[list[int]]:
    def crowd(i: int) -> int:
        return lower_bound(buffers[j] for j in (i, *adjacent[i]))

    for key in (
        lambda i: -buffers[i].size,
        lambda i: (buffers[i].first, -buffers[i].size),
        lambda i: (-buffers[i].last, -buffers[i].size),
        lambda i: (buffers[i].first - buffers[i].last, -buffers[i].size),
        lambda i: (-crowd(i), -buffers[i].size),
    ):
        yield sorted(range(len(buffers) - 1, -1, -1), key=key)  # ties as in the greedy planner


def _sticking_out(buffers: Sequence[Buffer], offsets: list[int], bound: int) -> list[int]:
    return [i for i, buffer in enumerate(buffers) if offsets[i] + buffer.size > bound]


def _shaken(order: list[int], culprits: list[int], adjacent: list[list[int]], rng: random.Random) -> list[int]:
    """Move a culprit, or a buffer a few neighbours away from one, ahead of one of its own neighbours."""
    order, moved = order.copy(), rng.choice(culprits)
    while rng.random() < 0.5:
        moved = rng.choice(adjacent[moved])
    for _ in range(rng.randint(1, 3)):
        other = rng.choice(adjacent[moved])
        early, late = sorted((order.index(moved), order.index(other)))
        order.insert(early, order.pop(late))
        moved = other
    return order


def _first_fit(
    buffers: Sequence[Buffer], adjacent: list[list[int]], order: list[int], fixed: Mapping[int, int]
) -> list[int]:
    spans = {i: (offset, offset + buffers[i].size) for i, offset in fixed.items()}
    for i in order:
        if i not in spans:
            offset, size = 0, buffers[i].size
            for start, end in sorted(spans[j] for j in adjacent[i] if j in spans):
                if start - offset >= size:
                    break
                offset = max(offset, end)
            spans[i] = offset, offset + size
    return [spans[i][0] for i in range(len(buffers))]
