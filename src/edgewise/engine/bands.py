"""Which layers advance together over bands of rows: those with a tensor between them that would leave the cache."""

from edgewise import jit, kernels, ops
from edgewise.engine.lowering.groups import InBands, first_of, reads_beside
from edgewise.graph import Graph, Node
from edgewise.ops.backward import Geometry
from edgewise.ops.semantics import needs_run
from edgewise.passes.editing import sole_readers

WEIGHT_SHARE = 1 / 4
"""Of the second-level cache, for all the weights of a group, which every band reads again."""
LEAST_SIDE = 16
"""In pixels, so that a row holds a whole tile."""
MAX_LAYERS = 4
"""With more, the bands get so thin that moving their overlaps costs more than is saved."""


def in_bands(graph: Graph, machine: jit.Machine) -> Graph:
    """Typically an expansion, a depthwise layer and a projection. A group stands where its last layer stood."""
    if any(value.is_state for value in graph.mentioned()):
        return graph
    readers, groups = sole_readers(graph), dict[Node, list[Node]]()
    for node in filter(_goes_by_rows, graph.nodes):
        group, after = groups.setdefault(node, [node]), readers.get(node.output)
        if after is None or not _goes_by_rows(after) or first_of(after).operands[0] is not node.output:
            continue
        weights = sum(first_of(each).operands[1].type.nbytes for each in (*group, after))
        is_large = node.output.type.nbytes > machine.second_cache
        if (
            is_large
            and not reads_beside(node)
            and weights <= WEIGHT_SHARE * machine.second_cache
            and len(group) < MAX_LAYERS
        ):
            group.append(after)
            groups[after] = group
    kept = (groups.get(node, [node]) for node in graph.nodes if node is groups.get(node, [node])[-1])
    return graph.with_nodes([InBands.node(each, each[-1].outputs) if len(each) > 1 else each[0] for each in kept])


def _goes_by_rows(node: Node) -> bool:
    layer = first_of(node)
    if not isinstance(layer.op, ops.Conv | ops.DepthwiseConv) or needs_run(layer):
        return False
    (x, weights, *_), (images, *sides, _) = layer.operands, layer.output.shape
    if images > 1 or min(sides) < LEAST_SIDE or x.dtype.is_float != weights.dtype.is_float:
        return False
    geometry = Geometry.of(layer.op, x.type, weights.type)
    return not (x.dtype.is_float and geometry.groups == 1 and kernels.Winograd.best_side(*geometry[:4]))
