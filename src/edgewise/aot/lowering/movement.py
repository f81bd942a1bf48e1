"""Operators that move elements. Their references, run on positions, say where each goes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder
from edgewise.aot.kernels import moves
from edgewise.aot.kernels.elementwise import width
from edgewise.aot.lowering.context import Lowering, each_row, height_of, lowers, refusal
from edgewise.aot.scheduling.steps import Buffer, Emit, Form, Port, Site, Step
from edgewise.graph import Array, DType, Node, Operator, Role, TensorType, Value
from edgewise.kernels import strides_of
from edgewise.ops.common import resolve_axis
from edgewise.ops.movement import DataMovement


def positions(x: Value, first: int = 1) -> Array:
    """A number for each element. 0 stands for a border."""
    return np.arange(first, first + x.type.size, dtype=np.int32).reshape(x.shape)


def copy(lowering: Lowering, source: Buffer, target: Buffer) -> None:
    def emit(f: Builder, site: Site) -> None:
        moves.copy_bytes(f, site.writes[0], site.reads[0], target.size, 4)

    lowering.steps.append(Step(lowering.layers[-1], [Port(source)], [Port(target)], Form(emit), is_copy=True))


def rearrange(
    lowering: Lowering, sources: Sequence[Value], picks: Array, out: Value, border: Array | None = None
) -> None:
    """`picks` has the `positions` that the output takes, counted through all the sources."""
    picks, size, height = picks.ravel(), width(out.dtype), height_of(out.type)
    starts = np.cumsum([1, *(x.type.size for x in sources)])
    which = np.searchsorted(starts, picks, "right") - 1
    used = [i for i in np.unique(which).tolist() if i >= 0]
    places, counts = picks - starts[np.maximum(which, 0)], np.append(np.diff(starts), 0)[which]
    is_only = len(used) == 1 and which.min() >= 0
    if is_only and np.array_equal(places, np.arange(counts[0])) and not sources[used[0]].is_state:
        lowering.buffers[out] = lowering.buffer(sources[used[0]])
        return

    def emitter(count: int, alignment: int) -> Emit:
        copies = [moves.factored(at := np.flatnonzero(which[:count] == i), places[at], size) for i in used]

        def emit(f: Builder, site: Site) -> None:
            if border is not None and which.min() < 0:
                moves.fill(f, site.writes[0], word=moves.pattern(border), count=count * size, unit=alignment)
            for source, (loops, firsts) in zip(site.reads, copies, strict=True):
                moves.move(f, site.writes[0], source, loops, firsts, alignment)

        return emit

    within = (places - np.arange(height).repeat(len(picks) // height) * (counts // height)) * (which >= 0)
    pattern = np.stack([which, within]).reshape(2, height, -1)
    has_rows = height > 1 and not (counts % height).any() and (pattern == pattern[:, :1]).all()
    has_rows = has_rows and ((within >= 0) & (within < np.maximum(counts // height, 1))).all()
    rows, lag = each_row(height if has_rows else 1), 1.0
    if is_only:  # how far the writing gets ahead of the earliest element that is still to be read
        ahead = np.arange(1, len(picks) + 1) / len(picks) - np.minimum.accumulate(places[::-1])[::-1] / counts[0]
        lag = float(ahead.max()) + 16 / (len(picks) * size)
    row_alignment = math.gcd(4, *(each.type.nbytes // height for each in (out, *(sources[i] for i in used))))
    by_row = Form(emitter(len(picks) // height, row_alignment)) if has_rows else None
    reads = [lowering.port(sources[i], rows) for i in used]
    lowering.add(reads, [lowering.port(out, rows)], Form(emitter(len(picks), 4), lag=max(lag, 0)), by_row, rows.inputs)


@lowers(ops.Reshaping)
def reshape(op: ops.Reshaping, node: Node, lowering: Lowering) -> None:
    if (x := node.operands[0]).is_state:
        copy(lowering, lowering.buffer(x), lowering.buffer(node.output))
    else:
        lowering.buffers[node.output] = lowering.buffer(x)


@lowers(DataMovement)
def movement(op: Operator, node: Node, lowering: Lowering) -> None:
    first, sources, inputs = node.outputs[0].type, list[Value](), list[Value | None]()
    border = ops.Pad().border(first, None)
    for i, x in enumerate(node.inputs):
        if x and op.role(i) is Role.FILL and x.data is not None and x.dtype.bits <= 32:
            border, x = x.data, Value.constant(np.zeros(x.shape, np.int32))
        elif x and op.role(i) in (Role.DATA, Role.FILL):
            if isinstance(op, ops.Concat) and first.is_quantized and x.type.quantization != first.quantization:
                raise refusal(why=" with inputs of different scales")
            sources.append(x)
            x = Value.constant(positions(x, 1 + sum(each.type.size for each in sources[:-1])))
        elif x and x.data is None:
            raise refusal(why=f", since '{x.name}' is known only at run time")
        inputs.append(x)
    numbered = replace(
        node, inputs=tuple(inputs), outputs=tuple(Value(TensorType(DType.INT32, v.shape)) for v in node.outputs)
    )
    for out, picks in zip(node.outputs, ops.evaluate(numbered), strict=True):
        if out.type.size:
            rearrange(lowering, sources, picks, out, border)


@lowers(ops.Gather, ops.GatherNd, ops.EmbeddingLookup)
def gather(op: Operator, node: Node, lowering: Lowering) -> None:
    (x, indices), out = node.operands_as(Role.DATA, Role.INDICES), node.output
    if out.dtype is not x.dtype:
        raise refusal(x, out)
    if indices.data is not None:
        movement(op, node, lowering)
        return
    batch, axis, depth = 0, 0, indices.shape[-1] if isinstance(op, ops.GatherNd) else 1
    if isinstance(op, ops.Gather):
        batch, axis = op.batch_dims + indices.rank * (op.batch_dims < 0), resolve_axis(op.axis, x.rank)
    shape = math.prod(x.shape[:batch]), math.prod(x.shape[batch:axis]), math.prod(indices.shape[batch:]) // depth
    run = math.prod(x.shape[axis + depth :]) * width(x.dtype)

    def emit(f: Builder, site: Site) -> None:
        sizes = x.shape[axis : axis + depth]
        moves.gather(
            f, *site.writes, *site.reads, dtype=indices.dtype, shape=shape, sizes=sizes, run=run, unit=math.gcd(run, 4)
        )

    lowering.add_whole([x, indices], [out], emit)


@lowers(ops.UpdateSlice)
def update_slice(op: ops.UpdateSlice, node: Node, lowering: Lowering) -> None:
    (x, part, start), size = node.operands, width(node.output.dtype)
    if start.data is not None:
        movement(op, node, lowering)
        return
    strides = [each * size for each in strides_of(x.shape)]
    room = tuple(zip(np.subtract(x.shape, part.shape).tolist(), strides, strict=True))
    steps = tuple(strides[:-1]), tuple(each * size for each in strides_of(part.shape)[:-1])
    loops = moves.Moves(part.shape[-1] * size, min(size, 4), part.shape[:-1], steps)

    def emit(f: Builder, site: Site) -> None:
        moves.copy_bytes(f, site.writes[0], site.reads[0], x.type.nbytes, 4)
        moves.update(f, site.writes[0], *site.reads[1:], dtype=start.dtype, room=room, moves=loops)

    lowering.add_whole(node.operands, node.outputs, emit)
