"""Rewrite a model to fit a device, and verify the result."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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
from edgewise.assessment.assess import Assessor, assess_for
from edgewise.assessment.hints import Hints, hints_for, with_cut_list
from edgewise.assessment.narrowing import Narrowing, narrowed, narrowed_for, proved
from edgewise.assessment.preferences import best_forms, cost_on
from edgewise.devices import Assessment
from edgewise.devices.hosted import Hosted
from edgewise.devices.target import EdgeTpuRuntime
from edgewise.errors import InputError, located
from edgewise.files import PathLike, check_output, path_of, write_file
from edgewise.formats import as_written
from edgewise.formats.firmware import feature_code
from edgewise.formats.state import State, links_of, with_state
from edgewise.graph import Model
from edgewise.jobs.check import ModelSummary, summarize
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_data, as_model
from edgewise.jobs.targets import resolve
from edgewise.offload.advice import with_placement_advice
from edgewise.offload.placement import Placement, improve_placement
from edgewise.offload.search import SWAPS, Swap
from edgewise.passes.fix_shapes import require_sizes
from edgewise.passes.recurrence import forms_named
from edgewise.progress import Progress
from edgewise.results import Result
from edgewise.tiling.rewrite import Rewrite, Rewriter, TradeOff
from edgewise.units import parse_ms, parse_share, parse_tolerance
from edgewise.verify import Proof, save_verified, verify as verify_model

if TYPE_CHECKING:
    from edgewise.data.datasets import Data
    from edgewise.data.preprocessing import Pixels
    from edgewise.quantization.model import Prepared
    from edgewise.quantization.quality import Quality

SMALLEST_EXTRA_MACS, BUDGET_EXTRA_MACS = "15%", "100%"


@dataclass(frozen=True)
class FitResult(Result):
    output: Path
    before: Assessment
    after: Assessment
    """Of the bytes that were written."""
    prepared: "Prepared | None" = None
    """The conversion or quantizing that came first. `before` is of its result."""
    placement: Placement | None = None
    rewrite: Rewrite | None = None
    """What was done for the sake of memory, or to let it load. None, like its proof, if nothing was."""
    proof: Proof | None = None
    unchanged_because: str | None = None
    notes: tuple[str, ...] = ()
    """Why something that was asked for was not done."""
    trade_offs: tuple[TradeOff, ...] = ()
    """From the fastest to the smallest."""
    hints: Hints | None = None
    narrowing: Narrowing | None = None
    """The removal of channels that cannot change any output."""
    models: tuple[ModelSummary, ...] = field(default=(), repr=False)
    """Before and after."""

    @property
    def fits(self) -> bool:
        """On the device, and within the error limit if it was quantized."""
        return self.after.fits and (self.quality is None or self.quality.passes)

    @property
    def quality(self) -> "Quality | None":
        return self.prepared.quantization.quality if self.prepared and self.prepared.quantization else None

    @property
    def fidelity(self) -> Literal["identical", "rounding", "lossy"]:
        """Of the written file to the one that was given."""
        steps = [step.fidelity for step in (self.placement, self.rewrite) if step]
        steps += ["rounding"] if self.narrowing and not self.narrowing.is_integer else []
        if "lossy" in steps or (self.prepared and self.prepared.quantization):
            return "lossy"
        return "rounding" if "rounding" in steps or (self.prepared and self.prepared.conversion) else "identical"


def fit(
    model: ModelLike,
    target: TargetLike,
    output: PathLike,
    *,
    ram: Size = None,
    flash: Size = None,
    max_latency: float | str | None = None,
    smallest: bool = False,
    max_extra_macs: float | str | None = None,
    lossy: Sequence[Swap] = (),
    data: "Data | None" = None,
    pixels: "Pixels" = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
    activations: str = "int8",
    weights: str | None = None,
    io: str | None = None,
    keep_int16: Sequence[str | int] = (),
    keep_float: Sequence[str | int] = (),
    max_error: float | str | None = None,
    remedies: Sequence[str] | None = None,
    state: State = None,
    recurrent: str | None = None,
    per_tensor_dense: bool = False,
    keep_layout: bool = False,
    samples: int = 500,
    threads: int | None = None,
    tolerance: float | str | None = None,
    verify: bool = False,
    standalone: bool = False,
    feed_rows: bool = False,
    progress: Progress = lambda *_: None,
) -> FitResult:
    """Rewrite a model to fit a device and run on its accelerator, and verify the result.

    It writes the fastest form that fits, or if none does, the one with the least RAM.

    Args:
        model: A path, or anything else that `load` takes.
        target: A name from `targets`, or the path of a TOML file.
        output: The file to write. The model keeps its format, unless this ends in .tflite.
        ram: The RAM that the application can spare, in place of the target's own: bytes, or as "96KiB".
        flash: The same for flash.
        max_latency: The longest that a run may take, by estimate: milliseconds, or as "0.5s".
        smallest: Minimize RAM instead of latency.
        max_extra_macs: The most work that tiling may add, as 0.15 or "15%".
        lossy: Swaps that may change what the model computes: "hard-swish", "gates".
        data: Typical inputs, with which a float model is quantized first: a path, arrays or tensors, or an iterable of
            batches.
        pixels, mean, std, bgr: How pictures are preprocessed. By default, as the model records.
        features: The front end for recordings: a `Features`, or its kind. By default, what the model records.
        activations, weights, keep_int16, keep_float, per_tensor_dense, samples: As in `quantize`.
        io: As in `quantize`. It also changes the inputs and outputs of a model that is quantized already.
        max_error: As in `quantize`. A model whose error stays over it does not fit.
        remedies: As in `quantize`, but all of them by default.
        state: Maps each input that is the last run's output to that output. The data is then in order of time.
        recurrent: As in `convert`. By default, the target decides.
        keep_layout, tolerance: As in `convert`. The tolerance also bounds what repairs change.
        threads: By default, one for each usable core.
        verify: Run the target's real runtime or compiler on the result, as in `check`.
        standalone, feed_rows: The file is for `export` to compile with these, which does its own streaming.
        progress: Called with a title and the share that is done.

    Returns:
        `fits`, and the assessments `before` and `after`.
    """
    require_standalone(feed_rows=feed_rows and not standalone)
    if standalone and (verify or lossy):
        raise InputError(
            "--standalone does not go with --verify or --lossy; `export --standalone --verify` runs the firmware"
        )
    request, path = Request(target, ram, flash, max_latency), Path(output)
    toolchain = devices.toolchain_for(resolve(request.resolve()))
    if max_latency is not None:
        parse_ms(max_latency)  # so that a bad one stops it before any work
    default = SMALLEST_EXTRA_MACS if smallest else BUDGET_EXTRA_MACS
    limit = parse_share(default if max_extra_macs is None else max_extra_macs, "--max-extra-macs")
    swaps, allowed = _parse_swaps(lossy), parse_tolerance(tolerance)
    original = listening(with_state(as_written(as_model(model))[0], state), features, data)
    data = as_data(data, original, samples=samples)
    require_sizes(original)
    original.require_weights()
    check_output(path, original.path, path_of(target), path_of(data))
    model, label, prepared = original, original.label, None
    converts = original.format != "tflite" and path.suffix.lower() == ".tflite"
    is_asked = bgr or state or any(each is not None for each in (data, weights, pixels, mean, std, io, max_error))
    if converts or is_asked or keep_int16 or keep_float or activations != "int8":
        from edgewise.formats.preprocessing import pixel_format
        from edgewise.quantization.options import QuantizeOptions
        from edgewise.quantization.preparing import prepare

        is_quantized = data is not None or weights is not None
        if converts := converts or is_quantized or io is not None:
            formats.check_suffix(Model(()), path)
        precision = activations, weights, io, keep_int16, keep_float, max_error, "all" if remedies is None else remedies
        with located(label):
            forms = forms_named(recurrent) or best_forms(original, toolchain, is_quantized=is_quantized)
        options = replace(
            QuantizeOptions.parsed(*precision, has_data=data is not None),
            forms=forms,
            per_tensor_dense=per_tensor_dense or isinstance(toolchain.target.runtime, EdgeTpuRuntime),
            keep_layout=keep_layout,
            samples=samples,
            threads=threads,
            tolerance=allowed,
            is_for_litert=toolchain.is_litert,
        )
        given, cost = pixel_format(original, pixels, mean, std, bgr, features), functools.partial(cost_on, toolchain)
        prepared = prepare(original, data, given, options, progress, cost, converts=converts)
        model = prepared.model
    with located(label):
        if code := feature_code(model):
            request = request._replace(features=code)
            toolchain = devices.toolchain_for(resolve(request.resolve()))
    if standalone:
        formats.check_suffix(model, path)
        with located(label):
            return _for_standalone(
                original,
                model,
                request,
                path,
                prepared,
                Rewriter(toolchain, 0, False, allowed, progress),
                smallest=smallest,
                feed_rows=feed_rows,
            )
    request, toolchain, notes = _beside_state(request, toolchain, model)
    if model.format != "tflite" and not isinstance(toolchain, Hosted):
        raise InputError(
            f"{path}: {toolchain.target.name} takes TFLite; end the name with .tflite, to convert the model"
        )
    formats.check_suffix(model, path)
    with located(label):
        before = assess_for(model, toolchain.target)
        gained = narrowed_for(model, before, toolchain.target)
        narrowing = proved(model, gained[0]) if gained else None
        placed = improve_placement(
            *(gained if gained and narrowing else (model, before)), toolchain, swaps, allowed, progress
        )
        result = FitResult(
            path, before, before, prepared, placed.placement, notes=(*placed.notes, *notes), narrowing=narrowing
        )
        written, result = _shrunk(
            placed.model, result, Rewriter(toolchain, limit, smallest, allowed, progress, request.spare_ms)
        )
        _verify_whole(original, placed.swapped, written, result, allowed)
        result = _judged(result, written, toolchain, is_swapped=placed.swapped is not None)
        after = with_compress_advice(_advised(written, request, toolchain.target, verify=verify), original, request)
        hints = hints_for(original)
        if isinstance(toolchain.target.runtime, EdgeTpuRuntime):
            after = with_cut_list(after, written, hints_for(written).detector)
        models = tuple(summarize(*as_written(each)) for each in (model, written))
    if written.format == "tflite":
        write_file(path, as_written(written)[1].content)
    else:
        save_verified(written, path)
    is_changed = (
        narrowing
        or result.placement
        or (prepared and (prepared.conversion or prepared.quantization or prepared.interface))
    )
    return replace(
        result,
        before=request._replace(max_latency=None).completed(result.before),
        after=after,
        hints=hints,
        models=models,
        unchanged_because=None if is_changed else result.unchanged_because,
    )


def _for_standalone(
    original: Model,
    model: Model,
    request: Request,
    path: Path,
    prepared: "Prepared | None",
    rewriter: Rewriter,
    **flags: bool,
) -> FitResult:
    """The layers that the compiler refuses are repaired as they would be for TFLite Micro."""
    from edgewise.assessment import standalone

    def assessed(each: Model) -> Assessment:
        return standalone.Compiler(each, feed_rows=flags["feed_rows"]).assess(
            request.resolve(), smallest=flags["smallest"]
        )

    model, source = as_written(model)
    narrow = narrowed(model)
    narrowing = proved(model, narrow) if narrow else None
    written, source = as_written(narrow) if narrow and narrowing else (model, source)
    written = replace(written, source=replace(source, path=path, is_resized=False, cut_by=()))
    result = FitResult(path, before := assessed(model), before, prepared, narrowing=narrowing)
    if before.obstacles:
        micro = devices.toolchain_for(Request("cortex-m4").resolve())
        written, result = _shrunk(
            written, replace(result, before=assess_for(model, micro.target)), replace(rewriter, toolchain=micro)
        )
    result = _judged(result, written, rewriter.toolchain, is_swapped=False)
    after = standalone.advised(assessed(written) if result.rewrite or narrowing else before, written, request, **flags)
    after = with_compress_advice(after, original, request)
    write_file(path, as_written(written)[1].content)
    models = tuple(summarize(*as_written(each)) for each in (model, written))
    return replace(result, before=before, after=after, trade_offs=(), hints=hints_for(written), models=models)


def _shrunk(model: Model, result: FitResult, rewriter: Rewriter) -> tuple[Model, FitResult]:
    """As it will be read from the output. Where memory is plentiful, it is left alone unless it must shrink."""
    (model, source), toolchain = as_written(model), rewriter.toolchain
    found = assess_for(model, toolchain.target) if result.placement or result.narrowing else result.before
    is_settled = found.fits and not rewriter.smallest and model.plan is None and not source.has_stale_plan
    # A file that was just quantized may well go on to a vendor's compiler, which a stored plan would mislead.
    is_quantized = result.prepared is not None and result.prepared.quantization is not None
    if model.format != "tflite" or (is_settled and (isinstance(toolchain, Hosted) or is_quantized)):
        reason = "no repair is predicted to make it faster" if found.fits else "only TFLite is rewritten for memory"
    elif isinstance(new := rewriter.rewrite(model, found), str):
        reason = new
    else:
        result = replace(result, rewrite=new.rewrite, proof=new.proof, trade_offs=new.trade_offs)
        return formats.decode(new.content, result.output), result
    named = replace(model, source=replace(source, path=result.output, is_resized=False))
    return named, replace(result, unchanged_because=reason)


def _verify_whole(
    original: Model, swapped: Model | None, written: Model, result: FitResult, limit: float | None
) -> None:
    """Each step was verified against the one before. Where several round, their sum must be within the limit too.

    A lossy step is made on request, so its result counts as the original.
    """
    prepared, axes = result.prepared, None
    if swapped:
        original = swapped
    elif prepared and prepared.conversion and prepared.conversion.agreement and not prepared.interface:
        axes = prepared.conversion.axes
    elif prepared:
        original = prepared.model
    steps = [axes, result.placement and result.placement.repairs, result.rewrite and result.rewrite.deviation]
    if sum(map(bool, steps)) > 1:
        verify_model(original, replace(written, plan=None), limit, axes=axes)


def _judged(result: FitResult, written: Model, toolchain: devices.Toolchain, *, is_swapped: bool) -> FitResult:
    """The verdict is about the written file. A lossy swap is not held against it, since retraining follows."""
    if not (prepared := result.prepared) or not prepared.quantization or not prepared.trials:
        return result
    from edgewise.accuracy.remedies import diagnosed

    trials, best = prepared.trials
    if not is_swapped and any(step and step.fidelity != "identical" for step in (result.placement, result.rewrite)):
        best = trials.judge(best, written)
    quality = diagnosed(best, trials, functools.partial(cost_on, toolchain))
    done = replace(prepared.quantization, quality=quality, agreement=best.agreement)
    return replace(result, prepared=replace(prepared, quantization=done, trials=None))


def _beside_state(
    request: Request, toolchain: devices.Toolchain, model: Model
) -> tuple[Request, devices.Toolchain, tuple[str, ...]]:
    """With the RAM that is left beside the firmware's copy of the state, which the next run's inputs may overwrite."""
    held, limit = sum(model.graph.inputs[i].type.nbytes for i in links_of(model)), toolchain.target.ram_limit
    if not held or limit is None:
        return request, toolchain, ()
    left = max(limit - held, 1)
    note = f"the firmware keeps a copy of the state between runs, so {held:,} B of the RAM is not counted as free"
    beside = request.front_end.ram_bytes if request.front_end else 0
    return request._replace(ram=left + beside), devices.toolchain_for(toolchain.target.limited(left)), (note,)


def _advised(written: Model, request: Request, target: devices.Target, *, verify: bool) -> Assessment:
    def advise(_: object, each: Assessment, model: Model) -> Assessment:
        if verify:
            from edgewise.real_runtimes import verified

            each = verified(each, written, target)
        return advised(each, model, request, written, is_fitted=True)

    assessor = Assessor(written)
    (found,) = assessor.assess([target], advise)
    if found.misses and not found.obstacles:
        found = with_precision_advice(
            replace(found, if_converted=assessor.if_converted([target], [found])[0]), written, request
        )
    return with_placement_advice(found, written, request, is_fitted=True)


def _parse_swaps(names: Sequence[Swap]) -> list[Swap]:
    swaps = list(dict.fromkeys(names))
    for name in swaps:
        if name not in SWAPS:
            raise InputError(f"there is no lossy swap '{name}'; choose {' or '.join(SWAPS)}")
    return swaps
