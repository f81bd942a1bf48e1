"""A small compiler for microcontroller kernels. It knows nothing of neural networks.

A generator writes through `Builder`. Its function is printed as C99, or given registers and printed as Thumb assembly.
Every loop has a fixed count, so a function's instructions, cycles, size and stack are known without running it.
"""

from edgewise.aot.code.builder import Builder, Cursor, built, kernel, kind_of
from edgewise.aot.code.ir import Constant, Core, Function, Isa, Kind, Operand, Var

__all__ = [
    "Builder",
    "Constant",
    "Core",
    "Cursor",
    "Function",
    "Isa",
    "Kind",
    "Operand",
    "Var",
    "built",
    "kernel",
    "kind_of",
]
