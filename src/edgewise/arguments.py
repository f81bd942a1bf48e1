"""Saying which argument of a public function has the wrong type, and what it takes."""

import contextlib
import functools
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from edgewise.errors import InputError

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (object, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
    os.PathLike: (os.PathLike, "a path"),
    types.NoneType: (types.NoneType, "None"),
    Mapping: (Mapping, "a dict"),
    Iterable: (Iterable, "a list"),
    Callable: (Callable, "a function"),
}
"""For an annotation of each class: what serves for it, and its name in a message."""


def explaining_types(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """The annotations are consulted only after a failure, so whatever works in spite of them goes on working."""

    @functools.wraps(function)
    def explained(*given: _Arguments.args, **named: _Arguments.kwargs) -> _Returned:
        try:
            return function(*given, **named)
        except (TypeError, AttributeError, ValueError) as error:
            if sentence := next(_faults(function, given, named), None):
                raise InputError(f"{function.__qualname__.removesuffix('.__init__')}: {sentence}") from error
            raise

    return explained


def kind_of(value: object) -> str:
    """For a message."""
    kind = type(value)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _faults(function: Callable[..., Any], given: tuple[Any, ...], named: Mapping[str, Any]) -> Iterator[str]:
    signature = inspect.signature(function)
    with contextlib.suppress(TypeError):  # Python's own message says what is wrong with such a call
        for name, value in signature.bind(*given, **named).arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                options = typing.get_args(parameter.annotation)[0].__annotations__
                pairs = [(key, each, options.get(key)) for key, each in value.items()]
            else:
                values = value if parameter.kind is parameter.VAR_POSITIONAL else [value]
                pairs = [(name, each, parameter.annotation) for each in values]
            for key, each, hint in pairs:
                if not _suits(each, hint):
                    yield f"`{key}` cannot be this {kind_of(each)}; give {_described(hint)}"


def _choices(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)


def _kind(hint: Any) -> tuple[type, str]:
    """Anything serves for an annotation that is no plain class."""
    origin = str if typing.get_origin(hint) is typing.Literal else typing.get_origin(hint) or hint
    if not isinstance(origin, type) or origin in (Any, inspect.Parameter.empty):
        return object, "anything"
    return next((kind for base, kind in _KINDS.items() if issubclass(origin, base)), (origin, f"a {origin.__name__}"))


def _suits(value: object, hint: Any) -> bool:
    def suits(choice: Any) -> bool:
        kind, inner = _kind(choice)[0], typing.get_args(choice)[:1]
        if kind is Iterable and inner and isinstance(value, list | tuple | str):
            return all(_suits(each, inner[0]) for each in value)
        return isinstance(value, kind)

    return any(map(suits, _choices(hint)))


def _described(hint: Any) -> str:
    def described(choice: Any) -> str:
        (kind, name), inner = _kind(choice), typing.get_args(choice)[:1]
        return f"{name} (each item {_described(inner[0])})" if kind is Iterable and inner else name

    return " or ".join(dict.fromkeys(map(described, _choices(hint))))
