"""What a target gains from the removal of channels that cannot change any output."""

from dataclasses import dataclass, replace

from edgewise import formats
from edgewise.assessment.advice import Request, fit_command
from edgewise.assessment.assess import assess_for
from edgewise.devices import Assessment, Target
from edgewise.errors import ModelError
from edgewise.graph import Model
from edgewise.passes.dead_channels import count_channels, without_dead_channels
from edgewise.units import plural
from edgewise.verify import EXACT, Proof, verify

_FLOAT_ORDER = 1e-4
"""A float sum loses only zeros, but a kernel may then add the rest in another order."""


@dataclass(frozen=True)
class Narrowing:
    channels: int
    """That were removed, over all layers."""
    proof: Proof
    is_integer: bool


def narrowed(model: Model) -> Model | None:
    """As it would be read from a file. None if it has no dead channels."""
    if model.format != "tflite" or (model.source and model.source.missing):
        return None
    try:
        graph = without_dead_channels(model.graph)
        return None if graph is model.graph else formats.as_written(model.with_graph(graph), model.path)[0]
    except ModelError:  # a layer that cannot be computed, which the assessment names
        return None


def narrowed_for(model: Model, before: Assessment, target: Target) -> tuple[Model, Assessment] | None:
    """None unless it is no worse there: a kernel or a rule may want the count of channels that was."""
    if (new := narrowed(model)) is None:
        return None
    after = assess_for(new, target)
    is_worse = len(after.obstacles) > len(before.obstacles) or len(after.fallback) > len(before.fallback)
    was = (before.latency_ms or 0) - ((before.front_end.latency_ms or 0) if before.front_end else 0)
    is_slower = (after.latency_ms or 0) > was + 1e-9 and (before.fits or not after.fits)
    return None if is_worse or is_slower else (new, after)


def proved(original: Model, new: Model) -> Narrowing | None:
    """None if the two cannot be run. Raises ProofError if they differ."""
    is_integer = not any(
        node.outputs and node.outputs[0].dtype.is_float and len(node.operands) > 1 for node in new.graph.nodes
    )
    try:
        proof = verify(original, new, EXACT if is_integer else _FLOAT_ORDER).proof
    except ModelError:
        return None
    return Narrowing(count_channels(original.graph) - count_channels(new.graph), proof, is_integer)


def with_narrowing_advice(found: Assessment, model: Model, request: Request) -> Assessment:
    if found.obstacles or found.evidence or not (gained := narrowed_for(model, found, request.resolve())):
        return found
    after, count = request.completed(gained[1]), count_channels(model.graph) - count_channels(gained[0].graph)
    saved = {"B of flash": found.flash_bytes - after.flash_bytes, "B of RAM": found.ram_bytes - after.ram_bytes}
    savings = [f"{size:,} {unit}" for unit, size in saved.items() if size > 0]
    if found.latency_ms and (share := 1 - (after.latency_ms or 0) / found.latency_ms) >= 0.005:
        savings.append(f"about {share:.0%} of the time")
    if not savings:
        return found
    line = f"{plural(count, 'channel')} cannot change any output. `fit` removes them, to save {', '.join(savings)}."
    if found.fits or not (after.fits_flash and after.fits_latency):
        return replace(found, advice=(line, *found.advice))
    others = found.advice if found.next_command else ()  # those were about a model that cannot fit
    return replace(found, advice=(line, *others), next_command=fit_command(model, request))
