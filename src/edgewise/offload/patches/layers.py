"""Layers with weights, rewritten as plain convolutions."""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.graph import Node, Value
from edgewise.offload.patches.site import Patch, Site, essence
from edgewise.ops.common import integers

_MAX_FOLDED = 4
"""A batch normalization that is decomposed takes a few operators."""


def dense_as_convolution(site: Site) -> Patch | None:
    """Each row is a pixel; or, with channels first, an image of one pixel."""
    core = site.core
    if core is None or not isinstance(core.op, ops.Dense) or len(site.computed) != 1:
        return None
    (x,), (_, weights, *biases) = site.computed, core.operands
    if any(value.data is None for value in (weights, *biases)) or x.dtype.is_float != weights.dtype.is_float:
        return None
    channels, depth = weights.shape
    rows = x.type.size // depth
    image = site.reshape(x, (rows, depth, 1, 1) if site.around.channels_first else (1, rows, 1, depth))
    filters = Value(
        weights.type.reshaped((channels, 1, 1, depth)), weights.name, weights.array.reshape(channels, 1, 1, depth)
    )
    sums = np.float32 if x.dtype.is_float else np.int64 if x.dtype.bits == 16 else np.int32
    op, qparams = ops.Conv(padding="valid", activation=core.op.activation), site.node.outputs[0].type.quantization
    return site.finish(
        site.on_image(op, image, filters, biases[0] if biases else np.zeros(channels, sums), quantization=qparams)
    )


def undilated(site: Site) -> Patch | None:
    """The gaps between the taps become weights of zero."""
    core = site.core
    if core is None or not isinstance(core.op, ops.Convolution) or core.op.dilation == (1, 1):
        return None
    _, weights, *biases = core.operands
    if weights.data is None or len(site.computed) != 1:
        return None
    (down, across), (outputs, height, width, inputs) = core.op.dilation, weights.shape
    zero = weights.type.quantization.zero_points[0] if weights.type.quantization else 0
    spread = np.full((outputs, (height - 1) * down + 1, (width - 1) * across + 1, inputs), zero, weights.data.dtype)
    spread[:, ::down, ::across] = weights.data
    filters = Value(weights.type.reshaped(spread.shape), weights.name, spread)
    image = site.reshape(site.computed[0], site.image_shape(*core.operands[0].shape))
    return site.finish(site.on_image(replace(core.op, dilation=(1, 1)), image, filters, *biases))


def dilation_from_batches(site: Site) -> Patch | None:
    """SpaceToBatch -> Conv -> BatchToSpace, which is how TensorFlow writes a dilated convolution."""
    if not isinstance(site.node.op, ops.BatchToSpace) or len(chain := _chain_before(site, site.node, 2)) < 2:
        return None
    cut, conv = chain
    if not isinstance(cut.op, ops.SpaceToBatch) or not isinstance(conv.op, ops.Convolution):
        return None
    (x, *cutting), weaving = cut.operands, site.node.operands[1:]
    if x.rank != 4 or any(value.data is None for value in (*cutting, *weaving)) or conv.op.padding != "valid":
        return None
    block, borders = integers(cutting[0]), (cutting[1].array - weaving[1].array).tolist()
    if len(block) != 2 or block != integers(weaving[0]) or conv.op.stride != (1, 1) or conv.op.dilation != (1, 1):
        return None
    op = replace(conv.op, dilation=(block[0], block[1]), padding=(tuple(borders[0]), tuple(borders[1])))
    is_sound = min(map(min, borders)) >= 0 and x.type.quantization == cut.output.type.quantization
    return _convolved(site, op, x, conv.operands[1:], chain) if is_sound else None


def folded_convolution(site: Site) -> Patch | None:
    """The site ends a run of a pad, a convolution, and scales, shifts and clamps that its weights can take up."""
    for chain in (_chain_before(site, site.node, length) for length in range(_MAX_FOLDED, 0, -1)):
        pieces = site.pieces_of([*chain, site.node]) if chain and _has_convolution([*chain, site.node]) else []
        if len(pieces) == 1 and (core := essence(pieces)) and isinstance(core.op, ops.Convolution):
            x, *constants = core.operands
            if patch := _convolved(site, core.op, x, constants, chain):
                return patch
    return None


def _has_convolution(nodes: list[Node]) -> bool:
    return sum(isinstance(node.op, ops.Convolution) for node in nodes) == 1


def _chain_before(site: Site, node: Node, length: int) -> list[Node]:
    """Up to so many nodes, each of which is read only by the next."""
    chain: list[Node] = []
    while len(chain) < length:
        computed = [value for value in node.operands if not (value.is_constant or value in site.around.constants)]
        if (
            len(computed) != 1
            or computed[0] not in site.around.sole_readers
            or computed[0] not in site.around.producers
        ):
            break
        chain.insert(0, node := site.around.producers[computed[0]])
    return chain


def _convolved(site: Site, op: ops.Convolution, x: Value, constants: list[Value], covers: list[Node]) -> Patch | None:
    """TFLite has only `same` and `valid` padding."""
    window = op.window(x, constants[0])
    for padding in ("valid", "same"):
        named = replace(op, padding=padding)
        fits = padding == "same" or not (window.rows.is_padded or window.columns.is_padded)
        if fits and named.window(x, constants[0]) == window:
            return site.finish(site.on_image(named, x, *constants), covers=covers)
    return None


def blocks_as_transpose(site: Site) -> Patch | None:
    """Between [rows, columns, block, block * channels] and [rows, block, columns, block * channels]."""
    core = site.core
    if core is None or not isinstance(core.op, ops.DepthToSpace | ops.SpaceToDepth) or site.around.channels_first:
        return None
    (x,), block, is_spreading = core.operands, core.op.block, isinstance(core.op, ops.DepthToSpace)
    batch, rows, columns, depth = (x if is_spreading else core.output).shape
    middle = (columns, block) if is_spreading else (block, columns)
    return site.finish(
        site.apply(ops.Transpose(), site.reshape(x, (batch * rows, *middle, depth // block)), [0, 2, 1, 3])
    )
