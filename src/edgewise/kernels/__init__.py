"""Generators of machine code for tensors of known shapes. They know nothing of graphs."""

from edgewise.kernels.channel_sums import ChannelSums
from edgewise.kernels.conv import Convolution
from edgewise.kernels.depthwise import Depthwise, DepthwiseWeightGradient
from edgewise.kernels.elementwise import Copy, Elementwise, Gather, Lookup
from edgewise.kernels.epilogue import Epilogue, FloatEpilogue, Int8Epilogue
from edgewise.kernels.pooling import Pooling, Unpooling
from edgewise.kernels.rescale import Rescale
from edgewise.kernels.softmax import FloatSoftmax, Int8Softmax
from edgewise.kernels.strided import Walk, strides_of
from edgewise.kernels.weight_gradient import WeightGradient

__all__ = [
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
    "Lookup",
    "Pooling",
    "Rescale",
    "Unpooling",
    "Walk",
    "WeightGradient",
    "strides_of",
]
