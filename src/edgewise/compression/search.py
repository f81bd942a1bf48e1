"""How the time is spent: choosing the input's size, cutting, and training what is left.

With a least accuracy and no budget, it goes down in steps of flash for as long as that accuracy holds.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from edgewise.compression.budget import Budget, Cost, Gauge
from edgewise.compression.cuts import Cutter
from edgewise.compression.finishing import finished
from edgewise.compression.greedy import cut_down, cut_evenly
from edgewise.compression.lessons import Lessons
from edgewise.compression.network import Network, smaller_sizes
from edgewise.compression.student import PRELOADED, Student
from edgewise.graph import Model, Shape
from edgewise.progress import Progress
from edgewise.training.predicting import Score

_SIZES, _SIZE_TRIAL, _CUT, _FINISH = 0.33, 0.02, 0.03, 0.05
"""Shares of the time: for all sizes, for each of a size's two short trainings, for one cut, and for finishing."""
_LEAST_CUT = 5
"""Seconds. A hurried cut loses more than the training that it leaves time for can regain."""
_LOSS_SAMPLES = 16, 256
_TRIES_A_MOVE = 8
_GENTLE = 0.5
"""A share of the rate, for a network that was not cut."""
_RETRIES, _RETRY_SHARE = 2, 0.995
_DESCENT_STEPS, _FIRST_STEP = 7, 0.5


@dataclass(frozen=True)
class Trial:
    """A form that was scored on the validation samples."""

    stage: str
    input_shape: Shape
    cost: Cost
    accuracy: float | None
    error: float


@dataclass
class SearchState:
    """With the network, all that the rest of a run depends on."""

    seconds: float = 0
    trials: list[Trial] = field(default_factory=list)
    is_cut: bool = False
    trained: float = 0
    """The share of the last training that is done."""
    steps: int = 0
    step: float = _FIRST_STEP
    """Of the descent: how many were tried, and the share of the weights' flash that the next one keeps."""


class _Contender(NamedTuple):
    excess: float
    error: float
    network: Network
    is_even: bool


