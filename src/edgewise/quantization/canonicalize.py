"""Rewrite float operators as those that have integer kernels, or more accurate ones.

x / constant, -x, x ** 3, AddN    become    products and sums
AveragePool over a whole image    becomes   Mean, whose result has a scale of its own
x * 1, x + 0                      become    x, which is then rounded once less
"""

import functools
from collections.abc import Sequence

import numpy as np

from edgewise import ops
from edgewise.graph import DType, Graph, Node, Operator, Value
from edgewise.passes.approximate import approximate, on_approximations
from edgewise.passes.editing import Editor, integers
from edgewise.passes.expand_weights import expand_weights
from edgewise.passes.recognize_activations import HALF_ROUNDING, recognize_activations
from edgewise.passes.recognize_roots import recognize_roots
from edgewise.passes.recurrence import MAX_JOINED, Form, fuse_lstms
from edgewise.passes.relayout import with_output_names
from edgewise.quantization.masks import finite_masks


def canonicalize(graph: Graph) -> Graph:
    """It also gives activations, normalizations and masks their usual forms, which may differ in the third digit."""
    recognized = recognize_activations(expand_weights(graph), HALF_ROUNDING, follows_tanh=True)
    editor = Editor(finite_masks(recognize_roots(recognized, moves_epsilon=True)))
    for old in editor.graph.nodes:
        node = old.reading(editor.substitutes)
        is_float = len(node.outputs) == 1 and node.output.dtype is DType.FLOAT32 and not node.is_open
        if is_float and (result := _restated(editor, node)):
            editor.substitutes[node.output] = result
        else:
            editor.nodes.append(node)
    return with_output_names(editor.finished(), [value.name for value in graph.outputs])


def _restated(editor: Editor, node: Node) -> Value | None:
    def emit(op: Operator, *inputs: Value) -> Value:
        return editor.emit(node, op, inputs, node.output.type, node.output.name)

    match node.op, node.operands:
        case ops.Div(activation=activation), [x, divisor] if divisor.data is not None and divisor.data.all():
            return emit(ops.Mul(activation=activation), x, Value.constant(np.asarray(1 / divisor.data), divisor.name))
        case ops.Add() | ops.Mul() as op, [x, other] if _changes_nothing(op, other) and x.shape == node.output.shape:
            return x
        case ops.Concat() as join, parts if len(parts) > MAX_JOINED:
            while len(parts) > MAX_JOINED:
                first = parts[:MAX_JOINED]
                parts[:MAX_JOINED] = [editor.emit(node, join, first, join.infer(*first), f"{node.output.name}/part")]
            return emit(join, *parts)
        case ops.Neg(), [x]:
            return emit(ops.Mul(), x, Value.constant(np.array(-1, np.float32)))
        case ops.Square(), [x]:
            return emit(ops.Mul(), x, x)
        case ops.Pow(), [x, power] if _is_small(power) and x.shape == node.output.shape:
            return functools.reduce(functools.partial(emit, ops.Mul()), [x] * int(power.array.item()))
        case ops.AddN(), [_, _, *_] as terms if all(term.shape == node.output.shape for term in terms):
            return functools.reduce(functools.partial(emit, ops.Add()), terms)
        case ops.AveragePool(activation=ops.Activation.NONE) as pool, [x] if _is_global(pool, x):
            return emit(ops.Mean(keep_dims=True), x, integers([1, 2]))
    return None


def _changes_nothing(op: ops.Add | ops.Mul, other: Value) -> bool:
    is_neutral = other.data is not None and bool((other.data == isinstance(op, ops.Mul)).all())
    return is_neutral and op.activation is ops.Activation.NONE


def _is_small(power: Value) -> bool:
    return power.data is not None and power.data.size == 1 and power.data.item() in (2, 3, 4)


def _is_global(pool: ops.AveragePool, x: Value) -> bool:
    window = pool.window(x)
    return all(each.outputs == 1 and each.taps - each.before >= each.inputs for each in (window.rows, window.columns))


def canonical(graph: Graph, *, has_gelu: bool, has_erf: bool, forms: Sequence[Form]) -> tuple[Graph, list[str]]:
    """The float graph that is quantized, and a sentence for each approximation in it."""
    plain, lacking = canonicalize(graph), (ops.Erf,) * (not has_erf) + (ops.Gelu,) * (not has_gelu)
    result = fuse_lstms(approximate(plain, lacking, for_integers=True), forms)
    return with_output_names(result, [value.name for value in graph.outputs]), [*on_approximations(plain, lacking)]
