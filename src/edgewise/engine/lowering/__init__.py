"""From nodes to kernel launches, by a rule for each kind of operator."""

from edgewise.engine.lowering import elementwise, fused, gradients, linear, movement, reductions
from edgewise.engine.lowering.launch import Argument, Launch, Place, Setting, lower

__all__ = [
    "Argument",
    "Launch",
    "Place",
    "Setting",
    "elementwise",
    "fused",
    "gradients",
    "linear",
    "lower",
    "movement",
    "reductions",
]
