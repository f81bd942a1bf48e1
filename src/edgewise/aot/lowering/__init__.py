"""From nodes to steps, by a rule for each kind of operator."""

from edgewise.aot.lowering import binarized, control, detection, elementwise, linear, movement, recurrent, reductions
from edgewise.aot.lowering.context import Lowering

__all__ = [
    "Lowering",
    "binarized",
    "control",
    "detection",
    "elementwise",
    "linear",
    "movement",
    "recurrent",
    "reductions",
]
