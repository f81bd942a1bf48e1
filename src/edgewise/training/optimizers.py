"""Optimizers as formulas, which the engine fuses into one pass over each parameter; and schedules for their rate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from edgewise import ops
from edgewise.ops.algebra import Term

_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5


@dataclass(frozen=True)
class Optimizer(ABC):
    """A parameter moves by -rate * direction. Its slots start at zero."""

    weight_decay: float = 0.0
    """Adds that share of each weight to its gradient."""
    momentum: float | None = None
    """How much of the past a direction keeps, where it is not the method's usual figure."""
    usual_rate: ClassVar[float] = 1e-3
    takes_momentum: ClassVar[bool] = True
    is_joint: ClassVar[bool] = False
    """An element's direction depends on the others' gradients, so it must see them in units of their rates."""

    @property
    @abstractmethod
    def slots(self) -> tuple[str, ...]: ...

    def scalars(self, step: int) -> tuple[float, ...]:
        """Numbers that change from step to step, counting from 1."""
        return ()

    def decayed(self, weights: Term, gradient: Term) -> Term:
        return gradient + weights * self.weight_decay if self.weight_decay else gradient

    @abstractmethod
    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        """The direction, and the slots' next contents."""


def _averaged(past: Term, new: Term, kept: float) -> Term:
    return past * kept + new * (1 - kept)


@dataclass(frozen=True)
class Sgd(Optimizer):
    """With momentum m, the direction is v = m v + g."""

    usual_rate = 1e-2

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        return _with_momentum(self.decayed(w, g), slots, self.momentum)


def _with_momentum(direction: Term, slots: Sequence[Term], momentum: float | None) -> tuple[Term, list[Term]]:
    if not momentum:
        return direction, []
    velocity = slots[-1] * momentum + direction
    return velocity, [velocity]


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba, 2015, algorithm 1. Its momentum is beta 1."""

    slots = ("mean", "square")

    @property
    def betas(self) -> tuple[float, float]:
        return 0.9 if self.momentum is None else self.momentum, 0.999

    def scalars(self, step: int) -> tuple[float, ...]:
        return tuple(1 / (1 - beta**step) for beta in self.betas)

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        g = self.decayed(w, g)
        mean, square = _averaged(slots[0], g, self.betas[0]), _averaged(slots[1], g * g, self.betas[1])
        return mean * scalars[0] / ((square * scalars[1]).sqrt() + 1e-8), [mean, square]


@dataclass(frozen=True)
class AdamW(Adam):
    """Loshchilov and Hutter, 2019: the decay joins the direction, not the gradient."""

    weight_decay: float = 0.01

    def decayed(self, weights: Term, gradient: Term) -> Term:
        return gradient

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        direction, contents = super().direction(w, g, slots, scalars)
        return direction + w * self.weight_decay, contents


@dataclass(frozen=True)
class Muon(AdamW):
    """Jordan and others, 2024: a matrix moves by its momentum with every singular value made about 1.

    That is scaled to an RMS of 1, as Adam's direction is at most. A vector or a depthwise filter moves as in AdamW.
    """

    weight_decay: float = 0.0
    is_joint = True

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        rows, columns = next(iter(g.shape), 1), math.prod(g.shape[1:])
        if min(rows, columns) < 2:
            return super().direction(w, g, slots, scalars)
        mean = _averaged(slots[0], g, self.betas[0])
        x = _averaged(mean, g, self.betas[0]).reshape((rows, columns))  # Nesterov's momentum
        x = x.transpose((1, 0)) if rows > columns else x
        x = x / ((x * x).sum(1).sum(0).sqrt() + 1e-20)
        a, b, c = _NEWTON_SCHULZ
        for _ in range(_NEWTON_SCHULZ_STEPS):
            gram = x.apply(ops.MatMul(transpose_b=True), x)
            x = x * a + (gram * b + (gram @ gram) * c) @ x
        x = (x.transpose((1, 0)) if rows > columns else x).reshape(g.shape) * math.sqrt(max(rows, columns))
        return x + w * self.weight_decay if self.weight_decay else x, [mean]


@dataclass(frozen=True)
class RmsProp(Optimizer):
    """Tieleman and Hinton, 2012, with a decay of 0.9. Any momentum follows the scaling."""

    @property
    def slots(self) -> tuple[str, ...]:
        return ("square", "velocity") if self.momentum else ("square",)

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        g = self.decayed(w, g)
        square = _averaged(slots[0], g * g, 0.9)
        direction, velocity = _with_momentum(g / (square.sqrt() + 1e-8), slots, self.momentum)
        return direction, [square, *velocity]


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Duchi, Hazan and Singer, 2011."""

    usual_rate = 1e-2
    takes_momentum = False
    slots = ("squares",)

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        g = self.decayed(w, g)
        squares = slots[0] + g * g
        return g / (squares.sqrt() + 1e-10), [squares]


@dataclass(frozen=True)
class Adadelta(Optimizer):
    """Zeiler, 2012, with rho 0.95 and epsilon 1e-6."""

    usual_rate = 1.0
    takes_momentum = False
    slots = ("square", "square_of_change")

    def direction(self, w: Term, g: Term, slots: Sequence[Term], scalars: Sequence[Term]) -> tuple[Term, list[Term]]:
        g = self.decayed(w, g)
        square = _averaged(slots[0], g * g, 0.95)
        change = ((slots[1] + 1e-6) / (square + 1e-6)).sqrt() * g
        return change, [square, _averaged(slots[1], change * change, 0.95)]


OPTIMIZERS: dict[str, type[Optimizer]] = {
    kind.__name__.lower(): kind for kind in (Sgd, Adam, AdamW, Muon, Adadelta, RmsProp, Adagrad)
}

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "exponential": lambda done: 0.01**done,
    "step": lambda done: 0.1 ** math.floor(3 * done),
}
"""The share of the rate to use, from the share of the steps that is done."""
