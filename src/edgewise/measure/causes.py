"""From what was measured of each tensor to a ranking of the layers, each with a cause and a remedy in words."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edgewise import ops
from edgewise.graph import Graph, Node, Value
from edgewise.measure.layer_errors import Tally, disputed_scale
from edgewise.ops.rounding import range_of
from edgewise.passes.editing import sole_readers
from edgewise.passes.requantize import layer_operands, scale_groups

Cause = Literal[
    "none",
    "rounding",
    "input scale",
    "wrong scale",
    "clipped range",
    "coarse range",
    "outlier",
    "concatenation",
    "weights",
    "kernel",
    "dump",
]
_NEGLIGIBLE = 1e-5
_FAR = 6
"""A ratio of ranges that calibration on other samples does not explain."""
_MUCH_CLIPPED = 0.02
_WEIGHTS_ROUNDING = 0.05
_AGAIN = "quantise the float model again, on samples like these"


@dataclass(frozen=True)
class LayerError:
    """Errors are relative to the norm of the reference's tensor."""

    index: int | None
    """The operator's position in its file. None for an input."""
    kind: str
    tensor: str
    reference_index: int | None
    """The position of the reference's operator that makes the same tensor, if one does."""
    added: float
    total: float | None
    """With what it inherits. None if the reference has no such tensor."""
    cause: Cause
    explanation: str
    remedy: str


class Finding(NamedTuple):
    cause: Cause
    explanation: str
    remedy: str = ""
    node: Node | None = None
    """The operator at fault, if it is not the one that makes the tensor."""


def ranked(tallies: Sequence[Tally], reference: Graph, graph: Graph) -> list[LayerError]:
    """The worst first; but before them a wrongly scaled input, which puts every range out.

    An operator of the file that has become several here has one entry.
    """
    judge, worst = _Judge(tallies, reference, graph), dict[object, LayerError]()
    for tally in tallies:
        if not (tally.node and isinstance(tally.node.op, ops.Dequantize)):
            row = judge.row(tally)
            key = row.tensor if row.index is None else row.index
            worst[key] = max(worst.get(key, row), row, key=lambda each: each.added)
    return sorted(worst.values(), key=lambda row: (row.cause != "input scale", -row.added))


