"""The text of `run`."""

import numpy as np

from edgewise.jobs.run import Output, RunResult
from edgewise.report.stream import rate, show_stages
from edgewise.report.terminal import Page, plain, shorten
from edgewise.units import plural

MAX_ELEMENTS = 6


def show(page: Page, result: RunResult) -> None:
    count = plural(len(result.outputs), "output")
    page.line(plain(f"Wrote {count} to {result.path}." if result.path else f"Computed {count}.", "bold"))
    page.table("<<<", [(shorten(each.name), str(each.type), _glimpse(each)) for each in result.outputs])
    if flow := result.throughput:
        page.heading("Pipeline", f": {plural(flow.inputs, 'input')}, at {rate(flow.per_second)} a second, measured.")
        show_stages(page, flow.stages)


def _glimpse(output: Output) -> str:
    flat = output.array.ravel()
    if flat.size <= MAX_ELEMENTS or flat.dtype.kind not in "iuf":
        return " ".join(
            element if isinstance(element, str) else f"{element:.5g}" for element in flat[:MAX_ELEMENTS].tolist()
        )
    return f"from {flat.min():.5g} to {flat.max():.5g}, greatest at {np.argmax(flat)}"
