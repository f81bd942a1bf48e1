"""Lifetimes, offsets and an independent validator. It sees sizes, never kinds of operator."""

from edgewise.memory.buffers import Buffer, extent, live_bytes, lower_bound
from edgewise.memory.lifetimes import Lifetimes
from edgewise.memory.placement import place_greedily, place_tightly
from edgewise.memory.validator import plan_fault

__all__ = [
    "Buffer",
    "Lifetimes",
    "extent",
    "live_bytes",
    "lower_bound",
    "place_greedily",
    "place_tightly",
    "plan_fault",
]
