"""The shapes of each layer's weights, which a file stores flat."""

from collections.abc import Callable
from dataclasses import dataclass

from edgewise.formats.coreml.schema import Message
from edgewise.graph import Shape
from edgewise.ops.common import require


@dataclass(frozen=True)
class Layout:
    slot: str
    """The rule's parameter that takes the weight. Several weights may share one, in the order of their layouts."""
    shape: Shape | None = None
    """None for a vector of any length."""
    groups: int = 0
    """Of a transposed convolution, whose output channels lie along the second axis."""


Layouts = dict[str, Layout]
"""By the path of the field. A weight that the layer's flags switch off has none."""


def layouts_of(kind: str, params: Message) -> Layouts:
    return _LAYOUTS[kind](params) if kind in _LAYOUTS else {}


def _affine(params: Message, *shape: int) -> Layouts:
    return {"weights": Layout("weights", shape)} | _bias(params, shape[:1])


def _bias(params: Message, shape: Shape) -> Layouts:
    return {"bias": Layout("bias", tuple(shape))} if params.hasBias else {}


def _convolution(params: Message) -> Layouts:
    outputs, inputs, kernel = params.outputChannels, params.kernelChannels, tuple(params.kernelSize) or (3, 3)
    if not params.isDeconvolution:
        return _affine(params, outputs, inputs, *kernel)
    groups = params.nGroups or 1
    require(inputs % groups == outputs % groups == 0, f"its channels do not divide into {groups} groups")
    return {"weights": Layout("weights", (inputs, outputs // groups, *kernel), groups)} | _bias(params, (outputs,))


def _convolution_3d(params: Message) -> Layouts:
    outputs, inputs, groups = params.outputChannels, params.inputChannels, params.nGroups or 1
    channels = (inputs, outputs // groups) if params.isDeconvolution else (outputs, inputs // groups)
    shape = (*channels, params.kernelDepth, params.kernelHeight, params.kernelWidth)
    return {"weights": Layout("weights", shape)} | _bias(params, (outputs,))


def _alike(shape: Shape, *names: str) -> Layouts:
    return {name: Layout(name, tuple(shape)) for name in names}


def _gates(params: Message, prefixes: list[str], has_bias: bool) -> Layouts:
    inputs, outputs = params.inputVectorSize, params.outputVectorSize
    parts = {
        "WeightMatrix": Layout("weight_ih", (outputs, inputs)),
        "RecursionMatrix": Layout("weight_hh", (outputs, outputs)),
    }
    if has_bias:
        parts["BiasVector"] = Layout("bias", (outputs,))
    return {
        prefix + part if prefix else part[0].lower() + part[1:]: layout
        for part, layout in parts.items()
        for prefix in prefixes
    }


def _lstm(params: Message, *directions: str) -> Layouts:
    """Gates come in the order of a program's: input, forget, output, cell."""
    gates = ["inputGate", "forgetGate", "outputGate", "blockInput"]
    layouts = _gates(params, [f"{each}.{gate}" for each in directions for gate in gates], params.params.hasBiasVectors)
    if params.params.hasPeepholeVectors:
        peephole = Layout("peephole", (params.outputVectorSize,))
        layouts |= {f"{each}.{gate}PeepholeVector": peephole for each in directions for gate in gates[:3]}
    return layouts


_LAYOUTS: dict[str, Callable[[Message], Layouts]] = {
    "convolution": _convolution,
    "convolution3d": _convolution_3d,
    "innerProduct": lambda p: _affine(p, p.outputChannels, p.inputChannels),
    "batchedMatmul": lambda p: _affine(p, p.weightMatrixSecondDimension, p.weightMatrixFirstDimension),
    "embedding": lambda p: _affine(p, p.outputChannels, p.inputDim),
    "embeddingND": lambda p: _affine(p, p.embeddingSize, p.vocabSize),
    "batchnorm": lambda p: _alike((p.channels,), "gamma", "beta", "mean", "variance"),
    "layerNormalization": lambda p: _alike(p.normalizedShape, "gamma", "beta"),
    "scale": lambda p: _alike(p.shapeScale, "scale") | _bias(p, p.shapeBias),
    "bias": lambda p: _alike(p.shape, "bias"),
    "loadConstant": lambda p: _alike(p.shape, "data"),
    "loadConstantND": lambda p: _alike(p.shape, "data"),
    "activation": lambda p: dict.fromkeys(
        ["PReLU.alpha", "parametricSoftplus.alpha", "parametricSoftplus.beta"], Layout("weights")
    ),
    "simpleRecurrent": lambda p: _gates(p, [""], p.hasBiasVector),
    "gru": lambda p: _gates(p, ["resetGate", "outputGate", "updateGate"], p.hasBiasVectors),
    "uniDirectionalLSTM": lambda p: _lstm(p, "weightParams"),
    "biDirectionalLSTM": lambda p: _lstm(p, "weightParams.0", "weightParams.1"),
}
