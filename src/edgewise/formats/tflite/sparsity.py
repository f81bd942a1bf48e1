"""New numbers for sparse weights, in the pattern that they have."""

from collections.abc import Container
from dataclasses import replace
from typing import cast

import numpy as np

from edgewise import ops
from edgewise.formats.tflite import storage
from edgewise.formats.tflite.records import TensorRecord
from edgewise.graph import Array, DType, Graph, Node, TensorType, Value


class Densified:
    """A graph in which some sparse constants are plain, with no DENSIFY after them; and the way back."""

    def __init__(self, graph: Graph, constants: Container[Value]) -> None:
        sparse = [v for v in dict.fromkeys(graph.mentioned()) if v in constants and _is_sparse(v)]
        unpackers = {n.operands[0]: n for n in graph.nodes if isinstance(n.op, ops.Densify) and n.operands[0] in sparse}
        plain = {value: replace(value, encoded=None) for value in sparse}
        plain |= {node.output: plain[value] for value, node in unpackers.items()}
        others = [node for node in graph.nodes if node not in unpackers.values()]
        self.graph = graph.with_nodes(others).substituted(plain) if sparse else graph
        self._originals = {id(value.native): (value, unpackers.get(value)) for value in sparse}

    def pattern(self, value: Value) -> Array | None:
        """For a constant that was sparse, where its file has an element."""
        return _places(value) > 0 if id(value.native) in self._originals else None

    def restored(self, graph: Graph) -> Graph:
        """From a graph whose constants were made from this one's, keeping their records and their patterns."""
        substitutes, unpackers = dict[Value, Value](), dict[Value, Node]()
        for value in dict.fromkeys(graph.mentioned()):
            if id(value.native) in self._originals:
                substitutes[value], unpacker = _packed(value), self._originals[id(value.native)][1]
                if unpacker:
                    output = replace(unpacker.output, type=value.type)
                    unpackers[value] = replace(unpacker, inputs=(substitutes[value],), outputs=(output,))
                    substitutes[value] = output
        nodes = []
        for node in graph.nodes:
            nodes += [*(unpackers.pop(value) for value in node.operands if value in unpackers), node]
        return graph.with_nodes(nodes).substituted(substitutes) if substitutes else graph


def _is_sparse(value: Value) -> bool:
    is_read = isinstance(value.native, TensorRecord) and value.native.table.sparsity is not None
    return is_read and value.encoded is not None and value.data is not None and value.dtype.has_numpy


def _places(value: Value) -> Array:
    """For each element, its place among those that are stored, counting from 1; or 0."""
    record, numbers = cast(TensorRecord, value.native), np.arange(1, value.type.size + 1, dtype=np.int32)
    return storage.densified(numbers.view(np.uint8), TensorType(DType.INT32, value.shape), record.table.sparsity)


def _packed(value: Value) -> Value:
    places = _places(value)
    elements = np.zeros(places.max(initial=0) + 1, value.dtype.numpy)
    elements[places] = value.array
    encoded = elements[1:].view(np.uint8)
    return replace(value, encoded=encoded, native=replace(cast(TensorRecord, value.native), stored=encoded))
