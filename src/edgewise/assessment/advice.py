"""What to do about a model that does not fit, and the command to type next. None of it runs the search."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from edgewise import formats, ops
from edgewise.assessment.front_end import cost_of
from edgewise.devices import Assessment, Target, Toolchain, find_target, toolchain_for
from edgewise.devices.findings import FrontEndCost
from edgewise.errors import InputError
from edgewise.files import PathLike
from edgewise.formats.firmware import FeatureCode
from edgewise.formats.state import likely_state
from edgewise.formats.usage import usage_of
from edgewise.graph import DType, Model, Node, Role
from edgewise.passes.integer_io import integer_ends
from edgewise.repairs.loading import is_repairable
from edgewise.system import command_line
from edgewise.units import format_shape, parse_ms

TargetLike = Target | PathLike
Size = int | str | None
_REPAIRS = "`fit` repairs the file, and reports how much its outputs change."
EXTERNAL_FLASH = "External flash would hold it (--flash sets the size)."
_UNSAVED = Path("MODEL")
"""In a command, for a model that has no file."""
_UNCALIBRATED_ERROR = 0.5
_DATA = "DATA is a folder of typical pictures, or an .npz of about 100 inputs."


class Request(NamedTuple):
    """A target and its limits as the user typed them, so that a command can repeat them."""

    target: TargetLike
    ram: Size = None
    flash: Size = None
    max_latency: float | str | None = None
    features: FeatureCode | None = None

    def resolve(self) -> Target:
        """With the memory that is left beside any front end."""
        target = self.whole
        if self.features is None:
            return target
        cost = cost_of(self.features, target)
        pairs = (target.ram_limit, cost.ram_bytes), (target.flash_limit, cost.flash_bytes)
        return target.limited(*(limit and max(limit - taken, 1) for limit, taken in pairs))

    @property
    def whole(self) -> Target:
        return find_target(self.target).limited(self.ram, self.flash)

    @property
    def front_end(self) -> FrontEndCost | None:
        return cost_of(self.features, self.whole) if self.features else None

    @property
    def max_ms(self) -> float | None:
        return None if self.max_latency is None else parse_ms(self.max_latency)

    @property
    def spare_ms(self) -> float | None:
        """For the model itself."""
        taken = (cost.latency_ms or 0) if (cost := self.front_end) else 0
        return None if self.max_ms is None else max(self.max_ms - taken, 1e-9)

    def completed(self, found: Assessment) -> Assessment:
        """With what a target does not know of: the front end, and the limit on latency."""
        if found.front_end is None and (cost := self.front_end):
            whole = self.whole
            found = replace(
                found,
                front_end=cost,
                ram_bytes=found.ram_bytes + cost.ram_bytes,
                flash_bytes=found.flash_bytes + cost.flash_bytes,
                code_bytes=found.code_bytes and found.code_bytes + cost.flash_bytes,
                latency_ms=found.latency_ms and found.latency_ms + (cost.latency_ms or 0),
                ram_limit=found.ram_limit and whole.ram_limit,
                flash_limit=found.flash_limit and whole.flash_limit,
            )
        if (limit := self.max_ms) is None or found.latency_limit_ms == limit:
            return found
        error = _UNCALIBRATED_ERROR if found.latency_error is None else 2 * found.latency_error
        is_close = found.latency_ms is not None and found.latency_ms <= limit < found.latency_ms * (1 + error)
        close = "the time is an estimate, and the limit lies within its error; measure it on the board"
        return replace(found, latency_limit_ms=limit, warnings=(*found.warnings, *[close] * is_close))


def advised(found: Assessment, model: Model, request: Request, own: Model, *, is_fitted: bool = False) -> Assessment:
    """`found` is about `model`, which is the user's `own` or a conversion of it.

    With `is_fitted`, the model is already the best that `fit` can do.
    """
    advice = _advised(request.completed(found), model, request, own, is_fitted=is_fitted)
    return _with_io_advice(advice, model, request, own, is_fitted=is_fitted)


def _with_io_advice(found: Assessment, model: Model, request: Request, own: Model, *, is_fitted: bool) -> Assessment:
    """Float ends are the converter's default. They are often the peak, and no accelerator converts them."""
    ends = {value: each for value, each in integer_ends(model.graph).items() if value.dtype.is_float}
    if model.format != "tflite" or not ends or found.obstacles:
        return found
    floats, inner = sum(value.type.nbytes for value in ends), sum(value.type.nbytes for value, _ in ends.values())
    converting = {node for _, nodes in ends.values() for node in nodes}
    is_off = any(model.graph.nodes[index] in converting for index in found.fallback)
    if not (is_off or (not found.fits_ram and floats - inner > found.arena_bytes / 20)):
        return found
    dtype = max((value.dtype for value, _ in ends.values()), key=lambda each: each.bits)
    gain = f"take {floats:,} B" + ", and are converted off the accelerator" * is_off
    line = f"Its float inputs and outputs {gain}. `fit --io {dtype}` makes them {dtype}, in {inner:,} B."
    if found.fits or is_fitted:
        return replace(found, advice=(line, *found.advice))
    others = found.advice if found.next_command else ()  # those were about a model that cannot fit
    return replace(found, advice=(line, *others), next_command=fit_command(own, request, "--io", dtype))


