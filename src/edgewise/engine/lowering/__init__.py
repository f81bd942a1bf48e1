"""From nodes to kernel launches, by a rule for each kind of operator."""

from edgewise import ops
from edgewise.engine.lowering import elementwise, linear, movement, reductions
from edgewise.engine.lowering.launch import RULES, Argument, Launch, Place, Setting
from edgewise.graph import Node

__all__ = ["Argument", "Launch", "Place", "Setting", "elementwise", "linear", "lower", "movement", "reductions"]


def lower(node: Node, setting: Setting) -> list[Launch] | None:
    """The launches that compute the node, or None if only its NumPy reference can."""
    ops.confirm_types(node)  # generated code checks nothing, so no shape reaches it unconfirmed
    if any(value.type.size == 0 for value in (*node.operands, *node.outputs)):
        return None
    rule = next((RULES[kind] for kind in type(node.op).__mro__ if kind in RULES), None)
    return rule(node.op, node, setting) if rule else None
