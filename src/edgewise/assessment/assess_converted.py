"""Assessing a model as if it were converted to TFLite, or quantized, in the terms of the user's own file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from edgewise import formats, passes
from edgewise.devices import Assessment, Miss, Obstacle, OperatorRef
from edgewise.devices.accelerated import FOLDED
from edgewise.devices.findings import Block
from edgewise.formats.tflite.draft import STAND_IN, SizingModel, draft
from edgewise.graph import DType, Graph, Model, Node, Source
from edgewise.passes.recurrence import Form, cell_of
from edgewise.quantization.assign_formats import assign_formats
from edgewise.quantization.canonicalize import canonical
from edgewise.quantization.precision import Precision, cell_precision, choose_precision
from edgewise.quantization.recurrent import filled_in
from edgewise.quantization.requantize import requantize
from edgewise.units import plural

_ANY_RANGE = -8.0, 8.0


def quantized_draft(simple: Graph, forms: Sequence[Form] = (), *, has_gelu: bool = False) -> SizingModel:
    """With the operators and weights that `fit` would write. No data gave its scales, so it must not be run."""
    graph, _ = canonical(simple, has_gelu=has_gelu, has_erf=False, forms=forms)

    def cell(node: Node, dtype: DType) -> Graph:
        return with_any_scales(step := cell_of(node), cell_precision(step, dtype))

    quantized = with_any_scales(graph, choose_precision(graph, DType.INT8, None, (), ()))
    return draft(filled_in(quantized, graph, forms, cell, lambda _: _ANY_RANGE[1]))


def with_any_scales(graph: Graph, precision: Precision, *, per_tensor_dense: bool = False) -> Graph:
    skeleton = assign_formats(graph, precision, per_tensor_dense=per_tensor_dense)
    ranges = {value: _ANY_RANGE for value in skeleton.meanings if value.dtype.is_integer}
    return requantize(skeleton.graph, skeleton.constants, ranges)


def in_terms_of(
    model: Model, source: Source, found: Assessment, converted: SizingModel, *, is_quantized: bool
) -> Assessment:
    """`found` is about the draft. Operators get the positions and names that they have in the model."""
    terms = _Terms(converted, model)
    causes = {terms.located(at).index for miss in found.misses for at in miss.operators}
    form = " ".join(["int8"] * is_quantized + ["TFLite"] * (source.format != "tflite"))
    return replace(
        found,
        arena=replace(found.arena, basis="estimated"),
        peak=replace(found.peak, operator=found.peak.operator and terms.located(found.peak.operator)),
        obstacles=terms.regrouped(found.obstacles),
        units=terms.units(found),
        misses=tuple(terms.miss(miss, causes) for miss in found.misses),
        doubts=tuple(terms.miss(miss, causes) for miss in found.doubts),
        crossings=tuple(replace(each, index=terms.position(each.index)) for each in found.crossings),
        operator_ms=tuple(map(sum, terms.gathered(found.operator_ms))) if found.operator_ms else (),
        bandwidth_bound=tuple(map(terms.located, found.bandwidth_bound)),
        warnings=(*_warnings(model, source, converted, form), *found.warnings),
        live_bytes=tuple(int(max(sizes, default=0)) for sizes in terms.gathered(found.live_bytes)),
        judged_as=form,
        blocks=tuple(map(terms.block, found.blocks)),
    )


class _Terms:
    def __init__(self, converted: SizingModel, model: Model) -> None:
        count, graphs = len(model.graph.nodes), converted.model.graphs
        self.origins, self.count, self.graphs = converted.origins, count, len(model.graphs)
        self.callers = {graphs.index(g): i for i, node in enumerate(graphs[0].nodes) for g in node.subgraphs}
        # An operator that the conversion added counts with the next one. One past the last stays so.
        self._positions, following = [count] * (len(self.origins[0]) + 1), count - 1
        for index, origin in reversed(list(enumerate(self.origins[0]))):
            self._positions[index] = following = origin.index if origin else following

    def located(self, at: OperatorRef) -> OperatorRef:
        if at.subgraph >= self.graphs:  # a loop that stands for a recurrent layer
            at = OperatorRef(self.callers.get(at.subgraph, 0), at.name)
        origin = self.origins[at.subgraph][at.index]
        return (
            OperatorRef(origin.index, origin.name, at.subgraph)
            if origin
            else replace(at, index=at.index if at.subgraph else self.position(at.index))
        )

    def position(self, index: int) -> int:
        return self._positions[index]

    def gathered(self, figures: Iterable[float]) -> list[list[float]]:
        groups: list[list[float]] = [[] for _ in range(self.count)]
        for index, figure in enumerate(figures):
            groups[self.position(index)].append(figure)
        return groups

    def units(self, found: Assessment) -> tuple[str, ...]:
        """One that becomes several operators misses the accelerator if any of them does."""
        units = [FOLDED] * self.count if found.units else []
        for index, unit in enumerate(found.units):
            if units[at := self.position(index)] in (FOLDED, found.accelerator) and unit != FOLDED:
                units[at] = unit
        return tuple(units)

    def miss(self, miss: Miss, causes: set[int]) -> Miss:
        numbers = dict(zip(map(self.located, miss.operators), miss.numbers, strict=True))
        stranded = tuple(sorted(set(map(self.position, miss.stranded)) - causes))
        noun = miss.noun.replace(f"{STAND_IN} operator", "operator without a TFLite form")
        return replace(miss, noun=noun, operators=tuple(numbers), numbers=tuple(numbers.values()), stranded=stranded)

    def block(self, block: Block) -> Block:
        first, last = sorted(map(self.position, (block.first, block.last)))
        return block._replace(first=first, last=last)

    def regrouped(self, obstacles: tuple[Obstacle, ...]) -> tuple[Obstacle, ...]:
        groups: defaultdict[str, dict[OperatorRef, None]] = defaultdict(dict)
        for obstacle in obstacles:
            for at in obstacle.operators:
                unwritable = f"{self.located(at).name} has no TFLite form that edgewise can write"
                groups[unwritable if at.name == STAND_IN else obstacle.reason][self.located(at)] = None
        return tuple(Obstacle(reason, tuple(operators)) for reason, operators in groups.items())


def _warnings(model: Model, source: Source, converted: SizingModel, form: str) -> Iterator[str]:
    if source.format == "tflite":
        return
    yield f"this is {formats.TITLES[source.format]}, so the figures are for a conversion to {form}"
    if source.missing:
        yield f"it is sized from its shapes alone, because {source.missing}"
    if converted.left_out:
        yield f"the figures leave out {plural(converted.left_out, 'operator')}, whose shapes are known only at run time"
    for value in model.graph.inputs:
        if any(value.type.free_axes) and not source.is_resized:
            free = passes.describe_shape(value.type)
            yield f"input '{value.name}' is {free}, and is sized as {value.type}; --shape sets another size"
