"""Targets as data, and models of what their runtimes make of a file. It knows nothing of how to repair one."""

from edgewise.devices.assess import assess
from edgewise.devices.findings import ArenaUse, Assessment, LiveTensor, Obstacle, OperatorRef, Peak
from edgewise.devices.target import Target, built_in_names, find_target

__all__ = [
    "ArenaUse",
    "Assessment",
    "LiveTensor",
    "Obstacle",
    "OperatorRef",
    "Peak",
    "Target",
    "assess",
    "built_in_names",
    "find_target",
]
