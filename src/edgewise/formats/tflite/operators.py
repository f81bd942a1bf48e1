"""TFLite's builtin operators and ours, a line each. One table serves reading and writing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats.tflite.records import DTYPE_CODES, Table, text
from edgewise.graph import DType, Node, Operator, Value

_BUILTIN_NAMES: dict[int, str] = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


@dataclass(frozen=True)
class Option:
    """Where an attribute lies in an options table: in one field, or as a tuple across several."""

    names: tuple[str, ...]
    meanings: Mapping[int, object] | None = None
    convert: Callable[[Any], object] | None = None

    def read(self, options: Table) -> object:
        found = [getattr(options, name) for name in self.names]
        if self.meanings is not None:
            if found[0] not in self.meanings:
                raise UnsupportedError(f"edgewise does not know its {self.names[0]} {found[0]}")
            return self.meanings[found[0]]
        if len(found) > 1:
            return tuple(found)
        return self.convert(found[0]) if self.convert and found[0] is not None else found[0]

    def write(self, options: Table, attribute: Any) -> None:
        if self.meanings is not None:
            codes = {meaning: code for code, meaning in self.meanings.items()}
            if attribute not in codes:
                raise UnsupportedError(f"TFLite has no {self.names[0]} of {attribute}")
            attribute = codes[attribute]
        for name, part in zip(self.names, attribute if len(self.names) > 1 else [attribute], strict=True):
            setattr(options, name, part)


def option(*names: str) -> Option:
    return Option(names)


def vector(name: str) -> Option:
    return Option((name,), convert=lambda numbers: tuple(numbers[:64].tolist()))


@dataclass(frozen=True)
class Builtin:
    name: str
    kind: type[Operator]
    options: str = ""
    attributes: Mapping[str, Option] = field(default_factory=dict)
    int8_version: int = 2
    must_be_zero: tuple[str, ...] = ()
    """Options that change the meaning in a way that our operator does not follow."""
    takes_output_dtype: bool = False
    derived: Callable[[Node], dict[str, int]] | None = None
    """Options that only repeat what the shapes say."""
    inputs: int | None = None
    """Chooses among the builtins that share one operator of ours."""


_ACTIVATIONS = {getattr(schema.ActivationFunctionType, each.name): each for each in ops.Activation}
FUSED = {"activation": Option(("fusedActivationFunction",), _ACTIVATIONS)}
SLIDING = FUSED | {"stride": option("strideH", "strideW"), "padding": Option(("padding",), {0: "same", 1: "valid"})}
CONVOLVING = SLIDING | {"dilation": option("dilationHFactor", "dilationWFactor")}
POOLING = SLIDING | {"size": option("filterHeight", "filterWidth")}
AXIS = {"axis": option("axis")}
MASKS = {
    "begin_mask": option("beginMask"),
    "end_mask": option("endMask"),
    "ellipsis_mask": option("ellipsisMask"),
    "new_axis_mask": option("newAxisMask"),
    "shrink_axis_mask": option("shrinkAxisMask"),
    "end_is_offset": option("offset"),
}


def _depth_multiplier(node: Node) -> dict[str, int]:
    return {"depthMultiplier": node.output.shape[3] // node.operands[0].shape[3]}


BUILTINS = [
    Builtin("ADD", ops.Add, "AddOptions", FUSED),
    Builtin("AVERAGE_POOL_2D", ops.AveragePool, "Pool2DOptions", POOLING),
    Builtin("CONCATENATION", ops.Concat, "ConcatenationOptions", AXIS, must_be_zero=("fusedActivationFunction",)),
    Builtin("CONV_2D", ops.Conv, "Conv2DOptions", CONVOLVING, 3),
    Builtin("DEPTHWISE_CONV_2D", ops.DepthwiseConv, "DepthwiseConv2DOptions", CONVOLVING, 3, derived=_depth_multiplier),
    Builtin("DEQUANTIZE", ops.Dequantize),
    Builtin("EXPAND_DIMS", ops.ExpandDims, int8_version=1),
    Builtin(
        "FULLY_CONNECTED",
        ops.Dense,
        "FullyConnectedOptions",
        FUSED | {"keep_dims": option("keepNumDims")},
        4,
        must_be_zero=("weightsFormat",),
    ),
    Builtin("HARD_SWISH", ops.HardSwish, int8_version=1),
    Builtin("LEAKY_RELU", ops.LeakyRelu, "LeakyReluOptions", {"alpha": option("alpha")}, 1),
    Builtin("LOGISTIC", ops.Logistic),
    Builtin("MAX_POOL_2D", ops.MaxPool, "Pool2DOptions", POOLING),
    Builtin("MEAN", ops.Mean, "ReducerOptions", {"keep_dims": option("keepDims")}),
    Builtin("MUL", ops.Mul, "MulOptions", FUSED),
    Builtin("PACK", ops.Stack, "PackOptions", AXIS, derived=lambda node: {"valuesCount": len(node.inputs)}),
    Builtin("PAD", ops.Pad, inputs=2),
    Builtin("PADV2", ops.Pad),
    Builtin("QUANTIZE", ops.Quantize, int8_version=1, takes_output_dtype=True),
    Builtin("RELU", ops.Relu),
    Builtin("RELU6", ops.Relu6),
    Builtin("RESHAPE", ops.Reshape, "ReshapeOptions", {"shape": vector("newShape")}, 1),
    Builtin(
        "SHAPE",
        ops.ShapeOf,
        "ShapeOptions",
        int8_version=1,
        takes_output_dtype=True,
        derived=lambda node: {"outType": DTYPE_CODES[node.output.dtype]},
    ),
    Builtin("SLICE", ops.Slice),
    Builtin("SOFTMAX", ops.Softmax, "SoftmaxOptions", {"beta": option("beta")}, takes_output_dtype=True),
    Builtin("SQUEEZE", ops.Squeeze, "SqueezeOptions", {"axes": vector("squeezeDims")}, 1),
    Builtin("STRIDED_SLICE", ops.StridedSlice, "StridedSliceOptions", MASKS),
    Builtin("SUB", ops.Sub, "SubOptions", FUSED),
    Builtin("TANH", ops.Tanh),
    Builtin("TRANSPOSE", ops.Transpose),
]
_BY_NAME = {builtin.name: builtin for builtin in BUILTINS}


def operator_name(code: Table) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)  # old schemas have only the 8-bit field
    if number == schema.BuiltinOperator.CUSTOM:
        return text(code.customCode) or "CUSTOM"
    return _BUILTIN_NAMES.get(number, f"BUILTIN_{number}")


def decode_operator(code: Table, table: Table, outputs: tuple[Value, ...]) -> Operator:
    is_custom = schema.BuiltinOperator.CUSTOM in (code.builtinCode, code.deprecatedBuiltinCode)
    builtin = None if is_custom else _BY_NAME.get(operator_name(code))
    if builtin is None or not outputs:
        return ops.Unknown()
    options = table.builtinOptions
    if builtin.options and type(options).__name__ != f"{builtin.options}T":
        options = getattr(schema, f"{builtin.options}T")()  # the runtimes, too, fall back on defaults
    try:
        attributes = {name: where.read(options) for name, where in builtin.attributes.items()}
    except UnsupportedError as error:
        return ops.Unknown(str(error))
    for name in builtin.must_be_zero:
        if getattr(options, name):
            return ops.Unknown(f"edgewise does not follow its {name}")
    if builtin.takes_output_dtype:
        attributes["dtype"] = outputs[0].dtype
    op = builtin.kind(**attributes)
    if isinstance(op, ops.Reshape) and not op.shape and len(table.inputs if table.inputs is not None else ()) == 1:
        return replace(op, shape=outputs[0].shape)
    return op


def encode_operator(node: Node) -> tuple[Table, Table]:
    """A new `OperatorCodeT`, and an `OperatorT` that holds the options."""
    suitable = (b for b in BUILTINS if b.kind is type(node.op) and b.inputs in (None, len(node.inputs)))
    if (builtin := next(suitable, None)) is None:
        raise UnsupportedError("TFLite has no such operator")
    number = getattr(schema.BuiltinOperator, builtin.name)
    code = schema.OperatorCodeT(
        builtinCode=number,
        deprecatedBuiltinCode=min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        version=builtin.int8_version if node.operands[0].dtype is DType.INT8 else 1,
    )
    if not builtin.options:
        return code, schema.OperatorT()
    options = getattr(schema, f"{builtin.options}T")(**(builtin.derived(node) if builtin.derived else {}))
    for name, where in builtin.attributes.items():
        where.write(options, getattr(node.op, name))
    options_type = getattr(schema.BuiltinOptions, builtin.options)
    return code, schema.OperatorT(builtinOptionsType=options_type, builtinOptions=options)
