"""Operators that remember the last few frames of a stream."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.graph import Array, DType, Node, Operator, Role, TensorType, Value
from edgewise.ops.common import Activation, centered, require, require_numbers, require_rank, saturate
from edgewise.ops.control import Callee, Procedure, Runtime
from edgewise.ops.fixedpoint import ratio
from edgewise.ops.hybrid import real_product, real_weights
from edgewise.ops.interpreter import initial_state


@dataclass(frozen=True, kw_only=True)
class Svdf(Operator):
    """A layer of low rank over time: each filter weighs x's features, and then its own last few results.

    A unit sums `rank` filters. Quantized, the activation is left to the output's range, as on the device.
    """

    rank: int = 1
    activation: Activation = Activation.NONE
    asymmetric_inputs: bool = False

    roles = (Role.DATA, Role.WEIGHTS, Role.WEIGHTS, Role.BIAS, Role.STATE)

    def infer(
        self, x: Value, by_feature: Value, by_time: Value, bias: Value | None = None, state: Value | None = None
    ) -> TensorType:
        for matrix in (x, by_feature, by_time):
            require_rank(matrix, 2)
            require_numbers(matrix)
            require(matrix.type.size, f"'{matrix.name}' is empty")
        filters = by_time.shape[0]
        require(by_feature.shape == (filters, x.shape[1]), f"its weights of {by_feature.type} do not match {x.type}")
        require(self.rank > 0 and filters % self.rank == 0, f"its {filters} filters do not have rank {self.rank}")
        units, remembered = filters // self.rank, x.shape[0] * by_time.type.size
        require(bias is None or bias.shape == (units,), f"its bias does not match {units} units")
        require(state and state.is_state and state.type.size == remembered, f"it needs a state of {remembered}")
        require_numbers(*filter(None, (bias, state)))
        return x.type.reshaped((x.shape[0], units))

    def macs(self, out: TensorType, x: Value, by_feature: Value, by_time: Value, *_: Value | None) -> int:
        return x.shape[0] * (by_feature.type.size + by_time.type.size)

    def reference(
        self, out: TensorType, x: Value, by_feature: Value, by_time: Value, bias: Value | None, state: Value
    ) -> Array:
        def remember(latest: Array) -> None:
            history = state.array.reshape(x.shape[0], *by_time.shape)
            state.array[...] = np.concatenate([history[..., 1:], latest[..., None]], -1).reshape(state.shape)

        def total(history: Array, weights: Array) -> Array:
            products = history.reshape(*out.shape, -1) * weights.reshape(out.shape[1], -1)
            return np.asarray(products.sum(-1) + (bias.array if bias else 0))

        if not x.type.is_quantized:
            remember(real_product(x.array, x, by_feature, self.asymmetric_inputs))
            return self.activation.apply(total(state.array.astype(np.float64), real_weights(by_time)), out)
        to_state, to_output = (
            ratio(a.type.scale * b.type.scale, scale)
            for a, b, scale in ((x, by_feature, state.type.scale), (state, by_time, out.scale))
        )
        # The runtime saturates before it adds the zero point, so an int8 state can wrap.
        latest = saturate(to_state.apply(centered(x) @ centered(by_feature).T), state.type).astype(np.int64)
        remember(latest + state.type.zero_point)
        return saturate(
            to_output.apply(total(centered(state), centered(by_time)).astype(np.int64)) + out.zero_point, out
        )


@dataclass
class _Ring:
    frames: Array
    released: Array
    """The frames as the layers after it last saw them."""
    count: int = 0
    is_waiting: bool = False


@dataclass(frozen=True, kw_only=True)
class CircularBuffer(Procedure):
    """The last `slots` frames x [1, 1, W, C], oldest first. It is ready on every `period`th frame.

    A second output may say whether it is. Without one, the device ends the run early; here, the later layers see what
    they saw last, and later buffers stand still.
    """

    slots: int
    period: int = 0
    """If not positive, it follows from `slots`, by the rule in circular_buffer_common.cc."""
    reports_readiness: bool = False

    uses_variables = True

    @property
    def frames_between(self) -> int:
        return self.period if self.period > 0 else 1 if self.slots in (5, 13, 25) else 2

    def infer(self, x: Value, *, callees: Sequence[Callee]) -> list[TensorType]:
        require_rank(x, 4)
        require_numbers(x)
        require(x.shape[:2] == (1, 1) and self.slots > 0, f"it cannot keep {self.slots} frames of {x.type}")
        flag = [TensorType(DType.BOOL, (1,))] if self.reports_readiness else []
        return [x.type.reshaped((1, self.slots, *x.shape[2:])), *flag]

    def execute(self, runtime: Runtime, node: Node) -> list[Array]:
        (x,), out = node.operands, node.outputs[0]
        require((out.dtype, out.shape) == (x.dtype, (1, self.slots, *x.shape[2:])), f"it cannot keep {x.type}")
        rings: dict[Value, _Ring] = runtime.memory.setdefault(CircularBuffer, {})
        ring = rings.setdefault(out, _Ring(initial_state(out), initial_state(out)))
        if not any(rings[earlier].is_waiting for earlier in list(rings)[: list(rings).index(out)]):
            ring.frames, ring.count = (
                np.concatenate([ring.frames[:, 1:], x.array], 1),
                (ring.count + 1) % self.frames_between,
            )
            ring.is_waiting = ring.count > 0 and not self.reports_readiness
            ring.released = ring.released if ring.is_waiting else ring.frames
        return [ring.released.copy(), np.array([ring.count == 0])][: 1 + self.reports_readiness]
