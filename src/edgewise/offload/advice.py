"""What to do about operators that miss the accelerator. It proposes repairs, but tries none."""

from collections.abc import Iterator
from dataclasses import replace

from edgewise import devices
from edgewise.assessment import float16
from edgewise.assessment.advice import Request, fit_command
from edgewise.devices import Assessment, Target
from edgewise.devices.neural_engine import CLOSED
from edgewise.devices.target import CoreMLRuntime
from edgewise.formats import patching
from edgewise.graph import Model
from edgewise.offload.compatibility import required
from edgewise.offload.placement import why_unrepairable
from edgewise.offload.remedies import proposals

_NEGLIGIBLE = 0.02
"""A share of the time that is not worth a user's attention."""


def with_placement_advice(found: Assessment, model: Model, request: Request, *, is_fitted: bool = False) -> Assessment:
    """`found` is in the terms of the model's own file. It also gets the warnings that take a trial run."""
    found = replace(found, warnings=(*found.warnings, *float16.warnings(model, found, request.resolve())))
    if found.obstacles and not is_fitted and _can_make_compatible(found, model, request.resolve()):
        promise = "`fit` rewrites these operators in forms that the compiler has."
        return replace(found, advice=(promise,), next_command=fit_command(model, request, keeps_format=True))
    if not found.misses or found.obstacles or found.if_converted or not (found.fits_ram and found.fits_flash):
        return found
    if any(miss.rule == CLOSED for miss in found.misses):  # no rewrite helps
        return replace(found, advice=(*_on_later_chips(model, request.resolve()), *found.advice))
    if found.latency_ms is None or (found.unhindered_ms or 0) > found.latency_ms * (1 - _NEGLIGIBLE):
        return found
    target = request.resolve()
    later = list(_on_later_chips(model, target))
    repairable = [] if is_fitted or why_unrepairable(model) else list(_repairable(found, model, target))
    if repairable and not found.judged_as:
        promise = f"`fit` rewrites the {_listed(repairable)}, where that is predicted to be faster."
        return replace(found, advice=(*later, promise), next_command=fit_command(model, request, keeps_format=True))
    if repairable:
        return replace(found, advice=(*later, *found.advice, f"`fit` also rewrites the {_listed(repairable)}."))
    return replace(found, advice=(*later, *_on_retraining(found, model), *found.advice))


def _can_make_compatible(found: Assessment, model: Model, target: Target) -> bool:
    offered = required(model, devices.toolchain_for(target))
    covered = {node for patches in offered.values() for patch in patches for node in patch.covers}
    if not covered or found.judged_as or why_unrepairable(model):
        return False
    refused = {model.graphs[at.subgraph].nodes[at.index] for each in found.obstacles for at in each.operators}
    return bool(refused) and refused <= covered


def _repairable(found: Assessment, model: Model, target: Target) -> Iterator[str]:
    offered = proposals(model, found, devices.toolchain_for(target), patching.can_add(model))
    covered = {node for patches in offered.values() for patch in patches for node in patch.covers}
    for miss in found.misses:
        if any(model.graph.nodes[at.index] in covered for at in miss.operators):
            yield miss.subject


def _on_later_chips(model: Model, target: Target) -> Iterator[str]:
    if not isinstance(target.runtime, CoreMLRuntime) or model.source is None:
        return
    chips = (devices.find_target(name) for name in devices.built_in_names() if name.startswith("ane-"))
    later = [
        c for c in chips if isinstance(c.runtime, CoreMLRuntime) and c.runtime.generation > target.runtime.generation
    ]
    for each in devices.assess(model, model.source, *later):
        if not each.fallback:
            time = f", and it takes about {each.latency_ms:.2g} ms" if each.latency_ms else ""
            yield f"On {each.name} the problem is gone: nothing falls back{time}."
            return


def _on_retraining(found: Assessment, model: Model) -> Iterator[str]:
    if any(at.name == "HARD_SWISH" for miss in found.misses for at in miss.operators):
        yield "`fit --lossy hard-swish` swaps hard swish for ReLU6, and `train --teacher` recovers accuracy."
    elif why := why_unrepairable(model):
        yield f"`fit` cannot help, because {why}."
    else:
        yield "`fit` has no repair for this. Replace these operators in the source model, or run them in your own code."


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
