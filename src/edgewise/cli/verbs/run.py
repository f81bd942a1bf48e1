from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags

HELP = "What does it compute?"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("-i", "--input", required=True, type=Path, metavar="FILE", help="an .npz, an .npy or a picture")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs")
    flags.add_pixels(parser)
    flags.add_threads(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.run import show

    model = flags.load(args, args.model)
    result = edgewise.run(model, args.input, args.output, threads=args.threads, pixels=args.pixels)
    outputs = [{"name": each.name, "dtype": each.type.dtype, "shape": each.type.shape} for each in result.outputs]
    flags.present(args, {"path": result.path, "outputs": outputs}, show, result)
    return True
