"""Typed addresses. Nothing here checks bounds: shapes are checked before a kernel is made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from edgewise.jit.expr import BOOL, I8, I32, I64, Expr, Index, Operand, Type

if TYPE_CHECKING:
    from edgewise.jit.function import Function


@dataclass(frozen=True, slots=True)
class Pointer:
    function: Function
    name: str
    element: Type = I8

    @classmethod
    def at(cls, address: Expr, element: Type = I8) -> Pointer:
        return cls(address.function, address.function.define(f"inttoptr {address} to ptr"), element)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, elements: Index) -> Pointer:
        if elements == 0:
            return self
        step = self.function.define(f"getelementptr {self.element}, {self}, {self.function.index(elements)}")
        return Pointer(self.function, step, self.element)

    def __getitem__(self, index: Index) -> Expr:
        return (self + index).load()

    def __setitem__(self, index: Index, value: Operand) -> None:
        (self + index).store(value if isinstance(value, Expr) else self.function.constant(self.element, value))

    @property
    def address(self) -> Expr:
        return self.function.emit(I64, f"ptrtoint {self} to i64")

    def of(self, element: Type) -> Pointer:
        return replace(self, element=element)

    def load(self, lanes: int | None = None, count: Index | None = None, fill: float = 0) -> Expr:
        """A scalar, or a vector. With `count`, only so many elements are read, and `fill` takes the other lanes."""
        if (mask := self._mask(lanes, count)) is not None:
            kind = self.element.vector(lanes)
            others = self.function.constant(kind, fill)
            return self.function.call(f"llvm.masked.load.{kind.suffix}.p0", kind, self, mask, others)
        if lanes and isinstance(count, int) and 0 < count < lanes:
            return self.load(count).shuffle([min(lane, count) for lane in range(lanes)], fill)
        kind = self.element.vector(lanes)
        return self.function.emit(kind, f"load {kind}, {self}, align 1")

    def store(self, value: Expr, count: Index | None = None) -> None:
        """With `count`, only the first so many lanes are written."""
        if value.type.vector(None) != self.element:
            raise TypeError(f"{value.type} is stored among {self.element}")
        if (mask := self._mask(value.lanes, count)) is not None:
            self.function.invoke(f"llvm.masked.store.{value.type.suffix}.p0", value, self, mask)
            return
        if isinstance(count, int) and 0 < count < value.lanes:
            value = value.shuffle(range(count))
        self.function.write(f"store {value}, {self}, align 1")

    def accumulate(self, vector: Expr, count: Index) -> None:
        """Add the first `count` lanes to the elements at this address."""
        self.store(self.load(vector.lanes, count) + vector, count)

    def stream(self, value: Expr) -> None:
        """A non-temporal store of an aligned vector, which saves reading its cache line. End with `Function.fence`."""
        self.function.write(f"store {value}, {self}, align {value.lanes * value.type.size}, !nontemporal !{{i32 1}}")

    def gather(self, indices: Expr) -> Expr:
        """The element at each lane's index."""
        vector = self.function.constant(self.element.vector(indices.lanes), 0)
        for lane in range(indices.lanes):
            element = self[indices.lane(lane).to(I64)]
            vector = self.function.emit(vector.type, f"insertelement {vector}, {element}, i32 {lane}")
        return vector

    def prefetch(self) -> None:
        """Into the second-level cache. An invalid address is harmless."""
        read, locality, data = (self.function.constant(I32, flag) for flag in (0, 2, 1))
        self.function.invoke("llvm.prefetch.p0", self, read, locality, data)

    def clear(self, elements: Index, byte: Index = 0) -> None:
        size, volatile = self.function.index(elements * self.element.size), self.function.constant(BOOL, 0)
        self.function.invoke("llvm.memset.p0.i64", self, self.function.index(byte).to(I8), size, volatile)

    def atomic_load(self) -> Expr:
        return self.function.emit(I64, f"load atomic i64, {self} seq_cst, align 8")

    def atomic_store(self, value: Index) -> None:
        self.function.write(f"store atomic {self.function.index(value)}, {self} seq_cst, align 8")

    def atomic_add(self, value: Index) -> None:
        self.function.define(f"atomicrmw add {self}, {self.function.index(value)} seq_cst")

    def compare_and_swap(self, expected: Expr, new: Expr) -> Expr:
        """Whether the word held `expected`, and now holds `new`."""
        outcome = self.function.define(f"cmpxchg {self}, {expected}, {new} seq_cst seq_cst")
        return self.function.emit(BOOL, f"extractvalue {{i64, i1}} {outcome}, 1")

    def _mask(self, lanes: int | None, count: Index | None) -> Expr | None:
        """Of the first so many lanes. A fixed count needs none, but with AVX-512 a mask is quicker than pieces."""
        if count is None or lanes is None:
            return None
        if isinstance(count, int):
            fills_register = lanes * self.element.size in (16, 32, 64)
            if (
                count >= lanes
                or count.bit_count() < 2
                or not (fills_register and self.function.machine.has("avx512bw"))
            ):
                return None
            flags = ", ".join(f"i1 {int(lane < count)}" for lane in range(lanes))
            return Expr(self.function, BOOL.vector(lanes), f"<{flags}>")
        numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return Expr(self.function, I32.vector(lanes), f"<{numbers}>") < count.to(I32)
