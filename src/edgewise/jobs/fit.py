"""Make a model fit, and prove that it is still the same model."""

from dataclasses import dataclass
from pathlib import Path

from edgewise import devices, formats, measure, memory, search
from edgewise.devices import Assessment, Target, micro
from edgewise.errors import ProofError, UnsupportedError, located
from edgewise.files import PathLike, check_output, write_file
from edgewise.graph import Model, Source
from edgewise.jobs.advice import Request, Size, TargetLike, advised
from edgewise.jobs.load import ModelLike, as_model, as_written


@dataclass(frozen=True)
class FitResult:
    output: Path
    before: Assessment
    after: Assessment
    """Of the bytes that were written."""
    proof: measure.Proof | None
    """None if the model was written as it came."""
    unchanged_because: str | None = None

    @property
    def fits(self) -> bool:
        return self.after.fits


def fit(model: ModelLike, target: TargetLike, output: PathLike, *, ram: Size = None, flash: Size = None) -> FitResult:
    """Write the model with the smallest arena found, even if that still does not fit."""
    request = Request(target, ram, flash)
    device, path = request.resolve(), Path(output)
    original, source = as_written(as_model(model))
    check_output(path, original.path, Path(target) if isinstance(target, Path | str) else None)
    with located(original.label):
        (before,) = devices.assess(original, source, device)
        content, proof, reason = _improve(original, source, device, before)
    written, written_source = as_written(formats.decode(content, path))
    after = advised(devices.assess(written, written_source, device)[0], written, request, is_fitted=True)
    write_file(path, content)
    return FitResult(path, before, after, proof, reason)


def _improve(
    original: Model, source: Source, target: Target, before: Assessment
) -> tuple[bytes, measure.Proof | None, str | None]:
    """The bytes to write, with their proof, or else the reason why they are the old ones."""
    if any(obstacle.operators for obstacle in before.obstacles):
        return source.content, None, "no memory plan would make it run"
    planned = search.plan_arena(original, target)
    saving = before.arena_bytes - planned.arena_bytes
    if saving <= 0 and not source.has_stale_plan and not _plan_fault(original):
        return source.content, None, "no plan was found that needs less"
    content = formats.encode(planned.model)
    written = formats.decode(content)
    if fault := _plan_fault(written):
        raise ProofError(f"the new plan is wrong, so nothing was written ({fault}); please report this")
    try:
        return content, measure.prove_identical(original, written), None
    except UnsupportedError as error:
        return source.content, None, f"a plan of {planned.arena_bytes:,} B was found, but cannot be proved ({error})"
    except ProofError as error:
        raise ProofError(f"{error}, so nothing was written; please report this") from None


def _plan_fault(model: Model) -> str | None:
    return memory.plan_fault(model.graph, model.plan or {}, micro.ALIGNMENT)
