from argparse import ArgumentParser, Namespace
from pathlib import Path

import edgewise
from edgewise.cli import flags, samples
from edgewise.files import check_output, write_file

HELP = """Measure the accuracy of one or more models on labeled data.

It gives accuracy for classes, IoU for masks, mAP for boxes, the error for values, and false accepts
an hour and misses for long recordings.
Of train, val and test it takes the last."""


def add_flags(parser: ArgumentParser) -> None:
    flags.add_model(parser, nargs="+")
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        required=True,
        help="class folders; an .npz of inputs x and targets y; or pictures with YOLO or COCO labels",
    )
    add("--min-accuracy", metavar="PERCENT", help="answer no if a model is less accurate than this")
    add("--labels", type=Path, metavar="FILE", help="the model's classes, one a line, if its file does not name them")
    add(
        "--task",
        metavar="NAME",
        help="classification, segmentation, regression or detection; by default, from the data",
    )
    add("--head", metavar="OUTPUT", help="the output to judge, in a model that has several")
    add(
        "--keyword",
        dest="keywords",
        action="append",
        default=[],
        metavar="CLASS",
        help="to listen for in a long recording",
    )
    add("--events", type=Path, metavar="FILE", help="when keywords were said, as an Audacity label track")
    samples.add_preprocessing(parser)
    flags.add_state(parser)
    flags.add_html(parser)
    flags.add_threads(parser)


def main(args: Namespace) -> bool:
    from edgewise.report.evaluate import as_html, show
    from edgewise.report.terminal import progress_bar

    if args.html:
        check_output(args.html, *args.model, args.data, args.labels, args.events)
    models = [flags.load(args, args.model[0]), *(flags.load_alike(args, path) for path in args.model[1:])]
    options = {
        name: getattr(args, name)
        for name in ("min_accuracy", "labels", "task", "head", "events", "keywords", "threads")
    } | flags.state(args)
    with progress_bar() as progress:
        result = edgewise.evaluate(models, progress=progress, **samples.keywords(args), **options)
    if args.html:
        write_file(args.html, as_html(result))
    flags.present(args, result, show, result)
    return result.passes
