"""Which operators get the vector unit, which fall to TFLite Micro's reference kernels, and which cannot run.

documented: xmos/ai_tools, in xformer/Transforms/ (the file is named at each rule) and docs/rst/xcore-ai-coding.rst.
measured:   by reading what xcore-opt 1.4.2 writes.
"""

from collections.abc import Callable

from edgewise import ops
from edgewise.devices import micro
from edgewise.devices.target import MicroRuntime
from edgewise.graph import DType, Node

_UNSUPPORTED = {"ASSIGN_VARIABLE", "CALL_ONCE", "IF", "READ_VARIABLE", "VAR_HANDLE", "WHILE"}
_WORD_BITS = 32

Rule = Callable[[Node], str | None]


def beneath() -> micro.Catalogue:
    """The runtime that the compiled model is built on."""
    return micro.catalogue(MicroRuntime())


def refusal(node: Node) -> str | None:
    if node.kind in _UNSUPPORTED:
        return "is not supported by XMOS's compiler"
    if isinstance(node.op, ops.BinaryConv | ops.PackSigns):
        return _binary_refusal(node)
    return micro.refusal(node, beneath())


def miss(node: Node) -> str | None:
    """Why a node that can run is left to a reference kernel, as words to follow its name."""
    rule = _RULES.get(micro.kind(node))
    if rule is None or not node.outputs:
        return "has no vector kernel"
    return rule(node)


def _binary_refusal(node: Node) -> str | None:
    """ConvPatternsLCE.cpp and TFLPatterns.td. There is no reference kernel to fall back on."""
    op, x = node.op, node.operands[0]
    if not isinstance(op, ops.BinaryConv):
        return f"needs int8 in multiples of 32 channels, not {x.type}" if _not(x.dtype) or x.shape[-1] % 32 else None
    if op.channels % _WORD_BITS:
        return f"needs a multiple of 32 input channels, not {op.channels}"
    if op.padding != "valid" and not op.pads_with_ones:
        return "needs valid padding, or padding with ones"
    if op.dtype is not DType.INT32 and (op.dtype, op.activation) != (DType.INT8, ops.Activation.RELU):
        return "gives only packed bits, or int8 after a ReLU"
    channels, multiple = node.operands[1].shape[0], _WORD_BITS if op.dtype is DType.INT32 else 4
    return f"needs a multiple of {multiple} output channels, not {channels}" if channels % multiple else None


def _not(dtype: DType, *others: DType) -> str | None:
    return None if dtype in (DType.INT8, *others) else f"has no vector kernel in {dtype}"


def _int8(node: Node) -> str | None:
    return _not(node.operands[0].dtype)


def _int8_or_int16(node: Node) -> str | None:
    return _not(node.operands[0].dtype, DType.INT16)


def _always(node: Node) -> None:
    return None


def _weights(node: Node) -> str | None:
    weights = node.operands[1]
    return None if weights.is_constant and weights.dtype is DType.INT8 else "needs constant int8 weights"


def _conv(node: Node) -> str | None:
    """ConvPatterns.td. The compiler pads odd channel counts itself."""
    is_grouped = node.operands[0].shape[3:] != node.operands[1].shape[3:]
    return _int8_or_int16(node) or _weights(node) or ("is grouped" if is_grouped else None)


def _depthwise(node: Node) -> str | None:
    """ConvPatterns.td; that a multiplier stops it is measured."""
    multiplies = node.operands[0].shape[3:] != node.output.shape[3:]
    return _int8(node) or _weights(node) or ("has a depth multiplier above 1" if multiplies else None)


def _dense(node: Node) -> str | None:
    """ReplaceFCWithConv2D.cpp; that int16 stays behind is measured."""
    return _int8(node) or _weights(node)


def _transpose_conv(node: Node) -> str | None:
    """ReplaceTransposeConv.cpp."""
    return _not(node.output.dtype, DType.INT16) or _weights(node)


def _arithmetic(node: Node) -> str | None:
    """Utils/Util.h and XCPatterns.td."""
    if all(value.type.size < node.output.type.size for value in node.operands):
        return "broadcasts both of its inputs"
    if node.output.dtype is DType.INT16 and getattr(node.op, "activation", None) is not ops.Activation.NONE:
        return "has a fused activation in int16"
    return _int8_or_int16(node)


def _reduction(node: Node) -> str | None:
    """ReplaceMean.cpp and ReplaceSum.cpp."""
    x, axes = node.operands[:2]
    if axes.data is None:
        return "needs constant axes"
    chosen = sorted({int(axis) % max(x.rank, 1) for axis in axes.data.flat})
    is_scattered = chosen and chosen[-1] - chosen[0] >= len(chosen)
    return _int8(node) or ("reduces axes that are not adjacent" if is_scattered else None)


def _softmax(node: Node) -> str | None:
    """XCPatterns.td."""
    x = node.operands[0]
    if getattr(node.op, "beta", 1) != 1:
        return "has a beta other than 1"
    return _int8(node) or (None if x.rank == 2 or (x.rank == 3 and x.shape[1] > 1) else f"has {x.rank} axes")


def _conversion(node: Node) -> str | None:
    """XCPatterns.td for int16; that a change between 8-bit formats is optimised is measured."""
    sides = node.operands[0].dtype, node.output.dtype
    is_fast = all(dtype.bits == 8 for dtype in sides) or (DType.INT16 in sides and DType.INT8 not in sides)
    return None if is_fast else f"has no vector kernel from {sides[0]} to {sides[1]}"


def _movement(node: Node) -> str | None:
    """ReplacePad.cpp and ReplaceSlice.cpp."""
    return None if all(value.is_constant for value in node.operands[1:]) else "needs constant bounds"


_RULES: dict[str, Rule] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "TRANSPOSE_CONV": _transpose_conv,
    "SOFTMAX": _softmax,
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "HARD_SWISH"), _int8),
    **dict.fromkeys(("RELU", "RELU6", "TANH", "LOGISTIC"), _int8_or_int16),
    **dict.fromkeys(("ADD", "SUB", "MUL"), _arithmetic),
    **dict.fromkeys(("MEAN", "SUM"), _reduction),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), _conversion),
    **dict.fromkeys(("PAD", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "BROADCAST_TO"), _movement),
    **dict.fromkeys(("CONCATENATION", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "LceBconv2d", "LceQuantize"), _always),
}
