"""An image operator for tensors that have their channels first, as ONNX's and Core ML's do."""

from dataclasses import dataclass

from edgewise.graph import Operator, Value
from edgewise.ops.builder import Builder
from edgewise.ops.composite import Composite
from edgewise.ops.movement import Transpose


@dataclass(frozen=True, eq=False)
class ChannelsFirst(Composite):
    """`inner` applied to x [N, C, H, W]. Its other inputs are as it takes them."""

    inner: Operator

    def expand(self, net: Builder, *inputs: Value | None) -> Value:
        images = net.apply(self.inner, net.apply(Transpose(), inputs[0], [0, 2, 3, 1]), *inputs[1:])
        return net.apply(Transpose(), images, [0, 3, 1, 2])
