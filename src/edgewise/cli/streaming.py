"""The flags with which `run` and `bench` take the manifest of a split model."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from edgewise.errors import InputError
from edgewise.system import EDGE_TPU_LIBRARY

if TYPE_CHECKING:
    from edgewise.pipeline.streaming import PipelineOptions


def add_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("when MODEL is the manifest that `split` wrote, or its folder")
    group.add_argument("--runtime", choices=("engine", "litert"), help="what runs each stage; by default the engine")
    group.add_argument("--delegate", metavar="LIBRARY", help=f"run on LiteRT with this, such as {EDGE_TPU_LIBRARY}")
    group.add_argument(
        "--delegate-option", type=_option, action="append", default=[], metavar="KEY=VALUE", help="for the delegate"
    )
    group.add_argument("--cluster", metavar="ADDRESS", help="run the stages as Ray actors: HOST:PORT, auto or local")


def names_manifest(args: Namespace) -> bool:
    """Refuses the flags that are for the other kind of MODEL."""
    from edgewise.pipeline.manifest import is_manifest

    if not is_manifest(args.model):
        if args.model.exists() and any(options(args).values()):
            raise InputError(
                f"{args.model}: --runtime, --delegate and --cluster are for a split model; name its manifest"
            )
        return False
    if args.shape or args.signature or args.outputs or args.cut_head:
        raise InputError(f"{args.model}: its shapes, signature and outputs are fixed; give that flag to `split`")
    return True


def options(args: Namespace) -> "PipelineOptions":
    return {
        "runtime": args.runtime,
        "delegate": args.delegate,
        "delegate_options": dict(args.delegate_option),
        "cluster": args.cluster,
    }


def _option(flag: str) -> tuple[str, str]:
    key, equals, value = flag.partition("=")
    if not (key and equals):
        raise InputError(f"--delegate-option {flag} is not a key and a value; write it as in device=usb:0")
    return key, value
