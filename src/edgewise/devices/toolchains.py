"""Assessing a model file, unchanged, on a target."""

from collections.abc import Iterator
from dataclasses import replace

from edgewise.devices import target as runtimes
from edgewise.devices.accelerated import Accelerated
from edgewise.devices.edgetpu import EdgeTpuToolchain
from edgewise.devices.ethos import EthosToolchain
from edgewise.devices.findings import Assessment
from edgewise.devices.hosted import EngineToolchain, Hosted
from edgewise.devices.latency_fit import with_latency_fit
from edgewise.devices.micro import MicroToolchain
from edgewise.devices.neural_engine import NeuralEngineToolchain
from edgewise.devices.placement.evidence import Evidence, compiler_of
from edgewise.devices.target import Target
from edgewise.devices.toolchain import Memo, Toolchain
from edgewise.devices.xcore import XcoreToolchain
from edgewise.formats.usage import RESET_WARNING, usage_of
from edgewise.graph import Model, Source

TOOLCHAINS: dict[type, type[Toolchain]] = {
    runtimes.MicroRuntime: MicroToolchain,
    runtimes.XcoreRuntime: XcoreToolchain,
    runtimes.VelaRuntime: EthosToolchain,
    runtimes.EdgeTpuRuntime: EdgeTpuToolchain,
    runtimes.CoreMLRuntime: NeuralEngineToolchain,
    runtimes.LiteRtRuntime: Hosted,
    runtimes.EngineRuntime: EngineToolchain,
}
_LOST_STATE = "loses its state between runs"
VELA_WARNING = (
    "the file stores a memory plan, so do not give it to Vela: Vela would keep the outdated plan "
    "without a warning, and the compiled model would compute wrong outputs"
)


def toolchain_for(target: Target) -> Toolchain:
    return TOOLCHAINS[type(target.runtime)](target)


def is_about(evidence: Evidence, target: Target) -> bool:
    toolchain = toolchain_for(target)
    return isinstance(toolchain, Accelerated) and toolchain.compiler == evidence.compiler


def assess(model: Model, source: Source, *targets: Target, evidence: Evidence | None = None) -> list[Assessment]:
    """The evidence decides the placement on those of the targets whose compiler it comes from."""
    memo: Memo = {}
    assessments = []
    for target in targets:
        toolchain = toolchain_for(target)
        if evidence and isinstance(toolchain, Accelerated) and is_about(evidence, target):
            found = toolchain.assess(model, source, memo, evidence)
        else:
            found = toolchain.assess(model, source, memo)
        # A model that is reset before each run does not need the state that some kernels lose.
        own = (
            [RESET_WARNING, *(w for w in found.warnings if _LOST_STATE not in w)]
            if usage_of(model).resets
            else found.warnings
        )
        found = replace(found, revision=toolchain.revision, warnings=(*own, *_warnings(model, source, target)))
        assessments.append(with_latency_fit(found, target.calibration) if target.calibration else found)
    return assessments


def _warnings(model: Model, source: Source, target: Target) -> Iterator[str]:
    is_for_vela = isinstance(target.runtime, runtimes.VelaRuntime)  # there a plan is an obstacle
    is_velas = any(compiler_of(node) == "vela" for node in model.graph.nodes)
    if (model.plan is not None or source.has_stale_plan) and not (is_velas or is_for_vela):
        yield VELA_WARNING
    for value in model.graph.inputs:
        if any(value.type.free_axes) and not source.is_resized:  # a dynamic batch axis alone is usual, and means 1
            yield f"input '{value.name}' has a dynamic shape, and is sized as {value.type}; --shape sets another size"
