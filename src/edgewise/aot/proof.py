"""Running a program in the simulator, and holding each tensor that it writes against the reference."""

from collections.abc import Hashable, Sequence

import numpy as np

from edgewise import ops
from edgewise.aot.code.simulator import FaultError, Simulator
from edgewise.aot.program import Program
from edgewise.errors import ProofError
from edgewise.formats.firmware import FLOAT_TOLERANCE
from edgewise.graph import Array, Graph, Node, Value
from edgewise.ops.interpreter import initial_state


class Device:
    """The program, with the interface that its header declares."""

    def __init__(self, program: Program) -> None:
        self.program, lowered, schedule = program, program.lowered, program.plan.schedule
        traces: dict[Hashable, int] = {each: each.size for each in lowered.lowering.buffers.values() if each.is_traced}
        traces |= {x: x.type.nbytes for x in lowered.graph.inputs[: lowered.feeds_rows]}
        self.simulator = Simulator([schedule.reset, schedule.run], program.plan.arena_bytes, traces)
        self.simulator.run(schedule.reset)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Inputs that are state are left as the last run left them."""
        program, lowered, arena = self.program, self.program.lowered, self.simulator.arena
        for i, (value, buffer, array) in enumerate(zip(lowered.graph.inputs, lowered.inputs, inputs, strict=True)):
            if i not in lowered.links:
                place = self.simulator.traces[value] if i < lowered.feeds_rows else arena[program.offset(buffer) :]
                place[: buffer.size] = np.frombuffer(array.tobytes(), np.uint8)
        self.simulator.run(program.plan.schedule.run)
        pairs = zip(lowered.graph.outputs, lowered.outputs, strict=True)
        return [_elements(arena[program.offset(buffer) :], value) for value, buffer in pairs]

    def written(self, value: Value) -> Array | None:
        """In the last run, unless it never left a register."""
        lowering = self.program.lowered.lowering
        stored = lowering.stored.get(value, value)
        if (trace := self.simulator.traces.get(lowering.buffers.get(stored))) is None:
            return None
        return _elements(trace if stored is value else trace ^ 128, value)


def _elements(memory: Array, value: Value) -> Array:
    return memory[: value.type.nbytes].copy().view(value.dtype.numpy).reshape(value.shape)


class _Follower(ops.Interpreter):
    """It goes on from what the device wrote, so that the rounding of floats does not add up."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.is_exact = device, True
        self.compared: set[Value] = set()

    def inspect(self, node: Node, computed: dict[Value, Array]) -> None:
        for value in node.outputs:
            if (actual := self.device.written(value)) is None:
                continue
            expected = computed[value].reshape(value.shape)
            if not np.array_equal(actual, expected, equal_nan=value.dtype.is_float):
                if not _is_near(node, actual, expected):
                    raise ProofError(f"the compiled {node} does not give the reference's '{value.name}'")
                self.is_exact = False
            computed[value] = actual
            self.compared.add(value)


def _is_near(node: Node, actual: Array, expected: Array) -> bool:
    """Only what is computed in floats may differ at all."""
    within = (value for graph in node.subgraphs for inner in graph.with_callees() for value in inner.mentioned())
    rounds = (isinstance(node.op, ops.BinaryConv) and node.output.type.is_quantized) or any(
        v.dtype.is_float for v in within
    )
    return agree(actual, expected, rounds=rounds)


def agree(actual: Array, expected: Array, *, rounds: bool = False) -> bool:
    """With `rounds`, the integers come from floats, and may be a step apart."""
    if expected.dtype.kind == "f":
        size = float(np.abs(expected[np.isfinite(expected)]).max(initial=1e-3))
        return bool(np.allclose(actual, expected, 0, FLOAT_TOLERANCE * size, equal_nan=True))
    return np.array_equal(actual, expected) or (rounds and np.abs(actual.astype(int) - expected).max() <= 1)


def prove(program: Program, original: Graph, samples: Sequence[Sequence[Array]]) -> tuple[list[list[Array]], int]:
    """Run the samples in a row from a reset. It gives the outputs of each, and how many tensors were compared."""
    graph, links, results = program.lowered.graph, program.lowered.links, list[list[Array]]()
    try:
        device = Device(program)
        follower, reference = _Follower(device), ops.Interpreter()
        for sample in samples:
            state = {i: results[-1][j] if results else initial_state(graph.inputs[i]) for i, j in links.items()}
            inputs = [state.get(i, array) for i, array in enumerate(sample)]
            results.append(device.run(inputs))
            if program.lowered.resets:
                follower.memory, reference.memory = {}, {}
            expected = [follower.run(graph, inputs), reference.run(original, inputs)]
            for outputs in expected[: 1 + follower.is_exact]:
                if any(
                    a.tobytes() != b.tobytes() and not np.array_equal(a, b)
                    for a, b in zip(results[-1], outputs, strict=True)
                ):
                    raise ProofError("the compiled model does not give the reference's outputs")
    except FaultError as fault:
        raise ProofError(f"the compiled kernel '{fault}' reached outside its memory, or did not end") from None
    return results, len(follower.compared)
