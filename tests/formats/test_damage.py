"""A damaged file gives a valid model or an EdgewiseError, and never anything else."""

import contextlib
import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings

import edgewise
from edgewise import data, formats
from edgewise.errors import EdgewiseError, ModelError

from support import tables
from support.cases import CASES, build, seeds
from support.networks import random_network
from support.runtimes import packed


def test_every_truncation_is_noticed():
    content = packed(tables.branching_model())
    for size in range(8, len(content.rstrip(b"\0"))):
        with pytest.raises(ModelError, match="truncated"):
            formats.decode(content[:size])


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(8, len(content))
        content[at] = rng.choice([0, 1, 2, 255, content[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
    return bytes(content)


@settings(max_examples=settings().max_examples * 4)
@given(seed=seeds)
def test_mutated_files_are_checked_or_refused(seed):
    rng = random.Random(seed)
    table = rng.choice([tables.branching_model, tables.custom_model, None])
    content = tables.with_labels(table()) if table else formats.encode(random_network(seed))
    for _ in range(10):
        with contextlib.suppress(EdgewiseError):
            model = formats.decode(damaged(content, rng))
            assert edgewise.check(model, ["tflm-host", "ra8d1", "esp32-s3"], ram=2000).targets[0].arena_bytes > 0
            formats.decode(formats.encode(model))


@settings(max_examples=settings().max_examples * 4)
@given(seed=seeds)
def test_mutated_files_run_or_are_refused(seed):
    rng = random.Random(seed)
    content = formats.encode(build(rng.choice([name for name in CASES if "wide" not in name]), seed))
    for _ in range(4):
        with contextlib.suppress(EdgewiseError):
            model = formats.decode(damaged(content, rng))
            if all(value.type.nbytes < 2**20 for value in model.graph.values()):
                outputs = edgewise.compile(model).run([data.random_array(v.type) for v in model.graph.inputs])
                assert [array.shape for array in outputs] == [value.shape for value in model.graph.outputs]


def _set(path, value):
    def edit(table):
        *parents, last = path
        for step in parents:
            table = table[step] if isinstance(step, int) else getattr(table, step)
        setattr(table, last, value)

    return edit


MAIN = "subgraphs", 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (_set([*MAIN, "operators", 1, "inputs"], [2, 77]), "names tensor 77, but has 6"),
        (_set([*MAIN, "operators", 1, "inputs"], [4, 3]), "reads tensor 'y' before anything writes it"),
        (_set([*MAIN, "operators", 1, "outputs"], [2]), "already has a value"),
        (_set([*MAIN, "operators", 1, "opcodeIndex"], 9), "operator code 9"),
        (_set([*MAIN, "operators", 0, "builtinOptions", "thenSubgraphIndex"], 0), "call themselves"),
        (_set([*MAIN, "tensors", 3, "shape"], [1, 41]), "only 160 B of data"),
        (_set([*MAIN, "tensors", 4, "shape"], [1, 4000]), "it gives float32 1x40, but 'y' is float32 1x4000"),
        (_set([*MAIN, "tensors", 1, "shape"], [2**20, 2**20]), "over the limit of 2 GiB"),
        (_set([*MAIN, "tensors", 1, "shape"], [1] * 9), "9 axes"),
        (_set([*MAIN, "tensors", 1, "shape"], [-4]), "negative size"),
        (_set([*MAIN, "tensors", 1, "quantization"], schema.QuantizationParametersT(scale=[np.nan])), "not finite"),
        (_set([*MAIN, "tensors", 1, "quantization"], schema.QuantizationParametersT(scale=[1, 1])), "2 scales along"),
        (_set(["subgraphs"], []), "no graph"),
    ],
)
def test_a_contradiction_is_named(edit, message):
    table = tables.branching_model()
    edit(table)
    with pytest.raises(ModelError, match=message):
        formats.decode(packed(table))


@pytest.mark.parametrize(
    ("name", "device"), [("edgetpu-custom-op", "the Edge TPU"), ("ethos-u", "an Ethos-U"), ("XC_conv2d_v2", "xcore.ai")]
)
def test_a_compiled_file_is_explained_by_a_run(name, device):
    model = formats.decode(packed(tables.custom_model(name)))
    assert model.graph.nodes[0].op.compiled_for == device
    with pytest.raises(ModelError, match=f"already compiled for {device}, so use the one it was made from"):
        edgewise.compile(model)


def test_a_small_file_cannot_describe_millions_of_tables():
    class Shared:
        """Packs its table once, and gives the same offset ever after."""

        def __init__(self, table):
            self.table, self.offset = table, None

        def Pack(self, builder):
            self.offset = self.offset or self.table.Pack(builder)
            return self.offset

    graph = Shared(schema.SubGraphT([Shared(tables.tensor("t"))] * 4000))
    with pytest.raises(ModelError, match="damaged"):
        formats.decode(packed(schema.ModelT(3, subgraphs=[graph] * 4000)))
