from argparse import ArgumentParser, Namespace

import edgewise
from edgewise.cli import flags

HELP = "Where does the time go on this machine?"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--runs", type=int, metavar="N", help="by default, as many as fill a second")
    flags.add_threads(parser)
    flags.add_operators(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.bench import show

    result = edgewise.bench(flags.load(args, args.model), runs=args.runs, threads=args.threads)
    flags.present(args, result, show, result, args.operators)
    return True
