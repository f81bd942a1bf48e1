from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags
from edgewise.errors import InputError
from edgewise.files import check_output, write_file

HELP = """Check whether a model runs on a device: its RAM, flash, latency and CPU fallback.

Without -t, it prints one line for each built-in target. Several models are shown side by side."""
VERIFY_HELP = "run the real runtime or compiler (tflite-micro, LiteRT, Vela, xcore-opt), and use its answer"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser, nargs="+")
    parser.add_argument("-t", "--target", action="append", default=[], help=f"{flags.TARGET_HELP}; may be repeated")
    flags.add_limits(parser)
    flags.add_max_latency(parser)
    flags.add_operators(parser)
    parser.add_argument("--together", action="store_true", help="put all the models on one device")
    parser.add_argument(
        "--evidence", type=Path, metavar="FILE", help="take the placement from Coral's or Vela's output, or Coral's log"
    )
    parser.add_argument(
        "--against", type=Path, metavar="BASE.json", help="exit with 1 if anything is worse than in this saved --json"
    )
    parser.add_argument("--verify", action="store_true", help=VERIFY_HELP)
    add_standalone(parser)
    flags.add_html(parser)


def add_standalone(parser: ArgumentParser) -> None:
    parser.add_argument("--standalone", action="store_true", help="judge it as compiled by `export --standalone`")
    parser.add_argument("--feed-rows", action="store_true", help="with --standalone: as `export --feed-rows`")


def main(args: Namespace) -> bool:
    from edgewise.report.check import show_all

    if args.evidence and len(args.model) > 1:
        raise InputError(f"{args.evidence}: evidence is about one model; name only that one")
    if args.html:
        check_output(args.html, *args.model, args.evidence, args.against, *map(Path, args.target))
    models = (flags.load(args, path) for path in args.model)
    groups = [list(models)] if args.together else ([model] for model in models)
    options = {
        name: getattr(args, name)
        for name in ("ram", "flash", "max_latency", "evidence", "against", "verify", "standalone", "feed_rows")
    }
    reports = [
        edgewise.check(first, args.target, beside=rest, baseline_index=index, **options)
        for index, (first, *rest) in enumerate(groups)
    ]
    if args.html:
        from edgewise.report.html.check import check_page

        write_file(args.html, check_page(reports))
    flags.present(args, reports[0] if len(reports) == 1 else {"reports": reports}, show_all, reports, args.operators)
    return all(report.fits and not report.is_worse for report in reports)
