"""Running models to learn of them: timing and proofs. It knows nothing of devices."""

from edgewise.measure.proof import Proof, prove_identical
from edgewise.measure.timing import time_nodes, time_runs

__all__ = ["Proof", "prove_identical", "time_nodes", "time_runs"]
