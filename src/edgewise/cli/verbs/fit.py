from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import edgewise
from edgewise.cli import flags, precision, samples
from edgewise.cli.verbs.check import VERIFY_HELP, add_standalone
from edgewise.files import write_file

HELP = """Rewrite a model to fit a device and run on its accelerator, and verify the result.

It writes the fastest form that fits, and its best attempt if none does. With --data it quantizes first,
and searches for the cheapest way to keep the error within --max-error."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("-t", "--target", required=True, help=flags.TARGET_HELP)
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="OUT", help="in the model's own format, or a .tflite file"
    )
    flags.add_limits(parser)
    flags.add_max_latency(parser)
    parser.add_argument("--smallest", action="store_true", help="minimize RAM instead of latency")
    parser.add_argument(
        "--max-extra-macs", metavar="PERCENT", help="extra work allowed for tiling; 15%% with --smallest, else 100%%"
    )
    parser.add_argument(
        "--lossy",
        action="append",
        default=[],
        choices=("hard-swish", "gates"),
        help="replace hard swish by ReLU6, or remove squeeze-and-excitation gates; retrain afterwards",
    )
    parser.add_argument("--verify", action="store_true", help=VERIFY_HELP)
    add_standalone(parser)
    samples.add_flags(parser)
    precision.add_flags(parser, "all")
    flags.add_html(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.fit import show
    from edgewise.report.terminal import progress_bar

    flags.check_page(args)
    model = flags.load(args, args.model)
    with progress_bar() as progress:
        options = {
            name: getattr(args, name)
            for name in (
                "ram",
                "flash",
                "max_latency",
                "smallest",
                "max_extra_macs",
                "lossy",
                "verify",
                "standalone",
                "feed_rows",
            )
        }
        options |= precision.keywords(args)
        result = edgewise.fit(model, args.target, args.output, progress=progress, **options, **samples.keywords(args))
    if result.prepared and result.prepared.quantization:
        quantization = precision.with_command(result.prepared.quantization, "fit", args)
        result = replace(result, prepared=replace(result.prepared, quantization=quantization))
    if args.html:
        from edgewise.report.html.check import fit_page

        write_file(args.html, fit_page(result))
    flags.present(args, result, show, result)
    return result.fits
