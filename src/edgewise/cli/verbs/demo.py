from argparse import ArgumentParser, Namespace

import edgewise
from edgewise.cli import flags

HELP = "Build a small network, check it, and make it fit a board. Or train one on sound, and export it."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", default="vision", choices=("vision", "audio"))
    parser.add_argument("-o", "--output", default="edgewise-demo", metavar="DIR", help="the folder to write into")


def main(args: Namespace) -> bool:
    from edgewise.report.fit import show_audio_demo, show_demo

    if args.kind == "audio":
        heard = edgewise.demo(args.output, kind="audio")
        flags.present(args, heard, show_audio_demo, heard)
        return heard.fitted.fits and heard.exported.fits
    result = edgewise.demo(args.output)
    flags.present(args, result, show_demo, result)
    return result.fitted.fits
