"""The micro-batch size and the amount of gradient checkpointing. Neither depends on the number of threads."""

from collections.abc import Callable

from edgewise import ops
from edgewise.errors import InputError
from edgewise.graph import Graph
from edgewise.training.step import Step
from edgewise.units import ceil_div

CACHE_BYTES = 8 * 2**20
"""Activations up to this size are worth having at once, even where the weights are small."""
WEIGHT_PASSES = 4
"""A pass reads the weights twice, and reads and writes their gradients."""
SEGMENT_COUNTS = (2, 3, 4, 6, 8, 12, 16)


def fitted(
    new_step: Callable[[int, int, bool], Step], tail: Graph, batch: int, ram: int | None, *, mixes_samples: bool
) -> Step:
    """The fastest step within `ram`: first without Winograd's larger weights, then in smaller micro-batches, which cost
    little, and then with gradient checkpointing."""
    samples = batch if mixes_samples else _samples_a_pass(tail, batch)
    step = new_step(samples, 1, True)
    if ram is not None and step.nbytes > ram:
        del step  # or two would be in memory at once
        step = new_step(samples, 1, False)
    while ram is not None and step.nbytes > ram:
        if step.samples > 1 and not mixes_samples:
            samples = _even_share(batch, step.samples // 2)
            del step
            step = new_step(samples, 1, False)
            continue
        rest = step.nbytes - step.arena_bytes
        needs = {count: rest + step.arena_bytes_with(count) for count in SEGMENT_COUNTS if count > step.segments}
        if (count := next((count for count, need in needs.items() if need <= ram), None)) is None:
            remedy = "train fewer layers, use the optimizer sgd" + ", take a smaller batch" * mixes_samples
            least = min([step.nbytes, *needs.values()])
            raise InputError(f"training needs at least {least:,} B, not {ram:,} B; {remedy}, or allow more")
        samples = step.samples
        del step
        step = new_step(samples, count, False)
    return step


def _samples_a_pass(tail: Graph, batch: int) -> int:
    """Enough that the traffic of the weights is no more than that of the activations."""
    activations = sum(
        v.type.nbytes for node in tail.nodes if not isinstance(node.op, ops.Reshaping) for v in node.outputs
    )
    weights = sum(value.type.nbytes for value in tail.inputs)
    return _even_share(batch, max(max(CACHE_BYTES, WEIGHT_PASSES * weights) // max(activations, 1), 1))


def _even_share(batch: int, most: int) -> int:
    """The size up to `most` that needs the least padding, or nearly."""
    sizes = range(min(most, batch), min(most, batch) // 2, -1)
    return min(sizes, key=lambda size: ceil_div(batch, size) * size)
