"""TFLite's quantized LSTM and SVDF, following their references step for step. Both keep their state in place."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.jit import (
    I8,
    I16,
    I32,
    Expr,
    Function,
    Index,
    Kernel,
    Pointer,
    Type,
    clamp,
    dot_pairs,
    minimum,
    reduce_lanes,
    saturate,
    select,
)
from edgewise.kernels.partition import blocks
from edgewise.kernels.rescale import Array, Rescale
from edgewise.units import align, ceil_div

_RESCALE = Rescale("amplifying")
"""The form that is right for any factor."""
_INT16 = -(2**15), 2**15 - 1


def pack_matrices(matrices: Sequence[Array], lanes: int) -> Array:
    """From int8 matrices [rows, depth] to [vectors of rows, pairs along the depth, matrices, lanes, 2]."""
    rows, depth = matrices[0].shape
    padded = np.pad(np.stack(matrices), ((0, 0), (0, -rows % lanes), (0, depth % 2)))
    return np.ascontiguousarray(
        padded.reshape(len(matrices), -1, lanes, ceil_div(depth, 2), 2).transpose(1, 3, 0, 2, 4)
    )


def pack_factors(multipliers: Sequence[tuple[Array, Array]], lanes: int) -> Array:
    return np.concatenate([_RESCALE.pack(*(np.full((1, lanes), part) for part in each)) for each in multipliers])


def _rescaled(x: Expr, factors: Pointer, number: int) -> Expr:
    return _RESCALE.apply(x, _RESCALE.load(factors + number * Rescale.FIELDS * x.lanes, x.lanes))


def _center(f: Function, x: Pointer, zero_point: int, length: int, out: Pointer) -> None:
    for start, count in blocks(f, length, 2 * f.machine.lanes):
        (out + start).store((x + start).load(count).to(I16) - zero_point)


def _matrix_vector(f: Function, x: Pointer, depth: int, packed: Pointer, first_row: Index, matrices: int) -> list[Expr]:
    """One vector of each matrix's rows, times centered int16. Past an odd depth, the weights are zero."""
    lanes, pairs = f.machine.lanes, ceil_div(depth, 2)
    sums = [f.variable(f.constant(I32.vector(lanes), 0)) for _ in range(matrices)]
    weights = packed + first_row * (2 * pairs * matrices)
    for pair in f.count(pairs):
        elements = x.of(I32)[pair].splat(lanes).view(I16)
        for i, total in enumerate(sums):
            total.set(
                total + dot_pairs(elements, (weights + (pair * matrices + i) * 2 * lanes).load(2 * lanes).to(I16))
            )
    return list(sums)


@dataclass(frozen=True)
class Int8Lstm(Kernel):
    """Gates are in the order input, forget, candidate, output.

    Arguments: x, the output, the hidden state and the cell; the packed weights for x and for the hidden state; the
    biases; the factors, of each gate for x, of each for the hidden state, and to retain, admit and emit; and the table
    of `ops.tables.sigmoid_table`.
    """

    steps: int
    batch: int
    features: int
    units: int
    is_time_major: bool
    zero_points: tuple[int, int]
    """Of x and of the hidden state."""
    cell_power: int
    cell_bounds: tuple[int, int]

    @property
    def scratch_bytes(self) -> int:
        return (align(self.features, 2) + align(self.units, 2)) * I16.size

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        x, out, hidden, cell, from_x, from_hidden = (Pointer.at(arguments[i], I16 if i == 3 else I8) for i in range(6))
        biases, factors, table = (Pointer.at(arguments[i], I32) for i in (6, 7, 8))
        centered_x, lanes = scratch.of(I16), self.machine.lanes
        centered_hidden = centered_x + align(self.features, 2)
        for sample in f.count(self.batch):
            for time in f.count(self.steps):
                row = time * self.batch + sample if self.is_time_major else sample * self.steps + time
                _center(f, x + row * self.features, self.zero_points[0], self.features, centered_x)
                _center(f, hidden + sample * self.units, self.zero_points[1], self.units, centered_hidden)
                for unit, count in blocks(f, self.units, lanes):
                    fed = _matrix_vector(f, centered_x, self.features, from_x, unit, 4)
                    recalled = _matrix_vector(f, centered_hidden, self.units, from_hidden, unit, 4)
                    sums = []
                    for gate in range(4):
                        shares = fed[gate] + (biases + gate * self.units + unit).load(lanes, count), recalled[gate]
                        a, b = (clamp(_rescaled(s, factors, 4 * i + gate), *_INT16) for i, s in enumerate(shares))
                        sums.append(3 * clamp(a + b, *_INT16))
                    result = self._advance(sums, cell + sample * self.units + unit, count, factors, table)
                    for place in (hidden + sample * self.units, out + row * self.units):
                        (place + unit).store(result, count)

    def _advance(self, sums: list[Expr], cell: Pointer, count: int, factors: Pointer, table: Pointer) -> Expr:
        input_gate, forget_gate, output = (_logistic(sums[i], table) for i in (0, 1, 3))
        terms = forget_gate * cell.load(self.machine.lanes, count).to(I32), input_gate * _tanh(sums[2], table)
        retained, added = (clamp(_rescaled(term, factors, 8 + i), *_INT16) for i, term in enumerate(terms))
        memory, power = clamp(retained + added, *self.cell_bounds), self.cell_power + 12
        cell.store(memory.to(I16), count)
        scaled = 3 * memory << power if power >= 0 else (3 * memory + (1 << -power - 1)) >> -power
        return saturate(_rescaled(_tanh(scaled, table) * output, factors, 10) + self.zero_points[1], I8)


