"""Leaving out copies to and from state, where the temporary buffer can be the state itself."""

from collections.abc import Container, Sequence
from dataclasses import replace

from edgewise.aot.scheduling.steps import Buffer, Step


def without_copies(steps: Sequence[Step], ports: Container[Buffer]) -> list[Step]:
    """For steps without branches or loops. `ports` are the buffers that the caller sees."""
    kept = list(steps)
    for copy in [step for step in steps if step.is_copy]:
        at = next(i for i, step in enumerate(kept) if step.whole is copy.whole)
        source, target = kept[at].reads[0].buffer, kept[at].writes[0].buffer
        state, temporary = (source, target) if source.initial is not None else (target, source)
        if state.initial is None or temporary.initial is not None or temporary.constant or temporary in ports:
            continue
        uses = [i for i, step in enumerate(kept) if any(port.buffer is temporary for port in step.ports)]
        # While the temporary buffer lives, the state must not change; nor be read before it should have changed.
        others = [(i, step) for i, step in enumerate(kept[: uses[-1] + 1]) if i >= uses[0] and i != at]
        if not any(port.buffer is state for i, step in others for port in (step.ports if i < at else step.writes)):
            temporary.is_traced = False
            kept = [_substituted(step, temporary, state) for i, step in enumerate(kept) if i != at]
    return kept


def _substituted(step: Step, old: Buffer, new: Buffer) -> Step:
    if all(port.buffer is not old for port in step.ports):
        return step
    reads, writes = (
        [port._replace(buffer=new) if port.buffer is old else port for port in side]
        for side in (step.reads, step.writes)
    )
    return replace(step, reads=reads, writes=writes)
