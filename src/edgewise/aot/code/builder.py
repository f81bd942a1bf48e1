"""Writing a function. Whatever an instruction set lacks is spelled out here, so the printers map one to one."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Concatenate, Literal, ParamSpec

from edgewise.aot.code import encodings
from edgewise.aot.code.allocator import allocate
from edgewise.aot.code.ir import EFFECTS, Bank, Constant, Core, Function, Instruction, Isa, Kind, Operand, Var
from edgewise.graph import DType

Relation = Literal["<", "<=", ">", ">=", "==", "!=", "below"]
"""The last is from 0 up to a positive bound."""
Options = ParamSpec("Options")
_COMMUTING = ("add", "mul", "mul_low", "and", "or", "xor", "min", "max")
_IDENTITIES = dict.fromkeys(("add", "sub", "or", "xor", "shl", "asr", "lsr"), 0) | {"mul": 1, "div": 1, "and": -1}
_KINDS = {DType.FLOAT32: Kind.FLOAT, DType.INT64: Kind.LONG}


def kind_of(dtype: DType, lanes: int = 1) -> Kind:
    return _KINDS.get(dtype, Kind.VECTOR if lanes > 1 else Kind.INT)


class _NeedsCError(Exception):
    """The generator used floats, 64-bit integers or division."""


class Builder:
    """A loop's Python body runs once, and writes the generated body. Offsets are in bytes."""

    def __init__(self, core: Core) -> None:
        self.core, self.isa = core, core.isa
        self.target = core
        """Of the kernels that it calls."""
        self.body: list[Instruction] = []
        self._runs = 1.0
        self._loops: list[tuple[Instruction | None, dict[object, Var]]] = []
        self._outer_runs: list[float] = []

    def var(self, kind: Kind = Kind.INT, bank: Bank = "any") -> Var:
        if kind in (Kind.FLOAT, Kind.LONG) and self.isa is not Isa.PORTABLE:
            raise _NeedsCError
        return Var(self, kind, bank)

    def write(self, op: str, outs: Sequence[Var], *ins: Operand, detail: Any = None) -> None:
        self.body.append(Instruction(op, tuple(outs), ins, self._runs, detail))

    def emit(self, op: str, *ins: Operand, kind: Kind = Kind.INT, bank: Bank = "any", detail: Any = None) -> Var:
        self.write(op, [result := self.var(kind, bank)], *ins, detail=detail)
        return result

    def held(self, x: Operand | Constant, kind: Kind = Kind.INT) -> Var:
        """In a register, which must not be changed. A number is loaded before the loop that uses it."""
        if isinstance(x, Var):
            if kind is Kind.VECTOR and x.kind is Kind.INT:
                return self.emit("splat", x, kind=kind)
            return self.copy(x) if x.bank == "high" else x
        start, known = self._loops[-1] if self._loops and self.isa is not Isa.PORTABLE else (None, {})
        if (x, kind) not in known:
            end = len(self.body)
            known[x, kind] = self.address(x) if isinstance(x, Constant) else self.copy(x, kind)
            if start:
                at = self.body.index(start)
                self.body[at:] = [replace(each, runs=start.runs) for each in self.body[end:]] + self.body[at:end]
        return known[x, kind]

    @contextlib.contextmanager
    def locally(self) -> Iterator[None]:
        """Within this code without branches, a number is loaded at its first use, and takes no register outside."""
        self._loops.append((None, {}))
        yield
        self._loops.pop()

    def copy(self, x: Operand, kind: Kind = Kind.INT, bank: Bank = "any") -> Var:
        """A new variable. `kind` is that of a number."""
        self.assign(result := self.var(x.kind if isinstance(x, Var) else kind, bank), x)
        return result

    def assign(self, target: Var, x: Operand) -> None:
        if isinstance(x, Var):
            if x is not target:
                self.write("move", [target], x)
        elif target.kind is Kind.VECTOR and not encodings.is_vector_immediate(int(x)):
            self.write("splat", [target], self.copy(x))
        elif target.bank == "high":
            self.write("move", [target], self.held(x))
        else:
            self.write("number", [target], encodings.wrapped(int(x)) if target.kind is Kind.INT else x)

    def address(self, constant: Constant) -> Var:
        return self.emit("address", kind=Kind.POINTER, detail=constant)

    # Arithmetic

    def binary(self, op: str, a: Operand, b: Operand) -> Var:
        kinds = [each.kind for each in (a, b) if isinstance(each, Var)]
        kind = max(kinds, key=lambda each: each.value)
        if op in ("div", "mod") and self.isa is not Isa.PORTABLE:
            raise _NeedsCError
        if op in _COMMUTING and not (isinstance(a, Var) and a.kind is kind):
            a, b = b, a
        if isinstance(a, Var) and not isinstance(b, Var):
            b = encodings.wrapped(int(b)) if kind in (Kind.INT, Kind.VECTOR) else b
            if kind is not Kind.FLOAT and b == _IDENTITIES.get(op):
                return a
            if op == "mul" and self.isa is not Isa.PORTABLE and b > 0 and int(b).bit_count() == 1:
                return a << int(b).bit_length() - 1
            if op == "sub" and kind is not Kind.FLOAT and b != -(2**31):
                op, b = "add", -b
            if self.isa is Isa.PORTABLE or encodings.takes_immediate(self.isa, op, kind, int(b)):
                return self.emit(op, a, b, kind=kind)
        if kind is Kind.VECTOR and op in ("asr", "lsr"):  # Helium shifts right by shifting left by less than none
            return self.emit(f"{op}_by_negated", self.held(a, kind), self.held(-b, kind), kind=kind)
        second = Kind.INT if kind is Kind.POINTER or (kind is Kind.VECTOR and op in ("add", "sub", "mul")) else kind
        return self.emit(op, self.held(a, kind), self.held(b, second), kind=kind)

    def accumulate(self, total: Var, a: Var, b: Operand) -> None:
        """total += a * b."""
        if total.bank == "high":
            self.write("add", [total], total, a * b)
        else:
            total.set(self.multiply_add(a, b, total))

    def multiply_add(self, a: Var, b: Operand, c: Operand) -> Var:
        if self.core.is_thumb2 and a.kind is Kind.INT and (isinstance(c, Var) or c):
            return self.emit("mla", a, self.held(b), self.held(c), kind=c.kind if isinstance(c, Var) else a.kind)
        return a * b + c

    def multiply_high(self, a: Var, b: Operand, c: Operand = 0, *, rounds: bool = False) -> Var:
        """(a * b >> 32) + c, rounded down or to the nearest."""
        if a.kind is Kind.VECTOR:
            return self.emit("mul_high", a, self.held(b, a.kind), kind=a.kind, detail=rounds) + c
        if self.isa is Isa.PORTABLE:
            return self.emit("mul_high", a, b, detail=rounds) + c
        if self.core.is_thumb2:
            addend = [self.held(c)] if isinstance(c, Var) or c else []
            return self.emit("mul_high", a, self.held(b), *addend, detail=rounds)
        a_low, a_high = self.convert(a, DType.UINT16), a >> 16
        b_low, b_high = (self.convert(b, DType.UINT16), b >> 16) if isinstance(b, Var) else divmod(b, 2**16)[::-1]
        first = (a_low * b_low).shift_in_zeros(16) + a_high * b_low + 2**15 * rounds
        return (a_low * b_high + self.convert(first, DType.UINT16) >> 16) + (first >> 16) + a_high * b_high + c

    def add_sign(self, x: Var, signed: Var) -> Var:
        """x - 1 where `signed` is negative."""
        is_one = self.core.is_thumb2 and x.kind is Kind.INT
        return self.emit("add_sign", x, signed) if is_one else x + (signed >> 31)

    def minimum(self, a: Var, b: Operand) -> Var:
        return self._extreme("min", a, b)

    def maximum(self, a: Var, b: Operand) -> Var:
        return self._extreme("max", a, b)

    def _extreme(self, op: str, a: Var, b: Operand) -> Var:
        if self.isa is Isa.PORTABLE or a.kind is Kind.VECTOR:
            return self.binary(op, a, b)
        bound, result = self.held(b), self.copy(a)
        self.write(op, [result], result, bound)
        return result

    def clamp(self, x: Var, low: float, high: float, shift: int = 0) -> Var:
        """Of x >> shift. An infinite bound costs nothing."""
        is_power = math.isfinite(high) and high > 0 and int(high + 1).bit_count() == 1
        if self.core.is_thumb2 and x.kind is Kind.INT and is_power and low in (0, -high - 1):
            return self.emit("saturate", x, low, high, shift)
        x = x >> shift if shift else x
        x = self.maximum(x, low) if math.isfinite(low) else x
        return self.minimum(x, high) if math.isfinite(high) else x

    def absolute(self, x: Var) -> Var:
        if x.kind is Kind.INT:
            return (x ^ (sign := x >> 31)) - sign
        return self.emit("abs", x, kind=x.kind) if x.kind is Kind.VECTOR else self.maximum(x, -x)

    def bit_length(self, x: Var) -> Var:
        """Of an x that is not negative."""
        if self.core.is_thumb2:
            return 32 - self.emit("clz", x)
        rest, length = self.copy(x), self.copy(0)
        for bits in (16, 8, 4, 2, 1):
            with self.when(rest >> bits, "!=", 0):
                rest.set(rest >> bits)
                length.advance(bits)
        return length + rest

    def convert(self, x: Var, dtype: DType) -> Var:
        """As C casts it. Types narrower than 32 bits come back widened."""
        kind = kind_of(dtype)
        return x if kind is x.kind and dtype.bits >= 32 else self.emit("convert", x, kind=kind, detail=dtype)

    def view(self, x: Var) -> Var:
        """A float's bits as an integer, or the reverse."""
        return self.emit("view", x, kind=Kind.INT if x.kind is Kind.FLOAT else Kind.FLOAT)

    # Memory

    def load(self, dtype: DType, pointer: Var, offset: int = 0, lanes: int = 1) -> Var:
        """Each element is widened. 16 lanes of 8 bits, or 8 of 16, fill a vector as they are."""
        if self.isa is Isa.V6M and dtype in (DType.INT8, DType.INT16):  # its signed loads take no constant offset
            return self.convert(self.load(DType(f"u{dtype}"), pointer, offset), dtype)
        return self.emit(
            "load", *self._near(dtype, pointer, offset, lanes), kind=kind_of(dtype, lanes), detail=(dtype, lanes)
        )

    def store(self, dtype: DType, pointer: Var, offset: int, x: Operand, lanes: int = 1) -> None:
        held = self.held(x, kind_of(dtype, lanes))
        self.write("store", [], *self._near(dtype, pointer, offset, lanes), held, detail=(dtype, lanes))

    def take(self, dtype: DType, pointer: Var, lanes: int = 1, step: int | None = None) -> Var:
        """Load, and then move the pointer on: by default, past what was loaded."""
        step = dtype.bits // 8 * lanes if step is None else step
        if not encodings.can_step(self.isa, dtype, lanes, step):
            x = self.load(dtype, pointer, 0, lanes)
            pointer.advance(step)
            return x
        x = self.var(kind_of(dtype, lanes))
        self.write("load_next", [x, pointer], pointer, step, detail=(dtype, lanes))
        return x

    def put(self, dtype: DType, pointer: Var, x: Operand, lanes: int = 1, step: int | None = None) -> None:
        step = dtype.bits // 8 * lanes if step is None else step
        if encodings.can_step(self.isa, dtype, lanes, step):
            held = self.held(x, kind_of(dtype, lanes))
            self.write("store_next", [pointer], pointer, step, held, detail=(dtype, lanes))
        else:
            self.store(dtype, pointer, 0, x, lanes)
            pointer.advance(step)

    def take_words(self, pointer: Var, count: int, bank: Bank = "any") -> list[Var]:
        """From an aligned address, in one instruction."""
        if self.isa is Isa.PORTABLE or (count < 2 and self.core.is_thumb2 and bank == "any") or not count:
            return [self.take(DType.INT32, pointer) for _ in range(count)]
        words = [self.var(bank=bank) for _ in range(count)]
        self.write("load_words", [*words, pointer], pointer)
        return words

    def copy_words(self, source: Var, target: Var, count: int) -> None:
        """Between aligned addresses, moving both on."""
        if self.isa is Isa.PORTABLE or count == 1:
            for _ in range(count):
                self.put(DType.INT32, target, self.take(DType.INT32, source))
        else:
            self.write("copy_words", [*(self.var() for _ in range(count)), source, target], source, target)

    def look_up(self, dtype: DType, table: Var, index: Var, lanes: int = 4) -> Var:
        """table[index]. `lanes` is for an index that is a vector."""
        if index.kind is Kind.VECTOR:
            return self.emit("load_at", table, index, kind=index.kind, detail=(dtype, lanes))
        if self.isa is Isa.V6M:
            return self.emit("load_at", table, index * (dtype.bits // 8), detail=(dtype, 1))
        return self.emit("load_at", table, index, kind=kind_of(dtype), detail=(dtype, 1))

    def _near(self, dtype: DType, pointer: Var, offset: int, lanes: int) -> tuple[Var, int]:
        return (pointer, offset) if encodings.reaches(self.isa, dtype, lanes, offset) else (pointer + offset, 0)

    # Control

    def repeat(self, times: int) -> Iterator[object]:
        """A loop that runs once, or never, leaves no loop behind."""
        return self._loop(times) if times > 1 else iter(range(times))

    def count(self, times: int, name: str = "") -> Iterator[Var]:
        """A loop with an index."""
        index = self.copy(0)
        for counter in self.repeat(times):
            if self.isa is Isa.PORTABLE and isinstance(counter, Var):
                counter.name = name
                yield counter
            else:
                yield index
                index.advance(times > 1)

    def _loop(self, times: int) -> Iterator[Var]:
        """C counts up, and assembly down."""
        is_c = self.isa is Isa.PORTABLE
        counter = self.var() if is_c else self.copy(times)
        self.write("loop", [counter] * is_c, *[times] * is_c)
        self._loops.append((self.body[-1], {}))
        self._enter(times)
        yield counter
        if not is_c:
            self.write("countdown", [counter], counter)
        self.write("until", [])
        self._loops.pop()
        self._runs = self._outer_runs.pop()

    def _enter(self, factor: float) -> None:
        self._outer_runs.append(self._runs)
        self._runs *= factor

    def begin_while(self, turns: float) -> None:
        """Only in C. It runs until a `break`; `turns` is for the counts."""
        self.write("while", [])
        self._enter(turns)

    def end_while(self) -> None:
        self.write("again", [])
        self._runs = self._outer_runs.pop()

    def break_if(self, a: Var, relation: Relation, b: Operand) -> None:
        with self.when(a, relation, b, 0):
            self.write("break", [])

    def blocks(self, total: int, size: int) -> Iterator[int]:
        """A loop over whole blocks of `size`, and then the rest. It gives each one's size."""
        for _ in self.repeat(total // size):
            yield size
        if total % size:
            yield total % size

    @contextlib.contextmanager
    def when(self, a: Var, relation: Relation, b: Operand, share: float = 0.5) -> Iterator[None]:
        """`share` is how often it holds, for the counts."""
        self.begin_if(a, relation, b, share)
        yield
        self.end_if()

    def begin_if(self, a: Var, relation: Relation, b: Operand, share: float) -> None:
        is_plain = self.isa is Isa.PORTABLE or (not isinstance(b, Var) and 0 <= b < 256)
        self.write("if", [], self.held(a), b if is_plain else self.held(b), detail=relation)
        self._enter(share)

    def otherwise(self, share: float | None = None) -> None:
        """Within `when`: what follows is its other branch."""
        self.write("else", [])
        self._runs = self._outer_runs[-1] - self._runs if share is None else self._outer_runs[-1] * share

    def end_if(self) -> None:
        self._runs = self._outer_runs.pop()
        self.write("end", [])

    def test(self, a: Var, relation: Relation, b: Operand) -> Var:
        """1 or 0."""
        return self.select(a, relation, b, 1, 0)

    def select(self, a: Var, relation: Relation, b: Operand, if_so: Operand, if_not: Operand) -> Var:
        kind = next((each.kind for each in (if_so, if_not) if isinstance(each, Var)), Kind.INT)
        kind = Kind.FLOAT if isinstance(if_so, float) else kind
        if self.isa is Isa.PORTABLE:
            return self.emit("select", a, b, if_so, if_not, kind=kind, detail=relation)
        result = self.copy(if_not, kind)
        with self.when(a, relation, b):
            result.set(if_so)
        return result

    @contextlib.contextmanager
    def targeting(self, core: Core) -> Iterator[None]:
        outside, self.target = self.target, core
        yield
        self.target = outside

    def call(self, callee: Function, *arguments: Var) -> None:
        self.write("call", [], *arguments, detail=callee)


class Cursor:
    """A pointer that is moved only when an offset is out of an instruction's reach. It changes the pointer given."""

    def __init__(self, pointer: Var) -> None:
        self.pointer, self.moved = pointer, 0

    def load(self, dtype: DType, offset: int, lanes: int = 1) -> Var:
        return self.pointer.f.load(dtype, self.pointer, self._reach(dtype, offset, lanes), lanes)

    def store(self, dtype: DType, offset: int, x: Operand, lanes: int = 1) -> None:
        self.pointer.f.store(dtype, self.pointer, self._reach(dtype, offset, lanes), x, lanes)

    def move_to(self, offset: int) -> None:
        self.pointer.advance(offset - self.moved)
        self.moved = offset

    def _reach(self, dtype: DType, offset: int, lanes: int) -> int:
        if not encodings.reaches(self.pointer.f.isa, dtype, lanes, offset - self.moved):
            self.move_to(offset + (127 * dtype.bits // 8 if lanes > 1 else 0))  # a vector's offset may be negative
        return offset - self.moved


def built(name: str, core: Core, kinds: Sequence[Kind], generate: Callable[..., None]) -> Function:
    """`generate` takes a builder and the parameters. If it uses floats or 64 bits, the function is in C."""
    f = Builder(core)
    parameters = [f.var(kind) for kind in kinds]
    try:
        generate(f, *parameters)
    except _NeedsCError:
        return built(name, replace(core, isa=Isa.PORTABLE), kinds, generate)
    function = Function(name, core.isa, parameters, _without_copies(without_dead_code(f.body)))
    return function if core.isa is Isa.PORTABLE else allocate(function)


def kernel(generate: Callable[Concatenate[Builder, Options], None]) -> Callable[Concatenate[Builder, Options], None]:
    """Makes a generator write a call instead. Its keywords are compiled in, and equal ones share one function."""

    @functools.lru_cache(512)
    def function(core: Core, kinds: tuple[Kind, ...], options: tuple[tuple[str, Any], ...]) -> Function:
        return built(generate.__name__, core, kinds, functools.partial(generate, **dict(options)))

    def call(f: Builder, /, *arguments: Options.args, **options: Options.kwargs) -> None:
        held: list[Any] = [*arguments]
        held = [*map(f.held, held)]
        f.call(function(f.target, tuple(each.kind for each in held), tuple(options.items())), *held)

    return call


def without_dead_code(body: list[Instruction]) -> list[Instruction]:
    while True:
        read = {var for each in body for var in each.read if var not in each.outs or each.op in EFFECTS}
        read |= {var for each in body if len(each.outs) > 1 for var in each.read}
        kept = [each for each in body if each.op in EFFECTS or not read.isdisjoint(each.outs)]
        if len(kept) == len(body):
            return kept
        body = kept


def _without_copies(body: list[Instruction]) -> list[Instruction]:
    """t = a + b; x = t    becomes    x = a + b."""
    mentions = Counter(var for each in body for var in (*each.outs, *each.read))
    kept: list[Instruction] = []
    for each in body:
        source = each.ins[0] if each.op == "move" else None
        is_fresh = isinstance(source, Var) and mentions[source] == 2 and kept and kept[-1].outs == (source,)
        if is_fresh and each.outs[0].bank != "high" and kept[-1].op not in ("load_at", "loop"):
            kept[-1].outs = each.outs
        else:
            kept.append(each)
    return kept
