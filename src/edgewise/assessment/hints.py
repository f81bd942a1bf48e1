"""What kind of model it is, where that calls for a flag: a streaming model, or a detector."""

from dataclasses import dataclass, replace

from edgewise.devices import Assessment
from edgewise.formats.state import likely_state
from edgewise.formats.usage import usage_of
from edgewise.graph import Model
from edgewise.passes.cut import cut
from edgewise.system import command_line, quoted
from edgewise.units import plural


@dataclass(frozen=True)
class DetectorSummary:
    family: str
    classes: int
    boxes: int
    raw_outputs: tuple[str, ...]
    """Where --cut-head ends the model. Empty if it has no decoding to cut off."""
    decoding_operators: int


@dataclass(frozen=True)
class Hints:
    state: dict[str, str]
    """The inputs that look like the last run's outputs, or that the file records as such."""
    detector: DetectorSummary | None
    lines: tuple[str, ...]


def hints_for(model: Model) -> Hints:
    usage, found, lines = usage_of(model), _detector(model), []
    if state := {} if usage.state else likely_state(model.graph):
        flags = command_line(f"--state={name}={result}" for name, result in state.items())
        lines.append(
            f"It looks like a streaming model. With {flags}, edgewise feeds the state back when it calibrates, "
            "measures, runs or exports it."
        )
    if found and found.raw_outputs:
        lines.append(
            f"It has a {found.family} head, for {plural(found.classes, 'class')}. --cut-head leaves out its decoding "
            f"({plural(found.decoding_operators, 'operator')}), and `export` then writes that in C, with finer boxes "
            "than int8 holds."
        )
    return Hints(usage.state or state, found, tuple(lines))


def _detector(model: Model) -> DetectorSummary | None:
    if len(model.graph.outputs) == 1 and model.graph.outputs[0].rank < 3:  # a classifier need not wait for the import
        return None
    from edgewise.detection.recognition import recognize

    if (found := recognize(model)) is None:
        return None
    boxes = sum(level.rows * level.columns * level.count for level in found.head.levels)
    raw = tuple(value.name for value in found.raw)
    return DetectorSummary(found.head.family, found.head.classes, boxes, raw, found.operators)


def with_cut_list(found: Assessment, model: Model, detector: DetectorSummary | None) -> Assessment:
    """The tensors at which Coral's compiler is to end the Edge TPU's part (coral.ai/docs/edgetpu/compiler, -i).

    Those are a detector's raw outputs if all before them stays on the Edge TPU, or else where its work leaves it.
    """
    if found.judged_as or found.obstacles or found.evidence or found.accelerator not in found.units:
        return found
    graph, off = model.graph, {model.graph.nodes[index] for index in found.fallback}
    names = [*detector.raw_outputs] if detector else []
    if not names or not off.isdisjoint(cut(graph, [y for y in graph.producers() if y.name in names]).nodes):
        readers = graph.readers()
        ours = (
            y
            for node, unit in zip(graph.nodes, found.units, strict=True)
            if unit == found.accelerator
            for y in node.outputs
        )
        names = [y.name for y in ours if y in graph.outputs or not off.isdisjoint(readers[y])] if off else []
    if not names or not all(name and "," not in name for name in names):
        return found
    flag = quoted(f"--intermediate_tensors={','.join(names)}")
    line = f"If the compiler fails, or takes less, tell it where to cut: {flag}"
    return replace(found, cut_tensors=tuple(names), advice=(*found.advice, line))
