"""Check whether a model runs on a device: its RAM, flash, latency and CPU fallback."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgewise import devices, formats
from edgewise.assessment.advice import (
    Request,
    Size,
    TargetLike,
    advised,
    require_standalone,
    with_compress_advice,
    with_precision_advice,
)
from edgewise.assessment.assess import Assessor
from edgewise.assessment.baseline import Baseline, Change, changes, read_baselines
from edgewise.assessment.hints import Hints, hints_for, with_cut_list
from edgewise.devices import Arrangement, Assessment
from edgewise.devices.placement.evidence import CompiledFile, CoralLog, Evidence
from edgewise.devices.target import EdgeTpuRuntime, MicroRuntime
from edgewise.devices.toolchains import is_about
from edgewise.errors import InputError, ModelError, located
from edgewise.files import PathLike, as_text, read_file
from edgewise.formats import tflite
from edgewise.formats.firmware import feature_code
from edgewise.graph import Model, Node, Source
from edgewise.jobs.front_ends import listening
from edgewise.jobs.load import ModelLike, as_model
from edgewise.jobs.targets import resolve
from edgewise.ops.semantics import graph_macs
from edgewise.passes.fix_shapes import require_sizes
from edgewise.results import Result
from edgewise.units import parse_ms

_USUAL_TARGETS = {"edgetpu": "edgetpu", "vela": "ethos-u55-128"}


@dataclass(frozen=True)
class OperatorCost:
    index: int
    name: str
    output: str
    macs: int | None
    """None where edgewise has no definition of the operator."""
    parameter_bytes: int
    result: str = ""
    """The name of its first output."""


@dataclass(frozen=True)
class ModelSummary:
    file: str
    format: str
    operators: int
    """In all subgraphs."""
    macs: int
    """Of one run: a branch counts as its costlier side, and a loop as all its turns if constants fix their number."""
    parameter_bytes: int
    graph_bytes: int
    """The description of tensors and operators, with their names and scales."""
    metadata_bytes: int
    unknown_operators: tuple[str, ...]
    """Kept and sized from the file's own shapes, but left out of `macs`."""
    layers: tuple[OperatorCost, ...]
    """The main graph's."""


@dataclass(frozen=True)
class Together:
    """Several models on one device."""

    name: str
    files: tuple[str, ...]
    arrangements: tuple[Arrangement, ...]
    obstacle: str | None
    """What stops them whatever the RAM."""

    @property
    def fits(self) -> bool:
        return any(way.fits for way in self.arrangements)


@dataclass(frozen=True)
class CheckReport(Result):
    model: ModelSummary
    targets: tuple[Assessment, ...]
    is_survey: bool
    """No target was named, so all were tried."""
    together: tuple[Together, ...] = ()
    """For each of the deciding targets, if there are other models beside this one."""
    changes: tuple[Change, ...] | None = None
    """Since the baseline, if there is one."""
    hints: Hints | None = None
    hosts: frozenset[str] = field(default=frozenset(), repr=False)
    """The targets that stand for this machine."""

    @property
    def fits(self) -> bool:
        """On every target that was named; or, in a survey, on some device."""
        return (any if self.is_survey else all)(target.fits for target in self.together or self.deciding)

    @property
    def is_worse(self) -> bool:
        return any(change.is_worse for change in self.changes or ())

    @property
    def deciding(self) -> tuple[Assessment, ...]:
        """A survey's verdict leaves this machine out."""
        return tuple(each for each in self.targets if not (self.is_survey and each.name in self.hosts))


