"""What a tensor is: its element type, shape and quantization."""

import functools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import numpy as np
import numpy.typing as npt

from edgewise.errors import ModelError, UnsupportedError
from edgewise.units import ceil_div, format_shape

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


class DType(StrEnum):
    """An element type, named as NumPy names it where NumPy has it."""

    BOOL = auto()
    INT2 = auto()
    INT4 = auto()
    INT8 = auto()
    INT16 = auto()
    INT32 = auto()
    INT64 = auto()
    UINT4 = auto()
    UINT8 = auto()
    UINT16 = auto()
    UINT32 = auto()
    UINT64 = auto()
    FLOAT8_E4M3FN = auto()
    FLOAT8_E5M2 = auto()
    BFLOAT16 = auto()
    FLOAT16 = auto()
    FLOAT32 = auto()
    FLOAT64 = auto()
    COMPLEX64 = auto()
    COMPLEX128 = auto()
    STRING = auto()
    RESOURCE = auto()
    VARIANT = auto()

    @classmethod
    def of(cls, array: Array) -> "DType":
        return cls.STRING if array.dtype.kind == "U" else _named(array.dtype)

    @functools.cached_property
    def bits(self) -> int:
        """An element's width; a string, resource or variant counts as its 32-bit handle."""
        width = re.search(r"\d+", self.value)
        return int(width[0]) if width else 8 if self is DType.BOOL else 32

    @functools.cached_property
    def has_numpy(self) -> bool:
        return self is DType.BOOL or bool(re.fullmatch(r"(u?int|float|complex)(8|16|32|64|128)", self.value))

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The type of an array that holds such elements, one each."""
        containers = {"int2": "int8", "int4": "int8", "uint4": "uint8", "resource": "int32", "string": "str"}
        if not self.has_numpy and self not in containers:
            raise UnsupportedError(f"edgewise cannot compute with {self} tensors")
        return np.dtype(containers.get(self, self.value))

    @functools.cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @functools.cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @functools.cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        low = 0 if self.value.startswith("u") else -(1 << self.bits - 1)
        return low, low + (1 << self.bits) - 1


@functools.cache  # NumPy works a name out afresh each time
def _named(dtype: np.dtype[Any]) -> DType:
    return DType(dtype.name)


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = scale * (stored - zero point), for the whole tensor or for each index along `axis`.

    Args:
        scales, zero_points: One of each, or one for each index.
        axis: The one that they run along.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @classmethod
    def of(cls, scale: npt.ArrayLike, zero_point: npt.ArrayLike = 0, axis: int = 0) -> "Quantization":
        """Make one from numbers or arrays.

        Args:
            scale: It is rounded to float32, as every file stores it.
            zero_point: The stored element that stands for 0.
            axis: The one that has a scale for each index.
        """
        scales = np.asarray(scale, np.float32).ravel()
        return cls(tuple(scales.tolist()), tuple(np.broadcast_to(zero_point, scales.shape).tolist()), axis)

    @property
    def per_channel(self) -> bool:
        """Whether there is more than one scale."""
        return len(self.scales) > 1


@dataclass(frozen=True, slots=True)
class TensorType:
    """`shape` is always concrete. The file leaves the axes in `free_axes` open, and `shape` has the sizes in use."""

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    free_axes: tuple[int, ...] = ()
    is_open: bool = False
    """The type is known only at run time, and until then is a placeholder."""

    def __str__(self) -> str:
        return "unsized" if self.is_open else f"{self.dtype} {format_shape(self.shape)}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return ceil_div(self.size * self.dtype.bits, 8)

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.is_integer

    @property
    def scale(self) -> float:
        return self._per_tensor().scales[0]

    @property
    def zero_point(self) -> int:
        return self._per_tensor().zero_points[0]

    def reshaped(self, shape: Iterable[int]) -> "TensorType":
        return TensorType(self.dtype, tuple(map(int, shape)), self.quantization)

    def _per_tensor(self) -> Quantization:
        if self.quantization is None or self.quantization.per_channel:
            raise ModelError(f"its {self} tensor needs exactly one scale and zero point")
        return self.quantization


OPEN = TensorType(DType.FLOAT32, (), is_open=True)
