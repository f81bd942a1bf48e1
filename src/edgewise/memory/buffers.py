"""What is planned: sizes and lifetimes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True, slots=True)
class Buffer:
    """Live from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def live_bytes(buffers: Iterable[Buffer]) -> dict[int, int]:
    """The bytes in use at each step where that changes."""
    changes: dict[int, int] = {}
    for buffer in buffers:
        changes[buffer.first] = changes.get(buffer.first, 0) + buffer.size
        changes[buffer.last + 1] = changes.get(buffer.last + 1, 0) - buffer.size
    steps = sorted(changes)
    return dict(zip(steps, accumulate(changes[step] for step in steps), strict=True))


def lower_bound(buffers: Iterable[Buffer]) -> int:
    """No placement is smaller than the most that is ever live."""
    return max(live_bytes(buffers).values(), default=0)


def extent(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    return max((offset + buffer.size for buffer, offset in zip(buffers, offsets, strict=True)), default=0)


def neighbours(buffers: Sequence[Buffer]) -> list[list[int]]:
    """For each buffer, the others that are live at some same step."""
    found: list[list[int]] = [[] for _ in buffers]
    live: list[int] = []
    for new in sorted(range(len(buffers)), key=lambda i: buffers[i].first):
        live = [old for old in live if buffers[old].last >= buffers[new].first]
        for old in live:
            found[old].append(new)
        found[new] += live
        live.append(new)
    return found
