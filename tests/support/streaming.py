"""Small streaming and recurrent networks in ONNX, and running quantized files as firmware would."""

import numpy as np

from support.onnx_models import noise, parsed, runtime_outputs
from support.runtimes import _micro

DENOISER = """net (float[1, 8, 1] frame, float[1, 8, 3] cache_in, float[1, 1, 12] hidden_in)
        => (float[1, 1, 4] gains, float[1, 8, 3] cache_out, float[1, 1, 12] hidden_out) {
    window = Concat <axis = 2> (cache_in, frame)
    newest = Slice(window, one, four, two)
    cache_out = ScatterND(cache_in, everywhere, newest)
    features = Conv(window, filters)
    step = Transpose <perm = [2, 0, 1]> (features)
    sequence, hidden_out = GRU <hidden_size = 12, linear_before_reset = 1> (step, w, r, , , hidden_in)
    gains = MatMul(hidden_out, last)
}"""


def denoiser():
    """A convolution over the last four frames, whose cache is updated by assignment, and then a GRU."""
    weights = {"filters": noise(6, 8, 4) / 6, "w": noise(1, 36, 6) / 2, "r": noise(1, 36, 12) / 4, "last": noise(12, 4)}
    places = {"one": [1], "four": [4], "two": [2], "everywhere": np.moveaxis(np.indices((1, 8, 3)), 0, -1)}
    return parsed(DENOISER, **weights, **{name: np.array(each) for name, each in places.items()}).SerializeToString()


def recurrent(kind, steps, direction="forward", batch=1):
    gates, count = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind], 1 + (direction == "bidirectional")
    text = f"""net (float[{steps}, {batch}, 3] x)
        => (float[{steps}, {count}, {batch}, 8] y, float[{count}, {batch}, 8] last) {{
        y, last = {kind} <hidden_size = 8, direction = "{direction}"> (x, w, r, b)
    }}"""
    shapes = {"w": (count, gates * 8, 3), "r": (count, gates * 8, 8), "b": (count, gates * 16)}
    return parsed(text, **{name: noise(*shape) / 4 for name, shape in shapes.items()}).SerializeToString()


def in_onnx_runtime(content, frames, states=()):
    """All the outputs after each frame. The last inputs are the last outputs of the run before."""
    results = []
    for frame in frames:
        results.append(runtime_outputs(content, [frame, *states]))
        states = results[-1][len(results[-1]) - len(states) :]
    return [np.stack(each) for each in zip(*results, strict=True)]


def in_micro(path, result, frames, *, resets=False):
    """The same, by a report's ports. The state's bytes are copied back as they are."""
    runtime, (first, *others) = _micro().Interpreter.from_bytes(path.read_bytes(), arena_size=2**22), result.inputs
    states, results = [np.full(port.shape, port.zero_point or 0, port.dtype) for port in others], []
    for frame in frames:
        if resets:
            runtime.reset()
        for i, array in enumerate([as_stored(frame, first), *states]):
            runtime.set_input(array, i)
        runtime.invoke()
        outputs = [runtime.get_output(i).copy() for i in range(len(result.outputs))]
        results.append([*map(as_real, outputs, result.outputs)])
        states = outputs[len(outputs) - len(states) :]
    return [np.stack(each) for each in zip(*results, strict=True)]


def as_stored(array, port):
    array = array.transpose(port.axes) if port.axes else array
    steps = np.clip(np.round(array / port.scale) + port.zero_point, *port.dtype.limits) if port.scale else array
    return np.ascontiguousarray(steps, port.dtype)


def as_real(array, port):
    array = (array.astype(np.float32) - port.zero_point) * port.scale if port.scale else array
    return array.transpose(np.argsort(port.axes)) if port.axes else array


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
