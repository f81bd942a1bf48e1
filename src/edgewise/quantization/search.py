"""The search for the cheapest quantized model that is within the error limit.

First come the remedies that cost the device nothing, each kept if it helps. Then layers are widened: several families
of ever wider plans are tried together, in the order of their cost on the target.
"""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from edgewise import ops
from edgewise.errors import ModelError
from edgewise.formats.colors import colors_of
from edgewise.graph import DType, Model, Node, Role
from edgewise.quantization.assign_formats import weight_format
from edgewise.quantization.calibration import watcher
from edgewise.quantization.dividing import divided
from edgewise.quantization.equalizing import equalized
from edgewise.quantization.normalization import moved_out, normalizing_nodes
from edgewise.quantization.options import RemedyKind
from edgewise.quantization.quality import Step
from edgewise.quantization.recurrent import layers_of
from edgewise.quantization.rounding import rounded_weights
from edgewise.quantization.simulation import Noise, Simulation
from edgewise.quantization.trials import Built, FloatForm, Judged, Plan, Trials
from edgewise.quantization.weights_only import narrow_format, narrowable
from edgewise.quantization.widening import by_node, fewest, is_usually_int16, ranked_groups, work_of
from edgewise.units import plural
from edgewise.verify.metrics import in_reals

Cost = Callable[[Model], tuple[float, ...]]
"""Of a file on the target. The least is preferred."""
Proposal = tuple[Plan, str]
_HELPS = 0.95
_GOALS = (0.85, 0.6, 0.35, 0.15)
"""Shares of the limit. The simulation leaves out the kernels' own rounding, so a lower goal may be needed."""
_FEW, _MOST_CHOICES = 32, 400
_SIMULATED_WORK = 1e10, 4e11
"""Multiply-accumulates, for one choice of formats and for all of them."""
_ELEMENT_WORK, _NODE_WORK = 30, 1e5
"""What rounding an element and starting an operator take, in multiply-accumulates."""


def plain_cost(model: Model) -> tuple[float, ...]:
    """Without a target: the work, by the width of its results."""
    nodes = (node for graph in model.graphs for node in graph.nodes if node.outputs)
    return (sum(work_of(node) * node.outputs[0].dtype.bits for node in nodes),)


def search(trials: Trials, start: Judged, cost: Cost = plain_cost) -> Judged:
    """The first that passes, or else the best that has no wider layers."""
    state, allowed = _Search(trials, start, cost), trials.options.remedies
    free: dict[RemedyKind, Callable[[], Proposal | None]] = {
        "divide": state.divided,
        "preprocess": state.preprocessed,
        "equalize": state.equalized,
        "round": state.rounded,
    }
    for done, (kind, propose) in enumerate(free.items()):
        is_due = not state.best.quality.passes or (kind == "round" and trials.options.weights is DType.INT4)
        if kind in allowed and is_due and len(trials.calibration) and not start.quality.is_blank:
            trials.progress("Trying remedies", done / len(free))
            with contextlib.suppress(ModelError):  # a form that cannot be written or run is no remedy
                state.attempt(kind, propose())
    if "widen" in allowed and not (
        state.best.quality.passes or start.quality.is_blank or start.plan.activations.is_float
    ):
        return state.widened() or state.best
    return state.best


