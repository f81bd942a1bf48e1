"""A choice of groups with its offsets, and the functions that run it."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from edgewise.aot.code import Builder, Core, Function, Isa, Kind, Var, built
from edgewise.aot.kernels import moves
from edgewise.aot.scheduling.groups import Group, Timing
from edgewise.aot.scheduling.placement import Owner
from edgewise.aot.scheduling.steps import Buffer, Port, Site, Step, row_pointers

_C = Core(Isa.PORTABLE)


@dataclass(frozen=True, eq=False)
class Schedule:
    core: Core
    groups: Sequence[Group]
    offsets: dict[Owner, int]

    @functools.cached_property
    def run(self) -> Function:
        """Its second parameter is only for a callback."""

        def generate(f: Builder, arena: Var, context: Var) -> None:
            arena.name, context.name, f.target = "arena", "context", self.core
            for group in self.groups:
                self._group(f, group, arena, context)

        return built("run", _C, [Kind.POINTER] * 2, generate)

    @functools.cached_property
    def reset(self) -> Function:
        def generate(f: Builder, arena: Var) -> None:
            arena.name, f.target = "arena", self.core
            for buffer, offset in self.offsets.items():
                if isinstance(buffer, Buffer) and buffer.initial:
                    moves.initialize(f, arena + offset, buffer.initial)

        return built("reset", _C, [Kind.POINTER], generate)

    def _group(self, f: Builder, group: Group, arena: Var, context: Var) -> None:
        if not group.timings:
            self._call(f, group, group.steps[0], arena, context, None)
            return
        for tick in f.count(group.ticks, "y" if len(group.steps) == 1 else "tick"):
            for step, timing in zip(group.steps, group.timings, strict=True):
                with contextlib.ExitStack() as conditions:
                    self._call(
                        f, group, step, arena, context, _row(f, tick, group.ticks, step.rows, timing, conditions)
                    )

    def _call(self, f: Builder, group: Group, step: Step, arena: Var, context: Var, y: Var | None) -> None:
        def pointers(port: Port) -> list[Var]:
            buffer = port.buffer
            base = f.address(buffer.constant) if buffer.constant else arena + self.offsets.get(buffer, 0)
            return [base] if y is None else [*row_pointers(f, port, base, y, group.kept.get(buffer))]

        f.write("layer", [], detail=step.layer)
        reads, writes = ([each for port in ports for each in pointers(port)] for ports in (step.reads, step.writes))
        site = Site(reads, writes, arena + self.offsets.get(step, 0), f.copy(0) if y is None else y, [context])
        group.form(step).emit(f, site)
        for port in (port for port in step.writes if port.buffer.is_traced):
            size = port.buffer.size if y is None else port.row_bytes
            f.write(
                "trace",
                [],
                pointers(port)[0],
                y * size if y is not None and port.rows else 0,
                detail=(port.buffer, size),
            )


def _row(f: Builder, tick: Var, ticks: int, rows: int, timing: Timing, conditions: contextlib.ExitStack) -> Var:
    """Opens the conditions under which the step runs at this tick."""
    if ticks == rows:
        return tick
    y, span = f.copy(tick - timing.delay), timing.period * (rows - 1) + 1
    y.name = "y"
    if span < ticks:
        conditions.enter_context(f.when(y, "below", span, span / ticks))
    if timing.period > 1:
        conditions.enter_context(f.when(y % timing.period, "==", 0, rows / span))
        y.set(y / timing.period)
    return y
