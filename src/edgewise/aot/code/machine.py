"""The simulator's inner loop: a native interpreter of a few primitive operations.

Every slot holds four 32-bit lanes, and a scalar is the same in all four. An operation is five words: its number, and
the slots of its result and of three operands. Each address is checked for its bounds and its alignment.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from edgewise import jit
from edgewise.graph import DType
from edgewise.jit import F32, I8, I16, I32, I64, Expr, Function, Pointer
from edgewise.jit.routine import Routine

WORDS = 5
Compute = Callable[[Expr, Expr, Expr], Expr]
ELEMENTS = {DType.INT8: I8, DType.UINT8: I8, DType.INT16: I16, DType.UINT16: I16, DType.INT32: I32}


def _product(a: Expr, b: Expr) -> Expr:
    return a.to(I64) * b.to(I64)


def _dot(a: Expr, b: Expr, element: jit.Type, lanes: int) -> Expr:
    left, right = (x.view(element).shuffle(range(lanes)).to(I32) for x in (a, b))
    return jit.reduce_lanes(left * right, operator.add)


def _in(element: jit.Type, function: Callable[[Expr, Expr], Expr]) -> Compute:
    return lambda a, b, c: function(a.view(element), b.view(element)).view(I32)


def _test(element: jit.Type, relation: Callable[[Expr, Expr], Expr]) -> Compute:
    return lambda a, b, c: relation(a.view(element), b.view(element)).to(element._replace(is_float=False)).view(I32)


_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": jit.minimum, "max": jit.maximum}
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": Expr.equals}
_RELATIONS["!="] = lambda a, b: ~a.equals(b)
_KINDS = {"INT": I32, "FLOAT": F32, "LONG": I64}

COMPUTED: dict[str, Compute] = {
    **{f"{op} {name}": _in(element, each) for name, element in _KINDS.items() for op, each in _ARITHMETIC.items()},
    **{f"{op} {name}": _test(element, each) for name, element in _KINDS.items() for op, each in _RELATIONS.items()},
    "below INT": lambda a, b, c: (a.to(I64, unsigned=True) < b.to(I64, unsigned=True)).to(I32),
    "and INT": lambda a, b, c: a & b,
    "or INT": lambda a, b, c: a | b,
    "xor INT": lambda a, b, c: a ^ b,
    "shl INT": lambda a, b, c: a << (b & 31),
    "asr INT": lambda a, b, c: a >> (b & 31),
    "lsr INT": lambda a, b, c: a.shift_in_zeros(b & 31),
    "mod INT": lambda a, b, c: (a.lane(0) % b.lane(0)).splat(4),
    "div INT": lambda a, b, c: (a.lane(0).to(I64) / b.lane(0).to(I64)).to(I32).splat(4),
    "div FLOAT": _in(F32, operator.truediv),
    "shl LONG": _in(I64, lambda a, b: a << (b & 63)),
    "asr LONG": _in(I64, lambda a, b: a >> (b & 63)),
    "INT to FLOAT": lambda a, b, c: a.to(F32).view(I32),
    "FLOAT to INT": lambda a, b, c: a.view(F32).to(I32),
    "INT to LONG": lambda a, b, c: a.shuffle([0, 0]).to(I64).view(I32),
    "LONG to FLOAT": lambda a, b, c: a.view(I64).shuffle([0] * 4).to(F32).view(I32),
    "FLOAT to LONG": lambda a, b, c: a.view(F32).shuffle([0, 0]).to(I64).view(I32),
    "LONG to INT": lambda a, b, c: a.shuffle([0] * 4),
    "move": lambda a, b, c: a,
    "select": lambda a, b, c: (a & b) | (~a & c),
    "mla": lambda a, b, c: a * b + c,
    "clz": lambda a, b, c: jit.leading_zeros(a),
    "mul_high": lambda a, b, c: (_product(a, b) >> 32).to(I32) + c,
    "mul_high_rounded": lambda a, b, c: (_product(a, b) + 2**31 >> 32).to(I32) + c,
    "mul_doubling": lambda a, b, c: jit.minimum(_product(a, b) + 2**30 >> 31, 2**31 - 1).to(I32),
    "round": lambda a, b, c: ((a.to(I64) << 1 >> (b & 63).to(I64)) + 1 >> 1).to(I32),
    "dot": lambda a, b, c: c + _dot(a, b, I16, 2),
    "dot 8": lambda a, b, c: c + _dot(a, b, I8, 16),
    "dot 16": lambda a, b, c: c + _dot(a, b, I16, 8),
    "dot 32": lambda a, b, c: c + _dot(a, b, I32, 4),
    "widen int8": lambda a, b, c: (a.shift_in_zeros(b).view(I16) << 8 >> 8).view(I32),
    "widen uint8": lambda a, b, c: a.shift_in_zeros(b) & 0x00FF00FF,
    "zip": lambda a, b, c: a.shuffle([0, 4, 1, 5], b),
}
ACCESSES = [
    (verb, dtype, lanes)
    for verb in ("load", "gather", "store")
    for dtype in ELEMENTS
    for lanes in (1, 4, 8, 16)
    if dtype.bits * lanes <= 128 and (verb != "gather" or lanes in (4, 16))
]
"""The address is a + b, or for a gather a plus each lane of b times the element's size. c masks its alignment."""
CONTROL = ("jump_unless", "copy", "stop")
"""A jump goes to a unless b is set. A copy takes c bytes from b to a, anywhere in memory."""
NUMBERS = {name: i for i, name in enumerate((*COMPUTED, *ACCESSES, *CONTROL))}


