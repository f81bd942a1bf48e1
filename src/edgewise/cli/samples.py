"""The flags that name sample data and say how its pictures become numbers."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import edgewise
from edgewise.errors import InputError

AUGMENT_HELP = "shift,flip,color for pictures, where a flip can change a class; shift,gain,mask for recordings"
NOISE_HELP = "recordings to mix into the sound while training"
FEATURE_FLAGS = (
    "sample_rate",
    "convention",
    "window",
    "stride",
    "frame",
    "hop",
    "frames",
    "mels",
    "band",
    "columns",
    "label_column",
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, help="typical inputs: a folder of pictures or recordings, an .npy or an .npz"
    )
    add_preprocessing(parser)


def add_preprocessing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("preprocessing of pictures; by default, what the model's file records").add_argument
    add(
        "--pixels", type=_pixels, metavar="BLACK,WHITE", help="the input values of black and white, as in --pixels=-1,1"
    )
    add("--mean", type=_numbers, metavar="R,G,B", help="subtracted from each channel, after --pixels")
    add("--std", type=_numbers, metavar="R,G,B", help="each channel is then divided by this")
    add("--bgr", action="store_true", help="the model takes blue first, as OpenCV reads pictures")
    add = parser.add_argument_group(
        "front end for sound or sensors; by default, what the model's file records"
    ).add_argument
    add("--features", metavar="KIND", help="log-mel, mfcc or micro for sound; standardize for sensors; or raw")
    add("--sample-rate", type=int, metavar="HZ", help="that the model hears; 16000 by default. Files are resampled")
    add("--convention", metavar="NAME", help="mlperf or torchaudio, for a model that was trained on those features")
    add(
        "--window",
        metavar="LENGTH",
        help="what one run sees: rows, samples, or a time such as 1s; by default, from the model",
    )
    add("--stride", metavar="LENGTH", help="between the windows of a long recording; by default they do not overlap")
    add("--frame", metavar="LENGTH", help="of the spectrogram; 30ms by default")
    add("--hop", metavar="LENGTH", help="between its frames; 20ms or 10ms by default")
    add("--frames", type=int, metavar="N", help="in the model's input, where its shape leaves a doubt")
    add("--mels", type=int, metavar="N", help="the number of mel bands")
    add("--band", type=_numbers, metavar="LOW,HIGH", help="their range, in hertz")
    add(
        "--columns",
        type=lambda flag: flag.split(","),
        metavar="NAMES",
        help="of a CSV file; by default, all but times and labels",
    )
    add(
        "--label-column",
        metavar="NAME",
        help="that holds each row's class; by default, one named label, class or activity",
    )


def preprocessing(args: Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("pixels", "mean", "std", "bgr")}
    asked = {name: option for name in FEATURE_FLAGS if (option := getattr(args, name)) is not None}
    if args.features == "standardize":
        asked, given = asked | {"mean": args.mean, "std": args.std}, given | {"mean": None, "std": None}
    return given | {"features": edgewise.Features(args.features, **asked) if asked or args.features else None}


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
