"""A float graph that can round any of its tensors and constants as the quantized one does, chosen at run time.

It is compiled once, so the error of a choice of number formats costs only a few runs.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgewise import ops
from edgewise.data.streams import FedBack
from edgewise.graph import Array, DType, Graph, Node, OutputScale, Role, TensorType, Value
from edgewise.ops.common import real_elements
from edgewise.ops.qparams import range_of
from edgewise.passes.editing import reshaped
from edgewise.quantization.calibration import watcher
from edgewise.quantization.precision import Precision
from edgewise.quantization.quality import error_meter, judged_outputs
from edgewise.quantization.quantizer import Quantizer
from edgewise.quantization.requantize import scale_groups
from edgewise.verify.metrics import stored

_UNBOUNDED = 3e38


@dataclass(frozen=True, eq=False)
class Noise:
    """One source of error: the rounding of the tensors that share a scale, or of one operator's constant."""

    nodes: frozenset[Node]
    """That must be wider for it to go."""
    values: tuple[Value, ...]
    tensor: TensorType | None = None
    """Of the tensors. None for a constant."""
    is_weights: bool = False
    """It stays in int16."""

    def settings(self, dtype: DType | None) -> list[float]:
        """For tensors the step and the limits, and for a constant the share of its error. None is as quantized."""
        if self.tensor is None:
            return [float(dtype is None or (self.is_weights and dtype.is_integer))]
        low, high = range_of(self.tensor)
        if dtype is None or dtype is self.tensor.dtype:
            return [self.tensor.scale, low, high]
        reach = 2 * max(-low, high)
        return (
            [reach / 32767, -reach, reach] if dtype.is_integer else [self.tensor.scale / 2**60, -_UNBOUNDED, _UNBOUNDED]
        )


class Simulation:
    def __init__(
        self,
        quantizer: Quantizer,
        precision: Precision,
        samples: Sequence[Sequence[Array]],
        *,
        per_tensor_dense: bool,
        resets: bool,
    ) -> None:
        graph = self._graph = quantizer.graph
        slips: dict[Noise, Array] = {}
        places, noises = (
            {node: i for i, node in enumerate(graph.nodes)},
            _noises(quantizer, precision, slips, per_tensor_dense),
        )
        self.noises = sorted(noises, key=lambda noise: min(map(places.__getitem__, noise.nodes), default=0))
        """In the order of the graph."""
        noisy = _noisy(graph, self.noises, slips)
        self._run, self._links = watcher(noisy, noisy.outputs, quantizer.threads, resets=resets), precision.tied
        self._samples, self._judged = samples, judged_outputs(graph, precision.tied)
        self._meter = error_meter(replace(graph, outputs=[graph.outputs[j] for j in self._judged]))
        self._expected = [*self._outputs(dict.fromkeys(self.noises, DType.FLOAT32))]

    def error(self, formats: Mapping[Noise, DType]) -> float:
        """With those sources in wider formats."""
        return self._meter(zip(self._expected, self._outputs(formats), strict=True))

    def error_of(self, chosen: Sequence[Noise]) -> float:
        """If they were the only ones."""
        return self.error(dict.fromkeys(set(self.noises).difference(chosen), DType.FLOAT32))

    def _outputs(self, formats: Mapping[Noise, DType]) -> Iterator[list[Array]]:
        numbers = [number for noise in self.noises for number in noise.settings(formats.get(noise))]
        settings = np.array(numbers, np.float32)

        def run(reals: Sequence[Array]) -> list[Array]:
            return self._run([*(stored(a, x.type) for x, a in zip(self._graph.inputs, reals, strict=True)), settings])

        for outputs in map(FedBack(run, self._links), self._samples):
            yield [outputs[j] for j in self._judged]


def _noises(
    quantizer: Quantizer, precision: Precision, slips: dict[Noise, Array], per_tensor_dense: bool
) -> Iterator[Noise]:
    graph, (skeleton, rounded, _) = quantizer.graph, quantizer.scaled(precision, per_tensor_dense=per_tensor_dense)
    scaled = dict(zip(skeleton.graph.mentioned(), rounded.mentioned(), strict=True))
    producers, readers = graph.producers(), graph.readers()
    first_forms = {meaning: form for form, meaning in reversed(skeleton.meanings.items()) if form.type.is_quantized}
    firsts = set(first_forms.values())
    for group in scale_groups(skeleton.graph, precision.tied):
        if values := [skeleton.meanings[form] for form in group if form in firsts]:
            nodes = {node for value in values for node in (producers.get(value), *readers[value]) if node}
            rounds = [
                v
                for v in values
                if v not in producers or not producers[v].op.is_selection or len(producers[v].data_inputs) > 1
            ]
            yield Noise(frozenset(nodes), tuple(rounds or values), scaled[first_forms[values[0]]].type)
    twins = {skeleton.meanings.get(node.outputs[0]): node for node in reversed(skeleton.graph.nodes) if node.outputs}
    for node, dtype in precision.formats.items():
        if dtype.is_integer and node.op.output_scale is not OutputScale.SHARED:
            ours, theirs = (each.operands_as(Role.DATA, Role.WEIGHTS) for each in (node, twins[node.outputs[0]]))
            for value, stand_in in zip(ours, theirs, strict=True):
                if stand_in in skeleton.constants:
                    noise = Noise(frozenset([node]), (value,), is_weights=isinstance(node.op, ops.Weighted))
                    slips[noise] = np.asarray(real_elements(scaled[stand_in]) - value.array, np.float32)
                    yield noise


def _noisy(graph: Graph, noises: Sequence[Noise], slips: Mapping[Noise, Array]) -> Graph:
    """Its last input has all the sources' settings."""
    net, current = ops.Builder(), dict[Value, Value]()
    ends = [*itertools.accumulate((len(noise.settings(None)) for noise in noises), initial=0)]
    vector, places = (
        net.input(ends[-1:]),
        dict(zip(noises, itertools.starmap(range, itertools.pairwise(ends)), strict=True)),
    )
    by_tensor = {value: noise for noise in noises if noise.tensor for value in noise.values}
    by_reader = {(node, noise.values[0]): noise for noise in slips for node in noise.nodes}

    def settings(noise: Noise) -> list[Value]:
        return [net.apply(ops.Slice(), vector, [at], [1]) for at in places[noise]]

    def round_off(values: Sequence[Value]) -> None:
        for value in filter(by_tensor.__contains__, values):
            step, low, high = settings(by_tensor[value])
            held = net.apply(ops.Minimum(), net.apply(ops.Maximum(), value, low), high)
            whole = net.apply(ops.Round(), net.apply(ops.Div(), held, step))
            current[value] = reshaped(net, net.apply(ops.Mul(), whole, step), value.shape)

    def slipped(x: Value, noise: Noise) -> Value:
        return reshaped(net, net.apply(ops.Add(), x, net.apply(ops.Mul(), slips[noise], *settings(noise))), x.shape)

    round_off(graph.inputs)
    for node in graph.nodes:
        constants = {x: slipped(x, by_reader[node, x]) for x in node.operands if (node, x) in by_reader}
        net.nodes.append(node.reading(current | constants if constants else current))
        round_off(node.outputs)
    return Graph([*graph.inputs, vector], [current.get(value, value) for value in graph.outputs], net.nodes)
