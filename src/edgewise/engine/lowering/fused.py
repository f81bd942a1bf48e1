"""Several nodes as one, so that what passes between them stays in registers."""

import itertools
from dataclasses import replace
from typing import Any, cast

from edgewise import kernels, ops
from edgewise.engine.lowering.elementwise import chain_of, chained, formula_of
from edgewise.engine.lowering.groups import Chained, Finished, InBands
from edgewise.engine.lowering.launch import BYTES, Launch, Setting, lower, lowers
from edgewise.graph import Node, Value
from edgewise.ops.backward import Gate


@lowers(Chained)
def chain(op: Chained, node: Node, setting: Setting) -> list[Launch] | None:
    return chained(op.nodes, op.outputs, setting)


@lowers(Finished)
def finish(op: Finished, node: Node, setting: Setting) -> list[Launch] | None:
    layer, out = op.nodes[0], node.output
    if out.dtype in BYTES:
        return _with_chain(op, setting)
    if (launches := lower(replace(layer, outputs=(out,)), setting)) is None:
        return None
    changes: dict[str, Any] = {}
    addend = gate = out
    for before, step in itertools.pairwise(op.nodes):
        others = [value for value in step.operands if value is not before.output]
        if isinstance(step.op, Gate):
            changes["gate"], (gate,) = (step.op.low, step.op.high), others
        elif isinstance(step.op, ops.Add):
            (changes["low"], changes["high"]), changes["adds"], (addend,) = step.op.activation.value, True, others
        else:
            changes["then"] = formula_of(step)

    def finished(kernel: Any, arguments: tuple[Any, ...]) -> Launch:
        if isinstance(kernel, kernels.Unpooling):
            return Launch(replace(kernel, **changes), arguments)
        return Launch(
            replace(kernel, epilogue=replace(kernel.epilogue, **changes)), (*arguments[:-3], out, addend, gate)
        )

    return [finished(*launch) for launch in launches]


@lowers(InBands)
def bands(op: InBands, node: Node, setting: Setting) -> list[Launch] | None:
    lowered = [lower(each, setting) for each in op.nodes]
    if None in lowered:
        return None
    launches, between = [launch for each in lowered for launch in each or ()], [each.output for each in op.nodes[:-1]]
    layers = [replace(k, is_cached=True) if isinstance(k, kernels.Depthwise) else k for k, _ in launches]
    arguments = [0 if isinstance(a, Value) and a in between else a for launch in launches for a in launch.arguments]
    counts, row_bytes = (
        tuple(len(each.arguments) for each in launches),
        tuple(x.type.nbytes // x.shape[1] for x in between),
    )
    kernel = kernels.Banded(
        setting.machine, cast(tuple[kernels.RowKernel, ...], (*layers,)), counts, row_bytes, setting.threads
    )
    return [Launch(kernel, tuple(arguments))]


def _with_chain(op: Finished, setting: Setting) -> list[Launch] | None:
    (layer, *rest), (out,) = op.nodes, op.outputs
    if (launches := lower(layer, setting)) is None:
        return None
    kernel: Any
    ((kernel, (x, _, *arguments)),), chain = launches, chain_of(rest, [out], setting.machine, layer.outputs)
    kernel, other = replace(kernel, epilogue=replace(kernel.epilogue, then=chain.formula)), [out, *chain.inputs[1:]][-1]
    return [Launch(kernel, (x, out, *arguments, out, other, *chain.constants))]
