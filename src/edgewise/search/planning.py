"""Choosing the offsets to store in a file, by the whole arena that the target's runtime will then ask for."""

from typing import NamedTuple

from edgewise import memory
from edgewise.devices import Target, micro
from edgewise.graph import Model, Value
from edgewise.memory.placement import EFFORT


class Planned(NamedTuple):
    model: Model
    arena_bytes: int


def plan_arena(model: Model, target: Target, effort: int = EFFORT) -> Planned:
    """The model with our plan, or with none where the runtime's own planner does as well."""
    build, unplanned = micro.catalogue(target.runtime), model.with_plan(None)
    greedy = micro.replay(unplanned, build)
    # A file cannot fix scratch, but planning it too leaves the gaps in which the runtime will put it.
    offsets = memory.place_tightly(greedy.buffers, effort)
    owners = zip(greedy.owners, offsets, strict=True)
    planned = model.with_plan({owner: offset for owner, offset in owners if isinstance(owner, Value)})
    size = micro.replay(planned, build).total
    return Planned(planned, size) if size < greedy.total else Planned(unplanned, greedy.total)
