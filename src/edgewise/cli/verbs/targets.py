from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags
from edgewise.errors import InputError

HELP = """List the built-in devices, or show one with its sources.

With --calibrate, it writes a target file whose latency estimates are fitted to your own timings."""


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="TARGET", help="show these, with their rules and sources")
    parser.add_argument("--calibrate", type=Path, metavar="TIMES.csv", help="a table with the columns model and ms")
    parser.add_argument("-o", "--output", type=Path, metavar="MINE.toml", help="the calibrated target to write")


def main(args: Namespace) -> bool:
    from edgewise.report.targets import show, show_calibration

    if args.calibrate or args.output:
        from edgewise.jobs.latency_fit import calibrate

        if len(args.names) != 1 or not (args.calibrate and args.output):
            raise InputError(
                "calibrating takes all three; write `edgewise targets TARGET --calibrate CSV -o MINE.toml`"
            )
        result = calibrate(args.names[0], args.calibrate, args.output)
        flags.present(args, result, show_calibration, result)
        return True
    found = edgewise.targets(*args.names)
    flags.present(args, {"targets": found}, show, found)
    return True
