"""The parser of all the commands."""

import argparse
import importlib
from typing import Any, NoReturn

from edgewise.errors import InputError

VERBS = (
    *(
        "check",
        "fit",
        "compress",
        "split",
        "run",
        "bench",
        "train",
        "quantize",
        "convert",
        "compare",
        "evaluate",
        "export",
    ),
    *("targets", "doctor", "demo"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"edgewise {version('edgewise')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    # No abbreviations: a script that used one would break when a later flag began the same way.
    parser = _Parser(
        prog="edgewise",
        description="Check that a neural network fits a small device, repair it, and verify the repair.",
        epilog="The exit status is 0 for yes, 1 for no, and 2 for bad input.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in VERBS:
        verb = importlib.import_module(f"edgewise.cli.verbs.{name}")
        added = verbs.add_parser(name, help=verb.HELP.partition("\n")[0], description=verb.HELP, allow_abbrev=False)
        added.add_argument("--json", action="store_true", help="print one JSON object instead of text")
        verb.add_flags(added)
        added.set_defaults(command=verb.main)
    return parser
