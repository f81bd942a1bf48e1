"""What a function takes: instructions, cycles, flash and stack.

For assembly, instructions, flash and stack are counted. For C they are allowances, since the user's compiler decides.
Cycles are modeled for memory without wait states, from the instruction timings in Arm's technical reference manuals of
the Cortex-M4 (DDI 0439) and Cortex-M0+ (DDI 0484), and the Cortex-M55 Software Optimization Guide.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from edgewise.aot.code import c99
from edgewise.aot.code.ir import Function, Instruction, Isa, Kind
from edgewise.aot.code.thumb import Line, assemble

_TAKEN = {Isa.V6M: 1, Isa.DSP: 2, Isa.HELIUM: 2}
"""Cycles that a branch adds when it is taken."""
_MEMORY, _MULTIPLIER = ("vldr", "vstr", "vpush", "vpop"), ("vmul", "vmla", "vqrdmulh", "vrmulh")
_FREE = ("layer", "trace", "loop", "while", "else", "end", "number")
_IN_C = {
    "until": 2,
    "if": 2,
    "select": 3,
    "min": 3,
    "max": 3,
    "mul_high": 3,
    "mod": 4,
    "row": 5,
    "row_or": 8,
    "address": 1,
    "move": 0.5,
}
"""Instructions that GCC -O2 makes of an operation for a 32-bit core, where that is not 1."""
_SOFT_FLOAT = {
    "add": 70,
    "sub": 70,
    "mul": 110,
    "div": 350,
    "convert": 40,
    "min": 45,
    "max": 45,
    "if": 45,
    "select": 45,
}
"""The same for libgcc's float routines on Armv6-M."""
_CALLED = 40
"""And for its division and its long product."""
_BYTES_AN_INSTRUCTION = 4
_ROUTINES = {
    "float": (2560, 4608),
    "long": (0, 320),
    "division": (0, 800),
    "long and float": (2560, 8192),
    "copying": (768, 768),
}
"""Flash for what the compiler's libraries add with the soft float ABI: in Thumb-2, and for any other core."""
_ROUTINE_STACK = 96


@dataclass(frozen=True)
class Work:
    instructions: float = 0
    cycles: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.instructions + other.instructions, self.cycles + other.cycles)

    def __mul__(self, times: float) -> "Work":
        return Work(self.instructions * times, self.cycles * times)


@functools.lru_cache(2048)
def work(function: Function, chip: Isa) -> Work:
    """Of one call, with its callees. `chip` is the best instruction set that the processor has."""
    if function.isa is Isa.PORTABLE:
        return sum((work_in_c(each, chip) for each in c99.compiled(function)), Work(4, 12))
    lines = [line for line in assemble(function).lines if line.runs]
    own = Work(sum(line.runs for line in lines), sum(_cycles(lines, chip)))
    return sum((work(callee, chip) * runs for callee, runs in function.calls()), own)


def work_by_layer(schedule: Function, chip: Isa) -> dict[int, Work]:
    shares, number = defaultdict[int, Work](Work), 0
    for each in c99.compiled(schedule):
        number = each.detail.number if each.op == "layer" else number
        shares[number] += work_in_c(each, chip)
    return shares


def work_in_c(each: Instruction, chip: Isa) -> Work:
    count, is_float = _instructions(each), any(var.kind is Kind.FLOAT for var in (*each.outs, *each.read))
    if chip is Isa.V6M:
        count = (
            _SOFT_FLOAT.get(each.op, count) if is_float else count + _CALLED * (_divides(each) or each.op == "mul_high")
        )
    stalls = each.op.startswith(("load", "store")) + 2 * (each.op in ("until", "if", "call"))
    own = Work(count, count + stalls + 13 * (each.op == "div"))
    return (own + work(each.detail, chip) if each.op == "call" else own) * each.runs


def _instructions(each: Instruction) -> float:
    if each.op in ("call", "callback"):
        return 1 + max(len(each.ins) - 4, 0)
    is_long = any(var.kind is Kind.LONG for var in each.outs)
    return 0 if each.op in _FREE else _IN_C.get(each.op, 1) * (3 if is_long else 1)


