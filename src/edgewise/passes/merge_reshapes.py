"""Let each reshape read the first tensor of its chain, and drop those that change nothing.

x -> Reshape -> Squeeze -> y    becomes    x -> Reshape -> y, or y = x
"""

from dataclasses import replace

from edgewise import ops
from edgewise.graph import Graph, Value
from edgewise.ops.semantics import needs_run
from edgewise.passes.editing import Editor, integers


def merge_reshapes(graph: Graph) -> Graph:
    editor = Editor(graph)
    sources: dict[Value, Value] = {}
    for node in graph.nodes:
        if not isinstance(node.op, ops.Reshaping) or needs_run(node) or node.operands[0].is_state:
            editor.keep(node)
            continue
        x, y = editor.current(node.operands[0]), node.output
        source = sources.get(x, x)
        if _is_alike(source, y):
            editor.substitutes[y] = source
        elif source is x or not y.shape or source.dtype is not y.dtype:
            editor.keep(node)
            sources[y] = x
        else:
            editor.nodes.append(replace(node, op=ops.Reshape(), inputs=(source, integers(y.shape)), native=None))
            sources[y] = source
    return editor.finished()


def _is_alike(a: Value, b: Value) -> bool:
    return (a.dtype, a.shape, a.type.quantization) == (b.dtype, b.shape, b.type.quantization)
