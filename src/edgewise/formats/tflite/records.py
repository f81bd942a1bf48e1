"""What the reader leaves in `native` fields, so that the writer can put back whatever the graph does not hold."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ai_edge_litert import schema_py_generated as schema

from edgewise.graph import Array, DType, Operator, TensorType, Value

if TYPE_CHECKING:
    from zipfile import ZipInfo

Table = Any
"""An object of the generated schema, such as a `TensorT`."""

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
PLAN_METADATA = b"OfflineMemoryAllocation"
PLAN_HEADER_WORDS = 3
"""A version, the number of subgraphs and the number of offsets; then an int32 offset for each tensor."""
UNPLANNED = -1

DTYPES = {code: DType[name] for name, code in vars(schema.TensorType).items() if name in DType.__members__}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


@dataclass(frozen=True, slots=True)
class TensorRecord:
    table: Table
    type: TensorType
    stored: Array | None


@dataclass(frozen=True, slots=True)
class OperatorRecord:
    table: Table
    code: Table
    op: Operator
    intermediates: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class ModelRecord:
    table: Table
    attachments: list[tuple["ZipInfo", bytes]] = field(default_factory=list)
    stray_signatures: list[Table] = field(default_factory=list)
    """Those that name tensors outside their graph's interface, as some vendors' compilers leave them."""


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def subgraph_fields(options: Table) -> list[str]:
    """The options of a control-flow operator that hold subgraph numbers."""
    return [name for name in vars(options) if name.endswith(("SubgraphIndex", "subgraph"))] if options else []
