"""Holding a model, as its file stands, against a target."""

from collections.abc import Iterator
from dataclasses import replace

from edgewise.devices.findings import Assessment
from edgewise.devices.micro import MicroToolchain
from edgewise.devices.target import MicroRuntime, Target, XcoreRuntime
from edgewise.devices.toolchain import Memo, Toolchain
from edgewise.devices.xcore import XcoreToolchain
from edgewise.graph import Model, Source

TOOLCHAINS: dict[type, type[Toolchain]] = {MicroRuntime: MicroToolchain, XcoreRuntime: XcoreToolchain}
VELA_WARNING = (
    "the file stores a memory plan, so do not give it to Vela, which keeps the plan without a word "
    "although it no longer holds; the model then computes wrongly"
)


def toolchain_for(target: Target) -> Toolchain:
    return TOOLCHAINS[type(target.runtime)](target)


def assess(model: Model, source: Source, *targets: Target) -> list[Assessment]:
    memo: Memo = {}
    found = (toolchain_for(target).assess(model, source, memo) for target in targets)
    return [replace(each, warnings=(*each.warnings, *_warnings(model, source))) for each in found]


def _warnings(model: Model, source: Source) -> Iterator[str]:
    if model.plan is not None or source.has_stale_plan:
        yield VELA_WARNING
    for value in model.graph.inputs:
        if any(value.type.free_axes) and not source.is_resized:  # a free batch axis alone is usual, and means 1
            yield f"input '{value.name}' has free axes, and is sized as {value.type}; --shape sets another size"
