"""Attention masks, which put minus infinity on the scores that a softmax is to ignore.

No integer tensor can span that. The constant becomes -10,000, which a softmax ignores as well, and the masked scores
get a range that ends a little below their rows' maxima, so that the masked ones saturate there.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgewise import ops
from edgewise.graph import Array, DType, Graph, Node, Value
from edgewise.ops.qparams import Range
from edgewise.passes.editing import rebuilt

FLOOR = -1e4
_IGNORED = 6
"""Beyond the logarithm of a row's length. The masked scores then get 0.25% of the softmax together."""
_CARRIERS = (ops.Add, ops.Mul, ops.Select, ops.Maximum, ops.Minimum, ops.Cast)


class Masked(NamedTuple):
    scores: dict[Value, list[Value]]
    """For each input of a softmax, the tensors from the masking to it."""
    masks: list[Value]
    """Computed tensors that hold only zeros and the floor."""


def finite_masks(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Softmax) for node in graph.nodes):
        return graph
    producers, leading = graph.producers(), _leading_to_softmax(graph)

    def build(net: ops.Builder, node: Node) -> Value | None:
        if _is_guard(node, producers):
            return node.operands[2]
        if not (_masks_in(node) and node.outputs[0] in leading):
            return None
        operands = [
            Value.constant(np.asarray(np.maximum(x.array, FLOOR)), x.name) if x in _masks_in(node) else x
            for x in node.operands
        ]
        return _as_sums(net, node, operands) or net.apply(node.op, *operands)

    return rebuilt(graph, build)


def masked_tensors(graph: Graph) -> Masked:
    if not any(isinstance(node.op, ops.Softmax) for node in graph.nodes):
        return Masked({}, [])
    producers, leading, masked = graph.producers(), _leading_to_softmax(graph), dict[Value, None]()
    for node in graph.nodes:
        if leading.issuperset(node.outputs) and (_masks_in(node) or any(x in masked for x in node.operands)):
            masked |= dict.fromkeys(node.outputs)

    def chain(value: Value) -> Iterator[Value]:
        """The scores are the largest operand, and of two such the one that is not a mask."""
        while value in masked:
            yield value
            value = max(producers[value].data_inputs, key=lambda x: (x.data is None, x.type.size, x not in masked))

    inputs = (node.operands[0] for node in graph.nodes if isinstance(node.op, ops.Softmax))
    scores = {x: [*chain(x)] for x in inputs if x in masked}
    return Masked(scores, [value for value in masked if not any(value in each for each in scores.values())])


def score_range(rows: Sequence[Array]) -> Range:
    """From some inputs of a softmax. A row that is masked throughout is ignored."""
    greatest = np.concatenate([each.max(-1).ravel() for each in rows])
    seen = greatest[greatest > FLOOR / 2]
    return float(seen.min(initial=0)) - _IGNORED - math.log(rows[0].shape[-1]), float(seen.max(initial=0)) * 1.1


def _masks_in(node: Node) -> list[Value]:
    constants = (x for x in node.operands if x.data is not None and x.dtype is DType.FLOAT32)
    return [x for x in constants if x.array.min(initial=0) <= FLOOR] if isinstance(node.op, _CARRIERS) else []


def _leading_to_softmax(graph: Graph) -> set[Value]:
    """The tensors that are only moved, masked or summed, and then read by a softmax."""
    readers, found = graph.readers(), set[Value]()

    def passes_on(node: Node) -> bool:
        is_carrier = (node.op.moves_data or isinstance(node.op, _CARRIERS)) and found.issuperset(node.outputs)
        return is_carrier or isinstance(node.op, ops.Softmax)

    for node in reversed(graph.nodes):
        floats = (y for y in node.outputs if y.dtype is DType.FLOAT32 and y not in graph.outputs)
        found.update(y for y in floats if not node.is_open and all(map(passes_on, readers[y])))
    return found


def _as_sums(net: ops.Builder, node: Node, operands: Sequence[Value]) -> Value | None:
    """A fixed mask is added, which accelerators can do. A bias in that constant is added first, at its own scale."""
    computed = [x for x in operands if x.data is None]
    if len(computed) != 1 or computed[0].dtype is not DType.FLOAT32:
        return None
    if node.op == ops.Add():
        added = next(x.array for x in operands if x.data is not None)
    elif node.op == ops.Select():
        added = np.where(operands[0].array, *(np.float32(0) if x.data is None else x.data for x in operands[1:]))
        if ((added != 0) & (added > FLOOR)).any():
            return None
    else:
        return None
    x, bias = computed[0], np.where(added > FLOOR, added, 0)
    return net.apply(ops.Add(), net.apply(ops.Add(), x, bias) if bias.any() else x, np.asarray(added - bias))


def _is_guard(node: Node, producers: Mapping[Value, Node]) -> bool:
    """PyTorch puts zeros for the NaNs of a row that is masked throughout. With a finite mask there are none."""
    if node.op != ops.Select():
        return False
    test, softmax = producers.get(node.operands[0]), producers.get(node.operands[2])
    is_nan = test is not None and test.op == ops.NotEqual() and test.operands == node.operands[2:] * 2
    return is_nan and softmax is not None and isinstance(softmax.op, ops.Softmax)
