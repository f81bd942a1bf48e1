"""What is live when, in the terms of a report."""

import bisect
from collections.abc import Mapping, Sequence

from edgewise import memory
from edgewise.devices.findings import Block, LiveTensor, OperatorRef, Peak
from edgewise.graph import Node, Value


class Occupancy:
    def __init__(
        self,
        owners: Sequence[Value | Node],
        buffers: Sequence[memory.Buffer],
        spans: Mapping[Node, tuple[int, int]],
        offsets: Sequence[int],
        *,
        is_shared: bool = False,
    ) -> None:
        """A node owns its scratch, and runs over a span of steps. If `is_shared`, buffers may overlap."""
        self.owners, self.buffers, self.spans, self.offsets = owners, buffers, spans, offsets
        self.live = memory.occupied_bytes(buffers, offsets) if is_shared else memory.live_bytes(buffers)

    def peak(self, places: Mapping[Node, OperatorRef]) -> Peak:
        live = self.live or {0: 0}
        step = max(live, key=live.__getitem__)
        running = (places[node] for node, (first, last) in self.spans.items() if first <= step <= last)
        tensors = [
            LiveTensor(owner.name, str(owner.type), buffer.size)
            if isinstance(owner, Value)
            else LiveTensor(f"scratch of {places[owner]}", "", buffer.size)
            for owner, buffer in zip(self.owners, self.buffers, strict=True)
            if buffer.first <= step <= buffer.last
        ]
        return Peak(next(running, None), live[step], tuple(sorted(tensors, key=lambda tensor: -tensor.bytes)))

    def by_node(self, nodes: Sequence[Node]) -> tuple[int, ...]:
        steps, sizes = [-2, *self.live], [0, *self.live.values()]
        spans = (self.spans.get(node, (-2, -2)) for node in nodes)
        return tuple(max(sizes[bisect.bisect(steps, first) - 1 : bisect.bisect(steps, last)]) for first, last in spans)

    def blocks(self, nodes: Sequence[Node]) -> tuple[Block, ...]:
        spanned = [i for i, node in enumerate(nodes) if node in self.spans] or [0]
        starts = [self.spans[node][0] for node in nodes if node in self.spans]

        def position(step: int) -> int:
            return spanned[max(bisect.bisect(starts, step) - 1, 0)]

        return tuple(
            Block(
                owner.name if isinstance(owner, Value) else "scratch", at, b.size, position(b.first), position(b.last)
            )
            for owner, b, at in zip(self.owners, self.buffers, self.offsets, strict=True)
        )
