"""Build a small network that is too big for its board, and make it fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from edgewise import ops
from edgewise.errors import InputError
from edgewise.files import PathLike
from edgewise.graph import Array, DType, Model, Quantization, Value
from edgewise.jobs.check import CheckReport, check
from edgewise.jobs.fit import FitResult, fit
from edgewise.jobs.load import save
from edgewise.results import Result

if TYPE_CHECKING:
    from edgewise.jobs.demo_audio import AudioDemoResult

TARGET, RAM = "rp2350", "64KiB"
_BLOCKS = ((1, 16), (2, 32), (1, 32), (2, 64), (2, 64))
"""The stride and output channels of each depthwise-separable block."""


@dataclass(frozen=True)
class DemoResult(Result):
    checked: CheckReport
    fitted: FitResult


@overload
def demo(folder: PathLike = ..., *, kind: Literal["vision"] = ...) -> DemoResult: ...
@overload
def demo(folder: PathLike = ..., *, kind: Literal["audio"]) -> "AudioDemoResult": ...
def demo(folder: PathLike = "edgewise-demo", *, kind: str = "vision") -> "DemoResult | AudioDemoResult":
    """Build a small network, and take it through `check` and `fit`.

    Args:
        folder: Where the files are left.
        kind: "audio" makes recordings instead, trains a network on them, and exports it as firmware.
    """
    if kind == "audio":
        from edgewise.jobs.demo_audio import demo_audio

        return demo_audio(Path(folder))
    if kind != "vision":
        raise InputError(f"there is no demo '{kind}'; choose vision or audio")
    path = Path(folder) / "demo.tflite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder ({error.strerror}); choose another with -o") from None
    save(demo_network(), path)
    return DemoResult(check(path, TARGET, ram=RAM), fit(path, TARGET, path.with_suffix(".fitted.tflite"), ram=RAM))


def demo_network() -> Model:
    """A short int8 MobileNet for 96x96 pictures, with seeded random weights."""
    rng, net = np.random.default_rng(0), ops.Builder("demo")
    zero_to_six, relu6 = Quantization.of(6 / 255, -128), ops.Activation.RELU6

    def weights(*shape: int, fan_in: int) -> Array:
        return rng.normal(0, (2 / fan_in) ** 0.5, shape)  # He's scale keeps the activations within their range

    def convolve(x: Value, size: int, stride: int, channels: int, name: str) -> Value:
        filters = weights(channels, size, size, x.shape[3], fan_in=size * size * x.shape[3])
        op = ops.Conv(stride=(stride, stride), activation=relu6)
        return net.layer(op, x, filters, quantization=zero_to_six, name=name)

    x = convolve(net.input((1, 96, 96, 3), DType.INT8, Quantization.of(1 / 64), name="picture"), 3, 2, 8, "stem")
    for number, (stride, channels) in enumerate(_BLOCKS, 1):
        op = ops.DepthwiseConv(stride=(stride, stride), activation=relu6)
        filters = weights(1, 3, 3, x.shape[3], fan_in=9)
        x = net.layer(op, x, filters, quantization=zero_to_six, name=f"block{number}/depthwise")
        x = convolve(x, 1, 1, channels, f"block{number}/pointwise")
    x = net.apply(ops.Mean(), x, [1, 2], name="pooled")
    x = net.layer(ops.Dense(), x, weights(4, 64, fan_in=64), quantization=Quantization.of(1 / 16), name="logits")
    return net.model(net.apply(ops.Softmax(), x, name="scores"))
