"""Assessing a model in the form that each target would get it in: as it stands, converted, or quantized too."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from edgewise import devices, ops
from edgewise.assessment.assess_converted import in_terms_of, quantized_draft
from edgewise.conversion.writer import simplified, usable_forms
from edgewise.devices import Assessment, Target, Toolchain
from edgewise.devices.placement.evidence import Evidence
from edgewise.errors import ModelError
from edgewise.formats import as_written
from edgewise.formats.tflite.draft import SizingModel, draft
from edgewise.graph import DType, Graph, Model
from edgewise.passes.recurrence import Form, is_lowerable
from edgewise.quantization.precision import is_quantized_graph

_MAX_REDRAFTED = 4_000
"""Operators. A larger model that was converted to be assessed is not converted again only for `if_converted`."""

Adviser = Callable[[int, Assessment, Model], Assessment]
"""Takes a target's position, its assessment, and the model whose operators that names."""


def is_float(model: Model) -> bool:
    """Its layers compute in floating point, whatever their weights are stored in."""
    if model.format == "tflite":
        return any(isinstance(n.op, ops.Weighted) and n.outputs[0].dtype.is_float for n in model.graph.nodes)
    values = [value for node in model.graph.nodes for value in node.outputs]
    is_quantized = any(value.dtype in (DType.INT8, DType.UINT8) for value in values)
    return any(value.dtype.is_float for value in values) and not is_quantized


class _Kind(NamedTuple):
    is_quantized: bool
    forms: tuple[Form, ...]
    has_gelu: bool


class Assessor:
    """Each form of the model is made once, when the first target needs it."""

    def __init__(self, model: Model, evidence: Evidence | None = None, forms: Sequence[Form] = ()) -> None:
        """`forms` are for recurrent layers, in the place of each target's own."""
        self.model, self.source = as_written(model)
        self.evidence, self.forms = evidence, forms
        self._drafts: dict[_Kind, SizingModel | None] = {}

    def assess(self, targets: Sequence[Target], advise: Adviser = lambda _, found, __: found) -> list[Assessment]:
        """A file in a target's own format is assessed as it stands, and any other as if converted for the target."""
        found: dict[int, Assessment] = {}
        forms = [self._form_for(target) for target in targets]
        for form in {id(form): form for form in forms}.values():
            chosen = [i for i in range(len(targets)) if forms[i] is form]
            model, source = as_written(form.model) if form else (self.model, self.source)
            assessed = devices.assess(model, source, *(targets[i] for i in chosen), evidence=self.evidence)
            for i, each in zip(chosen, assessed, strict=True):
                found[i] = self._in_our_terms(advise(i, each, model), form)
        return [found[i] for i in range(len(targets))]

    def if_converted(self, targets: Sequence[Target], found: Sequence[Assessment]) -> list[Assessment | None]:
        """In the precision that each target prefers, where the model was assessed in another."""
        results: list[Assessment | None] = [self._in_half(*pair) for pair in zip(targets, found, strict=True)]
        is_costly = self.model.format != "tflite" and len(self.model.graph.nodes) > _MAX_REDRAFTED
        forms = {}
        for i, toolchain in enumerate(map(devices.toolchain_for, targets)):
            kind = self._kind(toolchain, is_quantized=True)
            if toolchain.takes and (kind in self._drafts or not is_costly):
                forms[i] = self._draft(kind) if self._draft(kind) is not self._form_for(targets[i]) else None
        for form in {id(form): form for form in forms.values() if form}.values():
            chosen = [i for i in forms if forms[i] is form]
            assessed = devices.assess(*as_written(form.model), *(targets[i] for i in chosen))
            for i, each in zip(chosen, assessed, strict=True):
                results[i] = self._in_our_terms(each, form)
        return results

    def _form_for(self, target: Target) -> SizingModel | None:
        toolchain = devices.toolchain_for(target)
        if toolchain.takes in (None, self.model.format):
            return None
        quantized = self._draft(self._kind(toolchain, is_quantized=True)) if toolchain.needs_integers else None
        return quantized or self._draft(self._kind(toolchain, is_quantized=False))

    def _kind(self, toolchain: Toolchain, *, is_quantized: bool) -> _Kind:
        """Targets share a draft wherever the model gives them no reason to differ."""
        forms = usable_forms(self.model, "tflite", self.forms or toolchain.recurrent_forms)
        return _Kind(
            is_quantized,
            tuple(forms) if self.has_sequences else (),
            is_quantized and toolchain.is_litert and self._may_have_gelu,
        )

    @functools.cached_property
    def _simplified(self) -> Graph:
        return simplified(self.model)

    @functools.cached_property
    def has_sequences(self) -> bool:
        with contextlib.suppress(ModelError):
            return self.model.format != "tflite" and any(map(is_lowerable, self._simplified.nodes))
        return False

    @functools.cached_property
    def _may_have_gelu(self) -> bool:
        return any(word in node.kind.lower() for node in self.model.graph.nodes for word in ("gelu", "erf"))

    def _draft(self, kind: _Kind) -> SizingModel | None:
        if kind not in self._drafts:
            self._drafts[kind] = None
            if not kind.is_quantized:
                self._drafts[kind] = draft(self._simplified, kind.forms)
            elif is_float(self.model):
                with contextlib.suppress(ModelError):  # `quantize` would refuse it too
                    if is_quantized_graph(self._simplified):
                        return None
                    self._drafts[kind] = quantized_draft(self._simplified, kind.forms, has_gelu=kind.has_gelu)
        return self._drafts[kind]

    def _in_our_terms(self, found: Assessment, form: SizingModel | None) -> Assessment:
        if form is None:
            return found
        is_quantized = any(kind.is_quantized for kind, each in self._drafts.items() if each is form)
        return in_terms_of(self.model, self.source, found, form, is_quantized=is_quantized)

    def _in_half(self, target: Target, found: Assessment) -> Assessment | None:
        """Of an ML program that computes in float32."""
        if not any(miss.rule == "float32" for miss in found.misses):
            return None
        lenient = msgspec.structs.replace(target, waived=(*target.waived, "float32"))
        (halved,) = devices.assess(self.model, self.source, lenient)
        return replace(halved, judged_as="float16")


def assess_for(model: Model, target: Target) -> Assessment:
    (found,) = Assessor(model).assess([target])
    return found
