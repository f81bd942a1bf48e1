"""Taking a log-mel spectrogram out of an ONNX model, to be its front end.

The graph gives the STFT, the mel matrix and the logarithm. What lies between them is spelled in many ways, so it is
found by running that part on a probe: each candidate front end must give the same numbers.
"""

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgewise.data.arrays import squeezed
from edgewise.data.front_ends import FULL_SCALE, FrontEnd
from edgewise.data.spectrograms import features_of, sparse_rows, taper
from edgewise.errors import InputError, UnsupportedError
from edgewise.graph import Array

_TOLERANCE = 5e-3
"""Of a natural logarithm."""


def without_spectrogram(content: bytes, shape: Sequence[int], rate: int) -> tuple[bytes, FrontEnd]:
    """The model from the logarithm on, for a first input of that shape."""
    model = onnx.load_from_string(content)
    graph = model.graph
    stft, product, log = _chain(graph.node)
    constants = {each.name for each in graph.initializer}
    signal, *others = (each for each in graph.input if each.name not in constants)
    after = _needed(graph.node, [each.name for each in graph.output], [log.output[0]])
    # Sizes that the rest takes from the part that goes.
    early = {signal.name, *(name for node in _needed(graph.node, log.input, ()) for name in node.output)}
    sizes = [node for node in after if node.op_type in ("Shape", "Size") and node.input[0] in early]
    after = _needed(graph.node, [each.name for each in graph.output], [log.output[0], *(n.output[0] for n in sizes)])
    if others or any(signal.name in node.input for node in after):
        raise _unrecognized("the model reads more than its spectrogram")
    rng, count = np.random.default_rng(0), int(np.prod(shape))
    pcm = np.rint(rng.normal(0, 1, count) * np.geomspace(6000, 0.4, count)).astype(np.int16)
    wanted = [
        log.output[0],
        product.output[0],
        *filter(None, (*product.input, *stft.input[1:])),
        *(n.output[0] for n in sizes),
    ]
    seen, silent = (_run(model, signal, wanted, (each / FULL_SCALE).reshape(shape)) for each in (pcm, 0 * pcm))
    logs = seen[log.output[0]]
    for front in _candidates(stft, product, seen, float(np.exp(silent[log.output[0]].astype(float)).mean()), pcm, rate):
        ours = features_of(front, pcm[:, None])
        ours = ours.T if front.is_transposed else ours
        if squeezed(logs.shape) == squeezed(ours.shape) and np.abs(ours.ravel() - logs.ravel()).max() < _TOLERANCE:
            break
    else:
        raise _unrecognized("it is not a logarithm of mel bands of the spectrum's magnitude or power")
    read = {name for node in after for name in node.input}
    kept = [
        *(each for each in graph.initializer if each.name in read),
        *(numpy_helper.from_array(seen[n.output[0]], n.output[0]) for n in sizes),
    ]
    features = helper.make_tensor_value_info(log.output[0], onnx.TensorProto.FLOAT, logs.shape)
    graph.CopyFrom(helper.make_graph(after, graph.name, [features], graph.output, kept))
    return model.SerializeToString(), front


def _chain(nodes: Sequence[onnx.NodeProto]) -> tuple[onnx.NodeProto, onnx.NodeProto, onnx.NodeProto]:
    found: list[onnx.NodeProto] = []
    reached: set[str] = set()
    for node in nodes:
        if (
            len(found) < 3
            and node.op_type == ("STFT", "MatMul", "Log")[len(found)]
            and (not found or reached & {*node.input})
        ):
            found, reached = [*found, node], {*node.output}
        elif reached & {*node.input}:
            reached |= {*node.output}
    if len(found) < 3:
        raise _unrecognized("no mel matrix and logarithm follow it")
    return found[0], found[1], found[2]


