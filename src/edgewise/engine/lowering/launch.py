"""What lowering makes of a node: kernel launches, with arguments that have no addresses yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edgewise import kernels
from edgewise.graph import Array, DType, Node, Operator, Value
from edgewise.jit import F32, Kernel, Machine, Type
from edgewise.ops.semantics import needs_run

BYTES = (DType.INT8, DType.UINT8)


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory that the launches of one node pass results in. It holds nothing before, and is not kept after."""

    nbytes: int


class Place(NamedTuple):
    """A byte offset into a value."""

    value: Value
    offset: int


class Packed(NamedTuple):
    """A copy of a float value in another order, which is made again whenever the value changes."""

    value: Value
    places: Array
    """Each element's index in the value, counted from 1. Index 0 gives a zero."""
    transform: kernels.WinogradFilters | None = None
    """That the copy then goes through."""


Argument = Value | Place | Packed | Scratch | Array | int
"""A tensor of the graph, a place in one, a packed copy of one, a temporary, a packed constant, or a number."""


def element_of(value: Value) -> Type:
    return Type(value.dtype.numpy.itemsize * 8, value.dtype.is_float)


def reach_of(value: Value) -> int:
    """The farthest that an integer element can be from its zero point."""
    return max(abs(int(limit) - value.type.zero_point) for limit in value.dtype.limits)


def packed(value: Value, pack: Callable[[Array], Array]) -> Packed | Array:
    """`pack` may reorder, repeat and add zeros to 32-bit elements, and do nothing else."""
    if value.data is not None:
        return pack(value.data)
    places = pack(np.arange(1, value.type.size + 1, dtype=np.int32).reshape(value.shape))
    return Packed(value, places.view(np.int32)) if places.size else places


class Launch(NamedTuple):
    kernel: Kernel
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Setting:
    machine: Machine
    threads: int
    expands_weights: bool = True
    """Whether a faster kernel may take up to four times the memory for its weights."""


def with_packing(launch: Launch, setting: Setting) -> tuple[list[Launch], Launch]:
    """The launches that make a launch's packed copies, and the launch itself with buffers for them."""
    packing, arguments = [], list(launch.arguments)
    for position, argument in enumerate(arguments):
        if isinstance(argument, Packed):
            arguments[position] = buffer = np.zeros(argument.places.size, np.float32)
            kernel, table = _packer(argument.places, setting)
            packing.append(Launch(kernel, (buffer, argument.value, table)))
            if transform := argument.transform:
                arguments[position] = points = np.zeros(transform.span**2 * transform.plane, np.float32)
                packing.append(Launch(transform, (points, buffer)))
    return packing, Launch(launch.kernel, tuple(arguments))


def _packer(places: Array, setting: Setting) -> tuple[Kernel, Array]:
    """The quickest kernel that can make the copy, with its table."""
    machine, threads = setting.machine, setting.threads
    if places.all():
        if places.ndim == 3 and places.shape[2] % machine.lanes == 0 and (np.diff(places, axis=1) == 1).all():
            panels, length, width = places.shape
            return kernels.Interleave(machine, panels, length, width, threads), places[:, 0] - 1
        if (taking := taker(places - 1, F32, setting))[0].length > 1:
            return taking
    return kernels.Gather(machine, kernels.Walk.over([places.size], [1]), threads), places


def taker(places: Array, element: Type, setting: Setting) -> tuple[kernels.Take, Array]:
    """The kernel that takes the elements at these places in the longest runs, with its table."""
    places = places.ravel()
    length = int(np.gcd.reduce(np.flatnonzero(np.diff(places) != 1) + 1, initial=places.size))
    starts = places[::length].copy()
    return kernels.Take(setting.machine, len(starts), length, element, setting.threads), starts


def number_format(*values: Value) -> DType | None:
    """The one that the values share, if kernels have it: float32, or bytes or int16 with a single scale."""
    dtype = values[0].dtype
    if any(value.dtype is not dtype for value in values):
        return None
    has_one_scale = all(v.type.quantization and not v.type.quantization.per_channel for v in values)
    return dtype if dtype is DType.FLOAT32 or (dtype in (*BYTES, DType.INT16) and has_one_scale) else None


Rule = Callable[[Any, Node, Setting], list[Launch] | None]
"""Gives None to leave a case to the operator's NumPy reference."""
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[type[Operator], Rule] = {}


def lowers(*kinds: type[Operator]) -> Callable[[_Rule], _Rule]:
    """Registers the rule for these operators, and for those of their subclasses that have none of their own."""

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def lower(node: Node, setting: Setting) -> list[Launch] | None:
    """The launches that compute the node, or None if only its NumPy reference can."""
    if needs_run(node):  # generated code checks nothing, so no shape reaches it unconfirmed
        return None
    if any(v.type.size == 0 or not v.dtype.has_numpy or v.dtype.bits > 64 for v in (*node.operands, *node.outputs)):
        return None
    rule = next((RULES[kind] for kind in type(node.op).__mro__ if kind in RULES), None)
    return rule(node.op, node, setting) if rule else None
