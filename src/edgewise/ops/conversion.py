"""Changes of number format."""

from dataclasses import dataclass

import numpy as np

from edgewise.errors import ModelError
from edgewise.graph import Array, DType, TensorType, Value
from edgewise.ops.activations import Pointwise
from edgewise.ops.common import centred, quantize, require, saturate
from edgewise.ops.fixedpoint import ratio


@dataclass(frozen=True, kw_only=True)
class Quantize(Pointwise):
    """From float, or from another quantisation, to the output's."""

    dtype: DType = DType.INT8

    def infer(self, x: Value) -> TensorType:
        require(self.dtype.is_integer, f"it cannot quantise to {self.dtype}")
        require(x.dtype.is_float or x.dtype.is_integer, f"it cannot quantise {x.dtype}")
        return TensorType(self.dtype, x.shape)

    def reference(self, out: TensorType, x: Value) -> Array:
        if x.dtype.is_float:
            return quantize(x.array, out)
        return saturate(ratio(x.type.scale, out.scale).apply(centred(x)) + out.zero_point, out)


@dataclass(frozen=True)
class Dequantize(Pointwise):
    """From a quantised or half-precision tensor to float32."""

    def infer(self, x: Value) -> TensorType:
        require(x.dtype.is_float or x.dtype.is_integer, f"it cannot dequantise {x.dtype}")
        return TensorType(DType.FLOAT32, x.shape)

    def reference(self, out: TensorType, x: Value) -> Array:
        if x.dtype.is_float:
            return x.array.astype(np.float32)
        if (quantization := x.type.quantization) is None:
            raise ModelError(f"its input '{x.name}' has no scale")
        along = [-1 if axis == quantization.axis else 1 for axis in range(x.rank)]
        scales, zero_points = (np.reshape(v, along) for v in (quantization.scales, quantization.zero_points))
        return np.asarray((x.array - zero_points) * scales, np.float32)
