"""Depthwise convolution: for each few pixels and each channel, the window slides over elements that are loaded once.

With the DSP extension, two rows are packed into one register, so that SMLAD does two taps at a time.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from edgewise.aot.code import Builder, Constant, Core, Cursor, Isa, Kind, Var, kernel
from edgewise.aot.kernels.elementwise import in_lanes
from edgewise.aot.kernels.epilogue import Epilogue, Layer, Target, by_lanes, padded_to
from edgewise.aot.kernels.patches import Patch, taps_within
from edgewise.graph import Array, DType
from edgewise.ops.window import WindowAxis
from edgewise.units import ceil_div

_PIXELS = {Isa.PORTABLE: 4, Isa.V6M: 5, Isa.DSP: 5, Isa.HELIUM: 3}
"""As many sums as the registers hold beside the taps."""


class Depthwise:
    """One row of a layer, ready to be called."""

    scratch = 0

    def __init__(self, core: Core, layer: Layer, columns: WindowAxis) -> None:
        self.epilogue, (channels, rows) = Epilogue.of(layer), layer.weights.shape[:2]
        self.core = self.epilogue.core_for(core)
        self.patch = Patch(rows, columns, channels, channels, layer.x.dtype, layer.zero_point)
        vectored = channels // self.core.lanes * self.core.lanes
        parts = ((self.core.lanes, slice(vectored)), (1, slice(vectored, channels)))
        streams = (
            self._stream(layer.channels(part), lanes) for lanes, part in parts if part.indices(channels)[0] < part.stop
        )
        self.stream = Constant(b"".join(each.tobytes() for each in streams), layer.name)
        self.pixels = columns.outputs

    def __call__(self, f: Builder, out: Sequence[Var], rows: Sequence[Var], scratch: Var) -> None:
        with f.targeting(self.core):
            depthwise(f, f.address(self.stream), *out, *rows, patch=self.patch, epilogue=self.epilogue)

    def _stream(self, layer: Layer, lanes: int) -> Array:
        weights, count, pieces = layer.weights[..., 0], len(layer.weights) // lanes, []
        for rows, taps in _passes(self.core, self.patch, lanes):
            part = weights[:, rows[0] : rows[-1] + 1, taps[0] : taps[-1] + 1]
            if _pairs(self.core, lanes):
                part = padded_to(part.swapaxes(1, 2).reshape(count, -1), 2).astype(np.int16)
            else:
                part = (
                    part.reshape(count, lanes, -1)
                    .swapaxes(1, 2)
                    .astype(np.float32 if part.dtype.kind == "f" else np.int8)
                )
            pieces.append(np.ascontiguousarray(part).reshape(count, -1).view(np.uint8))
        has_bias = not self.core.is_thumb2
        starts = self.epilogue.bias_words(layer)[:, : None if self.core.is_thumb2 else 0]
        words = self.epilogue.words(layer, self.core, lanes, has_bias=has_bias)
        first, last = (by_lanes(each.reshape(count, lanes, each.shape[1]), lanes) for each in (starts, words))
        return np.hstack([first, padded_to(np.hstack(pieces), 4), last])


def _pairs(core: Core, lanes: int) -> bool:
    return core.is_thumb2 and lanes == 1


def _passes(core: Core, patch: Patch, lanes: int) -> Iterator[tuple[range, range]]:
    """The rows and the taps whose weights are in registers together."""
    height, taps = 2 if _pairs(core, lanes) else 1, patch.columns.taps
    for first in range(0, patch.rows, height):
        rows = range(first, min(first + height, patch.rows))
        most = 8 // len(rows) + 1 if _pairs(core, lanes) else 7 if core.isa is Isa.PORTABLE else 3
        size = ceil_div(taps, ceil_div(taps, most))
        yield from ((rows, range(tap, min(tap + size, taps))) for tap in range(0, taps, size))


@kernel
def depthwise(f: Builder, stream: Var, *pointers: Var, patch: Patch, epilogue: Epilogue) -> None:
    columns, channels = patch.columns, patch.depth
    target, rows = Target(f, epilogue, pointers[: -patch.rows]), pointers[-patch.rows :]
    most = 2 if f.core.is_compact else _PIXELS[f.isa] - (f.isa is Isa.DSP and columns.taps > 4)
    size = ceil_div(columns.outputs, ceil_div(columns.outputs, most))
    within = [tuple(taps_within(columns, x)) for x in range(columns.outputs)]
    at, moved, x = f.copy(0), 0, 0
    for tile, alike in itertools.groupby(within[x : x + size] for x in range(0, columns.outputs, size)):
        # `at` is the first element that the tile reads, so that no pointer is ever before its row.
        first = min((p * columns.stride + taps[0] * columns.dilation for p, taps in enumerate(tile) if taps), default=0)
        start, count = (x * columns.stride - columns.before + first) * channels * patch.width, len(list(alike))
        at.advance(start - moved)
        for _ in f.repeat(count):
            weights = f.copy(stream)
            for (lanes,) in in_lanes(f, channels, f.core.lanes):
                sums = _sums(f, patch, epilogue.kind, tile, first, lanes, weights, rows, at)
                with target.tile(lanes):
                    places = range(0, len(tile) * channels, channels)
                    epilogue.write(f, weights, sums, places, target, has_bias=not f.core.is_thumb2)
                at.advance(lanes * patch.width)
            at.advance(len(tile) * patch.step - channels * patch.width)
            target.advance((len(tile) - 1) * channels)
        x, moved = x + count * len(tile), start + count * len(tile) * patch.step


def _sums(
    f: Builder,
    patch: Patch,
    kind: Kind,
    tile: Sequence[Sequence[int]],
    first: int,
    lanes: int,
    stream: Var,
    pointers: Sequence[Var],
    at: Var,
) -> list[Var]:
    columns, is_paired = patch.columns, _pairs(f.core, lanes)
    kind, dtype = Kind.VECTOR if lanes > 1 else kind, DType.FLOAT32 if kind is Kind.FLOAT else DType.INT8
    if f.core.is_thumb2:
        sums = [f.take(DType.INT32, stream, lanes)] * len(tile)
    else:
        sums = [f.copy(0, kind, "high" if f.isa is Isa.V6M else "any") for _ in tile]
    weights, taken = Cursor(stream), 0
    for rows, taps in _passes(f.core, patch, lanes):
        if is_paired:
            factors = f.take_words(stream, ceil_div(len(rows) * len(taps), 2))
        elif lanes > 1:
            factors = [f.take(dtype, stream, lanes) for _ in taps]
        else:
            factors = [weights.load(dtype, taken + i * dtype.bits // 8) for i in range(len(taps))]
            taken += len(taps) * dtype.bits // 8
        cursors = [Cursor(pointers[row] + at) for row in rows]
        uses = sorted((p * columns.stride + tap * columns.dilation, p, tap) for p in range(len(tile)) for tap in taps)
        for column, group in itertools.groupby(uses, lambda use: use[0]):
            users = [(p, tap - taps[0], tap in tile[p]) for _, p, tap in group]
            if users[0][2]:
                x, *below = (
                    each.load(patch.dtype, (column - first) * patch.depth * patch.width, lanes) for each in cursors
                )
                x = f.emit("pair", x, *below) if below else x
            elif patch.zero_point:
                x = f.copy(
                    patch.zero_point % 2**16 * 0x10001 if is_paired else patch.zero_point,
                    Kind.VECTOR if lanes > 1 else Kind.INT,
                )
            else:
                continue
            for p, i, _ in users:
                if is_paired and len(rows) == 2:
                    sums[p] = f.emit("dot", x, factors[i], sums[p])
                elif is_paired:
                    sums[p] = f.emit("half_product", x, factors[i // 2], sums[p], detail=i % 2)
                elif f.isa is Isa.V6M:
                    f.accumulate(sums[p], x, factors[i])
                else:
                    product = x * factors[i]
                    sums[p] = sums[p] + (f.convert(product, DType.INT64) if kind is Kind.LONG else product)
    weights.move_to(taken + -taken % 4)
    return sums
