"""A detector's last step."""

from edgewise import ops
from edgewise.aot.kernels.detection import Head, detect
from edgewise.aot.lowering.context import Lowering, lowers
from edgewise.graph import Node


@lowers(ops.DetectionPostProcess)
def post_process(op: ops.DetectionPostProcess, node: Node, lowering: Lowering) -> None:
    head = Head(op, *(x.type for x in node.operands))
    lowering.add_whole(
        node.operands,
        node.outputs,
        lambda f, site: detect(f, *site.writes, *site.reads, site.scratch, head=head),
        head.scratch,
    )
