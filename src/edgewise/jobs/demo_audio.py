"""Make recordings of whistles, train a small network on them, and compile it with its front end."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgewise import ops
from edgewise.data.sound_files import as_pcm
from edgewise.errors import InputError
from edgewise.graph import Array, Model
from edgewise.jobs.export import ExportResult, export
from edgewise.jobs.fit import FitResult, fit
from edgewise.jobs.load import save
from edgewise.jobs.train import TrainResult, train
from edgewise.results import Result

TARGET, RATE, CLASSES = "nrf52840", 16000, ("falling", "noise", "rising", "steady")
_EACH, _EPOCHS = 60, 25


@dataclass(frozen=True)
class AudioDemoResult(Result):
    model: Path
    data: Path
    trained: TrainResult
    fitted: FitResult
    exported: ExportResult


def demo_audio(folder: Path) -> AudioDemoResult:
    import soundfile

    rng, data, model = np.random.default_rng(0), folder / "whistles", folder / "untrained.tflite"
    try:
        for name in CLASSES:
            (data / name).mkdir(parents=True, exist_ok=True)
            for number in range(_EACH):
                soundfile.write(data / name / f"{number}.wav", as_pcm(whistle(name, rng)), RATE)
    except (OSError, soundfile.SoundFileError) as error:
        raise InputError(f"{folder}: cannot write recordings here ({error}); choose another folder with -o") from None
    save(listener(), model)
    trained = train(
        model, data, folder / "trained.tflite", features="log-mel", epochs=_EPOCHS, batch_size=16, learning_rate=0.01
    )
    fitted = fit(trained.output, TARGET, folder / "whistles.tflite", data=data, standalone=True)
    return AudioDemoResult(
        model, data, trained, fitted, export(fitted.output, TARGET, folder / "firmware", standalone=True)
    )


def whistle(kind: str, rng: np.random.Generator) -> Array:
    """One second of faint noise, with half a second of a tone whose pitch moves as the name says."""
    along, levels = np.linspace(0, 1, RATE // 2), rng.normal(0, rng.uniform(0.002, 0.02), RATE)
    if kind != "noise":
        hertz = rng.uniform(800, 2000) * 2 ** ({"rising": 1.5, "falling": -1.5, "steady": 0}[kind] * (along - 0.5))
        tone = rng.uniform(0.1, 0.6) * np.sin(np.pi * along) ** 2 * np.sin(2 * np.pi * np.cumsum(hertz) / RATE)
        levels[rng.integers(RATE // 2) :][: len(tone)] += tone
    return levels


def listener() -> Model:
    """For 49 frames of 24 bands, with seeded random weights."""
    net, conv = ops.Builder("whistles"), ops.Conv(stride=(2, 2), activation=ops.Activation.RELU)
    x = net.input((1, 49, 24, 1), name="features")
    for seed, channels in enumerate((8, 16, 16)):
        x = net.layer(
            conv, x, ops.initial_weights(conv, (channels, 3, 3, x.shape[3]), seed=seed), np.zeros(channels, np.float32)
        )
    x = net.apply(ops.Mean(), x, [1, 2])
    x = net.layer(ops.Dense(), x, np.zeros((len(CLASSES), 16), np.float32), np.zeros(len(CLASSES), np.float32))
    return net.model(net.apply(ops.Softmax(), x, name="scores"))
