"""A function for each command, which says whether the answer is yes. Its docstring is its help.

Each imports what it needs when called, so that `--help` answers at once.
"""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import edgewise


def check(args: Namespace) -> bool:
    """Will it run, in what memory, how fast, and what is in the way?

    With no target, there is a line for each.
    """
    from edgewise.report.check import show_all

    models = (_load(args, path) for path in args.model)
    groups = [list(models)] if args.together else ([model] for model in models)
    reports = [
        edgewise.check(first, args.target, ram=args.ram, flash=args.flash, beside=rest) for first, *rest in groups
    ]
    _print(args, reports[0] if len(reports) == 1 else {"reports": reports}, show_all, reports, args.operators)
    return all(report.fits for report in reports)


def fit(args: Namespace) -> bool:
    """Make it fit, and prove that it is still the same model.

    It writes the fastest form that fits, and its best attempt if none does.
    """
    from edgewise.report.fit import show
    from edgewise.report.terminal import progress_bar

    model = _load(args, args.model)
    with progress_bar() as progress:
        wishes = {name: getattr(args, name) for name in ("ram", "flash", "smallest", "max_extra_macs")}
        result = edgewise.fit(model, args.target, args.output, progress=progress, **wishes)
    _print(args, result, show, result)
    return result.fits


def run(args: Namespace) -> bool:
    """What does it compute?"""
    from edgewise.report.running import show_run

    model = _load(args, args.model)
    result = edgewise.run(model, args.input, args.output, threads=args.threads, pixels=args.pixels)
    outputs = [{"name": each.name, "dtype": each.type.dtype, "shape": each.type.shape} for each in result.outputs]
    _print(args, {"path": result.path, "outputs": outputs}, show_run, result)
    return True


def bench(args: Namespace) -> bool:
    """Where does the time go on this machine?"""
    from edgewise.report.running import show_bench

    result = edgewise.bench(_load(args, args.model), runs=args.runs, threads=args.threads)
    _print(args, result, show_bench, result, args.operators)
    return True


def targets(args: Namespace) -> bool:
    """What can I aim at?"""
    from edgewise.report.targets import show

    found = edgewise.targets(*args.names)
    _print(args, {"targets": found}, show, found, bool(args.names))
    return True


def demo(args: Namespace) -> bool:
    """Show me: build a small network, check it, and make it fit."""
    from edgewise.report.fit import show_demo

    result = edgewise.demo(args.output)
    _print(args, result, show_demo, result)
    return result.fitted.fits


def _load(args: Namespace, path: Path) -> "edgewise.Model":
    return edgewise.load(path, dict(args.shape), signature=args.signature)


def _print(args: Namespace, document: object, show: Callable[..., None], *shown: Any) -> None:
    from edgewise.report.documents import to_json
    from edgewise.report.terminal import Page

    if args.json:
        print(to_json(document))
    else:
        show(Page(), *shown)
