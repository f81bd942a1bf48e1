"""What a model needs as standalone firmware. It is compiled, so the figures are those that `export` will give."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgewise import formats
from edgewise.aot.code import Core, Isa, costs
from edgewise.aot.program import Choices, Program
from edgewise.aot.scheduling.steps import Buffer, Step
from edgewise.assessment.advice import EXTERNAL_FLASH, Request, command_for, fit_command
from edgewise.devices import Assessment, Obstacle, OperatorRef, Target
from edgewise.devices.findings import (
    STANDALONE,
    ArenaUse,
    Block,
    Compiled,
    LayerWork,
    LiveTensor,
    Peak,
    ScheduleChoice,
    TimeParts,
)
from edgewise.devices.target import MicroRuntime, VelaRuntime
from edgewise.errors import InputError, UnsupportedError
from edgewise.formats.state import links_of
from edgewise.formats.usage import usage_of
from edgewise.graph import DType, Graph, Model
from edgewise.ops import Weighted
from edgewise.ops.hybrid import is_hybrid
from edgewise.passes.dead_channels import count_channels

_BY_SIMD = {"dsp": Isa.DSP, "helium": Isa.HELIUM}


def chip_of(target: Target) -> Isa:
    """The best instruction set that its processor has kernels for. Every Cortex-M runs Armv6-M's."""
    if isinstance(target.runtime, VelaRuntime):
        return Isa.HELIUM
    if not isinstance(target.runtime, MicroRuntime):
        return Isa.PORTABLE
    is_cortex_m = target.processor is not None and target.processor.family.startswith("cortex-m")
    return _BY_SIMD.get(target.runtime.simd, Isa.V6M if is_cortex_m else Isa.PORTABLE)


def copied_state(model: Model) -> dict[int, int]:
    """For each input that is state, the output that firmware copies into it."""
    for i, j in (links := links_of(model)).items():
        if (x := model.graph.inputs[i]).type.quantization != model.graph.outputs[j].type.quantization:
            raise InputError(
                f"the state '{x.name}' has another scale than its output, so it cannot be copied; "
                "give the file to `edgewise fit` with this --state first"
            )
    return links


