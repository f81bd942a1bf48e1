"""What became of each layer, for the report."""

from collections.abc import Iterator
from dataclasses import dataclass

from edgewise import ops
from edgewise.compression.network import Network
from edgewise.graph import DType, Model


@dataclass(frozen=True)
class LayerChange:
    index: int
    """Of the operator, in the original as TFLite."""
    kind: str
    channels: int
    kept: int
    """0 if it was dropped with its block."""
    rank: int | None
    """If it became two layers, with so many channels between them."""
    is_int4: bool


def layer_changes(source: Model, original: Network, result: Model) -> Iterator[LayerChange]:
    now = {node.operands[1].name: node for node in result.graph.nodes if isinstance(node.op, ops.Linear)}
    for number, (name, node) in enumerate(original.layers.items()):
        own = source.graph.nodes[node.origin.index] if node.origin else node
        new, first = now.get(name), now.get(f"{name}/first")
        yield LayerChange(
            index=node.origin.index if node.origin else number,
            kind=own.kind,
            channels=own.outputs[0].shape[-1],  # with those that were dead
            kept=new.output.shape[-1] if new else 0,
            rank=first.output.shape[-1] if first else None,
            is_int4=new is not None and new.operands[1].dtype is DType.INT4,
        )
