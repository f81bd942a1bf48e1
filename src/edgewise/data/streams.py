"""Running a streaming model: each run's state is the last run's output, and the first run's is zero."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgewise.data.datasets import Data
from edgewise.data.preprocessing import PixelFormat
from edgewise.data.samples import Samples, open_samples
from edgewise.graph import Array, Value

Run = Callable[[Sequence[Array]], list[Array]]
Links = Mapping[int, int]
"""For each input that is state, the position of its output."""


class FedBack:
    """Runs on real numbers, with the state in the place of whatever those inputs are given."""

    def __init__(self, run: Run, links: Links) -> None:
        self._run, self._links = run, links
        self._state: dict[int, Array] = {}

    def completed(self, inputs: Sequence[Array]) -> list[Array]:
        """As the next run would take them."""
        return [self._state.get(i, np.zeros_like(x)) if i in self._links else x for i, x in enumerate(inputs)]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = self._run(self.completed(inputs))
        self._state = {i: outputs[j] for i, j in self._links.items()}
        return outputs


def fed(inputs: Sequence[Value], links: Links, aliases: Mapping[str, int]) -> tuple[list[Value], dict[str, int]]:
    """The inputs that the data gives, and their other names."""
    places = [i for i in range(len(inputs)) if i not in links]
    return [inputs[i] for i in places], {name: places.index(i) for name, i in aliases.items() if i in places}


def with_zero_state(inputs: Sequence[Value], links: Links, arrays: Sequence[Array]) -> list[Array]:
    """The arrays are for the other inputs."""
    given = iter(arrays)
    kinds = (np.float32 if value.type.is_quantized else value.dtype.numpy for value in inputs)
    return [np.zeros(inputs[i].shape, kind) if i in links else next(given) for i, kind in enumerate(kinds)]


def open_frames(
    data: Data, inputs: Sequence[Value], links: Links, format: PixelFormat, most: int, aliases: Mapping[str, int]
) -> Samples:
    """The first frames, in order of time and with zeros for the state. With no links, samples from all over."""
    if not links:
        return open_samples(data, inputs, format, most, aliases)
    given, names = fed(inputs, links, aliases)
    frames = open_samples(data, given, format, most, names, is_consecutive=True)
    frames.constant = [inputs.index(given[i]) for i in frames.constant]
    return frames.mapped(lambda arrays: with_zero_state(inputs, links, arrays))


def replayed(frames: Samples, run: Run, links: Links) -> Samples:
    """Each frame with the state that the model has by then. Going back in time runs it again from the start."""
    stream, now = FedBack(run, links), 0

    def read(time: int) -> list[Array]:
        nonlocal stream, now
        if time < now:
            stream, now = FedBack(run, links), 0
        for earlier in range(now, time):
            stream(frames[earlier])
        now = time
        return stream.completed(frames[time])

    return frames.read_by(read) if links else frames
