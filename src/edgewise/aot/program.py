"""From a graph to a program, and the choice among its schedules."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from edgewise import ops
from edgewise.aot.code import Builder, Constant, Core, Function, Isa, costs
from edgewise.aot.kernels import moves
from edgewise.aot.lowering import Lowering
from edgewise.aot.lowering.context import each_row, height_of
from edgewise.aot.lowering.movement import copy
from edgewise.aot.scheduling.copies import without_copies
from edgewise.aot.scheduling.search import Plan, Search
from edgewise.aot.scheduling.steps import PADDING, Buffer, Form, Layer, Port, Site
from edgewise.errors import InputError, UnsupportedError
from edgewise.graph import Graph
from edgewise.ops.interpreter import initial_state
from edgewise.passes import normalize
from edgewise.passes.dead_channels import without_dead_channels
from edgewise.units import align

MOST_SLOWDOWN = 1.15
"""Of the smallest schedule, against the fastest."""
_INTERFACE_FLASH = 96
"""For the functions that give the inputs' and outputs' places, besides a word for each."""


@dataclass(frozen=True, eq=False)
class Lowered:
    """A graph's steps for one core."""

    graph: Graph
    """As it is computed: normalized, and without the channels that do nothing."""
    lowering: Lowering
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    links: Mapping[int, int]
    resets: bool
    feeds_rows: bool
    is_narrowed: bool
    search: Search


@dataclass(frozen=True, eq=False)
class Program:
    lowered: Lowered
    plan: Plan

    @property
    def core(self) -> Core:
        return self.plan.schedule.core

    @functools.cached_property
    def functions(self) -> list[Function]:
        schedule = self.plan.schedule
        return list(dict.fromkeys([*schedule.reset.with_callees(), *schedule.run.with_callees()]))

    @functools.cached_property
    def constants(self) -> dict[Constant, Constant]:
        """Each, with the one that is stored for it: rows of padding share the longest of their kind."""
        used = dict.fromkeys(constant for function in self.functions for constant in function.constants())
        borders = sorted((each for each in used if each.name == PADDING), key=lambda each: -len(each.content))
        return {each: next((b for b in borders if b.content.startswith(each.content)), each) for each in used}

    @property
    def weight_bytes(self) -> int:
        return sum(align(len(each.content), 4) for each in set(self.constants.values()))

    @functools.cached_property
    def flash_bytes(self) -> int:
        ports = 4 * (len(self.lowered.inputs) + len(self.lowered.outputs))
        return self.weight_bytes + costs.flash(self.functions, self.plan.chip) + _INTERFACE_FLASH + ports

    @property
    def has_state(self) -> bool:
        return any(buffer.initial is not None for buffer in self.lowered.search.lifetimes)

    def offset(self, buffer: Buffer) -> int:
        return self.plan.schedule.offsets[buffer]


def lower(graph: Graph, core: Core, chip: Isa, links: Mapping[int, int], resets: bool, feeds_rows: bool) -> Lowered:
    """`links` gives the output of each input that is state. With `resets`, each run starts its state tensors afresh.

    With `feeds_rows`, a callback gives the first input.
    """
    if any(value.type.is_open for value in (*graph.inputs, *graph.outputs)):
        raise UnsupportedError("the sizes of its outputs are known only at run time, and an arena needs them fixed")
    graph, lowering = without_dead_channels(whole := normalize(graph)), Lowering(core)
    inputs = [lowering.buffer(value) for value in graph.inputs]
    for i in links:
        inputs[i].initial = initial_state(graph.inputs[i]).tobytes()
    if feeds_rows:
        _feed(lowering, graph)
    for state in (value for value in graph.values() if resets and value.is_state and value in graph.mentioned()):
        _clear(lowering, lowering.buffer(state))
    lowering.run(graph)
    last, outputs = Layer(len(lowering.layers), "outputs and state"), [*map(lowering.buffer, graph.outputs)]
    lowering.layers.append(last)
    for i, buffer in enumerate(outputs):
        if buffer.constant or buffer.initial is not None:
            outputs[i] = Buffer(buffer.name, buffer.size, alignment=8)
            copy(lowering, buffer, outputs[i])
    for i, j in links.items():
        copy(lowering, outputs[j], inputs[i])
    if not lowering.steps or lowering.steps[-1].layer is not last:
        lowering.layers.pop()
    for value in (lowering.stored.get(each, each) for node in graph.nodes for each in node.outputs):
        if value in lowering.buffers and not (lowering.buffers[value].constant or lowering.buffers[value] in inputs):
            lowering.buffers[value].is_traced = lowering.buffers[value].initial is None
    if not any(isinstance(node.op, ops.If | ops.While) for node in graph.nodes):
        lowering.steps = without_copies(lowering.steps, {*inputs, *outputs})
    return Lowered(
        graph,
        lowering,
        inputs,
        outputs,
        links,
        resets,
        feeds_rows,
        graph is not whole,
        Search(core, chip, lowering.steps, inputs[feeds_rows:], outputs),
    )


