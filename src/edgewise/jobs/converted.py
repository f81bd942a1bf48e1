"""Judging an ONNX or Core ML model as if it were converted to TFLite, in the terms of the user's own file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from edgewise import formats, passes
from edgewise.devices import Assessment, Obstacle, OperatorRef
from edgewise.formats.tflite.draft import STAND_IN, Draft
from edgewise.graph import Model, Source
from edgewise.units import plural


def in_terms_of(model: Model, source: Source, found: Assessment, converted: Draft) -> Assessment:
    """`found` is about the draft. Operators get the positions and names that they have in the model."""

    def located(at: OperatorRef) -> OperatorRef:
        origin = converted.origins[at.subgraph][at.index]
        return OperatorRef(origin.index, origin.name, at.subgraph) if origin else at

    def regrouped(obstacles: tuple[Obstacle, ...]) -> tuple[Obstacle, ...]:
        groups: defaultdict[str, dict[OperatorRef, None]] = defaultdict(dict)
        for obstacle in obstacles:
            for at in obstacle.operators:
                unwritable = f"{located(at).name} has no TFLite form that edgewise can write"
                groups[unwritable if at.name == STAND_IN else obstacle.reason][located(at)] = None
        return tuple(Obstacle(reason, tuple(operators)) for reason, operators in groups.items())

    times = [0.0] * len(model.graph.nodes) if found.operator_ms else []
    for origin, time in zip(converted.origins[0], found.operator_ms, strict=False):
        if origin:
            times[origin.index] += time
    live = [0] * len(model.graph.nodes)
    for origin, size in zip(converted.origins[0], found.live_bytes, strict=True):
        if origin:
            live[origin.index] = max(live[origin.index], size)
    return replace(
        found,
        arena=replace(found.arena, basis="estimated"),
        peak=replace(found.peak, operator=found.peak.operator and located(found.peak.operator)),
        obstacles=regrouped(found.obstacles),
        misses=regrouped(found.misses),
        operator_ms=tuple(times),
        bandwidth_bound=tuple(map(located, found.bandwidth_bound)),
        warnings=(*_warnings(model, source, converted), *found.warnings),
        live_bytes=tuple(live),
        advice=found.advice + ("`fit` takes TFLite, so convert it first.",) * (not found.fits_ram),
        next_command=None,
    )


def _warnings(model: Model, source: Source, converted: Draft) -> Iterator[str]:
    yield f"this is {formats.TITLES[source.format]}, so it is judged as if converted to TFLite"
    if source.missing:
        yield f"it is sized from its shapes alone, because {source.missing}"
    if converted.left_out:
        yield f"the figures leave out {plural(converted.left_out, 'operator')}, whose sizes only a run gives"
    for value in model.graph.inputs:
        if any(value.type.free_axes) and not source.is_resized:
            free = passes.describe_shape(value.type)
            yield f"input '{value.name}' is {free}, and is sized as {value.type}; --shape sets another size"
