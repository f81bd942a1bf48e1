"""One definition for each operator: attributes, type rule, NumPy reference and cost. And the builder."""

from edgewise.ops.activations import HardSwish, LeakyRelu, Logistic, Pointwise, Relu, Relu6, Softmax, Tanh
from edgewise.ops.arithmetic import Add, Additive, Arithmetic, Mul, Sub
from edgewise.ops.builder import Builder
from edgewise.ops.common import Activation
from edgewise.ops.composite import Composite
from edgewise.ops.control import AssignVariable, CallOnce, If, Procedure, ReadVariable, Runtime, VariableHandle, While
from edgewise.ops.conversion import Dequantize, Quantize
from edgewise.ops.interpreter import Interpreter, initial_state, interpret
from edgewise.ops.linear import Conv, Convolution, Dense, DepthwiseConv, Linear
from edgewise.ops.movement import (
    Concat,
    ExpandDims,
    Pad,
    Reshape,
    Reshaping,
    ShapeOf,
    Slice,
    Squeeze,
    Stack,
    StridedSlice,
    Transpose,
    View,
)
from edgewise.ops.pooling import AveragePool, MaxPool, Mean, Pool
from edgewise.ops.semantics import confirm_types, evaluate, fold, infer_types, macs, retyped, settle_types
from edgewise.ops.unknown import Unknown
from edgewise.ops.window import Sweep, Window

__all__ = [
    "Activation",
    "Add",
    "Additive",
    "Arithmetic",
    "AssignVariable",
    "AveragePool",
    "Builder",
    "CallOnce",
    "Composite",
    "Concat",
    "Conv",
    "Convolution",
    "Dense",
    "DepthwiseConv",
    "Dequantize",
    "ExpandDims",
    "HardSwish",
    "If",
    "Interpreter",
    "LeakyRelu",
    "Linear",
    "Logistic",
    "MaxPool",
    "Mean",
    "Mul",
    "Pad",
    "Pointwise",
    "Pool",
    "Procedure",
    "Quantize",
    "ReadVariable",
    "Relu",
    "Relu6",
    "Reshape",
    "Reshaping",
    "Runtime",
    "ShapeOf",
    "Slice",
    "Softmax",
    "Squeeze",
    "Stack",
    "StridedSlice",
    "Sub",
    "Sweep",
    "Tanh",
    "Transpose",
    "Unknown",
    "VariableHandle",
    "View",
    "While",
    "Window",
    "confirm_types",
    "evaluate",
    "fold",
    "infer_types",
    "initial_state",
    "interpret",
    "macs",
    "retyped",
    "settle_types",
]
