"""For a quantized model that is over its error limit: the layer at fault, and a remedy that was seen to help."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from edgewise import ops, passes
from edgewise.accuracy.causes import LayerError, ranked
from edgewise.accuracy.layer_errors import measure_layers
from edgewise.accuracy.pairing import Link, Pairing
from edgewise.graph import Graph, Node, Origin
from edgewise.quantization.options import REMEDIES
from edgewise.quantization.quality import Fault, Quality, Remedy
from edgewise.quantization.search import Cost, plain_cost, search
from edgewise.quantization.trials import Judged, Trials

_LAYER_MACS = 1e9
"""Layers are examined in NumPy, on as many samples as this allows, from 3 to 16."""


def diagnosed(best: Judged, trials: Trials, cost: Cost = plain_cost) -> Quality:
    """The remedies that the options ruled out are tried here, to be offered."""
    quality = best.quality
    if quality.passes or quality.is_blank or best.plan.activations.is_float:
        return quality
    trials.progress("Finding the layer at fault", 0)
    graph = best.plan.form.graph
    graph = graph.with_nodes(
        [n if n.origin else replace(n, origin=Origin(i, n.kind)) for i, n in enumerate(graph.nodes)]
    )
    passing = {each.output for each in quality.outputs if each.error <= quality.max_error}
    upstream = passes.prune(replace(graph, outputs=[value for value in graph.outputs if value.name not in passing]))
    faults = _faults(upstream, _layer_errors(graph, best, trials))
    return replace(quality, fault=faults[0][1] if faults else None, remedy=_remedy(best, trials, cost))


def _remedy(best: Judged, trials: Trials, cost: Cost) -> Remedy | None:
    asked = trials.options
    for io in dict.fromkeys((asked.io, None)):
        if (options := replace(asked, io=io, remedies=REMEDIES)) != asked:
            freer = copy.copy(trials)
            freer.options = options
            if (found := search(freer, freer.judge(freer.built(freer.plain)), cost)).quality.passes:
                return Remedy(found.plan.steps, io, found.quality.error)
    return None


def _layer_errors(graph: Graph, best: Judged, trials: Trials) -> list[LayerError]:
    quantized, samples = (
        best.graph,
        trials.in_terms_of(best.plan.form, trials.calibration if trials.links else trials.judged),
    )
    inputs, outputs = (
        [Link(i, tuple(range(value.rank))) for i, value in enumerate(side)] for side in (graph.inputs, graph.outputs)
    )
    few = samples.spread(min(max(int(_LAYER_MACS / (sum(map(ops.macs, graph.nodes)) or 1)), 3), 16))
    pairing = Pairing(graph, quantized, inputs, dict(enumerate(outputs)), trials.resets)
    return ranked(measure_layers(pairing, few, trials.threads, outputs_agree=False), graph, quantized)


def _faults(graph: Graph, layers: Sequence[LayerError]) -> list[tuple[float, Fault]]:
    """The worst first: by the error that a layer adds, or by how much it magnifies what it inherits."""
    by_index = {each.reference_index: each for each in reversed(layers) if each.reference_index is not None}
    inputs = {each.tensor: each for each in layers if each.kind == "input"}
    totals, found = {}, []
    for value in graph.inputs:
        if layer := inputs.get(value.name):
            totals[value] = layer.total or 0
            found.append((layer.added, Fault(None, "input", value.name, layer.explanation)))
    last = {_index(node): node for node in graph.nodes}
    for node in graph.nodes:
        inherited = total = max((totals.get(value, 0) for value in node.operands), default=0)
        if last[_index(node)] is node and (layer := by_index.get(_index(node))):
            total, words, harm = layer.total or inherited, layer.explanation, layer.added
            if layer.cause == "weights":  # here both models are known to have the same ones
                words = "its weights or constants lose too much when they are rounded"
            if (growth := min(total, 1) - inherited) > 3 * harm and inherited:
                words, harm = f"it magnifies the error of its inputs, from {inherited:.2%} to {total:.0%}", growth
            found.append((harm, Fault(_index(node), node.kind, node.outputs[0].name, words)))
        totals |= dict.fromkeys(node.outputs, total)
    return sorted(found, key=lambda each: (-round(each[0], 3), each[1].index is None, -(each[1].index or 0)))


def _index(node: Node) -> int:
    return node.origin.index if node.origin else -1
