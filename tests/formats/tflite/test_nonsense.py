"""A well-formed file that says nonsense about an operator is computed or refused, and nothing else happens."""

import contextlib
import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings

from edgewise import data, formats, ops
from edgewise.errors import EdgewiseError
from edgewise.graph import DType

from support.cases import ALL_CASES, build, seeds
from support.runtimes import packed, unpacked

FAMILIES = sorted({name.partition("-")[0] for name in ALL_CASES if "wide" not in name})
NUMBERS = [0, 1, 2, 3, -1, -2, 7, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 1e-38, 1e-12, 1e12, 3e38, np.nan]


def _reshape(rng, table, graph, op, tensor):
    shape = list(tensor.shape)
    at = rng.randrange(len(shape) + 1)
    tensor.shape = rng.choice([[], shape[1:], [*shape, 1], [*shape[:at], rng.choice([0, 1, 2]), *shape[at + 1 :]]])


def _retype(rng, table, graph, op, tensor):
    kind, before = rng.randrange(19), tensor.type
    for each in rng.choice([[tensor], [each for each in graph.tensors if each.type == before]]):
        each.type = kind
        if (raw := table.buffers[each.buffer].data) is not None:
            table.buffers[each.buffer].data = np.tile(raw, 16)


def _rescale(rng, table, graph, op, tensor):
    count = rng.choice([1, *tensor.shape[-1:]])
    scales = [rng.choice([*REALS, 0.1, 0.1])] * count
    quantization = schema.QuantizationParametersT(
        scale=scales, zeroPoint=[rng.choice([0, 5])], quantizedDimension=len(tensor.shape) - 1
    )
    tensor.quantization = rng.choice([None, quantization, quantization])


def _rewire(rng, table, graph, op, tensor):
    side = rng.choice(["inputs", "inputs", "outputs"])
    indices = list(getattr(op, side))
    at, other = rng.randrange(len(indices) + 1), rng.choice([-1, rng.randrange(len(graph.tensors))])
    setattr(op, side, rng.choice([indices[:-1], [*indices[:at], other, *indices[at + 1 :]]]))


def _change_option(rng, table, graph, op, tensor):
    if op.customOptions is not None:
        op.customOptions = op.customOptions.copy()
        op.customOptions[rng.randrange(len(op.customOptions))] = rng.choice([0, 1, 2, 127, 255])
    elif fields := [
        (k, v) for k, v in vars(op.builtinOptions or schema.AbsOptionsT()).items() if isinstance(v, int | float)
    ]:
        name, value = rng.choice(fields)
        numbers = (
            NUMBERS[:6] if name in ("padding", "mode") or name.endswith(("Type", "Function", "Format")) else NUMBERS
        )
        setattr(
            op.builtinOptions,
            name,
            not value if isinstance(value, bool) else rng.choice(REALS if isinstance(value, float) else numbers),
        )


def _change_constant(rng, table, graph, op, tensor):
    buffer = table.buffers[tensor.buffer]
    if buffer.data is not None and len(buffer.data) % 4 == 0:
        buffer.data = buffer.data.copy()
        buffer.data.view(np.int32)[rng.randrange(len(buffer.data) // 4)] = rng.choice(NUMBERS)


def _toggle_state(rng, table, graph, op, tensor):
    tensor.isVariable = not tensor.isVariable


EDITS = [_reshape, _retype, _rescale, _rewire, _change_option, _change_constant, _toggle_state]


def try_nonsense(content, rng):
    table = unpacked(content)
    graph = table.subgraphs[0]
    for tensor in graph.tensors:
        tensor.shape = [] if tensor.shape is None else tensor.shape.tolist()
    if rng.random() < 0.7:  # without a declared shape to contradict, more nonsense reaches the reference
        for index in graph.outputs:
            graph.tensors[index].shape = []
    for edit in rng.sample(EDITS, rng.randint(1, 2)):
        edit(rng, table, graph, rng.choice(graph.operators), rng.choice(graph.tensors))
    with contextlib.suppress(EdgewiseError):
        model = formats.decode(packed(table))
        assert all(ops.macs(node) >= 0 for node in model.graph.nodes)
        formats.encode(model)
        if all(value.type.nbytes < 2**20 for value in model.graph.values()):
            results = ops.interpret(model.graph, [data.random_array(value.type) for value in model.graph.inputs])
            if all(node.op.is_defined and not isinstance(node.op, ops.Procedure) for node in model.graph.nodes):
                assert list(map(DType.of, results)) == [
                    DType.of(np.empty(0, v.dtype.numpy)) for v in model.graph.outputs
                ]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=settings().max_examples // 12)
@given(seed=seeds)
def test_nonsense_is_computed_or_refused(family, seed):
    rng = random.Random(f"{family} {seed}")
    name = rng.choice([name for name in ALL_CASES if name.startswith(f"{family}-")])
    content = formats.encode(build(name, seed))
    for _ in range(6):
        try_nonsense(content, rng)
