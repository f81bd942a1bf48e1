"""Will it run, in what memory, and what is in the way?"""

from collections.abc import Sequence
from dataclasses import dataclass

from edgewise import devices, ops
from edgewise.devices import Assessment
from edgewise.errors import located
from edgewise.graph import Model, Node, Source
from edgewise.jobs.advice import Request, Size, TargetLike, advised
from edgewise.jobs.load import ModelLike, as_model, as_written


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
    parameter_bytes: int
    graph_bytes: int
    """The description of tensors and operators, with their names and scales."""
    metadata_bytes: int
    unknown_operators: tuple[str, ...]
    """Kept and sized from the file's own shapes, but left out of `macs`."""
    layers: tuple[OperatorCost, ...]
    """The main graph's."""


@dataclass(frozen=True)
class CheckReport:
    model: ModelSummary
    targets: tuple[Assessment, ...]
    is_survey: bool
    """No target was named, so all were tried."""

    @property
    def fits(self) -> bool:
        """On every target that was named; or, in a survey, on some device."""
        return (any if self.is_survey else all)(target.fits for target in self.deciding)

    @property
    def deciding(self) -> tuple[Assessment, ...]:
        """A survey's verdict leaves out the host, whose flash has no limit."""
        return tuple(each for each in self.targets if not self.is_survey or each.flash_limit is not None)


def check(
    model: ModelLike, target: TargetLike | Sequence[TargetLike] = (), *, ram: Size = None, flash: Size = None
) -> CheckReport:
    """Hold a model against one target, several, or by default all. `ram` and `flash` replace the targets' own."""
    named = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    requests = [Request(each, ram, flash) for each in named or devices.built_in_names()]
    targets = [request.resolve() for request in requests]
    model, source = as_written(as_model(model))
    with located(model.label):
        assessed = zip(devices.assess(model, source, *targets), requests, strict=True)
        found = [advised(each, model, request) for each, request in assessed]
    return CheckReport(summarise(model, source), tuple(found), is_survey=not named)


def summarise(model: Model, source: Source) -> ModelSummary:
    nodes = [node for graph in model.graphs for node in graph.nodes]
    parameters = model.parameter_bytes
    return ModelSummary(
        file=model.label,
        format=source.format,
        operators=len(nodes),
        macs=sum(map(ops.macs, nodes)),
        parameter_bytes=parameters,
        graph_bytes=max(len(source.content) - parameters - source.metadata_bytes, 0),
        metadata_bytes=source.metadata_bytes,
        unknown_operators=tuple(sorted({node.kind for node in nodes if not node.op.is_defined})),
        layers=tuple(_cost(index, node) for index, node in enumerate(model.graph.nodes)),
    )


def _cost(index: int, node: Node) -> OperatorCost:
    return OperatorCost(
        index=index,
        name=node.kind,
        output=", ".join(str(value.type) for value in node.outputs),
        macs=ops.macs(node) if node.op.is_defined else None,
        parameter_bytes=sum(value.stored.nbytes for value in node.operands if value.stored is not None),
    )
