from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples

HELP = """Export a model as C files for TFLite Micro firmware.

It writes the model's array, a C interface, an op resolver, a CMakeLists.txt, the recorded preprocessing,
a detector's decoding, and a self-test, which runs the first sample of --data."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("-t", "--target", required=True, help=flags.TARGET_HELP)
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write into")
    add("--name", help="prefix of the files and identifiers; by default, the model's name")
    add("--compiled", type=Path, metavar="FILE", help="for an Ethos-U: Vela's output for MODEL")
    flags.add_limits(parser)
    flags.add_state(parser)
    samples.add_flags(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.export import show

    options = {name: getattr(args, name) for name in ("name", "compiled", "ram", "flash")} | flags.state(args)
    result = edgewise.export(
        flags.load(args, args.model), args.target, args.output, **options, **samples.keywords(args)
    )
    flags.present(args, result, show, result)
    return result.fits
