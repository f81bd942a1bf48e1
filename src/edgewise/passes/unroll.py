"""Unroll a recurrent layer into dense layers and arithmetic, which every runtime has, and which have gradients.

    Lstm(x [T, N, F], w, r)    becomes    for each of the T steps, Dense(x[t], w), Dense(h, r) and the gates

A layer stays whole if its sequence is long, or if only run time gives its lengths. For a file, `passes.recurrence`
repeats the graph of one step.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgewise import ops
from edgewise.graph import Graph, Node, Role, Value
from edgewise.ops.algebra import Term
from edgewise.ops.lstm import Operands

MAX_STEPS = 256
_ACTIVATIONS: dict[str, Callable[[Term, float, float], Term]] = {
    "sigmoid": lambda x, alpha, beta: x.apply(ops.Logistic()),
    "tanh": lambda x, alpha, beta: x.apply(ops.Tanh()),
    "relu": lambda x, alpha, beta: x.apply(ops.Relu()),
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "scaled_tanh": lambda x, alpha, beta: (x * beta).apply(ops.Tanh()) * alpha,
    "hard_sigmoid": lambda x, alpha, beta: (x * alpha + beta).at_least(0).at_most(1),
}

_GateSum = Callable[[int, Term | None], Term]
"""Gives a gate's sum W x + b + R h. A second argument takes the place of R h."""


def unroll(graph: Graph) -> Graph:
    """For training. The gates share one dense layer, which is faster, and the weights may be variables.

    The outputs stay the same values. TFLite's fused LSTM is unrolled too, from zero state.
    """
    nodes, merged = list[Node](), dict[Value, Value]()
    for node in graph.nodes:
        if not can_unroll(node):
            nodes.append(node)
            continue
        net = ops.Builder()
        if isinstance(node.op, ops.FusedLstm):
            results = _fused_lstm(net, node.op, node)
        else:
            results = _SharedLayers(node.op, *(Term(net, value) if value else None for value in node.inputs)).run()
        for value in (value for each in net.nodes for value in each.outputs):
            value.name = f"{node.outputs[0].name}/{value.name}"
        nodes += [replace(each, origin=node.origin) for each in net.nodes]
        merged |= {new.value: old for old, new in zip(node.outputs, results, strict=True)}
    return graph.with_nodes(nodes).substituted(merged) if merged else graph


def one_step(net: ops.Builder, node: Node, x: Value, states: Sequence[Value]) -> list[Value]:
    """The next states, after x [batch, inputs]. Each gate has dense layers of its own, and so in int8 its own scale."""
    operands = [Term(net, value) if value else None for value in node.inputs]
    cell = _LayersByGate(node.op, *operands)
    cell.x, cell.states = Term(net, x), [Term(net, state) for state in states]
    return [state.value for state in cell.step(0)]


def can_unroll(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.FusedLstm) and not node.is_open:
        x = node.operands[0]
        steps = x.shape[0 if op.time_major else 1] if x.rank == 3 else 1
        return Operands.of(x, node.inputs[1:]).is_plain and op.activation is None and steps <= MAX_STEPS
    return has_cell(node) and node.operands[0].shape[0] <= MAX_STEPS


def has_cell(node: Node) -> bool:
    """It is a recurrent layer whose steps are all alike, and have formulas here."""
    if not isinstance(node.op, ops.Recurrent) or node.is_open:
        return False
    steps, gates = node.operands[0].shape[0], vars(node.op).values()
    is_whole = all(each.data is not None and (each.data == steps).all() for each in node.operands_as(Role.SIZES))
    is_known = all(each.kind in _ACTIVATIONS for each in gates if isinstance(each, ops.GateActivation))
    return is_whole and is_known and steps > 0


