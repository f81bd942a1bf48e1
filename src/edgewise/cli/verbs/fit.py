from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags

HELP = """Make it fit, and prove that it is still the same model.

It writes the fastest form that fits, and its best attempt if none does."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("-t", "--target", required=True, help=flags.TARGET_HELP)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="the .tflite file to write")
    flags.add_limits(parser)
    parser.add_argument("--smallest", action="store_true", help="take the least RAM, not the fastest model that fits")
    parser.add_argument(
        "--max-extra-macs", metavar="SHARE", help="the most work to add: by default 15%% with --smallest, else 100%%"
    )


def main(args: Namespace) -> bool:
    from edgewise.report.fit import show
    from edgewise.report.terminal import progress_bar

    model = flags.load(args, args.model)
    with progress_bar() as progress:
        wishes = {name: getattr(args, name) for name in ("ram", "flash", "smallest", "max_extra_macs")}
        result = edgewise.fit(model, args.target, args.output, progress=progress, **wishes)
    flags.present(args, result, show, result)
    return result.fits