class Compiler:
    """One model, for any number of targets."""

    def __init__(self, model: Model, *, portable: bool = False, feed_rows: bool = False) -> None:
        if model.format != "tflite":
            raise InputError(
                f"this is {formats.TITLES[model.format]}, and --standalone compiles TFLite; "
                "give it to `edgewise fit --standalone` first, with an output that ends in .tflite"
            )
        self.model, options = model, (copied_state(model), usage_of(model).resets, feed_rows)
        self._choices = functools.cache(
            lambda chip: Choices(model.graph, Core(Isa.PORTABLE if portable else chip), chip, *options)
        )

    def program(self, target: Target, *, smallest: bool = False) -> Program:
        limits = target.ram_limit or math.inf, target.flash_limit or math.inf
        return self._choices(chip_of(target)).best(*limits, smallest=smallest)

    def assess(self, target: Target, *, smallest: bool = False, with_trade_off: bool = True) -> Assessment:
        """An operator that cannot be compiled is an obstacle."""
        try:
            program = self.program(target, smallest=smallest)
        except UnsupportedError as error:
            idle = (0,) * len(self.model.graph.nodes)
            arena, limits = ArenaUse(0, 0, 0, 0, 0, 0, True, "exact"), (target.ram_limit, 0, target.flash_limit)
            return Assessment(
                target.name, STANDALONE, arena, Peak(None, 0, ()), 0, *limits, (Obstacle(str(error)),), (), idle
            )
        return self.described(program, target, with_trade_off=with_trade_off)

    def described(self, program: Program, target: Target, *, with_trade_off: bool = True) -> Assessment:
        plan, graph, lowered = program.plan, self.model.graph, program.lowered
        shares = costs.work_by_layer(plan.schedule.run, plan.chip)
        cycles, live = [0.0] * len(graph.nodes), [0] * len(graph.nodes)
        for layer in (each for each in lowered.lowering.layers if each.position is not None):
            cycles[layer.position or 0] += shares[layer.number].cycles
        for group in plan.schedule.groups:
            for position in _positions(group.steps):
                live[position] = max(live[position], lowered.search.need(group))
        others = self._choices(plan.chip).trade_off(is_compact=program.core.is_compact) if with_trade_off else []
        choices = sorted(
            {each.plan: each for each in (*others, program)}.values(), key=lambda each: -each.plan.ram_bytes
        )
        compiled = Compiled(
            kernels=str(program.core.isa),
            instructions=round(plan.work.instructions),
            cycles=round(plan.work.cycles),
            removed_channels=max(count_channels(graph) - count_channels(lowered.graph), 0)
            if lowered.is_narrowed
            else 0,
            streamed=tuple(
                (min(each), max(each)) for group in plan.schedule.groups if len(each := _positions(group.steps)) > 1
            ),
            layers=tuple(
                LayerWork(layer.label, round(shares[layer.number].instructions), round(shares[layer.number].cycles))
                for layer in lowered.lowering.layers
            ),
            trade_offs=tuple(_choice(each, target, each is program) for each in choices),
        )
        state = sum(each.size for each in lowered.search.lifetimes if each.initial is not None)
        latency = _milliseconds(plan.work.cycles, target)
        return Assessment(
            name=target.name,
            runtime=f"{STANDALONE}, {'in' if program.core.isa is Isa.PORTABLE else 'for'} {program.core.isa}",
            arena=ArenaUse(
                plan.arena_bytes - state, 0, state, 0, 0, plan.arena_bytes - max(live, default=0), True, "exact"
            ),
            peak=_peak(program, graph),
            ram_bytes=plan.ram_bytes,
            ram_limit=target.ram_limit,
            flash_bytes=program.flash_bytes,
            flash_limit=target.flash_limit,
            obstacles=(),
            warnings=tuple(_warnings(program, target)),
            live_bytes=tuple(live),
            latency_ms=latency,
            time_parts=TimeParts(compute=latency) if latency else None,
            operator_ms=tuple(_milliseconds(each, target) or 0 for each in cycles) if latency else (),
            code_bytes=program.flash_bytes - program.weight_bytes,
            stack_bytes=plan.stack_bytes,
            compiled=compiled,
            blocks=tuple(_blocks(program, len(graph.nodes))),
        )


def _positions(steps: Sequence[Step]) -> set[int]:
    return {step.layer.position for step in steps if step.layer.position is not None}


def _milliseconds(cycles: float, target: Target) -> float | None:
    """The cycle model is of Cortex-M cores alone."""
    return (
        cycles / target.processor.clock_mhz / 1000 if target.processor and chip_of(target) is not Isa.PORTABLE else None
    )


def _choice(program: Program, target: Target, is_chosen: bool) -> ScheduleChoice:
    plan = program.plan
    fits = target.has_ram_for(plan.ram_bytes) and program.flash_bytes <= (target.flash_limit or math.inf)
    return ScheduleChoice(
        plan.ram_bytes, program.flash_bytes, round(plan.work.instructions), round(plan.work.cycles), fits, is_chosen
    )


def _peak(program: Program, graph: Graph) -> Peak:
    search = program.lowered.search
    if (group := max(program.plan.schedule.groups, key=search.need, default=None)) is None:
        return Peak(None, program.plan.arena_bytes, ())
    tensors = [
        LiveTensor(
            buffer.name,
            f"{group.kept[buffer]} rows" if buffer in group.kept else "whole",
            group.sizes.get(buffer, buffer.size),
        )
        for buffer, (first, last) in search.lifetimes.items()
        if first < group.stop and last >= group.start
    ]
    at = min(_positions(group.steps), default=None)
    place = None if at is None else OperatorRef(at, graph.nodes[at].kind)
    return Peak(place, search.need(group), tuple(sorted(tensors, key=lambda each: -each.bytes)))


