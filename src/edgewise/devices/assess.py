"""Holding a model, as its file stands, against a target."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from edgewise import memory
from edgewise.devices import micro
from edgewise.devices.findings import ArenaUse, Assessment, LiveTensor, Obstacle, OperatorRef, Peak
from edgewise.devices.target import MicroRuntime, Target
from edgewise.graph import Model, Node, Source, Value


def assess(model: Model, source: Source, *targets: Target) -> list[Assessment]:
    """Boards that share a runtime differ only in their limits, so each runtime is worked out once."""
    by_runtime = {runtime: _on_runtime(model, source, runtime) for runtime in {each.runtime for each in targets}}
    return [
        replace(
            by_runtime[target.runtime],
            name=target.name,
            ram_limit=target.ram.bytes if target.ram else None,
            flash_limit=target.flash.bytes if target.flash else None,
        )
        for target in targets
    ]


def _on_runtime(model: Model, source: Source, runtime: MicroRuntime) -> Assessment:
    build = micro.catalogue(runtime)
    arena = micro.replay(model, build)
    references = {
        node: OperatorRef(index, node.kind, number)
        for number, graph in enumerate(model.graphs)
        for index, node in enumerate(graph.nodes)
    }
    obstacles = tuple(_obstacles(source, references, build))
    peak = _peak(arena, references)
    placed = zip(arena.owners, arena.buffers, strict=True)
    use = ArenaUse(
        activations=arena.activations,
        scratch=arena.head - arena.activations,
        persistent=arena.persistent,
        loading=arena.total - arena.head - arena.persistent,
        largest_scratch=max((buffer.size for owner, buffer in placed if isinstance(owner, Node)), default=0),
        gaps=max(arena.head - peak.bytes, 0),
        is_planned=model.plan is not None,
        basis="exact" if runtime.basis == "measured" and not obstacles else "estimated",
    )
    return Assessment(
        name=runtime.kind,
        runtime=str(runtime),
        arena=use,
        peak=peak,
        ram_limit=None,
        flash_bytes=len(source.content),
        flash_limit=None,
        obstacles=obstacles,
        warnings=tuple(_warnings(model, source, obstacles)),
        live_bytes=_live_by_node(model, arena),
    )


def _obstacles(source: Source, references: dict[Node, OperatorRef], build: micro.Catalogue) -> Iterator[Obstacle]:
    if source.has_stale_plan:
        yield Obstacle("its stored memory plan was made for another graph")
    refused = defaultdict(list)
    for node, reference in references.items():
        if reason := micro.refusal(node, build):
            refused[f"{node.kind} {reason}"].append(reference)
    for reason, operators in refused.items():
        yield Obstacle(reason, tuple(operators))


def _warnings(model: Model, source: Source, obstacles: tuple[Obstacle, ...]) -> Iterator[str]:
    if model.plan and not obstacles and (fault := memory.plan_fault(model.graph, model.plan, micro.ALIGNMENT)):
        yield f"the stored plan may give wrong outputs, which the runtime does not notice: {fault}"
    for value in model.graph.inputs:
        if any(value.type.free_axes) and not source.is_resized:  # a free batch axis alone is usual, and means 1
            yield f"input '{value.name}' has free axes, and is sized as {value.type}; --shape sets another size"


def _peak(arena: micro.Arena, references: dict[Node, OperatorRef]) -> Peak:
    live = memory.live_bytes(arena.buffers) or {0: 0}
    step = max(live, key=live.__getitem__)
    running = [node for node, (first, last) in arena.lifetimes.nodes.items() if first <= step <= last]
    tensors = [
        LiveTensor(owner.name, str(owner.type), buffer.size)
        if isinstance(owner, Value)
        else LiveTensor(f"scratch of {references[owner]}", "", buffer.size)
        for owner, buffer in zip(arena.owners, arena.buffers, strict=True)
        if buffer.first <= step <= buffer.last
    ]
    return Peak(references[running[0]] if running else None, live[step], tuple(sorted(tensors, key=lambda t: -t.bytes)))


def _live_by_node(model: Model, arena: micro.Arena) -> tuple[int, ...]:
    live = {-2: 0} | memory.live_bytes(arena.buffers)
    steps, sizes = list(live), list(live.values())
    spans = (arena.lifetimes.nodes[node] for node in model.graph.nodes)
    return tuple(max(sizes[bisect.bisect(steps, first) - 1 : bisect.bisect(steps, last)]) for first, last in spans)