def check(
    model: ModelLike,
    target: TargetLike | Sequence[TargetLike] = (),
    *,
    ram: Size = None,
    flash: Size = None,
    max_latency: float | str | None = None,
    beside: Sequence[ModelLike] = (),
    evidence: PathLike | None = None,
    against: PathLike | None = None,
    baseline_index: int = 0,
    verify: bool = False,
    standalone: bool = False,
    feed_rows: bool = False,
) -> CheckReport:
    """Check whether a model runs on a device: its RAM, flash, latency and CPU fallback.

    Args:
        model: A path, or anything else that `load` takes.
        target: A name from `targets`, the path of a TOML file, or a list of them. By default, all the built-in ones.
        ram: The RAM that the application can spare, in place of the target's own: bytes, or as "96KiB".
        flash: The same for flash.
        max_latency: The longest that a run may take, by estimate: milliseconds, or as "0.5s".
        beside: Models that must run on the same device.
        evidence: What a vendor's compiler made of the model. It replaces the predicted placement, and can stand in for
            the target.
        against: The JSON of an earlier check, to compare with. It can stand in for the target too.
        baseline_index: Which model of `against` to compare with, if it has several.
        verify: Run each target's real runtime or compiler where it is installed, and use its answer.
        standalone, feed_rows: Judge the model as `export` would compile it with these.

    Returns:
        `fits`, and an assessment for each of the `targets`.
    """
    require_standalone(feed_rows=feed_rows and not standalone)
    if max_latency is not None:
        parse_ms(max_latency)  # so that its error does not name the model
    if standalone and (verify or evidence or beside):
        remedy = (
            "`export --standalone --verify` runs the firmware"
            if verify
            else "check each model by itself, without evidence"
        )
        raise InputError(f"--standalone does not go with --verify, --evidence or --together; {remedy}")
    model = as_model(model)
    with contextlib.suppress(ModelError):  # an STFT that stays is then named as an obstacle
        model = listening(model)
    require_sizes(model)
    named = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    seen = None if evidence is None else _read_evidence(Path(evidence), model)
    baseline = None if against is None else _baseline(Path(against), baseline_index)
    if not named and baseline and not baseline.is_survey:
        named = [*_built_in(baseline, against)]
    named = named or ([_USUAL_TARGETS[seen.compiler]] if seen else [])
    if verify and (seen or not named):
        remedy = "drop one of them" if seen else "name a target with -t"
        raise InputError(
            f"--verify {'replaces --evidence' if seen else 'runs one toolchain for each target'}; {remedy}"
        )
    with located(model.label):
        code = feature_code(model)
    requests = [Request(each, ram, flash, max_latency, code) for each in named or devices.built_in_names()]
    if standalone and not named:
        requests = [
            each for each in requests if isinstance((it := each.resolve()).runtime, MicroRuntime) and it.is_device
        ]
    # Measuring this machine means loading a compiler, which a survey should not wait for.
    targets = [resolve(request.resolve()) if named else request.resolve() for request in requests]
    if seen and not any(is_about(seen, each) for each in targets):
        suited = _USUAL_TARGETS[seen.compiler]
        raise InputError(f"{seen.label}: it is not about {targets[0].name}; name a target such as {suited}")
    assessor = Assessor(model, seen)
    if standalone:
        found = _compiled(assessor.model, requests, feed_rows)
    else:
        found = _assessed(assessor, targets, requests, is_survey=not named, verify=verify)
    hints = hints_for(model)
    for i, device in enumerate(targets):
        if isinstance(device.runtime, EdgeTpuRuntime) and not standalone:
            found[i] = with_cut_list(found[i], assessor.model, hints.detector)
    hosts = frozenset(each.name for each in targets if not each.is_device)
    report = CheckReport(
        summarize(assessor.model, assessor.source), tuple(found), is_survey=not named, hints=hints, hosts=hosts
    )
    if baseline and against:
        report = replace(report, changes=changes(baseline, found, report.is_survey, Path(against)))
    if not beside:
        return report
    reports = [
        report,
        *(check(other, named, ram=ram, flash=flash, max_latency=max_latency, verify=verify) for other in beside),
    ]
    deciding = [(i, device) for i, device in enumerate(targets) if found[i] in report.deciding]
    return replace(report, together=tuple(_together(reports, i, device) for i, device in deciding))


def _assessed(
    assessor: Assessor, targets: Sequence[devices.Target], requests: Sequence[Request], *, is_survey: bool, verify: bool
) -> list[Assessment]:
    own = assessor.model

    def finished(i: int, found: Assessment, model: Model) -> Assessment:
        if verify:
            from edgewise.real_runtimes import verified

            found = verified(found, own, targets[i])
        return advised(found, model, requests[i], own)

    with contextlib.nullcontext() if assessor.evidence else located(own.label):  # its errors name the evidence
        found = assessor.assess(targets, finished)
        others = assessor.if_converted(targets, found)
        for i, request in enumerate(requests):
            found[i] = with_precision_advice(replace(found[i], if_converted=others[i]), own, request)
            if not is_survey:
                from edgewise.assessment.narrowing import with_narrowing_advice
                from edgewise.offload.advice import with_placement_advice

                found[i] = with_narrowing_advice(with_placement_advice(found[i], own, request), own, request)
            if not (is_survey or found[i].fits):
                from edgewise.assessment.standalone import with_standalone_advice

                found[i] = with_compress_advice(with_standalone_advice(found[i], own, request), own, request)
    return found


