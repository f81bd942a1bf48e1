"""The flash that TFLite Micro's own code takes for a model, from the table in code_size.toml."""

import functools
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from edgewise.devices.micro.support import kind, registration
from edgewise.devices.target import MicroRuntime
from edgewise.graph import Node

_UNMEASURED = 6_000
"""Assumed, for a kernel that was not built: more than most take."""


class _Shared(msgspec.Struct, frozen=True):
    bytes: int
    users: str


class _Sizes(msgspec.Struct, frozen=True):
    interpreter: int
    own: dict[str, int]
    shared: list[_Shared]


def code_bytes(nodes: Iterable[Node], runtime: MicroRuntime) -> int:
    """Of the interpreter and the kernels that `export` registers, with what they link from the C library."""
    sizes, by_kind = _table()[runtime.simd], defaultdict(list)
    for node in nodes:
        by_kind[kind(node)].append(node)
    names = {(registration(name, each, runtime) or name).removeprefix("Register_") for name, each in by_kind.items()}
    shared = sum(each.bytes for each in sizes.shared if not names.isdisjoint(each.users.split()))
    return sizes.interpreter + shared + sum(sizes.own.get(name, _UNMEASURED) for name in names)


@functools.cache
def _table() -> dict[str, _Sizes]:
    return msgspec.convert(
        tomllib.loads(Path(__file__).with_name("code_size.toml").read_text("utf-8")), dict[str, _Sizes]
    )
