"""What one build of TFLite Micro has, and how large its structures are, from the TOML files beside this one."""

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from edgewise.devices.target import MicroRuntime


class Structures(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    allocator: int
    """With its arena allocator and its planner."""
    recording_allocator: int
    options_allocator: int
    resource_table: int
    resource_variable: int
    subgraph: int
    tensor: int
    node: int
    full_tensor: int
    """Kept for the model's inputs and outputs; made for a moment for the tensors that Prepare opens."""
    quantization: int
    """Goes with a full tensor that has scales."""
    scratch_request: int
    allocation_info: int
    planner_entry: int


class Implementation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One operator in the runtime."""

    types: tuple[str, ...] = ()
    """The formats it takes, as `input`, `input:weights` or `input>output`, with `|` for a choice. Empty for any."""
    operand: int = 0
    """Which input is the data."""
    max_inputs: int | None = None
    max_rank: int | None = None
    constants: tuple[int, ...] = ()
    """The inputs that must be constant."""
    options: int = 0
    options_alignment: int = 1
    data: int = 0
    """Its persistent structure; `quantized_data` comes on top unless the input is float32."""
    quantized_data: int = 0
    opens: tuple[int, ...] | None = None
    """The inputs that Prepare expands to full tensors, with repeats; -1 is the output. By default, each once."""
    quantized_opens: tuple[int, ...] = ()
    """Those that it expands on top of them, unless the output is float32."""
    rule: str | None = None
    """The function that gives the bytes which depend on shapes."""
    variants: Mapping[str, str] = {}
    """The registrations for one number format, which link less code, with their formats in the form of `types`."""
    overlap: str = ""
    """The rule for where its output may lie on an input."""


class Catalog(msgspec.Struct, frozen=True):
    runtime: MicroRuntime
    revision: str
    structures: Structures
    operators: Mapping[str, Implementation]

    @property
    def word(self) -> int:
        return self.runtime.pointer_bits // 8


@functools.cache
def catalog(runtime: MicroRuntime) -> Catalog:
    def pick(size: int | list[int]) -> int:
        return size if isinstance(size, int) else size[runtime.pointer_bits == 32]

    base, changes, operators = _read("reference"), _read(runtime.kernels)["operators"], {}
    for name, row in base["operators"].items():
        row = row | changes.get(name, {})
        options = row.get("options", 0)  # it is a pair only if the structure holds pointers
        alignment = runtime.pointer_bits // 8 if isinstance(options, list) else 1 if options % 4 else 4
        sizes = {"options": pick(options), "options_alignment": alignment, "data": pick(row.get("data", 0))}
        operators[name] = msgspec.convert(row | sizes, Implementation)
    structures = msgspec.convert({name: pick(size) for name, size in base["structures"].items()}, Structures)
    return Catalog(runtime, _read(runtime.kernels)["revision"], structures, operators)


@functools.cache
def _read(kernels: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{kernels}.toml").read_text("utf-8"))
