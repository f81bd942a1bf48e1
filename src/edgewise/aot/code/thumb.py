"""A function that has its registers, as lines of assembly with the size and the frequency of each."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from edgewise.aot.code import encodings
from edgewise.aot.code.allocator import SCRATCH
from edgewise.aot.code.ir import Constant, Function, Instruction, Isa, Kind, Operand, Var
from edgewise.graph import DType
from edgewise.units import align

_UNLESS = {"<": "ge", "<=": "gt", ">": "le", ">=": "lt", "==": "ne", "!=": "eq", "below": "hs"}
_OPPOSITES = {"ge": "lt", "gt": "le", "ne": "eq", "hs": "lo"}
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}
_SCALAR = {"and": "and", "or": "orr", "xor": "eor", "shl": "lsl", "asr": "asr", "lsr": "lsr", "mul_low": "mul"}
_VECTOR = {
    "add": "vadd.i32",
    "sub": "vsub.i32",
    "mul": "vmul.i32",
    "min": "vmin.s32",
    "max": "vmax.s32",
    "abs": "vabs.s32",
    "and": "vand",
    "or": "vorr",
    "xor": "veor",
    "shl": "vshl.s32",
    "asr": "vshr.s32",
    "lsr": "vshr.u32",
    "asr_by_negated": "vshl.s32",
    "lsr_by_negated": "vshl.u32",
    "round_by_negated": "vrshl.s32",
    "mul_doubling": "vqrdmulh.s32",
    "round": "vrshr.s32",
    "splat": "vdup.32",
    "move": "vmov",
}
_PLAIN = {"mla": "mla", "clz": "clz", "dot": "smlad"}
_SHORT_BRANCH, _LONG_BRANCH = 250, 2040
"""Bytes that the 16-bit conditional and unconditional branches reach."""


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    """`{}` stands for the name of `symbol`."""
    size: int = 4
    """Bytes, at most."""
    runs: float = 0
    symbol: Constant | Function | None = None
    taken: float = 0
    """How often it branches."""


class Assembly(NamedTuple):
    lines: list[Line]
    stack: int
    """Without that of its callees."""


@functools.lru_cache(1024)
def assemble(function: Function) -> Assembly:
    is_v6m, body = function.isa is Isa.V6M, function.body
    written = {(var.kind is Kind.VECTOR, var.register or 0) for each in body for var in each.outs}
    saved = sorted({14, *(number for is_vector, number in written if not is_vector and number not in SCRATCH)})
    vectors = max((number - 3 for is_vector, number in written if is_vector and number > 3), default=0)
    high = [each for each in saved if is_v6m and 8 <= each < 14]
    low = sorted({*saved, *range(4, 4 + len(high))}.difference(high))
    pushed = 4 * (len(low) + len(high)) + 16 * vectors
    stack = align(pushed + function.frame, 8 if any(function.calls()) else 4)
    steps = [min(left, 508) for left in range(stack - pushed, 0, -508)]
    carriers, size = _listed(range(4, 4 + len(high))), 4 - 2 * all(each < 8 for each in low[:-1])
    doubles = f"{{d8-d{7 + 2 * vectors}}}"
    start = [
        (f"push {_listed(low)}", size),
        *((f"mov r{4 + i}, r{each}", 2) for i, each in enumerate(high)),
        *[(f"push {carriers}", 2)] * bool(high),
        *[(f"vpush {doubles}", 4)] * bool(vectors),
        *((f"sub sp, #{each}", 2) for each in steps),
    ]
    end = [
        *((f"add sp, #{each}", 2) for each in steps),
        *[(f"vpop {doubles}", 4)] * bool(vectors),
        *[(f"pop {carriers}", 2)] * bool(high),
        *((f"mov r{each}, r{4 + i}", 2) for i, each in enumerate(high)),
        (f"pop {_listed([*low[:-1], 15])}", size),
    ]
    lines = _Printer(function.isa, stack).block(iter(body))[0]
    return Assembly([*(Line(*each, 1) for each in start), *lines, *(Line(*each, 1) for each in end)], stack)


def _listed(registers: Sequence[int]) -> str:
    return "{" + ", ".join({14: "lr", 15: "pc"}.get(each, f"r{each}") for each in registers) + "}"


def _name(x: Operand) -> str:
    if not isinstance(x, Var):
        return f"#{int(x)}"
    return f"q{x.register}" if x.kind is Kind.VECTOR else "lr" if x.register == 14 else f"r{x.register}"


def _number(x: Operand) -> int:
    assert not isinstance(x, Var)
    return int(x)


def _are_low(*xs: Operand) -> bool:
    return all((x.register or 0) < 8 for x in xs if isinstance(x, Var))


def _access(verb: str, dtype: DType, lanes: int) -> str:
    width = {8: "b", 16: "h", 32: "w"}[dtype.bits]
    is_signed = verb == "ldr" and dtype.startswith("int") and lanes * dtype.bits < 128
    if lanes > 1:
        return f"v{verb}{width}.{'' if verb == 'str' else 's' if is_signed else 'u'}{128 // lanes}"
    return verb if width == "w" else f"{verb}{'s' * is_signed}{width}"


class _Printer:
    def __init__(self, isa: Isa, stack: int) -> None:
        self.is_v6m, self.stack, self.labels = isa is Isa.V6M, stack, 2

    def block(self, body: Iterator[Instruction]) -> tuple[list[Line], Instruction | None]:
        """Up to the instruction that ends it."""
        lines: list[Line] = []
        for each in body:
            if each.op in ("until", "else", "end"):
                return lines, each
            if each.op in ("loop", "if"):
                lines += (self._loop if each.op == "loop" else self._if)(each, body)
            else:
                lines += (Line(*line) for line in self._lines(each))
        return lines, None

    def _label(self) -> int:
        self.labels += 1
        return self.labels

    def _branch(self, condition: str, label: str, over: Sequence[Line], runs: float, taken: float) -> list[Line]:
        distance = sum(each.size for each in over) + 4
        if distance < (_SHORT_BRANCH if condition else _LONG_BRANCH):
            return [Line(f"b{condition} {label}", 2, runs, taken=taken)]
        if not self.is_v6m:
            return [Line(f"b{condition}.w {label}", 4, runs, taken=taken)]
        jump = Line(f"b {label}", 2) if distance < _LONG_BRANCH else Line(f"bl {label}")  # lr is saved, and unused
        jump = replace(jump, runs=taken, taken=taken)
        return (
            [Line(f"b{_OPPOSITES[condition]} 1f", 2, runs, taken=runs - taken), jump, Line("1:", 0)]
            if condition
            else [jump]
        )

    def _loop(self, start: Instruction, body: Iterator[Instruction]) -> list[Line]:
        label, (inner, end) = self._label(), self.block(body)
        assert end is not None
        return [Line(f"{label}:", 0), *inner, *self._branch("ne", f"{label}b", inner, end.runs, end.runs - start.runs)]

    def _if(self, start: Instruction, body: Iterator[Instruction]) -> list[Line]:
        label, (inner, end) = self._label(), self.block(body)
        holds, others = next((each.runs for each in inner if each.size), 0), []
        if end and end.op == "else":
            after, others = self._label(), self.block(body)[0]
            inner += self._branch("", f"{after}f", others, holds, holds)
            others.append(Line(f"{after}:", 0))
        is_short = isinstance(start.ins[1], Var) or _are_low(start.ins[0])
        return [
            Line(f"cmp {_name(start.ins[0])}, {_name(start.ins[1])}", 4 - 2 * is_short, start.runs),
            *self._branch(_UNLESS[start.detail], f"{label}f", inner, start.runs, start.runs - holds),
            *inner,
            Line(f"{label}:", 0),
            *others,
        ]

    def _lines(self, each: Instruction) -> Iterator[tuple[str, int, float, Constant | Function | None]]:
        is_vector = any(var.kind is Kind.VECTOR for var in each.outs) and each.op in _VECTOR
        write: Callable[[Instruction], list[tuple[str, int]]] = getattr(self, f"_{each.op}", self._arithmetic)
        if is_vector or each.op in _PLAIN:
            lines = [
                (f"{(_VECTOR if is_vector else _PLAIN)[each.op]} {', '.join(map(_name, each.outs + each.ins))}", 4)
            ]
        else:
            lines = write(each)
        for text, size in lines:
            is_data = text.startswith((".", "1:", "2:"))
            yield text, size, 0 if is_data else each.runs, each.detail if "{}" in text else None

    def _arithmetic(self, each: Instruction) -> list[tuple[str, int]]:
        (out,), (a, b), op = each.outs, each.ins, _SCALAR.get(each.op, each.op)
        assert isinstance(a, Var)
        is_low, d = _are_low(out, a, b), _name(out)
        if not isinstance(b, Var):
            op, b = ("sub", -b) if op == "add" and b < 0 else (op, b)
            is_short = op in ("lsl", "asr", "lsr") or (
                op in ("add", "sub") and b < (256 if out.register == a.register else 8)
            )
            if is_low and is_short:
                return [(f"{op}s {d}, {_name(a)}, {_name(b)}", 2)]
            if self.is_v6m:
                return [(f"mov {d}, {_name(a)}", 2), (f"{op}s {d}, {_name(b)}", 2)]
            return [(f"{op} {d}, {_name(a)}, #{int(b) % 2**32}", 4)]
        if is_low and op in ("add", "sub"):
            return [(f"{op}s {d}, {_name(a)}, {_name(b)}", 2)]
        if op in ("add", "mul", "and", "orr", "eor") and out.register == b.register:
            a, b = b, a
        if out.register == a.register and (is_low or op == "add"):
            return [(f"{op}{'s' * is_low} {d}, {_name(b)}", 2)]
        if self.is_v6m:
            return [(f"mov {d}, {_name(a)}", 2), (f"{op}s {d}, {_name(b)}", 2)]
        return [(f"{op} {d}, {_name(a)}, {_name(b)}", 4)]

    def _countdown(self, each: Instruction) -> list[tuple[str, int]]:
        return [(f"subs {_name(each.outs[0])}, #1", 4 - 2 * _are_low(*each.outs))]

    def _move(self, each: Instruction) -> list[tuple[str, int]]:
        return [(f"mov {_name(each.outs[0])}, {_name(each.ins[0])}", 2)]

    def _number(self, each: Instruction) -> list[tuple[str, int]]:
        d, number = _name(each.outs[0]), _number(each.ins[0])
        bits = number % 2**32
        if each.outs[0].kind is Kind.VECTOR:
            is_plain = any(not bits & ~(255 << shift) for shift in (0, 8, 16, 24))
            return [(f"vmov.i32 {d}, #{bits}" if is_plain else f"vmvn.i32 {d}, #{~number % 2**32}", 4)]
        if bits < 256 and _are_low(*each.outs):
            return [(f"movs {d}, #{bits}", 2)]
        if self.is_v6m:
            zeros = (bits & -bits).bit_length() - 1
            if -256 <= number < 0:
                return [(f"movs {d}, #{~number}", 2), (f"mvns {d}, {d}", 2)]
            if encodings.is_shifted_byte(bits):
                return [(f"movs {d}, #{bits >> zeros}", 2), (f"lsls {d}, {d}, #{zeros}", 2)]
            return self._literal(d, str(number))
        if encodings.is_shifted_byte(bits) or encodings.is_shifted_byte(~number):
            return [(f"mov {d}, #{number}", 4)]
        return [(f"movw {d}, #{bits % 2**16}", 4), *[(f"movt {d}, #{bits >> 16}", 4)] * (bits >= 2**16)]

    def _literal(self, d: str, word: str) -> list[tuple[str, int]]:
        """Beside its load, since a pool at the function's end may be out of reach."""
        return [(f"ldr {d}, 1f", 2), ("b 2f", 2), (".balign 4", 2), (f"1: .word {word}", 4), ("2:", 0)]

    def _address(self, each: Instruction) -> list[tuple[str, int]]:
        d = _name(each.outs[0])
        return (
            self._literal(d, "{}")
            if self.is_v6m
            else [(f"movw {d}, #:lower16:{{}}", 4), (f"movt {d}, #:upper16:{{}}", 4)]
        )

    def _call(self, each: Instruction) -> list[tuple[str, int]]:
        return [("bl {}", 4)]

    def _on_stack(self, verb: str, var: Operand, offset: int) -> list[tuple[str, int]]:
        is_vector = isinstance(var, Var) and var.kind is Kind.VECTOR
        size = 2 if _are_low(var) and offset < 1024 and not is_vector else 4
        return [(f"{_access(verb, DType.INT32, 4 if is_vector else 1)} {_name(var)}, [sp, #{offset}]", size)]

    def _reload(self, each: Instruction) -> list[tuple[str, int]]:
        return self._on_stack("ldr", each.outs[0], _number(each.ins[0]))

    def _parameter(self, each: Instruction) -> list[tuple[str, int]]:
        return self._on_stack("ldr", each.outs[0], self.stack + _number(each.ins[0]))

    def _spill(self, each: Instruction) -> list[tuple[str, int]]:
        return self._on_stack("str", each.ins[0], _number(each.ins[1]))

    _argument = _spill

    def _load(self, each: Instruction) -> list[tuple[str, int]]:
        (dtype, lanes), (pointer, offset) = each.detail, each.ins[:2]
        verb, x = ("ldr", each.outs[0]) if each.op.startswith("load") else ("str", each.ins[2])
        mnemonic = _access(verb, dtype, lanes)
        if each.op.endswith("next"):
            return [(f"{mnemonic} {_name(x)}, [{_name(pointer)}], {_name(offset)}", 4)]
        is_short = lanes == 1 and "ldrs" not in mnemonic and encodings.reaches(Isa.V6M, dtype, 1, _number(offset))
        return [
            (f"{mnemonic} {_name(x)}, [{_name(pointer)}, {_name(offset)}]", 4 - 2 * (is_short and _are_low(x, pointer)))
        ]

    _load_next = _store = _store_next = _load

    def _load_at(self, each: Instruction) -> list[tuple[str, int]]:
        (dtype, lanes), (table, index) = each.detail, map(_name, each.ins)
        shift = 0 if self.is_v6m else dtype.bits // 16
        scaled = f", {'uxtw' if lanes > 1 else 'lsl'} #{shift}" if shift else ""
        is_short = lanes == 1 and not shift and _are_low(*each.outs, *each.ins)
        return [(f"{_access('ldr', dtype, lanes)} {_name(each.outs[0])}, [{table}, {index}{scaled}]", 4 - 2 * is_short)]

    def _load_words(self, each: Instruction) -> list[tuple[str, int]]:
        words = [var for var in each.outs if var not in each.read]
        if len(words) == 1 and not self.is_v6m:
            return [(f"ldr {_name(words[0])}, [{_name(each.ins[0])}], #4", 4)]
        listed = _listed([var.register or 0 for var in words])
        pairs = zip(("ldmia", "stmia"), each.ins, strict=False)
        return [(f"{verb} {_name(pointer)}!, {listed}", 4 - 2 * _are_low(pointer, *words)) for verb, pointer in pairs]

    _copy_words = _load_words

    def _min(self, each: Instruction) -> list[tuple[str, int]]:
        (d, bound), condition = map(_name, each.ins), "gt" if each.op == "min" else "lt"
        if self.is_v6m:
            return [(f"cmp {d}, {bound}", 2), (f"b{_OPPOSITES[condition]} 1f", 2), (f"mov {d}, {bound}", 2), ("1:", 0)]
        return [(f"cmp {d}, {bound}", 2), (f"it {condition}", 2), (f"mov{condition} {d}, {bound}", 2)]

    _max = _min

    def _saturate(self, each: Instruction) -> list[tuple[str, int]]:
        low, high, shift = map(_number, each.ins[1:])
        head = f"{'ssat' if low else 'usat'} {_name(each.outs[0])}, #{(high - low).bit_length()}, {_name(each.ins[0])}"
        return [(f"{head}, asr #{shift}" if shift else head, 4)]

    def _convert(self, each: Instruction) -> list[tuple[str, int]]:
        mnemonic = f"{'s' if each.detail.startswith('int') else 'u'}xt{'b' if each.detail.bits == 8 else 'h'}"
        return [(f"{mnemonic} {_name(each.outs[0])}, {_name(each.ins[0])}", 4 - 2 * _are_low(*each.outs, *each.ins))]

    def _with(self, mnemonic: str, each: Instruction, suffix: str = "") -> list[tuple[str, int]]:
        return [(f"{mnemonic} {', '.join(map(_name, (*each.outs, *each.read)))}{suffix}", 4)]

    def _mul_high(self, each: Instruction) -> list[tuple[str, int]]:
        if each.outs[0].kind is Kind.VECTOR:
            return self._with(f"v{'r' * each.detail}mulh.s32", each)
        return self._with(f"{'smmla' if len(each.ins) == 3 else 'smmul'}{'r' * each.detail}", each)

    def _add_sign(self, each: Instruction) -> list[tuple[str, int]]:
        return self._with("add", each, ", asr #31")

    def _widen_bytes(self, each: Instruction) -> list[tuple[str, int]]:
        return self._with("sxtb16" if each.detail is DType.INT8 else "uxtb16", each, ", ror #8" * _number(each.ins[1]))

    def _pair(self, each: Instruction) -> list[tuple[str, int]]:
        return self._with("pkhbt", each, ", lsl #16")

    def _half_product(self, each: Instruction) -> list[tuple[str, int]]:
        return self._with("smlabt" if each.detail else "smlabb", each)

    def _dot_lanes(self, each: Instruction) -> list[tuple[str, int]]:
        mnemonic = f"vmladav{'a' * (len(each.ins) == 3)}.s{each.detail.bits}"
        return [(f"{mnemonic} {', '.join(map(_name, (*each.outs, *each.ins[:2])))}", 4)]

    def _gather_lanes(self, each: Instruction) -> list[tuple[str, int]]:
        q, (a, b, c, d) = _name(each.outs[0]), map(_name, each.ins)
        return [(f"vmov {q}[2], {q}[0], {a}, {c}", 4), (f"vmov {q}[3], {q}[1], {b}, {d}", 4)]
