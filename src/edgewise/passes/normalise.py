"""From a graph as its file has it to the form that the engine computes."""

from edgewise.graph import Graph
from edgewise.passes.fold_constants import fold_constants
from edgewise.passes.fold_pads import fold_pads
from edgewise.passes.prune import prune


def normalise(graph: Graph) -> Graph:
    for rewrite in (fold_constants, fold_pads, prune):
        graph = rewrite(graph)
    return graph