@dataclass(frozen=True)
class Interpret(Routine):
    """The parameter points at: code, slots, memory, its size, the writable range, a limit of jumps, and the start.

    It leaves the position after the last operation in place of the start.
    """

    parameters = 1

    def generate(self, f: Function) -> None:
        given = Pointer.at(f.parameters[0], I64)
        code, slots, memory = (Pointer.at(given[i], each) for i, each in enumerate((I32, I32, I8)))
        size, first, stop = given[3], given[4], given[5]
        jumps, position = f.variable(given[6]), f.variable(given[7])

        def halt(condition: Expr) -> None:
            with f.when(condition):
                jumps.set(0)

        def checked(address: Expr, count: Expr | int, mask: Expr | int = 0, *, writes: bool = False) -> Pointer:
            """A bad access goes to the spare bytes at 0, and ends the run."""
            is_bad = (address < (first if writes else 16)) | (address + count > (stop if writes else size))
            halt(is_bad := is_bad | ~(address & mask).equals(0))
            return memory + jit.select(is_bad, address.like(0), address)

        with f.as_long_as(lambda: jumps > 0):
            record = code + position.get()
            position.set(position + WORDS)
            result, *operands = (slots + record[i].to(I64) for i in range(1, WORDS))
            for name in map(list(NUMBERS).__getitem__, f.cases(record[0], len(NUMBERS))):
                a, b, c = (each.load(4) for each in operands)
                x, y, z = (each[0].to(I64) for each in operands)
                if name in COMPUTED:
                    result.store(COMPUTED[name](a, b, c))
                elif isinstance(name, tuple):
                    verb, dtype, lanes = name
                    element, is_unsigned = ELEMENTS[dtype], dtype.startswith("u")
                    lane = jit.Type(128 // max(lanes, 4))
                    if verb == "store":
                        stored = result.load(4).view(lane).shuffle(range(lanes)).to(element)
                        checked(x + y, element.size * lanes, z, writes=True).of(element).store(stored)
                    elif verb == "load":
                        loaded = checked(x + y, element.size * lanes, z).of(element).load(lanes)
                        widened = loaded.to(lane, unsigned=is_unsigned)
                        result.store(widened.shuffle([0] * 4) if lanes == 1 else widened.view(I32))
                    else:
                        for i in range(lanes):
                            offset = b.view(lane).lane(i).to(I64, unsigned=True) * element.size
                            loaded = checked(x + offset, element.size, z).of(element).load()
                            result.of(lane)[i] = loaded.to(lane, unsigned=is_unsigned)
                elif name == "copy":
                    for at in f.count(z):
                        checked(x + at, 1).store(checked(y + at, 1).load())
                elif name == "stop":
                    jumps.set(-1)
                else:
                    with f.when(y.equals(0)):
                        position.set(x)
                        jumps.set(jumps - 1)
        given[6], given[7] = jumps.get(), position.get()