class _Judge:
    def __init__(self, tallies: Sequence[Tally], reference: Graph, graph: Graph) -> None:
        self.tallies, self.readers = {tally.value: tally for tally in tallies}, graph.readers()
        self.producers, self.their_producers, self.sole = graph.producers(), reference.producers(), sole_readers(graph)
        self.groups = {value: group for group in scale_groups(graph) for value in group}
        self.slips = {tally.value: tally.slip.error for tally in tallies}
        self.disputes: dict[Value, tuple[Node, float]] = {}
        for tally in tallies:
            if tally.node and (dispute := disputed_scale(tally.node)) and self._is_inputs_fault(tally, *dispute):
                self.disputes[dispute[0]] = tally.node, dispute[1]
                self.slips[tally.value] -= tally.slip.error
                self.slips[dispute[0]] += tally.slip.error

    def _is_inputs_fault(self, tally: Tally, x: Value, scale: float) -> bool:
        if x not in self.tallies or not tally.node:
            return False
        if isinstance(tally.node.op, ops.Weighted):  # else the weights' scale is the wrong one, and shows in them
            disagreement = 1 - min(scale, x.type.scale) / max(scale, x.type.scale)
            return tally.own.error < max(_WEIGHTS_ROUNDING, 0.3 * disagreement)
        suiting = (_span(self.tallies[x]) or scale) / 2**x.dtype.bits
        lead = abs(math.log(suiting / x.type.scale)) - abs(math.log(suiting / scale))
        witnesses = [disputed_scale(node) for node in self.readers[tally.value] if isinstance(node.op, ops.Weighted)]
        if any(witnesses):  # the next layer's bias was not made for this operator's scale either
            return False
        return lead > (-1 if witnesses else 0)  # a bias that was made for it outweighs a small lead

    def row(self, tally: Tally) -> LayerError:
        own = math.hypot(tally.own.error, tally.clipping.error, tally.rounding.error)
        added = math.hypot(min(own, tally.total.error) if tally.match else own, self.slips[tally.value])
        if tally.match and not tally.total.error and tally.value not in self.disputes:
            added = 0
        found = self.finding(tally) if added > _NEGLIGIBLE else Finding("none", "it adds nothing")
        node = found.node or self.maker(tally)
        return LayerError(
            index=_index(node),
            kind=node.kind if node else "input",
            tensor=(found.node.output if found.node else tally.value).name,
            reference_index=self.their_index(self.tallies.get(found.node.output, tally) if found.node else tally),
            added=added,
            total=tally.total.error if tally.match else None,
            cause=found.cause,
            explanation=found.explanation,
            remedy=found.remedy,
        )

    def maker(self, tally: Tally) -> Node | None:
        """A quantiser only rounds for the float operator before it."""
        node = tally.node
        if node and isinstance(node.op, ops.Quantize) and (x := node.operands[0]).dtype.is_float and x in self.sole:
            return self.producers.get(x, node)
        return node

    def their_index(self, tally: Tally) -> int | None:
        return _index(self.their_producers.get(tally.match)) if tally.match else None

    def keeping(self, tally: Tally, dtype: str) -> str:
        index = self.their_index(tally)
        return f"quantise with --keep-{dtype} {index}" if index is not None else "quantise with --activations int16"

    def finding(self, tally: Tally) -> Finding:
        value, errors = tally.value, (tally.clipping.error, tally.rounding.error, tally.own.error)
        if dispute := self.disputes.get(value):
            words = f"its result's scale is {value.type.scale:.4g}, but {dispute[0]} was made for {dispute[1]:.4g}"
            return Finding("wrong scale", words, _AGAIN)
        if self.slips[value] > max(errors):
            if tally.node and (own := disputed_scale(tally.node)):
                words = f"its scales suit an input with a step of {own[1]:.4g}, but it is given {own[0].type.scale:.4g}"
                return Finding("wrong scale", words, _AGAIN)
            words = "its integer kernel only approximates it at these scales"
            return Finding("kernel", words, self.keeping(tally, "float"))
        if tally.own.error == max(errors):
            return self.on_weights(tally)
        return self.on_clipping(tally) if tally.clipping.error == max(errors) else self.on_rounding(tally)

    def on_clipping(self, tally: Tally) -> Finding:
        if self.is_input(tally.value) and tally.beyond > _MUCH_CLIPPED:
            return _wrongly_scaled(tally)
        words = (
            f"its range is clipped: it holds {_held(tally)}, but the values span {_seen(tally)}, "
            f"and {100 * tally.beyond:.2g}% are cut off"
        )
        return Finding("clipped range", words, _AGAIN if tally.beyond > _MUCH_CLIPPED else self.keeping(tally, "int16"))

    def on_rounding(self, tally: Tally) -> Finding:
        scale, count = tally.value.type.scale, 2**tally.value.dtype.bits
        step, is_coarse = f"a step of {scale:.3g}", scale * count > _FAR * _span(tally)
        if is_coarse and self.is_input(tally.value):
            return _wrongly_scaled(tally)
        if join := self.join(tally):
            words = f"this concatenation joins large values with small ones, such as boxes with scores, at {step}"
            remedy = f"make the parts separate outputs, or {self.keeping(self.tallies[join.output], 'float')}"
            return Finding("concatenation", words, remedy, join)
        if is_coarse:
            words = (
                f"at {step}, its values ({_seen(tally)}) use only {_span(tally) / scale + 1:,.0f} of {count:,} levels"
            )
            if tally.node and isinstance(tally.node.op, ops.AveragePool):
                remedy = "a MEAN has a scale of its own, and `edgewise quantize` puts one in a global pool's place"
                return Finding("coarse range", f"{words}, since a pool shares its input's scale", remedy)
            return Finding("coarse range", f"{words}: its scale is wrong, or an outlier in calibration set it", _AGAIN)
        if max(-tally.low, tally.high) > _FAR * (bulk := statistics.median(tally.bulk)) > 0:
            words = f"outliers stretch its range to {_seen(tally)}, at {step}, though 99% of it is within {bulk:.3g}"
            return Finding("outlier", words, self.keeping(tally, "int16"))
        return Finding("rounding", f"ordinary rounding, to {step}", self.keeping(tally, "int16"))

    def on_weights(self, tally: Tally) -> Finding:
        node, gain = tally.node, tally.gain
        weights = layer_operands(node)[1] if node and isinstance(node.op, ops.Linear | ops.TransposeConv) else None
        grid = weights.type.quantization if weights and weights.type.is_quantized else None
        is_rounded_twice = tally.match is not None and tally.match.type.is_quantized
        if node and grid and (dispute := disputed_scale(node)) and dispute[0] not in self.disputes:
            words = f"its weights' scale is {dispute[0].type.scale / dispute[1]:.3g} times what its bias was made for"
            return Finding("wrong scale", words, _AGAIN)
        if gain is not None and abs(gain - 1) > _WEIGHTS_ROUNDING:
            words = f"its result is {gain:.3g} times the reference's"
            if grid:
                return Finding("wrong scale", f"{words}, as from a wrong scale on its weights or its input", _AGAIN)
            return Finding("weights", words, "check how each model scales its input, and this layer's weights")
        if grid and not grid.per_channel and not is_rounded_twice and tally.own.error < 0.5:
            return Finding(
                "weights", "its weights have one scale for all channels", "quantise again, with one for each"
            )
        if grid and not is_rounded_twice and tally.own.error < _WEIGHTS_ROUNDING:
            return Finding("rounding", "ordinary rounding of its weights", self.keeping(tally, "float"))
        is_rounded = tally.value.type.is_quantized or is_rounded_twice
        if tally.own.error < (_WEIGHTS_ROUNDING if is_rounded else 1e-3):
            return Finding("rounding", "the two round it differently")
        words = "its weights or options are not the reference's"
        return Finding("weights", words, "check that both files come from one checkpoint, and this operator's padding")

    def is_input(self, value: Value) -> bool:
        node = self.producers.get(value)
        is_passed = node and isinstance(node.op, ops.Quantize | ops.Reshaping | ops.Transpose)
        return node is None or bool(is_passed and self.is_input(node.operands[0]))

    def join(self, tally: Tally) -> Node | None:
        """A concatenation that gave the tensor a scale far too coarse for it, or for a part of it."""
        maker = self.maker(tally)
        if maker and isinstance(maker.op, ops.Concat) and tally.rounding.error > _FAR * tally.overall_rounding.error:
            return maker
        for value in self.groups.get(tally.value, ()):
            node = self.producers.get(value)
            is_join = node and isinstance(node.op, ops.Concat) and value in self.tallies
            if is_join and _span(self.tallies[value]) > _FAR * _span(tally):
                return node
        return None


def _wrongly_scaled(tally: Tally) -> Finding:
    words = f"the input seems wrongly scaled: it was made for {_held(tally)}, but the samples span {_seen(tally)}"
    return Finding("input scale", words, "scale the samples as in calibration (--pixels), or calibrate on these")


def _held(tally: Tally) -> str:
    return "{:.3g} to {:.3g}".format(*range_of(tally.value.type))


def _seen(tally: Tally) -> str:
    return f"{tally.low:.3g} to {tally.high:.3g}"


def _span(tally: Tally) -> float:
    return tally.high - tally.low


def _index(node: Node | None) -> int | None:
    return node.origin.index if node and node.origin else None
