"""Each flag is the keyword of the same name in `edgewise.train`."""

import argparse
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples

HELP = "Fine-tune a model on your data, and write it in the same format."


def main(args: argparse.Namespace) -> bool:
    from edgewise.report.terminal import progress_bar
    from edgewise.report.training import announce, show

    model = flags.load(args, args.model)
    with progress_bar() as progress:
        result = edgewise.train(model, prepared=announce, progress=progress, **flags.keywords(args))
    flags.present(args, result, show, result)
    return True


def add_flags(parser: argparse.ArgumentParser) -> None:
    """A flag that is not given is left out, so that the function's own default holds."""

    def group(title: str) -> "argparse._ArgumentGroup":
        return parser.add_argument_group(title, argument_default=argparse.SUPPRESS)

    flags.add_model(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="in the model's own format")
    samples.add_preprocessing(parser)
    flags.add_threads(parser)
    add = group("data").add_argument
    add(
        "--data", "--load_input:raw", required=True, type=Path, help="a folder of class folders, an .npz, or raw inputs"
    )
    add("--expected", "--load_expected:raw", type=Path, metavar="FILE", help="raw float32 targets, for raw inputs")
    add("--teacher", type=Path, metavar="MODEL", help="distillation: use that model's outputs as the targets")
    add(
        "--validation",
        type=float,
        metavar="SHARE",
        help="fraction to hold out, if the data has no val split; 0.1 by default",
    )
    add("--validation-data", type=Path, metavar="DATA", help="a separate validation set, in the same form as --data")
    add("--augment", action="append", metavar="KINDS", help=samples.AUGMENT_HELP)
    add("--noise", type=Path, metavar="FOLDER", help=samples.NOISE_HELP)

    add = group("what is trained").add_argument
    add("--layers", metavar="all|last:N", help="layers to train, counting those with weights; all by default")
    add("--new-head", action="store_true", help="replace the classifier by one with the data's classes")
    add("--add-classes", action="store_true", help="add the data's classes to those of the classifier")
    add("--batch-norm", metavar="frozen|live", help="live takes statistics from each batch; frozen by default")

    add = group("how").add_argument
    add("--loss", metavar="NAME", help="cross_entropy, binary_cross_entropy or mse; by default, chosen for the model")
    add("--reduction", metavar="mean|sum", help="of the loss; mean by default")
    add("--label-smoothing", type=float, metavar="SHARE")
    add("--class-weights", metavar="balanced|W,W,...", help="in the loss; balanced makes up for rare classes")
    add("--dropout", type=float, metavar="SHARE", help="of the last layer's inputs")
    add("--quantization-aware", action="store_true", help="round as the quantized file does, and keep its ranges")
    add("--optimizer", metavar="NAME", help="adam (the default), adamw, muon, sgd, rmsprop, adagrad or adadelta")
    add("--learning-rate", type=float, metavar="RATE", help="by default, scaled to each filter's magnitude")
    add("--schedule", metavar="NAME", help="cosine (the default), linear, exponential, step or constant")
    add("--momentum", type=float, metavar="SHARE")
    add("--weight-decay", type=float, metavar="SHARE")
    add("--clip-norm", type=float, metavar="LIMIT", help="gradient clipping by global norm")
    add("--clip-value", type=float, metavar="LIMIT", help="gradient clipping by value")
    add("--batch-size", type=int, metavar="N", help="32 by default")
    add("--seed", type=int, metavar="N", help="for the order of the samples, and for which are held out")

    add = group("how long, and in what memory").add_argument
    add("--epochs", type=int, metavar="N", help="by default, by the size of the data")
    add("--patience", type=int, metavar="N", help="early stopping after N epochs without a gain; 0 for never")
    add("--ram", metavar="SIZE", help="the most that training's arrays may take: 200MB, 1GiB")
    add("--checkpoint", type=Path, metavar="FILE", help="by default OUT.checkpoint.safetensors, removed at the end")
    add("--checkpoint-every", type=float, metavar="SECONDS", help="10 by default")
    add("--resume", action="store_true", help="resume from the checkpoint, if there is one")
