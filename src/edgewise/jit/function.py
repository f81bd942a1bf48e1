"""A function under construction: its text, variables and control flow.

The IR is written as text, which is many times faster than building llvmlite's object tree.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from edgewise.jit.expr import I64, Expr, Index, Type, Variable, literal
from edgewise.jit.machine import Machine
from edgewise.jit.pointer import Pointer

Argument = Expr | Pointer


class Function:
    """Takes 64-bit words and returns nothing. A loop's Python body runs once, and writes the generated body."""

    def __init__(self, name: str, machine: Machine, parameters: int) -> None:
        self.name, self.machine = name, machine
        self.parameters = [Expr(self, I64, f"%p{i}") for i in range(parameters)]
        self._numbers = itertools.count()
        self._declarations: dict[str, str] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []

    def module(self) -> str:
        head = f"define void @{self.name}({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([*self._declarations.values(), head, *self._slots, *self._lines, "ret void", "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def define(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def emit(self, kind: Type, instruction: str) -> Expr:
        return Expr(self, kind, self.define(instruction))

    def constant(self, kind: Type, number: float) -> Expr:
        return Expr(self, kind, literal(kind, number))

    def index(self, value: Index) -> Expr:
        return value if isinstance(value, Expr) else self.constant(I64, value)

    def local(self, kind: Type) -> Pointer:
        """Room on the stack."""
        name = f"%s{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {kind}")
        return Pointer(self, name, kind.vector(None))

    def variable(self, initial: Index) -> Variable:
        initial = self.index(initial)
        variable = Variable(self, initial.type, self.local(initial.type).name)
        variable.set(initial)
        return variable

    def call(self, name: str, result: Type, *arguments: Argument) -> Expr:
        """An LLVM intrinsic, or a function of the C library."""
        return self.emit(result, self._call(name, result, arguments))

    def invoke(self, callee: str | Pointer, *arguments: Argument) -> None:
        """The same without a result, or else the generated function at an address."""
        self.write(self._call(callee, "void", arguments))

    def fence(self) -> None:
        """Make streamed stores visible to other threads."""
        self.invoke("llvm.x86.sse.sfence") if self.machine.is_x86 else self.write("fence release")

    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """A counted loop. One that is known to run once, or never, leaves no loop behind."""
        if isinstance(start, int) and isinstance(stop, int) and start + step >= stop:
            yield from range(start, stop, step)
            return
        counter, body, after = self.variable(start), self._label(), self._label()
        self._branch(counter < stop, body, after)
        self._begin(body)
        yield (current := counter.get())
        counter.set(self.emit(I64, f"add nsw {current}, {step}"))
        self._branch(counter < stop, body, after)
        self._begin(after)

    def count(self, times: Index) -> Iterator[Index]:
        return self.range(0, times)

    @contextlib.contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        body, after = self._label(), self._label()
        self._branch(condition, body, after)
        self._begin(body)
        yield
        self.write(f"br label %{after}")
        self._begin(after)

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Expr]) -> Iterator[None]:
        test = self._label()
        self.write(f"br label %{test}")
        self._begin(test)
        with self.when(condition()):
            yield
            self.write(f"br label %{test}")
            self._begin(self._label())

    def cases(self, choice: Expr, count: int) -> Iterator[int]:
        """A jump table: the loop's Python body writes each case. `choice` must be one of them."""
        labels, after = [self._label() for _ in range(count)], self._label()
        table = " ".join(f"{choice.type} {i}, label %{label}" for i, label in enumerate(labels))
        self.write(f"switch {choice}, label %{after} [{table}]")
        for i, label in enumerate(labels):
            self._begin(label)
            yield i
            self.write(f"br label %{after}")
        self._begin(after)

    def _call(self, callee: str | Pointer, result: object, arguments: tuple[Argument, ...]) -> str:
        if isinstance(callee, str):
            kinds = ", ".join("ptr" if isinstance(each, Pointer) else str(each.type) for each in arguments)
            self._declarations[callee] = f"declare {result} @{callee}({kinds})"
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        return f"call {result} {target}({', '.join(map(str, arguments))})"

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _begin(self, label: str) -> None:
        self.write(f"{label}:")

    def _branch(self, condition: Expr, if_so: str, if_not: str) -> None:
        self.write(f"br {condition}, label %{if_so}, label %{if_not}")
