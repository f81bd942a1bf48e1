"""What each layer's input holds on real samples: its channels' means and covariances."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgewise import ops
from edgewise.compression.network import Network
from edgewise.engine import Engine
from edgewise.graph import Array, Graph, Model, Value

_POSITIONS = 96
"""That are taken from each sample."""
_WIDEST = 2048
"""Of a covariance matrix. A wider input's channels count as independent."""


class Moments(NamedTuple):
    mean: Array
    covariance: Array
    """A matrix, or only its diagonal."""

    @property
    def squares(self) -> Array:
        return np.asarray(self.mean**2 + (self.covariance if self.covariance.ndim == 1 else np.diag(self.covariance)))


def unflattened(graph: Graph, x: Value) -> Value:
    """The tensor before a reshape that only repeats its channels."""
    producers = graph.producers()
    while (
        (node := producers.get(x))
        and isinstance(node.op, ops.Reshaping)
        and x.shape[-1] % node.operands[0].shape[-1] == 0
    ):
        x = node.operands[0]
    return x


def moments_of(network: Network, samples: Iterable[Sequence[Array]], threads: int | None) -> dict[str, Moments]:
    """By layer."""
    graph, layers = network.graph, network.layers
    sources = {name: unflattened(graph, node.operands[0]) for name, node in layers.items()}
    mixed = {sources[name] for name, node in layers.items() if not isinstance(node.op, ops.DepthwiseConv)}
    watched, rng = list(dict.fromkeys(sources.values())), np.random.default_rng(0)
    engine = Engine(Model((replace(graph, outputs=watched),)), threads)
    counts, sums, products = np.zeros(len(watched)), [np.zeros(())] * len(watched), [np.zeros(())] * len(watched)
    waiting: list[list[Array]] = [[] for _ in watched]

    def take_in(i: int) -> None:
        rows, x = np.concatenate(waiting[i]).astype(np.float64), watched[i]
        counts[i], sums[i] = counts[i] + len(rows), sums[i] + rows.sum(0)
        products[i] = products[i] + (rows.T @ rows if x in mixed and x.shape[-1] <= _WIDEST else (rows * rows).sum(0))
        waiting[i].clear()

    for sample in samples:
        for i, array in enumerate(engine.run(sample)):
            rows = array.reshape(-1, array.shape[-1])
            waiting[i].append(rows[rng.integers(len(rows), size=_POSITIONS)] if len(rows) > _POSITIONS else rows)
            if len(waiting[i]) == 32:
                take_in(i)
    found = {}
    for i, x in enumerate(watched):
        if waiting[i]:
            take_in(i)
        mean = sums[i] / counts[i]
        found[x] = Moments(mean, products[i] / counts[i] - (np.outer(mean, mean) if products[i].ndim == 2 else mean**2))
    return {name: found[x] for name, x in sources.items()}
