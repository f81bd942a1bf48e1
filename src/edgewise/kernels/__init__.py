"""Generators of machine code for tensors of known shapes. They know nothing of graphs."""

from edgewise.kernels.banded import Banded, RowKernel
from edgewise.kernels.binary import BinaryConvolution, PackSigns
from edgewise.kernels.channel_sums import ChannelSums
from edgewise.kernels.conv import Convolution
from edgewise.kernels.depthwise import Depthwise
from edgewise.kernels.depthwise_gradient import DepthwiseWeightGradient
from edgewise.kernels.elementwise import Elementwise
from edgewise.kernels.epilogue import Epilogue, FloatEpilogue, Int8Epilogue, Int16Epilogue
from edgewise.kernels.integer_depthwise import IntegerDepthwise
from edgewise.kernels.matmul import MatMul
from edgewise.kernels.moves import Copy, Gather, Interleave, Take, Transpose
from edgewise.kernels.pooling import Pooling, Unpooling
from edgewise.kernels.rescale import Rescale
from edgewise.kernels.resize import Bilinear
from edgewise.kernels.rows import Positions, ReduceRows, RoundRows
from edgewise.kernels.scatter import Scatter
from edgewise.kernels.softmax import FloatSoftmax, Int8Softmax
from edgewise.kernels.strided import Walk, strides_of
from edgewise.kernels.weight_gradient import WeightGradient
from edgewise.kernels.winograd import Winograd
from edgewise.kernels.winograd_gradient import WinogradWeightGradient
from edgewise.kernels.winograd_transforms import WinogradFilters

__all__ = [
    "Banded",
    "Bilinear",
    "BinaryConvolution",
    "ChannelSums",
    "Convolution",
    "Copy",
    "Depthwise",
    "DepthwiseWeightGradient",
    "Elementwise",
    "Epilogue",
    "FloatEpilogue",
    "FloatSoftmax",
    "Gather",
    "Int8Epilogue",
    "Int8Softmax",
    "Int16Epilogue",
    "IntegerDepthwise",
    "Interleave",
    "MatMul",
    "PackSigns",
    "Pooling",
    "Positions",
    "ReduceRows",
    "Rescale",
    "RoundRows",
    "RowKernel",
    "Scatter",
    "Take",
    "Transpose",
    "Unpooling",
    "Walk",
    "WeightGradient",
    "Winograd",
    "WinogradFilters",
    "WinogradWeightGradient",
    "strides_of",
]
