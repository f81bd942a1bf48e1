"""What is live when, in the terms of a report."""

import bisect
from collections.abc import Mapping, Sequence

from edgewise import memory
from edgewise.devices.findings import LiveTensor, OperatorRef, Peak
from edgewise.graph import Node, Value


class Occupancy:
    def __init__(
        self,
        owners: Sequence[Value | Node],
        buffers: Sequence[memory.Buffer],
        spans: Mapping[Node, tuple[int, int]],
        offsets: Sequence[int] | None,
    ) -> None:
        """A node owns its scratch, and runs over a span of steps. With `offsets`, shared bytes count once."""
        self.owners, self.buffers, self.spans = owners, buffers, spans
        self.live = memory.live_bytes(buffers) if offsets is None else memory.occupied_bytes(buffers, offsets)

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
