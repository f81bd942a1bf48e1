"""How a window of a recording becomes a model's input: what a user asks for, and the record that it resolves to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from edgewise.data.arrays import squeezed
from edgewise.errors import InputError
from edgewise.graph import Array, TensorType
from edgewise.units import align, format_shape, parse_ms

KINDS = ("log-mel", "mfcc", "micro", "raw", "standardize")
CONVENTIONS = ("mlperf", "torchaudio")
USUAL_RATE, FULL_SCALE, MICRO_CHANNELS = 16000, 32768, 40
MOST_FFT = 8192
Length = int | str | None
"""In samples, or a time such as "30ms"."""
_DECIBELS = 10 / math.log(10)


@dataclass(frozen=True)
class Features:
    """A choice of front end. What is left out follows from the model's record, or else from the shape of its input.

    Args:
        kind: log-mel, mfcc or micro for sound; standardize for sensors; or raw for either.
        sample_rate: In Hz.
        convention: mlperf or torchaudio.
        window, stride: What one run sees, and the step between the windows of a long recording. Each is a number of
            samples, or a time such as "1s".
        frame, hop: The same for the spectrogram's frames.
        frames, mels: How many of each.
        band: The lowest and highest frequency, in Hz.
        columns, label_column: The sensor channels of a CSV file, and its column of labels.
        mean, std: For standardizing, for each channel.
    """

    kind: str | None = None
    sample_rate: int | None = None
    convention: str | None = None
    window: Length = None
    stride: Length = None
    frame: Length = None
    hop: Length = None
    frames: int | None = None
    mels: int | None = None
    band: Sequence[float] | None = None
    columns: Sequence[str] | None = None
    label_column: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None


@dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """All that the features depend on. Lengths are in samples."""

    kind: str
    sample_rate: int | None
    """None for sensors."""
    samples: int
    """Of one window."""
    frames: int
    features: int
    """Of each frame."""
    is_transposed: bool = False
    """The input has the features first, and time last."""
    convention: str | None = None
    frame: int = 1
    hop: int = 1
    fft: int = 0
    mels: int = 0
    band: tuple[float, float] = (0, 0)
    mel_scale: Literal["tensorflow", "htk", "slaney"] = "tensorflow"
    power: Literal[1, 2] = 1
    log_offset: float = 0
    log_floor: float = 0
    log_gain: float = 1
    """A band's energy e becomes log_gain * ln(max(e + log_offset, log_floor))."""
    is_orthonormal: bool = False
    """Of the DCT. TensorFlow's has a first coefficient that is sqrt(2) times as large."""
    is_centered: bool = False
    normalizes: bool = False
    top_db: float = 0
    """These three need the whole clip: to mirror its ends, to divide it by its peak, and to limit its range."""
    taper: tuple[float, ...] = ()
    filters: tuple[tuple[int, tuple[float, ...]], ...] = ()
    """Where they came from a model: the window function, and each band's first bin and weights."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    columns: tuple[str, ...] = ()
    label_column: str | None = None

    def __post_init__(self) -> None:
        """A record comes from a file, and C is made from it."""
        is_sized = min(self.samples, self.frames, self.features, self.frame, self.hop, self.sample_rate or 1) > 0
        numbers = (*self.band, self.log_offset, self.log_floor, self.log_gain, self.top_db, *self.mean, *self.std)
        if self.kind not in KINDS or not (is_sized and self.samples < 2**24 and all(map(math.isfinite, numbers))):
            raise InputError("the front end's sizes must be positive and finite; check its flags")
        if not all(self.std) or {len(self.mean), len(self.std)} - {1, self.features}:
            raise InputError(f"--mean and --std need one number, or {self.features}, and no --std of zero")
        if self.used > self.samples + self.fft * self.is_centered or self.is_centered * self.fft >= 2 * self.samples:
            raise InputError(
                f"{self.frames} frames do not lie within {self.samples:,} samples; change --window or --hop"
            )
        if self.is_spectral:
            self._check_spectrum()

    def _check_spectrum(self) -> None:
        if not (32 < self.frame <= self.fft <= MOST_FFT) or self.fft % 2 or len(self.taper) not in (0, self.frame):
            raise InputError(
                f"a frame of {self.frame:,} samples cannot be used; give an even --frame from 34 to {MOST_FFT}"
            )
        if self.kind == "micro" and self.fft.bit_count() > 1:
            raise InputError("the micro front end needs an FFT whose size is a power of two")
        if not (self.features <= self.mels <= 1024) or (self.kind != "mfcc" and self.mels != self.features):
            raise InputError(
                f"{self.mels} mel bands cannot give {self.features} features a frame; change --mels or --frames"
            )
        fit = (0 <= first <= first + len(weights) <= self.fft // 2 + 1 for first, weights in self.filters)
        if self.filters and not (all(fit) and len(self.filters) == self.mels):
            raise InputError("the front end's filters do not suit its spectrum")
        nyquist = (self.sample_rate or 0) / 2 - 1e-3 * (self.kind == "micro")
        if not (self.filters or 0 <= self.band[0] < self.band[1] <= nyquist):
            raise InputError(f"--band must rise within 0 to {nyquist:.0f} Hz, which is half the sample rate")

    @property
    def is_spectral(self) -> bool:
        return self.kind in KINDS[:3]

    @property
    def is_causal(self) -> bool:
        """A frame does not depend on what follows it, so a live stream gives the same features as a clip."""
        return not (self.is_centered or self.normalizes or self.top_db)

    @property
    def used(self) -> int:
        """From the start of the first frame to the end of the last."""
        return (self.frames - 1) * self.hop + self.frame

    @property
    def channels(self) -> int:
        """Of the recording."""
        return 1 if self.sample_rate else self.features

    @property
    def flags(self) -> str:
        convention = f" --convention={self.convention}" if self.convention else ""
        return f"--features={self.kind}{convention}" + (
            f" --sample-rate={self.sample_rate}" if self.sample_rate else ""
        )

    @property
    def summary(self) -> str:
        if self.sample_rate is None:
            columns = ", ".join(self.columns) or f"{self.features} channels"
            return f"{self.kind}{'d' * (self.kind != 'raw')} windows of {self.frames:,} rows of {columns}"
        clip = f"{self.samples / self.sample_rate:.3g} s at {self.sample_rate:,} Hz"
        if not self.is_spectral:
            return f"raw samples, {clip}"
        frame, hop = (1000 * each / self.sample_rate for each in (self.frame, self.hop))
        return (
            f"{self.features} {self.kind} features for {self.frames} frames of {frame:.3g} ms, "
            f"{hop:.3g} ms apart, from {clip}"
        )

    def arranged(self, features: Array, tensor: TensorType) -> Array:
        """From [..., frames, features] to the input's shape, after any leading axes."""
        turned = features.swapaxes(-1, -2) if self.is_transposed else features
        return turned.reshape(*features.shape[:-2], *tensor.shape)


