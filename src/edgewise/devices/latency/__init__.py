"""Time as counted work, at a few cycles for each kind of it. The cycles are fitted to published timings."""

from edgewise.devices.latency.costs import Costs, Work, costs, families
from edgewise.devices.latency.counting import scalar_work

__all__ = ["Costs", "Work", "costs", "families", "scalar_work"]
