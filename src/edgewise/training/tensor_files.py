"""The safetensors format: a header's length in 8 bytes, that JSON header, and then the arrays' bytes.

The format's own library is not used, because it does not load under Wine 8, where the Windows tests run.
"""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from edgewise.graph import Array
from edgewise.units import align

_METADATA = "__metadata__"
_MOST_HEADER_BYTES = 10**8


def write(file: BinaryIO, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    header, end = dict[str, Any]({_METADATA: dict(metadata)}), 0
    for name, array in arrays.items():
        kind = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": (end, end := end + array.nbytes)}
    text = json.dumps(header).encode()
    text = text.ljust(align(len(text), 8))
    file.write(len(text).to_bytes(8, "little") + text)
    file.writelines(np.ascontiguousarray(array).data for array in arrays.values())


class Reader:
    """Reads one array at a time. A damaged file raises KeyError, TypeError or ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        length = min(int.from_bytes(file.read(8), "little"), _MOST_HEADER_BYTES)
        self._file, self._start, self._entries = file, 8 + length, dict(json.loads(file.read(length)))
        self.metadata: Mapping[str, str] = self._entries.pop(_METADATA)
        edges = [0, *(edge for entry in self._entries.values() for edge in entry["data_offsets"])]
        if min(edges) < 0 or self._start + max(edges) != file.seek(0, 2):
            raise ValueError("the arrays do not end where the file does")

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        (start, stop), kind = entry["data_offsets"], str(entry["dtype"])
        self._file.seek(self._start + start)
        dtype = f"<{kind[:1].lower()}{int(kind[1:]) // 8}"
        return np.frombuffer(self._file.read(stop - start), dtype).reshape(entry["shape"])