def _advised(found: Assessment, model: Model, request: Request, own: Model, *, is_fitted: bool) -> Assessment:
    toolchain = toolchain_for(request.resolve())
    refused = [model.graphs[at.subgraph].nodes[at.index] for obstacle in found.obstacles for at in obstacle.operators]
    main = set(model.graph.nodes)
    beyond_repair = [node for node in refused if is_fitted or node not in main or not is_repairable(node, toolchain)]
    advice, promise = list(_on_refusals(beyond_repair)), None
    if not found.fits_flash:
        advice.append(_on_flash(found, model))
    if found.obstacles and not beyond_repair:
        promise = _REPAIRS if refused else f"`fit` {'replaces' if toolchain.follows_plans else 'removes'} the plan."
    elif not (found.fits_ram or found.obstacles):
        promise = None if is_fitted else _on_fitting(found, model)
        advice += [] if promise else _on_ram(found, model, is_fitted=is_fitted)
    elif found.ram_bytes < found.arena_bytes and not is_fitted:
        advice.append("`fit` may make the arena small enough for SRAM, which is faster.")
    elif found.fits and model is not own and not is_fitted:
        promise = "`fit` converts it to TFLite."
    if promise and not is_fitted:
        return replace(found, advice=(*advice, promise), next_command=fit_command(own, request))
    if not found.fits or (found.evidence and not found.verified_by) or model is not own:
        return replace(found, advice=tuple(advice))
    command = _compile_command(found, model, toolchain)
    steps = toolchain.next_steps if command or toolchain.takes is None else ()
    return replace(found, advice=(*advice, *steps), next_command=command)


def with_precision_advice(found: Assessment, own: Model, request: Request) -> Assessment:
    """For a float model that quantizing would make fit, or bring onto the accelerator."""
    other = found.if_converted and request.completed(found.if_converted)
    found = replace(found, if_converted=other)
    if other and other.judged_as == "float16":
        return replace(found, advice=("Convert it again with compute_precision=FLOAT16.", *found.advice))
    helps = other and not other.obstacles and (not found.fits or len(other.fallback) < len(found.fallback))
    if not (helps or (found.judged_as == "int8 TFLite" and not found.obstacles)):
        return found
    if found.obstacles and _REPAIRS in found.advice:  # that comes first, and may be enough
        return replace(found, advice=(*found.advice, f"With --data DATA it also quantizes it to int8. {_DATA}"))
    steps = "converts it, quantizes it to int8" if own.format != "tflite" else "quantizes it to int8"
    advice = [f"`fit` {steps}, and then fits it. {_DATA}"]
    if found.next_command and found.fits_flash and not found.fits:
        advice.append("Without --data it stays float, and only its memory is rearranged.")
    return replace(found, advice=tuple(advice), next_command=fit_command(own, request, "--data", "DATA"))


def with_compress_advice(found: Assessment, own: Model, request: Request) -> Assessment:
    """For a model that no exact step, and no quantizing, would bring within the limits."""
    if found.fits or found.obstacles or (found.latency_ms is None and not found.fits_latency):
        return found
    best = found.if_converted
    is_beyond_int8 = best and not (best.obstacles or (best.fits_flash and best.fits_latency))
    has_state = usage_of(own).state or any(node.has_effects for node in own.graph.nodes)
    if (found.next_command and not is_beyond_int8) or has_state or not any(map(ops.macs, own.graph.nodes)):
        return found
    promise = (
        "`compress` cuts it down to the limits and retrains it, at some cost in accuracy. DATA is its training data."
    )
    flags = ("--data", "DATA", *["--standalone"] * found.is_standalone, "-o", _output_beside(own, ".small.tflite"))
    others = () if found.next_command else found.advice
    return replace(found, advice=(*others, promise), next_command=command_for("compress", own, request, *flags))


def _room(found: Assessment) -> int:
    """What the limit leaves for activations."""
    fixed = found.footprint.code + found.footprint.graph if found.footprint else 0
    fixed += found.front_end.ram_bytes if found.front_end else 0
    return (found.ram_limit or 0) - fixed - found.arena.persistent


