from argparse import ArgumentParser, Namespace

import edgewise
from edgewise.cli import flags

HELP = """Will it run, in what memory, how fast, and what is in the way?

With no target, there is a line for each."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser, nargs="+")
    parser.add_argument("-t", "--target", action="append", default=[], help=f"{flags.TARGET_HELP}; may be repeated")
    flags.add_limits(parser)
    flags.add_operators(parser)
    parser.add_argument("--together", action="store_true", help="put all the models on one device")


def main(args: Namespace) -> bool:
    from edgewise.report.check import show_all

    models = (flags.load(args, path) for path in args.model)
    groups = [list(models)] if args.together else ([model] for model in models)
    reports = [
        edgewise.check(first, args.target, ram=args.ram, flash=args.flash, beside=rest) for first, *rest in groups
    ]
    flags.present(args, reports[0] if len(reports) == 1 else {"reports": reports}, show_all, reports, args.operators)
    return all(report.fits for report in reports)
