"""The three forms in which TFLite holds a recurrent layer.

fused       One UNIDIRECTIONAL_SEQUENCE_LSTM. It is the smallest and fastest, but keeps its state until it is reset.
loop        A WHILE around the operators of one step. It is small, but no accelerator runs it.
unrolled    Those operators once for each step. Everything runs them, but the runtime keeps a record of each.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Literal, cast

import numpy as np

from edgewise import ops
from edgewise.errors import InputError
from edgewise.graph import DType, Graph, Node, Role, TensorType, Value
from edgewise.ops.common import store
from edgewise.ops.recurrent import SIGMOID, TANH
from edgewise.passes.editing import rebuilt, reshaped
from edgewise.passes.merge_reshapes import merge_reshapes
from edgewise.passes.prune import prune
from edgewise.passes.relayout import with_output_names
from edgewise.passes.unroll import MAX_STEPS, has_cell, one_step

Form = Literal["fused", "loop", "unrolled"]
FORMS: tuple[Form, ...] = ("fused", "loop", "unrolled")
MAX_JOINED = 10
"""The most inputs that TFLite Micro's concatenation takes."""
_LEAST_LOOPED = 4
"""Fewer steps take less memory unrolled."""
_FUSED_GATES = (0, 2, 3, 1)
"""Where TFLite's input, forget, candidate and output gates are among those of `ops.Lstm`."""


def is_lowerable(node: Node) -> bool:
    return has_cell(node) and all(x.data is not None for x in node.operands_as(Role.WEIGHTS, Role.BIAS))


def cell_of(node: Node) -> Graph:
    """One step in float: from x [batch, inputs] and the states to the next states."""
    net, name = ops.Builder(), node.outputs[0].name
    x = net.input(node.operands[0].shape[1:], name=f"{name}/x")
    states = [net.input(each.shape, name=f"{name}/state_{i}") for i, each in enumerate(node.outputs[1:])]
    graph = net.model(*one_step(net, node, x, states)).graph
    for value in graph.producers():
        value.name = f"{name}/{value.name}"
    return graph.with_nodes([replace(each, origin=node.origin) for each in graph.nodes])


def unroll_single_steps(graph: Graph) -> Graph:
    """A streaming model's layers have one step, and so only one form."""
    single = [node for node in graph.nodes if is_lowerable(node) and node.operands[0].shape[0] == 1]
    return repeat_cells(graph, ["unrolled"], {node: cell_of(node) for node in single}.get) if single else graph


def lower_recurrent(graph: Graph, forms: Collection[Form]) -> Graph:
    """Of a float graph. Each layer takes the first of the forms, in the order of `FORMS`, that can hold it."""
    return repeat_cells(fuse_lstms(graph, forms), forms, lambda node: cell_of(node) if is_lowerable(node) else None)


def fuse_lstms(graph: Graph, forms: Collection[Form]) -> Graph:
    if "fused" not in forms or not any(isinstance(node.op, ops.Lstm) for node in graph.nodes):
        return graph
    needed = {*graph.outputs, *graph.readers()}

    def build(net: ops.Builder, node: Node) -> list[Value] | None:
        # A target without loops is an accelerator, which cannot reverse a sequence either.
        return _fused(net, node) if _is_fusable(node, needed, may_reverse="loop" in forms) else None

    fused = rebuilt(graph, build)
    return graph if fused is graph else _tidied(fused, graph)


def repeat_cells(graph: Graph, forms: Collection[Form], cell: Callable[[Node], Graph | None]) -> Graph:
    """`cell` gives a layer's step, in the number format that the layer's input has; or None to keep the layer."""
    if not any(isinstance(node.op, ops.Recurrent) for node in graph.nodes):
        return graph
    needed = {*graph.outputs, *graph.readers()}

    def build(net: ops.Builder, node: Node) -> list[Value] | None:
        if not isinstance(node.op, ops.Recurrent) or (step := cell(node)) is None:
            return None
        steps, (x, *held) = node.operands[0].shape[0], step.inputs
        firsts = (
            first or Value.constant(np.zeros(each.shape, np.float32))
            for first, each in zip(first_states(node), held, strict=True)
        )
        states = [_as(net, first, each.type) for first, each in zip(firsts, held, strict=True)]
        repeat = _looped if steps > MAX_STEPS or ("loop" in forms and steps >= _LEAST_LOOPED) else _unrolled
        rows = reshaped(net, _as(net, node.operands[0], x.type), (steps * x.shape[0], x.shape[1]))
        sequence, *lasts = repeat(net, step, rows, states, node.op.reverse, node.outputs[0] in needed)
        results = zip((sequence, *lasts), node.outputs, strict=True)
        return [reshaped(net, _as(net, new, old.type), old.shape) if old in needed else new for new, old in results]

    repeated = rebuilt(graph, build)
    return graph if repeated is graph else _tidied(repeated, graph)


def _tidied(graph: Graph, original: Graph) -> Graph:
    return with_output_names(prune(merge_reshapes(graph)), [value.name for value in original.outputs])


def first_states(node: Node) -> list[Value | None]:
    return cast(ops.Recurrent, node.op).unpacked(node.inputs[3:])[2]


def _as(net: ops.Builder, x: Value, like: TensorType) -> Value:
    """In the other's number format."""
    if x.data is not None:
        return Value(like.reshaped(x.shape), x.name, store(x.data, like.reshaped(x.shape)))
    if (x.dtype, x.type.quantization) == (like.dtype, like.quantization):
        return x
    return net.apply(ops.Quantize(dtype=like.dtype), x, quantization=like.quantization)


