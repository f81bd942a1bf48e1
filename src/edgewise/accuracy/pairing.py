"""Which inputs and outputs of two models stand for each other, whatever their names, order and layout."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgewise.data.streams import Run
from edgewise.errors import InputError
from edgewise.graph import Array, Graph, Shape, Value
from edgewise.passes.cancel_transposes import Order
from edgewise.passes.relayout import channel_moves
from edgewise.verify.metrics import RelativeError

_MAX_TRIALS = 8


class Link(NamedTuple):
    """To a tensor of the other model, which is first transposed by `order`."""

    position: int
    order: Order

    def fetch(self, arrays: Sequence[Array], shape: Shape | None) -> Array:
        moved = arrays[self.position].transpose(self.order)
        return moved if shape is None else moved.reshape(shape)


@dataclass(frozen=True)
class Pairing:
    reference: Graph
    graph: Graph
    inputs: Sequence[Link]
    """For each of the graph's, the reference's."""
    outputs: dict[int, Link]
    """For each of the reference's that has one, the graph's."""
    resets: bool = False
    """Each run starts from a cleared state."""

    def feed(self, inputs: Sequence[Array]) -> list[Array]:
        return [link.fetch(inputs, value.shape) for link, value in zip(self.inputs, self.graph.inputs, strict=True)]


def input_links(reference: Graph, graph: Graph) -> list[list[Link]]:
    """The ways in which each of the graph's inputs could be made from the reference's."""
    left, links = dict(enumerate(reference.inputs)), []
    for value in graph.inputs:
        suiting = [i for i, other in left.items() if other.type.size == value.type.size]
        if not suiting:
            theirs = " and ".join(str(each.type) for each in reference.inputs)
            raise InputError(f"its input '{value.name}' is {value.type}, but the other takes {theirs}; set --shape")
        position = min(suiting, key=lambda i: (left[i].name != value.name, _sizes(left[i]) != _sizes(value)))
        links.append([Link(position, order) for order in _orders(left.pop(position).shape, value.shape)])
    return links


def pair(reference: Graph, run_reference: Run, graph: Graph, run: Run, sample: Sequence[Array]) -> Pairing:
    """Where shapes leave a doubt, the choice that agrees best on the sample is taken."""
    expected, trials = run_reference(sample), []
    for inputs in itertools.islice(itertools.product(*input_links(reference, graph)), _MAX_TRIALS):
        pairing = Pairing(reference, graph, inputs, {})
        outputs, error = _paired_outputs(expected, run(pairing.feed(sample)))
        trials.append((error, replace(pairing, outputs=outputs)))
    best = min(trials, key=lambda trial: trial[0])[1]
    if not best.outputs:
        raise InputError("none of its outputs has the size of one of the other's; compare two forms of one network")
    return best


def _paired_outputs(expected: Sequence[Array], actual: Sequence[Array]) -> tuple[dict[int, Link], float]:
    options: list[tuple[float, bool, int, int, Link]] = []
    for (i, theirs), (j, ours) in itertools.product(enumerate(expected), enumerate(actual)):
        if theirs.size == ours.size and {theirs.dtype.kind, ours.dtype.kind} <= set("biuf"):
            for order in _orders(ours.shape, theirs.shape):
                (gap := RelativeError()).add(ours.transpose(order), theirs)
                options.append((min(gap.error, 0.5), i != j, len(options), i, Link(j, order)))  # beyond, it is chance
    links, total = dict[int, Link](), 0.0
    for error, _, _, i, link in sorted(options):
        if i not in links and all(link.position != taken.position for taken in links.values()):
            links[i], total = link, total + error
    return dict(sorted(links.items())), total


def _orders(shape: Shape, wanted: Shape) -> Iterator[Order]:
    """Those that give the wanted shape, but for axes of size 1; or if there is none, the order that it has."""
    same, found = tuple(range(len(shape))), {}
    for order in (same, *channel_moves(shape, "last"), *channel_moves(shape, "first")):
        long_axes = tuple(axis for axis in order if shape[axis] != 1)
        if [shape[axis] for axis in long_axes] == [size for size in wanted if size != 1]:
            found[long_axes] = order
    yield from found.values() or [same]


def _sizes(value: Value) -> list[int]:
    return [int(size) for size in np.sort(value.shape) if size != 1]
