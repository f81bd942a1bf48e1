from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples
from edgewise.errors import InputError
from edgewise.files import check_output, write_file

HELP = """Compare two models layer by layer, and find where and why they differ.

MODEL is the reference, usually the float one. The layers of OTHER are ranked by the error that each adds."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("other", type=Path, nargs="?", metavar="OTHER", help="the same network, in any format")
    add("--dump", type=Path, metavar="PATH", help="instead of OTHER, tensors from a board: a log, an .npz or a folder")
    samples.add_flags(parser)
    add("--samples", type=int, default=100, metavar="N", help="the most samples to run; %(default)s by default")
    add("--tolerance", type=_share, metavar="PERCENT", help="the output error allowed; 10%% if quantized, else 0.1%%")
    flags.add_state(parser)
    flags.add_operators(parser)
    flags.add_html(parser)
    flags.add_threads(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.compare import as_html, show
    from edgewise.report.terminal import progress_bar

    if args.html:
        check_output(args.html, args.model, args.other, args.dump, args.data)
    reference, other = flags.load(args, args.model), args.other and flags.load_alike(args, args.other)
    options = {name: getattr(args, name) for name in ("dump", "tolerance", "samples", "threads")} | flags.state(args)
    with progress_bar() as progress:
        result = edgewise.compare(reference, other, progress=progress, **samples.keywords(args), **options)
    if args.html:
        write_file(args.html, as_html(result))
    flags.present(args, result, show, result, args.operators)
    return result.agrees


def _share(flag: str) -> float:
    try:
        return float(flag.removesuffix("%")) / (100 if flag.endswith("%") else 1)
    except ValueError:
        raise InputError(
            f"--tolerance {flag} is not a percentage or a fraction; write one such as 5% or 0.05"
        ) from None