def _clear(lowering: Lowering, state: Buffer) -> None:
    """It then takes memory only while it is used."""
    initial, state.initial = state.initial or b"", None
    lowering.layers.append(Layer(len(lowering.layers), "clearing the state"))
    lowering.add([], [Port(state)], Form(lambda f, site: moves.initialize(f, site.writes[0], initial)))


def _feed(lowering: Lowering, graph: Graph) -> None:
    x = graph.inputs[0]
    if (height := height_of(x.type)) < 2 or lowering.buffer(x).initial is not None:
        raise InputError(f"--feed-rows needs the first input to be one picture, but it is {x.type}; leave the flag out")

    def emit(f: Builder, site: Site) -> None:
        f.write("callback", [], *site.parameters, site.row, *site.writes, detail=(x, x.type.nbytes // height))

    lowering.layers.append(Layer(len(lowering.layers), "fetching the input"))
    lowering.add([], [lowering.port(x, each_row(height))], None, Form(emit), height)


class Choices:
    """The programs for a graph. Each kind is worked out only when it is asked for."""

    def __init__(
        self,
        graph: Graph,
        core: Core,
        chip: Isa,
        links: Mapping[int, int],
        resets: bool = False,
        feeds_rows: bool = False,
    ) -> None:
        self._lower = functools.cache(
            lambda compact: lower(graph, replace(core, is_compact=compact), chip, links, resets, feeds_rows)
        )

    def fastest(self, *, is_compact: bool = False) -> Program:
        return Program(lowered := self._lower(is_compact), lowered.search.fastest())

    def trade_off(self, *, is_compact: bool = False) -> list[Program]:
        """Those that no other beats in both RAM and time, from the fastest to the smallest."""
        lowered, frontier = self._lower(is_compact), list[Plan]()
        for plan in sorted(dict.fromkeys(lowered.search.ladder()), key=lambda each: (each.work.cycles, each.ram_bytes)):
            if not frontier or plan.ram_bytes < frontier[-1].ram_bytes:
                frontier.append(plan)
        return [Program(lowered, plan) for plan in frontier]

    def best(self, ram: float = math.inf, flash: float = math.inf, *, smallest: bool = False) -> Program:
        """The fastest that fits, or the smallest. If none does, the one that misses by least."""
        tried = []
        for program in self._in_order(ram, flash, smallest):
            if program.plan.ram_bytes <= ram and program.flash_bytes <= flash:
                return program
            tried.append(program)
        return min(tried, key=lambda each: max(each.plan.ram_bytes / ram, each.flash_bytes / flash))

    def _in_order(self, ram: float, flash: float, smallest: bool) -> Iterator[Program]:
        for is_compact in (False, True):
            fastest = self.fastest(is_compact=is_compact)
            if not smallest:
                yield fastest
            if smallest or fastest.plan.ram_bytes > ram:
                frontier, limit = self.trade_off(is_compact=is_compact), MOST_SLOWDOWN * fastest.plan.work.instructions
                yield from (each for each in reversed(frontier) if smallest and each.plan.work.instructions <= limit)
                yield from frontier
            if fastest.flash_bytes * 1.2 <= flash or fastest.weight_bytes > flash:  # smaller code would not help
                return
