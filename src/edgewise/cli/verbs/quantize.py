from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import edgewise
from edgewise.cli import flags, precision, samples

HELP = """Quantize a float model to int8 (post-training quantization).

It calibrates on your data, and answers no if the error on other samples is over --max-error.
LAYERS are operator indices in MODEL (3,7-9),
operator types, or tensor names; the layers that read them get the wider type too."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="OUT", help="a .tflite file, or an .onnx one for QDQ")
    samples.add_flags(parser)
    precision.add_flags(parser, "equalize,round")


def main(args: Namespace) -> bool:
    from edgewise.report.quantize import show
    from edgewise.report.terminal import progress_bar

    model, options = flags.load(args, args.model), samples.keywords(args) | precision.keywords(args)
    with progress_bar() as progress:
        result = edgewise.quantize(model, output=args.output, progress=progress, **options)
    result = precision.with_command(result, "quantize", args)
    repeated = samples.keywords(args) | {
        name: getattr(args, name) for name in ("shape", "signature", "outputs", "cut_head", "features", "mean", "std")
    }
    repeated |= {name: getattr(args, name) for name in samples.FEATURE_FLAGS}
    result = replace(result, compare_command=precision.command("compare", [args.model, args.output], repeated))
    flags.present(args, result, show, result)
    return result.passes
