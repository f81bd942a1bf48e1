"""Choosing among rewrites by a target's costs. It knows nothing of files."""

from edgewise.search.planning import Planned, plan_arena

__all__ = ["Planned", "plan_arena"]
