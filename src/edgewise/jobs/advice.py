"""What to do about a model that does not fit, and the command to type next."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from edgewise import ops, search
from edgewise.devices import Assessment, Target, find_target
from edgewise.files import PathLike
from edgewise.graph import DType, Model
from edgewise.units import format_shape

TargetLike = Target | PathLike
Size = int | str | None
_COMPILED_FOR = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "an Ethos-U", "XC_": "xcore.ai"}


class Request(NamedTuple):
    """A target and its limits as the user spelt them, so that a command can repeat them."""

    target: TargetLike
    ram: Size = None
    flash: Size = None

    def resolve(self) -> Target:
        return find_target(self.target).limited(self.ram, self.flash)


def advised(found: Assessment, model: Model, request: Request, *, is_fitted: bool = False) -> Assessment:
    """With `is_fitted`, the model is already the best that `fit` can do."""
    advice = list(_on_obstacles(found, model))
    repair = "`fit` replaces the stale plan." if model.source and model.source.has_stale_plan else None
    if not found.fits_flash:
        advice.append(_on_flash(model))
    if not found.fits_ram and not any(obstacle.operators for obstacle in found.obstacles):
        promise = None if is_fitted else _on_planning(found, model, request.resolve())
        repair = promise or repair
        advice += [] if promise else [_on_ram(found, model)]
    if repair is None or is_fitted:
        return replace(found, advice=tuple(advice))
    return replace(found, advice=(*advice, repair), next_command=_fit_command(model, request))


def _floor(found: Assessment) -> int:
    """The arena without gaps; but loading may need more than running."""
    return found.arena_bytes if found.arena.loading else found.arena_bytes - found.arena.gaps


def _on_planning(found: Assessment, model: Model, target: Target) -> str | None:
    if found.ram_limit is None or _floor(found) > found.ram_limit:
        return None
    # The quick rules of thumb only; `fit` searches on from them.
    if (planned := search.plan_arena(model, target, effort=0).arena_bytes) <= found.ram_limit:
        return f"A stored memory plan brings the arena down to {planned:,} B, with identical outputs."
    return f"A stored memory plan may close the gaps, which would bring the arena down to {_floor(found):,} B."


def _on_obstacles(found: Assessment, model: Model) -> Iterator[str]:
    refused = [model.graphs[at.subgraph].nodes[at.index] for obstacle in found.obstacles for at in obstacle.operators]
    devices = {device for node in refused for mark, device in _COMPILED_FOR.items() if node.kind.startswith(mark)}
    dtypes = {value.dtype for node in refused for value in node.operands[:2]}
    if devices:
        yield f"This file is already compiled for {min(devices)}; check the file that it was compiled from."
    elif dtypes & {DType.UINT8, DType.FLOAT16} or any(isinstance(node.op, ops.Linear) for node in refused):
        yield "Export it in full int8 or plain float32; uint8, float16 and weight-only quantisation do not run here."
    elif refused:
        yield "Export it without these operators, or register your own kernels for them."


def _is_float(model: Model) -> bool:
    layers = [node for node in model.graph.nodes if isinstance(node.op, ops.Linear)]
    return any(node.operands[1].dtype is DType.FLOAT32 for node in layers)


def _on_flash(model: Model) -> str:
    if _is_float(model):
        return f"In int8 its parameters would take about {model.parameter_bytes // 4:,} B of flash."
    return "It needs fewer parameters, or external flash (--flash sets the size)."


def _on_ram(found: Assessment, model: Model) -> str:
    if found.ram_limit and found.arena.persistent + found.arena.loading > found.ram_limit:
        remedy = "The runtime's own structures are too many, so it needs fewer layers or channels"
    elif _is_float(model):
        remedy = f"In int8 the peak would be about {found.peak.bytes // 4:,} B; a smaller input also lowers it"
    else:
        remedy = "It needs a smaller input, fewer channels at the peak, or external RAM"
    is_hopeless = found.ram_limit is not None and _floor(found) > found.ram_limit
    return f"No memory plan gets the arena under {_floor(found):,} B. " * is_hopeless + f"{remedy}."


def _fit_command(model: Model, request: Request) -> str | None:
    if model.source is None or (path := model.path) is None:
        return None
    target = request.target.name if isinstance(request.target, Target) else request.target
    words = ["edgewise", "fit", _as_argument(path), "-t", _as_argument(target)]
    for flag, size in (("--ram", request.ram), ("--flash", request.flash)):
        words += [] if size is None else [flag, str(size)]
    for value in model.graph.inputs if model.source.is_resized else ():
        words.append(f"--shape={value.name}={format_shape(value.shape)}")
    is_elsewhere = path.is_absolute() or ".." in path.parts  # and so perhaps not the user's to write in
    output = (Path() if is_elsewhere else path.parent) / f"{path.stem}.fitted.tflite"
    return shlex.join([*words, "-o", _as_argument(output)])


def _as_argument(path: object) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
