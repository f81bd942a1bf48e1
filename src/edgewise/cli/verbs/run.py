from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples, streaming

HELP = """Run a model on this machine, and show or save its outputs.

Given the manifest that `split` wrote, it streams a folder or a batch of inputs through the segments."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "-i",
        "--input",
        required=True,
        type=Path,
        metavar="FILE",
        help="an .npz, an .npy, a picture, a recording, or a folder of them",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs")
    samples.add_preprocessing(parser)
    flags.add_state(parser)
    flags.add_threads(parser)
    streaming.add_flags(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.run import show
    from edgewise.report.terminal import progress_bar

    model = args.model if streaming.names_manifest(args) else flags.load(args, args.model)
    given, options = samples.preprocessing(args) | flags.state(args), streaming.options(args)
    with progress_bar() as progress:
        result = edgewise.run(
            model, args.input, args.output, threads=args.threads, progress=progress, **given, **options
        )
    outputs = [{"name": each.name, "dtype": each.type.dtype, "shape": each.type.shape} for each in result.outputs]
    others = {name: getattr(result, name) for name in ("throughput", "files", "warnings")}
    flags.present(args, {"path": result.path, "outputs": outputs} | others, show, result)
    return True