def _upper_sigmoid(x: Expr, bits: int, beyond: int, table: Pointer) -> Expr:
    segment = abs(x) >> bits
    start, end = ((table + i).gather(minimum(segment, 254)) for i in (0, 1))
    return select(segment <= 254, (start << bits) + (end - start) * (abs(x) & (2**bits - 1)), beyond)


def _logistic(x: Expr, table: Pointer) -> Expr:
    half = _upper_sigmoid(x, 9, _INT16[1] << 10, table)
    return select(x >= 0, half + 2**9, 2**25 + 2**9 - 1 - half) >> 10


def _tanh(x: Expr, table: Pointer) -> Expr:
    half = _upper_sigmoid(x, 8, 0xFFFF << 8, table) - 2**23
    return select(x >= 0, half + 2**7, 2**7 - 1 - half) >> 8


@dataclass(frozen=True)
class Int8Svdf(Kernel):
    """Arguments: x, the output, the state, the packed weights by feature, those by time, the bias, and the factors to
    the state and to the output."""

    batch: int
    features: int
    filters: int
    memory: int
    rank: int
    state: Type
    """Of the weights by time too."""
    zero_points: tuple[int, int, int]
    """Of x, the state and the output."""

    @property
    def scratch_bytes(self) -> int:
        return align(self.features, 2) * I16.size + align(self.filters, self.machine.lanes) * self.state.size

    def emit(self, f: Function, arguments: Pointer, task: Expr, scratch: Pointer) -> None:
        lanes, units = self.machine.lanes, self.filters // self.rank
        kinds = I8, I8, self.state, I8, self.state, I32, I32
        x, out, state, by_feature, by_time, bias, factors = (Pointer.at(arguments[i], k) for i, k in enumerate(kinds))
        centered_x = scratch.of(I16)
        latest = (centered_x + align(self.features, 2)).of(self.state)
        for sample in f.count(self.batch):
            _center(f, x + sample * self.features, self.zero_points[0], self.features, centered_x)
            for first in f.range(0, self.filters, lanes):
                (sums,) = _matrix_vector(f, centered_x, self.features, by_feature, first, 1)
                (latest + first).store(saturate(_rescaled(sums, factors, 0), self.state) + self.zero_points[1])
            for unit in f.count(units):
                total = f.variable(f.constant(I32.vector(lanes), 0))
                for number in f.range(unit * self.rank, (unit + 1) * self.rank):
                    history = state + (sample * self.filters + number) * self.memory
                    for start, count in blocks(f, self.memory - 1, lanes):
                        (history + start).store((history + start + 1).load(count))
                    history[self.memory - 1] = latest[number]
                    for start, count in blocks(f, self.memory, lanes):
                        weights = (by_time + number * self.memory + start).load(lanes, count).to(I32)
                        total.set(
                            total + ((history + start).load(lanes, count).to(I32) - self.zero_points[1]) * weights
                        )
                whole = (reduce_lanes(total, operator.add) + bias[unit]).splat(lanes)
                out[sample * units + unit] = saturate(_rescaled(whole, factors, 1) + self.zero_points[2], I8).lane(0)
