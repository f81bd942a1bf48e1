"""From routines to machine code in this process."""

import functools
import hashlib
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from edgewise import system
from edgewise.errors import using_internals
from edgewise.jit.cache import CodeCache
from edgewise.jit.function import Function
from edgewise.jit.machine import Machine, host
from edgewise.jit.routine import Routine

_ROOM_FOR_IMPORTS = "@room = internal global [256 x i8] zeroinitializer"
"""LLVM reserves no memory for the addresses of the C functions that an object calls. They take this array's."""


class Library:
    """The code of some routines. Their addresses are good for as long as the library lives."""

    def __init__(self, routines: Iterable[Routine]) -> None:
        cache = CodeCache()
        symbols = {routine: _symbol(routine) for routine in dict.fromkeys(routines)}
        self.compiled = 0
        """How many of the routines were not in the cache."""
        # llvmlite's own memory manager keeps an object's code and constants within reach of each other.
        self._linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target(host()), use_lmm=True)
        for routine, symbol in symbols.items():
            if (code := cache.get(symbol)) is None:
                cache.put(symbol, code := object_code(routine, symbol))
                self.compiled += 1
            self._linker.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._linker.finalize_object()
        self._addresses = {routine: self._linker.get_function_address(symbol) for routine, symbol in symbols.items()}
        if self.compiled:
            cache.trim()

    def __getitem__(self, routine: Routine) -> int:
        return int(self._addresses[routine])


def object_code(routine: Routine, symbol: str) -> bytes:
    """An object file for the routine's machine, which need not be this one."""
    return bytes(_target(routine.machine).emit_object(_optimized(routine, symbol)))


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


def assembly(routine: Routine) -> str:
    """For reading what LLVM made of a kernel, on this processor or another."""
    return str(_target(routine.machine).emit_assembly(_optimized(routine, type(routine).__name__)))


def _optimized(routine: Routine, symbol: str) -> Any:
    function = Function(symbol, routine.machine, routine.parameters)
    routine.generate(function)
    module, target = llvm.parse_assembly(f"{_ROOM_FOR_IMPORTS}\n{function.module()}"), _target(routine.machine)
    module.triple, module.data_layout = routine.machine.triple, str(target.target_data)
    module.verify()
    # Kernels come vectorized and unrolled, so the full pipeline would only cost time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def _new_target(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=",".join(machine.features), opt=2, reloc="pic", codemodel="small", jit=True
    )


_target = functools.cache(_new_target)

for _name, _address in system.pinned_symbols().items():
    llvm.add_symbol(_name, _address)

# A fork waits for LLVM to be idle. Otherwise the child would inherit its lock, held by a thread that is not there.
with using_internals("llvmlite"):
    _llvm_lock = llvm.ffi.lib._lock
system.around_fork(
    before=_llvm_lock.__enter__,
    after_in_parent=lambda: _llvm_lock.__exit__(None, None, None),
    after_in_child=lambda: _llvm_lock.__exit__(None, None, None),
)


def _symbol(routine: Routine) -> str:
    """Covers all that the code depends on: the description, the processor, the generators' source and LLVM."""
    sources = _source_digest(Path(__file__).parent), _source_digest(Path(inspect.getfile(type(routine))).parent)
    return "k" + hashlib.sha256(repr((routine, sources, llvm.llvm_version_info)).encode()).hexdigest()[:40]


@functools.cache
def _source_digest(package: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(package.glob("*.py")))).hexdigest()
