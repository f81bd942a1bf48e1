"""Each flag is the keyword of the same name in `edgewise.compress`."""

import argparse
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples
from edgewise.files import write_file

HELP = """Cut a model down to a budget of flash, RAM, time or MACs, retrain it, and write it in int8.

With --min-accuracy and no budget, it writes the smallest model that keeps that accuracy."""


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("-t", "--target", required=True, help=flags.TARGET_HELP)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="a .tflite file")
    parser.add_argument(
        "--data", required=True, type=Path, help="class folders or an .npz; labels help, but are optional"
    )
    flags.add_limits(parser)
    flags.add_max_latency(parser)
    add = parser.add_argument
    add("--max-macs", metavar="N", help="the most multiply-accumulates in a run: 2740000, 2.7M")
    add("--min-accuracy", metavar="PERCENT", help="on the test samples; less is a No")
    add("--standalone", action="store_true", help="cost it as compiled by `export --standalone`")
    samples.add_preprocessing(parser)
    add = parser.add_argument_group("how", argument_default=argparse.SUPPRESS).add_argument
    add("--methods", action="append", metavar="KINDS", help="any of channels,blocks,input,rank,int4; all by default")
    add("--augment", action="append", metavar="KINDS", help=f"{samples.AUGMENT_HELP}; by default, chosen from the data")
    add("--noise", type=Path, metavar="FOLDER", help=samples.NOISE_HELP)
    add("--time", metavar="TIME", help="for the whole run: 90s, 20min; five minutes by default")
    add("--seed", type=int, metavar="N", help="for the order of the samples, and for which are held out")
    add("--checkpoint", type=Path, metavar="FILE", help="by default OUT.checkpoint.safetensors, removed at the end")
    add("--resume", action="store_true", help="resume from the checkpoint, if there is one")
    flags.add_threads(parser)
    flags.add_html(parser)


def main(args: argparse.Namespace) -> bool:
    from edgewise.report.compress import show
    from edgewise.report.terminal import progress_bar

    flags.check_page(args)
    model = flags.load(args, args.model)
    with progress_bar() as progress:
        result = edgewise.compress(model, progress=progress, **flags.keywords(args))
    if args.html:
        from edgewise.report.html.compress import page

        write_file(args.html, page(result))
    flags.present(args, result, show, result)
    return result.passes