def _interface_bytes(model: Model) -> int:
    """The caller fills all inputs at once, and reads all outputs at once, so no rewrite needs less."""
    return max(sum(value.type.nbytes for value in set(side)) for side in (model.graph.inputs, model.graph.outputs))


def _on_fitting(found: Assessment, model: Model) -> str | None:
    if _interface_bytes(model) > _room(found):
        return None
    if found.peak.bytes <= _room(found) and not (found.arena.loading or found.footprint):
        closed = found.arena_bytes - found.arena.gaps
        return f"A stored memory plan should close the gaps, leaving {closed:,} B or less, with identical outputs."
    return "`fit` lowers the peak by in-place operators, reordering and tiling, with identical outputs."


def _on_refusals(refused: list[Node]) -> Iterator[str]:
    devices = {node.op.compiled_for for node in refused if isinstance(node.op, ops.Unknown) and node.op.compiled_for}
    if devices:
        yield f"This file is already compiled for {min(devices)}; check the file that it was compiled from."
    elif any(isinstance(node.op, ops.Linear) for node in refused):
        yield "Export it in full int8 or plain float32."
    elif refused:
        yield "Export it without these operators, or register your own kernels for them."


def _on_flash(found: Assessment, model: Model) -> str:
    if found.code_bytes and found.flash_bytes - found.code_bytes <= (found.flash_limit or 0):
        return f"The model alone fits the flash, but its kernels' code adds about {found.code_bytes:,} B."
    if _has_float_weights(model):
        return f"In int8 its parameters would take about {model.parameter_bytes // 4:,} B of flash."
    return EXTERNAL_FLASH


def _on_ram(found: Assessment, model: Model, *, is_fitted: bool) -> Iterator[str]:
    room, interface = _room(found), _interface_bytes(model)
    needed = found.arena_bytes - found.arena.persistent if is_fitted else interface
    if room <= 0 or found.arena.loading:
        kept = (found.ram_limit or 0) - room + found.arena.loading
        yield f"The runtime itself takes {kept:,} B for this model, so it needs fewer layers or channels."
    else:
        if interface > room:
            yield f"The model's inputs or outputs alone take {interface:,} B, where the runtime leaves {room:,} B."
        if any(value.rank == 4 for value in model.graph.inputs) and needed > room:
            share = math.floor(100 * math.sqrt(room / needed))
            yield f"An input with at most {share}% of the height and width may fit."
    if _has_float_weights(model):
        yield f"In int8 the peak would be about {found.peak.bytes // 4:,} B."
    yield "Otherwise split it over several devices, or put the arena in external RAM (--ram sets the size)."


def _compile_command(found: Assessment, model: Model, toolchain: Toolchain) -> str | None:
    if model.path is None or (
        model.source and (model.source.is_resized or model.source.cut_by)
    ):  # the compiler would see another model
        return None
    words = toolchain.compile_command(found, _as_argument(model.path))
    return command_line(words) if words else None


def require_standalone(**flags: bool) -> None:
    """For a command without --standalone, of the flags that need it."""
    for name in filter(flags.__getitem__, flags):
        raise InputError(f"--{name.replace('_', '-')} is for standalone firmware; add --standalone, or leave it out")


def fit_command(model: Model, request: Request, *flags: str, keeps_format: bool = False) -> str | None:
    pairs = (usage_of(model).state or likely_state(model.graph)) if "--data" in flags else {}
    output = _output_beside(model, f".fitted{formats.suffix_of(model) if keeps_format else '.tflite'}")
    state = (f"--state={x}={y}" for x, y in pairs.items())
    return command_for("fit", model, request, *state, *flags, "-o", output)


def _output_beside(model: Model, ending: str) -> str:
    path = model.path or _UNSAVED
    is_elsewhere = path.is_absolute() or ".." in path.parts  # and so perhaps not the user's to write in
    return _as_argument((Path() if is_elsewhere else path.parent) / f"{path.stem}{ending}")


def command_for(verb: str, model: Model, request: Request, *flags: str) -> str | None:
    """With the model, the target and the limits as they were given."""
    if model.source is None:
        return None
    target = request.target.name if isinstance(request.target, Target) else request.target
    words = ["edgewise", verb, _as_argument(model.path or _UNSAVED), "-t", _as_argument(target)]
    for flag, size in (("--ram", request.ram), ("--flash", request.flash), ("--max-latency", request.max_latency)):
        words += [] if size is None else [flag, str(size)]
    for value in model.graph.inputs if model.source.is_resized else ():
        words.append(f"--shape={value.name}={format_shape(value.shape)}")
    return command_line([*words, *model.source.cut_by, *flags])


def _as_argument(path: object) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _has_float_weights(model: Model) -> bool:
    return any(x.dtype is DType.FLOAT32 for node in model.graph.nodes for x in node.operands_as(Role.WEIGHTS))
