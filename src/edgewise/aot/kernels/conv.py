"""Convolutions and dense layers: for each few pixels, gather their patches and stream all the weights past them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.aot.code import Builder, Constant, Core, Kind, Var, kernel
from edgewise.aot.kernels.epilogue import Epilogue, Layer, Target, by_lanes, padded_to
from edgewise.aot.kernels.patches import Patch, by_edge
from edgewise.aot.kernels.products import Method, method_for
from edgewise.graph import Array, DType
from edgewise.ops.window import WindowAxis
from edgewise.units import align

_EACH_BYTE = 0x01010101
_NIBBLE_OFFSET = 0x78
"""Added to an int4 that is stored 8 higher, it gives the same number 128 higher."""


@dataclass(frozen=True)
class _Shape:
    method: Method
    epilogue: Epilogue
    channels: int
    pitch: int
    """Elements of an output pixel."""
    packed_words: tuple[int, ...]
    """Of a whole tile's int4 weights, and of the last tile's."""

    @property
    def gathered(self) -> int:
        return 0 if self.method.is_direct else align(self.method.scratch, 4)

    @property
    def scratch(self) -> int:
        return self.gathered + 8 * max(self.packed_words, default=0)


class Convolution:
    """One row of a layer, ready to be called. A dense layer is a row of pixels with a window of one."""

    def __init__(self, core: Core, layer: Layer, columns: WindowAxis, groups: int = 1) -> None:
        epilogue, (channels, rows, _, depth) = Epilogue.of(layer), layer.weights.shape
        self.core, self.groups, count = epilogue.core_for(core), groups, channels // groups
        patch = Patch(rows, columns, depth, depth * groups, layer.x.dtype, layer.zero_point)
        parts = [layer.channels(slice(first, first + count)) for first in range(0, channels, count)]
        methods = {method_for(self.core, patch, part, epilogue) for part in parts}
        method = min(methods, key=lambda each: getattr(each, "merges", False))
        tiles = [_tiles(self.core, method, epilogue, part) for part in parts]
        self.stream = Constant(b"".join(each.tobytes() for part in tiles for each, _ in part), layer.name)
        self.shape = _Shape(method, epilogue, count, channels, tuple(words for _, words in tiles[0] if words))
        self.scratch = self.shape.scratch
        self.pixels = method.tile[0]
        """How many it may have written before it has read all that they need."""

    def __call__(self, f: Builder, out: Sequence[Var], rows: Sequence[Var], scratch: Var) -> None:
        """`out` is followed by the tail's other operand, if there is one."""
        shape, patch = self.shape, self.shape.method.patch
        with f.targeting(self.core):
            for group in f.count(self.groups, "group") if self.groups > 1 else [0]:
                stream = f.address(self.stream) + group * (len(self.stream.content) // self.groups)
                outs = [each + group * (shape.channels * shape.epilogue.stored.bits // 8) for each in out]
                sources = [row + group * (patch.depth * patch.width) for row in rows]
                conv(f, stream, *outs, *sources, *[scratch] * bool(self.scratch), shape=shape)


def _tiles(core: Core, method: Method, epilogue: Epilogue, layer: Layer) -> list[tuple[Array, int]]:
    """The bytes of the whole tiles and of the last, each with the words of its int4 weights."""
    total, size, found = len(layer.weights), method.tile[1], []
    whole = total // size * size
    for first, stop, channels in ((0, whole, size), (whole, total, total - whole)):
        if first == stop:
            continue
        part, count = layer.channels(slice(first, stop)), (stop - first) // channels
        arranged = np.ascontiguousarray(method.arranged(part.weights.reshape(count, channels, -1)))
        weights, vectored = (
            padded_to(arranged.reshape(count, -1).view(np.uint8), 4),
            channels // core.lanes * core.lanes,
        )
        starts = method.starts(epilogue.bias_words(part).reshape(count, -1))[:, : None if method.takes_bias else 0]
        pieces = [np.ascontiguousarray(starts).view(np.uint8), weights]
        if layer.is_int4:
            nibbles = padded_to((weights ^ 128 - method.weight_offset) - _NIBBLE_OFFSET, 8).reshape(count, -1, 2, 4)
            pieces = [(nibbles[:, :, 0] | nibbles[:, :, 1] << 4).reshape(count, -1), pieces[0]]
        for lanes, chosen in ((core.lanes, slice(vectored)), (1, slice(vectored, None))):
            words = epilogue.words(part, core, lanes, has_bias=not method.takes_bias)
            pieces.append(by_lanes(words.reshape(count, channels, -1)[:, chosen], lanes))
        found.append((np.hstack(pieces), pieces[0].shape[1] // 4 * layer.is_int4))
    return found


@kernel
def conv(f: Builder, stream: Var, *pointers: Var, shape: _Shape) -> None:
    method, patch, columns = shape.method, shape.method.patch, shape.method.patch.columns
    outs = len(pointers) - patch.rows - bool(shape.scratch)
    target, rows, scratch = Target(f, shape.epilogue, pointers[:outs]), pointers[outs:], pointers[-1]
    pixel_bytes, whole = patch.pitch * patch.width, columns.outputs // method.tile[0] * method.tile[0]
    at = f.copy(rows[0] if method.is_direct else -columns.before * pixel_bytes)
    for pixels in f.blocks(columns.outputs, method.tile[0]):
        if not method.is_direct:
            _gather(
                f,
                method,
                rows,
                at,
                scratch,
                pixels,
                range(whole) if pixels == method.tile[0] else range(whole, columns.outputs),
            )
        _multiply(f, shape, at if method.is_direct else scratch, f.copy(stream), target, scratch, pixels)
        target.advance(pixels * shape.pitch - shape.channels)
        at.advance(pixels * patch.step * method.is_direct)


def _gather(f: Builder, method: Method, rows: Sequence[Var], at: Var, scratch: Var, pixels: int, xs: range) -> None:
    patch, slot = method.patch, f.copy(scratch)
    for _ in f.repeat(pixels):
        for x in by_edge(f, patch.columns, xs, at, patch.pitch * patch.width):
            target = f.copy(slot)
            for run in patch.runs(x):
                method.gather(f, rows[run.row] + (at + run.start * patch.width), target, run, pixels)
        at.advance(patch.step)
        slot.advance(method.slot)


def _multiply(f: Builder, shape: _Shape, x: Var, stream: Var, target: Target, scratch: Var, pixels: int) -> None:
    method, size = shape.method, shape.method.tile[1]
    given = method.prepare(f, x, pixels)
    for channels in f.blocks(shape.channels, size):
        weights = stream
        if shape.packed_words:
            weights = f.copy(scratch + shape.gathered)
            _unpack(f, stream, f.copy(weights), shape.packed_words[0 if channels == size else -1], method.weight_offset)
        if method.takes_bias:
            given = f.take_words(stream, align(channels, 2))
        sums = method.sums(f, f.copy(x), weights, (pixels, channels), given)
        vectored = channels // f.core.lanes * f.core.lanes
        with target.tile(channels, hoists=f.core.lanes > 1):
            for c in (*range(0, vectored, f.core.lanes), *range(vectored, channels)):
                if c < vectored and f.core.lanes > 1:
                    lanes = ([sums[c + i, p] for i in range(f.core.lanes)] for p in range(pixels))
                    totals = [f.emit("gather_lanes", *each, kind=Kind.VECTOR) for each in lanes]
                else:
                    totals = [sums[c, p] for p in range(pixels)]
                places = [p * shape.pitch + c for p in range(pixels)]
                shape.epilogue.write(f, stream, totals, places, target, has_bias=not method.takes_bias)


def _unpack(f: Builder, stream: Var, target: Var, words: int, weight_offset: int) -> None:
    for turns in f.blocks(words, 4):
        for _ in range(turns):
            word = f.take(DType.INT32, stream)
            for shift in (0, 4):
                raised = (word >> shift & 15 * _EACH_BYTE) + _NIBBLE_OFFSET * _EACH_BYTE
                f.put(DType.INT32, target, raised ^ (128 - weight_offset) * _EACH_BYTE)
