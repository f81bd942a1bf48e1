"""Spending a budget: again and again, the cut that loses least for what it saves on the target."""

import bisect
import functools
import heapq
import itertools
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from edgewise.compression.budget import Gauge
from edgewise.compression.cuts import Cuts, Cutter, Move
from edgewise.compression.network import Network
from edgewise.compression.student import Student
from edgewise.graph import Array

_SHARE, _HURRIED_SHARE = 0.1, 0.3
"""Of a layer's channels, in one cut."""
_FINE, _UNDONE = 0.02, 6
_WASTEFUL = 1e-3
"""What a cut's saving counts for if it leaves more to spare than was lacking, since training could use that room."""


def cut_down(student: Student, cutter: Cutter, gauge: Gauge, samples: Sequence[Array], deadline: float) -> Network:
    """The loss is measured on the samples, against the student's own outputs as they are now.

    A cut only gets worse as others are made, so only the best so far is tried again (lazy greedy search). The gauge
    is left with the cost of the result.
    """
    cuts, losses = cutter.start(), student.learner.losses
    before = student.scores(samples)
    targets = [loss.expected(each.astype(np.float64)) for loss, each in zip(losses, before, strict=True)]

    def loss_with(tried: Cuts) -> float:
        for name, array in tried.arrays.items():
            student.arrays[name][...] = array
        found = zip(losses, student.scores(samples), targets, strict=True)
        return sum(loss.total(scores.astype(np.float64), wanted) / loss.terms for loss, scores, wanted in found)

    now, over, turn, order = loss_with(cuts), gauge.measure(cutter.network), 0, itertools.count()
    measured, earlier = over, deque[Cuts](maxlen=_UNDONE)
    waiting: list[tuple[float, int, Move, int, tuple[Cuts, float, float] | None]] = [
        (-np.inf, next(order), move, -1, None) for move in cutter.moves()
    ]
    while over > 0 and waiting:
        ratio, _, move, when, outcome = heapq.heappop(waiting)
        if when == turn and outcome:
            if ratio == np.inf:  # nothing saves anything
                break
            earlier.append(cuts)
            (cuts, now, over), turn = outcome, turn + 1
            if over <= 0 or _FINE < over < measured / 4:  # the sketches drift as the network changes
                measured = over = gauge.measure(cutter.applied(cuts))
            waiting = [(*each[:4], None) for each in waiting]
            heapq.heappush(waiting, (ratio, next(order), move, -1, None))
        elif tried := cutter.after(cuts, move, _HURRIED_SHARE if time.monotonic() > deadline else _SHARE):
            left = gauge(cutter.applied(tried))
            lost = loss_with(tried) if left < over else np.inf
            gain = max(over - abs(left), (over - left) * _WASTEFUL)
            ratio = max(lost - now, 1e-9) / gain if left < over and np.isfinite(lost) else np.inf
            heapq.heappush(waiting, (ratio, next(order), move, turn, (tried, lost, left)))
    for name, array in cutter.start().arrays.items():
        student.arrays[name][...] = array
    while earlier and over < -_FINE and gauge(previous := cutter.applied(earlier[-1])) <= 0:  # it went too far
        if (over := gauge.measure(previous)) <= 0:
            cuts = earlier.pop()
    gauge.measure(cutter.applied(cuts))
    return cutter.applied(cuts)


def cut_evenly(cutter: Cutter, gauge: Gauge) -> Network:
    """Every layer loses the same share of its channels.

    That may recover better from a deep cut, after which the loss before training says little.
    """
    moves = [move for move in cutter.moves() if move[0] == "channels"]

    @functools.cache
    def cut(percent: int) -> Network:
        cuts = cutter.start()
        for move in moves:
            cuts = cutter.after(cuts, move, percent / 100) or cuts
        return cutter.applied(cuts)

    gauge.measure(cutter.network)
    percent = 0
    while percent < 100:
        percent = bisect.bisect_left(range(100), True, percent + 1, key=lambda each: gauge(cut(each)) <= 0)
        if gauge.measure(cut(percent)) <= 0:
            break
    return cut(percent)
