"""Features against SciPy, librosa, PyTorch and pymicro-features, and the C against the Python."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from hypothesis import given, strategies as st
from pymicro_features import MicroFrontend

from edgewise import EdgewiseError, Quantization
from edgewise.data.front_ends import Features, for_sensors
from edgewise.data.pictures import as_stored
from edgewise.data.spectrograms import features_of
from edgewise.formats.firmware import FeatureCode
from edgewise.graph import DType, TensorType

from support.sounds import Compiled, front_for, speech_like
from support.systems import linux_only


def test_mlperfs_mfcc_are_those_of_its_definition():
    """As tf.signal has it: triangles in mels, and a DCT whose first row is not made orthonormal."""
    pcm, front = speech_like(16000), front_for((1, 49, 10, 1), "mfcc", convention="mlperf")
    stft = scipy.signal.ShortTimeFFT(scipy.signal.get_window("hann", 480), 320, 16000, mfft=512)
    magnitudes = np.abs(stft.stft(pcm / pcm.max(), 0, 49, k_offset=240)).T
    mels, edges = 2595 * np.log10(1 + stft.f / 700), np.linspace(*2595 * np.log10(1 + np.array([20, 4000]) / 700), 42)
    bands = np.stack([magnitudes @ np.interp(mels, edges[i : i + 3], [0, 1, 0]) for i in range(40)], -1)
    expected = scipy.fft.dct(np.log(bands + 1e-6))[:, :10] / np.sqrt(80)
    assert front.samples == 16000
    np.testing.assert_allclose(features_of(front, pcm[:, None]), expected, atol=1e-4)


@pytest.mark.oracle
def test_mlperfs_log_mel_is_librosas():
    librosa = pytest.importorskip("librosa")
    front = front_for((1, 640), "log-mel", convention="mlperf")
    pcm = speech_like(front.samples)
    expected = librosa.feature.melspectrogram(y=pcm / 32768, sr=16000, n_fft=1024, hop_length=512, center=False)
    np.testing.assert_allclose(features_of(front, pcm[:, None]), 10 * np.log10(expected.T + 2**-52), atol=1e-3)


@pytest.mark.oracle
@pytest.mark.parametrize("kind", ["log-mel", "mfcc"])
def test_torchaudios_convention_is_pytorchs_stft_with_librosas_htk_filters(kind):
    librosa, torch = map(pytest.importorskip, ("librosa", "torch"))
    front, pcm = front_for((1, 1, 40, 81), kind, convention="torchaudio", mels=40), speech_like(16000, loudest=30000)
    window = torch.hann_window(400, dtype=torch.float64)
    power = torch.stft(torch.tensor(pcm / 32768), 400, 200, window=window, return_complex=True).abs().numpy() ** 2
    bands = librosa.filters.mel(sr=16000, n_fft=400, n_mels=40, htk=True, norm=None) @ power
    expected = librosa.power_to_db(bands, top_db=80 if kind == "mfcc" else None)
    expected = librosa.feature.mfcc(S=expected, n_mfcc=40) if kind == "mfcc" else expected
    assert front.is_transposed and front.samples == 16000
    np.testing.assert_allclose(features_of(front, pcm[:, None]).T, expected, atol=1e-3)


def hard_sounds(seed, count):
    rng = np.random.default_rng(seed)
    square = np.where(np.sin(np.arange(count) * rng.uniform(0.01, 3)) > 0, 32767, -32768)
    kinds = (
        speech_like(count, seed, 10 ** rng.uniform(0, 5)),
        rng.integers(-32768, 32768, count),
        square,
        rng.integers(-1, 2, count),
    )
    return np.choose(np.arange(count) // 1500 % 5, [*kinds, np.zeros(count)]).astype(np.int16)


@linux_only  # its filters depend on the C library's log1pf
@given(st.integers(0, 10**6))
def test_micro_equals_pymicro_features(seed):
    pcm, judge, front = hard_sounds(seed, 16000), MicroFrontend(), front_for((1, 98, 40), "micro")
    expected = [judge.process_samples(each.tobytes()).features for each in pcm.reshape(-1, 160)]
    np.testing.assert_array_equal(features_of(front, pcm[:, None]), [each for each in expected if each])


def grid(shape, scale, zero, dtype=DType.INT8):
    return TensorType(dtype, shape, Quantization.of(scale, zero))


CASES = {
    "mfcc": ("mfcc", grid((1, 49, 10, 1), 0.58, 83), {"sample_rate": 8000}),
    "mlperf": ("mfcc", grid((1, 490), 0.0075, 0, DType.INT16), {"convention": "mlperf"}),
    "log-mel": ("log-mel", TensorType(DType.FLOAT32, (1, 20, 32)), {"frame": 251, "hop": 300}),
    "decibels": ("log-mel", grid((1, 640), 0.39, 89), {"convention": "mlperf"}),
    "torchaudio": ("mfcc", grid((1, 13, 41), 3, 100), {"convention": "torchaudio"}),
    "odd factors": ("log-mel", grid((1, 16, 9), 0.5, 150, DType.UINT8), {"convention": "torchaudio", "frame": 462}),
    "micro": ("micro", TensorType(DType.FLOAT32, (1, 1960)), {}),
    "micro at 8 kHz": ("micro", grid((1, 40, 60), 0.1017, -128), {"sample_rate": 8000}),
    "raw": ("raw", TensorType(DType.INT16, (1, 300, 1)), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_c_agrees_whole_and_frame_by_frame(case, tmp_path):
    kind, tensor, asked = CASES[case]
    front, rng = front_for(tensor.shape, kind, **asked), np.random.default_rng(0)
    compiled = Compiled.of(FeatureCode(front, tensor), tmp_path)
    tolerance = (
        0 if (tensor.dtype.is_float and kind == "micro") or kind == "raw" else 2e-3 if tensor.dtype.is_float else 1
    )

    def assert_agrees(found, features):
        expected = as_stored(front.arranged(features[-front.frames :], tensor), tensor)
        np.testing.assert_allclose(found.astype(float), expected.astype(float), 0, tolerance)

    for seed in range(4):
        pcm = (hard_sounds if kind == "micro" else lambda seed, count: speech_like(count, seed))(
            seed, 2 * front.samples
        )[:, None]
        clip = pcm[: front.samples] * (seed > 0)
        assert_agrees(compiled.whole(clip), features_of(front, clip))
        if front.is_causal:
            frames, found = compiled.streamed(np.split(pcm, np.sort(rng.integers(len(pcm), size=40))))
            longer = np.pad(pcm, ((0, front.samples), (0, 0)))
            assert frames == 1 + (len(pcm) - front.frame) // front.hop
            assert_agrees(found, features_of(front, longer)[:frames])
    if front.is_causal:
        assert_agrees(compiled.streamed([])[1], features_of(front, 0 * clip))


def test_the_c_standardizes_each_channel(tmp_path):
    tensor, asked = grid((1, 3, 20), 0.02, 0), Features("standardize", mean=(1, -2, 900), std=(2, 0.5, 30))
    rows = (np.random.default_rng(0).normal(size=(27, 3)) * asked.std + asked.mean).astype(np.float32)
    compiled = Compiled.of(FeatureCode(for_sensors(asked, tensor, ["x", "y */", "z"], 3), tensor), tmp_path)
    expected = np.clip((rows - asked.mean) / asked.std / 0.02, -128, 127).T
    np.testing.assert_allclose(compiled.whole(rows)[0], expected[:, :20], 0, 0.51)
    np.testing.assert_allclose(compiled.streamed([rows[:5], rows[5:]])[1][0], expected[:, 7:], 0, 0.51)


@pytest.mark.parametrize(
    ("shape", "kind", "asked", "sizes"),
    [
        ((1, 49, 10, 1), "mfcc", {"sample_rate": 8000}, (49, 10, 240, 160, 8000, False)),
        ((1, 1960), "micro", {}, (49, 40, 480, 320, 16000, False)),
        ((1, 3, 40), "micro", {}, (3, 40, 480, 160, 800, False)),
        ((1, 1, 40, 98), "log-mel", {}, (98, 40, 480, 160, 16000, True)),
        ((1, 64, 32), "log-mel", {"frames": 32, "window": "2s", "frame": "64ms"}, (32, 64, 1024, 999, 32000, True)),
    ],
)
def test_sizes_follow_the_input(shape, kind, asked, sizes):
    front = front_for(shape, kind, **asked)
    assert (front.frames, front.features, front.frame, front.hop, front.samples, front.is_transposed) == sizes


@pytest.mark.parametrize(
    ("shape", "kind", "asked", "cause"),
    [
        ((1, 96, 96, 3), "mfcc", {}, "not clearly frames of features"),
        ((1, 997), "mfcc", {}, "--frames"),
        ((1, 490), "mfcc", {"band": (0, 9000)}, "half the sample rate"),
        ((1, 490), "mfcc", {"sample_rate": 16}, "give hertz"),
        ((1, 490), "mfcc", {"hop": "20Hz"}, "not a length"),
        ((1, 490), "mfcc", {"window": "0.5s", "hop": "20ms"}, "do not lie within"),
        ((1, 1960), "micro", {"convention": "mlperf"}, "is for log-mel and mfcc"),
    ],
)
def test_a_front_end_that_cannot_be_names_its_cause(shape, kind, asked, cause):
    with pytest.raises(EdgewiseError, match=cause):
        front_for(shape, kind, **asked)
