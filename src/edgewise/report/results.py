"""Any command's result as text, or as HTML for a notebook."""

import html
import io
import pkgutil
from collections.abc import Callable
from typing import Any

from rich.console import Console

from edgewise.report.terminal import Page

_REPORTS = {
    "AudioDemoResult": ("fit:show_audio_demo", None),
    "BenchResult": ("bench:show", "html.bench:page"),
    "CheckReport": ("check:show_one", "html.check:page_of_one"),
    "CompareResult": ("compare:show", "compare:as_html"),
    "CompressResult": ("compress:show", "html.compress:page"),
    "Conversion": ("convert:show", None),
    "DemoResult": ("fit:show_demo", None),
    "DoctorResult": ("doctor:show", None),
    "EvaluateResult": ("evaluate:show", "evaluate:as_html"),
    "ExportResult": ("export:show", None),
    "FitResult": ("fit:show", "html.check:fit_page"),
    "PipelineBench": ("stream:show", None),
    "QuantizeResult": ("quantize:show", None),
    "RunResult": ("run:show", None),
    "SplitResult": ("split:show", "html.pipeline:draw"),
    "Targets": ("targets:show", None),
    "TrainResult": ("training:show", None),
}
"""For each class, the functions that make its text and its page. They go by name, so that only one is imported."""
_FITTING_ITS_HEIGHT = (
    "new ResizeObserver(() => this.style.height = this.contentDocument.documentElement.offsetHeight + 20 + 'px')"
    ".observe(this.contentDocument.documentElement)"
)


def text_of(result: object) -> str:
    return _shown(result).export_text().rstrip("\n")


def html_of(result: object) -> str:
    """A page goes in a frame, so that its style does not reach the notebook's. Without a page, the text in color."""
    if (name := _REPORTS[type(result).__name__][1]) is None:
        return _shown(result).export_html(inline_styles=True, code_format='<pre style="white-space:pre">{code}</pre>')
    page = html.escape(_function(name)(result).decode())
    return f'<iframe srcdoc="{page}" style="width:100%;height:40rem;border:0" onload="{_FITTING_ITS_HEIGHT}"></iframe>'


def _shown(result: object) -> Console:
    page = Page(record=True, file=io.StringIO(), force_jupyter=False)
    _function(_REPORTS[type(result).__name__][0])(page, result)
    return page.console


def _function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = pkgutil.resolve_name(f"{__package__}.{name}")
    return function
