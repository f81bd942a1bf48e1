"""Rounding each layer's weights so that its output changes least, instead of each weight to the nearest step.

The weights are rounded an input at a time, and the later ones make up for each error as far as the inputs are
correlated (Frantar and others, GPTQ, arXiv 2210.17323). That needs only the inputs' second moments.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from edgewise import ops
from edgewise.graph import Array, DType, Node, Value
from edgewise.ops.qparams import weight_qparams

_MAX_DEPTH = 4608
"""Inputs of one filter. The work grows with the cube."""
_ROWS = 256
"""Positions that are taken from each sample."""
_BLOCK = 64
_DAMPING = 0.01


def rounded_weights(
    formats: Mapping[Node, DType], runs: Iterable[Mapping[Value, Array]], *, per_tensor_dense: bool
) -> dict[Node, Array]:
    """For layers with those formats of weights: real weights that lie on their steps. Each run has their inputs."""
    layers = [node for node in formats if isinstance(node.op, ops.Linear) and _filters(node).shape[2] <= _MAX_DEPTH]
    seen: dict[Node, list[Array]] = {node: [] for node in layers}
    rng = np.random.default_rng(0)
    for run in runs:
        for node in layers:
            seen[node].append(_patches(node, run[node.operands[0]], rng))
    found = {}
    for node in layers:
        weights, is_depthwise = node.operands[1].array, isinstance(node.op, ops.DepthwiseConv)
        axis = None if per_tensor_dense and isinstance(node.op, ops.Dense) else 3 * is_depthwise
        filters, rows = _filters(node), np.concatenate(seen.pop(node), 1).astype(np.float64)
        scales = np.array(weight_qparams(weights, formats[node], axis).scales)
        steps = np.broadcast_to(scales, filters.shape[0] * filters.shape[1]).reshape(*filters.shape[:2], 1)
        real = (steps * _compensated(filters / steps, rows.mT @ rows, len(rows[0]), formats[node].limits[1])).astype(
            np.float32
        )
        found[node] = (real.reshape(weights.shape[3], -1).T if is_depthwise else real).reshape(weights.shape)
    return found


def _filters(node: Node) -> Array:
    """[groups, filters of a group, inputs of a filter]."""
    x, weights = node.operands[0], node.operands[1].array
    if isinstance(node.op, ops.DepthwiseConv):
        return weights.reshape(-1, weights.shape[3]).T.reshape(x.shape[3], weights.shape[3] // x.shape[3], -1)
    groups = x.shape[3] // weights.shape[3] if isinstance(node.op, ops.Conv) else 1
    return weights.reshape(groups, len(weights) // groups, -1)


def _patches(node: Node, x: Array, rng: np.random.Generator) -> Array:
    """[groups, positions, inputs of a filter]."""
    groups, _, depth = _filters(node).shape
    if not isinstance(node.op, ops.Convolution):
        rows = x.reshape(-1, depth)
        return rows[rng.permutation(len(rows))[:_ROWS]][None]
    count = node.output.type.size // node.output.shape[3]
    at = np.unravel_index(rng.permutation(count)[:_ROWS], node.output.shape[:3])
    taps = np.stack([seen[at] for _, _, seen in node.op.window(*node.operands).views(x, 0)], 1)
    return taps.reshape(*taps.shape[:2], groups, -1).transpose(2, 0, 1, 3).reshape(groups, -1, depth)


def _compensated(steps: Array, moments: Array, count: int, most: int) -> Array:
    depth = steps.shape[2]
    # Few samples show correlations that are not there, so they are trusted less.
    ridge = np.trace(moments, axis1=1, axis2=2)[:, None, None] / depth * _DAMPING * max(depth / count * 10, 1) + 1e-30
    factor = np.linalg.cholesky(np.linalg.inv(moments + ridge * np.eye(depth))).mT
    is_peak, peaks = np.abs(steps) > most - 1e-3, np.sign(steps) * most  # they stay, since the scale follows from them
    for start in range(0, depth, _BLOCK):
        stop = min(start + _BLOCK, depth)
        errors = np.zeros((*steps.shape[:2], stop - start))
        for i in range(start, stop):
            whole = np.where(is_peak[..., i], peaks[..., i], np.clip(np.round(steps[..., i]), -most, most))
            errors[..., i - start] = (steps[..., i] - whole) / factor[:, None, i, i]
            steps[..., i + 1 : stop] -= errors[..., i - start, None] * factor[:, None, i, i + 1 : stop]
            steps[..., i] = whole
        steps[..., stop:] -= errors @ factor[:, start:stop, stop:]
    return steps