def _divides(each: Instruction) -> bool:
    """By something other than a power of two."""
    is_ring = each.op == "row" or (each.op == "row_or" and each.ins[2] != each.ins[4])
    by = each.ins[2] if is_ring else each.ins[1] if each.op in ("div", "mod") else 1
    return not isinstance(by, int) or by.bit_count() > 1


def _cycles(lines: Iterable[Line], chip: Isa) -> Iterator[float]:
    before = ""
    for line in lines:
        mnemonic, listed = line.text.split()[0], line.text.partition("{")[2].count(",") + 1
        unit = (
            "memory" if mnemonic.startswith(_MEMORY) else "multiplier" if mnemonic.startswith(_MULTIPLIER) else "lanes"
        )
        if mnemonic[0] == "v":  # two cycles, of which the second overlaps the next instruction unless they share a unit
            is_gather = unit == "memory" and ", q" in line.text.partition("[")[2]
            cycles = 2 * (128 // int(mnemonic.partition(".")[2][1:]) // 2) if is_gather else 1 + (before == unit)
        elif mnemonic in ("ldmia", "stmia", "push", "pop"):
            cycles, unit = 1 + listed + _TAKEN[chip] * ("pc" in line.text), ""
        elif mnemonic.startswith("ldr"):  # on an M4, a load that follows a load is pipelined
            cycles, unit = 2 - (before == "load" and chip is not Isa.V6M), "load"
        else:
            is_jump = mnemonic in ("b", "bl") and not line.taken
            cycles, unit = 1 + (chip is Isa.V6M and mnemonic.startswith("str")) + _TAKEN[chip] * is_jump, ""
        before = unit
        yield cycles * line.runs + _TAKEN[chip] * line.taken


def flash(functions: Iterable[Function], chip: Isa) -> int:
    """Of the code, with the compiler's own routines."""
    total, in_c = 0, list[Instruction]()
    for function in functions:
        if function.isa is Isa.PORTABLE:
            in_c += (body := c99.compiled(function))
            total += 32 + sum(map(_bytes_in_c, body))
        else:
            total += 2 + sum(line.size for line in assemble(function).lines)
    needed = {name for each in in_c for name in _routines(each)}
    return total + sum(_ROUTINES[name][chip in (Isa.V6M, Isa.PORTABLE)] for name in needed)


def _bytes_in_c(each: Instruction) -> int:
    """An operand may have to be made, or fetched from the stack, so each counts as an instruction more."""
    if each.op in ("layer", "trace"):
        return 0
    return round(
        _BYTES_AN_INSTRUCTION * (max(_instructions(each), 1) + (3 if set(_routines(each)) - {"copying"} else 1))
    )


def _routines(each: Instruction) -> list[str]:
    """Those that it may be compiled to a call of."""
    kinds = {var.kind for var in (*each.outs, *each.read)}
    uses = {
        "float": Kind.FLOAT in kinds and not each.op.startswith(("load", "store", "move")),
        "long": Kind.LONG in kinds or each.op == "mul_high",
        "division": _divides(each) and Kind.FLOAT not in kinds,
        "copying": each.op == "store",  # a loop of them may become memcpy or memset
        "long and float": kinds >= {Kind.LONG, Kind.FLOAT},
    }
    return [name for name in uses if uses[name]]


@functools.lru_cache(2048)
def stack(function: Function) -> int:
    """With its callees."""
    deepest = max((stack(callee) for callee, _ in function.calls()), default=0)
    if function.isa is not Isa.PORTABLE:
        return assemble(function).stack + deepest
    # Saved registers, outgoing arguments, and a slot for each value that the longest loop could keep.
    body, longest, start, depth = c99.compiled(function), 0, 0, 0
    for at, each in enumerate(body):
        start = start if depth else at
        depth += (each.op in ("loop", "while")) - (each.op in ("until", "again"))
        longest = max(longest, at - start)
    variables = c99.body(function, defaultdict(str)).variables
    arguments = max((len(each.ins) for each in body if each.op == "call"), default=0)
    helper = _ROUTINE_STACK if any(set(_routines(each)) - {"division", "copying"} for each in body) else 16
    return 8 * (8 + (max(variables, longest // 2) + arguments) // 2) + max(deepest, helper)
