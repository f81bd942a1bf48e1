"""Building the very files with Arm's GCC, and running them on one of QEMU's MPS2 and MPS3 boards."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgewise.aot.code import Isa
from edgewise.aot.folder import Package
from edgewise.aot.proof import agree
from edgewise.errors import InputError, ProofError
from edgewise.graph import Array

_GCC, _SIZE, _QEMU = "arm-none-eabi-gcc", "arm-none-eabi-size", "qemu-system-arm"
_KNOWN_INSTRUCTIONS, _EMPTY_LAYERS = 2_000_000, 100
_MOST_SECONDS = 1800
_SPARE_RAM = 2**16
"""For the stack and the harness."""


class Board(NamedTuple):
    """The addresses are those of Arm's application notes AN385, AN386 and AN547."""

    core: str
    flags: str
    machine: str
    flash: int = 0x21000000
    flash_bytes: int = 2**24
    ram: int = 0x20000000
    ram_bytes: int = 2**22


_M4 = Board("Cortex-M4", "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16", "mps2-an386")
BOARDS = {
    Isa.V6M: Board("Cortex-M0+", "-mcpu=cortex-m0plus", "mps2-an385"),
    Isa.DSP: _M4,
    Isa.HELIUM: Board(
        "Cortex-M55", "-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", 0x60000000, 2**26, 0x64000000, 2**26
    ),
    Isa.PORTABLE: _M4,
}


@dataclass(frozen=True)
class Measured:
    core: str
    instructions: int
    stack_bytes: int
    flash_bytes: int
    by_layer: tuple[int, ...]


def is_installed() -> bool:
    return all(map(shutil.which, (_GCC, _SIZE, _QEMU)))


def require_tools() -> None:
    if not is_installed():
        raise InputError(
            f"--verify needs {_GCC} and {_QEMU}; install them (on Debian: apt install gcc-arm-none-eabi "
            "libnewlib-arm-none-eabi qemu-system-arm), or leave the flag out"
        )


def emulate(
    package: Package, samples: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]], flags: str = ""
) -> Measured:
    """The samples run in a row after the self-test, and must give those outputs. `flags` replace the compiler's own."""
    program, lowered = package.program, package.program.lowered
    board, layers = BOARDS[program.plan.chip], len(lowered.lowering.layers)
    stored = sum(value.type.nbytes for value in (*lowered.graph.inputs, *lowered.graph.outputs))
    if (
        program.plan.arena_bytes + stored * lowered.feeds_rows + _SPARE_RAM > board.ram_bytes
        or program.flash_bytes + 2 * stored + _SPARE_RAM > board.flash_bytes
    ):
        raise InputError(f"it is too large for the emulated {board.core}; try --smallest, or leave --verify out")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fed = [[x for i, x in enumerate(sample) if i not in lowered.links] for sample in samples]
        inputs = b"".join(x.tobytes() for sample in (*fed, *[fed[-1][lowered.feeds_rows :]] * 2) for x in sample)
        numbers = {"runs": len(samples), "known_instructions": _KNOWN_INSTRUCTIONS, "empty_layers": _EMPTY_LAYERS}
        testing = package.render(
            {each: f"standalone/{each}" for each in ("harness.c", "board.ld")}, board=board, **numbers
        )
        (folder / "model").mkdir()
        for file, content in {
            **{f"model/{k}": v for k, v in package.sources.items()},
            **testing,
            "inputs": inputs,
        }.items():
            (folder / file).write_bytes(content)
        sections = _build(
            package, folder, [*{each.partition("=")[0]: each for each in f"{board.flags} -O2 {flags}".split()}.values()]
        )
        # At 64 ns an instruction, the clock ticks more than once for each.
        _run(
            folder,
            _QEMU,
            "-M",
            board.machine,
            "-nographic",
            "-nic",
            "none",
            "-semihosting",
            "-icount",
            "shift=6",
            "-kernel",
            "firmware",
        )
        with (folder / "outputs").open("rb") as results:
            pairs = [(np.fromfile(results, x.dtype, x.size), x.ravel()) for run in expected for x in run]
            (wrong, stack, overran, known, empty, whole), ticks, marks = (
                np.fromfile(results, "<i8", n) for n in (6, layers, layers)
            )
    faults = {
        "gives other outputs than the reference": not all(agree(*pair, rounds=package.rounds) for pair in pairs),
        "fails its self-test": wrong,
        "writes outside its arena": overran or sections.get(".writable"),
        f"uses {stack:,} B of stack, which is more than was allowed": stack > program.plan.stack_bytes,
        f"takes {sections['.model']:,} B of flash, which is more than was allowed": sections[".model"]
        > program.flash_bytes,
    }
    for fault in filter(faults.__getitem__, faults):
        raise ProofError(f"on an emulated {board.core}, the firmware {fault}")
    rate = _KNOWN_INSTRUCTIONS / known
    by_layer = np.maximum(np.rint((ticks - marks * empty / _EMPTY_LAYERS) * rate), 0).astype(int)
    return Measured(
        board.core,
        round((whole - empty / _EMPTY_LAYERS) * rate),
        int(stack),
        sections[".model"],
        tuple(by_layer.tolist()),
    )


def _build(package: Package, folder: Path, flags: Sequence[str]) -> dict[str, int]:
    """It gives each section's size for the model alone. A second copy of the schedule marks its layers."""
    gcc, name = (
        (_GCC, *flags, "-ffunction-sections", "-fdata-sections", "-Wall", "-Wextra", "-Werror", "-Imodel"),
        package.name,
    )
    renamed = [
        f"-D{name}_{each}=marked_{each.removesuffix('_rows')}"
        for each in ("run", "run_rows", "reset", "input", "output", "detect", "labels")
    ]
    units = {f"{file}.o": [f"model/{file}"] for file in package.sources if not file.endswith(".h")}
    testing = {"harness.o": ["harness.c"], "marked.o": [*renamed, f"-D{name.upper()}_LAYER=mark", f"model/{name}.c"]}
    for target, words in (units | testing).items():
        _run(folder, *gcc, "-c", *words, "-o", target)
    link = (*gcc, "-nostartfiles", "-Wl,--gc-sections", "-Tboard.ld", *units)
    _run(folder, *link, *testing, "-lm", "-o", "firmware")
    kept = (
        f"-u{name}_{each}" for each in ("run_rows" if package.program.lowered.feeds_rows else "run", "input", "output")
    )
    _run(folder, *link, *kept, f"-e{name}_reset", "-o", "alone")
    return {
        section: int(size) for section, size in re.findall(r"^(\.\w+) +(\d+)", _run(folder, _SIZE, "-A", "alone"), re.M)
    }


def _run(folder: Path, *command: str) -> str:
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} had not finished after {_MOST_SECONDS} s; leave --verify out") from None
    if done.returncode:
        said = next(
            (line for line in done.stderr.splitlines() if re.search("rror|undefined", line)),
            "the processor faulted" if command[0] == _QEMU else done.stderr.strip(),
        )
        raise ProofError(
            f"{command[0]} failed ({said})",
            "check that it is GCC 10 or QEMU 7 or later; if so, please report this as a bug in edgewise",
        )
    return done.stdout
