"""Running models to learn of them: timing and proofs. It knows nothing of devices."""

from edgewise.measure.proof import Deviation, Proof, measure_deviation, prove_identical

__all__ = ["Deviation", "Proof", "measure_deviation", "prove_identical"]
