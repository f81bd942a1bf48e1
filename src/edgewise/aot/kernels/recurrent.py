"""An LSTM's cell, for one step of one sample. The gates' sums come in the order input, forget, candidate, output."""

import math

from edgewise.aot.code import Builder, Var, kernel
from edgewise.aot.kernels import fixedpoint, reals
from edgewise.aot.kernels.elementwise import in_lanes
from edgewise.aot.kernels.fixedpoint import INT16, Factor
from edgewise.graph import DType


@kernel
def integer_cell(
    f: Builder,
    out: Var,
    hidden: Var,
    cell: Var,
    gates: Var,
    *,
    cells: int,
    dtype: DType,
    zero_point: int,
    power: int,
    bounds: tuple[int, int],
    factors: tuple[Factor, ...],
) -> None:
    """As `FusedLstm._integer_step`."""
    retain, admit, emit = factors
    for (lanes,) in in_lanes(f, cells, f.core.lanes):

        def gate(i: int, lanes: int = lanes) -> Var:
            return (fixedpoint.tanh if i == 2 else fixedpoint.logistic)(
                f, f.load(DType.INT16, gates, 2 * cells * i, lanes) * 3
            )

        kept = f.clamp(retain.apply(f, gate(1) * f.load(DType.INT16, cell, 0, lanes)), *INT16)
        memory = f.clamp(kept + f.clamp(admit.apply(f, gate(0) * gate(2)), *INT16), *bounds)
        f.put(DType.INT16, cell, memory, lanes)
        squashed = fixedpoint.tanh(f, fixedpoint.scaled_by_power(memory * 3, power + 12))
        result = f.clamp(emit.apply(f, squashed * gate(3), zero_point), *dtype.limits)
        f.put(dtype, hidden, result, lanes)
        f.put(dtype, out, result, lanes)
        gates.advance(2 * lanes)


@kernel
def float_cell(
    f: Builder,
    out: Var,
    hidden: Var,
    cell: Var,
    gates: Var,
    *,
    cells: int,
    clip: float,
    squash: tuple[float, float] | None,
) -> None:
    """`squash` is the range of a clamp that takes the place of tanh."""
    dtype, limit = DType.FLOAT32, clip if clip > 0 else math.inf

    def squashed(x: Var) -> Var:
        return f.clamp(x, *squash) if squash else reals.tanh(f, x)

    for _ in f.repeat(cells):
        entry, forget, candidate, output = (f.load(dtype, gates, 4 * cells * i) for i in range(4))
        memory = reals.logistic(f, forget) * f.load(dtype, cell) + reals.logistic(f, entry) * squashed(candidate)
        f.put(dtype, cell, memory := f.clamp(memory, -limit, limit))
        f.put(dtype, hidden, result := reals.logistic(f, output) * squashed(memory))
        f.put(dtype, out, result)
        gates.advance(4)