def _needed(nodes: Sequence[onnx.NodeProto], results: Collection[str], given: Collection[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(results), []
    for node in reversed(nodes):
        if wanted.intersection(node.output).difference(given):
            kept.append(node)
            wanted.update(node.input)
    return kept[::-1]


def _run(model: onnx.ModelProto, signal: onnx.ValueInfoProto, names: Sequence[str], levels: Array) -> dict[str, Array]:
    from onnx.reference import ReferenceEvaluator

    unique = list(dict.fromkeys(names))
    outputs = [*map(helper.make_empty_tensor_value_info, unique)]
    nodes, column = [], numpy_helper.from_array(np.array([1, -1, 1], np.int64), "probe/column")
    for node in _needed(model.graph.node, unique, ()):
        if node.op_type == "STFT":  # PyTorch leaves out the signal's last axis, which the evaluator needs
            nodes.append(helper.make_node("Reshape", [node.input[0], column.name], ["probe/signal"]))
            node = copy.deepcopy(node)
            node.input[0] = "probe/signal"
        nodes.append(node)
    part = helper.make_graph(nodes, "probe", [signal], outputs, [*model.graph.initializer, column])
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(helper.make_model(part, opset_imports=model.opset_import)).run(
                None, {signal.name: levels.astype(np.float32)}
            )
    except Exception as error:  # the evaluator raises whatever NumPy does
        raise _unrecognized(f"it cannot be run on {levels.size:,} samples ({type(error).__name__})") from None
    return dict(zip(unique, map(np.asarray, results), strict=True))


def _candidates(
    stft: onnx.NodeProto, product: onnx.NodeProto, seen: Mapping[str, Array], least: float, pcm: Array, rate: int
) -> Iterator[FrontEnd]:
    _, hop, window, size = (seen.get(name) for name in (*stft.input, "", "")[:4])
    if hop is None or (window is None and size is None) or not 0 < least < np.inf:
        return
    shaped = np.ones(np.asarray(size).item()) if window is None else window.ravel()
    bins, bands = len(shaped) // 2 + 1, seen[product.output[0]]
    for is_left, is_centered, power, is_floor, is_last in itertools.product((False, True), repeat=5):
        matrix = np.squeeze(seen[product.input[not is_left]]).astype(float)
        if matrix.ndim != 2 or (matrix := matrix if is_left else matrix.T).shape[1] != bins:
            continue
        frames, mels = bands.size // len(matrix), len(matrix)
        try:
            sizes = {"samples": len(pcm), "frames": frames, "features": mels, "mels": mels, "hop": int(hop.ravel()[0])}
            front = FrontEnd(
                kind="log-mel",
                sample_rate=rate,
                frame=len(shaped),
                fft=len(shaped),
                power=2 if power else 1,
                is_centered=is_centered,
                is_transposed=is_last,
                filters=_filters(matrix),
                log_floor=1e-30,
                **sizes,  # type: ignore[arg-type]
            )
        except InputError:
            continue
        front = front if np.allclose(taper(front), shaped, 0, 1e-6) else replace(front, taper=_rounded(shaped))
        # The model may scale its samples or its spectrum.
        gain = bands.sum(dtype=float) / np.exp(features_of(front, pcm[:, None]), dtype=float).sum()
        scaled = _filters(matrix * (1 if abs(gain - 1) < 1e-4 else gain))
        (least,) = _rounded(np.array([least]), 4)
        yield replace(front, filters=scaled, log_floor=least * is_floor, log_offset=least * (not is_floor))


def _filters(matrix: Array) -> tuple[tuple[int, tuple[float, ...]], ...]:
    return tuple((first, _rounded(weights)) for first, weights in sparse_rows(matrix))


def _rounded(numbers: Array, digits: int = 5) -> tuple[float, ...]:
    """So that the record is short."""
    return tuple(float(f"{each:.{digits}g}") for each in numbers.tolist())


def _unrecognized(cause: str) -> UnsupportedError:
    remedy = "export the model from its features on, and choose them with --features"
    return UnsupportedError(f"its STFT cannot become a front end, because {cause}; {remedy}")
