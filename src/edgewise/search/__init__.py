"""Choosing among rewrites by a target's costs. It knows nothing of files."""

from edgewise.search.regions import Region
from edgewise.search.repairs import Repair, has_free_sizes, is_repairable, repair, without_free_axes
from edgewise.search.shrinking import Candidate, Progress, Shrunk, shrink

__all__ = [
    "Candidate",
    "Progress",
    "Region",
    "Repair",
    "Shrunk",
    "has_free_sizes",
    "is_repairable",
    "repair",
    "shrink",
    "without_free_axes",
]
