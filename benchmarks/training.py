"""A training step beside PyTorch's and onert's, taking turns so that the machine's drift falls on all of them.

It also shows where a step's time goes. Exits 1 if a figure misses its bar. onert is left out unless it is installed.
"""

import argparse
import contextlib
import ctypes
import importlib.util
import io
import math
import os
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from networks import mobilenet_v2
from racing import race
from torch.nn import functional

import edgewise
from edgewise import Builder, jit, kernels, ops
from edgewise.kernels.winograd_transforms import Squares
from edgewise.ops.backward import WeightGradient
from edgewise.training.learner import Learner, Method
from edgewise.training.step import Times

RATE = 1e-4
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def rebuilt(model, size, *, has_norms=False, has_softmax=False):
    """For pictures of that size. A batch norm takes the place of each convolution's bias."""
    net = Builder()
    new = {model.graph.inputs[0]: net.input((1, size, size, 3))}
    for node in model.graph.nodes:
        operands = [new.get(value, value) for value in node.operands]
        if has_norms and isinstance(node.op, ops.Convolution):
            y = net.apply(replace(node.op, activation=ops.Activation.NONE), *operands[:2])
            vectors = (np.full(y.shape[-1], number, np.float32) for number in (1, 0, 0, 1))
            new[node.output] = y = net.apply(ops.BatchNorm(activation=node.op.activation), y, *vectors)
        else:
            new[node.output] = y = net.apply(node.op, *operands)
    return net.model(net.apply(ops.Softmax(), y) if has_softmax else y)


def plain_network(height, width):
    """Four convolutions of 64 channels over 32x32 pixels."""
    net, conv = Builder(), ops.Conv(activation=ops.Activation.RELU)
    x = net.input((1, 32, 32, 64))
    for seed in range(4):
        x = net.layer(conv, x, ops.initial_weights(conv, (64, height, width, 64), seed=seed))
    return net.model(net.apply(ops.Mean(), x, [1, 2]))


def batch_for(model, size):
    rng, graph = np.random.default_rng(0), model.graph
    return rng.random((size, *graph.inputs[0].shape[1:]), np.float32), rng.integers(
        graph.outputs[0].shape[-1], size=size
    )


def our_step(model, args, **settings):
    x, labels = batch_for(model, args.batch)
    trainer = edgewise.Trainer(model, "cross_entropy", "adam", RATE, args.batch, args.threads, **settings)
    return lambda: trainer.step([x], [labels])


