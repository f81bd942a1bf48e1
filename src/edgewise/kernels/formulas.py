"""What an elementwise kernel computes, on one vector of each input."""

import functools
import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from edgewise.jit import F32, I8, I32, Expr, Pointer, Type, clamp, maximum, minimum, select
from edgewise.kernels.transcendental import erf, erfc, exp_less_one, full_exp, log, logistic, tanh

Compute = Callable[..., Expr]


@dataclass(frozen=True)
class Formula(ABC):
    operand: ClassVar[Type] = F32
    result: ClassVar[Type] = F32
    operations: ClassVar[int] = 4
    """A rough count, for deciding whether to use threads."""
    vectors: ClassVar[int] = 1
    """It takes up to so many times the machine's lanes at once."""
    arguments: ClassVar[int] = 0

    @property
    def outputs(self) -> int:
        return 1

    def element(self, array: int) -> Type:
        """Of one of the kernel's arrays, of which the outputs come first."""
        return self.result if array < self.outputs else self.operand

    @abstractmethod
    def bind(self, arguments: Pointer, lanes: int) -> Callable[..., Expr | list[Expr]]:
        """Load the formula's own arguments, ahead of the loop, and give the loop's body."""


_REAL: dict[str, Compute] = {
    "identity": lambda x: x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": lambda a, b: select(b.equals(b), maximum(a, b), b),
    "minimum": lambda a, b: select(b.equals(b), minimum(a, b), b),
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "prelu": lambda x, slope: select(x >= 0, x, x * slope),
    "absolute": abs,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "hard_swish": lambda x: x * clamp(x + 3, 0, 6) * (1 / 6),
    "logistic": logistic,
    "tanh": tanh,
    "exp": full_exp,
    "log": log,
    "erf": erf,
    "elu": lambda x: select(x < 0, exp_less_one(x), x),
    "gelu": lambda x: x * erfc(x * -math.sqrt(0.5)) * 0.5,
    "gelu_by_tanh": lambda x: x * logistic((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi)),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "equal": lambda a, b: _truth(a.equals(b)),
    "not_equal": lambda a, b: _truth(~a.equals(b)),
    "less": lambda a, b: _truth(a < b),
    "less_equal": lambda a, b: _truth(a <= b),
    "greater": lambda a, b: _truth(a > b),
    "greater_equal": lambda a, b: _truth(a >= b),
    "select": lambda condition, a, b: select(condition.equals(0), b, a),
    "from_signed": lambda x: x.to(F32),
    "from_unsigned": lambda x: x.to(F32, unsigned=True),
}


def _truth(condition: Expr) -> Expr:
    return condition.to(I8, unsigned=True)


@dataclass(frozen=True)
class Real(Formula):
    """A float32 function by name, and a clamp."""

    function: str
    low: float = -math.inf
    high: float = math.inf

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return lambda *operands: clamp(_REAL[self.function](*operands), self.low, self.high)


@dataclass(frozen=True)
class Leaky(Formula):
    slope: float

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return lambda x: select(x > 0, x, x * self.slope)


@dataclass(frozen=True)
class Power(Formula):
    """A small whole power, by multiplying."""

    exponent: int

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return lambda x: functools.reduce(operator.mul, [x] * self.exponent)


@dataclass(frozen=True)
class Ramp(Formula):
    """slope * x + offset, from 0 to 1."""

    slope: float
    offset: float

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return lambda x: clamp(x * self.slope + self.offset, 0, 1)


def gated(x: Expr, gate: Expr, low: float, high: float) -> Expr:
    """x where the gate lies strictly between the bounds, and 0 elsewhere."""
    x = x if low == -math.inf else select(gate > low, x, 0)
    return x if high == math.inf else select(gate < high, x, 0)


@dataclass(frozen=True)
class Gating(Formula):
    low: float
    high: float

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return lambda x, gate: gated(x, gate, self.low, self.high)


@dataclass(frozen=True)
class Chain(Formula):
    """Formulas one after another, in registers. Operands count the inputs, and then the steps' results."""

    steps: tuple[tuple[Formula, tuple[int, ...]], ...]
    results: tuple[int, ...]
    elements: tuple[Type, ...]

    @property
    def outputs(self) -> int:
        return len(self.results)

    @property
    def vectors(self) -> int:  # type: ignore[override]
        return self.steps[0][0].vectors

    @property
    def operations(self) -> int:  # type: ignore[override]
        return sum(formula.operations for formula, _ in self.steps)

    def element(self, array: int) -> Type:
        return self.elements[array]

    def bind(self, arguments: Pointer, lanes: int) -> Callable[..., list[Expr]]:
        starts = itertools.accumulate((formula.arguments for formula, _ in self.steps), initial=0)
        bound = [
            formula.bind(arguments + start, lanes) for (formula, _), start in zip(self.steps, starts, strict=False)
        ]

        def compute(*inputs: Expr) -> list[Expr]:
            known: list[Any] = list(inputs)
            for function, (_, operands) in zip(bound, self.steps, strict=True):
                known.append(function(*(known[i] for i in operands)))
            return [known[i] for i in self.results]

        return compute


@dataclass(frozen=True)
class Quantizing(Formula):
    """From float32 to either kind of byte, with ties rounded away from zero or to even."""

    scale: float
    zero_point: int
    limits: tuple[int, int]
    ties_to_even: bool = False

    result = I8
    operations = 12

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        def compute(x: Expr) -> Expr:
            steps = clamp(select(x.equals(x), x, 0) / self.scale, *(limit - self.zero_point for limit in self.limits))
            whole = steps.intrinsic("rint").to(I32) if self.ties_to_even else round_half_away(steps)
            return (whole + self.zero_point).to(I8)

        return compute


def round_half_away(x: Expr) -> Expr:
    """From floats within the range of int32."""
    whole = x.to(I32)
    return whole + ((x - whole.to(x.type)) * 2).to(I32)


@dataclass(frozen=True)
class Dequantizing(Formula):
    scale: float
    zero_point: int
    unsigned: bool

    operand = I8

    def bind(self, arguments: Pointer, lanes: int) -> Compute:
        return lambda x: (x.to(I32, unsigned=self.unsigned) - self.zero_point).to(F32) * self.scale
