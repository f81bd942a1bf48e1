"""Unpacking a flatbuffer that may be damaged or hostile. The Python flatbuffers library has no verifier."""

import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgewise.errors import ModelError
from edgewise.formats.tflite.records import Table
from edgewise.graph import MAX_OPERATORS

MAX_SUBGRAPHS = 4096
MAX_TABLES = 1_000_000


class _Bounded(bytes):
    """Makes a string that runs off the end an error, where slicing would quietly shorten it.

    Many offsets may point at one string, so the bytes sliced are also held to a budget.
    """

    sliced = 0

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            self.sliced += key.stop - key.start
            if key.stop > len(self) or self.sliced > 16 * len(self):
                raise IndexError(key)
        return super().__getitem__(key)


def unpack(content: bytes) -> Table:
    """The file as a `ModelT`, with any data that lies outside the flatbuffer brought in."""
    try:
        root = schema.Model.GetRootAs(_Bounded(content), 0)
        _count_tables(root, len(content))
        model = schema.ModelT.InitFromObj(root)
        for buffer in model.buffers or ():
            if buffer.offset > 1:
                buffer.data = _outside(content, buffer.offset, buffer.size)
            buffer.offset = buffer.size = 0
        for op in (op for graph in model.subgraphs or () for op in graph.operators or ()):
            if op.largeCustomOptionsOffset > 1:
                op.customOptions = _outside(content, op.largeCustomOptionsOffset, op.largeCustomOptionsSize)
            op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        raise ModelError(f"the file is truncated or damaged (it points past its {len(content):,} B)") from None
    return model


def _outside(content: bytes, offset: int, size: int) -> Any:
    return np.frombuffer(content, np.uint8, size, offset)


def _count_tables(root: Table, size: int) -> None:
    """Tables may be shared, so a small file can describe billions. Count them before building any."""
    tables = 0

    def count(more: int) -> int:
        nonlocal tables
        tables += more
        if tables > size // 4:
            raise IndexError(more)
        if tables > MAX_TABLES:
            raise ModelError(f"the file has over {MAX_TABLES:,} tables, which is the limit")
        return more

    for part in ("Buffers", "OperatorCodes", "Metadata", "ExternalBuffers", "ExternalBufferGroups"):
        count(getattr(root, f"{part}Length", int)())
    for signature in map(root.SignatureDefs, range(count(root.SignatureDefsLength()))):
        count(signature.InputsLength() + signature.OutputsLength())
    if count(root.SubgraphsLength()) > MAX_SUBGRAPHS:
        raise ModelError(f"the file has over {MAX_SUBGRAPHS:,} subgraphs, which is the limit")
    graphs = [root.Subgraphs(i) for i in range(root.SubgraphsLength())]
    if count(sum(graph.OperatorsLength() for graph in graphs)) > MAX_OPERATORS:
        raise ModelError(f"the file has over {MAX_OPERATORS:,} operators, which is the limit")
    for graph in graphs:
        for tensor in map(graph.Tensors, range(count(graph.TensorsLength()))):
            sparsity = tensor.Sparsity()
            count(tensor.VariantTensorsLength() + (sparsity.DimMetadataLength() if sparsity else 0))
