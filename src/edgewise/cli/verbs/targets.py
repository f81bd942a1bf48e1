from argparse import ArgumentParser, Namespace

import edgewise
from edgewise.cli import flags

HELP = "What can I aim at?"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="TARGET", help="show these, with their sources")


def main(args: Namespace) -> bool:
    from edgewise.report.targets import show

    found = edgewise.targets(*args.names)
    flags.present(args, {"targets": found}, show, found, bool(args.names))
    return True
