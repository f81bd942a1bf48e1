"""What a target makes of the choices in converting and quantizing a model."""

from collections.abc import Sequence

from edgewise import devices, formats
from edgewise.assessment.assess import Assessor
from edgewise.devices import Assessment, Toolchain
from edgewise.graph import Model
from edgewise.passes.recurrence import Form
from edgewise.repairs.loading import repair


def cost_on(toolchain: Toolchain, model: Model) -> tuple[float, ...]:
    """Of a file once it is repaired. First it must run, then fit, then stay on the accelerator, and then be fast."""
    if any(map(toolchain.is_faulty, model.graph.nodes)):
        model = repair(model, toolchain)[0]
    (found,) = devices.assess(*formats.as_written(model), toolchain.target)
    return *_shortfalls(found), found.latency_ms or toolchain.sketch(model.graph).cycles


def _shortfalls(found: Assessment) -> tuple[bool, ...]:
    return bool(found.obstacles), not found.fits_flash, not found.fits_ram, bool(found.fallback)


def best_forms(model: Model, toolchain: Toolchain, *, is_quantized: bool) -> Sequence[Form]:
    """For recurrent layers: the target's own order, unless the model then falls short and otherwise fares better."""
    own, target = toolchain.recurrent_forms, toolchain.target
    if not (assessor := Assessor(model)).has_sequences:
        return own
    tried: list[tuple[tuple[float, ...], Sequence[Form]]] = []
    others: tuple[tuple[Form, ...], ...] = (("fused", "loop"), ("fused", "unrolled"), ("unrolled",))
    for forms in (own, *(each for each in others if each != own[:2])):
        assessor.forms = forms
        (found,) = assessor.assess([target])
        found = (is_quantized and assessor.if_converted([target], [found])[0]) or found
        if not any(_shortfalls(found)):
            return forms
        tried.append(((*_shortfalls(found), found.ram_bytes + found.flash_bytes), forms))
    return min(tried, key=lambda each: each[0])[1]