def _stepped(net: ops.Builder, step: Graph, inputs: Sequence[Value], suffix: str) -> list[Value]:
    fresh = {value: Value(value.type, f"{value.name.rpartition('/')[2]}{suffix}") for value in step.producers()}
    copy = step.substituted(fresh | dict(zip(step.inputs, inputs, strict=True)))
    net.nodes.extend(copy.nodes)
    return copy.outputs


def _rows(net: ops.Builder, x: Value, first: int, count: int) -> Value:
    return x if count == x.shape[0] else net.apply(ops.Slice(), x, [first, 0], [count, x.shape[1]])


def joined(net: ops.Builder, parts: Sequence[Value], axis: int) -> Value:
    """In concatenations that TFLite Micro takes."""
    if len(parts) > MAX_JOINED:
        return joined(
            net, [joined(net, parts[i : i + MAX_JOINED], axis) for i in range(0, len(parts), MAX_JOINED)], axis
        )
    return net.apply(ops.Concat(axis=axis), *parts) if len(parts) > 1 else parts[0]


def _unrolled(
    net: ops.Builder, step: Graph, rows: Value, states: list[Value], is_reversed: bool, keeps_all: bool
) -> list[Value]:
    batch, hidden = step.inputs[0].shape[0], {}
    for time in range(rows.shape[0] // batch)[:: -1 if is_reversed else 1]:
        states = _stepped(net, step, [_rows(net, rows, time * batch, batch), *states], f"_at_{time}")
        hidden[time] = states[0]
    return [joined(net, [hidden[time] for time in sorted(hidden)], 0) if keeps_all else states[0], *states]


def _looped(
    net: ops.Builder, step: Graph, rows: Value, states: list[Value], is_reversed: bool, keeps_all: bool
) -> list[Value]:
    """The sequences move along by a step at each turn, so every shape and slice is static."""
    batch, count, hidden = step.inputs[0].shape[0], rows.shape[0], states[0]
    blank = _as(net, Value.constant(np.zeros((count, hidden.shape[1]), np.float32), "blank"), hidden.type)
    carried = [Value.constant(np.zeros(1, np.int32), "turn"), rows, *states, *[blank] * keeps_all]
    test, body = ops.Builder("condition"), ops.Builder("step")
    (tested, *_), (turn, x, *held) = (
        [each.input(value.shape, value.dtype, value.type.quantization) for value in carried] for each in (test, body)
    )

    def shifted(sequence: Value, newest: Value) -> Value:
        older = _rows(body, sequence, 0 if is_reversed else batch, count - batch)
        return joined(body, [newest, older] if is_reversed else [older, newest], 0)

    current = _rows(body, x, count - batch if is_reversed else 0, batch)
    nexts = _stepped(body, step, [current, *held[: len(states)]], "")
    moved = [shifted(x, current), *nexts, *(shifted(each, nexts[0]) for each in held[len(states) :])]
    graphs = (
        test.model(test.apply(ops.Less(), tested, count // batch)).graph,
        body.model(body.apply(ops.Add(), turn, 1), *moved).graph,
    )
    results = net.apply_all(ops.While(), *carried, subgraphs=graphs)
    return [results[-1], *results[2 : 2 + len(states)]]


def _is_fusable(node: Node, needed: Collection[Value], *, may_reverse: bool) -> bool:
    """It starts from zero, has the usual gates, and nothing reads its last cell state."""
    op = node.op
    if not isinstance(op, ops.Lstm) or not is_lowerable(node) or node.outputs[2] in needed:
        return False
    _, _, firsts, peepholes = op.unpacked(node.inputs[3:])
    is_zero = all(each is None or (each.data is not None and not each.data.any()) for each in (*firsts, peepholes))
    is_usual = (op.gate, op.candidate, op.output, op.clip, op.couples_gates) == (SIGMOID, TANH, TANH, math.inf, False)
    return is_zero and is_usual and (may_reverse or not op.reverse) and node.operands[0].dtype is DType.FLOAT32


def _fused(net: ops.Builder, node: Node) -> list[Value]:
    op, (x, weights, recurrent) = cast(ops.Lstm, node.op), node.operands[:3]
    (steps, batch, units), name = node.outputs[0].shape, node.outputs[0].name
    bias = op.unpacked(node.inputs[3:])[0] or Value.constant(np.zeros(4 * units, np.float32), f"{name}/bias")

    def by_gate(value: Value) -> list[Value]:
        return [Value.constant(np.split(value.array, 4)[gate], f"{value.name}/{gate}") for gate in _FUSED_GATES]

    in_order = functools.partial(_reversed, net) if op.reverse else lambda sequence: sequence
    states = (Value(x.type.reshaped((batch, units)), f"{name}/{each}", is_state=True) for each in ("hidden", "cell"))
    operands = *by_gate(weights), *by_gate(recurrent), *[None] * 3, *by_gate(bias), None, None, *states, *[None] * 4
    fused = ops.FusedLstm(time_major=batch > 1, cell_clip=op.cell_clip if op.cell_clip < math.inf else 0)
    rows = reshaped(net, in_order(x), x.shape if batch > 1 else (1, steps, x.shape[2]))
    sequence = reshaped(net, net.apply(fused, rows, *operands), (steps, batch, units))
    last = reshaped(net, net.apply(ops.Slice(), sequence, [steps - 1, 0, 0], [1, batch, units]), (batch, units))
    return [in_order(sequence), last, last]


def _reversed(net: ops.Builder, sequence: Value) -> Value:
    return net.apply(ops.Reverse(), sequence, [0])


def forms_named(name: str | None, otherwise: Sequence[Form] = ()) -> Sequence[Form]:
    """For --recurrent. A layer that cannot be fused becomes a loop."""
    if name not in (None, *FORMS):
        raise InputError(f"there is no recurrent form '{name}'; choose from {', '.join(FORMS)}")
    return FORMS[FORMS.index(name) :] if name else otherwise
