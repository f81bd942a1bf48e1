"""Generators of machine code for tensors of known shapes. They know nothing of graphs."""

from edgewise.kernels.conv import Convolution
from edgewise.kernels.depthwise import Depthwise
from edgewise.kernels.elementwise import Copy, Elementwise, Lookup
from edgewise.kernels.epilogue import Epilogue, FloatEpilogue, Int8Epilogue
from edgewise.kernels.pooling import Pooling
from edgewise.kernels.rescale import Rescale
from edgewise.kernels.softmax import FloatSoftmax, Int8Softmax
from edgewise.kernels.strided import Walk, strides_of

__all__ = [
    "Convolution",
    "Copy",
    "Depthwise",
    "Elementwise",
    "Epilogue",
    "FloatEpilogue",
    "FloatSoftmax",
    "Int8Epilogue",
    "Int8Softmax",
    "Lookup",
    "Pooling",
    "Rescale",
    "Walk",
    "strides_of",
]
