"""The text of `train`."""

import sys

from edgewise.jobs.train import Preparation, TrainResult
from edgewise.report.terminal import Page, dim, duration, plain, size
from edgewise.units import plural

MAX_EPOCHS_LISTED = 8
MAX_CLASSES_LISTED = 12


def announce(ready: Preparation) -> None:
    """On standard error, before the first step."""
    how = f"{ready.samples_a_pass} at a time" + ", with gradient checkpointing" * ready.recomputes
    what = f"{ready.parameters:,} parameters in {plural(ready.layers, 'layer')}"
    lines = [f"Training {what} on {plural(ready.samples, 'sample')} ({how}) in {size(ready.memory_bytes)} of RAM."]
    if ready.skipped_files:
        lines.append(
            f"Skipped {plural(ready.skipped_files, 'file')} that held no "
            f"{'recording' if ready.front_end else 'picture'} of a class."
        )
    if ready.resumed_steps:
        lines.append(f"Resuming after step {ready.resumed_steps:,}.")
    elif ready.resumed_steps == 0:
        lines.append("There is no checkpoint, so it starts from the beginning.")
    for line in (*lines, *(f"Warning: {warning}." for warning in ready.warnings)):
        print(plain(line).plain, file=sys.stderr)


def show(page: Page, result: TrainResult) -> None:
    ready, before = result.preparation, result.before
    held = ready.validation_samples
    samples = plural(held, "held-out sample") if held else f"its {plural(ready.samples, 'training sample')}"
    if result.accuracy is None:
        outcome = f"has an RMS error of {result.error:.4g}" + " against its teacher" * result.is_against_teacher
        was = f"{before.error:.4g}" if before else ""
    else:
        share, was = f"{result.accuracy:.1%}", f"{before.accuracy or 0:.1%}" if before else ""
        outcome = f"agrees with its teacher {share}" if result.is_against_teacher else f"is {share} accurate"
    samples += f" ({was} before)" * bool(was)
    page.line(plain(f"Wrote {result.output}, which {outcome} on {samples}.", "bold"))
    page.line(dim(f"Measured on the saved file, from epoch {result.best_epoch} of {len(result.epochs)}."))
    page.line()
    count = len(result.epochs)
    listed = {result.best_epoch, *(1 + i * (count - 1) // (MAX_EPOCHS_LISTED - 1) for i in range(MAX_EPOCHS_LISTED))}
    rows = [
        (
            str(i),
            f"{e.loss:#.4g}",
            "" if e.validation_loss is None else f"{e.validation_loss:#.4g}",
            "saved" * (i == result.best_epoch),
        )
        for i, e in enumerate(result.epochs, 1)
        if i in listed
    ]
    page.table(">>><", rows, ("epoch", ready.loss, "held out" * bool(held), ""))
    parts = {"forward": result.forward_ms, "backward": result.backward_ms, "update": result.update_ms}
    if any(parts.values()):
        page.heading(
            "A step",
            f": {duration(sum(parts.values()))}; " + ", ".join(f"{n} {duration(ms)}" for n, ms in parts.items()),
        )
    if ready.classes:
        names, first = ready.classes, max(len(ready.classes) - MAX_CLASSES_LISTED, 0)
        page.line(
            plain("Classes", "bold"),
            ": " + "..., " * bool(first) + ", ".join(f"{i}={n}" for i, n in enumerate(names[first:], first)),
        )
    if ready.preprocessing:
        page.line(plain("Preprocessing", "bold"), f": {ready.preprocessing.flags}, recorded in the file.")
    if ready.front_end:
        page.line(plain("Front end", "bold"), f": {ready.front_end}, recorded in the file.")
    for warning in result.warnings:
        page.line(plain("Warning", "bold yellow"), f": {warning}.")
