"""Running functions on this machine, with the registers and the offsets that they will have on the board."""

import ctypes
import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from edgewise import jit
from edgewise.aot.code.allocator import ARGUMENT_REGISTERS
from edgewise.aot.code.encodings import wrapped
from edgewise.aot.code.ir import Constant, Function, Instruction, Isa, Kind, Operand, Var
from edgewise.aot.code.machine import ELEMENTS, NUMBERS, WORDS, Interpret
from edgewise.graph import Array, DType
from edgewise.units import align

_MOST_JUMPS = 2**36
_AS_INTEGERS = {DType.BOOL: DType.UINT8, DType.FLOAT32: DType.INT32, DType.UINT32: DType.INT32}
_POISON = 0x5A5A5A5A


class FaultError(Exception):
    """An access was out of bounds or misaligned, or a loop did not end."""


class Simulator:
    """Memory holds the constants, then room for the traces and for fetched rows, and last the arena."""

    def __init__(self, entries: Sequence[Function], arena_bytes: int, traces: Mapping[Hashable, int]) -> None:
        """`traces` gives the size of each thing that a `trace` or a `callback` names."""
        functions = list(dict.fromkeys(each for entry in entries for each in entry.with_callees()))
        constants = dict.fromkeys(constant for function in functions for constant in function.constants())
        sizes = dict[Hashable, int]((each, len(each.content)) for each in constants) | dict(traces)
        starts = np.cumsum([16, *(align(size, 4) for size in sizes.values())]).tolist()
        self._addresses, self._start = dict(zip(sizes, starts, strict=False)), align(starts[-1], 16)
        self._memory = np.random.default_rng(0).integers(256, size=self._start + arena_bytes, dtype=np.uint8)
        self.arena = self._memory[self._start :]
        self.traces = {key: self._memory[self._addresses[key] :][:size] for key, size in traces.items()}
        for each in constants:
            self._memory[self._addresses[each] :][: len(each.content)] = np.frombuffer(each.content, np.uint8)
        self._encoder = _Encoder(self._addresses)
        for function in functions:
            self._encoder.define(function)
        self._entries = {entry: self._encoder.enter(entry, self._start) for entry in entries}
        self._code, self._slots = self._encoder.finished()

    def run(self, entry: Function) -> None:
        """With the arena as its first argument."""
        arrays = (each.ctypes.data for each in (self._code, self._slots, self._memory))
        size = len(self._memory)
        words = np.array([*arrays, size, self._start, size, _MOST_JUMPS, self._entries[entry]], np.int64)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_library()[Interpret(jit.host())])(words.ctypes.data)
        if words[-2] >= 0:
            at, starts = words[-1] - WORDS, self._encoder.starts
            raise FaultError(max((each for each in starts if starts[each] <= at), key=starts.__getitem__).name)


@functools.cache
def _library() -> jit.Library:
    return jit.Library([Interpret(jit.host())])


