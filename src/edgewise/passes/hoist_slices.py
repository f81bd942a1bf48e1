"""Take each slice as early as possible, where that undoes a join or lets a layer compute only the slice.

Slice(Sigmoid(Concat(a, b)))    becomes    Sigmoid(a)
Slice(Reshape(Dense(x, w)))     becomes    Reshape(Dense(x, some rows of w))

The parts then never share a tensor, so in int8 each has a scale of its own: a detector's boxes and scores, or
attention's queries, keys and values. Nothing is computed twice.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from edgewise import ops
from edgewise.graph import ChannelFlow, DType, Graph, Node, Role, Shape, Value
from edgewise.ops.common import integer, integers as numbers_in, resolve_axis
from edgewise.passes.editing import Editor, integers, sole_readers
from edgewise.passes.prune import prune

Block = tuple[range, ...]
"""The positions that are kept along each axis."""
_MAX_DEPTH = 24


def hoist_slices(graph: Graph) -> Graph:
    blocks = {node: found for node in graph.nodes if (found := _blocks(node))}
    if not blocks:
        return graph
    editor = _Hoister(graph, blocks)
    for node in graph.nodes:
        editor.visit(node)
    return prune(editor.finished()) if editor.substitutes else graph


def whole(shape: Shape) -> Block:
    return tuple(map(range, shape))


def along(shape: Shape, axis: int, span: range) -> Block:
    return *whole(shape[:axis]), span, *whole(shape[axis + 1 :])


def _blocks(node: Node) -> list[Block]:
    """The block of its input that each output holds, if it is any kind of slice without steps."""
    op = node.op
    if not isinstance(op, ops.Slice | ops.StridedSlice | ops.Gather | ops.Cutting | ops.Unstack) or node.is_open:
        return []
    x, *others = sorted(node.operands, key=lambda value: value not in node.data_inputs)
    if x.is_state or any(each.data is None for each in others) or not all(y.type.size for y in node.outputs):
        return []
    if x.type.is_quantized and any(y.type.quantization != x.type.quantization for y in node.outputs):
        return []
    if isinstance(op, ops.Slice):
        return [tuple(range(at, at + size) for at, size in zip(numbers_in(others[0]), node.output.shape, strict=True))]
    if isinstance(op, ops.StridedSlice):
        seen = [op.view(np.broadcast_to(axis, x.shape), *others) for axis in np.indices(x.shape, sparse=True)]
        block = tuple(range(int(each.flat[0]), int(each.flat[-1]) + 1) for each in seen)
        return [block] if math.prod(map(len, block)) == node.output.type.size else []
    if isinstance(op, ops.Gather):
        axis = resolve_axis(op.axis, x.rank)
        first, *later = (at + x.shape[axis] * (at < 0) for at in numbers_in(others[0]))
        span = range(first, first + 1 + len(later))
        is_slice = later == [*span[1:]] and 0 <= span.start < span.stop <= x.shape[axis] and not op.batch_dims
        return [along(x.shape, axis, span)] if is_slice else []
    axis = resolve_axis(op.axis if isinstance(op, ops.Unstack) else integer(node.operands_as(Role.AXES)[0]), x.rank)
    sizes = [y.type.size * x.shape[axis] // x.type.size for y in node.outputs]
    return [along(x.shape, axis, span) for span in _spans(sizes)]


def _spans(sizes: Sequence[int]) -> Iterator[range]:
    return itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class _Hoister(Editor):
    def __init__(self, graph: Graph, blocks: dict[Node, list[Block]]) -> None:
        super().__init__(graph)
        self.blocks, self.producers = blocks, graph.producers()
        self.taken: dict[tuple[Value, Block], Value] = {}
        self.dissolvable = set(sole_readers(graph))
        """Tensors that are no longer needed once their readers have taken their parts from further up."""
        for value, readers in graph.readers().items():
            is_only_sliced = readers and value not in graph.outputs and all(node in blocks for node in readers)
            if is_only_sliced and sum(y.type.size for node in readers for y in node.outputs) <= value.type.size:
                self.dissolvable.add(value)

    def visit(self, node: Node) -> None:
        blocks = self.blocks.get(node, ())
        x = node.data_inputs[0] if blocks else None
        # Accelerators have no gathers, and the kernels that cut a tensor into several take only 4 axes.
        if x and (isinstance(node.op, ops.Gather) or x.rank > 4 or any(self.pays(x, block) for block in blocks)):
            for y, block in zip(node.outputs, blocks, strict=True):
                self.substitutes[y] = self.reshape(node, self.take(node, x, block, y.name), y.shape, y.name)
        else:
            self.keep(node)

    def pays(self, value: Value, block: Block, depth: int = 0, *, may_cut_layers: bool = True) -> bool:
        if block == whole(value.shape):
            return True
        if depth > _MAX_DEPTH or not (sources := self.sources(value, block)):
            return False
        maker = self.producers[value]
        if isinstance(maker.op, ops.Concat) and _cuts(block, value, maker.op.axis):
            return value in self.dissolvable or len(sources) == 1 or all(b == whole(x.shape) for x, b in sources)
        if value not in self.dissolvable:
            return False
        if isinstance(maker.op, ops.Linear):
            return may_cut_layers
        may_cut_layers &= maker.op.moves_data  # two layers with their activations cost more than one and a slice
        partial = ((x, part) for x, part in sources if x.data is None and part != whole(x.shape))
        return any(self.pays(x, part, depth + 1, may_cut_layers=may_cut_layers) for x, part in partial)

    def sources(self, value: Value, block: Block) -> list[tuple[Value, Block]]:
        """The blocks of the data inputs from which that block is computed, if the operator can compute it alone."""
        maker = self.producers.get(value)
        if maker is None or maker.is_open or maker.has_effects or None in maker.inputs[: len(maker.operands)]:
            return []
        op, x = maker.op, maker.operands[0]
        if any(each.type.quantization for each in (*maker.operands, value)):
            return []
        if maker in self.blocks:
            outer, x = self.blocks[maker][maker.outputs.index(value)], maker.data_inputs[0]
            inner = _before_reshape(tuple(map(len, outer)), value.shape, block)
            return [(x, tuple(a[b.start : b.stop] for a, b in zip(outer, inner, strict=True)))] if inner else []
        if isinstance(op, ops.Concat):
            axis = resolve_axis(op.axis, value.rank)
            spans, wanted = _spans([part.shape[axis] for part in maker.operands]), block[axis]
            shares = (range(max(wanted.start, s.start) - s.start, min(wanted.stop, s.stop) - s.start) for s in spans)
            pairs = zip(maker.operands, shares, strict=True)
            return [(part, (*block[:axis], share, *block[axis + 1 :])) for part, share in pairs if share]
        if isinstance(op, ops.Transpose) and maker.operands[1].data is not None:
            order = [resolve_axis(axis, x.rank) for axis in numbers_in(maker.operands[1])]
            return [(x, tuple(block[order.index(axis)] for axis in range(x.rank)))]
        if isinstance(op, ops.Reshaping):
            return [(x, inner)] if (inner := _before_reshape(x.shape, value.shape, block)) else []
        if op.is_elementwise:
            return [(each, _broadcast_from(each.shape, block)) for each in maker.operands]
        if _is_pointwise_layer(maker) and block[:-1] == whole(value.shape[:-1]):
            rows = [(each, along(each.shape, 0, block[-1])) for each in maker.operands[1:]]
            return [(x, whole(x.shape)), *rows]
        return []

    def take(self, like: Node, value: Value, block: Block, name: str) -> Value:
        if block == whole(value.shape):
            return self.current(value)
        if (value, block) not in self.taken:
            self.taken[value, block] = self.computed(like, value, block, name)
        return self.taken[value, block]

    def computed(self, like: Node, value: Value, block: Block, name: str) -> Value:
        tensor = value.type.reshaped(map(len, block))
        if value.data is not None:
            return Value(tensor, value.name, value.data[tuple(slice(each.start, each.stop) for each in block)].copy())
        if not self.pays(value, block):
            bounds = integers([each.start for each in block]), integers(tensor.shape)
            return self.emit(like, ops.Slice(), [self.current(value), *bounds], tensor, name)
        maker = self.producers[value]
        parts = [self.take(like, x, part, _named(x, part)) for x, part in self.sources(value, block)]
        if isinstance(maker.op, ops.Transpose):
            parts.append(maker.operands[1])
        elif maker.op.moves_data and len(parts) == 1:
            return self.reshape(maker, parts[0], tensor.shape, name)
        return self.emit(maker, maker.op, parts, tensor, name)


def _named(value: Value, block: Block) -> str:
    cuts = (f"{each.start}:{each.stop}" for each, size in zip(block, value.shape, strict=True) if len(each) < size)
    return f"{value.name}/{','.join(cuts)}"


def _cuts(block: Block, value: Value, axis: int) -> bool:
    return len(block[axis]) < value.shape[axis]


def _broadcast_from(shape: Shape, block: Block) -> Block:
    return tuple(
        span if size > 1 else range(1) for size, span in zip(shape, block[len(block) - len(shape) :], strict=True)
    )


def _before_reshape(before: Shape, after: Shape, block: Block) -> Block | None:
    """The same elements as a block of the tensor that was reshaped, if they are one."""
    result = list(whole(before))
    starts = {math.prod(before[:axis]): axis for axis, size in enumerate(before) if size > 1}
    for axis, span in enumerate(block):
        if len(span) < after[axis]:
            if (source := starts.get(math.prod(after[:axis]))) is None:
                return None
            (start, before_start), (stop, before_stop) = (
                divmod(end * before[source], after[axis]) for end in (span.start, span.stop)
            )
            if before_start or before_stop:
                return None
            result[source] = range(start, stop)
    return tuple(result)


def _is_pointwise_layer(node: Node) -> bool:
    """A wider filter would gather its input's patches once for each part."""
    if not isinstance(node.op, ops.Linear) or node.op.channel_flow(*node.inputs) is not ChannelFlow.MIXED:
        return False
    _, weights, *bias = node.operands
    is_plain = all(each.data is not None and each.dtype is DType.FLOAT32 for each in (weights, *bias))
    return is_plain and math.prod(weights.shape[1:-1]) == 1 and all(each.rank == 1 for each in bias)
