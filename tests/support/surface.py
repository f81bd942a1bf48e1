"""Everything that a user's program or script may name, a line each.

At a release, record it: `PYTHONPATH=tests python -m support.surface > tests/released/COMMIT.txt`.
"""

import argparse
import dataclasses
import inspect
import typing

import msgspec

import edgewise
from edgewise import ops
from edgewise.cli.parser import build_parser
from edgewise.devices import built_in_names
from edgewise.devices.target import Target
from edgewise.jobs.demo_audio import AudioDemoResult
from edgewise.jobs.latency_fit import calibrate
from edgewise.jobs.targets import Targets
from edgewise.pipeline.streaming import PipelineBench
from edgewise.quantization.model import Prepared
from edgewise.report.documents import json_keys

_DEFERRED = {"Prepared": Prepared, "PipelineBench": PipelineBench, "AudioDemoResult": AudioDemoResult}
"""Classes that a result names, and that its module imports only for type checking."""


def surface():
    lines = {*_python_names(), *_flags(), *(f"target {name}" for name in built_in_names())}
    lines |= {f"toml {path}" for path in _paths(Target, lambda kind: kind.__struct_encode_fields__)}
    for name, result in _results().items():
        lines |= {f"json {name} {path}" for path in _paths(result, json_keys)}
    return lines


def _python_names():
    for name in edgewise.__all__:
        yield from _signatures(name, getattr(edgewise, name))
    for name in (name for name, item in vars(ops).items() if callable(item)):
        yield f"python ops.{name}"
        if dataclasses.is_dataclass(kind := getattr(ops, name)):
            yield from (f"python ops.{name}({field.name})" for field in dataclasses.fields(kind))


def _signatures(name, item):
    yield f"python {name}"
    if inspect.isroutine(item) or (inspect.isclass(item) and not issubclass(item, Exception)):
        for position, each in enumerate(inspect.signature(item).parameters.values()):
            yield f"python {name}({each.name}{f' at {position}' * (each.kind is each.POSITIONAL_OR_KEYWORD)})"
    for member in vars(item) if inspect.isclass(item) else ():
        if not member.startswith("_"):
            yield from _signatures(f"{name}.{member}", getattr(item, member))


def _flags():
    (verbs,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for verb, parser in verbs.choices.items():
        yield from (f"flag {verb} {flag}" for action in parser._actions for flag in action.option_strings)


def _results():
    """The type that each command's JSON is made from."""
    functions = {name: item for name in edgewise.__all__ if inspect.isfunction(item := getattr(edgewise, name))}
    functions["targets --calibrate"] = calibrate
    for name in ("compile", "load", "save"):
        del functions[name]
    return {name: _resolved(item.__annotations__["return"], item) for name, item in functions.items()}


def _resolved(hint, function):
    return eval(hint, inspect.unwrap(function).__globals__ | _DEFERRED) if isinstance(hint, str) else hint


def _paths(hint, keys):
    hint = Target if hint is Targets else hint
    if typing.get_origin(hint) not in (None, typing.Literal):
        for argument in typing.get_args(hint):
            yield from _paths(argument, keys)
    elif inspect.isclass(hint) and (dataclasses.is_dataclass(hint) or issubclass(hint, msgspec.Struct)):
        hints = typing.get_type_hints(hint, localns=_DEFERRED)
        for key in keys(hint):
            yield key
            if hints.get(key) != hint | None:  # a result that holds another of its own kind
                yield from (f"{key}.{inner}" for inner in _paths(hints.get(key), keys))


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
