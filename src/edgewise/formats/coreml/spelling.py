"""Giving new nodes the records that Core ML's writers need."""

from collections.abc import Callable
from dataclasses import replace

from edgewise.formats.coreml import stages
from edgewise.formats.coreml.network.spelling import layers_for
from edgewise.formats.coreml.program.spelling import Speller
from edgewise.formats.coreml.records import Document, Record
from edgewise.graph import Model, Node


def speller(model: Model) -> Callable[[Node], Node]:
    assert isinstance(model.native, Document)
    stage = stages.network_stage(model.native.spec)
    program = Speller(stage) if stage.HasField(stages.PROGRAM) else None

    def spelt(node: Node) -> Node:
        *before, message = program.operations_for(node) if program else layers_for(node, stages.body(stage))
        return replace(node, native=Record(message, -1, (None,) * len(node.operands), node, tuple(before)))

    return spelt
