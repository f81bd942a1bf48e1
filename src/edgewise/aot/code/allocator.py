"""Register allocation over live intervals, with the calling convention (AAPCS) made explicit.

Where too many variables are live, those that cost least to keep on the stack go there, and constants are made again.
Instruction i reads at position 2i, and writes at 2i + 1.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgewise.aot.code.ir import Function, Instruction, Isa, Kind, Var

ARGUMENT_REGISTERS = 4
SCRATCH = (0, 1, 2, 3, 12, 14)
"""What a call may overwrite."""
_REMADE = ("number", "address", "parameter")
_IN_PLACE_ON_V6M = ("shl", "asr", "lsr")

Interval = tuple[int, int]


def allocate(function: Function) -> Function:
    allocator = _Allocator(function)
    while victims := allocator.crowded() or allocator.assign():
        allocator.spill(victims)
    offsets, frame = allocator.frame()
    body = [
        _with_offsets(each, offsets)
        for each in allocator.body
        if each.op != "move" or each.outs[0].register != each.read[0].register
    ]
    return Function(function.name, function.isa, function.parameters, body, frame)


def _with_offsets(each: Instruction, offsets: dict[Var, int]) -> Instruction:
    if each.op == "spill":
        return replace(each, outs=(), ins=(*each.ins, offsets[each.outs[0]]))
    return replace(each, ins=(offsets[each.read[0]],)) if each.op == "reload" else each


def _registers(isa: Isa, var: Var) -> Sequence[int]:
    """In order of preference. Low ones have shorter encodings."""
    if var.kind is Kind.VECTOR:
        return range(8)
    if isa is Isa.V6M:
        return (12, 8, 9, 10, 11) if var.bank == "high" else range(8)
    even = (0, 2, 4, 6, 8, 10, 12, 14)
    if var.bank == "even":
        return even
    return (0, 1, 2, 3, 4, 5, 6, 7, 12, 14, 8, 9, 10, 11)


def _resizes_lanes(each: Instruction) -> bool:
    """Helium's widening loads and narrowing stores take their address from a low register."""
    if each.op not in ("load", "load_next", "store", "store_next"):
        return False
    dtype, lanes = each.detail
    return bool(lanes > 1 and lanes * dtype.bits < 128)


def _with_convention(function: Function) -> Iterator[Instruction]:
    def fixed(like: Var, register: int) -> Var:
        return Var(like.f, Kind.INT, register=register)

    used = {var for each in function.body for var in each.read}
    for i, parameter in enumerate(function.parameters):
        if parameter in used and i < ARGUMENT_REGISTERS:
            yield Instruction("move", (parameter,), (fixed(parameter, i),), 1)
        elif parameter in used:
            yield Instruction("parameter", (parameter,), (4 * (i - ARGUMENT_REGISTERS),), 1)
    for each in function.body:
        if each.op != "call":
            yield each
            continue
        for i, argument in enumerate(each.read[ARGUMENT_REGISTERS:]):
            yield Instruction("argument", (), (argument, 4 * i), each.runs)
        passed = [fixed(argument, i) for i, argument in enumerate(each.read[:ARGUMENT_REGISTERS])]
        yield from (Instruction("move", (to,), (x,), each.runs) for to, x in zip(passed, each.read, strict=False))
        yield replace(each, outs=tuple(fixed(passed[0], register) for register in SCRATCH), ins=tuple(passed))


