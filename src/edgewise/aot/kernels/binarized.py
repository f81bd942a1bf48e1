"""Larq's binarized layers: 32 products are one XOR and a population count. No Cortex-M has an instruction for that."""

from dataclasses import dataclass

from edgewise.aot.code import Builder, Var, kernel
from edgewise.aot.kernels import reals
from edgewise.aot.kernels.patches import Patch, by_edge, taps_within
from edgewise.graph import DType

_WORD, _BITS = DType.INT32, 32
_SUMMED = 8
"""Words whose counts are added in bytes before those are added up."""


@dataclass(frozen=True)
class BinaryLayer:
    patch: Patch
    """In words."""
    channels: int
    bits: int
    """That one filter reads of an input pixel."""
    pads_with_ones: bool
    dtype: DType
    bounds: tuple[float, float]
    zero_point: int


def _differences(f: Builder, x: Var | None, weights: Var, words: int, total: Var) -> None:
    """Adds how many bits differ. Without x, it is all zeros."""
    for turns in f.blocks(words, _SUMMED):
        in_bytes = f.copy(0)
        for _ in f.repeat(turns):
            bits = f.take(_WORD, weights)
            bits = bits if x is None else bits ^ f.take(_WORD, x)
            in_bytes.advance(_counts_by_byte(bits))
        halves = (in_bytes & 0x00FF00FF) + (in_bytes >> 8 & 0x00FF00FF)
        total.advance((halves & 0xFFFF) + (halves >> 16))


def _counts_by_byte(bits: Var) -> Var:
    """Hacker's Delight, section 5-1. The pairs are added with XOR and AND, since C's signed sums must not overflow."""
    odd, even = bits.shift_in_zeros(1) & 0x55555555, bits & 0x55555555
    pairs = (odd ^ even) | (odd & even) << 1
    nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    return nibbles + (nibbles >> 4) & 0x0F0F0F0F


@kernel
def binary_conv(f: Builder, out: Var, stream: Var, *rows: Var, layer: BinaryLayer) -> None:
    """Each channel's weights are followed by its threshold, or by its multiplier and bias. A row of padding is zeros.

    In groups, they are preceded by the group's offset.
    The rows are followed by a mask with a bit for each that is not padding.
    """
    patch, columns, pixel = layer.patch, layer.patch.columns, 4 * layer.patch.pitch
    at, real_rows = f.copy(-columns.before * pixel), rows[-1]
    for _ in f.repeat(columns.outputs):
        for x in by_edge(f, columns, range(columns.outputs), at, pixel):
            weights, within = f.copy(stream), taps_within(columns, x)
            for count in f.blocks(layer.channels, _BITS):
                packed = f.copy(0)
                for bit in f.count(count):
                    dot = _dot(f, layer, weights, rows[:-1], real_rows, at, within)
                    if layer.dtype is _WORD:
                        differing = patch.rows * columns.taps * layer.bits - dot
                        packed.set(packed | f.test(differing, ">", 2 * f.take(_WORD, weights)) << bit)
                    else:
                        _put_real(f, layer, out, dot, weights)
                if layer.dtype is _WORD:
                    f.put(_WORD, out, packed)
        at.advance(patch.step)


def _dot(
    f: Builder, layer: BinaryLayer, weights: Var, rows: tuple[Var, ...], real_rows: Var, at: Var, within: list[int]
) -> Var:
    patch, dot = layer.patch, f.copy(0)
    at = at + f.take(_WORD, weights) if patch.depth < patch.pitch else at
    taps = range(patch.columns.taps) if layer.pads_with_ones else within
    for i, row in enumerate(rows):
        differing = f.copy(0)
        for tap in range(patch.columns.taps):
            if tap in taps:
                source = row + (at + 4 * patch.pitch * tap * patch.columns.dilation) if tap in within else None
                _differences(f, source, weights, patch.depth, differing)
            else:
                weights.advance(4 * patch.depth)
        share = len(taps) * layer.bits - 2 * differing
        dot.advance(share if layer.pads_with_ones else share * (real_rows >> i & 1))
    return dot


def _put_real(f: Builder, layer: BinaryLayer, out: Var, dot: Var, stream: Var) -> None:
    real = f.clamp(f.convert(dot, DType.FLOAT32), *layer.bounds) * f.take(DType.FLOAT32, stream) + f.take(
        DType.FLOAT32, stream
    )
    if not layer.dtype.is_float:
        low, high = (float(end - layer.zero_point) for end in layer.dtype.limits)
        real = f.convert(reals.round_half_away(f, f.clamp(real, low, high)), _WORD) + layer.zero_point
    f.put(layer.dtype, out, real)


@kernel
def pack_signs(f: Builder, out: Var, x: Var, *, dtype: DType, shape: tuple[int, int], zero_point: int) -> None:
    for _ in f.repeat(shape[0]):
        for count in f.blocks(shape[1], _BITS):
            packed = f.copy(0)
            for bit in f.count(count):
                element = f.take(dtype, x)
                packed.set(packed | (element if dtype is DType.BOOL else f.test(element, "<", zero_point)) << bit)
            f.put(_WORD, out, packed)


@kernel
def unpack_signs(
    f: Builder, out: Var, x: Var, *, dtype: DType, shape: tuple[int, int], clear: int, raised: int
) -> None:
    """`clear` and `raised` are the bits of the element that stands for each."""
    for _ in f.repeat(shape[0]):
        for count in f.blocks(shape[1], _BITS):
            packed = f.take(_WORD, x)
            for bit in f.count(count):
                f.put(dtype, out, (-(packed >> bit & 1) & (clear ^ raised)) ^ clear)
