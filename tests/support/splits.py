"""Small networks to split, and chains of segments run as Coral's runner would run them."""

import numpy as np

import edgewise
from edgewise import Builder, ops

from support.runtimes import litert


def dense_chain(path, widths=(8, 8, 8, 8, 8), *, skip=False):
    """Float layers named layer0, layer1 and so on. With `skip`, the first one's result is added to the last's."""
    rng, net = np.random.default_rng(0), Builder()
    values = [net.input((1, widths[0]), name="x")]
    for number, width in enumerate(widths[1:]):
        values.append(net.layer(ops.Dense(), values[-1], rng.normal(size=(width, values[-1].shape[1]))))
        values[-1].name = f"layer{number}"
    edgewise.save(net.model(net.apply(ops.Add(), values[1], values[-1]) if skip else values[-1]), path)
    return path


def profile(path, times):
    path.write_text("index,ms\n" + "".join(f"{index},{ms}\n" for index, ms in enumerate(times)))
    return path


def files_of(result):
    return [result.manifest.with_name(segment.file) for segment in result.segments]


def chained(files, inputs, run=litert):
    """Asserts that runner's rules on the way."""
    graphs, unread = [edgewise.load(file).graph for file in files], set()
    tensors = dict(zip((value.name for value in graphs[0].inputs), inputs, strict=True))
    written = [value.name for graph in graphs for value in graph.outputs if value not in graph.inputs]
    assert len({*tensors, *written}) == len(tensors) + len(written) and all(written)
    for file, graph in zip(files, graphs, strict=True):
        outputs = run(file.read_bytes(), [tensors[value.name] for value in graph.inputs])
        unread -= {value.name for value in graph.inputs}
        assert graph is not graphs[-1] or not unread
        unread |= {value.name for value in graph.outputs}
        tensors |= dict(zip((value.name for value in graph.outputs), outputs, strict=True))
    return outputs


def assert_identical(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
