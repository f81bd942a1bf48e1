"""The flags that several commands share, and what is done with them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import edgewise
from edgewise.cli import samples
from edgewise.errors import InputError
from edgewise.files import check_output
from edgewise.units import parse_shape

TARGET_HELP = "a name from `edgewise targets`, or a TOML file"
_NOT_KEYWORDS = ("command", "version", "json", "html", "model", "shape", "signature", "outputs", "cut_head")


def add_model(parser: ArgumentParser, **more: Any) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="TFLite, ONNX, Core ML or a C array", **more)
    parser.add_argument("--signature", metavar="NAME", help="the entry point, in a TFLite file that has several")
    parser.add_argument(
        "--shape", type=_shape, action="append", default=[], metavar="NAME=1x96x96x3", help="set an input's size"
    )
    parser.add_argument(
        "--outputs", nargs="+", action="extend", default=[], metavar="TENSOR", help="end the model at these tensors"
    )
    parser.add_argument(
        "--cut-head", action="store_true", help="end a detector before its decoding, which `export` writes as C"
    )


def add_limits(parser: ArgumentParser) -> None:
    parser.add_argument("--ram", metavar="SIZE", help="the RAM that the application can spare: 90000, 96KiB, 1.5MB")
    parser.add_argument("--flash", metavar="SIZE", help="the flash that it can spare for the model")


def add_max_latency(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--max-latency", metavar="TIME", help="the longest that a run may take, by estimate: 80ms, 0.5s"
    )


def add_threads(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="by default, one for each usable core")


def add_operators(parser: ArgumentParser) -> None:
    parser.add_argument("--operators", action="store_true", help="add a table of every operator")


def add_tolerance(parser: ArgumentParser) -> None:
    default = "0.5%% for float32, 25%% if quantized"
    parser.add_argument(
        "--tolerance", metavar="PERCENT", help=f"the output error that rounding may add; by default {default}"
    )


def add_conversion(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--keep-layout", action="store_true", help="keep the source's input and output layout (NCHW or NHWC)")
    add("--recurrent", metavar="FORM", help="for LSTMs and GRUs in TFLite: fused, loop or unrolled")
    add_tolerance(parser)


def add_state(parser: ArgumentParser) -> None:
    says = "this input is the last run's output; may be repeated. The data is then in order of time"
    parser.add_argument("--state", type=_pair, action="append", default=[], metavar="INPUT=OUTPUT", help=says)


def state(args: Namespace) -> dict[str, Any]:
    if len(pairs := dict(args.state)) < len(args.state):
        raise InputError("--state names an input twice; give each one output")
    return {"state": pairs}


def add_html(parser: ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the report as one self-contained page")


def load(args: Namespace, path: Path) -> "edgewise.Model":
    return edgewise.load(path, dict(args.shape), signature=args.signature, outputs=args.outputs, cut_head=args.cut_head)


def load_alike(args: Namespace, path: Path) -> "edgewise.Model":
    """The flags of `add_model` are the first model's. They apply to another too, where it has what they name."""
    model = edgewise.load(path)
    signature = args.signature if any(each.name == args.signature for each in model.signatures) else None
    # Another layout has the same sizes in another order.
    others = {x.name: None if any(x.type.free_axes) or x.type.is_open else sorted(x.shape) for x in model.graph.inputs}
    shapes = {name: shape for name, shape in args.shape if others.get(name, sorted(shape)) != sorted(shape)}
    outputs = args.outputs if {value.name for value in model.graph.producers()}.issuperset(args.outputs) else []
    if not (shapes or signature or outputs or args.cut_head):
        return model
    return edgewise.load(path, shapes, signature=signature, outputs=outputs, cut_head=args.cut_head)


def keywords(args: Namespace) -> dict[str, Any]:
    """For a command whose own flags are the keywords of its function."""
    others = (*_NOT_KEYWORDS, *samples.FEATURE_FLAGS)
    return {name: option for name, option in vars(args).items() if name not in others} | samples.preprocessing(args)


def check_page(args: Namespace) -> None:
    """For a command that writes a model too."""
    if args.html:
        check_output(args.html, args.model, args.data, Path(args.target))
        if args.html.resolve().is_relative_to(args.output.resolve()):
            raise InputError(f"{args.html}: the page would replace or change the new model; choose another name")


def present(args: Namespace, document: object, show: Callable[..., None], *shown: Any) -> None:
    """Print the document as JSON if that was asked for, or else call `show(page, *shown)`."""
    from edgewise.report.documents import to_json
    from edgewise.report.terminal import Page

    if args.json:
        print(to_json(document))
    else:
        show(Page(), *shown)


def _pair(flag: str) -> tuple[str, str]:
    name, _, result = flag.partition("=")
    if not (name and result):
        raise InputError(f"--state {flag} is not a pair; write it as INPUT=OUTPUT, which `edgewise check` suggests")
    return name, result


def _shape(flag: str) -> tuple[str, tuple[int, ...]]:
    name, equals, shape = flag.rpartition("=")
    if not equals:
        raise InputError(f"--shape {flag} names no input; write it as NAME={flag}")
    return name, parse_shape(shape)
