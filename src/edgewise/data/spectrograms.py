"""Computing a front end's features, and the tables that firmware needs for the same."""

import functools

import numpy as np

from edgewise.data import micro_features
from edgewise.data.front_ends import FULL_SCALE, FrontEnd
from edgewise.graph import Array


def features_of(front: FrontEnd, samples: Array, noise: Array | None = None) -> Array:
    """From [..., samples, channels] to [..., frames, features]. Sound is int16. More samples give more frames.

    `noise` is the micro front end's estimate, which is updated for the frames that follow.
    """
    if not front.is_spectral:
        return np.asarray((samples - np.array(front.mean)) / np.array(front.std), np.float32)
    pcm, count = samples[..., 0], front.frames + (samples.shape[-2] - front.samples) // front.hop
    if front.is_centered:
        pcm = np.pad(pcm, [*[(0, 0)] * (pcm.ndim - 1), (front.fft // 2,) * 2], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(pcm, front.frame, -1)[..., :: front.hop, :][..., :count, :]
    if front.kind == "micro":
        return np.asarray(micro_features.features_of(front, frames, noise) * micro_features.SCALE, np.float32)
    peak = np.maximum(pcm.max(-1), 1)[..., None, None] if front.normalizes else FULL_SCALE
    spectrum = np.abs(np.fft.rfft(frames * taper(front), front.fft)) / peak
    energies = spectrum**front.power @ mel_filters(front).T
    logs = front.log_gain * np.log(np.maximum(energies + front.log_offset, front.log_floor))
    if front.top_db:
        logs = np.maximum(logs, logs.max((-2, -1), keepdims=True) - front.top_db)
    return np.asarray(logs @ cosines(front).T if front.kind == "mfcc" else logs, np.float32)


@functools.lru_cache(8)
def taper(front: FrontEnd) -> Array:
    """By default a periodic Hann window."""
    return (
        np.array(front.taper) if front.taper else 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(front.frame) / front.frame)
    )


@functools.lru_cache(8)
def mel_filters(front: FrontEnd) -> Array:
    """[bands, bins]. TensorFlow's triangles are straight in mels, and the others in hertz."""
    if front.filters:
        rows = (np.pad(np.array(w, float), (first, front.fft // 2 + 1 - first - len(w))) for first, w in front.filters)
        return np.stack([*rows])
    is_slaney, bins = front.mel_scale == "slaney", np.fft.rfftfreq(front.fft, 1 / (front.sample_rate or 1))
    least, most = _mels(np.array(front.band), is_slaney)
    edges = np.linspace(least, most, front.mels + 2)
    bins, edges = (_mels(bins, False), edges) if front.mel_scale == "tensorflow" else (bins, _hertz(edges, is_slaney))
    low, center, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    triangles = np.maximum(np.minimum((bins - low) / (center - low), (high - bins) / (high - center)), 0)
    return np.asarray(triangles * 2 / (high - low) if is_slaney else triangles)


@functools.lru_cache(8)
def cosines(front: FrontEnd) -> Array:
    """The first rows of the DCT-II."""
    rows, bands = np.arange(front.features)[:, None], np.arange(front.mels)
    gains = np.sqrt(np.where((rows == 0) & front.is_orthonormal, 1, 2) / front.mels)
    return np.asarray(gains * np.cos(np.pi * rows * (bands + 0.5) / front.mels))


def sparse_rows(matrix: Array) -> list[tuple[int, Array]]:
    """For each row, where its weights start, and those up to its last."""
    spans = (np.flatnonzero(row) for row in matrix)
    return [
        (int(at[0]), row[at[0] : at[-1] + 1]) if len(at) else (0, row[:0])
        for row, at in zip(matrix, spans, strict=True)
    ]


def _mels(hertz: Array, is_slaney: bool) -> Array:
    """Slaney's scale is linear up to 1 kHz, which is 15 mels, and then has 27 steps for a factor of 6.4."""
    if is_slaney:
        return np.where(hertz < 1000, hertz * 0.015, 15 + 27 * np.log(np.maximum(hertz, 1) / 1000) / np.log(6.4))
    return np.asarray(1127 * np.log1p(hertz / 700))


def _hertz(mels: Array, is_slaney: bool) -> Array:
    if is_slaney:
        return np.where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))
    return np.asarray(700 * np.expm1(mels / 1127))
