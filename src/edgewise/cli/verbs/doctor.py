from argparse import ArgumentParser, Namespace

import edgewise
from edgewise.cli import flags

HELP = "Is this machine set up well?"


def add_flags(parser: ArgumentParser) -> None:
    """It has none of its own."""


def main(args: Namespace) -> bool:
    from edgewise.report.doctor import show

    result = edgewise.doctor()
    flags.present(args, result, show, result)
    return result.is_well
