"""Applying the definitions to nodes and graphs: types, costs and reference results."""

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgewise.errors import UnsupportedError, located
from edgewise.graph import Array, Graph, Node, Operator, TensorType, Value, check_type
from edgewise.ops.common import require

_FEW = 64


def infer(op: Operator, inputs: Sequence[Value | None]) -> tuple[TensorType, ...]:
    required, named, variadic = _arity(type(op))
    require(required <= len(inputs) and (variadic or len(inputs) <= named), f"it cannot take {len(inputs)} inputs")
    is_complete = None not in (*inputs[:required], *inputs[named:])
    require(is_complete or not op.is_defined, "it lacks an input that it needs")
    types = op.infer(*inputs)
    return (types,) if isinstance(types, TensorType) else tuple(types)


def infer_types(graph: Graph, *, resized: bool = False) -> dict[Value, TensorType]:
    """The computed values whose types, inferred from the inputs' alone, are not the ones that they carry.

    A carried shape gives way where it is a placeholder, or where the inputs were `resized`; any other
    contradiction is an error. An output that cannot be inferred keeps its type, and such a node cannot run.
    """
    seen: dict[Value, Value] = {}
    for node in graph.nodes:
        with located(node):
            inputs = [value and seen.get(value, value) for value in node.inputs]
            try:
                types = infer(node.op, inputs)
            except UnsupportedError:
                if resized:
                    raise
                continue
            require(len(types) == len(node.outputs), f"it has {len(node.outputs)} outputs, not {len(types)}")
            pairs = zip(node.outputs, types, strict=True)
            results = [Value(_reconcile(value, inferred, resized), value.name) for value, inferred in pairs]
            known = shape_arithmetic(Node(node.op, tuple(inputs), tuple(results)))
            seen.update(zip(node.outputs, (known.get(result, result) for result in results), strict=True))
    return {value: result.type for value, result in seen.items() if result.type != value.type}


def shape_arithmetic(node: Node) -> dict[Value, Value]:
    """The node's outputs as constants, if they are a few integers that need no run: shapes may depend on them."""
    if all(value.dtype.is_integer and value.type.size <= _FEW for value in node.outputs):
        return fold(node)
    return {}


def fold(node: Node) -> dict[Value, Value]:
    """The node's outputs as constants, if they are the same in every run and we can work them out."""
    if not node.op.reads_data or (node.operands and all(value.data is not None for value in node.operands)):
        with contextlib.suppress(UnsupportedError):
            confirm_types(node)
            return {v: Value(v.type, v.name, array) for v, array in zip(node.outputs, evaluate(node), strict=True)}
    return {}


def confirm_types(node: Node) -> None:
    """Require the outputs' shapes and number formats to be exactly those that the inputs imply."""
    implied = [(tensor.dtype, tensor.shape) for tensor in infer(node.op, node.inputs)]
    require(implied == [(value.dtype, value.shape) for value in node.outputs], "its outputs do not suit its inputs")


def evaluate(node: Node, arrays: Mapping[Value, Array] | None = None) -> list[Array]:
    """The node's reference results, with `arrays` for the inputs that are not constants."""
    arrays = arrays or {}
    inputs = [Value(v.type, v.name, arrays[v]) if v is not None and v in arrays else v for v in node.inputs]
    with np.errstate(all="ignore"):  # infinities and NaNs pass through, as on the device
        results = node.op.reference(_out(node), *inputs)
    return [np.asarray(r) for r in (results if isinstance(results, list | tuple) else [results])]


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The graph's outputs by the references alone: slow, and independent of the engine."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        with located(node):
            arrays.update(zip(node.outputs, evaluate(node, arrays), strict=True))
    return [value.array_in(arrays) for value in graph.outputs]


def macs(node: Node) -> int:
    return node.op.macs(_out(node), *node.inputs)


def _out(node: Node) -> TensorType | tuple[TensorType, ...]:
    return node.output.type if len(node.outputs) == 1 else tuple(value.type for value in node.outputs)


def _reconcile(value: Value, inferred: TensorType, resized: bool) -> TensorType:
    """The inferred shape, with the quantisation that only the file can know."""
    carried = value.type
    if (carried.dtype, carried.shape) == (inferred.dtype, inferred.shape):
        return carried
    gives_way = resized or carried.free_axes or not carried.shape or carried.size == inferred.size
    require(gives_way and carried.dtype is inferred.dtype, f"it gives {inferred}, but '{value.name}' is {carried}")
    free_axes = carried.free_axes if len(carried.shape) == len(inferred.shape) else ()
    settled = replace(carried, shape=inferred.shape, free_axes=free_axes)
    check_type(settled, value.name)
    return settled


@functools.cache
def _arity(kind: type[Operator]) -> tuple[int, int, bool]:
    """From the signature of `infer`: the inputs that are required, those that are named, and whether more may come."""
    parameters = list(inspect.signature(kind.infer).parameters.values())[1:]
    named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return sum(p.default is p.empty for p in named), len(named), any(p.kind is p.VAR_POSITIONAL for p in parameters)