def torch_layer(node):
    """A module or a function. It pads evenly, which is the same work without a padded copy."""
    op, constants = node.op, [value.array for value in node.operands if value.is_constant]
    if isinstance(op, ops.Convolution):
        filters = np.swapaxes(constants[0], 0, op.channel_axis).transpose(0, 3, 1, 2)
        (channels, depth, *size), inputs = filters.shape, node.operands[0].shape[-1]
        padding, groups = [each // 2 for each in size], inputs // depth
        layer = torch.nn.Conv2d(inputs, channels, size, op.stride, padding, groups=groups, bias=len(constants) > 1)
        layer.weight.data = torch.tensor(filters)
        return layer.to(memory_format=torch.channels_last)
    if isinstance(op, ops.BatchNorm):
        return torch.nn.BatchNorm2d(len(constants[0]))
    if isinstance(op, ops.Dense):
        return torch.nn.Linear(*constants[0].shape[::-1])
    return {ops.Add: torch.add, ops.Mean: lambda x: x.mean((2, 3))}[type(op)]


def torch_step(model, args):
    """Channels last, with fused Adam and activations in place."""
    graph, (x, labels) = model.graph, map(torch.from_numpy, batch_for(model, args.batch))
    layers = [*map(torch_layer, graph.nodes)]
    modules = torch.nn.ModuleList(layer for layer in layers if isinstance(layer, torch.nn.Module))
    optimizer = torch.optim.Adam(modules.parameters(), RATE, fused=True)

    def step():
        optimizer.zero_grad()
        tensors = {graph.inputs[0]: x.permute(0, 3, 1, 2)}
        for node, layer in zip(graph.nodes, layers, strict=True):
            y = layer(*(tensors[value] for value in node.operands if not value.is_constant))
            is_clamped = getattr(node.op, "activation", None) is ops.Activation.RELU6
            tensors[node.output] = functional.relu6(y, inplace=True) if is_clamped else y
        loss = functional.cross_entropy(tensors.pop(graph.outputs[0]), labels)
        tensors.clear()
        loss.backward()
        optimizer.step()

    return step


def onert_step(model, args, folder):
    os.environ["NUM_THREADS"] = str(args.threads)
    from onert.experimental import train

    edgewise.save(model, path := Path(folder, "model.tflite"))
    (x, labels), session = batch_for(model, args.batch), train.session(str(path))
    with contextlib.redirect_stdout(io.StringIO()):
        session.compile(train.optimizer.Adam(RATE), "categorical_crossentropy", batch_size=args.batch)
    rows = np.eye(model.graph.outputs[0].shape[-1], dtype=np.float32)[labels]
    return lambda: session.train_step([x], [rows])


def inside_a_step(model, args):
    """Backward over forward; and the share of a step that it saves to leave the biases' sums out of the kernels."""
    method, (x, labels) = Method(batch_size=args.batch), batch_for(model, args.batch)
    learners = [Learner(model, method, args.threads, None)]
    with contextlib.ExitStack() as changes:  # with a cache of their own, since their descriptions are unchanged
        cache = changes.enter_context(tempfile.TemporaryDirectory())
        changes.enter_context(mock.patch.dict(os.environ, EDGEWISE_CACHE_DIR=cache))
        for kind in (kernels.WeightGradient, kernels.DepthwiseWeightGradient):
            changes.enter_context(mock.patch.object(kind, "_add_bias"))
        learners.append(Learner(model, method, args.threads, None))

    def step(learner):
        """Its times, and the weight gradients' over everything else's, which drifts alike."""
        learner.learn(learner.features([x]), [labels], RATE, times := Times())
        own = sum(seconds for node, seconds, _ in learner.step.node_times if isinstance(node.op, WeightGradient))
        return times, own / (times.forward + times.backward + times.update - own)

    pairs = [[*map(step, learners)] for _ in range(5 * args.rounds + 1)][1:]
    backward = statistics.median(times.backward / times.forward for (times, _), _ in pairs)
    return backward, statistics.median((whole - without) / (1 + whole) for (_, whole), (_, without) in pairs)


def figures(args):
    """Each with its title, its figure as text, and whether it holds."""
    base = mobilenet_v2("float32")
    model = rebuilt(base, args.size)
    for title, each, settings, bar in [
        ("MobileNetV2", model, {}, 1.7),
        ("with live batch norm", rebuilt(base, args.size, has_norms=True), {"batch_norm": "live"}, 1.5),
    ]:
        ours, theirs = race([our_step(each, args, **settings), torch_step(each, args)], args.rounds)
        yield title, f"{ours:.1f} ms, PyTorch {theirs:.1f} ms: {theirs / ours:.2f}x (bar {bar})", theirs / ours >= bar
    if importlib.util.find_spec("onert"):
        with tempfile.TemporaryDirectory() as folder:
            same = rebuilt(base, args.size, has_softmax=True)
            ours, theirs = race([our_step(same, args), onert_step(same, args, folder)], min(args.rounds, 2), burst=1)
        yield "beside onert", f"{ours:.1f} ms, onert {theirs:.1f} ms: {theirs / ours:.2f}x", ours < theirs
    else:
        yield "beside onert", "not measured; `pip install onert`", True
    backward, biases = inside_a_step(model, args)
    yield "backward over forward", f"{backward:.2f}x (bar 2.5)", backward <= 2.5
    yield "biases' gradients", f"{biases:.1%} of a step (bar 2%)", biases < 0.02
    for side in (3, 5):
        sizes = [(1, side), (side, side)]
        with mock.patch.object(Squares, "best_side", return_value=None):  # Winograd would skip most of a square's MACs
            times = race([our_step(plain_network(*size), args) for size in sizes], args.rounds)
        narrow, square = (ms / math.prod(size) for ms, size in zip(times, sizes, strict=True))
        yield f"1x{side} over {side}x{side}, per MAC", f"{narrow / square:.2f}x (bar 1.3)", narrow / square <= 1.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--size": 224, "--batch": 32, "--threads": 2, "--rounds": 4}.items():
        parser.add_argument(flag, type=int, default=default, help="%(default)s by default")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # page faults on fresh blocks would double its time
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
    print(f"Adam, batch {args.batch}, {args.size} pixels, {args.threads} threads, on {jit.host().cpu}")
    misses = 0
    for title, text, holds in figures(args):
        print(f"{title:26}{text}{'' if holds else '  MISSED'}", flush=True)
        misses += not holds
    return misses > 0


if __name__ == "__main__":
    sys.exit(main())
