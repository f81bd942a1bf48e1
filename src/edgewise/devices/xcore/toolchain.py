"""xcore-opt as a toolchain: it compiles the file, and plans the arena itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from edgewise import memory, ops
from edgewise.devices import latency
from edgewise.devices.findings import (
    Arrangement,
    Assessment,
    Footprint,
    Miss,
    OperatorRef,
    TimeParts,
    grouped,
    references,
)
from edgewise.devices.occupancy import Layout, Occupancy
from edgewise.devices.placement import blame
from edgewise.devices.target import Target, XcoreRuntime
from edgewise.devices.toolchain import Memo, Planned, Rates, Sketch, Toolchain
from edgewise.devices.xcore import arrangements, planner, rounding, rules
from edgewise.devices.xcore.arrangements import Demands, Option
from edgewise.devices.xcore.lowering import Step, lower, reference_work, vector_work
from edgewise.graph import Graph, Model, Node, Source
from edgewise.units import plural

DESCRIPTION_BYTES = _DESCRIBES_LAYER, _DESCRIBES_OTHER = 480, 130
"""An operator's options, node and tensors in the generated code. `tools/fit_xcore.py` measures them."""
_VECTOR_UNIT, _REFERENCE = "vector unit", "scalar unit"


class XcoreToolchain(Toolchain):
    recurrent_forms = ("fused", "unrolled")
    alignment = planner.ALIGNMENT
    revision = "xcore-opt 1.4.2"
    next_steps = (
        "Compile it, and read the warnings: a layer with too much rounding error falls back to a much slower kernel.",
        "edgewise only estimates which layers those are; --xcore-conv-err-threshold sets the limit.",
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert isinstance(target.runtime, XcoreRuntime)
        self.runtime, self.costs = target.runtime, latency.costs("xcore")

    def refusal(self, node: Node) -> str | None:
        return rules.refusal(node)

    def sketch(self, graph: Graph) -> Sketch:
        steps = lower(graph, self.runtime.threads)
        persistent = planner.persistent_bytes(steps, self.runtime.threads)
        return Sketch(planner.plan(graph, steps).head, persistent, self._cycles(steps))

    def plan(self, model: Model, effort: int) -> Planned:
        """No plan is stored: the compiler would only replace it."""
        steps = lower(model.graph, self.runtime.threads)
        layout = planner.plan(model.graph, steps)
        needs = self._demands(model.graph, steps, layout)
        way = _recommended(arrangements.options(needs, self.target, self.runtime)).arrangement
        cycles = (way.latency_ms or 0) / (self.milliseconds(1) or 1)
        gaps = layout.head - memory.lower_bound(layout.buffers)
        return Planned(model.with_plan(None), needs.arena, way.ram_bytes, gaps, cycles, way.fits)

    def together(self, found: Sequence[Assessment]) -> list[Arrangement]:
        return list(arrangements.together(found, self.target, self.runtime))

    def compile_command(self, found: Assessment, file: str) -> list[str]:
        stem = PurePath(file).stem
        flags = next((way.flags for way in found.arrangements if way.fits), ())
        threads = f"--xcore-thread-count={self.runtime.threads}"
        return ["xcore-opt", file, threads, *(flag.format(stem=stem) for flag in flags), "-o", f"./{stem}.xcore.tflite"]

    def assess(self, model: Model, source: Source, memo: Memo) -> Assessment:
        graph, places, key = model.graph, references(model), ("xcore", self.runtime.threads)
        if key not in memo:
            steps = lower(graph, self.runtime.threads)
            memo[key] = steps, planner.plan(graph, steps), planner.plan(graph, steps, is_streamed=True)
        steps, layout, streaming = memo[key]
        needs = self._demands(graph, steps, layout, streaming)
        ways = list(arrangements.options(needs, self.target, self.runtime))
        best, by_node = _recommended(ways), defaultdict(list)
        for time, step in enumerate(steps):
            by_node[step.node].append(time)
        spans = {node: (times[0], times[-1]) for node, times in by_node.items()}
        obstacles = grouped((rules.refusal(node), place) for node, place in places.items())
        computing = {node: self._ms([steps[time] for time in times]) for node, times in by_node.items()}
        loading = {
            node: 1000 * sum(steps[time].streamed for time in times) / best.bandwidth if best.bandwidth else 0
            for node, times in by_node.items()
        }
        misses = sorted(self._misses(computing, places, is_timed=not obstacles), key=lambda miss: -(miss.lost_ms or 0))
        missed = {at.index for miss in misses for at in miss.operators}
        units = [
            _REFERENCE if i in missed else _VECTOR_UNIT if n in spans else "folded" for i, n in enumerate(graph.nodes)
        ]
        flash, persistent = needs.footprint.graph + needs.footprint.parameters, needs.arena - layout.head
        found = replace(
            Occupancy(layout, spans).assessment(self.target, model, flash, obstacles, persistent=persistent),
            ram_bytes=best.arrangement.ram_bytes,
            warnings=(*_warnings(graph), *self._on_rounding(computing, places)),
            accelerator=_VECTOR_UNIT,
            units=tuple(units),
            misses=tuple(misses),
            bandwidth_bound=tuple(_bandwidth_bound(computing, loading, places)),
            binarised=tuple(places[node] for node in spans if isinstance(node.op, ops.BinaryConv)),
            footprint=needs.footprint,
            arrangements=tuple(way.arrangement for way in ways),
        )
        if obstacles:
            return found
        total = best.arrangement.latency_ms or 0
        overhead = self.milliseconds(sum(self.costs.of({"operator": s.overlap != "view"}) for s in steps)) or 0
        return replace(
            found,
            latency_ms=total,
            latency_error=self.costs.error,
            unhindered_ms=total - sum(miss.gain_ms or 0 for miss in misses),
            time_parts=TimeParts(needs.compute_ms - overhead, total - needs.compute_ms, overhead),
            operator_ms=tuple(computing.get(node, 0) + loading.get(node, 0) for node in graph.nodes),
        )

    def is_faulty(self, node: Node) -> bool:
        return super().is_faulty(node) or rules.is_padded_average(node)

    def uncalibrated_rates(self, graph: Graph) -> Rates:
        """Weights that do not fit beside the code are taken to come from the fastest store."""
        times, weights = dict.fromkeys(graph.nodes, 0.0), dict.fromkeys(graph.nodes, 0)
        for step in lower(graph, self.runtime.threads):
            times[step.node] += self._ms([step])
            weights[step.node] += sum(step.parameters.values())
        stores = [store.bandwidth for store in (self.target.flash, self.target.external_ram) if store]
        limit, rate = self.target.ram_limit, max(filter(None, stores), default=None)
        room = limit and max(limit - self.runtime.code_bytes, 0)
        return Rates(tuple(times.values()), 0, self.runtime.link_bandwidth, tuple(weights.values()), room, rate)

    def _misses(
        self, computing: dict[Node, float], places: dict[Node, OperatorRef], *, is_timed: bool
    ) -> Iterator[Miss]:
        """A reference kernel runs on the same core, so it strands nothing."""
        faults = {node: fault for node in computing if not rules.refusal(node) and (fault := rules.fault(node))}
        ideal = {node: self.milliseconds(self.costs.of(vector_work(node, self.runtime.threads))) for node in faults}
        lost = {places[node]: max(computing[node] - (time or 0), 0) for node, time in ideal.items()}
        for miss in blame.grouped((places[node], fault) for node, fault in faults.items()):
            time = sum(lost[place] for place in miss.operators) if is_timed else None
            yield replace(miss, lost_ms=time, gain_ms=time)

    def _on_rounding(self, computing: dict[Node, float], places: dict[Node, OperatorRef]) -> Iterator[str]:
        if coarse := [node for node in computing if rounding.is_coarse(node) and not rules.fault(node)]:
            lost = sum((self.milliseconds(self.costs.of(reference_work(n))) or 0) - computing[n] for n in coarse)
            yield (
                f"xcore-opt is likely to leave {plural(len(coarse), 'layer')} (the first is {places[coarse[0]]}) to a "
                f"reference kernel for rounding error, which adds about {lost:.3g} ms; "
                "to prevent that, compile with --xcore-conv-err-threshold=1 and measure the accuracy again"
            )

    def _cycles(self, steps: Sequence[Step]) -> float:
        return sum(self.costs.of(step.timed(self.runtime.threads)) for step in steps)

    def _ms(self, steps: Sequence[Step]) -> float:
        return self.milliseconds(self._cycles(steps)) or 0.0

    def _demands(self, graph: Graph, steps: Sequence[Step], layout: Layout, streaming: Layout | None = None) -> Demands:
        persistent = planner.persistent_bytes(steps, self.runtime.threads)
        parameters = {key: size for step in steps for key, size in step.parameters.items()}
        description = sum(_DESCRIBES_LAYER if step.is_threaded else _DESCRIBES_OTHER for step in steps)
        return Demands(
            footprint=Footprint(self.runtime.code_bytes, description, sum(parameters.values())),
            arena=layout.head + persistent,
            streaming_arena=(streaming or planner.plan(graph, steps, is_streamed=True)).head + persistent,
            streamed=sum(step.streamed for step in steps),
            traffic=sum(
                v.type.nbytes for step in steps if step.overlap != "view" for v in (*step.inputs, *step.outputs)
            ),
            compute_ms=self._ms(steps),
        )


def _recommended(options: Iterable[Option]) -> Option:
    """The cheapest that works, or else the nearest to working."""
    listed = list(options)
    return next((way for way in listed if way.arrangement.fits), min(listed, key=lambda way: way.arrangement.ram_bytes))


def _bandwidth_bound(
    computing: dict[Node, float], loading: dict[Node, float], places: dict[Node, OperatorRef]
) -> Iterator[OperatorRef]:
    """Dense layers, and convolutions of one pixel, that wait longer for their weights than they compute."""
    for node, time in computing.items():
        is_one_pixel = isinstance(node.op, ops.Conv) and node.output.type.size == node.output.shape[-1]
        if (is_one_pixel or isinstance(node.op, ops.Dense)) and loading[node] > time:
            yield places[node]


def _warnings(graph: Graph) -> Iterator[str]:
    if any(node.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" for node in graph.nodes):
        yield "xcore-opt 1.4.2 may crash on this model: it did on both LSTM models that were tried"
    if averages := [i for i, node in enumerate(graph.nodes) if rules.is_padded_average(node)]:
        yield (
            f"xcore-opt 1.4.2 computes wrong values at the edges of {plural(len(averages), 'padded average pool')} "
            f"(the first is operator {averages[0]}), because it counts the padding in the mean; `fit` rewrites them"
        )
