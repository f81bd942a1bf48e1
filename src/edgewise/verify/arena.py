"""Running a model on the operators' references, with its tensors at the offsets that its file stores."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from edgewise import ops
from edgewise.errors import ProofError, located
from edgewise.graph import Array, Graph, Model, Node, Value
from edgewise.ops.interpreter import last_uses
from edgewise.verify.hazards import overwritten_early

Observer = Callable[[Node, Value, Array], Array]
"""Is shown each result of the main graph, and gives the array to go on with."""


class ArenaInterpreter(ops.Interpreter):
    """Planned tensors share one arena, so a wrong plan corrupts them as it would on the device."""

    def __init__(self, model: Model, is_forward: Callable[[Node], bool] = lambda _: False) -> None:
        super().__init__()
        self.graph, self.is_forward = model.graph, is_forward
        self.plan = {
            value: offset
            for value, offset in (model.plan or {}).items()
            if value.dtype.has_numpy and not value.is_constant and not value.type.is_open
        }
        if min(self.plan.values(), default=0) < 0:
            raise ProofError("its memory plan has a negative offset")
        self.arena = np.zeros(max((at + value.type.nbytes for value, at in self.plan.items()), default=0), np.uint8)
        self.observe: Observer = lambda _, __, array: array
        self.poison = 0
        self._steps: Iterator[Node] = iter(())
        self._outputs: list[Array] = []
        self.clear_state()

    def clear_state(self) -> None:
        self.memory.clear()
        for value in self.plan:
            if value.is_state:
                self.view(value)[...] = ops.initial_state(value)

    def start(self, inputs: Sequence[Array], poison: int, observe: Observer) -> list[Array]:
        self.begin(inputs, poison, observe)
        return self.finish()

    def begin(self, inputs: Sequence[Array], poison: int, observe: Observer) -> None:
        """The arena starts full of the byte `poison`, so that nothing is right by being left over, or by being zero."""
        self.observe, self.calls = observe, 0
        state = {value: self.view(value).copy() for value in self.plan if value.is_state}
        self.arena[:] = self.poison = poison
        for value, array in state.items():
            self.view(value)[...] = array
        self._outputs = []
        self._steps = self.steps(self.graph, inputs, self._outputs)

    def advance(self) -> bool:
        """Run the next node of the main graph. False if none is left."""
        return next(self._steps, None) is not None

    def finish(self) -> list[Array]:
        while self.advance():
            pass
        outputs, self._outputs = self._outputs, []
        return outputs

    def view(self, value: Value) -> Array:
        return self.arena[self.plan[value] :][: value.type.nbytes].view(value.dtype.numpy).reshape(value.shape)

    def run_graph(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        outputs: list[Array] = []
        list(self.steps(graph, arrays, outputs))
        return outputs

    def steps(self, graph: Graph, arrays: Sequence[Array], outputs: list[Array]) -> Iterator[Node]:
        """Pauses after each node, and at the end fills `outputs`."""
        held: dict[Value, Array] = {}
        for value in graph.mentioned():
            if value in self.plan:
                held[value] = self.view(value)
            elif value.is_state:
                held[value] = self.memory.setdefault(value, ops.initial_state(value))
        self.store(held, graph.inputs, arrays)
        for node, finished in zip(graph.nodes, last_uses(graph), strict=True):
            with located(node):
                results = ops.evaluate(node, self.as_read(node, held), self, infer=True)
            results = [result.copy() for result in results]
            for value in set(finished) - {*node.outputs}:
                held.pop(value, None)
            if graph is self.graph:
                results = [self.observe(node, *pair) for pair in zip(node.outputs, results, strict=True)]
            self.store(held, node.outputs, results)
            del results
            yield node
        outputs += [value.array_in(held).copy() for value in graph.outputs]

    def store(self, held: dict[Value, Array], values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            if value in self.plan:
                held[value][...] = array
            else:
                held[value] = array

    def as_read(self, node: Node, held: Mapping[Value, Array]) -> dict[Value, Array]:
        """The inputs, with poison in whatever the kernel's own writes would have reached first."""
        arrays = {value: held[value] for value in node.operands if value in held}
        for value in filter(self.plan.__contains__, arrays):
            for out in filter(self.plan.__contains__, node.outputs):
                if -out.type.nbytes < (distance := self.plan[out] - self.plan[value]) < value.type.nbytes:
                    lost = overwritten_early(node, value, out, distance, is_forward=self.is_forward(node))
                    arrays[value] = arrays[value].copy()
                    arrays[value].reshape(-1, 1).view(np.uint8)[lost] = self.poison
        return arrays
