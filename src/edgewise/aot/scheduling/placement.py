"""Offsets for buffers that fill and drain gradually, so that an output can be written over consumed input.

Each pair that is ever in use together has an interval of distances that it must not have. Buffers are placed one at a
time where they widen the arena least, on either side, and the best of several orders is kept.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from edgewise.aot.scheduling.groups import NEVER, Group, Lifetime
from edgewise.aot.scheduling.steps import Buffer, Step
from edgewise.units import align

Owner = Buffer | Step
_Conflicts = dict[Owner, dict[Owner, tuple[int, int]]]
"""offset[b] - offset[a] must not lie strictly within conflicts[a][b]."""
_EFFORT = 40_000
"""Conflicts that may be looked at, over all the orders tried."""
_MOST_ORDERS = 60


def place(groups: Sequence[Group], lifetimes: Mapping[Buffer, Lifetime]) -> tuple[dict[Owner, int], int]:
    """The offsets, and the size of the arena."""
    sizes: dict[Owner, int] = {buffer: buffer.size for buffer in lifetimes}
    for group in groups:
        sizes |= group.sizes
    conflicts, floor = _conflicts(groups, lifetimes)
    rng, best = random.Random(0), _in_order(sorted(sizes, key=lambda each: -sizes[each]), sizes, conflicts, None)
    for _ in range(min(_MOST_ORDERS, _EFFORT // (1 + sum(map(len, conflicts.values()))) * 2)):
        if best[1] <= align(floor, 4):
            break
        spread = rng.choice((0.1, 0.5, 1.5))
        order = sorted(sizes, key=lambda each: -sizes[each] * rng.lognormvariate(0, spread))
        best = min(best, _in_order(order, sizes, conflicts, rng), key=lambda each: each[1])
    return best


def _conflicts(groups: Sequence[Group], lifetimes: Mapping[Buffer, Lifetime]) -> tuple[_Conflicts, int]:
    """And the least that any placement could need."""
    conflicts, floor, end = defaultdict[Owner, dict[Owner, tuple[int, int]]](dict), 0, groups[-1].stop if groups else 0
    for start, stop, group in (
        (-1, 0, None),
        *((each.start, each.stop, each) for each in groups),
        (end, end + 1, None),
    ):
        owners, low, high = group.occupancy if group else ([], np.zeros((0, 1), int), np.zeros((0, 1), int))
        idle = [b for b, (first, last) in lifetimes.items() if first < stop and last >= start and b not in owners]
        whole = np.broadcast_to(np.array([each.size for each in idle], int)[:, None], (len(idle), low.shape[1]))
        owners, low, high = [*owners, *idle], np.vstack([low, 0 * whole]), np.vstack([high, whole])
        floor = max(floor, int(whole[:, 0].sum()) + (group.occupancy.peak if group else 0))
        least = (low[:, None] - high).min(2, initial=NEVER)
        for a, b in np.argwhere(least < NEVER // 2).tolist():
            if a != b:
                below, above = conflicts[owners[a]].get(owners[b], (NEVER, -NEVER))
                conflicts[owners[a]][owners[b]] = min(below, int(least[a, b])), max(above, -int(least[b, a]))
    return conflicts, floor


def _in_order(
    order: Sequence[Owner], sizes: Mapping[Owner, int], conflicts: _Conflicts, rng: random.Random | None
) -> tuple[dict[Owner, int], int]:
    offsets, bottom, top = dict[Owner, int](), 0, 0
    for owner in order:
        size, unit = sizes[owner], getattr(owner, "alignment", 4)
        barred = sorted(
            (offsets[other] - above, offsets[other] - below)
            for other, (below, above) in conflicts[owner].items()
            if other in offsets
        )
        choices, free = list[int](), -NEVER
        for first, stop in (*barred, (NEVER, NEVER)):
            if (lowest := align(free, unit)) <= (highest := first // unit * unit):
                choices += (
                    min(max(each, lowest), highest) for each in (align(bottom, unit), (top - size) // unit * unit)
                )
            free = max(free, stop)
        spans = [max(top, each + size) - min(bottom, each) for each in choices]
        tied = [each for each, span in zip(choices, spans, strict=True) if span == min(spans)]
        offsets[owner] = rng.choice((tied[0], tied[-1], rng.choice(tied))) if rng else tied[-1]
        bottom, top = min(bottom, offsets[owner]), max(top, offsets[owner] + size)
    bottom -= bottom % max((getattr(owner, "alignment", 4) for owner in order), default=4)
    return {owner: offset - bottom for owner, offset in offsets.items()}, align(top - bottom, 4)