class Search:
    def __init__(
        self,
        lessons: Lessons,
        budget: Budget,
        methods: frozenset[str],
        seconds: float,
        state: SearchState,
        save: Callable[[Callable[[], Network], bool], None],
        report: Progress,
    ) -> None:
        """`save` takes what gives the network to go on from, and whether to keep it now rather than now and then."""
        self.lessons, self.budget, self.methods, self.seconds, self.state = lessons, budget, methods, seconds, state
        self._start, self._save, self._report = time.monotonic() - state.seconds, save, report
        self._setup = 0.0

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def _left(self) -> float:
        """Before the file must be fitted and tested."""
        return self.seconds * (1 - _FINISH / 2) - self.spent - 2 * self.budget.seconds - self._setup

    def run(self, network: Network, descend_to: float | None) -> tuple[Model, bool]:
        """The quantized model, and whether it was trained with its rounding."""
        state = self.state
        if not state.is_cut and self.budget.measured(network)[0].excess(self.budget.aim) > 0:
            network, state.is_cut = self._within_budget(network), True
            self._keep(network)
        if state.is_cut and state.trained < 1:
            share = 0.4 if descend_to else 0.5 if network.int4 else 1
            network = self._trained(network, share * (self._left - _FINISH * self.seconds))
        if descend_to:
            network = self._descended(network, descend_to)
        aim, report = self.budget.aim, self._reporter("Training with int8 rounding")
        for retries in reversed(range(_RETRIES + 1)):
            model, score, is_aware = finished(
                network, self.lessons, self.budget, lambda: self._left - self._setup, report
            )
            cost = self.budget.fitted(model)[0]
            self._note("quantized", network, score, cost)
            if cost.excess(self.budget.limits) <= 0 or not retries:
                break
            # The real file is a little larger than its draft.
            shares, drafted = cost.shares_of(self.budget.limits), vars(self.budget.measured(network)[0])
            aim = replace(
                aim, **{name: drafted[name] / share * _RETRY_SHARE for name, share in shares.items() if share > 1}
            )
            student = self._student(self._cut(self._student(network), Gauge(self.budget, aim), "Cutting a little more"))
            student.train(
                max(self._left / 2, _SIZE_TRIAL * self.seconds), _GENTLE / 2, each_step=self._reporter("Training")
            )
            network, state.is_cut = student.network(), True
        return model, is_aware

    def _within_budget(self, network: Network) -> Network:
        """Each size of input gets the same short trial. The first is also cut evenly, which the rest then follow."""
        sizes, deadline = list(self._sizes(network)), self.spent + _SIZES * self.seconds
        tried, ways = list[_Contender](), (False, True) if "channels" in self.methods else (False,)
        for number, sized in enumerate(sizes):
            start, student = self.spent, self._student(sized)
            title = "Trying an input of {}x{}".format(*sized.input_shape[1:3]) if len(sizes) > 1 else "Cutting"
            if sized is not network:
                self._train_briefly(student, _GENTLE, title)
            tried += [self._contender(student, title, is_even=each) for each in ways]
            best = min(tried, key=lambda each: each[:2])
            is_past_best, each = number > 1 and best is not tried[-1], (self.spent - start) / len(ways)
            if not best.excess and (is_past_best or self.spent + each > deadline):
                break
            ways = (best.is_even,)
        return best.network

    def _contender(self, whole: Student, title: str, *, is_even: bool) -> _Contender:
        gauge = Gauge(self.budget, self.budget.aim)
        student = self._student(cut := self._cut(whole, gauge, title, is_even=is_even))
        self._train_briefly(student, 1, title)
        score = self._note("even" if is_even else "cut", cut, student.score(), gauge.cost)
        return _Contender(max(gauge.cost.excess(gauge.limits), 0), score.error, student.network(), is_even)

    def _train_briefly(self, student: Student, rate: float, title: str) -> None:
        rows = self.lessons.examples.training[:PRELOADED]
        student.train(_SIZE_TRIAL * self.seconds, rate, rows=rows, each_step=self._reporter(title))

    def _sizes(self, network: Network) -> Iterator[Network]:
        """First the likeliest, at which the input and the channels give up the same share; then its neighbors.

        The smallest comes last, in case no other can meet the budget.
        """
        gauge = Gauge(self.budget, self.budget.aim)
        over, sizes = gauge.measure(network), smaller_sizes(network.graph.inputs[0]) if "input" in self.methods else []
        useful = [network]
        for sized in filter(None, (network.resized(*size) for size in sizes)):
            if gauge(sized) < min(gauge(useful[-1]), over) - 0.02 and gauge(useful[-1]) > 0:
                useful.append(sized)
        shares = [share for name, share in gauge.cost.shares_of(gauge.limits).items() if name != "flash_bytes"]
        side = network.input_shape[1] * max(shares, default=1) ** -0.25 if len(useful) > 1 else 0
        at = min(range(len(useful)), key=lambda i: abs(useful[i].input_shape[1] - side) if side else i)
        return (
            useful[i]
            for i in dict.fromkeys([at, min(at + 1, len(useful) - 1), max(at - 1, 0), *range(at, len(useful))])
        )

    def _descended(self, network: Network, least: float) -> Network:
        """The smallest whose validation accuracy is above `least` by its standard error."""
        state = self.state
        needed = min(least + math.sqrt(least * (1 - least) / len(self.lessons.examples.validation)), 1)
        while state.steps < _DESCENT_STEPS and (left := self._left - _FINISH * self.seconds) > 0:
            until, (cost, found) = self.spent + left / (_DESCENT_STEPS - state.steps), self.budget.measured(network)
            flash = found.code_bytes + (found.flash_bytes - found.code_bytes) * state.step
            title, gauge = (
                f"Trying {flash:,.0f} B of flash",
                Gauge(self.budget, replace(self.budget.aim, flash_bytes=flash)),
            )
            student = self._student(self._cut(self._student(network), gauge, title))
            if gauge.cost == cost:
                break
            student.train(max(until - self.spent, left / _DESCENT_STEPS / 2), each_step=self._reporter(title))
            score = self._note("smaller", student.network(), student.score(), gauge.cost)
            if (score.accuracy or 0) >= needed:
                network = student.network()
            else:
                state.step = math.sqrt(state.step)
            state.steps += 1
            self._keep(network)
        return network

    def _cut(self, student: Student, gauge: Gauge, title: str, *, is_even: bool = False) -> Network:
        network, examples = student.network(), self.lessons.examples
        self._report(title, self.spent / self.seconds)
        if is_even:
            return cut_evenly(
                Cutter(network, student.moments(), self.methods, self.budget.multiple, frozenset()), gauge
            )
        has_int4 = "int4" in self.methods and (
            "channels" not in self.methods or self.budget.pays_for_int4(network, gauge.limits.flash_bytes)
        )
        int4 = self.budget.int4_layers(network) if has_int4 else frozenset()
        cutter = Cutter(network, student.moments(), self.methods, self.budget.multiple, int4)
        allowed, tries = max(_CUT * self.seconds, _LEAST_CUT), _TRIES_A_MOVE * max(len([*cutter.moves()]), 1)
        count = min(max(int(allowed / 2 / tries / student.seconds_a_sample()), _LOSS_SAMPLES[0]), _LOSS_SAMPLES[1])
        samples = examples.inputs(network.graph.inputs, examples.training[:count])
        return cut_down(student, cutter, gauge, samples, time.monotonic() + allowed)

    def _trained(self, network: Network, seconds: float) -> Network:
        student, state, show = self._student(network), self.state, self._reporter("Training")

        def each_step(done: float) -> None:
            show(done)
            state.trained, state.seconds = done, self.spent
            self._save(student.network, False)

        student.train((seconds - self._setup) / (1 - state.trained), done=state.trained, each_step=each_step)
        state.trained = 1
        self._note("trained", network := student.network(), student.score())
        self._keep(network)
        return network

    def _student(self, network: Network) -> Student:
        start, student = self.spent, Student(network, self.lessons)
        self._setup = self.spent - start
        return student

    def _keep(self, network: Network) -> None:
        self.state.seconds = self.spent
        self._save(lambda: network, True)

    def _note(self, stage: str, network: Network, score: Score, cost: Cost | None = None) -> Score:
        self.state.trials.append(
            Trial(stage, network.input_shape, cost or self.budget.measured(network)[0], score.accuracy, score.error)
        )
        return score

    def _reporter(self, title: str) -> Callable[[float], None]:
        return lambda _: self._report(title, self.spent / self.seconds)
