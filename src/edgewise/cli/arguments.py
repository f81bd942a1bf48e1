"""The commands and their flags."""

import argparse
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from edgewise.cli import commands
from edgewise.errors import InputError
from edgewise.units import parse_shape

_TARGET_HELP = "a name from `edgewise targets`, or a TOML file"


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
        description="Check that a neural network fits a small device, repair it, and prove the repair.",
        epilog="The exit status is 0 for yes, 1 for no, and 2 for bad input.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def verb(command: Callable[[argparse.Namespace], bool]) -> argparse.ArgumentParser:
        text = inspect.getdoc(command) or ""
        added = verbs.add_parser(command.__name__, help=text.partition("\n")[0], description=text, allow_abbrev=False)
        added.add_argument("--json", action="store_true", help="print one JSON object instead of text")
        added.set_defaults(command=command)
        return added

    check = verb(commands.check)
    _add_model(check, nargs="+")
    check.add_argument("-t", "--target", action="append", default=[], help=f"{_TARGET_HELP}; may be repeated")
    _add_limits(check)
    _add_operators(check)
    check.add_argument("--together", action="store_true", help="put all the models on one device")

    fit = verb(commands.fit)
    _add_model(fit)
    fit.add_argument("-t", "--target", required=True, help=_TARGET_HELP)
    fit.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="the .tflite file to write")
    _add_limits(fit)
    fit.add_argument("--smallest", action="store_true", help="take the least RAM, not the fastest model that fits")
    fit.add_argument(
        "--max-extra-macs", metavar="SHARE", help="the most work to add: by default 15%% with --smallest, else 100%%"
    )

    run = verb(commands.run)
    _add_model(run)
    run.add_argument("-i", "--input", required=True, type=Path, metavar="FILE", help="an .npz, an .npy or a picture")
    run.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs")
    run.add_argument(
        "--pixels", type=_pixels, metavar="BLACK,WHITE", help="a picture's real range, as in --pixels=-1,1"
    )
    _add_threads(run)

    bench = verb(commands.bench)
    _add_model(bench)
    bench.add_argument("--runs", type=int, metavar="N", help="by default, as many as fill a second")
    _add_threads(bench)
    _add_operators(bench)

    verb(commands.targets).add_argument("names", nargs="*", metavar="TARGET", help="show these, with their sources")
    verb(commands.demo).add_argument(
        "-o", "--output", default="edgewise-demo", metavar="DIR", help="where its files go"
    )
    return parser


def _add_model(parser: argparse.ArgumentParser, **more: Any) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="TFLite, ONNX, Core ML or a C array", **more)
    parser.add_argument("--signature", metavar="NAME", help="the entry point, in a TFLite file that has several")
    parser.add_argument(
        "--shape", type=_shape, action="append", default=[], metavar="NAME=1x96x96x3", help="fix an input's free axes"
    )


def _add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ram", metavar="SIZE", help="the RAM that the application can spare: 90000, 96KiB, 1.5MB")
    parser.add_argument("--flash", metavar="SIZE", help="the flash that it can spare for the model")


def _add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="by default, one for each usable core")


def _add_operators(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--operators", action="store_true", help="add a table of every operator")


def _shape(flag: str) -> tuple[str, tuple[int, ...]]:
    name, equals, shape = flag.rpartition("=")
    if not equals:
        raise InputError(f"--shape {flag} names no input; write it as NAME={flag}")
    return name, parse_shape(shape)


def _pixels(flag: str) -> tuple[float, float]:
    try:
        black, white = map(float, flag.split(","))
    except ValueError:
        black = white = math.nan
    if not math.isfinite(white - black) or black == white:
        raise InputError(f"--pixels {flag} is not two different numbers; write black and white, as in --pixels=-1,1")
    return black, white