class _Search:
    def __init__(self, trials: Trials, start: Judged, cost: Cost) -> None:
        self.trials, self.best, self.cost, self.limit = trials, start, cost, trials.options.max_error
        self._simulations: dict[tuple[FloatForm, DType], Simulation] = {}
        self._rankings: dict[Simulation, list[Sequence[Noise]]] = {}
        self._widths: dict[tuple[Simulation, DType, float], Mapping[Node, DType]] = {}

    @property
    def plan(self) -> Plan:
        return self.best.plan

    def judged(self, built: Built, kind: RemedyKind, summary: str) -> Judged:
        tried = self.trials.judge(built)
        step = Step(kind, summary, self.best.quality.error, tried.quality.error)
        return replace(tried, plan=replace(tried.plan, steps=(*self.plan.steps, step)))

    def attempt(self, kind: RemedyKind, proposal: Proposal | None) -> None:
        if proposal:
            tried = self.judged(self.trials.built(proposal[0]), kind, proposal[1])
            pairs = zip(tried.quality.outputs, self.best.quality.outputs, strict=True)
            helps = any(new.error < _HELPS * old.error for new, old in pairs)
            # Another fault may hide what dividing gains, and the wider formats cannot make up for it.
            if (
                (helps and tried.quality.error < self.best.quality.error / _HELPS)
                or tried.quality.passes
                or kind == "divide"
            ):
                self.best = tried

    def divided(self) -> Proposal | None:
        form, trials = self.plan.form, self.trials
        failing = {each.output for each in self.best.quality.outputs if each.error > self.limit and each.part}
        if self.plan.activations.is_float or not (names := failing - {*form.usage.state.values()}):
            return None
        graph, records = divided(form.graph, names, [*map(trials.float_run, trials.calibration.spread(_FEW // 4))])
        said = " and ".join(f"output '{each.name}' into {len(each.pieces)} along axis {each.axis}" for each in records)
        new = replace(form, graph=graph, usage=replace(form.usage, divided=(*form.usage.divided, *records)))
        return (
            (replace(self.plan, form=new), f"divided {said}, so that each piece has its own scale") if records else None
        )

    def preprocessed(self) -> Proposal | None:
        form, colors = self.plan.form, colors_of(self.trials.source)
        if (
            not form.preprocessing
            or self.trials.links
            or not (moved := moved_out(form.graph, form.preprocessing, colors))
        ):
            return None
        new = FloatForm(moved[0], replace(form.usage, source_preprocessing=form.preprocessing), moved[1])
        return replace(
            self.plan, form=new
        ), f"moved the input's normalization into the preprocessing, now {moved[1].flags}"

    def equalized(self) -> Proposal | None:
        if self.plan.activations.is_float:
            return None
        form = self.plan.form
        samples = self.trials.in_terms_of(form, self.trials.calibration).spread(2 * _FEW)
        graph, count = equalized(form.graph, map(self.trials.quantizer(form).tensors, samples))
        said = f"equalized the ranges of the channels between layers, in {plural(count, 'place')}"
        return (replace(self.plan, form=replace(form, graph=graph)), said) if count else None

    def rounded(self) -> Proposal | None:
        plan, trials, asked = self.plan, self.trials, self.trials.options
        graph = plan.form.graph
        if plan.activations.is_float:
            layers = {node: narrow_format(node, asked.weights) for node in graph.nodes if narrowable(node)}
        else:
            weights = [noise for noise in self.simulation(plan).noises if noise.is_weights]
            if self.simulation(plan).error_of(weights) < min(self.limit, self.best.quality.error) / 4:
                return None
            formats = trials.precision(plan).formats
            layers = {
                node: weight_format(node, formats[node], asked.weights) for each in weights for node in each.nodes
            }
        inputs = [*dict.fromkeys(node.operands[0] for node in layers if isinstance(node.op, ops.Linear))]
        run = in_reals(watcher(graph, inputs, trials.threads, resets=trials.resets), replace(graph, outputs=inputs))
        samples = trials.in_terms_of(plan.form, trials.calibration).spread(self.affordable(4 * _SIMULATED_WORK[0], 500))
        runs = (dict(zip(inputs, run(sample), strict=True)) for sample in samples)
        chosen = rounded_weights(layers, runs, per_tensor_dense=asked.per_tensor_dense)
        said = f"chose the rounding of the weights in {plural(len(chosen), 'layer')}, to keep each one's output"
        return (replace(plan, rounded=chosen), said) if chosen else None

    def widened(self) -> Judged | None:
        plan, order = self.plan, itertools.count()
        waiting: list[tuple[tuple[float, ...], int, Built, Iterator[Plan]]] = []
        seen = [self.trials.precision(plan)]

        def advance(family: Iterator[Plan]) -> None:
            with contextlib.suppress(ModelError):
                for each in family:
                    if (precision := self.trials.precision(each)) not in seen:
                        seen.append(precision)
                        built = self.trials.built(each)
                        heapq.heappush(waiting, (self.cost(built.model), next(order), built, family))
                        return

        for family in self.families():
            advance(family)
        while waiting:
            self.trials.progress("Widening layers", 1 - len(waiting) / len(seen))
            _, _, built, family = heapq.heappop(waiting)
            if (tried := self.judged(built, "widen", self.describe(built.plan))).quality.passes:
                return tried
            advance(family)
        return None

    def families(self) -> Iterator[Iterator[Plan]]:
        plan, asked = self.plan, self.trials.options
        if plan.activations is DType.INT8:
            usual = {node: DType.INT16 for node in plan.form.graph.nodes if is_usually_int16(node)}
            yield itertools.chain(self.simulated(plan, DType.INT16), [replace(plan, widened=usual)])
            wide = replace(plan, activations=DType.INT16, rounded=plan.rounded if asked.weights is DType.INT8 else {})
            yield itertools.chain([wide], self.simulated(wide, DType.FLOAT32))
        yield self.simulated(plan, DType.FLOAT32)
        # A target may lack an int16 kernel.
        yield (replace(p, widened=dict.fromkeys(p.widened, DType.FLOAT32)) for p in self.simulated(plan, DType.FLOAT32))
        if recurrent := layers_of(plan.form.graph):  # the simulation does not look inside them
            for dtype in (DType.INT16, DType.FLOAT32):
                wider = replace(plan, widened=dict.fromkeys(recurrent, dtype))
                yield itertools.chain([wider], self.simulated(wider, DType.FLOAT32))
        if asked.is_for_litert and asked.io in (None, DType.FLOAT32):
            yield iter([replace(plan, activations=DType.FLOAT32, rounded={})])

    def simulated(self, plan: Plan, widest: DType) -> Iterator[Plan]:
        simulation, count = self.simulation(plan), self.simulated_count
        runs = self.affordable(_SIMULATED_WORK[1], _MOST_CHOICES * count, 16 * count) // count
        if simulation not in self._rankings:
            graph, is_fixed = plan.form.graph, self.trials.options.io in (DType.INT8, DType.UINT8)
            ends = {*graph.inputs, *graph.outputs} if is_fixed else set()
            free = [noise for noise in simulation.noises if ends.isdisjoint(noise.values)]
            self._rankings[simulation] = ranked_groups(simulation, free, self.limit, runs)
        for goal in _GOALS:
            if (key := (simulation, widest, goal)) not in self._widths:
                groups = self._rankings[simulation]
                self._widths[key] = by_node(fewest(simulation, groups, goal * self.limit, runs // 4, widest))
            if not (found := self._widths[key]) and simulation.error({}) > goal * self.limit:
                return
            yield replace(
                plan, widened={**found, **{n: d for n, d in plan.widened.items() if d.is_float or n not in found}}
            )

    def simulation(self, plan: Plan) -> Simulation:
        if (key := (plan.form, plan.activations)) not in self._simulations:
            trials, count = self.trials, self.simulated_count
            samples = trials.every[:count] if trials.links else trials.calibration.spread(count)
            self._simulations[key] = Simulation(
                trials.quantizer(plan.form),
                trials.precision(Plan(*key)),
                [*trials.in_terms_of(plan.form, samples)],
                per_tensor_dense=trials.options.per_tensor_dense,
                resets=trials.resets,
            )
        return self._simulations[key]

    @property
    def simulated_count(self) -> int:
        return min(
            self.affordable(_SIMULATED_WORK[0], _FEW * (4 if self.trials.links else 1), 2), len(self.trials.calibration)
        )

    def affordable(self, work: float, most: int, least: int = 8) -> int:
        """How many runs of the graph that work allows."""
        nodes = self.plan.form.graph.nodes
        elements = sum(value.type.size for node in nodes for value in (*node.outputs, *node.operands_as(Role.WEIGHTS)))
        one = sum(map(ops.macs, nodes)) + _ELEMENT_WORK * elements + _NODE_WORK * len(nodes)
        return min(max(int(work / one), least), most)

    def describe(self, plan: Plan) -> str:
        if plan.activations.is_float:
            return "kept the activations in float, with quantized weights (dynamic range)"
        graph, before, after = (
            plan.form.graph,
            self.trials.precision(self.plan).formats,
            self.trials.precision(plan).formats,
        )
        wider = {node: dtype for node, dtype in after.items() if dtype is not before[node]}
        said = ["computed in int16 throughout"] * (plan.activations is not self.plan.activations)
        for x in graph.inputs:
            if (own := normalizing_nodes(graph, x)) and all(node in wider for node in own):
                dtype = max((wider.pop(node) for node in own), key=lambda each: each.bits)
                said += [f"kept the normalization of input '{x.name}' in {dtype}"] * (dtype is not plan.activations)
        for dtype in (DType.INT16, DType.FLOAT32):
            count = len({node.origin or node for node, own in wider.items() if own is dtype})
            if count and dtype is not plan.activations:
                said.append(f"widened {plural(count, 'operator')} to {dtype}")
        return ", and ".join(said) or "widened the inputs and outputs"
