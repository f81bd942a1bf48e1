"""Split a model into balanced segments for several devices, and verify them."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgewise import jit
from edgewise.assessment.advice import Size, TargetLike
from edgewise.benchmark.profiles import read_profile
from edgewise.devices import Target, find_target
from edgewise.engine.engine import checked_threads
from edgewise.errors import InputError, located
from edgewise.files import PathLike
from edgewise.formats import as_written
from edgewise.graph import Model
from edgewise.jobs.load import ModelLike, as_model
from edgewise.jobs.targets import resolve
from edgewise.partitioning import spatial
from edgewise.partitioning.balancing import is_within
from edgewise.partitioning.device import Device
from edgewise.partitioning.files import SegmentWriter, check_destination, publish
from edgewise.partitioning.manual_cuts import cuts_at
from edgewise.partitioning.options import SplitOptions
from edgewise.partitioning.partitioner import Objective, Partition
from edgewise.partitioning.parts import Part, compile_commands, links
from edgewise.partitioning.results import Basis, Mode, Option, Segment, SplitResult
from edgewise.partitioning.segments import with_unique_names
from edgewise.partitioning.sequential import MAX_SURVEYED, Chains
from edgewise.partitioning.timers import CommandTimer, HostTimer, Timer, operator_ms
from edgewise.passes.fix_shapes import require_sizes
from edgewise.pipeline import Pipeline
from edgewise.pipeline.manifest import Entry, Manifest
from edgewise.progress import Progress
from edgewise.system import EDGE_TPU_LIBRARY, command_line
from edgewise.units import parse_ms, parse_rate
from edgewise.verify.segments import verify_segments

__all__ = ["Pipeline", "split"]

WORTHWHILE = 1.1
"""What more devices must gain, to be recommended."""


def split(
    model: ModelLike,
    target: TargetLike | Sequence[TargetLike] = "host",
    devices: int | None = None,
    output: PathLike | None = None,
    *,
    segments: int | None = None,
    at: str | Sequence[str] = (),
    mode: Mode = "pipeline",
    minimise: Objective = "time",
    max_gap: float | str | None = None,
    profile: PathLike | None = None,
    link_bandwidth: float | str | None = None,
    measure: bool | str | Sequence[str] = False,
    threads: int | None = None,
    ram: Size = None,
    flash: Size = None,
    progress: Progress = lambda *_: None,
) -> SplitResult:
    """Split a model into balanced segments for several devices.

    With no number of devices or segments and no cuts, it compares one to eight devices, and writes nothing.

    Args:
        model: A path, or anything else that `load` takes.
        target: One for all the devices, or a list with one for each.
        devices: How many TPUs, boards or xcore tiles.
        output: The folder for the segments and their manifest. They are written even if they miss `max_gap` or do not
            fit.
        segments: More segments than Edge TPUs, which then share a cache.
        at: Tensors to cut after.
        mode: "pipeline" cuts by layers, and "spatial" into left and right halves.
        minimise: What to balance.
        max_gap: A limit on the slowest segment less the fastest: milliseconds, or as "250us".
        profile: A CSV file of the operators' times, as `bench` writes it.
        link_bandwidth: Between devices: bytes a second, or as "100Mbit/s".
        measure: True to time the real segments on this machine, or a command that prints the time of the segment {}.
        threads: For each segment that is timed here.
        ram: The RAM that the application can spare, in place of the target's own: bytes, or as "96KiB".
        flash: The same for flash.
        progress: Called with a title and the share that is done.

    Returns:
        `succeeded`, the `segments` and the `manifest`.
    """
    named = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    marks = [at] if isinstance(at, str) else list(at)
    gap = None if max_gap is None else parse_ms(max_gap)
    options = SplitOptions(mode, minimise, marks, gap, profile, measure, threads).counted(len(named), devices, segments)
    bandwidth = None if link_bandwidth is None else parse_rate(link_bandwidth)
    folder = None if output is None or options.is_survey else Path(output)
    model, _ = as_written(as_model(model))
    model.require_weights()
    require_sizes(model)
    files = (Path(each) for each in (profile, *named) if each and not isinstance(each, Target))
    sources = [model.path, *(path for path in files if path.suffix)]  # a target's bare name is not a path
    if folder:
        check_destination(folder, model, options.segments, *sources)
    times = None if profile is None else read_profile(Path(profile), model.graph)
    find = find_target if times or measure else resolve  # which would measure this machine's peak rates for nothing
    targets = [find(each).limited(ram, flash) for each in named]
    kinds = [Device(each, model, bandwidth) for each in targets]
    chosen = [kinds[targets.index(each)] for each in targets] * (options.devices // len(named))
    with tempfile.TemporaryDirectory(prefix="edgewise-") as scratch:
        with located(model.label):
            job = _Splitting(model, chosen, options, SegmentWriter(model, Path(scratch)), progress)
            parts, result = job.side_by_side() if mode == "spatial" else job.in_a_chain(times)
        return job.written(parts, result, folder, sources) if folder else result


@dataclass(frozen=True)
class _Splitting:
    model: Model
    devices: Sequence[Device]
    options: SplitOptions
    writer: SegmentWriter
    progress: Progress

    def in_a_chain(self, profile: Sequence[float] | None) -> tuple[list[Part], SplitResult]:
        options, devices = self.options, self.devices
        if options.segments > len(devices) and not all(device.is_edge_tpu for device in devices):
            raise InputError(f"only an Edge TPU takes several segments; give -n {options.segments}")
        basis: Basis = "measured" if options.measure else "profile" if profile else "estimated"
        clocks = {device.has_clock or basis != "estimated" for device in devices}
        if not (is_timed := all(clocks)) and (any(clocks) or options.max_gap_ms is not None):
            name = next(device.target.name for device in devices if not device.has_clock)
            raise InputError(f"{name} has no clock, so its times are not known; give a --profile, or another target")
        timer = self._timer()
        self.progress("Solving", 0)
        chains = Chains(self.model, devices, profile or self._own_profile(), self.writer)
        choices: dict[Option, Partition] = {}
        if options.is_survey:
            choices = chains.survey(devices[0], options.minimise, is_timed=is_timed)
            count = (advised := _recommended(list(choices))).devices
            goal, found = chains.goal([devices[0]] * count, count, options.minimise), choices[advised]
        else:
            gap = math.inf if options.max_gap_ms is None else options.max_gap_ms
            goal = chains.goal(devices, options.segments, options.minimise, gap)
            if options.marks:
                found = Partition(cuts_at(chains.blocks, options.marks), [])
                if timer:
                    chains.measure(goal, [found.cuts], timer)
            else:
                found = chains.solve_by_measuring(goal, timer, self.progress) if timer else chains.solve(goal)
        parts, segments = chains.parts(goal, found.cuts), chains.segments(goal, found.cuts, is_timed=is_timed)
        times = [segment.latency_ms or 0 for segment in segments]
        meets_gap = is_within(times, goal.max_gap_ms)
        hindrance = None if meets_gap else chains.hindrance(goal, found.cuts)
        if is_timed and choices and goal.minimise == "time" and len(segments) < MAX_SURVEYED:
            hindrance = chains.bottleneck(goal, max(times))
        is_bounded = options.max_gap_ms is not None and not options.marks
        unbounded = max(goal.costs(chains.solve(replace(goal, max_gap_ms=math.inf)).cuts)) if is_bounded else None
        return parts, replace(
            self._result(parts, segments, basis, sum(times), chains.whole_ms(devices[0])),
            proved=found.proved,
            cuts=len(chains.partitioner.cuts) - 2 if chains.partitioner.cuts else None,
            meets_gap=meets_gap,
            unbounded_slowest_ms=unbounded,
            in_the_way=hindrance,
            options=tuple(choices),
        )

    def side_by_side(self) -> tuple[list[Part], SplitResult]:
        self.progress("Trying places to join", 0)
        found = spatial.best_halves(self.model, self.devices, self.options.minimise, self.writer)
        first = self.devices[0]
        segments = found.segments
        if not all(device.has_clock for device in self.devices):
            segments = [replace(segment, latency_ms=None, transfer_ms=None) for segment in segments]
        result = self._result(found.parts, segments, "estimated", found.latency_ms, first.whole.latency_ms)
        return found.parts, replace(result, device_arena_bytes=found.arena_bytes)

    def written(
        self, parts: Sequence[Part], result: SplitResult, folder: Path, sources: Sequence[Path | None]
    ) -> SplitResult:
        self.progress("Verifying", 0)
        model = self.model
        whole = model.with_graph(with_unique_names(model.graph)) if model.format == "tflite" else model
        with located(model.label):
            proof = verify_segments(whole, [part.file.model for part in parts])
        entries = tuple(
            Entry(
                file=segment.file,
                target=segment.target,
                device=segment.device,
                inputs=tuple(value.name for value in part.file.model.graph.inputs),
                outputs=tuple(value.name for value in part.file.model.graph.outputs),
                latency_ms=segment.latency_ms,
            )
            for part, segment in zip(parts, result.segments, strict=True)
        )
        listing = Manifest(model=self.writer.stem, input_aliases=model.input_aliases, segments=entries)
        manifest = publish(folder, [part.file for part in parts], listing, *sources)
        commands = list(compile_commands(parts, [segment.device for segment in result.segments], folder))
        if all(device.is_edge_tpu for device in self.devices) and commands:
            commands.append(command_line(["edgewise", "bench", str(manifest), "--delegate", EDGE_TPU_LIBRARY]))
        elif all(device.is_host for device in self.devices):
            commands.append(command_line(["edgewise", "bench", str(manifest)]))
        return replace(result, manifest=manifest, proof=proof, commands=tuple(commands) if result.fits else ())

    def _result(
        self, parts: Sequence[Part], segments: Sequence[Segment], basis: Basis, latency: float, whole: float | None
    ) -> SplitResult:
        first, times = self.devices[0], [each.latency_ms for each in segments if each.latency_ms is not None]
        busiest = max(sum(s.latency_ms or 0 for s in segments if s.device == each.device) for each in segments)
        return SplitResult(
            model=self.model.label,
            mode=self.options.mode,
            segments=tuple(segments),
            links=tuple(links(parts)),
            slowest_ms=max(times, default=None),
            fastest_ms=min(times, default=None),
            latency_ms=latency if times else None,
            per_second=1e3 / busiest if busiest else None,
            whole_ms=whole if times else None,
            whole_arena_bytes=first.whole.arena_bytes,
            basis=basis,
            link_bandwidth=first.link_bandwidth if first.link_bandwidth < math.inf else None,
            is_link_assumed=first.is_link_assumed,
            minimised=None if self.options.marks else self.options.minimise,
            max_gap_ms=self.options.max_gap_ms,
        )

    @property
    def _threads(self) -> int:
        """As `Pipeline` shares them out."""
        given = self.options.threads
        return max(jit.usable_cores() // self.options.segments, 1) if given is None else checked_threads(given)

    def _timer(self) -> Timer | None:
        if not isinstance(measure := self.options.measure, bool):
            return CommandTimer(measure)
        if measure and (other := next((device for device in self.devices if not device.is_host), None)):
            raise InputError(f"this machine cannot time {other.target.name}; give --measure-with a command that does")
        return HostTimer(self._threads) if measure else None

    def _own_profile(self) -> list[float] | None:
        """A far better first guess than an estimate, where the segments are to be timed here."""
        if self.options.measure is not True:
            return None
        self.progress("Profiling", 0)
        return operator_ms(self.model, self._threads)


def _recommended(choices: Sequence[Option]) -> Option:
    """The fewest devices that fit, and that more would not much improve on. If none fit, the most."""
    fitting = [option for option in choices if option.fits]
    best = max((option.gain for option in fitting), default=0)
    return next((option for option in fitting if option.gain * WORTHWHILE >= best), choices[-1])
