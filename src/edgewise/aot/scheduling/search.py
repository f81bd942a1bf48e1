"""Which steps to group: for a limit on RAM, the fastest partition, by dynamic programming."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgewise.aot.code import Core, Isa, costs
from edgewise.aot.scheduling.groups import Group, Lifetime, Timing, alone, together
from edgewise.aot.scheduling.placement import place
from edgewise.aot.scheduling.schedule import Schedule
from edgewise.aot.scheduling.steps import Buffer, Step
from edgewise.units import align

_LONGEST_GROUP = 28
_RUNG = 1.06
"""Each limit that is tried is so much above the last."""


@dataclass(frozen=True, eq=False)
class Plan:
    schedule: Schedule
    arena_bytes: int
    chip: Isa

    @property
    def work(self) -> costs.Work:
        return costs.work(self.schedule.run, self.chip)

    @property
    def stack_bytes(self) -> int:
        return max(costs.stack(self.schedule.run), costs.stack(self.schedule.reset))

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.stack_bytes


class Search:
    def __init__(
        self, core: Core, chip: Isa, steps: Sequence[Step], inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        self.core, self.chip, self.steps = core, chip, steps
        self.lifetimes: dict[Buffer, Lifetime] = {}
        uses = [inputs, *([port.buffer for port in step.ports] for step in steps), outputs]
        for at, buffers in enumerate(uses, -1):
            for buffer in (each for each in buffers if not each.constant):
                first = self.lifetimes.get(buffer, Lifetime(at, at)).first
                self.lifetimes[buffer] = Lifetime(first, at) if buffer.initial is None else Lifetime(-1, len(steps))
        self._alone = [alone(steps, at, self.lifetimes) for at in range(len(steps))]
        self._plans: dict[tuple[Group, ...], Plan] = {}
        self._needs: dict[Group, int] = {}
        self._cycles: dict[tuple[Step, bool], float] = {}

    def fastest(self) -> Plan:
        return self._plan(self._alone)

    def ladder(self) -> Iterator[Plan]:
        """From about the least RAM upwards, and last the fastest."""
        limit, most = self._least(), max(map(self.need, self._alone), default=0)
        while limit < most:
            yield self._plan(self._within(limit))
            limit = math.ceil(limit * _RUNG)
        yield self.fastest()

    def _plan(self, groups: Sequence[Group]) -> Plan:
        if (key := tuple(groups)) not in self._plans:
            offsets, size = place(groups, self.lifetimes)
            self._plans[key] = Plan(
                Schedule(self.core, groups, offsets), align(size + self.core.overread, 4), self.chip
            )
        return self._plans[key]

    @functools.cached_property
    def _ending(self) -> list[list[Group]]:
        """The groups that end at each step."""
        ending = [[each] for each in self._alone]
        for start in range(len(self.steps)):
            for stop in range(start + 2, min(start + _LONGEST_GROUP, len(self.steps)) + 1):
                if (group := together(self.steps, start, stop, self.lifetimes)) is None:
                    break
                ending[stop - 1].append(group)
        return ending

    def need(self, group: Group) -> int:
        if group not in self._needs:
            used = set(group.occupancy.owners)
            lives = self.lifetimes.items()
            idle = sum(
                b.size for b, (first, last) in lives if first < group.stop and last >= group.start and b not in used
            )
            self._needs[group] = idle + group.occupancy.peak
            del group.__dict__["occupancy"]  # thousands are tried, and few chosen
        return self._needs[group]

    def _least(self) -> int:
        """The least that the neediest group can be made to need."""
        least = [0]
        for groups in self._ending:
            best = math.inf
            for group in groups:
                best = min(best, max(least[group.start], self.need(group))) if least[group.start] < best else best
            least.append(int(best))
        return max(least[-1], 1)

    def _within(self, limit: int) -> list[Group]:
        best: list[tuple[float, list[Group]]] = [(0, [])]
        for groups in self._ending:
            timed = sorted(
                ((best[each.start][0] + self._time(each), each) for each in groups), key=lambda pair: pair[0]
            )
            fitting = (
                (time, [*best[each.start][1], each])
                for time, each in timed
                if time < math.inf and self.need(each) <= limit
            )
            best.append(next(fitting, (math.inf, [])))
        return best[-1][1]

    def _time(self, group: Group) -> float:
        """In cycles. A step without a choice of forms counts as none."""
        if not group.steps[0].by_row:
            return 0
        tests = 4 * len(group.steps) * group.ticks if len(group.steps) > 1 else 0
        return tests + sum(
            self._time_of(step, group.start + i, bool(group.timings)) for i, step in enumerate(group.steps)
        )

    def _time_of(self, step: Step, at: int, by_row: bool) -> float:
        if (step, by_row) not in self._cycles:
            group = Group([step], at, [Timing(1, 0)] * by_row, self.lifetimes)
            self._cycles[step, by_row] = costs.work(Schedule(self.core, [group], {}).run, self.chip).cycles
        return self._cycles[step, by_row]
