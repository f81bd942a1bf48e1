"""Applying the definitions to nodes and graphs: types, costs and reference results."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgewise.errors import ModelError, NeedsRunError, UnsupportedError, located
from edgewise.graph import Array, DType, Graph, Node, Operator, TensorType, Value, check_shape, check_type
from edgewise.ops import bands
from edgewise.ops.common import require
from edgewise.ops.control import Procedure, Runtime, While
from edgewise.ops.loops import count_turns

FEW = 64
"""A result of so many elements may be shape arithmetic, so it is worked out along with the types."""


def infer_types(graph: Graph, *, resized: bool = False) -> dict[Value, TensorType]:
    """The computed values whose types, inferred from the inputs' alone, are not the ones that they carry.

    A carried shape gives way where it is a placeholder, or where the inputs were `resized`; any other contradiction
    is an error. An output that cannot be inferred keeps its type, or after a resizing becomes open.
    """
    seen = _foresee_graph(graph, {}, resized)
    return {value: result.type for value, result in seen.items() if result.type != value.type}


def settle_types(graph: Graph) -> None:
    """For a reader, whose graph nobody shares yet: give each value its inferred type, in place."""
    for value, inferred in infer_types(graph).items():
        value.type = inferred


def retyped(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """The graph for inputs of other shapes."""
    graph = graph.substituted({v: replace(v, type=_as_given(v, t)) for v, t in zip(graph.inputs, types, strict=True)})
    inferred = infer_types(graph, resized=True)
    return graph.substituted({value: replace(value, type=tensor) for value, tensor in inferred.items()})


def retyped_node(node: Node) -> Node:
    """A copy with new outputs, of the types that its inputs now imply."""
    return node.writing(Value(each.type, each.name) for each in _foresee_carried(node, resized=True))


def foresee(node: Node, settle: Callable[[int, TensorType], Value]) -> list[Value]:
    """Placeholders for the node's outputs, with the elements of those few that need no run.

    `settle` makes each from its position and inferred type, adding what only the caller knows, such as scales.
    """
    inferred = _infer(node)
    require(len(node.outputs) in (0, len(inferred)), f"it has {len(node.outputs)} outputs, not {len(inferred)}")
    results = [settle(position, each.type) for position, each in enumerate(inferred)]
    for result, each in zip(results, inferred, strict=True):
        result.data = each.data
    if _is_constant(node) and all(result.data is None and result.type.size <= FEW for result in results):
        known = _try_folding(node.writing(results))
        return [known.get(result, result) for result in results]
    return results


def fold(node: Node, *, strict: bool = False) -> dict[Value, Value]:
    """The node's outputs as constants, if they are the same in every run.

    Unless `strict`, a node that edgewise cannot compute is simply not folded.
    """
    if not _is_constant(node):
        return {}
    try:
        if not node.is_open:
            confirm_types(node)
        return _folded(node)
    except UnsupportedError as error:
        if strict and not isinstance(error, NeedsRunError):
            raise
        return {}


def confirm_types(node: Node) -> None:
    """Require the outputs' shapes and number formats to be exactly those that the inputs imply."""
    implied = [each.type for each in _infer(node)]
    if isinstance(node.op, Procedure) or any(tensor.is_open for tensor in implied):
        raise NeedsRunError("its output shapes are known only at run time")
    carried = [(value.dtype, value.shape) for value in node.outputs]
    require(
        carried == [(tensor.dtype, tensor.shape) for tensor in implied], "its declared outputs do not match its inputs"
    )


def needs_run(node: Node) -> bool:
    """Whether only a run can confirm the node's types. For any other node, they are confirmed here."""
    try:
        if not (node.is_open and node.op.is_defined):
            confirm_types(node)
    except NeedsRunError:
        return True
    return node.is_open


def evaluate(
    node: Node, arrays: Mapping[Value, Array] | None = None, runtime: Runtime | None = None, *, infer: bool = False
) -> list[Array]:
    """The node's reference results, with `arrays` for the inputs that are not constants.

    With `infer`, and for an open node, the outputs' types are first worked out from those arrays.
    """
    given = {value: _holding(value, arrays[value]) for value in node.operands if arrays and value in arrays}
    is_open, node = node.is_open, node.reading(given)
    with np.errstate(all="ignore"):  # infinities and NaNs pass through, as on the device
        if isinstance(node.op, Procedure):
            if runtime is None:
                raise NeedsRunError("it has side effects, so it cannot be folded")
            results: Array | Sequence[Array] = node.op.execute(runtime, node)
        else:
            if infer or is_open:
                inferred = _infer(node)
                require(len(inferred) == len(node.outputs), f"it has {len(node.outputs)} outputs, not {len(inferred)}")
                pairs = zip(node.outputs, inferred, strict=True)
                node.outputs = tuple(Value(_reconcile(value, each.type, resized=True)) for value, each in pairs)
            results = bands.reference(node.op, _out(node), node.inputs)
    return [np.asarray(r) for r in (results if isinstance(results, list | tuple) else [results])]


def macs(node: Node) -> int:
    """Zero where shapes are not known. A branch counts as its costlier side, and a loop as all its `turns`."""
    if node.subgraphs:
        return max(_macs_of_call(node, graph) for graph in node.subgraphs) * repeats(node)
    try:
        return 0 if node.is_open else node.op.macs(_out(node), *node.inputs)
    except UnsupportedError:
        return 0


