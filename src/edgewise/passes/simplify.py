"""The form from which a graph is quantized, compared, or written in another format.

It is the normal form, in float32 or in integers with scales, with no more operators than its layers need.
"""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import DType, Graph, Node, Value
from edgewise.passes.absorb_quantization import absorb_quantization
from edgewise.passes.editing import Editor
from edgewise.passes.fold_transposes import fold_transposes
from edgewise.passes.fuse_layers import fuse_layers
from edgewise.passes.hoist_slices import hoist_slices
from edgewise.passes.inline import inline
from edgewise.passes.normalize import normalize, tidy
from edgewise.passes.prune import prune
from edgewise.passes.recognize_activations import recognize_activations
from edgewise.passes.recognize_roots import recognize_roots
from edgewise.passes.recurrence import unroll_single_steps
from edgewise.passes.relayout import with_output_names
from edgewise.passes.scatter_as_joins import scatter_as_joins


def simplify(graph: Graph, *, absorb: bool = True) -> Graph:
    """With `absorb`, a float operator between quantizers stands for an integer one, as it does in ONNX."""
    inlined = inline(replace(graph, declared=[]))
    plain = scatter_as_joins(unroll_single_steps(_with_scaled_interface(_in_float32(inlined))))
    simple = tidy(plain) if plain.nodes is inlined.nodes else normalize(plain)
    if (recognized := recognize_activations(recognize_roots(simple))) is not simple:
        simple = fuse_layers(recognized)
    if (hoisted := hoist_slices(simple)) is not simple:
        simple = tidy(hoisted)
    if absorb and any(isinstance(node.op, ops.Dequantize) for node in simple.nodes):
        simple = prune(absorb_quantization(simple))
    return with_output_names(fold_transposes(simple), [value.name for value in graph.outputs])


def _in_float32(graph: Graph) -> Graph:
    """Small devices have no other floats."""
    others = [v for v in dict.fromkeys(graph.mentioned()) if v.dtype in (DType.FLOAT16, DType.FLOAT64)]
    if not others or any(node.subgraphs or not node.op.is_defined for node in graph.nodes):
        return graph
    with np.errstate(over="ignore"):
        single = {
            v: Value(replace(v.type, dtype=DType.FLOAT32), v.name, v.data if v.data is None else v.data.astype("f4"))
            for v in others
        }
    editor = Editor(graph.substituted(single))
    for node in editor.graph.nodes:
        is_to_float = isinstance(node.op, ops.Cast | ops.Dequantize) and node.output.dtype.is_float
        if is_to_float and node.operands[0].dtype.is_float:
            editor.substitutes[node.output] = editor.current(node.operands[0])
        else:
            editor.keep(replace(node, op=ops.Cast()) if is_to_float and isinstance(node.op, ops.Cast) else node)
    return editor.finished()


def _with_scaled_interface(graph: Graph) -> Graph:
    """ONNX declares plain integers, and gives their scales only where they are dequantized or made."""
    readers, producers, scaled = graph.readers(), graph.producers(), {}
    for value in graph.inputs:
        if readers[value] and all(map(_reinterprets, readers[value])) and value not in graph.outputs:
            types = {node.output.type.quantization for node in readers[value]}
            if len(types) == 1 and (qparams := types.pop()) and not qparams.per_channel:
                scaled[value] = Value(replace(value.type, quantization=qparams), value.name)
    graph = graph.substituted(scaled) if scaled else graph
    makers = [producers.get(value) for value in graph.outputs]
    outputs = [
        scaled.get(node.operands[0], node.operands[0]) if node and _reinterprets(node) else value
        for value, node in zip(graph.outputs, makers, strict=True)
    ]
    return replace(graph, outputs=outputs)


def _reinterprets(node: Node) -> bool:
    return isinstance(node.op, ops.Reinterpret)