class _Cell(ABC):
    """The formulas of `ops.Recurrent`. A subclass lays out the dense layers."""

    def __init__(self, op: Any, x: Any, weights: Any, recurrent: Any, *optional: Any) -> None:
        self.op: ops.Recurrent = op
        self.x: Term = x
        self.weights: Term = weights
        self.recurrent: Term = recurrent
        self.bias, _, states, self.extra = op.unpacked(optional)
        self.units = self.recurrent.shape[1]
        zeros = self.x.constant(np.zeros((self.x.shape[1], self.units)))
        self.states: list[Term] = [state or zeros for state in states]
        self._rows: dict[tuple[Value, int, int], Term] = {}

    @abstractmethod
    def inputs_at(self, time: int) -> _GateSum: ...

    def step(self, time: int) -> list[Term]:
        formula = self.lstm if isinstance(self.op, ops.Lstm) else self.gru if isinstance(self.op, ops.Gru) else self.rnn
        return formula(self.op, self.inputs_at(time))

    def rnn(self, op: Any, total: _GateSum) -> list[Term]:
        return [self.activated(op.candidate, total(0, None))]

    def gru(self, op: Any, total: _GateSum) -> list[Term]:
        hidden, matrix = self.states[0], self.rows(self.recurrent, 2)
        update, reset = (self.activated(op.gate, total(gate, None)) for gate in (0, 1))
        if op.resets_product:
            recalled = reset * _dense(hidden, matrix, self.extra)
        else:
            recalled = _dense(reset * hidden, matrix, self.extra)
        candidate = self.activated(op.candidate, total(2, recalled))
        return [candidate + update * (hidden - candidate)]

    def lstm(self, op: Any, total: _GateSum) -> list[Term]:
        cell, peepholes = self.states[1], self.extra
        if peepholes and peepholes.value.data is not None and not peepholes.value.data.any():
            peepholes = None

        def gate(number: int, cell: Term) -> Term:
            sums = total(number, None)
            return self.activated(op.gate, sums + self.rows(peepholes, number) * cell if peepholes else sums)

        admitted, shown = gate(0, cell), None if peepholes else gate(1, cell)
        kept = 1 - admitted if op.couples_gates else gate(2, cell)
        fresh = admitted * self.activated(op.candidate, total(3, None))
        cell = _clipped(kept * cell + fresh, op.cell_clip)
        shown = shown or gate(1, cell)  # its peephole sees the new cell
        return [shown * _ACTIVATIONS[op.output.kind](cell, op.output.alpha, op.output.beta), cell]

    def activated(self, activation: ops.GateActivation, sums: Term) -> Term:
        return _ACTIVATIONS[activation.kind](_clipped(sums, self.op.clip), activation.alpha, activation.beta)

    def rows(self, parameter: Term, first: int, gates: int = 1) -> Term:
        """The part of a parameter that belongs to some gates."""
        start, count, data = first * self.units, gates * self.units, parameter.value.data
        if (key := (parameter.value, start, count)) not in self._rows:
            self._rows[key] = (
                parameter.part(0, start, count) if data is None else parameter.constant(data[start:][:count])
            )
        return self._rows[key]


class _LayersByGate(_Cell):
    """Its x is that of one step."""

    def inputs_at(self, time: int) -> _GateSum:
        hidden, bias = self.states[0], self.bias or self.x.constant(np.zeros(self.weights.shape[0]))

        def total(gate: int, recalled: Term | None) -> Term:
            fed = _dense(self.x, self.rows(self.weights, gate), self.rows(bias, gate))
            return fed + (recalled or _dense(hidden, self.rows(self.recurrent, gate)))

        return total


class _SharedLayers(_Cell):
    def run(self) -> list[Term]:
        steps, hidden = self.x.shape[0], {}
        for time in range(steps)[:: -1 if self.op.reverse else 1]:
            self.states = self.step(time)
            hidden[time] = self.states[0]
        return [hidden[0].apply(ops.Stack(), *(hidden[time] for time in range(1, steps))), *self.states]

    @functools.cached_property
    def fed(self) -> list[Term]:
        return self.x.apply(ops.Dense(keep_dims=True), self.weights, self.bias).apply_all(ops.Unstack())

    def inputs_at(self, time: int) -> _GateSum:
        fed, gates, recurrent, candidate = self.fed[time], self.op.GATES, self.recurrent, None
        if isinstance(self.op, ops.Gru):  # its candidate's product comes after the reset gate
            fed, candidate = fed.apply_all(ops.SplitBySizes(), [2 * self.units, self.units], [-1])
            gates, recurrent = 2, self.rows(recurrent, 0, 2)
        sums = (fed + _dense(self.states[0], recurrent)).apply_all(ops.SplitBySizes(), [self.units] * gates, [-1])
        return lambda gate, recalled: candidate + recalled if candidate and recalled else sums[gate]


def _fused_lstm(net: ops.Builder, op: ops.FusedLstm, node: Node) -> list[Term]:
    x = Term(net, node.operands[0])
    entry, forget, candidate, output = Operands.of(x.value, node.inputs[1:]).gates

    def joined(part: str) -> Term:
        first, *others = (Term(net, getattr(gate, part)) for gate in (entry, output, forget, candidate))
        return first.joined(0, *others)

    def by_time(rows: Term) -> Term:
        return rows if op.time_major or len(x.shape) == 2 else rows.transpose((1, 0, 2))

    rows = by_time(x) if len(x.shape) == 3 else x.reshape((1, *x.shape))
    cell = ops.Lstm(cell_clip=op.cell_clip if op.cell_clip > 0 else math.inf)
    sequence = _SharedLayers(cell, rows, *map(joined, ("weights", "recurrent", "bias"))).run()[0]
    return [by_time(sequence).reshape(node.output.shape)]


def _dense(x: Term, weights: Term, bias: Term | None = None) -> Term:
    return x.apply(ops.Dense(), weights, bias)


def _clipped(x: Term, limit: float) -> Term:
    return x.at_least(-limit).at_most(limit) if limit < math.inf else x
