"""Two rewrites before lowering: functions of one byte become tables, and some int8 tensors become uint8."""

from dataclasses import dataclass, replace

import numpy as np

from edgewise import ops
from edgewise.aot.code import Core, Isa
from edgewise.errors import located
from edgewise.graph import Array, DType, Graph, Node, Operator, Quantization, TensorType, Value
from edgewise.passes import prune

_BYTES = (DType.INT8, DType.UINT8)


@dataclass(frozen=True)
class Lookup(Operator):
    """The second input's element for each of the first, counting from the least that its type can hold."""

    def infer(self, x: Value, table: Value) -> TensorType:
        return table.type.reshaped(x.shape)

    def reference(self, out: TensorType, x: Value, table: Value) -> Array:
        return np.asarray(table.array[x.array.astype(int) - x.dtype.limits[0]])


def tabulated(graph: Graph) -> Graph:
    """Any elementwise operators whose operands all come from one 8-bit tensor: a hard swish, x * logistic(x)."""
    known: dict[Value, tuple[Value, Array]] = {}
    nodes = []
    for node in graph.nodes:
        roots = {known[x][0] if x in known else x for x in node.operands if x.data is None or x.data.size > 1}
        is_function = node.op.is_elementwise and len(roots) == 1 and not node.is_open and not node.has_effects
        if (
            is_function
            and (root := roots.pop()).dtype in _BYTES
            and node.output.shape == root.shape
            and node.output.dtype.bits <= 32
        ):
            every = np.arange(root.dtype.limits[0], root.dtype.limits[1] + 1).astype(root.dtype.numpy)
            arrays = (known[x][1] if x in known else every if x is root else x.array.ravel() for x in node.operands)
            inputs = tuple(
                Value(x.type.reshaped(a.shape), x.name, a) for x, a in zip(node.operands, arrays, strict=True)
            )
            with located(node):
                (table,) = ops.evaluate(Node(node.op, inputs, (Value(tensor := node.output.type.reshaped([256])),)))
            known[node.output] = root, table
            node = Node(Lookup(), (root, Value(tensor, data=table)), node.outputs, origin=node.origin)
        nodes.append(node)
    return prune(graph.with_nodes(nodes))


def stored_forms(graph: Graph, core: Core) -> dict[Value, Value]:
    """With a zero point of 0, padding adds nothing to a sum; and Armv6-M loads only unsigned bytes at an offset."""
    if core.isa is Isa.HELIUM:  # its products take two operands of one kind
        return {}
    indifferent, readers = (ops.Linear, Lookup, ops.Additive, ops.Mul), graph.readers()
    candidates = {
        node.output
        for node in graph.nodes
        if isinstance(node.op, indifferent)
        and (x := node.output).dtype is DType.INT8
        and x.type.quantization
        and not x.type.quantization.per_channel
        and (core.isa is Isa.V6M or x.type.zero_point == x.dtype.limits[0])
        and x not in graph.outputs
        and all(isinstance(reader.op, (*indifferent, ops.Mean)) and x in reader.data_inputs for reader in readers[x])
    }
    return {
        x: replace(x, type=TensorType(DType.UINT8, x.shape, Quantization.of(x.type.scale, x.type.zero_point + 128)))
        for x in candidates
    }
