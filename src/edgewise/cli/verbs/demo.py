from argparse import ArgumentParser, Namespace

import edgewise
from edgewise.cli import flags

HELP = "Show me: build a small network, check it, and make it fit."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="edgewise-demo", metavar="DIR", help="where its files go")


def main(args: Namespace) -> bool:
    from edgewise.report.fit import show_demo

    result = edgewise.demo(args.output)
    flags.present(args, result, show_demo, result)
    return result.fitted.fits
