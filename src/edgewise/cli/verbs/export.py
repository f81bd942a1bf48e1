from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples

HELP = """Export a model as C files: for TFLite Micro, or compiled to standalone firmware.

It writes the model, a C interface, a CMakeLists.txt, the recorded preprocessing, a detector's decoding,
and a self-test, which runs the first sample of --data."""
_SWITCHES = {
    "standalone": "compile the model to a schedule and kernels, which need no runtime",
    "portable": "with --standalone: strict C99, instead of kernels for the target's core",
    "smallest": "with --standalone: minimize RAM instead of latency",
    "feed_rows": "with --standalone: fetch the picture a row at a time, by a callback",
    "arduino": "with --standalone: also write an Arduino library",
    "verify": "with --standalone: build the files with Arm's GCC, run them under QEMU, and count instructions",
}


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("-t", "--target", required=True, help=flags.TARGET_HELP)
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write into")
    add("--name", help="prefix of the files and identifiers; by default, the model's name")
    add("--compiled", type=Path, metavar="FILE", help="for an Ethos-U: Vela's output for MODEL")
    for name, description in _SWITCHES.items():
        add(f"--{name.replace('_', '-')}", action="store_true", help=description)
    flags.add_limits(parser)
    flags.add_state(parser)
    samples.add_flags(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.export import show

    options = {name: getattr(args, name) for name in ("name", "compiled", "ram", "flash", *_SWITCHES)} | flags.state(
        args
    )
    result = edgewise.export(
        flags.load(args, args.model), args.target, args.output, **options, **samples.keywords(args)
    )
    flags.present(args, result, show, result)
    return result.fits