def _blocks(program: Program, operators: int) -> Iterator[Block]:
    schedule, steps = program.plan.schedule, program.lowered.lowering.steps
    rings = {owner: size for group in schedule.groups for owner, size in group.sizes.items()}
    for owner, offset in schedule.offsets.items():
        if isinstance(owner, Buffer):
            first, last = program.lowered.search.lifetimes[owner]
            positions = _positions(steps[max(first, 0) : last + 1]) or {0}
            start, end = 0 if first < 0 else min(positions), operators - 1 if last == len(steps) else max(positions)
            yield Block(owner.name, offset, rings.get(owner, owner.size), start, end)


def _warnings(program: Program, target: Target) -> Iterator[str]:
    if program.plan.chip is Isa.PORTABLE:
        yield f"{target.name} has no tuned kernels, so it gets portable C, whose speed depends on its compiler"
    if target.accelerator:
        yield f"standalone firmware runs on the processor alone, and leaves the accelerator of {target.name} idle"


def advised(found: Assessment, model: Model, request: Request, **flags: bool) -> Assessment:
    """For an assessment as standalone firmware, with those of `export`'s flags."""
    if (found := request.completed(found)).fits:
        switches = (f"--{name.replace('_', '-')}" for name in flags if flags[name])
        command = command_for(
            "export", model, request._replace(max_latency=None), "--standalone", *switches, "-o", "firmware"
        )
        return replace(found, advice=("`export` writes the firmware.",), next_command=command)
    layers = [node.layer_operands[:2] for node in model.graph.nodes if isinstance(node.op, Weighted)]
    if found.obstacles and any(is_hybrid(x, weights) or weights.dtype is DType.UINT8 for x, weights in layers):
        advice = "`fit` rewrites its uint8 or dynamic-range layers."
        return replace(found, advice=(advice,), next_command=fit_command(model, request, "--standalone"))
    if found.obstacles:
        return replace(found, advice=("Export the model without that operator, or cut it off with --outputs.",))
    if any(weights.dtype.is_float for _, weights in layers):
        command = fit_command(model, request, "--standalone", "--data", "DATA")
        return replace(
            found, advice=("`fit` quantizes it to int8, which takes about a quarter.",), next_command=command
        )
    lines = [] if found.fits_flash else [EXTERNAL_FLASH]
    is_mostly_picture = any(x.rank == 4 and 2 * x.type.nbytes > found.ram_bytes for x in model.graph.inputs[:1])
    if not found.fits_ram and is_mostly_picture and not flags.get("feed_rows"):
        lines.append("With --feed-rows, the picture is fetched a row at a time, and is never whole.")
    elif not found.fits_ram:
        lines.append("External RAM would hold it (--ram sets the size).")
    return replace(found, advice=tuple(lines))


def with_standalone_advice(found: Assessment, model: Model, request: Request) -> Assessment:
    """For an assessment on TFLite Micro that says no."""
    target = request.resolve()
    interface = sum(value.type.nbytes for value in model.graph.inputs)
    if (
        found.fits
        or model.format != "tflite"
        or not isinstance(target.runtime, MicroRuntime)
        or not target.has_ram_for(interface)
    ):
        return found
    try:
        other = request.completed(Compiler(model).assess(target, with_trade_off=False))
    except InputError:  # its state needs `fit` first
        return found
    if not other.fits:
        return found
    needs = f"{other.ram_bytes:,} B of RAM with the stack, and {other.flash_bytes:,} B of flash"
    needs += f", and takes about {other.latency_ms:.3g} ms" if other.latency_ms and not found.fits_latency else ""
    line = f"Compiled by `export --standalone`, it fits as it is, in {needs}."
    command = found.next_command or advised(other, model, request).next_command
    return replace(found, advice=(line, *found.advice), next_command=command)