class _Allocator:
    def __init__(self, function: Function) -> None:
        self.isa, self.body = function.isa, list(_with_convention(function))
        self.temporaries: set[Var] = set()
        self.measure()

    def frame(self) -> tuple[dict[Var, int], int]:
        """The slots' offsets, and the frame's size. After the arguments come vectors, whose reach is short."""
        offsets, size = dict[Var, int](), 4 * len({each.ins[1] for each in self.body if each.op == "argument"})
        ends: dict[tuple[bool, int], int] = {}
        slots = (var for var in self.intervals if var.bank == "stack")
        for slot in sorted(slots, key=lambda var: (var.kind is not Kind.VECTOR, self.intervals[var])):
            (first, last), is_vector = self.intervals[slot], slot.kind is Kind.VECTOR
            offsets[slot] = next((at for (kind, at), end in ends.items() if kind == is_vector and end < first), size)
            ends[is_vector, offsets[slot]], size = last, max(size, offsets[slot] + (16 if is_vector else 4))
        return offsets, size

    def measure(self) -> None:
        self.intervals: dict[Var, Interval] = {}
        self.mentions: defaultdict[Var, list[int]] = defaultdict(list)
        writes, starts = Counter[Var](), list[tuple[int, set[Var]]]()
        for i, each in enumerate(self.body):
            read = each.read
            for var in read:
                self.intervals[var] = self.intervals.get(var, (0,))[0], 2 * i + self._is_read_late(each, var)
            for var in each.outs:
                self.intervals[var] = self.intervals.get(var, (2 * i + 1,))[0], 2 * i + 1
                writes[var] += 1
            for var in dict.fromkeys((*read, *each.outs)):
                self.mentions[var].append(i)
            if each.op == "loop":
                starts.append((2 * i, set()))
            elif each.op == "until":
                start, within = starts.pop()
                carried = {var for var in within if self.intervals[var][0] < start}
                self.intervals |= {var: (self.intervals[var][0], 2 * i + 1) for var in carried}
                if starts:
                    starts[-1][1].update(carried)
            elif starts:
                starts[-1][1].update(read, each.outs)
        self.low = {each.read[0] for each in self.body if _resizes_lanes(each)}
        self.remade = {each.outs[0]: each for each in self.body if each.op in _REMADE and writes[each.outs[0]] == 1}

    def _is_read_late(self, each: Instruction, var: Var) -> bool:
        """It must not share a register with the result."""
        if each.op == "load_at":
            return var.kind is Kind.VECTOR
        return self.isa is Isa.V6M and each.op in _IN_PLACE_ON_V6M and var is each.ins[1]

    def cost(self, var: Var) -> float:
        return sum(
            self.body[i].runs * ((var in self.body[i].read) + (var in self.body[i].outs) * (var not in self.remade))
            for i in self.mentions[var]
        ) * (0.7 if var in self.remade else 1)

    def _movable(self, like: Var) -> list[Var]:
        return [
            var
            for var in self.intervals
            if var.register is None and var not in self.temporaries and self._file(var) == self._file(like)
        ]

    def _file(self, var: Var) -> str:
        if var.bank == "stack":
            return "stack"
        is_high = self.isa is Isa.V6M and (var.bank == "high" or (var.register or 0) >= 8)
        return "vector" if var.kind is Kind.VECTOR else "high" if is_high else "core"

    def crowded(self) -> list[Var]:
        """The variables to spill, so that no position has more live than there are registers."""
        victims = []
        for like in {self._file(var): var for var in self.intervals if self._file(var) in ("core", "vector")}.values():
            excess = np.full(2 * len(self.body) + 1, -len(_registers(self.isa, replace(like, bank="any"))))
            for var, (first, last) in self.intervals.items():
                excess[first : last + 1] += self._file(var) == self._file(like)
            movable = self._movable(like)
            while excess[worst := int(excess.argmax())] > 0:
                over = np.cumsum(excess > 0)
                choices = {
                    var: self.cost(var) / (over[last] - over[first] + 1)
                    for var in movable
                    for first, last in [self.intervals[var]]
                    if first <= worst <= last and not self._is_needed(var, worst)
                }
                victims.append(victim := min(choices, key=choices.__getitem__))
                movable.remove(victim)
                first, last = self.intervals[victim]
                excess[first : last + 1] -= 1
                for at in (2 * i + side for i in self.mentions[victim] for side in (0, 1)):
                    excess[at] += self._is_needed(victim, at)
        return victims

    def _is_needed(self, var: Var, position: int) -> bool:
        each = self.body[position // 2]
        if position % 2:
            return var in each.outs or (var in each.read and self._is_read_late(each, var))
        return var in each.read

    def assign(self) -> list[Var]:
        """Give every variable a register; or else none, and name one to spill."""
        busy, chosen = defaultdict[tuple[bool, int], int](int), dict[Var, int]()
        for var in sorted((each for each in self.intervals if each.bank != "stack"), key=self._urgency):
            first, last = self.intervals[var]
            span, is_vector = (2 << last) - (1 << first), var.kind is Kind.VECTOR
            options = self._options(var, chosen) if var.register is None else [var.register]
            if (free := next((each for each in options if not busy[is_vector, each] & span), None)) is None:
                rivals = [
                    v for v in self._movable(var) if self.intervals[v][0] <= last and self.intervals[v][1] >= first
                ]
                rivals = [v for v in rivals if v in self.low] or rivals if var in self.low else rivals
                lasting = [v for v in rivals if self.intervals[v][0] <= first and v.bank != "even"] or rivals
                return [min(lasting, key=lambda v: self.cost(v) / (self.intervals[v][1] - self.intervals[v][0] + 1))]
            chosen[var] = free
            busy[is_vector, free] |= span
        for var, register in chosen.items():
            var.register = register
        return []

    def _urgency(self, var: Var) -> tuple[bool, bool, bool, int]:
        return var.register is None, var.bank != "even", var not in self.low, self.intervals[var][0]

    def _options(self, var: Var, chosen: dict[Var, int]) -> list[int]:
        allowed, first = _registers(self.isa, var), self.body[self.mentions[var][0]]
        allowed = range(8) if var in self.low else allowed
        if first.op in ("load_words", "copy_words") and var not in first.read:  # a list of registers must ascend
            before = [chosen[each] for each in first.outs[: first.outs.index(var)]]
            return [each for each in sorted(allowed) if each > max(before, default=-1)]
        last = self.body[self.mentions[var][-1]]
        related = [*last.outs[: last.op == "move"], *first.read]
        hints = [chosen.get(each) for each in related if (each.kind is Kind.VECTOR) == (var.kind is Kind.VECTOR)]
        if self.isa is Isa.HELIUM and var.kind is not Kind.VECTOR:
            allowed = sorted(allowed, key=lambda each: not each % 2)
        return [*(each for each in hints if each is not None and each in allowed), *allowed]

    def spill(self, victims: Sequence[Var]) -> None:
        slots = {var: replace(var, bank="stack") for var in victims if var not in self.remade}
        spilled, body = set(victims), list[Instruction]()
        for each in self.body:
            if spilled.isdisjoint((*each.outs, *each.read)):
                body.append(each)
            elif not any(var in spilled and var in self.remade for var in each.outs):
                body += self._through_temporaries(each, spilled, slots)
        self.body = body
        self.measure()

    def _through_temporaries(self, each: Instruction, spilled: set[Var], slots: dict[Var, Var]) -> list[Instruction]:
        def fetch(var: Var, into: Var) -> Instruction:
            if var in self.remade:
                return replace(self.remade[var], outs=(into,), runs=each.runs)
            return Instruction("reload", (into,), (slots[var],), each.runs)

        if each.op == "move" and not spilled.issuperset((*each.outs, *each.read)):
            (target,), (source,) = each.outs, each.read
            if source in spilled and target.bank != "high":
                return [fetch(source, target)]
            if target in spilled and source.bank != "high":
                return [Instruction("spill", (slots[target],), (source,), each.runs)]
        new = {var: replace(var, register=None) for var in (*each.read, *each.outs) if var in spilled}
        self.temporaries.update(new.values())
        ins = tuple(new.get(x, x) if isinstance(x, Var) else x for x in each.ins)
        return [
            *(fetch(var, new[var]) for var in new if var in each.read),
            replace(each, outs=tuple(new.get(var, var) for var in each.outs), ins=ins),
            *(Instruction("spill", (slots[var],), (new[var],), each.runs) for var in new if var in each.outs),
        ]
