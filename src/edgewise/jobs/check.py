"""Will it run, in what memory, how fast, and what is in the way?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgewise import devices
from edgewise.devices import Arrangement, Assessment
from edgewise.errors import located
from edgewise.formats.tflite.draft import draft
from edgewise.graph import Model, Node, Source
from edgewise.jobs.advice import Request, Size, TargetLike, advised
from edgewise.jobs.converted import in_terms_of
from edgewise.jobs.load import ModelLike, as_model, as_written, require_sizes
from edgewise.ops.semantics import graph_macs


@dataclass(frozen=True)
class OperatorCost:
    index: int
    name: str
    output: str
    macs: int | None
    """None where edgewise has no definition of the operator."""
    parameter_bytes: int


@dataclass(frozen=True)
class ModelSummary:
    file: str
    format: str
    operators: int
    """In all subgraphs."""
    macs: int
    """Of one run: a branch counts as its dearer side, and a loop as one turn."""
    parameter_bytes: int
    graph_bytes: int
    """The description of tensors and operators, with their names and scales."""
    metadata_bytes: int
    unknown_operators: tuple[str, ...]
    """Kept and sized from the file's own shapes, but left out of `macs`."""
    layers: tuple[OperatorCost, ...]
    """The main graph's."""


@dataclass(frozen=True)
class Together:
    """Several models on one device."""

    name: str
    files: tuple[str, ...]
    arrangements: tuple[Arrangement, ...]
    obstacle: str | None
    """What stops them whatever the RAM."""

    @property
    def fits(self) -> bool:
        return any(way.fits for way in self.arrangements)


@dataclass(frozen=True)
class CheckReport:
    model: ModelSummary
    targets: tuple[Assessment, ...]
    is_survey: bool
    """No target was named, so all were tried."""
    is_as_converted: bool = False
    """The file is in another format than the targets take."""
    together: tuple[Together, ...] = ()
    """For each of the deciding targets, if there are other models beside this one."""

    @property
    def fits(self) -> bool:
        """On every target that was named; or, in a survey, on some device."""
        return (any if self.is_survey else all)(target.fits for target in self.together or self.deciding)

    @property
    def deciding(self) -> tuple[Assessment, ...]:
        """A survey's verdict leaves out the host, whose flash has no limit."""
        return tuple(each for each in self.targets if not self.is_survey or each.flash_limit is not None)


def check(
    model: ModelLike,
    target: TargetLike | Sequence[TargetLike] = (),
    *,
    ram: Size = None,
    flash: Size = None,
    beside: Sequence[ModelLike] = (),
) -> CheckReport:
    """Hold a model against one target, several, or by default all. `ram` and `flash` replace the targets' own.

    The models `beside` it must run on the same device.
    """
    named = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    requests = [Request(each, ram, flash) for each in named or devices.built_in_names()]
    targets = [request.resolve() for request in requests]
    model, source = as_written(as_model(model))
    require_sizes(model)
    with located(model.label):
        converted = None if model.format == "tflite" else draft(model)
        judged, judged_source = as_written(converted.model) if converted else (model, source)
        assessed = zip(devices.assess(judged, judged_source, *targets), requests, strict=True)
        found = [advised(each, judged, request) for each, request in assessed]
    if converted:
        found = [in_terms_of(model, source, each, converted) for each in found]
    report = CheckReport(summarise(model, source), tuple(found), is_survey=not named, is_as_converted=bool(converted))
    if not beside:
        return report
    reports = [report, *(check(other, target, ram=ram, flash=flash) for other in beside)]
    deciding = [(i, device) for i, device in enumerate(targets) if found[i] in report.deciding]
    return replace(report, together=tuple(_together(reports, i, device) for i, device in deciding))


def _together(reports: Sequence[CheckReport], position: int, target: devices.Target) -> Together:
    found, files = [report.targets[position] for report in reports], tuple(report.model.file for report in reports)
    causes = [
        f"{file} cannot run, because {o.reason}" for file, f in zip(files, found, strict=True) for o in f.obstacles
    ]
    if target.flash_limit and (flash := sum(each.flash_bytes for each in found)) > target.flash_limit:
        causes.append(f"they need {flash:,} B of flash, of which there is {target.flash_limit:,} B")
    ways = () if causes else tuple(devices.toolchain_for(target).together(found))
    return Together(target.name, files, ways, causes[0] if causes else None)


def summarise(model: Model, source: Source) -> ModelSummary:
    nodes = [node for graph in model.graphs for node in graph.nodes]
    parameters = model.parameter_bytes
    layers = tuple(_cost(i, model.graph.nodes[i], macs) for i, macs in enumerate(graph_macs(model.graph)))
    return ModelSummary(
        file=model.label,
        format=source.format,
        operators=len(nodes),
        macs=sum(layer.macs or 0 for layer in layers),
        parameter_bytes=parameters,
        graph_bytes=max(len(source.content) + source.side_bytes - parameters - source.metadata_bytes, 0),
        metadata_bytes=source.metadata_bytes,
        unknown_operators=tuple(sorted({node.kind for node in nodes if not node.op.is_defined})),
        layers=layers,
    )


def _cost(index: int, node: Node, macs: int) -> OperatorCost:
    return OperatorCost(
        index=index,
        name=node.kind,
        output=", ".join(str(value.type) for value in node.outputs),
        macs=macs if node.op.is_defined else None,
        parameter_bytes=sum(value.stored.nbytes for value in node.operands if value.stored is not None),
    )
