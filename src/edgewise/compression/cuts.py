"""The cuts that can be tried by changing weights alone: channels, residual branches, ranks, and int4."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgewise import ops
from edgewise.compression.moments import Moments
from edgewise.compression.network import Network, name_of, smaller_sizes
from edgewise.errors import InputError
from edgewise.graph import Array, DType
from edgewise.ops.common import real_elements
from edgewise.ops.qparams import rounded, weight_qparams
from edgewise.passes.dead_channels import ChannelClasses

METHODS = ("channels", "blocks", "input", "rank", "int4")
Move = tuple[str, Any]
"""A method, and the number of a group of channels or the name of a layer."""
_DAMPING = 1e-3


@dataclass(frozen=True)
class Cuts:
    """Those made so far, with the weights that stand for them in the network as it is."""

    arrays: Mapping[str, Array]
    kept: Array
    """For each class of channels."""
    inverses: Mapping[str, Array]
    """For each layer, the inverse covariance of the channels that it still reads."""
    dropped: frozenset[str] = frozenset()
    ranks: Mapping[str, int] = field(default_factory=dict)
    int4: frozenset[str] = frozenset()


class Cutter:
    def __init__(
        self,
        network: Network,
        moments: Mapping[str, Moments],
        methods: frozenset[str],
        multiple: int,
        int4: frozenset[str],
    ) -> None:
        """Channels are kept in multiples of `multiple`, and the layers of `int4` may get such weights."""
        self.network, self.moments, self.methods, self.multiple = network, moments, methods, multiple
        self.classes, self.layers = ChannelClasses(network.graph), network.layers
        classes = self.classes
        self._read = {
            name_of(node): classes.of(node.operands[0])[: len(moments[name_of(node)].mean)] for node in classes.layers
        }
        self.groups, self.int4 = _groups(classes), int4

    def start(self) -> Cuts:
        arrays = {x.name: x.array for node in self.layers.values() for x in node.operands[1:]}
        inverses = {name: _inverse(self.moments[name].covariance) for name in self._read}
        return Cuts(arrays, np.ones(len(self.classes.parents), bool), inverses, int4=self.network.int4)

    def moves(self) -> Iterator[Move]:
        yield from (("channels", i) for i in range(len(self.groups)) if "channels" in self.methods)
        yield from (("blocks", name) for name in self.network.branches() if "blocks" in self.methods)
        for name, node in self.layers.items():
            if "rank" in self.methods and isinstance(node.op, ops.Dense) and "/" not in name + node.operands[0].name:
                yield "rank", name
            if name in self.int4:
                yield "int4", name

    def after(self, cuts: Cuts, move: Move, share: float) -> Cuts | None:
        """None if that move cannot be made again. A cut of channels takes about that share of them."""
        kind, subject = move
        if kind == "channels":
            return self._narrower(cuts, self.groups[subject], share)
        if subject in cuts.dropped or subject in cuts.ranks or (kind != "blocks" and subject in cuts.int4):
            return None
        weights, bias = (x.name for x in self.layers[subject].operands[1:])
        if kind == "blocks":
            zeros = {name: np.zeros_like(cuts.arrays[name]) for name in (weights, bias)}
            return replace(cuts, arrays={**cuts.arrays, **zeros}, dropped=cuts.dropped | {subject})
        if kind == "rank":
            return self._of_lower_rank(cuts, subject)
        real, axis = cuts.arrays[weights], None if isinstance(self.layers[subject].op, ops.Dense) else 0
        coarse = real_elements(rounded(real, DType.INT4, weight_qparams(real, DType.INT4, axis)))
        return replace(cuts, arrays={**cuts.arrays, weights: coarse}, int4=cuts.int4 | {subject})

    def applied(self, cuts: Cuts) -> Network:
        graph = self.classes.narrowed(
            cuts.kept, {x: cuts.arrays[x.name] for n in self.layers.values() for x in n.operands[1:]}
        )
        network = Network(graph, cuts.int4)
        for name in sorted(cuts.dropped):
            network = network.without_branch(name) if name in network.branches() else network
        for name, rank in cuts.ranks.items():
            network = network.factored(name, rank) if name in network.layers else network
        return replace(network, int4=cuts.int4.intersection(network.layers))

    def _narrower(self, cuts: Cuts, group: Array, share: float) -> Cuts | None:
        """Optimal brain surgeon: the channel goes that the others predict best, for what its readers make of it."""
        left = group[cuts.kept[group]]
        width = (
            max(min(round(len(left) * (1 - share) / self.multiple), (len(left) - 1) // self.multiple), 1)
            * self.multiple
        )
        if width >= len(left):
            return None
        kept, arrays, inverses = cuts.kept.copy(), dict(cuts.arrays), dict(cuts.inverses)
        readers = {name: _Reader(self, cuts, name) for name, read in self._read.items() if np.isin(read, left).any()}
        while (count := len(left) - width) > 0:
            errors = np.zeros(len(kept))
            for name, reader in readers.items():
                np.add.at(errors, self._read[name], reader.errors())
            for each in left[np.argsort(errors[left], stable=True)[: math.ceil(count / 8)]]:
                kept[each] = False
                for name, reader in readers.items():
                    reader.remove(np.flatnonzero(self._read[name] == each))
            left = left[kept[left]]
        for name, reader in readers.items():
            weights, bias = (x.name for x in self.layers[name].operands[1:])
            arrays[weights] = reader.weights.reshape(arrays[weights].shape).astype(np.float32)
            arrays[bias], inverses[name] = reader.bias.astype(np.float32), reader.inverse
        return replace(cuts, arrays=arrays, kept=kept, inverses=inverses)

    def _of_lower_rank(self, cuts: Cuts, name: str) -> Cuts | None:
        """With half the weights. The outputs are projected onto their own principal directions."""
        (x, _, bias), moments = self.layers[name].operands, self.moments[name]
        rows = cuts.kept[self.classes.of(self.layers[name].output)]
        weights = cuts.arrays[name] * rows[:, None]
        height, width = int(rows.sum()), int(np.resize(cuts.kept[self.classes.of(x)], weights.shape[1]).sum())
        if not (rank := height * width // (2 * (height + width)) // self.multiple * self.multiple):
            return None
        mean, spread = (
            np.resize(each, weights.shape[1])
            for each in (moments.mean, np.sqrt(np.maximum(moments.squares - moments.mean**2, 0)))
        )
        basis = np.linalg.svd(weights * spread, full_matrices=False)[0][:, :rank]
        low = basis @ (basis.T @ weights)
        changed = {
            name: low.astype(np.float32),
            bias.name: (cuts.arrays[bias.name] + (weights - low) @ mean).astype(np.float32),
        }
        return replace(cuts, arrays={**cuts.arrays, **changed}, ranks={**cuts.ranks, name: rank})


def methods_named(names: Sequence[str]) -> frozenset[str]:
    words = frozenset(word for name in ([names] if isinstance(names, str) else names) for word in name.split(","))
    for word in sorted(words.difference(METHODS)):
        raise InputError(f"there is no method '{word}'; choose from {', '.join(METHODS)}")
    return words


def least_form(network: Network, methods: frozenset[str], multiple: int) -> Network:
    """With every cut of its structure made in full, whatever is left of its accuracy."""
    for size in smaller_sizes(network.graph.inputs[0]) if "input" in methods else ():
        network = network.resized(*size) or network
    while "blocks" in methods and (branches := network.branches()):
        network = network.without_branch(next(iter(branches)))
    if "channels" in methods:
        kept = np.ones(len((classes := ChannelClasses(network.graph)).parents), bool)
        for group in _groups(classes):
            kept[group[multiple:]] = False
        network = replace(network, graph=classes.narrowed(kept))
    for name, node in network.layers.items() if "rank" in methods else ():
        if isinstance(node.op, ops.Dense) and 2 * multiple * sum(node.operands[1].shape) <= node.operands[1].type.size:
            network = network.factored(name, multiple)
    return network


def _groups(classes: ChannelClasses) -> list[Array]:
    """Of the classes that may go. Those of a group lie in the same tensors, and so share a width."""
    fixed, places = {each for x in classes.fixed for each in classes.of(x).tolist()}, defaultdict(list)
    for i, value in enumerate(classes.numbers):
        for each in set(classes.of(value).tolist()) - fixed:
            places[each].append(i)
    groups = defaultdict(list)
    for each, values in sorted(places.items()):
        groups[tuple(values)].append(each)
    return [*map(np.array, groups.values())]


class _Reader:
    """A layer that is refitted by least squares as it loses input channels."""

    def __init__(self, cutter: Cutter, cuts: Cuts, name: str) -> None:
        node, moments = cutter.layers[name], cutter.moments[name]
        self.mean, self.inverse = moments.mean, cuts.inverses[name].copy()
        self.bias = cuts.arrays[node.operands[2].name].astype(np.float64)
        self.weights = cuts.arrays[name].reshape(len(self.bias), -1, len(self.mean)).astype(np.float64)
        self.weights[~cuts.kept[cutter.classes.of(node.output)]] = 0
        self.response = float((np.square(self.weights).sum((0, 1)) * (moments.squares - moments.mean**2)).sum())

    def errors(self) -> Array:
        """What losing each channel would cost, as a share of the output's variance."""
        diagonal = self.inverse if self.inverse.ndim == 1 else np.diag(self.inverse)
        squares = np.einsum("otc,otc->c", self.weights, self.weights)
        return np.asarray(squares / np.maximum(diagonal, 1e-30) / max(self.response, 1e-30))

    def remove(self, channels: Array) -> None:
        for channel in channels.tolist():
            if self.inverse.ndim == 1:
                row = (np.arange(len(self.mean)) == channel).astype(float)
            else:
                row = self.inverse[channel] / self.inverse[channel, channel]
                self.inverse -= np.outer(self.inverse[:, channel], row)
            column = self.weights[:, :, channel].copy()
            self.weights -= column[..., None] * row
            self.weights[:, :, channel] = 0
            self.bias += column.sum(1) * (row @ self.mean)


def _inverse(covariance: Array) -> Array:
    variances = np.maximum(covariance if covariance.ndim == 1 else np.diag(covariance), 0)
    ridge = _DAMPING * (10 * variances + _DAMPING * variances.mean()) + 1e-20
    return np.asarray(1 / (variances + ridge) if covariance.ndim == 1 else np.linalg.inv(covariance + np.diag(ridge)))