def length_of(length: Length, rate: int | None, flag: str) -> int | None:
    if length is None:
        return None
    if str(length).strip().isdecimal() and int(length) > 0:
        return int(length)
    if rate is None or not str(length).strip().endswith("s") or (count := round(parse_ms(length) * rate / 1000)) < 1:
        raise InputError(
            f"{flag} {length} is not a length; give a number of "
            + ("samples, or a time such as 30ms" if rate else "rows")
        )
    return count


def for_sound(asked: Features, tensor: TensorType, *, is_channels_first: bool) -> FrontEnd:
    kind, rate, convention = (
        asked.kind or "",
        USUAL_RATE if asked.sample_rate is None else asked.sample_rate,
        asked.convention,
    )
    if not 1000 <= rate <= 384_000:
        raise InputError(f"--sample-rate {rate} is not a rate of sound; give hertz, as in 16000")
    if convention not in (None, *CONVENTIONS) or (convention and kind not in KINDS[:2]):
        raise InputError(f"--convention is {' or '.join(CONVENTIONS)}, and is for log-mel and mfcc")
    if kind == "raw":
        if len(squeezed(tensor.shape)) > 1:
            raise InputError(
                f"its input is {format_shape(tensor.shape)}, which is not one row of samples; choose other --features"
            )
        std = FULL_SCALE if tensor.dtype.is_float or tensor.is_quantized else 1
        return FrontEnd(kind=kind, sample_rate=rate, samples=tensor.size, frames=tensor.size, features=1, std=(std,))
    is_anomaly = convention == "mlperf" and kind == "log-mel"
    usual = (10, 13) if kind == "mfcc" else (asked.mels or (128 if is_anomaly else MICRO_CHANNELS),)
    frames, features, is_transposed = _layout(
        tensor, asked.frames, usual, prefers_time_last=is_channels_first or convention == "torchaudio"
    )
    fields: dict[str, Any] = {"frame": round(0.03 * rate), "hop": round(rate * (0.02 if 25 <= frames <= 66 else 0.01))}
    if kind == "micro":
        fields |= {"band": (125, min(7500, 0.475 * rate))}
    elif convention == "torchaudio":  # MelSpectrogram, AmplitudeToDB and MFCC, as they come
        fields |= {"frame": 400, "hop": 200, "band": (0, rate / 2), "mel_scale": "htk", "power": 2, "is_centered": True}
        fields |= {"log_floor": 1e-10, "log_gain": _DECIBELS, "is_orthonormal": True, "top_db": 80 * (kind == "mfcc")}
    elif is_anomaly:  # librosa's mel spectrogram in decibels
        fields |= {"frame": 1024, "hop": 512, "band": (0, rate / 2), "mel_scale": "slaney", "power": 2}
        fields |= {"log_offset": 2.0**-52, "log_gain": _DECIBELS}
    else:  # keyword spotting, with tf.signal
        fields |= {"band": (20, min(4000 if kind == "mfcc" else 7600, rate / 2)), "log_offset": 1e-6}
        fields |= {"normalizes": convention == "mlperf"}
    frame, window = (
        length_of(asked.frame, rate, "--frame") or fields["frame"],
        length_of(asked.window, rate, "--window"),
    )
    overhang = 0 if convention == "torchaudio" else frame
    spread = max((window - overhang) // (frames - 1), 1) if window and frames > 1 else fields["hop"]
    hop = length_of(asked.hop, rate, "--hop") or (
        fields["hop"] if window and (window - overhang) // fields["hop"] == frames - 1 else spread
    )
    fields |= {
        "frame": frame,
        "hop": hop,
        "fft": frame if convention == "torchaudio" else 1 << (frame - 1).bit_length(),
    }
    if asked.band is not None and len(asked.band) != 2:
        raise InputError("--band is two frequencies, as in 20,4000")
    fields["band"] = tuple(map(float, asked.band or fields["band"]))
    mels = asked.mels or (features if kind != "mfcc" else max(128 if convention == "torchaudio" else 40, features))
    samples = window or align((frames - 1) * hop + overhang, hop)
    fields |= {"samples": samples, "frames": frames, "features": features, "mels": mels}
    return FrontEnd(kind=kind, sample_rate=rate, convention=convention, is_transposed=is_transposed, **fields)


def for_sensors(asked: Features, tensor: TensorType, columns: Sequence[str], channels: int | None) -> FrontEnd:
    """`channels` is how many the data has, if there is any. Its mean and deviation are still to be found."""
    window = length_of(asked.window, None, "--window")
    sizes = squeezed(tensor.shape)
    channels = channels or (tensor.size // window if window else min(sizes) if len(sizes) == 2 else 1)
    rows = tensor.size // max(channels, 1)
    if rows * channels != tensor.size or (len(sizes) > 1 and sorted(sizes) != sorted((rows, channels))):
        named = f" ({', '.join(columns)})" if columns else ""
        raise InputError(
            f"its input is {format_shape(tensor.shape)}, "
            f"which does not hold rows of {channels} channels{named}; choose them with --columns"
        )
    if window not in (None, rows):
        raise InputError(
            f"its input holds {rows:,} rows of {channels} channels, not {window:,}; "
            "leave out --window, or resize it with --shape"
        )
    found = FrontEnd(
        kind=asked.kind or "raw", sample_rate=None, samples=rows, frames=rows, features=channels, columns=tuple(columns)
    )
    given = {name: tuple(map(float, each)) for name in ("mean", "std") if (each := getattr(asked, name)) is not None}
    return replace(found, is_transposed=len(sizes) == 2 and sizes[0] != rows, label_column=asked.label_column, **given)  # type: ignore[arg-type]


def _layout(
    tensor: TensorType, frames: int | None, usual: Sequence[int], *, prefers_time_last: bool
) -> tuple[int, int, bool]:
    """Frames, features, and whether time is last. `usual` are likely counts of features."""
    sizes, shape = squeezed(tensor.shape), format_shape(tensor.shape)
    if len(sizes) == 2 and (frames is None or frames in sizes):
        is_likely = [size in usual for size in sizes]
        is_last = is_likely[0] if is_likely[0] != is_likely[1] else prefers_time_last
        is_last = is_last if frames is None or sizes[0] == sizes[1] else sizes[1] == frames
        return (sizes[1], sizes[0], True) if is_last else (sizes[0], sizes[1], False)
    frames = next((tensor.size // each for each in usual if tensor.size % each == 0), 0) if frames is None else frames
    if len(sizes) != 1 or frames < 1 or tensor.size % frames:
        remedy = "say how many frames it holds with --frames" if len(sizes) <= 2 else "name a model for sound"
        raise InputError(f"its input is {shape}, which is not clearly frames of features; {remedy}")
    return frames, tensor.size // frames, False
