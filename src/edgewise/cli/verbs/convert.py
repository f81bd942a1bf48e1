from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples

HELP = """Convert ONNX or Core ML to TFLite, or TFLite to ONNX.

Both models are run first, and nothing is written if their outputs differ by more than --tolerance."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="a .tflite or an .onnx file")
    flags.add_conversion(parser)
    samples.add_preprocessing(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.convert import show

    result = edgewise.convert(
        flags.load(args, args.model),
        args.output,
        keep_layout=args.keep_layout,
        recurrent=args.recurrent,
        tolerance=args.tolerance,
        **samples.preprocessing(args),
    )
    flags.present(args, result, show, result)
    return True