class _Encoder:
    """No function calls itself, so each has its own slots: for its variables or registers, and for its stack."""

    def __init__(self, addresses: Mapping[Hashable, int]) -> None:
        self.addresses, self.starts = addresses, dict[Function, int]()
        self.records: list[list[int]] = []
        self.slots: dict[Hashable, int] = {}
        self.contents: dict[int, Array] = {}
        self.open: list[tuple[Instruction, int, Hashable]] = []
        """The blocks that have not ended: how each began, where, and the label of its end."""
        self.function: Function

    def finished(self) -> tuple[Array, Array]:
        slots = np.full(4 * len(self.slots), _POISON, np.int32)
        for at, content in self.contents.items():
            slots[at : at + 4] = content
        return np.array(self.records, np.int32), slots

    def slot(self, key: Hashable) -> int:
        return self.slots.setdefault(key, 4 * len(self.slots))

    def number(self, x: float, kind: Kind = Kind.INT) -> int:
        if (key := (kind, x)) not in self.slots:
            dtype, lanes = {Kind.FLOAT: (np.float32, 4), Kind.LONG: (np.int64, 2)}.get(kind, (np.int32, 4))
            self.contents[self.slot(key)] = np.full(lanes, wrapped(int(x)) if dtype is np.int32 else x, dtype).view(
                np.int32
            )
        return self.slots[key]

    def of(self, x: Operand, kind: Kind = Kind.INT) -> int:
        if not isinstance(x, Var):
            return self.number(x, kind)
        return self.slot(x if x.register is None else (self.function, x.kind is Kind.VECTOR, x.register))

    def add(self, name: Hashable, result: int | None, *operands: int) -> int:
        """Without a slot for the result, it gets a temporary one."""
        result = self.slot(("temporary", len(self.records) % 8)) if result is None else result
        self.records.append([NUMBERS[name], result, *operands, *[self.number(0)] * (3 - len(operands))])  # type: ignore[index]
        return result

    def label(self, key: Hashable) -> None:
        self.contents[self.slot(key)] = np.full(4, WORDS * len(self.records), np.int32)

    def jump(self, label: Hashable, *unless: int) -> None:
        self.add("jump_unless", None, self.slot(label), *unless)

    def enter(self, entry: Function, arena: int) -> int:
        start = WORDS * len(self.records)
        self.call(entry, [self.number(arena)])
        self.add("stop", None)
        return start

    def call(self, callee: Function, arguments: Sequence[int]) -> None:
        for i, (parameter, argument) in enumerate(zip(callee.parameters, arguments, strict=False)):
            place = (
                (callee, False, i) if i < ARGUMENT_REGISTERS else (callee, "parameter", 4 * (i - ARGUMENT_REGISTERS))
            )
            self.add("move", self.slot(parameter if callee.isa is Isa.PORTABLE else place), argument)
        self.add("move", self.slot((callee, "return")), self.slot(after := object()))
        self.jump(callee)
        self.label(after)

    def define(self, function: Function) -> None:
        self.function, self.starts[function] = function, WORDS * len(self.records)
        self.label(function)
        for each in function.body:
            is_access = each.op.startswith(("load", "store", "copy"))
            (self.access if is_access else getattr(self, f"_{each.op}", self.compute))(each)
        self.jump((function, "return"))

    def compute(self, each: Instruction) -> None:
        (out,), op = each.outs, each.op
        kind = out.kind if out.kind in (Kind.FLOAT, Kind.LONG) else Kind.INT
        d, xs, number = self.of(out), [self.of(x, kind) for x in each.ins], self.number
        if op.endswith("_by_negated"):
            op, xs[1] = op.removesuffix("_by_negated"), self.add("sub INT", None, number(0), xs[1])
        if op in ("number", "splat", "view"):
            self.add("move", d, *xs)
        elif op == "mul_high":
            self.add("mul_high_rounded" if each.detail else op, d, *xs)
        elif op == "saturate":
            self.add("min INT", d, self.add("max INT", None, self.add("asr INT", None, xs[0], xs[3]), xs[1]), xs[2])
        elif op == "add_sign":
            self.add("add INT", d, xs[0], self.add("asr INT", None, xs[1], number(31)))
        elif op in ("row", "row_or"):
            place = self.add("mla", None, self.add("mod INT", None, xs[3], xs[2]), xs[1], xs[0])
            self.add("select", d, self.add("below INT", None, xs[3], xs[4]) if xs[4:] else number(-1), place, *xs[5:])
        elif op == "abs":
            self.add("max INT", d, xs[0], self.add("sub INT", None, number(0), xs[0]))
        elif op == "pair":
            low = self.add("and INT", None, xs[0], number(0xFFFF))
            self.add("or INT", d, low, self.add("shl INT", None, xs[1], number(16)))
        elif op == "half_product":
            half = self.add("lsr INT" if each.detail else "and INT", None, xs[1], number(16 if each.detail else 0xFFFF))
            self.add("dot", d, xs[0], half, xs[2])
        elif op == "widen_bytes":
            self.add(f"widen {each.detail}", d, xs[0], number(8 * bool(each.ins[1] == 1)))
        elif op == "dot_lanes":
            self.add(f"dot {each.detail.bits}", d, *xs)
        elif op == "gather_lanes":
            self.add("zip", d, self.add("zip", None, xs[0], xs[2]), self.add("zip", None, xs[1], xs[3]))
        else:
            op = "mul" if op == "mul_low" else op
            self.add(op if op in NUMBERS else f"{op} {kind.name}", d, *xs)

    def access(self, each: Instruction) -> None:
        op, pointer, number = each.op, self.of(each.ins[0]), self.number
        if op in ("load_words", "copy_words"):
            words = [self.of(var) for var in each.outs[: -len(each.ins)]]
            assert words == sorted(set(words), key=[self.slots.get((self.function, False, i)) for i in range(16)].index)
            for verb, base in zip(("load", "store"), map(self.of, each.ins), strict=False):
                for i, word in enumerate(words):
                    self.add((verb, DType.INT32, 1), word, base, number(4 * i), number(3))
                self.add("add INT", base, base, number(4 * len(words)))
            return
        (dtype, lanes), offset = each.detail, self.of(each.ins[1])
        dtype = _AS_INTEGERS.get(dtype, dtype)
        size, verb = ELEMENTS[dtype].size, op.split("_")[0]
        mask = number(0 if lanes == 1 and self.function.isa in (Isa.DSP, Isa.HELIUM) else size - 1)
        if op == "load_at" and lanes > 1:
            verb = "gather"
        elif op == "load_at" and self.function.isa is not Isa.V6M:
            offset = self.add("mul INT", None, offset, number(size))
        value = self.of(each.ins[2] if verb == "store" else each.outs[0])
        self.add((verb, dtype, lanes), value, pointer, number(0) if op.endswith("next") else offset, mask)
        if op.endswith("next"):
            self.add("add INT", pointer, pointer, offset)

    def compare(self, each: Instruction) -> int:
        a, b = each.ins[:2]
        kind = a.kind if isinstance(a, Var) and a.kind in (Kind.FLOAT, Kind.LONG) else Kind.INT
        return self.add(f"{each.detail} {kind.name}", None, self.of(a), self.of(b, kind))

    def _select(self, each: Instruction) -> None:
        (out,) = each.outs
        self.add("select", self.of(out), self.compare(each), *(self.of(x, out.kind) for x in each.ins[2:]))

    def _convert(self, each: Instruction) -> None:
        (out,), (x,), dtype = each.outs, each.read, each.detail
        source = self.of(x) if x.kind is out.kind else self.add(f"{x.kind.name} to {out.kind.name}", None, self.of(x))
        if dtype.bits >= 32:
            self.add("move", self.of(out), source)
            return
        spare = self.number(32 - dtype.bits)
        self.add(
            "lsr INT" if dtype.startswith("u") else "asr INT",
            self.of(out),
            self.add("shl INT", None, source, spare),
            spare,
        )

    def _address(self, each: Instruction) -> None:
        assert isinstance(each.detail, Constant)
        self.add("move", self.of(each.outs[0]), self.number(self.addresses[each.detail]))

    def _parameter(self, each: Instruction) -> None:
        self.add("move", self.of(each.outs[0]), self.slot((self.function, "parameter", each.ins[0])))

    def _reload(self, each: Instruction) -> None:
        self.add("move", self.of(each.outs[0]), self.slot((self.function, "stack", each.ins[0])))

    def _spill(self, each: Instruction) -> None:
        self.add("move", self.slot((self.function, "stack", each.ins[1])), self.of(each.ins[0]))

    _argument = _spill

    def _call(self, each: Instruction) -> None:
        stacked = (self.slot((self.function, "stack", 4 * i)) for i in range(len(each.detail.parameters)))
        self.call(each.detail, [*map(self.of, each.ins), *stacked])
        for var in each.outs:
            self.add("move", self.of(var), self.number(_POISON))

    def _trace(self, each: Instruction) -> None:
        (key, size), (pointer, offset) = each.detail, each.ins
        target = self.add("add INT", None, self.number(self.addresses[key]), self.of(offset))
        self.add("copy", None, target, self.of(pointer), self.number(size))

    def _callback(self, each: Instruction) -> None:
        (key, size), (_, row, pointer) = each.detail, each.ins
        source = self.add("mla", None, self.of(row), self.number(size), self.number(self.addresses[key]))
        self.add("copy", None, self.of(pointer), source, self.number(size))

    def _layer(self, each: Instruction) -> None:
        pass

    def _loop(self, each: Instruction) -> None:
        for counter in each.outs:
            self.add("move", self.of(counter), self.number(0))
        self.open.append((each, self.slot(start := object()), object()))
        self.label(start)

    _while = _loop

    def _countdown(self, each: Instruction) -> None:
        counter = self.of(each.outs[0])
        self.add("add INT", counter, counter, self.number(-1))
        self.add("== INT", self.slot("flag"), counter, self.number(0))

    def _until(self, each: Instruction) -> None:
        begin, start, _ = self.open.pop()
        for counter in map(self.of, begin.outs):
            self.add("add INT", counter, counter, self.number(1))
            self.add("== INT", self.slot("flag"), counter, self.of(begin.ins[0]))
        self.add("jump_unless", None, start, self.slot("flag"))

    def _again(self, each: Instruction) -> None:
        _, start, end = self.open.pop()
        self.add("jump_unless", None, start)
        self.label(end)

    def _break(self, each: Instruction) -> None:
        self.jump(next(end for begin, _, end in reversed(self.open) if begin.op == "while"))

    def _if(self, each: Instruction) -> None:
        self.open.append((each, 0, end := object()))
        self.jump(end, self.compare(each))

    def _else(self, each: Instruction) -> None:
        self.jump(end := object())
        self.label(self.open.pop()[2])
        self.open.append((each, 0, end))

    def _end(self, each: Instruction) -> None:
        self.label(self.open.pop()[2])