def _compiled(model: Model, requests: Sequence[Request], feed_rows: bool) -> list[Assessment]:
    from edgewise.assessment import standalone

    with located(model.label):
        compiler = standalone.Compiler(model, feed_rows=feed_rows)
        found = [compiler.assess(each.resolve(), with_trade_off=len(requests) == 1) for each in requests]
    return [
        with_compress_advice(standalone.advised(each, model, request, feed_rows=feed_rows), model, request)
        for each, request in zip(found, requests, strict=True)
    ]


def _read_evidence(path: Path, model: Model) -> Evidence:
    if model.format != "tflite":
        raise InputError(f"{model.label}: evidence is about a TFLite file; check the one that was compiled")
    content = read_file(path, formats.MAX_FILE_BYTES)
    if tflite.recognizes(content):
        return CompiledFile.of(formats.decode(content, path))
    if log := CoralLog.parse(str(path), as_text(content)):
        return log
    remedy = "name a file that Coral's compiler or Vela wrote, or the former's .log"
    raise InputError(f"{path}: this is neither a compiled model nor a log with a table of operators; {remedy}")


def _baseline(path: Path, index: int) -> Baseline:
    """One model's serves for any number of models."""
    baselines = read_baselines(path)
    if len(baselines) > 1 and index >= len(baselines):
        raise InputError(f"{path}: it has {len(baselines)} models; check as many, in the same order")
    return baselines[index if len(baselines) > 1 else 0]


def _built_in(baseline: Baseline, path: PathLike | None) -> Iterator[str]:
    for each in baseline.targets:
        if each.name not in devices.built_in_names():
            raise InputError(f"{path}: its target '{each.name}' is not built in; name that target's file with -t")
        yield each.name


def _together(reports: Sequence[CheckReport], position: int, target: devices.Target) -> Together:
    found, files = [report.targets[position] for report in reports], tuple(report.model.file for report in reports)
    causes = [
        f"{file} cannot run, because {o.reason}" for file, f in zip(files, found, strict=True) for o in f.obstacles
    ]
    if target.flash_limit and (flash := sum(each.flash_bytes for each in found)) > target.flash_limit:
        causes.append(f"they need {flash:,} B of flash, of which there is {target.flash_limit:,} B")
    causes += [f"{file} is too slow" for file, each in zip(files, found, strict=True) if not each.fits_latency]
    # The target has made room for the first model's front end only.
    if target.ram_limit and (others := sum(each.front_end.ram_bytes for each in found[1:] if each.front_end)):
        target = target.limited(max(target.ram_limit - others, 1))
    ways = () if causes else tuple(devices.toolchain_for(target).together(found))
    return Together(target.name, files, ways, causes[0] if causes else None)


def summarize(model: Model, source: Source) -> ModelSummary:
    nodes = [node for graph in model.graphs for node in graph.nodes]
    parameters = model.parameter_bytes
    layers = tuple(_cost(i, model.graph.nodes[i], macs) for i, macs in enumerate(graph_macs(model.graph)))
    return ModelSummary(
        file=model.label,
        format=source.format,
        operators=len(nodes),
        macs=sum(layer.macs or 0 for layer in layers),
        parameter_bytes=parameters,
        graph_bytes=max(len(source.content) + source.side_bytes - parameters - source.metadata_bytes, 0),
        metadata_bytes=source.metadata_bytes,
        unknown_operators=tuple(sorted({node.kind for node in nodes if not node.op.is_defined})),
        layers=layers,
    )


def _cost(index: int, node: Node, macs: int) -> OperatorCost:
    return OperatorCost(
        index=index,
        name=node.kind,
        output=", ".join(str(value.type) for value in node.outputs),
        macs=macs if node.op.is_defined else None,
        parameter_bytes=sum(value.stored.nbytes for value in node.operands if value.stored is not None),
        result=node.outputs[0].name if node.outputs else "",
    )
