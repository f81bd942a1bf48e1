"""How `check` grows with the number of operators, in TFLite and in ONNX. Each run is a new process.

Exits 1 if the largest model takes over 10 s, or if an operator costs over 1.5 times as much there as in the smallest.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save
from startup import command_seconds

import edgewise
from edgewise import Builder, Quantization, ops

COUNTS = (1_000, 2_000, 5_000, 10_000)
BUDGET_SECONDS, MAX_GROWTH = 10, 1.5
SIDE, CHANNELS = 8, 8
BLOCK = 4
"""The operators in a residual block: a depthwise convolution, a rectifier, a pointwise convolution and a sum."""


def write_tflite(path, count):
    rng, net, scale = np.random.default_rng(0), Builder(), Quantization.of(1 / 16)
    x = net.input((1, SIDE, SIDE, CHANNELS), "int8", scale)
    for _ in range(count // BLOCK):
        y = net.layer(ops.DepthwiseConv(), x, rng.normal(size=(1, 3, 3, CHANNELS)), quantization=scale)
        y = net.apply(ops.Relu(), y)
        y = net.layer(ops.Conv(), y, rng.normal(size=(CHANNELS, 1, 1, CHANNELS)), quantization=scale)
        x = net.apply(ops.Add(), x, y)
    edgewise.save(net.model(x), path)


def write_onnx(path, count):
    rng, nodes, constants = np.random.default_rng(0), [], []

    def constant(*shape):
        constants.append(numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), f"c{len(constants)}"))
        return constants[-1].name

    def apply(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    x = "x"
    for _ in range(count // BLOCK):
        y = apply("Conv", x, constant(CHANNELS, 1, 3, 3), constant(CHANNELS), group=CHANNELS, pads=[1] * 4)
        y = apply("Conv", apply("Relu", y), constant(CHANNELS, CHANNELS, 1, 1), constant(CHANNELS))
        x = apply("Add", x, y)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, CHANNELS, SIDE, SIDE))] for name in ("x", x))
    graph = helper.make_graph(nodes, "blocks", *ends, constants)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--target", default="tflm-host")
    parser.add_argument("--counts", nargs="+", type=int, default=COUNTS)
    options, held = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as folder:
        for suffix, write in ((".tflite", write_tflite), (".onnx", write_onnx)):
            path, seconds = Path(folder, "blocks").with_suffix(suffix), {}
            for count in (BLOCK, *options.counts):
                write(path, count)
                seconds[count] = min(command_seconds("check", path, "-t", options.target) for _ in range(2))
            each = {count: (seconds[count] - seconds[BLOCK]) / count for count in options.counts}  # without start-up
            for count in options.counts:
                print(f"{suffix:8}{count:7,} operators{seconds[count]:7.2f} s{each[count] * 1e6:7.0f} us each")
            least, most = min(each), max(each)
            held &= seconds[most] < BUDGET_SECONDS and each[most] < MAX_GROWTH * each[least]
    print("about linear, and within budget" if held else "over budget, or worse than linear")
    return not held


if __name__ == "__main__":
    sys.exit(main())
