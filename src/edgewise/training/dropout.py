"""Dropout before the last layer (Srivastava and others, 2014). Its mask is one more feature of each sample."""

from dataclasses import replace

import numpy as np

from edgewise import ops
from edgewise.errors import InputError
from edgewise.graph import Array, Graph, Value
from edgewise.ops.algebra import Term


class Dropout:
    def __init__(self, tail: Graph, features: int, share: float) -> None:
        """The mask follows the tail's first inputs, which are its features."""
        last = next((node for node in reversed(tail.nodes) if isinstance(node.op, ops.Weighted | ops.MatMul)), None)
        if last is None:
            raise InputError("--dropout goes before a last convolution or dense layer, and there is none; leave it out")
        x, at, net = last.layer_operands[0], tail.nodes.index(last), ops.Builder()
        self._mask, self._share = Value(x.type, "dropout"), share
        masked = last.reading({x: (Term(net, x) * Term(net, self._mask)).value})
        self.graph = replace(
            tail,
            inputs=[*tail.inputs[:features], self._mask, *tail.inputs[features:]],
            nodes=[
                *tail.nodes[:at],
                *(replace(each, origin=last.origin) for each in net.nodes),
                masked,
                *tail.nodes[at + 1 :],
            ],
        )
        self.none = np.ones((1, *x.shape), np.float32)
        """One row serves for any number of samples."""

    def drawn(self, samples: int, rng: np.random.Generator) -> Array:
        is_kept = rng.random((samples, *self._mask.shape), np.float32) >= self._share
        return np.asarray(is_kept / np.float32(1 - self._share), np.float32)
