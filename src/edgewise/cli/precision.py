"""The flags with which `quantize` and `fit` quantize, and the command of a remedy."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgewise.cli import flags
from edgewise.system import command_line
from edgewise.units import format_shape

if TYPE_CHECKING:
    from edgewise.quantization.model import QuantizeResult

_NAMES = (
    *("activations", "weights", "io", "keep_int16", "keep_float", "max_error", "remedies"),
    *("samples", "per_tensor_dense", "keep_layout", "recurrent", "threads", "tolerance"),
)
_NOT_FLAGS = ("command", "version", "model")
_DEFAULTS = {"activations": "int8", "samples": 500}


def add_flags(parser: ArgumentParser, usual_remedies: str) -> None:
    add = parser.add_argument_group("quantizing").add_argument
    add("--max-error", metavar="PERCENT", help="the output error over which the answer is no; 10%% by default")
    add(
        "--remedies",
        type=_words,
        metavar="KINDS",
        help=f"to try above it: divide, preprocess, equalize, round, widen, all or none; {usual_remedies} by default",
    )
    add("--activations", metavar="TYPE", help="int8; int16 for TFLite's 16x8; or float32, to quantize only the weights")
    add("--weights", metavar="int8|int4", help="without --data, only the weights are quantized")
    add("--io", metavar="TYPE", help="input and output type: int8, uint8, int16 or float32; by default as inside")
    for dtype in ("int16", "float"):
        add(
            f"--keep-{dtype}",
            type=_words,
            action="extend",
            default=[],
            metavar="LAYERS",
            help=f"compute these in {dtype}",
        )
    add("--samples", type=int, metavar="N", help="the most calibration samples; 500 by default")
    add(
        "--per-tensor-dense", action="store_true", help="per-tensor, not per-channel, dense weights, for older runtimes"
    )
    parser.set_defaults(**_DEFAULTS)
    flags.add_state(parser)
    flags.add_conversion(parser)
    flags.add_threads(parser)


def keywords(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _NAMES} | flags.state(args)


def with_command(result: "QuantizeResult", verb: str, args: Namespace) -> "QuantizeResult":
    """Its remedy gets the command that was typed, with the remedy's flags."""
    if (remedy := result.quality.remedy) is None:
        return result
    options = {name: option for name, option in vars(args).items() if name not in _NOT_FLAGS}
    options |= {"io": remedy.io, "remedies": None if verb == "fit" else "all"}
    remedy = replace(remedy, command=command(verb, [args.model], options))
    return replace(result, quality=replace(result.quality, remedy=remedy))


def command(verb: str, files: list[Path], options: dict[str, Any]) -> str:
    """Each option is the flag of the same name."""
    words = ["edgewise", verb, *(f"./{path}" if str(path).startswith("-") else str(path) for path in files)]
    for name, option in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(option, bool) or option is None or option in ((), [], _DEFAULTS.get(name)):
            words += [flag] * (option is True)
        elif name in ("shape", "state"):
            words += [f"{flag}={key}={format_shape(each) if name == 'shape' else each}" for key, each in option]
        elif name in ("lossy", "outputs"):
            words += [f"{flag}={each}" for each in option]
        elif isinstance(option, list | tuple):
            words.append(f"{flag}={','.join(f'{each:.10g}' if isinstance(each, float) else each for each in option)}")
        else:
            words.append(f"{flag}={option}")
    return command_line(words)


def _words(flag: str) -> list[str]:
    return [word.strip() for word in flag.split(",") if word.strip()]
