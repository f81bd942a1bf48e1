"""From nodes to kernel launches, by a rule for each kind of operator."""

from edgewise.engine.lowering import elementwise, linear, movement, reductions
from edgewise.engine.lowering.launch import RULES, Argument, Launch, Place, Setting
from edgewise.graph import Node
from edgewise.ops.semantics import needs_run

__all__ = ["Argument", "Launch", "Place", "Setting", "elementwise", "linear", "lower", "movement", "reductions"]


def lower(node: Node, setting: Setting) -> list[Launch] | None:
    """The launches that compute the node, or None if only its NumPy reference can."""
    if needs_run(node):  # generated code checks nothing, so no shape reaches it unconfirmed
        return None
    if any(value.type.size == 0 or not value.dtype.has_numpy for value in (*node.operands, *node.outputs)):
        return None
    rule = next((RULES[kind] for kind in type(node.op).__mro__ if kind in RULES), None)
    return rule(node.op, node, setting) if rule else None
