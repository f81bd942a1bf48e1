"""The flags that name sample data and say how its pictures become numbers."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from edgewise.errors import InputError

AUGMENT_HELP = "random changes to the pictures: any of shift,flip,color. A flip can change a class"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="typical inputs: a folder of pictures, an .npy or an .npz")
    add_preprocessing(parser)


def add_preprocessing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("preprocessing of pictures; by default, what the model's file records").add_argument
    add(
        "--pixels", type=_pixels, metavar="BLACK,WHITE", help="the input values of black and white, as in --pixels=-1,1"
    )
    add("--mean", type=_numbers, metavar="R,G,B", help="subtracted from each channel, after --pixels")
    add("--std", type=_numbers, metavar="R,G,B", help="each channel is then divided by this")
    add("--bgr", action="store_true", help="the model takes blue first, as OpenCV reads pictures")


def preprocessing(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("pixels", "mean", "std", "bgr")}


def keywords(args: Namespace) -> dict[str, Any]:
    return {"data": args.data} | preprocessing(args)


def _pixels(flag: str) -> tuple[float, float]:
    try:
        black, white = map(float, flag.split(","))
    except ValueError:
        black = white = math.nan
    if not math.isfinite(white - black) or black == white:
        raise InputError(f"--pixels {flag} is not two different numbers; write black and white, as in --pixels=-1,1")
    return black, white


def _numbers(flag: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, flag.split(",")))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{flag} is not a list of numbers; write one for each channel, as in 0.485,0.456,0.406")
    return numbers
