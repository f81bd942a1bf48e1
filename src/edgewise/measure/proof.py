"""Proving that a rewritten model computes what the original does, by running both."""

from dataclasses import dataclass

from edgewise.data import random_array
from edgewise.engine import Tracer
from edgewise.errors import ProofError
from edgewise.graph import Array, Model

POISONS = (0xA5, 0xFF, 0x5A)
"""A run for each. As float32, the second is a NaN, which spreads to whatever reads it."""


@dataclass(frozen=True)
class Proof:
    """The two models gave the same bits for every operator's results and every output, in every run."""

    runs: int
    tensors: int
    """Compared in each run."""


def prove_identical(original: Model, rewritten: Model) -> Proof:
    """For two models of the same operators. The rewritten one runs at its stored offsets.

    Every operator's result is compared, since a saturated output can hide a great deal of damage before it.
    """
    if [node.op.name for node in original.graph.nodes] != [node.op.name for node in rewritten.graph.nodes]:
        raise ProofError("the rewritten model has other operators")
    if [value.type for value in original.graph.mentioned()] != [value.type for value in rewritten.graph.mentioned()]:
        raise ProofError("the rewritten model has other tensors")
    before, after = Tracer(original.with_plan(None)), Tracer(rewritten)
    for seed, poison in enumerate(POISONS):
        inputs = [random_array(value.type, (seed, i)) for i, value in enumerate(original.graph.inputs)]
        for (node, expected), (_, actual) in zip(before.trace(inputs, 0), after.trace(inputs, poison), strict=True):
            if list(map(_bits, actual)) != list(map(_bits, expected)):
                raise ProofError(f"the rewritten model differs at {node or 'its outputs'}")
    return Proof(len(POISONS), sum(len(node.outputs) for node in original.graph.nodes))


def _bits(array: Array) -> bytes:
    """Unlike ==, this tells 0 from -0, and finds a NaN equal to itself."""
    return array.tobytes()