@functools.lru_cache(32)  # every target's cost model asks, and the counter has to be run
def turns(node: Node) -> int | None:
    """Of a loop whose counter follows from constants. None for any other node."""
    try:
        return count_turns(node, evaluate) if isinstance(node.op, While) else None
    except (ModelError, IndexError):  # subgraphs that do not match the loop are reported when it is run
        return None


def repeats(node: Node) -> int:
    """How often its subgraphs count in a cost. A loop that only a run can count is taken to have one turn."""
    return 1 if (count := turns(node)) is None else count


def graph_macs(graph: Graph) -> list[int]:
    """For each node. Unlike `macs` alone, it knows the results of the shape arithmetic before a node."""
    seen = _foresee_graph(graph, {}, resized=False)
    return [macs(node.reading(seen)) for node in graph.nodes]


def _macs_of_call(caller: Node, graph: Graph) -> int:
    try:
        operands = caller.op.arguments(caller) if isinstance(caller.op, Procedure) else caller.operands
        seen = _foresee_inside(graph, operands)
    except ModelError:  # a branch may suit only the shapes for which it is chosen
        return 0
    typed = (node.reading(seen).writing(seen[v] for v in node.outputs) for node in graph.nodes)
    return sum(map(macs, typed))


def _foresee_graph(graph: Graph, seen: dict[Value, Value], resized: bool) -> dict[Value, Value]:
    for node in graph.nodes:
        with located(node):
            seen.update(zip(node.outputs, _foresee_carried(node.reading(seen), resized), strict=True))
    return seen


def _foresee_carried(node: Node, resized: bool) -> list[Value]:
    def settle(position: int, tensor: TensorType) -> Value:
        require(node.outputs, "it has no output")
        return Value(_reconcile(node.outputs[position], tensor, resized), node.outputs[position].name)

    try:
        return foresee(node, settle)
    except UnsupportedError:
        return [Value(replace(v.type, is_open=v.type.is_open or resized), v.name) for v in node.outputs]


def _foresee_call(graph: Graph, operands: Sequence[Value]) -> list[Value]:
    """Placeholders for what a subgraph gives for these operands."""
    seen = _foresee_inside(graph, operands)
    return [seen.get(value, value) for value in graph.outputs]


def _foresee_inside(graph: Graph, operands: Sequence[Value]) -> dict[Value, Value]:
    require(len(operands) == len(graph.inputs), f"it gives {len(operands)} inputs to a subgraph of {len(graph.inputs)}")
    seen = {v: Value(_as_given(v, x.type), v.name, x.data) for v, x in zip(graph.inputs, operands, strict=True)}
    resized = any(value.shape != given.shape for value, given in seen.items())
    return _foresee_graph(graph, seen, resized)


def _as_given(value: Value, tensor: TensorType) -> TensorType:
    """An input's type when it is handed a tensor."""
    require(value.type.is_open or value.dtype is tensor.dtype, f"input '{value.name}' is {value.type}, not {tensor}")
    return replace(value.type, dtype=tensor.dtype, shape=tensor.shape, is_open=tensor.is_open)


def _infer(node: Node) -> list[Value]:
    op, inputs = node.op, node.inputs
    required, named, variadic = _arity(type(op))
    if len(inputs) < required or (len(inputs) > named and not variadic):
        raise ModelError(f"it cannot take {len(inputs)} inputs")
    if op.is_defined and None in inputs:
        needed = (*inputs[:required], *(() if op.omits_inputs else inputs[named:]))
        require(None not in needed, "it lacks an input that it needs")
    if op.is_defined and True in [value.type.is_open for value in inputs if value]:
        raise NeedsRunError("its input shapes are known only at run time")
    if isinstance(op, Procedure):
        require(len(node.subgraphs) == op.subgraph_count, f"it has {len(node.subgraphs)} subgraphs")
        results = op.infer(*inputs, callees=[functools.partial(_foresee_call, graph) for graph in node.subgraphs])
    else:
        results = op.infer(*inputs)
    listed = [results] if isinstance(results, TensorType) else results
    values = [each if isinstance(each, Value) else Value(each) for each in listed]
    for value in values:
        check_shape(value.type, "the result")
    return values


def _is_constant(node: Node) -> bool:
    if node.op.has_effects:
        return False
    if not node.op.reads_data:
        return not any(value.type.is_open for value in node.operands)
    return all(value.data is not None and not value.is_state for value in node.operands)


def _try_folding(node: Node) -> dict[Value, Value]:
    try:
        return _folded(node)
    except UnsupportedError:
        return {}


def _folded(node: Node) -> dict[Value, Value]:
    return {value: _holding(value, array) for value, array in zip(node.outputs, evaluate(node), strict=True)}


def _holding(value: Value, array: Array) -> Value:
    tensor = value.type
    if tensor.is_open or tensor.shape != array.shape:
        tensor = TensorType(DType.of(array), array.shape, tensor.quantization)
    return Value(tensor, value.name, array, is_state=value.is_state)


def _out(node: Node) -> TensorType | tuple[TensorType, ...]:
    return node.output.type if len(node.outputs) == 1 else tuple(value.type for value in node.outputs)


def _reconcile(value: Value, inferred: TensorType, resized: bool) -> TensorType:
    """The inferred shape, with the quantization that only the file can know."""
    carried = value.type
    if inferred.is_open:
        return replace(carried, is_open=carried.is_open or resized)
    if carried.is_open:
        return TensorType(inferred.dtype, inferred.shape, carried.quantization)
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
