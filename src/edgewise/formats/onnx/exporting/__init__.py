"""From a simplified graph of any format to a new ONNX file. Quantized tensors are written in the QDQ form."""

from edgewise.formats.onnx.exporting.opaque import with_opaque
from edgewise.formats.onnx.exporting.planar import planar
from edgewise.formats.onnx.exporting.rules import export, refusals

__all__ = ["export", "planar", "refusals", "with_opaque"]
