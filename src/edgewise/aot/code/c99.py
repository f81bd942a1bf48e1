"""A function as strict C99. A result that is used once is written where it is used."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from edgewise.aot.code.builder import without_dead_code
from edgewise.aot.code.ir import CONTROL, EFFECTS, Constant, Function, Instruction, Kind, Operand, Var
from edgewise.formats.firmware import text
from edgewise.graph import DType

Names = Mapping[Constant | Function, str]

_TYPES = {Kind.INT: "int32_t ", Kind.POINTER: "uint8_t *", Kind.FLOAT: "float ", Kind.LONG: "int64_t "}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "asr": ">>"}
_HELPERS = ("shl", "lsr", "mul_low", "mod", "min", "max")
"""Defined in the template of the internal header."""
_ARITHMETIC = (*_INFIX, *_HELPERS, "number")
_ATOM, _PRODUCT, _SUM, _OTHER = range(4)
_LONGEST = 100
"""Characters of an expression that is written into another."""


class _Expression(NamedTuple):
    text: str
    level: int = _ATOM
    reads: frozenset[Var] = frozenset()
    loads: bool = False

    def within(self, level: int) -> str:
        return self.text if self.level <= level else f"({self.text})"


class Source(NamedTuple):
    lines: list[str]
    variables: int


def prototype(function: Function, name: str) -> str:
    parameters = (f"{_TYPES[var.kind]}{var.name or f'p{i}'}" for i, var in enumerate(function.parameters))
    return f"void {name}({', '.join(parameters)})"


def body(function: Function, names: Names, hook: str = "") -> Source:
    """`hook` is the macro that marks where a layer starts."""
    printer = _Printer(function, names, hook)
    lines = [line for each in printer.instructions for line in printer.lines(each)]
    declared = [var for var in printer.named if var not in function.parameters]
    spelled = {kind: list(dict.fromkeys(printer.named[var] for var in declared if var.kind is kind)) for kind in _TYPES}
    head = [
        f"  {_TYPES[kind]}{(', *' if kind is Kind.POINTER else ', ').join(each[at : at + 16])};"
        for kind, each in spelled.items()
        for at in range(0, len(each), 16)
    ]
    head += [f"  (void){printer.named[var]};" for var in function.parameters if not (printer.reads[var] or var.name)]
    return Source(head + lines, sum(map(len, spelled.values())))


def _element(dtype: DType) -> str:
    return {DType.BOOL: "uint8_t", DType.FLOAT32: "any_float"}.get(dtype, f"{'any_' * (dtype.bits > 8)}{dtype}_t")


class _Printer:
    def __init__(self, function: Function, names: Names, hook: str) -> None:
        self.names, self.hook, self.depth = names, hook, 1
        self.instructions = compiled(function)
        self.reads = Counter(var for each in self.instructions for var in each.read)
        self.writes = Counter(var for each in self.instructions for var in each.outs)
        self.named = {var: var.name or f"p{i}" for i, var in enumerate(function.parameters)}
        self.writes.update(function.parameters)
        self.parameters = function.parameters
        self.waiting: dict[Var, _Expression] = {}
        self.fixed: dict[Var, _Expression] = {}
        """Places in the arena, which are written out wherever they are used."""

    def name(self, var: Var) -> str:
        return self.named.setdefault(var, var.name or f"v{len(self.named)}")

    def lines(self, each: Instruction) -> Iterator[str]:
        operands = [self.operand(x, each) for x in each.ins]
        if each.op in EFFECTS:
            yield from self.settle(lambda waiting: each.op in CONTROL or waiting.loads)
            self.depth -= each.op in ("until", "again", "else", "end")
            yield from ("  " * self.depth + line for line in self.statement(each, operands))
            self.depth += each.op in ("loop", "while", "if", "else")
            return
        (out,), (words, level) = each.outs, self.expression(each, operands)
        reads = frozenset[Var]().union(*(x.reads for x in operands))
        result = _Expression(words, level, reads, each.op.startswith("load") or any(x.loads for x in operands))
        is_fixed = all(var.name and self.writes[var] == 1 and var in self.parameters for var in reads)
        if self.writes[out] == 1 and is_fixed and not result.loads and out.kind is Kind.POINTER:
            self.fixed[out] = result
            return
        if self.reads[out] == self.writes[out] == 1 and len(words) < _LONGEST and not out.name:
            self.waiting[out] = result
            return
        yield from self.settle(lambda waiting: out in waiting.reads)
        own = self.name(out)
        is_step = each.op == "add" and operands[0].text == own
        yield "  " * self.depth + (f"{own} += {operands[1].text};" if is_step else f"{own} = {words};")

    def settle(self, is_affected: Callable[[_Expression], bool]) -> Iterator[str]:
        """Assign the waiting results that the next statement could change."""
        for var in [var for var, waiting in self.waiting.items() if is_affected(waiting)]:
            yield f"{'  ' * self.depth}{self.name(var)} = {self.waiting.pop(var).text};"

    def operand(self, x: Operand, each: Instruction) -> _Expression:
        if isinstance(x, Var):
            return self.waiting.pop(x, None) or self.fixed.get(x) or _Expression(self.name(x), reads=frozenset([x]))
        is_float = isinstance(x, float) or (each.op in _ARITHMETIC and each.outs[0].kind is Kind.FLOAT)
        words = text.number(x) if is_float else "INT32_MIN" if x == -(2**31) else str(int(x))
        return _Expression(words, _PRODUCT if words.startswith("-") else _ATOM)

    def expression(self, each: Instruction, xs: list[_Expression]) -> tuple[str, int]:
        op, kind, listed = each.op, each.outs[0].kind, ", ".join(x.text for x in xs)
        if op in ("move", "number"):
            return xs[0].text, xs[0].level
        if op == "add" and xs[1].text.startswith("-") and not isinstance(each.ins[1], Var):
            return f"{xs[0].within(_SUM)} - {xs[1].text[1:]}", _SUM
        if op in ("add", "sub"):
            return f"{xs[0].within(_SUM)} {_INFIX[op]} {xs[1].within(_PRODUCT)}", _SUM
        if op in _INFIX:
            level = _PRODUCT if op in ("mul", "div") else _OTHER
            return f"{xs[0].within(_ATOM if level == _OTHER else level)} {_INFIX[op]} {xs[1].within(_ATOM)}", level
        if op in _HELPERS:
            return f"{op}{'' if kind is Kind.INT else f'_{kind.name.lower()}'}({listed})", _ATOM
        if op in ("row", "row_or"):
            return f"{op}({listed})", _ATOM
        if op == "mul_high":
            return f"mul_high{'_rounded' * each.detail}({listed})", _ATOM
        if op == "select":
            return f"{self.condition(each, xs)} ? {xs[2].within(_SUM)} : {xs[3].within(_SUM)}", _OTHER
        if op == "convert":
            spelled = "float" if kind is Kind.FLOAT else f"{each.detail}_t"
            return f"({spelled}){xs[0].within(_ATOM)}", _ATOM
        if op == "view":
            return f"{'as_float' if kind is Kind.FLOAT else 'bits_of'}({listed})", _ATOM
        if op == "address":
            return f"(uint8_t *){self.names[each.detail]}", _ATOM
        if op == "load_at":
            return f"(({_element(each.detail[0])} *){xs[0].within(_ATOM)})[{xs[1].text}]", _ATOM
        assert op == "load", op
        return self.place(each, xs), _ATOM

    def place(self, each: Instruction, xs: list[_Expression]) -> str:
        address = xs[0].within(_ATOM) if xs[1].text == "0" else f"({xs[0].within(_SUM)} + {xs[1].text})"
        return f"*({_element(each.detail[0])} *){address}"

    def condition(self, each: Instruction, xs: list[_Expression]) -> str:
        if each.detail == "below":
            return f"{xs[0].within(_SUM)} >= 0 && {xs[0].within(_SUM)} < {xs[1].within(_SUM)}"
        return f"{xs[0].within(_SUM)} {each.detail} {xs[1].within(_SUM)}"

    def statement(self, each: Instruction, xs: list[_Expression]) -> list[str]:
        if each.op == "loop":
            return [f"for ({(i := self.name(each.outs[0]))} = 0; {i} < {xs[0].text}; ++{i}) {{"]
        if each.op == "if":
            return [f"if ({self.condition(each, xs)}) {{"]
        if each.op == "store":
            dtype = each.detail[0]
            value = xs[2].text if dtype.bits == 32 else f"({_element(dtype).removeprefix('any_')}){xs[2].within(_ATOM)}"
            return [f"{self.place(each, xs)} = {value};"]
        if each.op in ("call", "callback"):
            name, words = self.names[each.detail] if each.op == "call" else "fetch", [x.text for x in xs]
            if sum(map(len, words)) < _LONGEST:
                return [f"{name}({', '.join(words)});"]
            return [f"{name}(", *(f"    {word}," for word in words[:-1]), f"    {words[-1]});"]
        if each.op == "layer":
            return [f"{self.hook}({each.detail.number}); /* {text.comment(each.detail.label)} */"]
        return [{"while": "for (;;) {", "break": "break;", "else": "} else {"}.get(each.op, "}")]


@functools.lru_cache(2048)
def compiled(function: Function) -> list[Instruction]:
    """Without the traces, and what is computed for them alone."""
    return without_dead_code([each for each in function.body if each.op != "trace"])
