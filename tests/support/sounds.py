"""Made-up recordings, and a front end's C in a shared library."""

import ctypes
import subprocess

import numpy as np

from edgewise import Builder
from edgewise.data.front_ends import Features, for_sound
from edgewise.formats import firmware
from edgewise.graph import DType, Graph, TensorType

from support.systems import require_gcc

SOURCES = {"net_features.h": "features.h", "net_features.c": "features.c"}


def speech_like(count, seed=0, loudest=12000):
    """int16: gliding tones in noise, whose loudness swells and dies away."""
    rng, along = np.random.default_rng(seed), np.arange(count)
    tones = sum(np.sin(along * rng.uniform(0.05, 1) + (along / 900) ** 2) for _ in range(3))
    swell = np.abs(np.sin(along / rng.uniform(700, 2000))) ** 4
    return np.clip(
        loudest * swell * (tones + rng.normal(0, 0.3, count)) / 3 + rng.normal(0, 3, count), -32768, 32767
    ).astype(np.int16)


def front_for(shape, kind, **asked):
    return for_sound(Features(kind, **asked), TensorType(DType.FLOAT32, shape), is_channels_first=False)


def sources_of(code):
    x = Builder().input(code.tensor.shape)
    return firmware.render("net", Graph([x], [x], []), SOURCES, it={"features": code})


class Compiled:
    """As strict C99. Undefined behavior traps."""

    def __init__(self, folder, tensor):
        require_gcc()
        flags = (
            "-std=c99 -pedantic -O1 -Wall -Wextra -Werror -shared -fPIC -fsanitize=undefined "
            "-fsanitize-undefined-trap-on-error"
        )
        subprocess.run(["gcc", *flags.split(), "net_features.c", "-lm", "-o", "features.so"], cwd=folder, check=True)
        self.library, self.tensor, self.stream = (
            ctypes.CDLL(str(folder / "features.so")),
            tensor,
            np.zeros(2**15, np.int64),
        )

    @classmethod
    def of(cls, code, folder):
        for name, content in sources_of(code).items():
            (folder / name).write_bytes(content)
        return cls(folder, code.tensor)

    def _call(self, name, *arguments):
        given = (
            ctypes.c_size_t(each) if isinstance(each, int) else ctypes.c_void_p(each.ctypes.data) for each in arguments
        )
        return getattr(self.library, f"net_{name}")(*given)

    def whole(self, samples):
        self._call(
            "features", np.ascontiguousarray(samples), found := np.zeros(self.tensor.shape, self.tensor.dtype.numpy)
        )
        return found

    def streamed(self, pieces):
        """The frames that were completed, and the input after the last piece."""
        self._call("stream_reset", self.stream)
        frames = sum(self._call("stream_push", self.stream, np.ascontiguousarray(each), len(each)) for each in pieces)
        self._call("stream_read", self.stream, found := np.zeros(self.tensor.shape, self.tensor.dtype.numpy))
        return frames, found
