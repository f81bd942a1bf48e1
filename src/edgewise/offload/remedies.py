"""Which equivalent form might keep an operator on its accelerator."""

import functools
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from edgewise.devices import Assessment, Toolchain
from edgewise.errors import ModelError
from edgewise.graph import Model, Node
from edgewise.offload.patches import elementwise, gates, layers, pools
from edgewise.offload.patches.site import Patch, Site, Surroundings
from edgewise.repairs.loading import Repair
from edgewise.units import plural


class Remedy(NamedTuple):
    noun: str
    result: str
    rounding: str = ""

    def done(self, count: int) -> Repair:
        summary = f"{plural(count, self.noun)} {self.result}"
        return Repair(summary, "rounding", self.rounding) if self.rounding else Repair(summary)


_ORDER = "the same products are added in another order"
POOLS = Remedy("large pool", "as small pools and convolutions", "each step rounds its own result")
GATES = Remedy("broadcast operand", "expanded to the full shape")
DENSE = Remedy("dense layer", "as 1x1 convolutions", _ORDER)
DILATION = Remedy("dilated convolution", "expanded with zero weights")
BATCHES = Remedy("convolution", "dilated, instead of wrapped in SPACE_TO_BATCH")
PRELU = Remedy("leaky ReLU", "as PReLU", "a quantized slope is applied as a product of two scales")
BLOCKS = Remedy("depth-to-space operator", "as a transpose")
CLASSIC = Remedy("N-d layer", "in the classic form")
FOLDS = Remedy("convolution", "with a pad, a batch normalization or a clamp folded in", "folded weights are rounded")

Proposals = dict[Remedy, list[Patch]]
Writable = Callable[[tuple[Node, ...]], bool]


def proposals(model: Model, found: Assessment, toolchain: Toolchain, can_write: Writable) -> Proposals:
    """For the causes of misses, for the operators that the same rules cast doubt on, and for needless operators."""
    around = Surroundings(model.graph, channels_first=model.format != "tflite")
    causes = {at.index: miss.rule for miss in found.misses for at in miss.operators if at.subgraph == 0}
    nouns = {miss.noun for miss in found.misses}
    causes |= {at.index: doubt.rule for doubt in found.doubts if doubt.noun in nouns for at in doubt.operators}
    may_fold = toolchain.counts_every_layer and model.format == "tflite"
    offered: Proposals = {}
    covered: set[Node] = set()
    for index, node in reversed(list(enumerate(model.graph.nodes))):  # the end of a run of operators comes first
        tried = [*_for_a_miss(causes[index], toolchain)] if index in causes else []
        for remedy, attempt in tried + [(FOLDS, layers.folded_convolution)] * may_fold:
            if node not in covered and (patch := _attempted(attempt, Site(node, around), covered, can_write)):
                offered.setdefault(remedy, []).append(patch)
                covered.update(patch.covers)
    return dict(reversed(offered.items()))


def _for_a_miss(rule: str, toolchain: Toolchain) -> Iterator[tuple[Remedy, Callable[[Site], Patch | None]]]:
    """Each applies to one kind of operator. None helps one that is in the wrong number format."""
    if not rule.startswith("float"):
        window, stride = toolchain.safest_pool
        yield POOLS, functools.partial(pools.small_pools, window=window, stride=stride)
        yield GATES, gates.spread_gate
        yield DENSE, layers.dense_as_convolution
        yield DILATION, layers.undilated
        yield BATCHES, layers.dilation_from_batches
        yield BLOCKS, layers.blocks_as_transpose
        yield PRELU, elementwise.leaky_as_prelu
    if rule == "n-d-layer":
        yield CLASSIC, elementwise.in_core_operators


def _attempted(
    attempt: Callable[[Site], Patch | None], site: Site, covered: Container[Node], can_write: Writable
) -> Patch | None:
    try:
        patch = attempt(site) if site.node.outputs else None
    except ModelError:  # operands that the core operators do not take
        return None
    return patch if patch and not any(node in covered for node in patch.covers) and can_write(patch.nodes) else None
